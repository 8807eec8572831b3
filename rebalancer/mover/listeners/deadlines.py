"""The deadlines that the executor derives from a pass's events."""

from collections.abc import Container

from rebalancer.mover.clock import Clock
from rebalancer.mover.methods.protocol import MoveTimeouts
from rebalancer.moves import events


class Deadlines:
    """Tracks when evicted pods should have terminated, and when deferred moves must be replanned."""

    def __init__(self, timeouts: MoveTimeouts, clock: Clock) -> None:
        self._timeouts, self._clock = timeouts, clock
        self.next_replan_time = 0.0
        """The time at which the destinations of deferred replacements are next predicted."""
        self.termination_deadlines: dict[str, float] = {}
        """By the UID of each evicted pod, the deadline of the wait for its termination."""

    def handle_event(self, event: events.Event) -> None:
        match event:
            case events.MoveStarted() | events.ReplacementScheduled():
                self.next_replan_time = 0
            case events.PodEvicted(move):
                timeout = self._timeouts.get_termination_timeout(move.pod)
                self.termination_deadlines[move.pod.uid] = self._clock.now() + timeout

    def is_termination_wait_over(self, existing_uids: Container[str]) -> bool:
        """Returns whether each evicted pod is absent from `existing_uids` or has passed its deadline."""
        now = self._clock.now()
        return all(uid not in existing_uids or now > deadline for uid, deadline in self.termination_deadlines.items())
