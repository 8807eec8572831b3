"""Builds the `PassSummary` of a pass."""

from collections import Counter

from rebalancer.report.schema.pass_summary import MoveSummary, PassSummary
from rebalancer.report.schema.result import MoveReport, Result
from rebalancer.report.wording.verdict import format_verdict

_MAX_MOVES, _MAX_NODES, _MAX_MESSAGE_LENGTH = 20, 10, 400


def summarize_result(result: Result) -> PassSummary:
    moves = sorted(result.moves, key=lambda move: move.outcome in ("landed", "planned"))[:_MAX_MOVES]
    overloaded_names = [node.name for node in result.nodes if node.hot_after]
    return PassSummary(
        started_at=result.started_at,
        last_started_at=result.started_at,
        seconds=result.seconds,
        job=result.job,
        ending=result.ending,
        ending_detail=result.ending_detail[:_MAX_MESSAGE_LENGTH],
        verdict=format_verdict(result)[:_MAX_MESSAGE_LENGTH],
        hot_before=sum(node.hot_before for node in result.nodes),
        hot_after=len(overloaded_names),
        still_hot=overloaded_names[:_MAX_NODES],
        outcomes=dict(Counter(move.outcome for move in result.moves)),
        moves=[
            MoveSummary(f"{move.namespace}/{move.pod}", move.source, _format_destination(move), move.outcome)
            for move in moves
        ],
        held=len(result.held),
    )


def _format_destination(move: MoveReport) -> str | None:
    return "(Pending)" if move.leaves_pending else move.landed or move.to


def summarize_failure(started_at: str, reason: str, is_drain: bool = False) -> PassSummary:
    """Returns the summary of a pass that failed with `reason` before it produced a `Result`."""
    detail = reason[:_MAX_MESSAGE_LENGTH]
    return PassSummary(
        started_at=started_at,
        last_started_at=started_at,
        job="drain" if is_drain else "balance",
        ending="failed",
        ending_detail=detail,
        verdict="The drain failed" if is_drain else "The pass failed",
    )
