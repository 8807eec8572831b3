"""The evict-first method: evicts the old pod, and monitors its replacement until it runs. There is no rollback."""

from enum import Enum, auto

from rebalancer.mover.methods.protocol import (
    MoveAction,
    MoveFailure,
    MoveTimeouts,
    Observation,
    StepOutput,
    is_status_overdue,
)
from rebalancer.mover.methods.replacement import ReplacementProgress
from rebalancer.mover.methods.state_machine import MoveStateMachine
from rebalancer.moves.events import MoveEnded, MoveResult, PodEvicted, ReplacementDeferred, ReplacementDue
from rebalancer.moves.move import Move

_PDB_RETRY_DELAY_SECONDS = 1


class Phase(Enum):
    """The states of a move. A phase that is named after an action lasts while the executor executes that action."""

    NEW = auto()
    STEERING = auto()
    EVICTING = auto()
    PAUSING = auto()
    """The PDB blocked the eviction. The move is planned again after a short delay."""
    EVICTED = auto()
    DEFERRED = auto()
    """The controller will create the replacement when the old pod has terminated. Other moves continue meanwhile."""
    AWAITING_REPLACEMENT = auto()
    RECOVERING = auto()
    """The replacement is running, and the PDB's status does not reflect that yet."""


_WAIT_DESCRIPTIONS = {
    Phase.PAUSING: "its PodDisruptionBudget to allow the eviction",
    Phase.DEFERRED: "the old pod to terminate",
    Phase.RECOVERING: "its PodDisruptionBudget to count the replacement",
}


class EvictStateMachine(MoveStateMachine[Phase]):
    """Drives one move through steering, the eviction, and the wait for its replacement."""

    def __init__(self, move: Move, timeouts: MoveTimeouts) -> None:
        super().__init__(move, timeouts, Phase.NEW)
        self._failure = MoveFailure(MoveResult.ABORTED, "the pass ended before it was evicted")
        self._is_misplaced = False
        self._is_stalled = False
        """Whether the replacement has remained rejected or unschedulable. Other moves need not wait for it."""

    def step(self, observed: Observation, now: float) -> StepOutput | None:
        action_failure = observed.action_failure
        match self.phase:
            case Phase.NEW:
                return self._enter_phase(Phase.STEERING, now, MoveAction.STEER)
            case Phase.EVICTING if action_failure and action_failure.result is MoveResult.BUDGET_REFUSED:
                self._failure = action_failure
                return self._enter_phase(Phase.PAUSING, now, None)
            case Phase.STEERING | Phase.EVICTING if action_failure:
                return self._end_move(*action_failure)
            case Phase.STEERING:
                return self._enter_phase(Phase.EVICTING, now, MoveAction.EVICT)
            case Phase.EVICTING:
                if self.move.placement_plan:
                    self._progress = ReplacementProgress(self.move, self.move.placement_plan, self._timeouts, now)
                next_phase = Phase.EVICTED if self.move.is_deferred else Phase.AWAITING_REPLACEMENT
                return self._enter_phase(next_phase, now, PodEvicted(self.move))
            case Phase.EVICTED:
                return self._enter_phase(Phase.DEFERRED, now, ReplacementDeferred(self.move))
            case Phase.DEFERRED if self._is_deferral_over(observed, now):
                return self._enter_phase(Phase.AWAITING_REPLACEMENT, now, ReplacementDue(self.move))
            case Phase.PAUSING if now - self._phase_started_at >= _PDB_RETRY_DELAY_SECONDS:
                return self._end_move(*self._failure)
            case Phase.AWAITING_REPLACEMENT if self._progress:
                return self._progress.poll_event(observed, now) or self._check_replacement(
                    self._progress, observed, now
                )
            case Phase.AWAITING_REPLACEMENT:
                return self._end_move(MoveResult.LEFT_PENDING if self.move.leaves_pending else MoveResult.SUCCEEDED)
            case Phase.RECOVERING if observed.has_recovered or is_status_overdue(self._phase_started_at, now):
                return self._end_move(MoveResult.SUCCEEDED, replacement=observed.replacement)
        return None

    def _is_deferral_over(self, observed: Observation, now: float) -> bool:
        """Returns whether the replacement is about to be scheduled, is no longer needed, or has failed."""
        if not observed.old_pod or observed.replacement or not observed.needs_replacement:
            return True
        return self._progress is None or self._progress.find_failure(observed, now) is not None

    def _check_replacement(self, progress: ReplacementProgress, observed: Observation, now: float) -> StepOutput | None:
        replacement, misplacement = observed.replacement, progress.find_misplacement(observed)
        self._is_misplaced = bool(misplacement)
        # If neither the controller nor the scheduler has reacted, another evicted pod might not be replaced either.
        has_reacted = observed.is_creation_refused or bool(replacement and replacement.status.conditions)
        self._is_stalled = has_reacted and progress.is_overdue(now)
        if not replacement and not observed.needs_replacement:
            return self._end_move(MoveResult.NOT_REPLACED, "its workload was changed, and needed no replacement")
        if progress.is_scheduled and not self.move.pod.is_ready and self.move.stalled_replica_count is not None:
            return self._end_move(
                MoveResult.NOT_REPLACED, "it was unready in a stalled rollout, as its replacement may be"
            )
        if failure := progress.find_failure(observed, now):
            return self._end_move(*failure)
        is_stable = progress.is_stable(observed, now)
        if misplacement and misplacement.result is MoveResult.MISPREDICTED_SCORING:
            # The workload's moves continue after this, so its first replacement must still become stable.
            self._is_misplaced = False
            return self._end_move(*misplacement, replacement=replacement) if is_stable else None
        if observed.is_available and (misplacement or observed.node_problem):
            return self._end_move(
                *(misplacement or MoveFailure(MoveResult.MISPLACED, observed.node_problem)), replacement=replacement
            )
        if is_stable:
            self._enter_phase(Phase.RECOVERING, now, None)
            return self.step(observed, now)
        return None

    def describe_wait(self) -> str:
        return _WAIT_DESCRIPTIONS.get(self.phase) or super().describe_wait()

    def abandon_move(self) -> MoveEnded:
        is_awaited = self.phase in (Phase.EVICTED, Phase.DEFERRED, Phase.AWAITING_REPLACEMENT)
        if is_awaited and self._progress:
            return self._end_move(MoveResult.UNVERIFIED, "the pass ended before its replacement was verified")
        is_evicted = is_awaited or self.phase is Phase.RECOVERING
        replacement = self._progress.pod if self._progress else None
        return (
            self._end_move(MoveResult.SUCCEEDED, replacement=replacement)
            if is_evicted
            else self._end_move(*self._failure)
        )

    @property
    def is_deferred(self) -> bool:
        return self.phase is Phase.DEFERRED

    def blocks_planning(self) -> bool:
        if self.is_deferred:
            return False
        # After a misplacement the scheduler model may be wrong, so that move must end before another starts.
        return (
            not self._progress or self._is_misplaced or (self._progress.is_awaiting_scheduler and not self._is_stalled)
        )
