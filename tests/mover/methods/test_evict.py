from dataclasses import replace

import pytest

from rebalancer.mover.methods.evict import EvictStateMachine
from rebalancer.mover.methods.protocol import MoveAction, MoveFailure
from rebalancer.moves.events import MoveEnded, MoveResult, PodEvicted, ReplacementAvailable, ReplacementScheduled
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
    RECREATE,
    build_move,
    build_ready_replacement,
    build_starting_replacement,
    build_unschedulable_replacement,
)

MOVE = build_move(**RECREATE)
REPLACEMENT, PLAN_AFTER_TERMINATION = (
    build_ready_replacement(MOVE),
    replace(MOVE.placement_plan, waits_for_termination=True),
)


def build_driver(timeouts=TIMEOUTS, **changes):
    return StateMachineDriver(EvictStateMachine(MOVE._replace(**changes), timeouts))


def build_evicted_driver(timeouts=TIMEOUTS, **changes):
    driver = build_driver(timeouts, **changes)
    assert driver.feed_observation(0) == [MoveAction.STEER, MoveAction.EVICT, PodEvicted]
    return driver


def test_first_move_ends_when_replacement_is_stable():
    driver = build_evicted_driver()
    assert driver.machine.blocks_planning()
    assert driver.feed_observation(1, build_starting_replacement(MOVE)) == [ReplacementScheduled]
    assert not driver.machine.blocks_planning()
    assert driver.feed_observation(2, REPLACEMENT) == [ReplacementAvailable]
    assert driver.feed_observation(1 + MIN_READY, REPLACEMENT) == []
    assert driver.feed_observation(2 + MIN_READY, REPLACEMENT) == [MoveEnded]
    assert (driver.end_event.result, driver.end_event.replacement) == (MoveResult.SUCCEEDED, REPLACEMENT)


def test_later_move_waits_only_for_min_ready_seconds_and_pdb_status():
    driver = build_evicted_driver(TIMEOUTS._replace(controller_min_ready=300), is_first=False)
    assert driver.feed_observation(300, REPLACEMENT, is_available=False) == [ReplacementScheduled]
    assert driver.feed_observation(301, REPLACEMENT, has_recovered=False) == [ReplacementAvailable]
    assert driver.feed_observation(307, REPLACEMENT, has_recovered=False) == [MoveEnded]
    assert driver.end_event.result is MoveResult.SUCCEEDED


def test_a_finished_pod_awaits_no_replacement():
    driver = build_driver(placement_plan=None)
    assert driver.feed_observation(0) == [MoveAction.STEER, MoveAction.EVICT, PodEvicted, MoveEnded]
    assert driver.end_event.result is MoveResult.SUCCEEDED


@pytest.mark.parametrize("action", [MoveAction.STEER, MoveAction.EVICT])
def test_action_failure_ends_the_move(action):
    driver = build_driver()
    driver.action_failures[action] = MoveFailure(MoveResult.OUTDATED, "no")
    assert driver.feed_observation(0)[-2:] == [action, MoveEnded]
    assert driver.end_event.result is MoveResult.OUTDATED


def test_move_blocked_by_pdb_ends_after_a_delay():
    driver = build_driver()
    driver.action_failures[MoveAction.EVICT] = MoveFailure(MoveResult.BUDGET_REFUSED, "no")
    assert driver.feed_observation(0) == [MoveAction.STEER, MoveAction.EVICT]
    assert driver.feed_observation(1) == [MoveEnded]
    assert driver.end_event.result is MoveResult.BUDGET_REFUSED


def test_misplacement_blocks_planning_until_replacement_is_available():
    driver = build_evicted_driver()
    assert driver.feed_observation(1, build_starting_replacement(MOVE, "n1")) == [ReplacementScheduled]
    assert driver.machine.blocks_planning()
    assert driver.feed_observation(2, build_ready_replacement(MOVE, "n1")) == [MoveEnded]
    assert driver.end_event.result is MoveResult.MISPLACED


def test_scoring_misprediction_still_waits_for_min_ready():
    driver, new_pod = build_evicted_driver(), build_ready_replacement(MOVE, "n1")
    assert driver.feed_observation(1, new_pod, is_scoring_mispredicted=True) == [ReplacementScheduled]
    assert driver.feed_observation(1 + MIN_READY, new_pod, is_scoring_mispredicted=True) == [MoveEnded]
    assert driver.end_event.result is MoveResult.MISPREDICTED_SCORING


@pytest.mark.parametrize(
    ("now", "new_pod", "fields", "result"),
    [
        (1, REPLACEMENT, {"node_problem": "its node is cordoned"}, MoveResult.MISPLACED),
        (1, None, {"needs_replacement": False}, MoveResult.NOT_REPLACED),
        (1, build_failing_pod(REPLACEMENT, Fault.IMAGE_PULL), {}, MoveResult.REPLACEMENT_FAILED),
        (6, None, {"is_creation_refused": True}, MoveResult.REPLACEMENT_REFUSED),
        (TIMEOUT + 1, None, {}, MoveResult.REPLACEMENT_REFUSED),
        (TIMEOUT + 1, build_starting_replacement(MOVE, ""), {}, MoveResult.SCHEDULER_UNRESPONSIVE),
        (TIMEOUT + 1, build_unschedulable_replacement(MOVE), {}, MoveResult.REPLACEMENT_FAILED),
        (
            TIMEOUT + 1,
            REPLACEMENT,
            {"is_available": False, "node_problem": "it is gone"},
            MoveResult.REPLACEMENT_FAILED,
        ),
    ],
)
def test_each_failure_mode_maps_to_its_result(now, new_pod, fields, result):
    driver = build_evicted_driver()
    if now > 1:
        assert MoveEnded not in driver.feed_observation(now - 1, new_pod, **fields)
    driver.feed_observation(now, new_pod, **fields)
    assert driver.end_event.result is result


@pytest.mark.parametrize(
    "crashed_pod", [build_restarted_pod(REPLACEMENT), build_failing_pod(REPLACEMENT, Fault.CRASH_LOOP)]
)
def test_a_replacement_that_crashes_soon_after_it_is_ready_has_failed(crashed_pod):
    driver = build_evicted_driver()
    driver.feed_observation(1, REPLACEMENT)
    driver.feed_observation(11, crashed_pod)
    assert driver.end_event.result is MoveResult.REPLACEMENT_FAILED


def test_second_replacement_restarts_min_ready_timer():
    driver, second = build_evicted_driver(), build_ready_replacement(MOVE, name="second")
    driver.feed_observation(1, REPLACEMENT)
    assert driver.feed_observation(10, second) == driver.feed_observation(9 + MIN_READY, second) == []
    assert driver.feed_observation(10 + MIN_READY, second) == [MoveEnded]


@pytest.mark.parametrize(("grace_override", "grace_seconds"), [(None, 30), (0, 0), (600, 600)])
def test_timeout_includes_grace_period_if_old_pod_must_terminate_first(grace_override, grace_seconds):
    driver = build_evicted_driver(
        TIMEOUTS._replace(grace_override=grace_override), placement_plan=PLAN_AFTER_TERMINATION
    )
    assert driver.feed_observation(TIMEOUT + grace_seconds, is_creation_refused=True) == []
    assert driver.feed_observation(TIMEOUT + grace_seconds + 1) == [MoveEnded]


def test_taints_are_kept_until_shortly_after_old_pod_terminates():
    driver = build_evicted_driver(placement_plan=PLAN_AFTER_TERMINATION)
    driver.feed_observation(20, build_unschedulable_replacement(MOVE))
    assert driver.machine.needs_steering(20) and driver.machine.blocks_planning()
    driver.feed_observation(25, build_unschedulable_replacement(MOVE), old_pod=None)
    assert driver.machine.needs_steering(30)
    driver.feed_observation(31, build_unschedulable_replacement(MOVE), old_pod=None)
    assert not driver.machine.needs_steering(31) and not driver.machine.blocks_planning()


def test_unresponsive_controller_releases_taints_but_blocks_planning():
    driver = build_evicted_driver()
    driver.feed_observation(6)
    assert not driver.machine.needs_steering(6) and driver.machine.blocks_planning()


def test_abandoned_move_result_depends_on_its_phase():
    steering, evicting, pausing, waiting, running = (
        build_driver(),
        build_driver(),
        build_driver(),
        build_evicted_driver(),
        build_evicted_driver(),
    )
    steering.step_until(MoveAction.STEER)
    evicting.step_until(MoveAction.EVICT)
    pausing.action_failures[MoveAction.EVICT] = MoveFailure(MoveResult.BUDGET_REFUSED, "no")
    pausing.feed_observation(0)
    for now in (1, 1 + MIN_READY):
        running.feed_observation(now, REPLACEMENT, has_recovered=False)
    machines = [driver.machine for driver in (steering, evicting, pausing, waiting, running)]
    assert not any(machine.needs_rollback for machine in machines)
    end_events = [machine.abandon_move() for machine in machines]
    assert [event.result.name for event in end_events] == [
        "ABORTED",
        "ABORTED",
        "BUDGET_REFUSED",
        "UNVERIFIED",
        "SUCCEEDED",
    ]
    assert end_events[-1].replacement is REPLACEMENT
