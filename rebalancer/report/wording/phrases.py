"""The text and row limits that the table, Markdown and HTML formats share."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from rebalancer.holds import HoldReason
from rebalancer.report.schema.result import (
    Advice,
    HeldReport,
    MoveReport,
    PolicyChange,
    Remedy,
    Result,
    UnschedulablePod,
)
from rebalancer.report.text import format_truncated_list, pluralize
from rebalancer.report.wording.holds import HeldGroup, PendingGroup, get_reason_phrase

UNSUCCESSFUL_OUTCOMES = ("failed", "bounced", "unverified", "refused")
_ADVICE_TITLES = {
    "low-request": "Request too low",
    "no-request": "No request",
    "frozen-budget": "PodDisruptionBudget too strict",
}


class RowLimits(NamedTuple):
    """The maximum number of rows of each kind in the table and Markdown formats."""

    pools: int = 12
    nodes: int = 30
    moves: int = 40
    details: int = 5
    pods: int = 8
    list_items: int = 20


def get_row_limits(result: Result) -> RowLimits:
    # Each blocker of a drain needs attention, and a node runs up to 110 pods by default.
    return RowLimits(moves=120, details=250, pods=250) if result.is_on_demand else RowLimits()


MAX_PENDING_WORKLOADS = 50
MAX_VERDICT_POD_NAMES = 2


def format_omission_note(count: int, noun: str) -> str:
    return f"{pluralize(count, f'more {noun}')} not shown; -o json has them all"


def build_metadata_rows(result: Result) -> list[tuple[str, str]]:
    """Returns the (label, value) rows of the report header: the cluster, policy, job, start time and ending of
    `result`.
    """
    if result.job == "rehearsal":
        run = "rehearsal in a sandbox, the cluster was not touched"
    else:
        run = f"{result.job}, {'dry run, nothing was changed' if result.dry_run else 'live'}"
    rows = [("Cluster", result.cluster), ("Policy", result.policy), ("Run", run)]
    if result.asked:
        rows.append(("Asked", _describe_what_if_options(result)))
    rows.append(("Started", f"{result.started_at}, took {result.seconds:.1f} s"))
    if result.ending != "complete" or result.ending_detail:
        rows.append(("Ending", ": ".join(filter(None, [result.ending, result.ending_detail]))))
    if result.ending in ("limit", "timeout") and result.job == "balance" and result.moves:
        rows.append(("Left", _describe_remaining_work(result)))
    return rows


def _describe_what_if_options(result: Result) -> str:
    names_by_state = {
        state: [node.name for node in result.nodes if node.state == state] for state in ("removed", "added")
    }
    changes = [
        f"{pluralize(len(names), 'node')} {state}: {format_truncated_list(names, 3)}"
        for state, names in names_by_state.items()
        if names
    ]
    return f"{' '.join(result.asked)} ({'; '.join(changes)})"


def describe_out_of_memory_nodes(result: Result) -> list[str]:
    return [
        f"{entry.node} would reach {entry.percent:g}% of its memory, as predicted from measured usage;"
        " add capacity, or raise requests"
        for entry in result.out_of_memory
    ]


def describe_pending_group(group: PendingGroup) -> str:
    return f"{group.workload} in {group.namespace}, {pluralize(len(group.pods), 'pod')}: {group.detail}"


def describe_blockers(pods: Sequence[HeldReport]) -> list[tuple[str, list[HeldReport]]]:
    """Returns a sentence for each workload and `detail` of `pods`, with its pods, sorted by namespace and workload."""
    groups: dict[tuple[str, str, str], list[HeldReport]] = {}
    for pod in pods:
        groups.setdefault((pod.namespace, pod.workload, pod.detail), []).append(pod)
    return [
        (f"{workload} in {namespace}, {pluralize(len(group), 'pod')}: {detail}", group)
        for (namespace, workload, detail), group in sorted(groups.items(), key=lambda item: item[0])
    ]


def _describe_remaining_work(result: Result) -> str:
    parts = []
    if overloaded_count := sum(node.hot_after for node in result.nodes):
        parts.append(f"{pluralize(overloaded_count, 'hot node')}, {result.imbalance[1]:,g} points over target in all")
    # The planner stops evaluating a problem when it reaches the limit, so this count is a lower bound.
    if limited_count := sum(pod.reason == HoldReason.LIMIT for pod in result.held):
        parts.append(f"at least {pluralize(limited_count, 'pod')} to consider")
    return f"for the next pass: {'; '.join(parts) or 'the pods that this one did not evaluate'}"


def format_pod_name(pod: MoveReport | HeldReport | UnschedulablePod) -> str:
    return f"{pod.namespace}/{pod.pod}"


def format_pod_with_node(pod: HeldReport | UnschedulablePod) -> str:
    return f"{format_pod_name(pod)} on {pod.node}" if pod.node else format_pod_name(pod)


def format_source_node(move: MoveReport) -> str:
    return move.source or "(Pending)"


def format_predicted_node(move: MoveReport) -> str:
    if move.to is None:
        return "(Pending)" if move.leaves_pending else "(not replaced)" if move.outage else "(clean-up)"
    return f"{move.to} (+{len(move.alternatives)})" if move.alternatives else move.to


def is_unlisted_placement(move: MoveReport) -> bool:
    """Returns whether the replacement of `move` was scheduled on a predicted node that is neither `move.to` nor in
    `move.alternatives`.
    """
    return bool(move.as_predicted and move.landed) and move.landed not in (move.to, *move.alternatives)


def format_actual_node(move: MoveReport) -> str:
    """Returns the node on which the replacement of `move` was scheduled, with any deviation from the plan."""
    if move.undone:
        return f"{move.landed} ({move.outcome}, undone)" if move.landed else f"{move.outcome}, undone"
    if move.outcome != "landed":
        return f"{move.landed} ({move.outcome})" if move.landed else move.outcome
    if move.landed is None:
        return "(Pending)" if move.leaves_pending else "done"
    if is_unlisted_placement(move):
        return f"{move.landed} (also predicted)"
    return f"{move.landed} (not predicted)" if move.as_predicted is False else move.landed


def format_method(move: MoveReport) -> str:
    if move.wave == 0:
        return "scheduler"  # In a what-if, before the pass.
    retries = [pluralize(move.retries, "retry", "retries")] if move.retries else []
    return ", ".join([*["OUTAGE"] * move.outage, move.method, *["steered"] * bool(move.steered), *retries])


def format_reason(move: MoveReport) -> str:
    reason = f"{move.strategy}: {move.reason}"
    outcome = "Undone, with the old pod kept" if move.undone else move.outcome.capitalize()
    return f"{reason.rstrip('.')}. {outcome}: {move.detail}" if move.detail else reason


def has_outcomes(moves: Sequence[MoveReport]) -> bool:
    return any(move.outcome != "planned" for move in moves)


def get_move_columns(moves: Sequence[MoveReport]) -> dict[str, Callable[[MoveReport], str]]:
    """Returns the column titles for `moves`, each mapped to the function that formats its cell."""
    columns: dict[str, Callable[[MoveReport], str]] = {"Pod": format_pod_name, "From": format_source_node}
    columns["Predicted"] = format_predicted_node
    if has_outcomes(moves):
        columns["Actual"] = format_actual_node
    return {**columns, "Method": format_method, "Reason": format_reason}


def is_unexpected(move: MoveReport) -> bool:
    return move.outcome in UNSUCCESSFUL_OUTCOMES or move.as_predicted is False


def sort_by_severity(moves: Sequence[MoveReport]) -> list[MoveReport]:
    """Returns `moves` with failures, unexpected outcomes and outages first, so that truncation omits them last.

    The sort is stable.
    """
    return sorted(moves, key=lambda move: (move.outcome != "failed", not is_unexpected(move), not move.outage))


def format_moves_by_strategy(moves: Sequence[MoveReport]) -> str:
    """Returns text such as "40 for LowNodeUtilization, 34 for RemoveDuplicates"."""
    counts = Counter(move.strategy for move in moves)
    return ", ".join(f"{count:,} for {strategy}" for strategy, count in counts.most_common())


def list_unnamed_pending_pods(result: Result) -> list[str]:
    """Returns all the pods that stay Pending, or none if the verdict names them all."""
    return result.pending_pods if len(result.pending_pods) > MAX_VERDICT_POD_NAMES else []


def format_move_legend(moves: Sequence[MoveReport]) -> str:
    entries = {
        "(+N): other nodes on which it may be scheduled, counted up to 5": any(move.alternatives for move in moves),
        "(also predicted): ties, and sampling above 100 nodes, let more nodes win than are shown": any(
            map(is_unlisted_placement, moves)
        ),
    }
    return "; ".join(entry for entry, applies in entries.items() if applies)


def get_held_section_title(result: Result) -> str:
    return "Blockers" if result.is_on_demand else "Held pods"


def get_no_holds_message(result: Result) -> str:
    """Returns the text for an empty held-pod section.

    An incomplete drain can have no held pod, and is then not reported as free of blockers.
    """
    is_successful = result.ending == "complete" and not any(
        move.outcome in UNSUCCESSFUL_OUTCOMES for move in result.moves
    )
    return "No blockers." if result.fits or (result.is_on_demand and is_successful) else "No pod is held."


def format_hold_summary(group: HeldGroup) -> str:
    return f"{pluralize(len(group.pods), 'pod')} held {get_reason_phrase(group.reason)}"


def format_remedies_title(result: Result) -> str:
    overloaded_names = [node.name for node in result.nodes if node.hot_after]
    nodes = " and ".join(overloaded_names) if len(overloaded_names) <= 2 else f"the {len(overloaded_names):,} hot nodes"
    return f"To bring {nodes} under target"


def format_remedy_summary(number: int, remedy: Remedy) -> str:
    if not remedy.tried:
        return "Not verified, since replanning this cluster would take too long. Try it with --dry-run"
    changes = pluralize(len(remedy.changes), "change brings", "changes bring")
    nodes, moves = format_truncated_list(remedy.cools, 3), pluralize(remedy.moves or 0, "move")
    return f"Option {number}: {changes} {nodes} under target, in a pass of {moves}"


def format_policy_change(change: PolicyChange) -> str:
    workloads_sentence = f" It would move {format_truncated_list(change.workloads, 5)}." if change.workloads else ""
    return f"{change.change}. The risk: {change.risk}.{workloads_sentence}"


def get_advice_title(advice: Advice) -> str:
    return _ADVICE_TITLES.get(advice.kind, advice.kind)


def format_advice_subject(advice: Advice) -> str:
    return f"{advice.subject} in {advice.namespace}"
