"""Plans a whole pass without executing it."""

import time
from collections.abc import Iterator

from msgspec.structs import replace

from rebalancer.analysis.drain_plan import DrainPlan
from rebalancer.analysis.results.builder import ResultBuilder
from rebalancer.cluster.api.core import Node
from rebalancer.cluster.snapshot import Snapshot
from rebalancer.cluster.well_known import DETACHED
from rebalancer.moves.move import Move
from rebalancer.planner.move_reports import build_move_report
from rebalancer.planner.pass_constraints import PassConstraints
from rebalancer.planner.planner import Planner
from rebalancer.policy.schema import Policy
from rebalancer.report.schema.result import MoveReport, Result
from rebalancer.report.text import format_truncated_list
from rebalancer.scheduler.nodes import CORDON
from rebalancer.scheduler.placement import Placement

_MAX_COUNTING_SECONDS = 5


def plan_dry_run(
    snapshot: Snapshot,
    policy: Policy,
    constraints: PassConstraints,
    policy_name: str = "",
    deadline: float = float("inf"),
    placement: Placement | None = None,
) -> Result:
    """Plans a pass and returns its result.

    `deadline` is a `time.monotonic` value. `placement` is the existing placement of `snapshot`, if there is one.
    """
    planner = Planner(
        copy_with_cordons(snapshot, constraints.drain) if constraints.drain else snapshot,
        policy,
        constraints,
        placement=placement,
    )
    result_builder = ResultBuilder(planner, policy_name, dry_run=True)
    if detached_keys := sorted(
        pod.key for pod in snapshot.pods.values() if DETACHED in pod.annotations and pod.is_live
    ):
        result_builder.result.detached = detached_keys
        result_builder.result.notes.append(
            "Detached from their ReplicaSets by a surge, so that no rollout replaces them:"
            f" {format_truncated_list(detached_keys, 10)}."
            " Unless a pass is running, the next live pass or `rebalance cleanup` reattaches them."
        )
    if not constraints.drain:
        return result_builder.build_result(planner, plan_moves_until(planner, result_builder.result, deadline))
    drain_plan = DrainPlan(planner, result_builder.result)
    moves = _collect_moves(drain_plan.plan_moves(), result_builder.result, deadline)
    return result_builder.build_result(planner, moves, drain_plan.list_blockers())


def plan_moves_until(planner: Planner, result: Result, deadline: float) -> list[MoveReport]:
    """Returns the moves of the pass. If `deadline` passes first, it stops and sets `result.ending` to "timeout"."""
    return _collect_moves(planner.plan_moves(), result, deadline)


def _collect_moves(move_iterator: Iterator[Move], result: Result, deadline: float) -> list[MoveReport]:
    moves = []
    for move in move_iterator:
        moves.append(build_move_report(move))
        if time.monotonic() > deadline:
            result.ending = "timeout"
            break
    return moves


def count_planned_moves(snapshot: Snapshot, policy: Policy, constraints: PassConstraints) -> int | None:
    """Returns the number of moves in a dry run, or None if planning takes over `_MAX_COUNTING_SECONDS`."""
    deadline, move_count = time.monotonic() + _MAX_COUNTING_SECONDS, 0
    for _ in Planner(snapshot, policy, constraints).plan_moves():
        move_count += 1
        if time.monotonic() > deadline:
            return None
    return move_count


def copy_with_cordons(snapshot: Snapshot, names: frozenset[str]) -> Snapshot:
    """Returns a copy of `snapshot` in which the nodes in `names` are cordoned."""
    copy = snapshot.copy()
    for node in snapshot.list_objects(Node):
        if node.metadata.name in names:
            # The node controller adds the taint, which a spread constraint with `nodeTaintsPolicy: Honor` reads.
            taints = node.spec.taints if node.spec.has_taint(CORDON.key) else (*node.spec.taints, CORDON)
            copy.put_object(replace(node, spec=replace(node.spec, unschedulable=True, taints=taints)))
    return copy
