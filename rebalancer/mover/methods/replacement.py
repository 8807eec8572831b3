"""Tracks one move's replacement from its creation until it is stable."""

from rebalancer.cluster.durations import format_duration
from rebalancer.cluster.pod import Pod
from rebalancer.cluster.startup import (
    FATAL_WAITING_REASONS,
    count_restarts,
    get_pod_waiting_reasons,
    get_unscheduled_reason,
)
from rebalancer.mover.methods.protocol import MoveFailure, MoveTimeouts, Observation, is_status_overdue
from rebalancer.moves.events import Event, MoveResult, ReplacementAvailable, ReplacementScheduled
from rebalancer.moves.move import Move, PlacementPlan

# A container that waits for a lock is running or crashes, and the containers after an init container wait for it.
_LOCK_WAITING_REASONS = {"CrashLoopBackOff", "PodInitializing"}
CREATION_REFUSED = MoveFailure(
    MoveResult.REPLACEMENT_REFUSED,
    "a ResourceQuota or an admission controller rejected the replacement; run `kubectl describe` on its controller",
)


def _format_reason(reason: str) -> str:
    return f" ({reason})" if reason else ""


class ReplacementProgress:
    """Tracks the observed state of one replacement, and determines whether it has succeeded or failed."""

    def __init__(self, move: Move, placement_plan: PlacementPlan, timeouts: MoveTimeouts, now: float) -> None:
        """`now` is when the old pod was detached or evicted."""
        self.move, self._placement_plan, self._timeouts, self._started_at = move, placement_plan, timeouts, now
        self.pod: Pod | None = None
        self._node = ""
        self._ready_at: float | None = None
        self._restart_count_when_ready = 0
        self._was_available = False
        self._is_creation_refused = False
        self._schedulable_at = None if placement_plan.waits_for_termination else now
        """The earliest time at which the replacement could be scheduled.

        None while it must wait for the old pod's deletion.
        """
        self.was_deleted = False

    def poll_event(self, observed: Observation, now: float) -> Event | None:
        """Updates the state from `observed`, and returns the next resulting event. Call it until it returns None."""
        replacement = observed.replacement
        if self.pod and (not replacement or replacement.uid != self.pod.uid):
            self.was_deleted, self._ready_at = True, None
        self.pod, self._is_creation_refused = replacement, observed.is_creation_refused
        if self._schedulable_at is None and not observed.old_pod:
            self._schedulable_at = now
        if replacement and replacement.is_ready and self._ready_at is None:
            self._ready_at, self._restart_count_when_ready = now, count_restarts(replacement)
        if replacement and replacement.node and replacement.node != self._node:
            self._node = replacement.node
            return ReplacementScheduled(self.move, replacement.node)
        if observed.is_available and not self._was_available and self._placement_plan.permits_node(self._node):
            self._was_available = True
            return ReplacementAvailable(self.move)
        return None

    @property
    def is_scheduled(self) -> bool:
        return bool(self._node)

    @property
    def is_awaiting_scheduler(self) -> bool:
        """Whether the scheduler has yet to decide.

        "Unschedulable" is a decision, unless the replacement is waiting for the old pod's capacity.
        """
        if self.is_scheduled or self._schedulable_at is None:
            return not self.is_scheduled
        if self.pod is None:
            return True
        return self._placement_plan.waits_for_termination or not get_unscheduled_reason(self.pod)

    def is_overdue(self, now: float) -> bool:
        """Returns whether the replacement should have been scheduled by `now`, and has not been."""
        return (
            not self.is_scheduled and self._schedulable_at is not None and is_status_overdue(self._schedulable_at, now)
        )

    def is_stable(self, observed: Observation, now: float) -> bool:
        """Returns whether the replacement is available, and has been ready for `MoveTimeouts.get_min_ready` seconds."""
        min_ready = self._timeouts.get_min_ready(self.move)
        return observed.is_available and self._ready_at is not None and now - self._ready_at >= min_ready

    def describe_wait(self) -> str:
        if self._schedulable_at is None and not self.is_scheduled:
            return "the old pod to terminate"
        if not self.pod:
            return "its controller to create a replacement"
        if not self.is_scheduled:
            return f"the replacement to be scheduled{_format_reason(get_unscheduled_reason(self.pod))}"
        if not self.pod.is_ready:
            return f"the replacement to be ready{_format_reason(min(get_pod_waiting_reasons(self.pod), default=''))}"
        min_ready = max(self._timeouts.get_min_ready(self.move), self._timeouts.controller_min_ready)
        return f"the replacement to stay ready for {format_duration(min_ready)}"

    def find_misplacement(self, observed: Observation) -> MoveFailure | None:
        """Returns a `MoveFailure` if the placement plan does not accept the replacement's node, or else None."""
        if not self._node or self._placement_plan.permits_node(self._node):
            return None
        reason = f"its replacement was scheduled on {self._node}, which is not an acceptable destination"
        if observed.is_scoring_mispredicted:
            return MoveFailure(
                MoveResult.MISPREDICTED_SCORING, f"{reason}, but reveals the scheduler's scoring strategy"
            )
        return MoveFailure(MoveResult.MISPLACED, reason)

    def find_failure(self, observed: Observation, now: float) -> MoveFailure | None:
        """Returns the replacement's `MoveFailure`, or None if it may still succeed."""
        replacement, timeouts = self.pod, self._timeouts
        if replacement and (reason := self._describe_pod_failure(replacement)):
            return MoveFailure(MoveResult.REPLACEMENT_FAILED, f"its replacement {replacement.name} {reason}")
        # An exhausted quota is released when the old pod is deleted, and the controller may take a while to retry.
        if (
            not replacement
            and self._is_creation_refused
            and self.is_overdue(now)
            and not self._placement_plan.waits_for_termination
        ):
            return CREATION_REFUSED
        total_timeout = timeouts.replacement_timeout + timeouts.controller_min_ready
        total_timeout += timeouts.get_grace_period(self.move.pod) if self._placement_plan.waits_for_termination else 0
        if observed.is_available or now - self._started_at <= total_timeout:
            return None
        timeout_text = format_duration(timeouts.replacement_timeout)
        if not replacement:
            timeout_failure = MoveFailure(
                MoveResult.REPLACEMENT_REFUSED, f"no replacement was created in {timeout_text}"
            )
            return CREATION_REFUSED if self._is_creation_refused else timeout_failure
        if replacement.node:
            return MoveFailure(
                MoveResult.REPLACEMENT_FAILED,
                f"its replacement {replacement.name} was not available after {timeout_text}",
            )
        result = (
            MoveResult.REPLACEMENT_FAILED if get_unscheduled_reason(replacement) else MoveResult.SCHEDULER_UNRESPONSIVE
        )
        return MoveFailure(result, f"its replacement {replacement.name} was still Pending after {timeout_text}")

    def _describe_pod_failure(self, replacement: Pod) -> str:
        if replacement.is_finished:
            return f"ended as {replacement.status.reason or replacement.status.phase}"
        if fatal_reasons := get_pod_waiting_reasons(replacement) & FATAL_WAITING_REASONS:
            return f"can't {'start' if self._ready_at is None else 'keep running'}: {min(fatal_reasons)}"
        if self._ready_at is not None and (
            not replacement.is_ready or count_restarts(replacement) > self._restart_count_when_ready
        ):
            return "became ready, and then became unready or restarted"
        return ""

    @property
    def may_need_lock(self) -> bool:
        """Whether the replacement has a node and was never ready, and neither its image nor its spec explains that."""
        replacement = self.pod
        if not (replacement and replacement.node and replacement.is_live) or self._ready_at is not None:
            return False
        return get_pod_waiting_reasons(replacement) <= _LOCK_WAITING_REASONS

    def is_unschedulable(self, now: float) -> bool:
        """Returns whether the replacement is Unschedulable, and is about to preempt or is overdue at `now`."""
        replacement = self.pod
        if not replacement or get_unscheduled_reason(replacement) != "Unschedulable":
            return False
        return bool(replacement.status.nominated_node_name) or self.is_overdue(now)
