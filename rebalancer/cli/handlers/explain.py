"""Implements `rebalance explain`."""

from rebalancer.cli.output import get_terminal_width, should_use_colour, write_stdout
from rebalancer.errors import InputError
from rebalancer.report.formats import as_json, explanation_table
from rebalancer.runner.explain import build_explanation
from rebalancer.runner.settings import Settings


def print_explanation(settings: Settings, subjects: tuple[str, ...]) -> None:
    if settings.output not in ("table", "wide", "json"):
        raise InputError(f"explain prints a table or json, not {settings.output}")
    if not (subjects or settings.label_selector):
        raise InputError("name a pod, KIND/NAME or node/NAME to explain, or give -l SELECTOR")
    explanation = build_explanation(settings, subjects)
    is_json = settings.output == "json"
    write_stdout(
        as_json.encode_document(explanation)
        if is_json
        else explanation_table.render_explanation(explanation, should_use_colour(), get_terminal_width())
    )
