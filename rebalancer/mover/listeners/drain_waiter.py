"""Keeps a drain running while it waits for rollouts, PodDisruptionBudgets, Jobs and terminating pods."""

import dataclasses
import logging

from rebalancer.mover.clock import Clock
from rebalancer.mover.live_planner import LivePlanner
from rebalancer.moves.events import MoveEnded, MoveResult
from rebalancer.report.text import format_truncated_list

_RETRY_INTERVAL_SECONDS = 1
_MAX_DESCRIPTIONS = 5

log = logging.getLogger(__name__)


class DrainWaiter:
    """Has the planner evaluate the held pods again at intervals. In any other pass it does nothing."""

    def __init__(self, planner: LivePlanner, clock: Clock) -> None:
        self._planner, self._clock = planner, clock
        self._is_drain = bool(planner.current.constraints.drain)
        self._descriptions: list[str] = []
        self._logged_descriptions: set[str] = set()
        self._next_retry_time = 0.0
        self._is_waiting = False
        """Whether the drain has been waiting since the planner's last evaluation, which may therefore be stale."""

    def retry_if_due(self) -> None:
        """Discards the planner's holds if they may have ended. Call it immediately before requesting a move."""
        if not self._is_drain:
            return
        is_over = self._is_waiting and not self._descriptions and self._planner.is_drain_complete()
        if is_over or self._clock.now() >= self._next_retry_time:
            self._next_retry_time = self._clock.now() + _RETRY_INTERVAL_SECONDS
            if self._is_waiting or self._update_descriptions():
                self._is_waiting = False
                self._planner.current.retry_held_pods()

    def must_wait(self) -> bool:
        """Returns whether the drain must continue, although no move is in progress and none can start."""
        if self._is_drain and not self._is_waiting:
            self._is_waiting = self._update_descriptions() or not self._planner.is_drain_complete()
        return self._is_waiting

    def exempt_from_retry_limit(self, event: MoveEnded) -> MoveEnded:
        """Returns `event`, marked as exempt if a rollout or a scaling cancelled a drain's surge."""
        move = event.move
        is_exempt = (
            self._is_drain
            and event.result is MoveResult.OUTDATED
            and move.pod.uid in self._planner.record.departing_uids
            and self._planner.validator.describe_workload_change(move)
        )
        return dataclasses.replace(event, counts_as_attempt=False) if is_exempt else event

    def describe_activity(self) -> str:
        """Returns what the drain is waiting for besides its moves, or an empty string."""
        if self._descriptions:
            return f"waiting for {format_truncated_list(self._descriptions, 1)}"
        return "waiting for evicted pods to terminate" if self._is_waiting else ""

    def describe_timeout(self) -> str:
        """Returns what the drain was last waiting for, or an empty string."""
        subjects = format_truncated_list(self._descriptions, _MAX_DESCRIPTIONS)
        return f"still waiting for {subjects}; increase --timeout, or run again" if self._descriptions else ""

    def _update_descriptions(self) -> bool:
        """Lists and logs what the held pods are waiting for, and returns whether there is anything."""
        planner = self._planner.current
        waits = planner.evaluator.drain_waits.list_waits(planner.list_held_pods())
        self._descriptions = list(dict.fromkeys(wait.description for wait in waits))
        for description in self._descriptions:
            if description not in self._logged_descriptions:
                self._logged_descriptions.add(description)
                log.info("Waiting for %s", description)
        return bool(waits)
