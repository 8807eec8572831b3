"""The verdict at the top of a report: a headline, and the clauses that qualify it.

Each is derived only from the `Result`.
"""

import re
from collections import Counter

from rebalancer.holds import HoldReason
from rebalancer.report.schema.result import NODE_ADDED, NODE_REMOVED, HeldReport, Result
from rebalancer.report.text import format_truncated_list, pluralize, pluralize_nonzero
from rebalancer.report.wording.balance_clauses import (
    describe_balance_pass,
    format_move_phrase,
    is_simulated,
    list_successful_moves,
)
from rebalancer.report.wording.holds import get_reason_phrase
from rebalancer.report.wording.phrases import MAX_VERDICT_POD_NAMES, format_pod_name, is_unlisted_placement

_ZONE_SELECTOR = re.compile(r"(?:[\w.-]+/)?(zone|region)\s*==?\s*([\w.-]+)")
_EARLY_ENDING_PHRASES = {
    "timeout": "Timed out",
    "interrupted": "The pass was interrupted",
    "failed": "The pass failed",
    "stood-down": "The pass was suspended",
}
_UNSUCCESSFUL_OUTCOME_PHRASES = {
    "failed": ("move failed", "moves failed"),
    "bounced": ("move bounced", "moves bounced"),
    "refused": ("eviction was refused", "evictions were refused"),
    "unverified": ("move is unverified", "moves are unverified"),
    "skipped": ("move was skipped", "moves were skipped"),
}


def format_verdict(result: Result) -> str:
    """Returns a summary of `result`, such as "7 moves bring 3 hot nodes under 60%; 2 pods are held by rollouts".

    Node names are not escaped.
    """
    return "; ".join(_build_clauses(result))


def format_headline(result: Result) -> tuple[str, str]:
    """Returns the verdict of `result` for display: the first clause, and a sentence of the remaining clauses, which may
    be empty.
    """
    first, *rest = _build_clauses(result)
    return first, f"{_capitalize_clause('; '.join(rest))}." if rest else ""


def _build_clauses(result: Result) -> list[str]:
    """Returns the clauses of the verdict of `result`, the most important first."""
    describe_job = {
        "balance": describe_balance_pass,
        "drain": _describe_drain,
        "move": _describe_move,
        "what-if": _describe_what_if,
        "rehearsal": _describe_rehearsal,
    }[result.job]
    has_moved = any(move.wave for move in result.moves)
    clauses = [
        *describe_job(result),
        _describe_outages(result),
        _describe_mispredictions(result),
        *_describe_unsuccessful_moves(result),
        pluralize_nonzero(
            sum(move.retries for move in result.moves), "replacement was retried", "replacements were retried"
        ),
        pluralize_nonzero(len(result.detached), "pod is still detached", "pods are still detached"),
        _describe_pending_pods(result),
        _describe_held_pods(result),
        "the eviction limit leaves the rest for the next pass" if result.ending == "limit" and has_moved else "",
    ]
    first, *rest = filter(None, clauses)
    if result.next_hot is not None and result.job == "what-if":
        rest.append(f"the targets would then shift, so that a pass would find {_format_hot_count(result.next_hot)}")
    elif result.next_hot is not None:
        first += f", but the targets shift, so the next pass will find {_format_hot_count(result.next_hot)}"
    return [
        f"{_EARLY_ENDING_PHRASES[result.ending]}: {first}"
        if result.ending in _EARLY_ENDING_PHRASES
        else _capitalize_clause(first),
        *rest,
    ]


def _capitalize_clause(clause: str) -> str:
    # No clause starts with a name, so this never changes a name.
    return clause[0].upper() + clause[1:]


def _format_hot_count(count: int) -> str:
    return f"{count:,} hot" if count else "none hot"


def _describe_pending_pods(result: Result) -> str:
    names = f" ({format_truncated_list(result.pending_pods, MAX_VERDICT_POD_NAMES)})" if result.pending_pods else ""
    return pluralize_nonzero(result.pending, f"pod stays Pending{names}", f"pods stay Pending{names}")


def _describe_outages(result: Result) -> str:
    count = sum(move.outage and (move.evicted or move.outcome == "planned") for move in result.moves)
    verbs = ("is an outage", "are outages") if is_simulated(result) else ("was an outage", "were outages")
    return pluralize_nonzero(count, f"move {verbs[0]}", f"moves {verbs[1]}")


def _describe_mispredictions(result: Result) -> str:
    prediction_results = [move.as_predicted for move in result.moves if move.as_predicted is not None]
    if all(prediction_results) or result.job == "rehearsal":
        return ""
    return f"{prediction_results.count(False):,} of {pluralize(len(prediction_results), 'prediction')} missed"


def _describe_unsuccessful_moves(result: Result) -> list[str]:
    outcome_counts: Counter[str] = Counter(move.outcome for move in result.moves)
    rollback_counts = Counter(
        move.outcome for move in result.moves if move.undone and format_pod_name(move) not in result.detached
    )
    outcome_counts.subtract(rollback_counts)
    causes = ", ".join(f"{count:,} {outcome}" for outcome, count in rollback_counts.most_common())
    surges = pluralize(rollback_counts.total(), "surge was", "surges were")
    return [
        *(
            pluralize_nonzero(outcome_counts[outcome], *forms)
            for outcome, forms in _UNSUCCESSFUL_OUTCOME_PHRASES.items()
        ),
        f"{surges} undone with no old pod evicted ({causes})" if rollback_counts else "",
    ]


def _format_node_names(names: list[str]) -> str:
    return " and ".join(names) if 0 < len(names) <= 2 else pluralize(len(names), "node")


def _describe_drain(result: Result) -> list[str]:
    nodes, moves = _format_node_names(result.subjects), list_successful_moves(result)
    # A refused eviction may succeed in a later wave.
    latest_moves = {(move.namespace, move.pod): move for move in result.moves}.values()
    # The nodes are then empty, even if a move failed: a rollout or an operator may have removed its pod.
    if result.ending == "complete" and not result.held:
        if moves:
            return [
                f"{format_move_phrase(result, moves, 'drain', 'drains', 'drained')} {nodes}",
                _describe_pending_replacements(result, sum(move.leaves_pending for move in moves)),
            ]
        return [f"no pods are left to move off {nodes}"]
    if result.dry_run:
        progress = f"{pluralize(len(moves), 'pod')} can move" if moves else ""
    elif moves:
        progress = f"{pluralize(len(moves), 'pod')} moved safely"
    else:
        progress = (
            "" if any(move.evicted or move.outcome == "unverified" for move in latest_moves) else "no pod was evicted"
        )
    return [f"the drain of {nodes} is {'blocked' if result.ending == 'blocked' else 'incomplete'}", progress]


def _describe_pending_replacements(result: Result, count: int) -> str:
    verb = "must" if result.dry_run else "had to"
    return pluralize_nonzero(count, f"replacement {verb} wait for a node", f"replacements {verb} wait for a node")


def _describe_move(result: Result) -> list[str]:
    if moves := list_successful_moves(result):
        move = moves[-1]
        verb = "can move" if result.dry_run else "moved"
        return [f"the pod {format_pod_name(move)} {verb} from {move.source} to {move.landed or move.to}"]
    (subject,) = result.subjects
    if result.ending == "complete" and not result.moves:
        return [f"no pod of {subject} needs to move"]
    return [f"the move of {subject} is {'blocked' if result.ending == 'blocked' else 'incomplete'}"]


def _describe_removed_nodes(result: Result, names: list[str]) -> str:
    """Returns text such as "zone b (100 nodes)" if selectors chose the nodes `names`, or else their names or count."""
    prefix = "--without-node "
    expressions = [option.removeprefix(prefix).strip() for option in result.asked if option.startswith(prefix)]
    if not expressions or not all(re.search(r"[=!(]", expression) for expression in expressions):
        return _format_node_names(names)
    descriptions = [
        " ".join(match.groups()) if (match := _ZONE_SELECTOR.fullmatch(expression)) else expression
        for expression in expressions
    ]
    return f"{' and '.join(descriptions)} ({_format_node_names(names)})"


def _describe_what_if(result: Result) -> list[str]:
    removed_names = [node.name for node in result.nodes if node.state == "removed"]
    added_count = sum(node.state == "added" for node in result.nodes)
    premises = [f"without {_describe_removed_nodes(result, removed_names)}"] * bool(removed_names) + [
        f"with {pluralize(added_count, 'new node')}"
    ] * bool(added_count)
    clauses, is_inconclusive = [], result.ending in _EARLY_ENDING_PHRASES and result.fits is None
    memory_clause = pluralize_nonzero(len(result.out_of_memory), "node runs out of memory", "nodes run out of memory")
    if removed_names or result.unplaced or memory_clause or result.ending in _EARLY_ENDING_PHRASES:
        rescheduled_count = sum(move.strategy == NODE_REMOVED for move in result.moves)
        removed_name_set = set(removed_names)
        hold_counts = Counter(pod.reason for pod in result.held if pod.node in removed_name_set)
        lost_count = hold_counts.pop(HoldReason.OWNERLESS, 0)
        incompatible_count = hold_counts.pop(HoldReason.NO_REPLACEMENT, 0)
        if result.unplaced:
            clauses.append(pluralize(len(result.unplaced), "pod is left Pending", "pods are left Pending"))
        clauses.append(memory_clause)
        if incompatible_count:
            subject = pluralize(incompatible_count, "pod is", "pods are")
            clauses.append(f"{subject} scheduled where {'it' if incompatible_count == 1 else 'they'} may not start")
        if not result.unplaced and (hold_counts or is_inconclusive):
            clauses.append("some pods may be left Pending")
        if not (lost_count or any(clauses)):
            clauses.append("all pods fit")
        if lost_count:
            clauses.append(pluralize(lost_count, "pod without an owner is lost", "pods without an owner are lost"))
        if rescheduled_count:
            clauses.append(pluralize(rescheduled_count, "pod is rescheduled", "pods are rescheduled"))
    if scheduled_count := sum(move.strategy == NODE_ADDED for move in result.moves):
        clauses.append(pluralize(scheduled_count, "Pending pod is scheduled", "Pending pods are scheduled"))
    # Node utilization is not meaningful until the pods have been scheduled.
    first, *rest = filter(None, clauses if is_inconclusive else [*clauses, *describe_balance_pass(result)])
    return [f"{' and '.join(premises)}, {first}" if premises else first, *rest]


def _describe_rehearsal(result: Result) -> list[str]:
    prediction_results = [move.as_predicted for move in result.moves if move.as_predicted is not None]
    accuracy = (
        f"{sum(prediction_results):,} of {pluralize(len(prediction_results), 'pod')} scheduled as predicted"
        if prediction_results
        else ""
    )
    if unlisted_count := sum(map(is_unlisted_placement, result.moves)):
        accuracy += f", {unlisted_count:,} of them on a possible node other than the likeliest"
    first, *rest = filter(None, [accuracy, *describe_balance_pass(result)])
    return [f"in rehearsal, {first}", *rest]


def _has_what_if_clause(pod: HeldReport) -> bool:
    return pod.strategy == NODE_REMOVED and pod.reason in (HoldReason.OWNERLESS, HoldReason.NO_REPLACEMENT)


def _describe_held_pods(result: Result) -> str:
    reason_counts = Counter(pod.reason for pod in result.held if not _has_what_if_clause(pod))
    if not reason_counts:
        return ""
    held_phrase = pluralize(reason_counts.total(), "pod is held", "pods are held")
    reason, count = reason_counts.most_common(1)[0]
    return (
        f"{held_phrase} {get_reason_phrase(reason)}"
        if len(reason_counts) == 1
        else f"{held_phrase}, {count:,} of them {get_reason_phrase(reason)}"
    )
