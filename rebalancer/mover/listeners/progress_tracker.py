"""Counts a pass's moves, and publishes what each move in progress is waiting for."""

import math
import time
from collections.abc import Iterable
from typing import Any

from rebalancer.mover.methods.state_machine import MoveStateMachine
from rebalancer.moves import events
from rebalancer.moves.events import Event, MoveResult
from rebalancer.moves.progress import ActiveMove, Progress, publish_progress

_PUBLISH_INTERVAL_SECONDS = 0.2


class ProgressTracker:
    """Builds the `Progress` of a live pass. `planned_count` is the number of moves in its dry run, if that is known."""

    def __init__(self, planned_count: int | None = None) -> None:
        self._planned_count, self._published_at = planned_count, -math.inf
        self._start_times: dict[str, float] = {}
        self._done_uids: set[str] = set()
        self._unsuccessful_uids: set[str] = set()

    def handle_event(self, event: Event) -> None:
        match event:
            case events.MoveStarted(move):
                self._start_times[move.pod.uid] = time.monotonic()
                self._unsuccessful_uids.discard(move.pod.uid)  # A pod that is retried counts once.
            case events.MoveEnded(move, MoveResult.SUCCEEDED | MoveResult.NOT_REPLACED | MoveResult.LEFT_PENDING):
                self._done_uids.add(move.pod.uid)
            case events.MoveEnded(move):
                self._unsuccessful_uids.add(move.pod.uid)

    def publish_if_due(self, machines: Iterable[MoveStateMachine[Any]], activity: str = "") -> None:
        if time.monotonic() - self._published_at < _PUBLISH_INTERVAL_SECONDS:
            return
        self._published_at = time.monotonic()
        active_moves = tuple(map(self._build_active_move, machines))
        done_count, unsuccessful_count = len(self._done_uids), len(self._unsuccessful_uids)
        # The pass replans after each move, so it may make more moves than its dry run.
        started_count = done_count + unsuccessful_count + len(active_moves)
        planned_count = None if self._planned_count is None else max(self._planned_count, started_count)
        publish_progress(Progress(activity, done_count, unsuccessful_count, planned_count, active_moves))

    def _build_active_move(self, machine: MoveStateMachine[Any]) -> ActiveMove:
        move = machine.move
        started_at = self._start_times[move.pod.uid]
        return ActiveMove(move.pod.key, move.pod.node, machine.get_destination(), machine.describe_wait(), started_at)
