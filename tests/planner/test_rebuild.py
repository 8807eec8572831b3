"""A live pass replaces its planner when nodes change. The new one must continue the pass from the `PassRecord`."""

import gc
import weakref

import pytest

from rebalancer.moves import events
from rebalancer.moves.events import MoveResult
from rebalancer.planner.pass_constraints import PassConstraints
from rebalancer.planner.planner import Planner
from rebalancer.policy.schema import Policy
from tests.support.objects import App
from tests.support.planner.clusters import Cluster, build_nodes, build_policy
from tests.support.planner.random_clusters import DUPLICATES, build_low_capacity_case, build_random_case


def start_move(planner, move):
    pods = planner.cluster.snapshot.pods
    planner.handle_event(events.PodDetached(move) if move.method.starts_replacement_first else events.PodEvicted(move))
    if move.placement_plan:
        replacement = move.build_placeholder_pod(move.destination)
        pods[replacement.uid] = replacement
        planner.handle_event(events.PodArrived(replacement.uid))
        planner.handle_event(events.PodsChanged([replacement.uid]))


def finish_move(planner, move):
    del planner.cluster.snapshot.pods[move.pod.uid]
    planner.handle_event(events.PodEvicted(move))
    planner.handle_event(events.MoveEnded(move, MoveResult.SUCCEEDED))


def run_pass(cluster, policy, rebuild_step=None):
    """Returns the moves of a pass whose planner is rebuilt before wave `rebuild_step`."""
    snapshot, policy, moves = cluster.build_snapshot(), Policy.model_validate(policy), []
    planner = Planner(snapshot, policy, PassConstraints())
    step = 0
    while True:
        if step == rebuild_step:
            planner = Planner(snapshot, policy, PassConstraints(), planner.record)
        wave, step = [], step + 1
        while move := planner.find_next_move():
            start_move(planner, move)
            wave.append(move)
        for move in wave:
            finish_move(planner, move)
            moves.append((move.pod.name, move.destination))
        if not wave and not planner.reevaluate_cluster():
            return moves


@pytest.mark.parametrize("limits", [{"perWave": 1}, {}, {"perWave": 1, "total": 3}], ids=str)
def test_rebuild_before_any_wave_keeps_the_remaining_moves(limits):
    """In seeds 42 and 56, sorting the remaining pods or workloads again would change their order."""
    rebuild_count = 0
    for seed in (*range(8), 42, 56):
        cluster, policy = build_random_case(seed)
        policy["limits"] |= limits
        expected = run_pass(cluster, policy)
        for step in range(1, min(len(expected), 6) + 1):
            assert run_pass(cluster, policy, step) == expected, f"seed {seed}, rebuilt before wave {step}"
            rebuild_count += 1
    assert rebuild_count > 5


def test_automatic_total_limit_is_not_recomputed_from_a_later_pod_count():
    policy = Policy.model_validate(build_policy(DUPLICATES))
    small, large = (Cluster(build_nodes(4), [App("web", ["n1"] * size, 10, 10)]) for size in (40, 200))
    record = Planner(small.build_snapshot(), policy, PassConstraints()).record

    assert len(list(Planner(large.build_snapshot(), policy, PassConstraints(), record).plan_moves())) == 10
    assert len(list(Planner(large.build_snapshot(), policy, PassConstraints()).plan_moves())) == 20


def test_replaced_planner_is_freed_without_garbage_collection():
    """The collector is disabled during a pass, so a reference cycle would keep each planner's placement in memory."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        for seed in range(12):
            cluster, policy = build_random_case(seed) if seed else build_low_capacity_case(seed)
            planner = Planner(cluster.build_snapshot(), Policy.model_validate(policy), PassConstraints())
            next(planner.plan_moves(), None)
            record, references = planner.record, [weakref.ref(planner), weakref.ref(planner.cluster.placement)]
            del planner
            assert [reference() for reference in references] == [None, None], f"seed {seed}, wave {record.wave}"
    finally:
        if was_enabled:
            gc.enable()
