"""The interface between the executor and a move's state machine."""

from abc import ABC, abstractmethod
from enum import Enum
from typing import Generic, TypeVar

from rebalancer.cluster.pod import Pod
from rebalancer.mover.methods.protocol import MoveTimeouts, Observation, StepOutput
from rebalancer.mover.methods.replacement import ReplacementProgress
from rebalancer.moves.events import MoveEnded, MoveResult
from rebalancer.moves.move import Move

PhaseT = TypeVar("PhaseT", bound=Enum)


class MoveStateMachine(ABC, Generic[PhaseT]):
    """The state of one move. Call `step` until it returns None, and again whenever something may have changed."""

    def __init__(self, move: Move, timeouts: MoveTimeouts, phase: PhaseT) -> None:
        self.move, self.phase, self._timeouts = move, phase, timeouts
        self.is_done = False
        self._phase_started_at = 0.0
        self._progress: ReplacementProgress | None = None

    @abstractmethod
    def step(self, observed: Observation, now: float) -> StepOutput | None:
        """Returns the next action or event, or None to wait.

        If an action fails, the next `observed.action_failure` has the reason.
        """

    @abstractmethod
    def abandon_move(self) -> MoveEnded:
        """Ends the move because the pass is ending.

        If `needs_rollback` is true, the caller rolls the move back first.
        """

    @property
    def needs_rollback(self) -> bool:
        """Whether the old pod may be detached now."""
        return False

    @property
    def is_deferred(self) -> bool:
        """Whether the move is waiting for its old pod to terminate, so that no replacement exists yet."""
        return False

    def describe_wait(self) -> str:
        """Returns the condition that the move is waiting for, as a phrase that completes "waiting for ..."."""
        return self._progress.describe_wait() if self._progress else "the API server"

    def get_destination(self) -> str:
        """Returns the replacement's node, or the predicted node until the replacement is scheduled."""
        replacement = self._progress and self._progress.pod
        return (replacement and replacement.node) or self.move.destination

    def update_move(self, move: Move) -> None:
        """Replaces the current move with `move`, which has a newer prediction of the destination."""
        self.move = move
        if self._progress:
            self._progress.move = move

    @abstractmethod
    def blocks_planning(self) -> bool:
        """Returns whether planning of the next move must wait.

        Replacements are scheduled one at a time, so that each move is planned in the state that the scheduler will see.
        """

    def needs_steering(self, now: float) -> bool:
        """Returns whether the steering taints are still needed at `now`.

        They affect other pods too, so they are removed if the replacement is overdue.
        """
        return self._progress is None or (self._progress.is_awaiting_scheduler and not self._progress.is_overdue(now))

    def _enter_phase(self, phase: PhaseT, now: float, output: StepOutput | None) -> StepOutput | None:
        self.phase, self._phase_started_at = phase, now
        return output

    def _end_move(self, result: MoveResult, detail: str = "", replacement: Pod | None = None) -> MoveEnded:
        self.is_done = True
        return MoveEnded(self.move, result, detail, replacement)
