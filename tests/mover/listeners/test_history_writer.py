import pytest

from rebalancer.cluster.history import Backoff, History, build_namespace_key
from rebalancer.mover.listeners.history_writer import HistoryBuilder
from rebalancer.moves import events
from rebalancer.moves.events import MoveEnded, MoveResult
from rebalancer.policy.schema import Moves
from tests.support.mover.move_fixtures import build_duplicates_cluster, build_move, build_ready_replacement
from tests.support.planner.clusters import NOW

MOVE = build_move()
WEB, NAMESPACE = MOVE.workload, build_namespace_key("default")
LANDED, BOUNCED = (
    MoveEnded(MOVE, MoveResult.SUCCEEDED, replacement=build_ready_replacement(MOVE)),
    MoveEnded(MOVE, MoveResult.MISPLACED),
)


def build_history(*pass_events, backed_off=(), is_drain=False, measured=False):
    def build_initial_history():
        return History(backoffs={key: Backoff(NOW - 4000, 1, "earlier") for key in backed_off})

    cluster = build_duplicates_cluster()
    cluster.history, cluster.measured = build_initial_history(), measured
    builder = HistoryBuilder(cluster.build_snapshot(), Moves(), is_drain)
    for event in pass_events:
        builder.handle_event(event)
    assert cluster.history == build_initial_history(), "the pass goes on by the history that it began with"
    return builder.build_history()


def get_backoff_counts(history):
    return {key: backoff.count for key, backoff in history.backoffs.items()}


def test_only_eviction_outside_a_drain_starts_workload_cooldown():
    assert build_history(events.PodEvicted(MOVE)).last_moved_at == {WEB: NOW}
    assert not build_history(events.PodEvicted(MOVE), is_drain=True).last_moved_at
    assert not build_history(events.PodDetached(MOVE), MoveEnded(MOVE, MoveResult.OUTDATED)).last_moved_at


@pytest.mark.parametrize("result", MoveResult)
def test_only_misplacement_failed_replacement_or_blocked_rollback_records_backoff(result):
    expected = {"MISPLACED": {WEB: 1}, "REPLACEMENT_FAILED": {WEB: 1}, "REPLACEMENT_REFUSED": {WEB: 1, NAMESPACE: 1}}
    expected["ROLLBACK_BLOCKED"] = {WEB: 1}
    assert get_backoff_counts(build_history(MoveEnded(MOVE, result))) == expected.get(result.name, {})


def test_a_scale_up_during_a_surge_is_recorded_and_does_not_expire():
    history = build_history(events.WorkloadScaledUp(MOVE))
    assert history.prune_expired(NOW + 10**8, cooldown_seconds=60, backoff_seconds=60).autoscaled_at == {WEB: NOW}


def test_successful_move_clears_backoffs_of_previous_passes():
    assert get_backoff_counts(build_history(LANDED, backed_off=[WEB, NAMESPACE])) == {}
    assert get_backoff_counts(build_history(MoveEnded(MOVE, MoveResult.NOT_REPLACED), backed_off=[WEB])) == {WEB: 1}


@pytest.mark.parametrize(
    "pass_events",
    [[BOUNCED, BOUNCED], [BOUNCED, LANDED], [LANDED, BOUNCED], [LANDED, events.WorkloadBecameUnavailable(MOVE)]],
)
def test_backoff_count_is_incremented_once_per_pass(pass_events):
    assert get_backoff_counts(build_history(*pass_events, backed_off=[WEB])) == {WEB: 2}


def test_measured_usage_is_transferred_to_the_replacement():
    (adjustment,) = build_history(LANDED, measured=True).usage_adjustments
    assert (adjustment.pod, adjustment.source, adjustment.destination, adjustment.usage["cpu"]) == (
        "default/new",
        "n1",
        "n2",
        100,
    )
    assert not build_history(LANDED).usage_adjustments


def test_scoring_evidence_is_saved():
    assert build_history(events.ScoringObserved(2)).packing_evidence == 2
