import dataclasses

import pytest
from msgspec.structs import replace

from rebalancer.cluster.well_known import DETACHED
from rebalancer.mover.methods.protocol import MoveAction, MoveFailure, Observation
from rebalancer.mover.methods.surge import SurgeStateMachine
from rebalancer.moves.events import (
    MoveEnded,
    MoveResult,
    PodDetached,
    PodEvicted,
    ReplacementAvailable,
    ReplacementRetried,
    ReplacementScheduled,
    WorkloadScaledUp,
)
from tests.support.kubelet_faults import Fault
from tests.support.mover.driver import (
    MIN_READY,
    TIMEOUT,
    TIMEOUTS,
    StateMachineDriver,
    build_failing_pod,
    build_restarted_pod,
)
from tests.support.mover.move_fixtures import (
    build_move,
    build_ready_replacement,
    build_starting_replacement,
    build_unschedulable_replacement,
)

MOVE = build_move()
REPLACEMENT, TERMINATING = build_ready_replacement(MOVE), replace(MOVE.pod, deleted_at=1)
PDB_FAILURE = MoveFailure(MoveResult.BUDGET_REFUSED, "the budget allows no disruption")


def build_driver(timeouts=TIMEOUTS, **changes):
    return StateMachineDriver(SurgeStateMachine(MOVE._replace(**changes), timeouts))


def build_detached_driver(timeouts=TIMEOUTS, **changes):
    driver = build_driver(timeouts, **changes)
    assert driver.feed_observation(0)[-1] is PodDetached
    return driver


def run_rollback(driver, now, new_pod=None, **fields):
    """Asserts that the observation of `new_pod` at `now` starts a rollback, and returns the move's `MoveResult`."""
    actions = driver.feed_observation(now, new_pod, **fields)
    assert MoveAction.ROLL_BACK in actions and PodEvicted not in actions
    driver.feed_observation(now)
    return driver.end_event.result


def test_old_pod_is_evicted_only_when_replacement_is_stable():
    driver = build_driver()
    assert driver.feed_observation(0) == [MoveAction.DRY_RUN_EVICTION, MoveAction.STEER, MoveAction.DETACH, PodDetached]
    assert driver.machine.blocks_planning() and driver.machine.needs_steering(1)
    assert driver.feed_observation(1, build_starting_replacement(MOVE)) == [ReplacementScheduled]
    assert not driver.machine.blocks_planning() and not driver.machine.needs_steering(1)
    assert driver.feed_observation(5, REPLACEMENT) == [ReplacementAvailable]
    assert driver.feed_observation(4 + MIN_READY, REPLACEMENT) == []
    assert driver.feed_observation(5 + MIN_READY, REPLACEMENT) == [MoveAction.EVICT, PodEvicted]
    assert driver.feed_observation(21, REPLACEMENT, old_pod=TERMINATING, has_recovered=False) == []
    assert driver.feed_observation(22, REPLACEMENT, old_pod=TERMINATING) == [MoveEnded]
    assert (driver.end_event.result, driver.end_event.replacement) == (MoveResult.SUCCEEDED, REPLACEMENT)


def test_only_first_move_of_workload_dry_runs_eviction_and_waits_for_min_ready():
    driver = build_driver(is_first=False)
    assert driver.feed_observation(0) == [MoveAction.STEER, MoveAction.DETACH, PodDetached]
    assert MoveAction.EVICT in driver.feed_observation(1, REPLACEMENT)


def test_min_ready_seconds_is_waited_for_and_does_not_count_against_the_timeout():
    driver = build_detached_driver(TIMEOUTS._replace(controller_min_ready=300), is_first=False)
    assert driver.feed_observation(1, REPLACEMENT, is_available=False) == [ReplacementScheduled]
    assert driver.feed_observation(300, REPLACEMENT, is_available=False) == []
    assert MoveAction.EVICT in driver.feed_observation(302, REPLACEMENT)


def test_min_ready_wait_may_exceed_the_timeout():
    driver = build_detached_driver()
    driver.feed_observation(TIMEOUT - 1, REPLACEMENT)
    assert driver.feed_observation(TIMEOUT + 5, REPLACEMENT) == []
    assert MoveAction.EVICT in driver.feed_observation(TIMEOUT + MIN_READY, REPLACEMENT)


@pytest.mark.parametrize("action", [MoveAction.DRY_RUN_EVICTION, MoveAction.STEER, MoveAction.DETACH])
def test_action_failure_before_detach_ends_move_without_rollback(action):
    driver = build_driver()
    driver.action_failures[action] = MoveFailure(MoveResult.OUTDATED, "no")
    assert driver.feed_observation(0)[-2:] == [action, MoveEnded]
    assert (driver.end_event.result, driver.end_event.detail) == (MoveResult.OUTDATED, "no")


@pytest.mark.parametrize(
    ("new_pod", "fields", "result"),
    [
        (build_starting_replacement(MOVE, "n1"), {}, MoveResult.MISPLACED),
        (build_starting_replacement(MOVE, "a-new-node"), {}, MoveResult.MISPLACED),
        (build_starting_replacement(MOVE, "n1"), {"is_scoring_mispredicted": True}, MoveResult.MISPREDICTED_SCORING),
        (REPLACEMENT, {"node_problem": "its node was deleted"}, MoveResult.DESTINATION_LOST),
        (REPLACEMENT, {"workload_change": "its workload began to roll out"}, MoveResult.OUTDATED),
        (None, {"workload_change": "its workload was scaled"}, MoveResult.OUTDATED),
        (None, {"is_creation_refused": True}, MoveResult.REPLACEMENT_REFUSED),
        (build_unschedulable_replacement(MOVE, nominated="n2"), {}, MoveResult.REPLACEMENT_FAILED),
        (build_failing_pod(REPLACEMENT, Fault.IMAGE_PULL), {}, MoveResult.REPLACEMENT_FAILED),
        (build_failing_pod(REPLACEMENT, Fault.CRASH_LOOP), {}, MoveResult.REPLACEMENT_FAILED),
        (replace(REPLACEMENT, status=replace(REPLACEMENT.status, phase="Failed")), {}, MoveResult.REPLACEMENT_FAILED),
        (REPLACEMENT, {"old_pod": None}, MoveResult.POD_DELETED),
        (REPLACEMENT, {"old_pod": TERMINATING}, MoveResult.POD_DELETED),
    ],
)
def test_definite_failure_is_rolled_back_immediately(new_pod, fields, result):
    assert run_rollback(build_detached_driver(is_first=False), 1, new_pod, **fields) is result


@pytest.mark.parametrize(
    ("new_pod", "seconds", "result"),
    [
        (None, TIMEOUT, MoveResult.REPLACEMENT_REFUSED),
        (build_starting_replacement(MOVE, ""), TIMEOUT, MoveResult.SCHEDULER_UNRESPONSIVE),
        (build_unschedulable_replacement(MOVE), 5, MoveResult.REPLACEMENT_FAILED),
        (build_failing_pod(REPLACEMENT, Fault.NEVER_READY), TIMEOUT, MoveResult.REPLACEMENT_FAILED),
    ],
)
def test_pending_replacement_is_rolled_back_only_after_its_timeout(new_pod, seconds, result):
    driver = build_detached_driver()
    assert MoveAction.ROLL_BACK not in driver.feed_observation(seconds, new_pod)
    assert run_rollback(driver, seconds + 1, new_pod) is result


@pytest.mark.parametrize(
    ("later_pod", "result"),
    [
        (build_failing_pod(REPLACEMENT, Fault.NEVER_READY), MoveResult.REPLACEMENT_FAILED),
        (build_restarted_pod(REPLACEMENT), MoveResult.REPLACEMENT_FAILED),
        (None, MoveResult.DESTINATION_LOST),
        (build_ready_replacement(MOVE, name="another"), MoveResult.DESTINATION_LOST),
    ],
)
def test_replacement_that_fails_after_readiness_causes_no_eviction(later_pod, result):
    driver = build_detached_driver()
    driver.feed_observation(1, REPLACEMENT)
    assert run_rollback(driver, 1 + MIN_READY, later_pod) is result


def test_crash_detected_by_final_validation_counts_as_failed_replacement():
    driver = build_detached_driver(is_first=False)
    driver.step_until(MoveAction.EVICT, 1, REPLACEMENT)
    failure = MoveFailure(MoveResult.OUTDATED, "it is no longer available")
    observed = Observation(MOVE.pod, build_failing_pod(REPLACEMENT, Fault.CRASH_LOOP), action_failure=failure)
    assert driver.machine.step(observed, 1) is MoveAction.ROLL_BACK
    assert driver.feed_observation(1) + driver.feed_observation(2) == [MoveEnded]
    assert driver.end_event.result is MoveResult.REPLACEMENT_FAILED


@pytest.mark.parametrize("result", [MoveResult.EVICTION_REFUSED, MoveResult.OUTDATED, MoveResult.POD_DELETED])
def test_failed_eviction_is_rolled_back(result):
    driver = build_detached_driver(is_first=False)
    driver.action_failures[MoveAction.EVICT] = MoveFailure(result, "no")
    assert run_rollback(driver, 1, REPLACEMENT) is result


def test_eviction_blocked_by_stale_pdb_is_retried_after_a_delay():
    driver = build_detached_driver(is_first=False)
    driver.action_failures[MoveAction.EVICT] = PDB_FAILURE
    assert driver.feed_observation(1, REPLACEMENT).count(MoveAction.EVICT) == 1
    assert driver.feed_observation(1.01, REPLACEMENT) == []
    driver.action_failures.clear()
    assert driver.feed_observation(2, REPLACEMENT) == [MoveAction.EVICT, PodEvicted]


def test_eviction_blocked_by_pdb_until_timeout_is_rolled_back():
    driver = build_detached_driver(is_first=False)
    driver.action_failures[MoveAction.EVICT] = PDB_FAILURE
    driver.feed_observation(1, REPLACEMENT)
    assert driver.feed_observation(30, REPLACEMENT) == [MoveAction.EVICT]
    assert run_rollback(driver, 31, REPLACEMENT) is MoveResult.EVICTION_REFUSED


def test_overdue_replacement_releases_taints_but_blocks_planning():
    machine = build_detached_driver().machine
    assert machine.needs_steering(5) and not machine.needs_steering(6)
    assert machine.blocks_planning()


def test_planning_is_blocked_until_rollback_is_observed_or_overdue():
    driver, misplaced_pod = build_detached_driver(), build_starting_replacement(MOVE, "n1")
    old_pod = replace(MOVE.pod, annotations={DETACHED: "web-set/web-set/pod-template-hash=set"})
    assert driver.feed_observation(1, misplaced_pod, old_pod=old_pod)[-1] is MoveAction.ROLL_BACK
    assert driver.feed_observation(2, old_pod=old_pod) == driver.feed_observation(3, misplaced_pod) == []
    assert driver.machine.blocks_planning()
    assert driver.feed_observation(7, misplaced_pod, old_pod=old_pod) == [MoveEnded]


@pytest.mark.parametrize(("grace_seconds", "seconds"), [(None, 35), (0, 5), (3600, 60)])
def test_quota_recovery_timeout_depends_on_grace_period(grace_seconds, seconds):
    driver = build_detached_driver(TIMEOUTS._replace(grace_override=grace_seconds), is_first=False)
    driver.feed_observation(0, REPLACEMENT)
    assert driver.feed_observation(seconds, REPLACEMENT, old_pod=TERMINATING, has_recovered=False) == []
    assert driver.feed_observation(seconds + 1, REPLACEMENT, old_pod=TERMINATING, has_recovered=False) == [MoveEnded]


@pytest.mark.parametrize(
    ("action", "new_pod", "needs_rollback", "result"),
    [
        (MoveAction.DRY_RUN_EVICTION, None, False, MoveResult.ABORTED),
        (MoveAction.STEER, None, False, MoveResult.ABORTED),
        (MoveAction.DETACH, None, True, MoveResult.ABORTED),
        (MoveAction.EVICT, REPLACEMENT, True, MoveResult.ABORTED),
        (MoveAction.ROLL_BACK, build_ready_replacement(MOVE, "n1"), True, MoveResult.MISPLACED),
    ],
)
def test_abort_during_action_needs_rollback_if_pod_may_be_detached(action, new_pod, needs_rollback, result):
    driver = build_driver(TIMEOUTS._replace(min_ready=0))
    driver.step_until(action, new_pod=new_pod)
    assert (driver.machine.needs_rollback, driver.machine.abandon_move().result) == (needs_rollback, result)


def test_abort_between_actions_needs_rollback_only_if_pod_is_detached():
    waiting, reattached, evicted = (
        build_detached_driver(),
        build_detached_driver(),
        build_detached_driver(is_first=False),
    )
    reattached.feed_observation(1, build_starting_replacement(MOVE, "n1"))
    evicted.feed_observation(1, REPLACEMENT)
    machines = [driver.machine for driver in (waiting, reattached, evicted)]
    assert [machine.needs_rollback for machine in machines] == [True, False, False]
    end_events = [machine.abandon_move() for machine in machines]
    assert [event.result for event in end_events] == [MoveResult.ABORTED, MoveResult.MISPLACED, MoveResult.SUCCEEDED]
    assert end_events[-1].replacement is REPLACEMENT


def build_retrying_driver(max_retries):
    return build_detached_driver(
        is_first=False, placement_plan=dataclasses.replace(MOVE.placement_plan, max_retries=max_retries)
    )


def test_misplaced_replacement_is_evicted_and_its_successor_is_tracked():
    driver = build_retrying_driver(2)
    driver.step_until(MoveAction.EVICT_REPLACEMENT, 1, build_starting_replacement(MOVE, "n1", "first"))
    assert driver.feed_observation(1) == [ReplacementRetried]
    assert driver.machine.blocks_planning() and driver.machine.needs_steering(2) and driver.machine.needs_rollback
    assert driver.feed_observation(2, REPLACEMENT) == [
        ReplacementScheduled,
        ReplacementAvailable,
        MoveAction.EVICT,
        PodEvicted,
    ]


def test_result_is_bounced_when_retries_are_exhausted():
    driver = build_retrying_driver(1)
    driver.step_until(MoveAction.EVICT_REPLACEMENT, 1, build_starting_replacement(MOVE, "n1", "first"))
    assert driver.feed_observation(1) == [ReplacementRetried]
    assert run_rollback(driver, 2, build_starting_replacement(MOVE, "n1", "second")) is MoveResult.MISPLACED


def test_result_is_bounced_when_replacement_cannot_be_evicted():
    driver = build_retrying_driver(2)
    driver.action_failures[MoveAction.EVICT_REPLACEMENT] = MoveFailure(MoveResult.EVICTION_REFUSED, "no")
    assert run_rollback(driver, 1, build_starting_replacement(MOVE, "n1")) is MoveResult.MISPLACED


def test_placement_that_suggests_another_scoring_strategy_is_retried_first():
    driver, replacement = build_retrying_driver(1), build_starting_replacement(MOVE, "n1")
    assert driver.feed_observation(1, replacement, is_scoring_mispredicted=True)[0] is MoveAction.EVICT_REPLACEMENT


@pytest.mark.parametrize(
    ("fields", "min_ready", "expected_seconds"),
    [
        ({"evicts_on_ready": True}, 15, 0),
        ({"lacks_readiness_probe": True}, 15, 60),
        ({"lacks_readiness_probe": True}, 1, 4),
        ({"lacks_readiness_probe": True}, 90, 90),
        ({"lacks_readiness_probe": True, "evicts_on_ready": True}, 15, 60),
    ],
)
def test_the_wait_after_readiness_depends_on_the_probe_and_the_autoscaler(fields, min_ready, expected_seconds):
    driver = build_detached_driver(TIMEOUTS._replace(min_ready=min_ready), **fields)
    assert (
        next(now for now in range(100) if MoveAction.EVICT in driver.feed_observation(now, REPLACEMENT))
        == expected_seconds
    )


def test_a_scale_up_by_the_autoscaler_is_reported_once_and_the_move_is_finished():
    driver = build_detached_driver(is_first=False, is_autoscaled=True)
    assert driver.feed_observation(1, has_scaled_up=True) == [WorkloadScaledUp]
    assert driver.feed_observation(2, REPLACEMENT, has_scaled_up=True)[-2:] == [MoveAction.EVICT, PodEvicted]


def test_a_blocked_rollback_is_retried_until_its_timeout():
    driver, misplaced_pod = build_detached_driver(), build_ready_replacement(MOVE, "n1")
    driver.action_failures[MoveAction.ROLL_BACK] = MoveFailure(
        MoveResult.ROLLBACK_BLOCKED, "the budget allows no disruption"
    )
    assert driver.feed_observation(1, misplaced_pod)[-1] is MoveAction.ROLL_BACK
    assert driver.feed_observation(1.1, misplaced_pod) == [] and driver.machine.needs_rollback
    assert driver.feed_observation(2, misplaced_pod) == [MoveAction.ROLL_BACK]
    assert driver.feed_observation(31, misplaced_pod) == [MoveAction.ROLL_BACK, MoveEnded]
    assert driver.end_event.result is MoveResult.ROLLBACK_BLOCKED and "allows no disruption" in driver.end_event.detail
