"""The sections of a text report and their order. The terminal and Markdown layouts format them."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from rebalancer.report.formats import bars
from rebalancer.report.schema.result import HeldReport, MoveReport, Result, UnschedulablePod
from rebalancer.report.text import format_truncated_list, pluralize
from rebalancer.report.wording import empty_nodes, holds, phrases, utilization
from rebalancer.report.wording.utilization import UtilizationRow
from rebalancer.report.wording.verdict import format_headline

_MAX_BRIEF_REPORT_ROWS = 5
_MAX_BLOCKER_POD_NAMES = 3


class Layout(ABC):
    """An output format for the report's sections. Its methods take raw text and escape it."""

    def __init__(self) -> None:
        self.lines: list[str] = []

    @abstractmethod
    def add_header(self, headline: str, details: str, metadata: Sequence[tuple[str, str]]) -> None: ...

    @abstractmethod
    def add_heading(self, text: str) -> None: ...

    @abstractmethod
    def add_subheading(self, text: str) -> None: ...

    @abstractmethod
    def add_footnote(self, text: str) -> None: ...

    @abstractmethod
    def add_list_item(self, text: str, names: Sequence[str] = ()) -> None: ...

    @abstractmethod
    def add_utilization_table(self, title: str, rows: Sequence[UtilizationRow]) -> None: ...

    @abstractmethod
    def add_move_table(self, moves: Sequence[MoveReport]) -> None: ...

    @abstractmethod
    def add_policy_block(self, lines: Sequence[str]) -> None:
        """Adds the YAML `lines` without wrapping, so that they stay valid when copied."""

    def add_omission_note(self, count: int, noun: str) -> None:
        if count > 0:
            self.add_footnote(phrases.format_omission_note(count, noun))


def render_sections(result: Result, layout: Layout) -> str:
    limits = phrases.get_row_limits(result)
    if not (result.dry_run or result.moves or result.job != "balance"):
        _add_brief_report(layout, result)
        return "\n".join(layout.lines) + "\n"
    layout.add_header(*format_headline(result), phrases.build_metadata_rows(result))
    if result.unplaced:
        _add_pending_section(layout, result.unplaced)
    _add_list_section(layout, "Blockers: out of memory", "node", phrases.describe_out_of_memory_nodes(result), limits)
    if result.is_on_demand:
        _add_held_section(layout, result, limits)
    _add_list_section(layout, "Removable", "line", empty_nodes.describe_empty_nodes(result), limits)
    _add_list_section(layout, "Findings", "finding", result.findings, limits)
    if result.nodes:
        _add_node_section(layout, result, limits)
    if result.moves:
        _add_move_section(layout, result.moves, limits)
    if not result.is_on_demand:
        _add_held_section(layout, result, limits)
    _add_list_section(layout, "Still Pending", "pod", phrases.list_unnamed_pending_pods(result), limits)
    advice = [f"{phrases.format_advice_subject(advice)}: {advice.detail}" for advice in result.advice]
    _add_list_section(layout, "Advice", "suggestion", advice, limits)
    _add_list_section(layout, "Notes", "note", result.notes, limits)
    _add_remedy_section(layout, result)
    return "\n".join(layout.lines).rstrip("\n") + "\n"


def _add_brief_report(layout: Layout, result: Result) -> None:
    """Adds the short report of a live pass that made no move, which may be logged every few minutes."""
    rows = phrases.build_metadata_rows(result)
    if overloaded_nodes := sorted(
        (node for node in result.nodes if node.hot_after), key=utilization.get_peak_utilization, reverse=True
    ):
        descriptions = [utilization.describe_overload(node) for node in overloaded_nodes]
        rows.append(("Hot", format_truncated_list(descriptions, _MAX_BRIEF_REPORT_ROWS)))
    for hold in holds.group_by_reason(result.held)[:_MAX_BRIEF_REPORT_ROWS]:
        example = f"{phrases.format_pod_name(hold.pods[0])}: {hold.pods[0].detail}"
        rows.append(("Held", f"{phrases.format_hold_summary(hold)}, such as {example}"))
    # The findings are shown if overloaded nodes or Pending pods remain and no hold explains that.
    is_unexplained = not result.held and bool(overloaded_nodes or result.pending)
    findings = result.findings if is_unexplained else result.unjudged_findings
    rows += [("Finding", finding) for finding in findings[:_MAX_BRIEF_REPORT_ROWS]]
    rows += [("Note", note) for note in result.notes]
    dry_run_hint = (
        "the policy changes that would bring hot nodes under target"
        if overloaded_nodes
        else "the nodes, findings and advice"
    )
    layout.add_header(*format_headline(result), [*rows, ("More", f"--dry-run shows {dry_run_hint}")])


def _add_pending_section(layout: Layout, unschedulable_pods: Sequence[UnschedulablePod]) -> None:
    groups = holds.group_by_workload(unschedulable_pods)
    workloads = pluralize(len({group[:2] for group in groups}), "workload")
    layout.add_heading(f"Left Pending ({pluralize(len(unschedulable_pods), 'pod')} of {workloads})")
    for group in groups[: phrases.MAX_PENDING_WORKLOADS]:
        layout.add_list_item(
            phrases.describe_pending_group(group),
            [format_truncated_list(list(map(phrases.format_pod_with_node, group.pods)), 2)],
        )
    layout.add_omission_note(len(groups) - phrases.MAX_PENDING_WORKLOADS, "workload")


def _add_node_section(layout: Layout, result: Result, limits: phrases.RowLimits) -> None:
    all_nodes = utilization.omit_unexceeded_pod_gauges(result.nodes)
    displayed_nodes = utilization.select_displayed_nodes(all_nodes, result.subjects, limits.nodes)
    is_truncated = len(displayed_nodes) < len(result.nodes)
    if is_truncated:
        pools = list(utilization.group_by_pool(all_nodes).items())
        layout.add_heading(f"Pools ({len(pools):,}), by the fullest node for each resource, before → after")
        layout.add_utilization_table("Pool", [utilization.build_pool_row(*pool) for pool in pools[: limits.pools]])
        layout.add_omission_note(len(pools) - limits.pools, "pool")
    layout.add_heading(f"Nodes ({len(result.nodes):,}), {'the fullest and the changed, ' * is_truncated}before → after")
    for pool, nodes in utilization.group_by_pool(displayed_nodes).items():
        thresholds_text = utilization.format_thresholds(nodes)
        layout.add_subheading(f"Pool {pool}")
        layout.add_utilization_table("Node", [utilization.build_node_row(node) for node in nodes])
        if thresholds_text:
            layout.add_footnote(thresholds_text)
    layout.add_omission_note(len(result.nodes) - len(displayed_nodes), "node")
    layout.add_footnote(bars.LEGEND)
    if prediction_legend := utilization.format_prediction_legend(result.nodes):
        layout.add_footnote(prediction_legend)


def _add_move_section(layout: Layout, moves: Sequence[MoveReport], limits: phrases.RowLimits) -> None:
    displayed_moves = phrases.sort_by_severity(moves)[: limits.moves]
    layout.add_heading(f"Moves ({len(moves):,}): {phrases.format_moves_by_strategy(moves)}")
    layout.add_move_table(displayed_moves)
    if legend := phrases.format_move_legend(displayed_moves):
        layout.add_footnote(legend)
    layout.add_omission_note(len(moves) - len(displayed_moves), "move")


def _add_held_section(layout: Layout, result: Result, limits: phrases.RowLimits) -> None:
    if result.held:
        layout.add_heading(f"{phrases.get_held_section_title(result)} ({len(result.held):,})")
    else:
        layout.add_heading(phrases.get_no_holds_message(result))
    for hold in holds.group_by_reason(result.held):
        layout.add_subheading(f"{hold.reason}: {phrases.format_hold_summary(hold)}")
        (_add_blockers if result.is_on_demand else _add_hold_details)(layout, hold.pods, limits)


def _add_blockers(layout: Layout, pods: Sequence[HeldReport], limits: phrases.RowLimits) -> None:
    blockers = phrases.describe_blockers(pods)
    for sentence, group in blockers[: limits.details]:
        names = list(map(phrases.format_pod_with_node, group))
        layout.add_list_item(sentence, [format_truncated_list(names, _MAX_BLOCKER_POD_NAMES)])
    layout.add_omission_note(len(blockers) - limits.details, "workload")


def _add_hold_details(layout: Layout, pods: Sequence[HeldReport], limits: phrases.RowLimits) -> None:
    groups = holds.group_by_detail(pods, limits.details)
    # Each group lists at least one pod, and the groups share the remainder of `limits.pods`.
    remaining_name_count, displayed_count = limits.pods - len(groups), 0
    for group in groups:
        displayed_pods = group.pods[: 1 + max(remaining_name_count, 0)]
        remaining_name_count -= len(displayed_pods) - 1
        displayed_count += len(displayed_pods)
        names = [phrases.format_pod_with_node(pod) for pod in displayed_pods]
        if len(group.pods) > len(displayed_pods):
            names.append(f"and {len(group.pods) - len(displayed_pods):,} more")
        layout.add_list_item(group.detail, names)
    layout.add_omission_note(len(pods) - displayed_count, "pod")


def _add_remedy_section(layout: Layout, result: Result) -> None:
    if result.remedies:
        layout.add_heading(phrases.format_remedies_title(result))
    for number, remedy in enumerate(result.remedies, 1):
        layout.add_subheading(phrases.format_remedy_summary(number, remedy))
        for change in remedy.changes:
            layout.add_list_item(phrases.format_policy_change(change))
        layout.add_footnote(f"{remedy.use}:")
        layout.add_policy_block(remedy.policy.splitlines())


def _add_list_section(layout: Layout, title: str, noun: str, items: Sequence[str], limits: phrases.RowLimits) -> None:
    if items:
        layout.add_heading(title)
    for item in items[: limits.list_items]:
        layout.add_list_item(item)
    layout.add_omission_note(len(items) - limits.list_items, noun)
