"""The clauses of a verdict that describe the successful moves and their effect on hot and empty nodes."""

from rebalancer.report.schema.result import NODE_ADDED, NODE_REMOVED, MoveReport, NodeReport, Result
from rebalancer.report.text import pluralize, pluralize_nonzero
from rebalancer.report.wording.empty_nodes import describe_already_empty_nodes, format_capacity
from rebalancer.report.wording.phrases import has_outcomes
from rebalancer.report.wording.utilization import format_decimal_percent

_UNAVAILABLE_USAGE_PHRASES = {
    "measured": "measured usage is unknown",
    "history": "the usage history is unknown",
    "prometheus": "a Prometheus query returned no data",
}


def is_simulated(result: Result) -> bool:
    # A rehearsal does not modify the user's cluster, but its moves are executed in the sandbox.
    return result.dry_run and result.job != "rehearsal"


def list_successful_moves(result: Result) -> list[MoveReport]:
    outcome = "planned" if is_simulated(result) else "landed"
    return [
        move for move in result.moves if move.outcome == outcome and move.strategy not in (NODE_REMOVED, NODE_ADDED)
    ]


def format_move_phrase(result: Result, moves: list[MoveReport], plural: str, singular: str, past: str) -> str:
    """Returns the count of `moves` with the matching verb form: "7 moves bring", "1 move and 2 clean-ups brought"."""
    cleanup_count = sum(move.to is None and not move.leaves_pending for move in moves)
    kinds = ((len(moves) - cleanup_count, "move"), (cleanup_count, "clean-up"))
    subject = " and ".join(pluralize(count, noun) for count, noun in kinds if count)
    return f"{subject} {(singular if len(moves) == 1 else plural) if is_simulated(result) else past}"


def describe_balance_pass(result: Result) -> list[str]:
    moves = list_successful_moves(result)
    overloaded_nodes = [node for node in result.nodes if node.hot_before and node.state != "removed"]
    recovered_nodes = [node for node in overloaded_nodes if not node.hot_after and _has_final_utilization(node)]
    # A move that failed after its eviction also reduced utilization, but the verdict does not attribute the recovery to
    # it.
    unsuccessful_sources = {move.source for move in result.moves} - {move.source for move in moves}
    recovered_by_moves = [
        node
        for node in recovered_nodes
        if moves and node.name not in unsuccessful_sources and not _is_overloaded_without_other_changes(node)
    ]
    emptied_clauses = _describe_emptied_nodes(result, moves)
    if recovered_by_moves:
        count_prefix = "" if len(recovered_by_moves) == len(overloaded_nodes) else f"{len(recovered_by_moves):,} of "
        move_phrase = format_move_phrase(result, moves, "bring", "brings", "brought")
        hot_nodes = pluralize(len(overloaded_nodes), "hot node")
        leading_clauses = [
            f"{move_phrase} {count_prefix}{hot_nodes} {_describe_target(recovered_by_moves)}"
            + _format_prediction_suffix(result, recovered_by_moves),
            *emptied_clauses[:1],
        ]
    else:
        overload_clause = pluralize_nonzero(
            sum(node.hot_after for node in overloaded_nodes), "node stays hot", "nodes stay hot"
        )
        activity = _describe_activity(result, moves)
        leading_clauses = [
            *(emptied_clauses or [activity]),
            overload_clause,
            *(_describe_unknown_usage(result) if activity and not moves else ()),
        ]
    return [
        *leading_clauses,
        describe_already_empty_nodes(result),
        pluralize_nonzero(
            len(recovered_nodes) - len(recovered_by_moves),
            "hot node dropped under target for other reasons",
            "hot nodes dropped under target for other reasons",
        ),
        pluralize_nonzero(
            sum(not node.hot_after for node in overloaded_nodes) - len(recovered_nodes),
            "hot node is gone",
            "hot nodes are gone",
        ),
        pluralize_nonzero(
            sum(node.hot_before for node in result.nodes if node.state == "removed"),
            "removed node is hot today",
            "removed nodes are hot today",
        ),
        *_describe_new_overloads(result),
    ]


def _format_prediction_suffix(result: Result, recovered_nodes: list[NodeReport]) -> str:
    """Returns a qualifier if executed moves are credited with a decrease in measured usage, which no sample shows."""
    gauges = (gauge for node in recovered_nodes for gauge in node.gauges if gauge.exceeds_target(gauge.before))
    is_predicted = not is_simulated(result) and any(gauge.after_predicted for gauge in gauges)
    return " (predicted, not yet measured)" if is_predicted else ""


def _describe_emptied_nodes(result: Result, moves: list[MoveReport]) -> list[str]:
    """Returns a clause for the capacity that `moves` free on emptied nodes, and one that counts the other moves."""
    emptied_nodes = [node for node in result.empty if node.freed]
    names = {node.name for node in emptied_nodes}
    if not (emptying_moves := [move for move in moves if move.source in names]):
        return []
    forms = ("other move is planned", "other moves are planned")
    move_phrase = format_move_phrase(result, emptying_moves, "free", "frees", "freed")
    return [
        f"{move_phrase} {pluralize(len(emptied_nodes), 'node')} {format_capacity(emptied_nodes)}",
        pluralize_nonzero(
            len(moves) - len(emptying_moves),
            *(forms if is_simulated(result) else ("other move succeeded", "other moves succeeded")),
        ),
    ]


def _has_final_utilization(node: NodeReport) -> bool:
    return all(gauge.after is not None for gauge in node.gauges if gauge.exceeds_target(gauge.before))


def _is_overloaded_without_other_changes(node: NodeReport) -> bool:
    """Returns whether `node` would be overloaded after the pass if the moves were the only change."""
    return any(
        gauge.after is not None and gauge.exceeds_target(gauge.after - gauge.other_changes) for gauge in node.gauges
    )


def _describe_activity(result: Result, moves: list[MoveReport]) -> str:
    if moves and all(move.strategy == "RemoveDuplicates" for move in moves):
        workloads = pluralize(len({(move.namespace, move.workload) for move in moves}), "workload")
        return f"{format_move_phrase(result, moves, 'spread', 'spreads', 'spread')} the replicas of {workloads}"
    if moves:
        return format_move_phrase(result, moves, "are planned", "is planned", "succeeded")
    if any(node.state == "removed" for node in result.nodes) or any(
        move.strategy == NODE_ADDED for move in result.moves
    ):
        return ""  # The preceding clauses already report the unscheduled pods.
    if _is_problem_free(result):
        return "nothing needs to move"
    if is_simulated(result):
        return "no moves are planned"
    return "no move succeeded" if has_outcomes(result.moves) else "nothing moved"


def _is_problem_free(result: Result) -> bool:
    """Returns whether the pass completed, all usage was available, and `result` reports no move or problem."""
    problems = (
        result.moves,
        result.held,
        result.unplaced,
        result.pending,
        result.detached,
        any(_describe_unknown_usage(result)),
    )
    has_overloaded_node = any(node.hot_before or node.hot_after for node in result.nodes)
    return result.ending == "complete" and not has_overloaded_node and not any(problems)


def _describe_unknown_usage(result: Result) -> list[str]:
    # A measured gauge that has no target on any node is only displayed, so no decision depends on it.
    evaluated_columns = [
        column
        for column in zip(*(node.gauges for node in result.nodes), strict=False)
        if column[0].basis == "measured"
        and (any(gauge.target is not None for gauge in column) or all(gauge.before is None for gauge in column))
    ]
    unmeasured_count = sum(
        node.state == "ready" and any(column[index].before is None for column in evaluated_columns)
        for index, node in enumerate(result.nodes)
    )
    return [
        *(_UNAVAILABLE_USAGE_PHRASES.get(usage, "") for usage in result.unjudged),
        f"the usage of {pluralize(unmeasured_count, 'node')} is unknown" if unmeasured_count else "",
    ]


def _describe_target(recovered_nodes: list[NodeReport]) -> str:
    exceeded_gauges = [gauge for node in recovered_nodes for gauge in node.gauges if gauge.exceeds_target(gauge.before)]
    targets = {gauge.target or 0 for gauge in exceeded_gauges}
    preposition = "down to" if any(gauge.after == gauge.target for gauge in exceeded_gauges) else "under"
    if len(targets) == 1:
        return f"{preposition} {format_decimal_percent(targets.pop())}"
    return f"{preposition} {'its' if len(recovered_nodes) == 1 else 'their'} targets"


def _describe_new_overloads(result: Result) -> list[str]:
    newly_overloaded = [node for node in result.nodes if node.hot_after and not node.hot_before]
    caused_by_moves_count = sum(map(_is_overloaded_without_other_changes, newly_overloaded))
    singular, plural = (
        ("node becomes hot", "nodes become hot") if is_simulated(result) else ("node became hot", "nodes became hot")
    )
    return [
        pluralize_nonzero(caused_by_moves_count, singular, plural),
        pluralize_nonzero(
            len(newly_overloaded) - caused_by_moves_count,
            f"{singular} for other reasons",
            f"{plural} for other reasons",
        ),
    ]
