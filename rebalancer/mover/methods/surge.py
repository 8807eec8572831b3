"""The surge method: detaches the old pod, waits for its replacement, and only then evicts.

Until then it can be rolled back.
"""

from enum import Enum, auto

from rebalancer.cluster.detachment import Detachment
from rebalancer.cluster.pod import Pod
from rebalancer.cluster.well_known import METHOD
from rebalancer.mover.methods.protocol import (
    POD_GONE,
    MoveAction,
    MoveFailure,
    MoveTimeouts,
    Observation,
    StepOutput,
    is_status_overdue,
)
from rebalancer.mover.methods.replacement import CREATION_REFUSED, ReplacementProgress
from rebalancer.mover.methods.state_machine import MoveStateMachine
from rebalancer.moves.events import MoveEnded, MoveResult, PodDetached, PodEvicted, ReplacementRetried, WorkloadScaledUp
from rebalancer.moves.move import Move

# The PDB's status counts the replacement shortly after it becomes ready.
_PDB_RETRY_SECONDS, _PDB_RETRY_TIMEOUT_SECONDS = 0.1, 30
_ROLLBACK_RETRY_SECONDS, _ROLLBACK_TIMEOUT_SECONDS = 0.5, 30
_LOCK_ADVICE = (
    "if it needs a lock that the old pod holds, that pod must be evicted first: drain with --allow-downtime, or give"
    f" its workload the annotation {METHOD}: evict"
)


class Phase(Enum):
    """The states of a surge. A phase that is named after an action lasts while the executor executes that action."""

    NEW = auto()
    CHECKING_ADMISSION = auto()
    STEERING = auto()
    DETACHING = auto()
    AWAITING_REPLACEMENT = auto()
    EVICTING_REPLACEMENT = auto()
    """The scheduler's sample had no acceptable node. Its next sample starts where that one ended."""
    EVICTING = auto()
    RECOVERING = auto()
    """The old pod is evicted, and the status of the PDB and of the quota does not reflect that yet."""
    ROLLING_BACK = auto()
    ROLLBACK_BLOCKED = auto()
    """Neither pod may be evicted now, and the ReplicaSet would delete a ready pod or a sibling."""
    AWAITING_ROLLBACK = auto()
    """The old pod has been reattached, and the watch has not delivered that change yet."""


_DETACHED_PHASES = (
    Phase.DETACHING,
    Phase.AWAITING_REPLACEMENT,
    Phase.EVICTING_REPLACEMENT,
    Phase.EVICTING,
    Phase.ROLLING_BACK,
    Phase.ROLLBACK_BLOCKED,
)


class SurgeStateMachine(MoveStateMachine[Phase]):
    """Drives one move through steering, detaching, the wait for its replacement, and the eviction or the rollback."""

    def __init__(self, move: Move, timeouts: MoveTimeouts) -> None:
        super().__init__(move, timeouts, Phase.NEW)
        self._failure = MoveFailure(MoveResult.ABORTED, "the pass ended before the old pod was evicted")
        self._pdb_blocked_at: float | None = None
        self._rollback_deadline = 0.0
        self._has_scaled_up = False
        self._retry_count = 0
        self._discarded_replacement: Pod | None = None
        """The replacement whose eviction was last requested."""

    def step(self, observed: Observation, now: float) -> StepOutput | None:
        # An action failure is observed only once, so it is handled first.
        if observed.has_scaled_up and not self._has_scaled_up and not observed.action_failure:
            self._has_scaled_up = True
            return WorkloadScaledUp(self.move)
        match self.phase:
            case Phase.CHECKING_ADMISSION | Phase.STEERING | Phase.DETACHING if observed.action_failure:
                return self._end_move(*observed.action_failure)
            case Phase.NEW if self.move.is_first:
                return self._enter_phase(Phase.CHECKING_ADMISSION, now, MoveAction.DRY_RUN_EVICTION)
            case Phase.NEW | Phase.CHECKING_ADMISSION:
                return self._enter_phase(Phase.STEERING, now, MoveAction.STEER)
            case Phase.STEERING:
                return self._enter_phase(Phase.DETACHING, now, MoveAction.DETACH)
            case Phase.DETACHING if self.move.placement_plan:
                self._progress = ReplacementProgress(self.move, self.move.placement_plan, self._timeouts, now)
                return self._enter_phase(Phase.AWAITING_REPLACEMENT, now, PodDetached(self.move))
            case Phase.AWAITING_REPLACEMENT if self._should_retry(observed):
                self._discarded_replacement = observed.replacement
                return self._enter_phase(Phase.EVICTING_REPLACEMENT, now, MoveAction.EVICT_REPLACEMENT)
            case Phase.EVICTING_REPLACEMENT if observed.action_failure:
                # `_should_retry` is false for this replacement from now on, so it counts as a misplacement.
                self._enter_phase(Phase.AWAITING_REPLACEMENT, now, None)
                return self.step(observed._replace(action_failure=None), now)
            case Phase.EVICTING_REPLACEMENT if self.move.placement_plan and self._discarded_replacement:
                self._retry_count += 1
                self._progress = ReplacementProgress(self.move, self.move.placement_plan, self._timeouts, now)
                return self._enter_phase(
                    Phase.AWAITING_REPLACEMENT, now, ReplacementRetried(self.move, self._discarded_replacement)
                )
            case Phase.AWAITING_REPLACEMENT if self._progress:
                return self._progress.poll_event(observed, now) or self._check_replacement(
                    self._progress, observed, now
                )
            case Phase.EVICTING if observed.action_failure and self._progress:
                return self._handle_eviction_failure(self._progress, observed, observed.action_failure, now)
            case Phase.EVICTING:
                return self._enter_phase(Phase.RECOVERING, now, PodEvicted(self.move))
            case Phase.RECOVERING:
                return self._check_recovery(observed, now)
            case Phase.ROLLING_BACK if observed.action_failure:
                if now < self._rollback_deadline:
                    return self._enter_phase(Phase.ROLLBACK_BLOCKED, now, None)
                # Other workloads' moves continue, and the executor retries when the pass ends.
                detail = (
                    f"{self._failure.detail}, and the pod could not be reattached: {observed.action_failure.detail}"
                )
                return self._end_move(MoveResult.ROLLBACK_BLOCKED, detail)
            case Phase.ROLLBACK_BLOCKED if now - self._phase_started_at >= _ROLLBACK_RETRY_SECONDS:
                return self._enter_phase(Phase.ROLLING_BACK, now, MoveAction.ROLL_BACK)
            case Phase.ROLLING_BACK:
                return self._enter_phase(Phase.AWAITING_ROLLBACK, now, None)
            case Phase.AWAITING_ROLLBACK if _is_rollback_observed(observed) or is_status_overdue(
                self._phase_started_at, now
            ):
                return self._end_move(*self._failure)
        return None

    def _should_retry(self, observed: Observation) -> bool:
        """Returns whether the replacement is newly bound to an unacceptable node, and `max_retries` allows another."""
        placement_plan, old_pod, replacement = self.move.placement_plan, observed.old_pod, observed.replacement
        if (
            not (placement_plan and replacement and replacement.node)
            or placement_plan.permits_node(replacement.node)
            or self._retry_count >= placement_plan.max_retries
        ):
            return False
        is_first_attempt = not self._discarded_replacement or self._discarded_replacement.uid != replacement.uid
        return is_first_attempt and bool(old_pod and old_pod.is_live) and not observed.workload_change

    def _check_replacement(self, progress: ReplacementProgress, observed: Observation, now: float) -> StepOutput | None:
        if failure := _find_rollback_reason(progress, observed, now):
            return self._start_rollback(failure, now)
        has_retry_delay_elapsed = self._pdb_blocked_at is None or now - self._phase_started_at >= _PDB_RETRY_SECONDS
        if progress.is_stable(observed, now) and has_retry_delay_elapsed:
            return self._enter_phase(Phase.EVICTING, now, MoveAction.EVICT)
        return None

    def _handle_eviction_failure(
        self, progress: ReplacementProgress, observed: Observation, failure: MoveFailure, now: float
    ) -> StepOutput | None:
        if failure.result is MoveResult.OUTDATED:
            # The validation bypasses the cache, so it can be the first to detect a crash, which must not be retried.
            progress.poll_event(observed, now)
            failure = _find_rollback_reason(progress, observed, now) or failure
        if failure.result is MoveResult.BUDGET_REFUSED:
            if self._pdb_blocked_at is None:
                self._pdb_blocked_at = now
            # After a scale-up, the PDB also waits for the added pods to become ready.
            timeout = self._timeouts.replacement_timeout
            if now - self._pdb_blocked_at < (
                timeout if self._has_scaled_up else min(_PDB_RETRY_TIMEOUT_SECONDS, timeout)
            ):
                return self._enter_phase(Phase.AWAITING_REPLACEMENT, now, None)
            failure = MoveFailure(MoveResult.EVICTION_REFUSED, f"even with the replacement ready, {failure.detail}")
        return self._start_rollback(failure, now)

    def _start_rollback(self, failure: MoveFailure, now: float) -> StepOutput | None:
        self._failure = failure
        self._rollback_deadline = now + min(_ROLLBACK_TIMEOUT_SECONDS, self._timeouts.replacement_timeout)
        return self._enter_phase(Phase.ROLLING_BACK, now, MoveAction.ROLL_BACK)

    def _check_recovery(self, observed: Observation, now: float) -> StepOutput | None:
        old_pod = observed.old_pod
        is_eviction_observed = (not old_pod or old_pod.is_terminating) and observed.has_recovered
        if is_eviction_observed or now - self._phase_started_at > self._timeouts.get_termination_timeout(self.move.pod):
            return self._end_move(MoveResult.SUCCEEDED, replacement=observed.replacement)
        return None

    def describe_wait(self) -> str:
        if self.phase in (Phase.ROLLING_BACK, Phase.ROLLBACK_BLOCKED, Phase.AWAITING_ROLLBACK):
            return "its rollback"
        if self.phase is Phase.RECOVERING:
            return "its PodDisruptionBudget and ResourceQuota to reflect the eviction"
        if self._pdb_blocked_at is not None:
            return "its PodDisruptionBudget to allow the eviction"
        return super().describe_wait()

    def abandon_move(self) -> MoveEnded:
        if self.phase is Phase.RECOVERING and self._progress:
            return self._end_move(MoveResult.SUCCEEDED, replacement=self._progress.pod)
        return self._end_move(*self._failure)

    @property
    def needs_rollback(self) -> bool:
        return self.phase in _DETACHED_PHASES

    def blocks_planning(self) -> bool:
        if self.phase in (Phase.ROLLING_BACK, Phase.ROLLBACK_BLOCKED, Phase.AWAITING_ROLLBACK):
            return True
        return not (self._progress and self._progress.is_scheduled)


def _find_rollback_reason(progress: ReplacementProgress, observed: Observation, now: float) -> MoveFailure | None:
    if not observed.old_pod or not observed.old_pod.is_live:
        return POD_GONE
    if observed.workload_change:
        return MoveFailure(MoveResult.OUTDATED, observed.workload_change)
    if misplacement := progress.find_misplacement(observed):
        return misplacement
    if observed.node_problem or progress.was_deleted:
        return MoveFailure(MoveResult.DESTINATION_LOST, observed.node_problem or "its replacement was deleted")
    # The old pod keeps its node capacity and its quota, so waiting would resolve neither of these failures.
    if observed.is_creation_refused and not observed.replacement:
        return CREATION_REFUSED
    if progress.is_unschedulable(now):
        return MoveFailure(MoveResult.REPLACEMENT_FAILED, "its replacement is Unschedulable")
    failure = progress.find_failure(observed, now)
    if not (failure and progress.may_need_lock):
        return failure
    if progress.move.may_evict_first:
        detail = f"{failure.detail}; it may need a lock that the old pod holds, so that pod is evicted first instead"
        return MoveFailure(MoveResult.NEEDS_EVICT_FIRST, detail)
    return failure._replace(detail=f"{failure.detail}; {_LOCK_ADVICE}")


def _is_rollback_observed(observed: Observation) -> bool:
    old_pod, replacement = observed.old_pod, observed.replacement
    return not old_pod or not old_pod.is_live or (not replacement and not Detachment.from_pod(old_pod))
