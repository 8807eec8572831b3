import pytest

from rebalancer.holds import HoldReason
from rebalancer.moves import events
from rebalancer.moves.events import MoveEnded, MoveResult
from rebalancer.moves.record import PassRecord
from rebalancer.planner.pass_constraints import PassConstraints
from rebalancer.planner.planner import Planner
from tests.support.mover.move_fixtures import build_duplicates_cluster, build_move
from tests.support.planner.clusters import BUILT_IN

MOVE = build_move()
DETACHED, EVICTED = events.PodDetached(MOVE), events.PodEvicted(MOVE)
AVAILABLE = events.ReplacementAvailable(MOVE)


def build_record(*recorded_events):
    record = PassRecord()
    for event in recorded_events:
        record.apply_event(event)
    return record


def get_counts(record):
    workload = record.get_workload_record(MOVE.workload)
    return (
        record.move_count,
        record.by_node["n1"],
        workload.moved_count,
        record.in_flight_count,
        workload.in_flight_count,
        workload.active_count,
    )


def test_a_surge_counts_from_its_detachment_and_frees_its_slot_when_the_replacement_is_available():
    assert get_counts(build_record(DETACHED)) == (1, 1, 1, 1, 1, 1)
    assert (
        get_counts(build_record(DETACHED, AVAILABLE))
        == get_counts(build_record(DETACHED, AVAILABLE, EVICTED))
        == (1, 1, 1, 0, 0, 1)
    )
    record = build_record(DETACHED, AVAILABLE, EVICTED, MoveEnded(MOVE, MoveResult.SUCCEEDED))
    assert get_counts(record) == (1, 1, 1, 0, 0, 0)
    assert (record.wave, record.success_count, record.get_workload_record(MOVE.workload).has_ready_replacement) == (
        2,
        1,
        True,
    )


@pytest.mark.parametrize("intermediate_events", [[], [events.ReplacementScheduled(MOVE, "n3")], [AVAILABLE]])
def test_a_rolled_back_surge_counts_towards_no_limit_and_transfers_no_usage(intermediate_events):
    record = build_record(DETACHED, *intermediate_events, MoveEnded(MOVE, MoveResult.OUTDATED))
    assert get_counts(record) == (0,) * 6
    assert not (
        record.departing_uids
        or record.list_detached_pods("default")
        or any(record.get_workload_record(MOVE.workload).net_departures.values())
    )


def test_an_eviction_counts_with_any_result_and_records_the_actual_destination():
    record = build_record(EVICTED, events.ReplacementScheduled(MOVE, "n3"), MoveEnded(MOVE, MoveResult.MISPLACED))
    assert get_counts(record) == (1, 1, 1, 0, 0, 0)
    assert record.get_workload_record(MOVE.workload).net_departures == {"n1": 1, "n2": 0, "n3": -1}


def test_assume_move_restores_the_record_on_exit():
    record = PassRecord()
    with record.assume_move(MOVE):
        assert record.list_detached_pods("default") == [MOVE.pod]
    assert get_counts(record) == (0,) * 6 and not record.departing_uids


def test_a_move_without_a_replacement_sets_neither_has_ready_replacement_nor_a_hold():
    workload = build_record(EVICTED, MoveEnded(MOVE, MoveResult.NOT_REPLACED)).get_workload_record(MOVE.workload)
    assert not (workload.has_ready_replacement or workload.hold)


@pytest.mark.parametrize(
    ("result", "attempt_count", "reason"),
    [
        (MoveResult.MISPLACED, 1, HoldReason.BACKING_OFF),
        (MoveResult.REPLACEMENT_FAILED, 1, HoldReason.BACKING_OFF),
        (MoveResult.EVICTION_REFUSED, 1, HoldReason.REFUSED),
        (MoveResult.STEERING_REFUSED, 1, HoldReason.MISSING_PERMISSION),
        (MoveResult.MISPREDICTED_SCORING, 3, HoldReason.BAD_PLACEMENT),
        (MoveResult.DESTINATION_LOST, 3, HoldReason.CHANGED),
        (MoveResult.OUTDATED, 3, HoldReason.CHANGED),
        (MoveResult.BUDGET_REFUSED, 3, HoldReason.DISRUPTION_BUDGET),
    ],
)
def test_failed_moves_hold_only_their_own_workload(result, attempt_count, reason):
    record = build_record(*[MoveEnded(MOVE, result)] * (attempt_count - 1))
    assert record.get_workload_record(MOVE.workload).hold is None
    record.apply_event(MoveEnded(MOVE, result))
    assert record.get_workload_record(MOVE.workload).hold.code is reason
    assert not (record.get_workload_record("default/Deployment/other").hold or record.namespace_holds)


def test_namespace_wide_rejections_are_recorded_by_namespace():
    assert list(build_record(MoveEnded(MOVE, MoveResult.REPLACEMENT_REFUSED)).namespace_holds) == ["default"]
    record = build_record(MoveEnded(MOVE, MoveResult.DETACH_REFUSED, "forbidden"))
    assert record.detach_refusals == {"default": "forbidden"} and not record.get_workload_record(MOVE.workload).hold


def test_a_deleted_pod_in_a_stale_cache_is_not_retried_and_blocks_no_other_move():
    planner = Planner(build_duplicates_cluster(5).build_snapshot(), BUILT_IN, PassConstraints(drain=frozenset(["n1"])))
    attempted_pods = []
    while len(attempted_pods) < 10 and (move := planner.find_next_move()):
        attempted_pods.append(move.pod.name)
        planner.handle_event(MoveEnded(move, MoveResult.POD_DELETED))
    assert sorted(attempted_pods) == [f"web-{index}" for index in range(5)]
    assert planner.record.move_count == 0
