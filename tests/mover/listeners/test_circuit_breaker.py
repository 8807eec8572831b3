from msgspec.structs import replace

from rebalancer.mover.listeners.circuit_breaker import CircuitBreaker
from rebalancer.moves.events import MoveEnded, MoveResult, WorkloadBecameUnavailable
from tests.support.mover.move_fixtures import RECREATE, build_move

SURGE, EVICTION = build_move(), build_move(**RECREATE)


def apply_events(*events):
    """Returns whether capacity was lost, and whether the circuit breaker has tripped, after `events`."""
    breaker = CircuitBreaker()
    for event in events:
        breaker.handle_event(event)
    return bool(breaker.capacity_loss_reason), bool(breaker.trip_reason)


def build_failure_event(move):
    return MoveEnded(move, MoveResult.REPLACEMENT_FAILED)


def test_capacity_is_lost_only_when_evicted_ready_pod_is_not_replaced():
    assert (
        apply_events(build_failure_event(EVICTION)) == apply_events(WorkloadBecameUnavailable(SURGE)) == (True, False)
    )
    assert (
        apply_events(build_failure_event(SURGE))
        == apply_events(MoveEnded(EVICTION, MoveResult.MISPLACED))
        == (False, False)
    )
    assert apply_events(*[build_failure_event(EVICTION._replace(pod=replace(EVICTION.pod, ready_since=None)))] * 3) == (
        False,
        False,
    )


def test_three_failures_or_unresponsive_scheduler_trip_the_breaker():
    assert apply_events(*[build_failure_event(SURGE)] * 2, *[MoveEnded(SURGE, MoveResult.POD_DELETED)] * 3) == (
        False,
        False,
    )
    assert (
        apply_events(*[build_failure_event(SURGE)] * 3)
        == apply_events(MoveEnded(SURGE, MoveResult.SCHEDULER_UNRESPONSIVE))
        == (False, True)
    )
