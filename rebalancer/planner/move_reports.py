"""Converts a move to its entry in the public report."""

from rebalancer.moves.move import Move
from rebalancer.report.schema.result import MoveReport

# Packing repeats hundreds of nodes for each of thousands of moves.
_MAX_PACKING_STEERED_NAMES = 100


def _list_steered_nodes(move: Move) -> list[str]:
    if not (plan := move.placement_plan):
        return []
    return plan.steered[:_MAX_PACKING_STEERED_NAMES] if plan.is_packing else plan.steered


def build_move_report(move: Move) -> MoveReport:
    destination, *alternatives = move.placement_plan.likeliest_nodes if move.placement_plan else [""]
    return MoveReport(
        namespace=move.pod.namespace,
        pod=move.pod.name,
        workload=move.workload.partition("/")[2],
        source=move.pod.node,
        to=destination or None,
        strategy=move.strategy_name,
        reason=move.reason,
        wave=move.wave,
        alternatives=alternatives,
        method=move.method.value,
        outage=move.is_outage,
        steered=_list_steered_nodes(move),
        pending_pod=move.pending_pod_key,
        leaves_pending=move.leaves_pending,
    )
