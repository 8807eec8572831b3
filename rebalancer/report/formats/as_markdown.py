"""Renders the report as GitHub Flavored Markdown, for an issue or a pull request."""

import re
from collections.abc import Iterable, Sequence

from rebalancer.report.formats import bars, outline
from rebalancer.report.schema.result import MoveReport, Result
from rebalancer.report.text import escape_control_characters
from rebalancer.report.wording import phrases, utilization
from rebalancer.report.wording.utilization import UtilizationRow

BAR_WIDTH = 10
# Git hosting sites convert URLs, mentions, issue numbers and emoji codes to links or images even when escaped. Only a
# code span prevents that.
_AUTOLINK_PATTERN = re.compile(r"://|www\.|[@#]\w|:[\w+-]+:(?!\d)", re.IGNORECASE)
_MARKUP_PATTERN = re.compile(r"[\\`*_\[\]<>|~&$#!]")
_LIST_MARKER_PATTERN = re.compile(r"^(?=[-+])|^\d+(?=[.)](?: |$))")


def render_report(result: Result) -> str:
    return outline.render_sections(result, MarkdownLayout())


def _escape_markdown(text: str) -> str:
    words = escape_control_characters(text).split()
    escaped = " ".join(
        _format_code_span(word) if _AUTOLINK_PATTERN.search(word) else _MARKUP_PATTERN.sub(r"\\\g<0>", word)
        for word in words
    )
    return _LIST_MARKER_PATTERN.sub(r"\g<0>\\", escaped)


def _format_code_span(word: str) -> str:
    # A code span supports no escapes, so characters that would terminate it or its table cell become hex codes.
    return "`" + word.replace("`", r"\x60").replace("|", r"\x7c") + "`"


class MarkdownLayout(outline.Layout):
    def add_header(self, headline: str, details: str, metadata: Sequence[tuple[str, str]]) -> None:
        self.lines.append(f"## {_escape_markdown(headline)}")
        if details:
            self._add_block(_escape_markdown(details))
        self._add_block(*(f"- **{name}:** {_escape_markdown(value)}" for name, value in metadata))

    def add_heading(self, text: str) -> None:
        self._add_block(f"### {_escape_markdown(text)}")

    def add_subheading(self, text: str) -> None:
        self._add_block(f"#### {_escape_markdown(text)}")

    def add_footnote(self, text: str) -> None:
        self._add_block(f"<sub>{_escape_markdown(text)}</sub>")

    def add_list_item(self, text: str, names: Sequence[str] = ()) -> None:
        if not self.lines[-1].lstrip().startswith("-"):
            self.lines.append("")
        self.lines += [f"- {_escape_markdown(text)}", *(f"  - {_escape_markdown(name)}" for name in names)]

    def add_utilization_table(self, title: str, rows: Sequence[UtilizationRow]) -> None:
        table = []
        for row in rows:
            gauges = [
                f"`{bars.render_bar(gauge, BAR_WIDTH)}` {utilization.format_gauge_values(gauge)}"
                for gauge in row.gauges
            ]
            table.append([_escape_markdown(row.name), *gauges, row.pods, row.status])
        self._add_table([title, *map(utilization.format_gauge_label, rows[0].gauges), "Pods", "State"], table)

    def add_move_table(self, moves: Sequence[MoveReport]) -> None:
        columns = phrases.get_move_columns(moves)
        self._add_table(list(columns), ([_escape_markdown(cell(move)) for cell in columns.values()] for move in moves))

    def add_policy_block(self, lines: Sequence[str]) -> None:
        # Only a run of backticks could end the block, and no name in a policy has one.
        self._add_block("```yaml", *(escape_control_characters(line).replace("`", r"\x60") for line in lines), "```")

    def _add_block(self, *lines: str) -> None:
        self.lines += ["", *lines]

    def _add_table(self, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
        table = [list(map(_escape_markdown, header)), ["---"] * len(header), *rows]
        self._add_block(*(f"| {' | '.join(row)} |" for row in table))
