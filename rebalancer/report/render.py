"""Renders a `Result` in any output format."""

from importlib import import_module
from typing import Literal

from rebalancer.report.formats import as_summary, as_table
from rebalancer.report.schema.result import Result

Format = Literal["table", "wide", "json", "yaml", "markdown", "html"]


def render_report(result: Result, format: Format, *, colour: bool = False, width: int = 120, height: int = 24) -> str:
    """Returns `result` rendered in `format`, with a trailing newline.

    `colour` and `width` apply only to the table and wide formats, and `height` only to the table format.
    """
    if format == "table":
        return as_summary.render_report(result, colour, width, height)
    if format == "wide":
        return as_table.render_report(result, colour, width)
    # Imported lazily, so that the terminal formats do not load Jinja or PyYAML.
    renderer = import_module(f"rebalancer.report.formats.as_{format}")
    report: str = renderer.render_report(result)
    return report
