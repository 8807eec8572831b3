"""Steps a state machine as the executor does, with observations that a test constructs."""

import msgspec
from msgspec.structs import replace

from rebalancer.cluster.api.pods import PodStatus
from rebalancer.mover.methods.protocol import MoveAction, MoveTimeouts, Observation
from rebalancer.moves.events import MoveEnded
from tests.support.kubelet_faults import build_started_status
from tests.support.planner.clusters import format_time_ago

TIMEOUT, MIN_READY = 120, 15
TIMEOUTS = MoveTimeouts(TIMEOUT, MIN_READY)


class StateMachineDriver:
    def __init__(self, machine):
        self.machine, self.move, self.end_event = machine, machine.move, None
        self.action_failures = {}
        """The `MoveFailure` to return for each of these actions. Other actions succeed."""

    def feed_observation(self, now, new_pod=None, **fields):
        """Steps the machine with one observation, and returns its actions and the types of its events.

        A ready `new_pod`, the replacement, counts as available unless `is_available=False` is passed.
        """
        observed = Observation(self.move.pod, new_pod, is_available=bool(new_pod and new_pod.is_ready))._replace(
            **fields
        )
        actions, failure = [], None
        while not self.machine.is_done and (
            action := self.machine.step(observed._replace(action_failure=failure), now)
        ):
            failure = self.action_failures.get(action) if isinstance(action, MoveAction) else None
            actions.append(action if isinstance(action, MoveAction) else type(action))
            self.end_event = action if isinstance(action, MoveEnded) else None
        return actions

    def step_until(self, action, now=0, new_pod=None):
        """Steps the machine until it returns `action`, as if the pass had ended there."""
        observed = Observation(self.move.pod, new_pod, is_available=bool(new_pod and new_pod.is_ready))
        assert action in iter(lambda: self.machine.step(observed, now), None)


def build_failing_pod(pod, fault):
    status = build_started_status(
        {"spec": {"containers": [{"name": "app", "image": "app"}]}}, fault, format_time_ago(0)
    )
    return replace(pod, ready_since=None, status=msgspec.convert(status, PodStatus))


def build_restarted_pod(pod):
    """Returns a copy of `pod` after a crash. It is ready again, so only its restart count differs."""
    statuses = tuple(
        replace(status, restart_count=status.restart_count + 1) for status in pod.status.container_statuses
    )
    return replace(pod, status=replace(pod.status, container_statuses=statuses))
