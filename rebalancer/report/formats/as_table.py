"""Renders the detailed report for a terminal, which is `-o wide`.

Fields are laid out in columns if they fit the width, and otherwise one per line.
"""

from collections.abc import Sequence

from rebalancer.report.formats import bars, outline
from rebalancer.report.schema.result import Gauge, MoveReport, Result
from rebalancer.report.text import (
    COLUMN_GAP,
    Cell,
    Style,
    StyledText,
    align_columns,
    compute_column_widths,
    escape_control_characters,
)
from rebalancer.report.wording import phrases, utilization
from rebalancer.report.wording.utilization import UtilizationRow

INDENT = 2
BAR_WIDTHS = (20, 15, 10, 5)
MIN_REASON_WIDTH = 40


def render_report(result: Result, colour: bool, width: int) -> str:
    return outline.render_sections(result, TerminalLayout(colour, width))


class TerminalLayout(outline.Layout):
    def __init__(self, colour: bool, width: int) -> None:
        super().__init__()
        self.colour, self.width = colour, width

    def add_header(self, headline: str, details: str, metadata: Sequence[tuple[str, str]]) -> None:
        self._add_rows([[StyledText(headline, "bold")]], indent=0)
        self._add_rows([[details]] if details else [], indent=0)
        self.lines.append("")
        self._add_rows([[StyledText(name, "dim"), value] for name, value in metadata])

    def add_heading(self, text: str) -> None:
        self.lines.append("")
        self._add_rows([[StyledText(text, "bold")]], indent=0)

    def add_subheading(self, text: str) -> None:
        self._add_rows([[StyledText(text, "bold")]])

    def add_footnote(self, text: str) -> None:
        self._add_rows([[StyledText(text, "dim")]])

    def add_list_item(self, text: str, names: Sequence[str] = ()) -> None:
        self._add_rows([["-", text]])
        self._add_rows([[StyledText(name, "dim")] for name in names], INDENT + 1 + COLUMN_GAP)

    def add_utilization_table(self, title: str, rows: Sequence[UtilizationRow]) -> None:
        tables = (_build_utilization_table(title, rows, bar_width) for bar_width in BAR_WIDTHS)
        if table := next((table for table in tables if self._get_remaining_width(table) >= 0), None):
            self._add_rows(table)
        else:
            for row in rows:
                self._add_rows(
                    [
                        [
                            row.name,
                            StyledText(
                                f"{row.status}, {row.pods} pods",
                                get_overload_style(row.is_overloaded_before, row.is_overloaded_after),
                            ),
                        ]
                    ]
                )
                self._add_rows(
                    [
                        [utilization.format_gauge_label(gauge), _format_gauge(gauge, BAR_WIDTHS[0])]
                        for gauge in row.gauges
                    ],
                    2 * INDENT,
                )

    def add_move_table(self, moves: Sequence[MoveReport]) -> None:
        columns = phrases.get_move_columns(moves)
        table = [_build_header_row(*columns)]
        for move in moves:
            table.append(
                [
                    StyledText(cell(move), get_outcome_style(move) if name == "Actual" else None)
                    for name, cell in columns.items()
                ]
            )
        # The reason is last, and may wrap.
        if self._get_remaining_width(table) + max(compute_column_widths(table)[-1] - MIN_REASON_WIDTH, 0) >= 0:
            self._add_rows(table)
            return
        for move in moves:
            self._add_rows([[phrases.format_pod_name(move), StyledText(phrases.format_method(move), "dim")]])
            detail_rows: list[list[Cell]] = [
                ["move", f"{phrases.format_source_node(move)} → {phrases.format_predicted_node(move)}"]
            ]
            if "Actual" in columns:
                detail_rows.append(["actual", StyledText(phrases.format_actual_node(move), get_outcome_style(move))])
            self._add_rows([*detail_rows, ["reason", phrases.format_reason(move)]], 2 * INDENT)

    def add_policy_block(self, lines: Sequence[str]) -> None:
        self.lines += ["", *map(escape_control_characters, lines), ""]

    def _add_rows(self, rows: Sequence[Sequence[Cell]], indent: int = INDENT) -> None:
        self.lines += align_columns(rows, indent=indent, width=self.width, colour=self.colour)

    def _get_remaining_width(self, table: Sequence[Sequence[Cell]]) -> int:
        widths = compute_column_widths(table)
        return self.width - INDENT - sum(widths) - COLUMN_GAP * (len(widths) - 1)


def _build_header_row(*titles: str) -> list[Cell]:
    return [StyledText(title, "dim") for title in titles]


def _build_utilization_table(title: str, rows: Sequence[UtilizationRow], bar_width: int) -> list[list[Cell]]:
    table = [_build_header_row(title, *map(utilization.format_gauge_label, rows[0].gauges), "Pods", "State")]
    for row in rows:
        status = StyledText(row.status, get_overload_style(row.is_overloaded_before, row.is_overloaded_after))
        table.append([row.name, *(_format_gauge(gauge, bar_width) for gauge in row.gauges), row.pods, status])
    return table


def _format_gauge(gauge: Gauge, bar_width: int) -> StyledText:
    style = get_overload_style(gauge.exceeds_target(gauge.before), gauge.exceeds_target(gauge.after))
    return StyledText(f"{bars.render_bar(gauge, bar_width)} {utilization.format_gauge_values(gauge)}", style)


def get_overload_style(is_overloaded_before: bool, is_overloaded_after: bool) -> Style | None:
    return "red" if is_overloaded_after else "green" if is_overloaded_before else None


def get_outcome_style(move: MoveReport) -> Style | None:
    if move.outcome == "failed":
        return "red"
    return "yellow" if phrases.is_unexpected(move) else "green" if move.outcome == "landed" else None
