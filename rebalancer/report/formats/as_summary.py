"""Renders the default report: one screen that ends with the verdict and the next step.

Sections share the screen's rows, and each counts the entries that it omits.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rebalancer.report.formats import bars
from rebalancer.report.formats.as_table import get_outcome_style, get_overload_style
from rebalancer.report.schema.result import Gauge, MoveReport, NodeReport, Result
from rebalancer.report.text import (
    COLUMN_GAP,
    Cell,
    Style,
    StyledText,
    align_columns,
    compute_column_widths,
    pluralize,
)
from rebalancer.report.wording import holds, phrases, utilization
from rebalancer.report.wording.next_step import describe_next_step, list_failed_moves
from rebalancer.report.wording.verdict import format_headline

MIN_HEIGHT, MAX_HEIGHT = 24, 40
_PROMPT_ROWS = 1
_LABEL_WIDTH = 8
_INDENT = _LABEL_WIDTH + COLUMN_GAP
_BAR_WIDTH = 10
_NO_PROBLEM_FINDING = re.compile(r"\w+: (in pool \S+, )?no ")


@dataclass
class _Section:
    """A label and its entries, of which the first `shown_count` are displayed."""

    label: str
    noun: str
    entries: list[list[str]]
    """The lines of the leading entries, without indentation."""
    total_count: int
    is_urgent: bool = False
    """Whether the section takes all the rows that it needs before the others receive a second entry."""
    title: Sequence[str] = ()
    shown_count: int = 0


def render_report(result: Result, colour: bool, width: int, height: int) -> str:
    """Returns the summary of `result` for a terminal of `width` columns and `height` rows.

    It exceeds the height only if the first entries of the urgent sections do.
    """
    formatter = _SectionFormatter(result, colour, width - _INDENT)
    sections = [section for section in formatter.iter_sections() if section.total_count or section.title]

    def render_lines() -> list[str]:
        lines = []
        for section in sections:
            if not (section.shown_count or section.title):
                continue
            first_line, *other_lines = [
                *section.title,
                *(line for entry in section.entries[: section.shown_count] for line in entry),
            ]
            (label,) = align_columns([[StyledText(section.label, "bold")]], colour=colour)
            lines.append(label + " " * (_INDENT - len(section.label)) + first_line)
            lines += [" " * _INDENT + line for line in other_lines]
        return [*lines, *align_columns([[_format_omissions(sections)]], width=width, colour=colour), *footer]

    headline, details = format_headline(result)
    footer_rows: list[list[Cell]] = [[StyledText(headline, "bold")]]
    footer_rows += [[text] for text in (details, f"Next: {describe_next_step(result)}.") if text]
    footer = ["", *align_columns(footer_rows, width=width, colour=colour)]
    max_line_count = min(max(height, MIN_HEIGHT), MAX_HEIGHT) - _PROMPT_ROWS

    def add_entry(section: _Section) -> bool:
        if section.shown_count == len(section.entries):
            return False
        section.shown_count += 1
        if len(render_lines()) > max_line_count and not (section.is_urgent and section.shown_count == 1):
            section.shown_count -= 1
            return False
        return True

    for section in sorted(sections, key=lambda section: (not section.is_urgent, section.label != "Notes")):
        add_entry(section)
    for group in ([section for section in sections if section.is_urgent], sections):
        while group:
            group = [section for section in group if add_entry(section)]
    return "\n".join(render_lines()) + "\n"


def _format_omissions(sections: Sequence[_Section]) -> StyledText:
    counts = [
        pluralize(section.total_count - section.shown_count, section.noun)
        for section in sections
        if section.total_count > section.shown_count
    ]
    has_prediction = any(
        "→ ~" in line for section in sections for entry in section.entries[: section.shown_count] for line in entry
    )
    text = f"Not shown: {', '.join(counts)}. See -o wide." if counts else "-o wide has the detail."
    return StyledText(f"~ is predicted. {text}" if has_prediction else text, "dim")


class _SectionFormatter:
    """Builds the sections of a `Result`, with lines of at most `width` columns."""

    def __init__(self, result: Result, colour: bool, width: int) -> None:
        self._result, self._colour, self._width = result, colour, width

    def iter_sections(self) -> Iterator[_Section]:
        result, metadata = self._result, dict(phrases.build_metadata_rows(self._result))
        yield _Section("Cluster", "", [], 0, title=self._wrap_text(f"{result.cluster}, policy {result.policy}"))
        yield _Section("Run", "", [], 0, title=self._wrap_text(f"{metadata['Run']}; took {result.seconds:.1f} s"))
        if result.ending_detail:
            yield _Section("Ending", "", [], 0, title=self._wrap_text(metadata["Ending"]))
        pending_groups = holds.group_by_workload(result.unplaced)
        yield self._build_text_section(
            "Pending", "Pending workload", list(map(phrases.describe_pending_group, pending_groups)), is_urgent=True
        )
        yield self._build_text_section(
            "Memory", "full node", phrases.describe_out_of_memory_nodes(result), is_urgent=True
        )
        yield self._build_node_section()
        yield self._build_move_section()
        problems = [
            f"{phrases.format_pod_name(move)}: {phrases.format_actual_node(move)}: {move.detail}"
            for move in phrases.sort_by_severity(list_failed_moves(result))
        ]
        yield self._build_text_section("Problems", "problem", problems, is_urgent=True)
        skips = [
            f"{phrases.format_pod_name(move)}: {move.detail}" for move in result.moves if move.outcome == "skipped"
        ]
        yield self._build_text_section("Skipped", "skip reason", skips)
        yield self._build_held_section()
        yield self._build_text_section("Findings", "finding", self._select_findings())
        changes = [phrases.format_policy_change(change) for remedy in result.remedies[:1] for change in remedy.changes]
        remedy_section = self._build_text_section("Remedy", "policy change", changes)
        if changes and not result.remedies[0].tried:
            remedy_section.title = self._wrap_text(phrases.format_remedy_summary(1, result.remedies[0]))
        yield remedy_section
        yield self._build_text_section("Notes", "note", result.notes)
        # Advice is not about this pass, so it is only counted.
        yield _Section("Advice", "suggestion", [], len(result.advice))

    def _wrap_text(self, text: str, style: Style | None = None) -> list[str]:
        return align_columns([[StyledText(text, style)]], width=self._width, colour=self._colour)

    def _build_text_section(self, label: str, noun: str, texts: Sequence[str], is_urgent: bool = False) -> _Section:
        entries = [
            align_columns([["-", text]] if len(texts) > 1 else [[text]], width=self._width)
            for text in texts[:MAX_HEIGHT]
        ]
        return _Section(label, noun, entries, len(texts), is_urgent)

    def _align_rows(self, *tables: list[list[Cell]]) -> list[list[str]]:
        """Returns the lines of each row, for the first of `tables` that fits. If none does, the last wraps."""
        for table in tables:
            widths = compute_column_widths(table)
            if sum(widths) + COLUMN_GAP * (len(widths) - 1) <= self._width:
                return [[line] for line in align_columns(table, colour=self._colour)]
        texts = ("  ".join(cell if isinstance(cell, str) else cell.text for cell in row) for row in tables[-1])
        return [self._wrap_text(text.strip()) for text in texts]

    def _build_node_section(self) -> _Section:
        nodes = _select_nodes(self._result)
        rows_with_bars: list[list[Cell]] = []
        rows: list[list[Cell]] = []
        for node in nodes[:MAX_HEIGHT]:
            gauge, row = _select_gauge(node), utilization.build_node_row(node)
            style = get_overload_style(node.hot_before, node.hot_after)
            values, label = utilization.format_gauge_values(gauge), utilization.format_gauge_label(gauge)
            status = StyledText(row.status, style)
            bar_cell = StyledText(f"{bars.render_bar(gauge, _BAR_WIDTH)} {values}", style)
            rows_with_bars.append([node.name, label, bar_cell, status])
            rows.append([node.name, label, StyledText(values, style), status])
        return _Section("Nodes", "node", self._align_rows(rows_with_bars, rows), len(nodes))

    def _build_move_section(self) -> _Section:
        moves = self._result.moves
        rows = list(map(_build_move_row, phrases.sort_by_severity(moves)[:MAX_HEIGHT]))
        title = self._wrap_text(phrases.format_moves_by_strategy(moves)) if moves else ()
        return _Section("Moves", "move", self._align_rows(rows), len(moves), title=title)

    def _build_held_section(self) -> _Section:
        result = self._result
        if result.is_on_demand:
            texts = [sentence for sentence, _ in phrases.describe_blockers(result.held)]
            return self._build_text_section("Blockers", "blocker", texts, is_urgent=True)
        # The row of the ending already has the detail of a limit.
        texts = [
            f"{phrases.format_hold_summary(group)}, such as {phrases.format_pod_name(group.pods[0])}:"
            f" {group.pods[0].detail}"
            for group in holds.group_by_reason(pod for pod in result.held if pod.detail != result.ending_detail)
        ]
        return self._build_text_section("Held", "hold reason", texts)

    def _select_findings(self) -> list[str]:
        """Returns the findings that explain missing usage data, an empty plan, or a problem that no hold explains."""
        result = self._result
        is_unexplained = not result.held and bool(result.pending or any(node.hot_after for node in result.nodes))
        problem_findings = [finding for finding in result.findings if not _NO_PROBLEM_FINDING.match(finding)]
        if result.job == "balance" and result.dry_run and not (result.moves or result.held):
            findings = problem_findings + result.findings
        else:
            findings = problem_findings if is_unexplained else []
        return list(dict.fromkeys(result.unjudged_findings + findings))


def _select_nodes(result: Result) -> list[NodeReport]:
    """Returns the drained or added nodes, then the hot, the relieved and the otherwise changed, each fullest first."""
    subjects, shows_hot = set(result.subjects), not result.is_on_demand
    nodes = [
        node
        for node in result.nodes
        if node.gauges
        and node.state != "removed"
        and (
            node.name in subjects
            or node.pods_before != node.pods_after
            or (shows_hot and (node.hot_before or node.hot_after))
        )
    ]
    return sorted(
        nodes,
        key=lambda node: (
            node.name not in subjects,
            not node.hot_after,
            not node.hot_before,
            -utilization.get_peak_utilization(node),
        ),
    )


def _select_gauge(node: NodeReport) -> Gauge:
    """Returns the gauge that makes `node` hot, or else its fullest."""
    return max(
        node.gauges,
        key=lambda gauge: (
            gauge.exceeds_target(gauge.after),
            gauge.exceeds_target(gauge.before),
            max(gauge.before or 0, gauge.after or 0),
        ),
    )


def _build_move_row(move: MoveReport) -> list[Cell]:
    destination = (move.to or "(clean-up)") if move.outcome == "planned" else phrases.format_actual_node(move)
    return [
        phrases.format_pod_name(move),
        StyledText(f"{phrases.format_source_node(move)} → {destination}", get_outcome_style(move)),
        StyledText(phrases.format_method(move), "red" if move.outage else "dim"),
    ]
