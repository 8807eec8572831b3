"""Runs a live pass: starts the planner's moves as concurrency limits allow, and drives each move's state machine."""

from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

from rebalancer.errors import RebalancerError
from rebalancer.kube.evictions import UnknownOutcomeError
from rebalancer.kube.transport.api import Api
from rebalancer.mover.actions import ActionExecutor
from rebalancer.mover.clock import Clock
from rebalancer.mover.event_bus import EventBus, Listener
from rebalancer.mover.listeners.circuit_breaker import CircuitBreaker
from rebalancer.mover.listeners.deadlines import Deadlines
from rebalancer.mover.listeners.drain_waiter import DrainWaiter
from rebalancer.mover.listeners.progress_tracker import ProgressTracker
from rebalancer.mover.listeners.scoring_detector import ScoringStrategyDetector
from rebalancer.mover.methods.protocol import MoveAction
from rebalancer.mover.methods.registry import STATE_MACHINES
from rebalancer.mover.methods.state_machine import MoveStateMachine
from rebalancer.mover.observer import Observer
from rebalancer.mover.rollback.temporary_changes import TemporaryChangeManager
from rebalancer.mover.stop_conditions import PassAbortedError, StopConditions
from rebalancer.moves import events
from rebalancer.moves.events import MoveResult
from rebalancer.moves.move import Move
from rebalancer.report.schema.result import Ending

_BAD_REPLACEMENT_RESULTS = (
    MoveResult.MISPLACED,
    MoveResult.MISPREDICTED_SCORING,
    MoveResult.REPLACEMENT_FAILED,
    MoveResult.DESTINATION_LOST,
)
_TICK_SECONDS = 0.1
_BRAKE_CHECK_SECONDS = 5
_REPLAN_INTERVAL_SECONDS = 1


class UsageFeed(Protocol):
    """Provides the planner with further usage samples during the pass."""

    @property
    def is_waiting(self) -> bool:
        """Whether a move waits for another sample."""

    def apply_samples(self) -> bool:
        """Rebuilds the planner if there are new samples, and returns whether there were any."""


class Executor:
    """The main loop of a live pass. Executes the state machines' actions, and publishes their events."""

    def __init__(
        self,
        api: Api,
        observer: Observer,
        change_manager: TemporaryChangeManager,
        stop_conditions: StopConditions,
        clock: Clock,
        listeners: list[Listener],
        usage_feed: UsageFeed,
        planned_count: int | None = None,
    ) -> None:
        self._observer, self._planner, self._change_manager = observer, observer.live_planner, change_manager
        self._stop_conditions, self._clock, self._usage_feed = stop_conditions, clock, usage_feed
        change_manager.enable_prerecording(observer.snapshot)
        self._circuit_breaker, self._scoring_detector = CircuitBreaker(), ScoringStrategyDetector()
        self._deadlines = Deadlines(stop_conditions.timeouts, clock)
        self._drain_waiter = DrainWaiter(self._planner, clock)
        self._progress_tracker = ProgressTracker(planned_count)
        own_listeners = [
            self._progress_tracker.handle_event,
            self._circuit_breaker.handle_event,
            self._deadlines.handle_event,
        ]
        self._bus = EventBus(observer, self._scoring_detector, [*own_listeners, *listeners])
        self._can_write = partial(stop_conditions.can_write, observer.cache)
        self._action_executor = ActionExecutor(
            api, observer, change_manager, self._scoring_detector, clock, self._bus.sync_watches, self._can_write
        )
        self._machines: list[MoveStateMachine[Any]] = []
        self._blocked_rollbacks: list[Move] = []
        """The moves that ended with their old pod still detached."""
        self._checked_wave, self._checked_at = 0, 0.0
        self._pending_abort: PassAbortedError | None = None
        """Once this is set no new move starts, and it is raised when the moves in progress have finished."""

    def run_pass(self) -> tuple[Ending, str]:
        """Runs the pass, and returns its `Ending` and a detail message.

        Temporary changes are rolled back on every exit path.
        """
        ending: Ending = "complete"
        failures: list[str] = []
        detail = ""
        try:
            self._move_pods()
        except PassAbortedError as abort:
            ending, detail = abort.ending, abort.detail
            if ending == "timeout":
                detail = self._drain_waiter.describe_timeout()
        except RebalancerError as error:
            ending, detail = "failed", str(error)
        finally:
            failures += self._roll_back_changes()
        # The moves are ended only now, because after SIGTERM the rollback is more urgent than their Events.
        for machine in self._machines:
            self._end_move(machine.abandon_move())
        for move in self._blocked_rollbacks:
            if move.pod.uid in self._change_manager.evicted_uids:
                self._bus.publish_event(events.DetachedPodEvicted(move))
        if self._circuit_breaker.capacity_loss_reason and ending != "failed":
            failures.append(self._circuit_breaker.capacity_loss_reason)
        # A rollback that ended the pass is retried on exit, and may fail with the same message.
        causes = dict.fromkeys(filter(None, [detail, *failures]))
        return ("failed", "; ".join(causes)) if failures else (ending, detail)

    def _move_pods(self) -> None:
        poll_timeout = 0.0
        while True:
            self._check_stop_conditions()
            self._bus.sync_watches(poll_timeout)
            poll_timeout = _TICK_SECONDS
            if not self._can_write():
                continue
            self._usage_feed.apply_samples()
            for machine in list(self._machines):
                self._advance_machine(machine)
            self._progress_tracker.publish_if_due(self._machines, self._drain_waiter.describe_activity())
            self._drain_waiter.retry_if_due()
            if not any(machine.blocks_planning() for machine in self._machines) and self._start_next_move():
                poll_timeout = 0
                continue
            self._update_deferred_steering()
            if not self._machines:
                if self._reevaluate_holds() or self._wait_for_usage_sample():
                    poll_timeout = 0
                elif not self._drain_waiter.must_wait():
                    return

    def _update_deferred_steering(self) -> None:
        """Keeps only the taints that deferred replacements need, unless another replacement awaits the scheduler."""
        deferred = {machine.move.pod.uid: machine for machine in self._machines if machine.is_deferred}
        if any(machine.needs_steering(self._clock.now()) for machine in self._machines if not machine.is_deferred):
            return
        if not deferred:
            self._action_executor.release_steering()
        elif self._clock.now() >= self._deadlines.next_replan_time:
            # The cluster changes while the old pods terminate. If no set of taints is valid for all the replacements
            # now, the last valid set is kept.
            replanned_moves = self._planner.replan_deferred_moves()
            for move in replanned_moves:
                deferred[move.pod.uid].update_move(move)
                self._bus.publish_event(events.ReplacementDeferred(move))
            self._deadlines.next_replan_time = self._clock.now() + _REPLAN_INTERVAL_SECONDS
            if replanned_moves:
                self._action_executor.steer_deferred_replacements(replanned_moves[0])

    def _start_next_move(self) -> bool:
        """Starts the planner's next move. Returns False if there is none, or if none may start."""
        self._bus.sync_watches(0)
        self._check_stop_conditions()
        move = None if self._should_block_new_moves() else self._planner.find_next_move()
        # A pass that has nothing to move is harmless on a stale snapshot, so it never pays for the verification.
        if move or self._usage_feed.is_waiting:
            self._observer.cache.verify_snapshot()
        if not move:
            self._observer.cache.raise_if_stale()
            return False
        workload = self._planner.workloads.get_workload(move.pod)
        timeouts = self._stop_conditions.timeouts.adapt_to_pod(self._observer.snapshot, move.pod, workload)
        machine = STATE_MACHINES[move.method](move, timeouts)
        self._machines.append(machine)
        self._bus.publish_event(events.MoveStarted(move))
        self._advance_machine(machine)
        return True

    def _should_block_new_moves(self) -> bool:
        """Returns whether the circuit breaker has tripped or one of the policy's `brakes` applies."""
        wave, now = self._planner.record.wave, self._clock.now()
        if self._circuit_breaker.trip_reason:
            self._pending_abort = PassAbortedError("failed", self._circuit_breaker.trip_reason)
        elif not self._pending_abort and (wave > self._checked_wave or now > self._checked_at + _BRAKE_CHECK_SECONDS):
            self._checked_wave, self._checked_at = wave, now
            if reason := self._stop_conditions.checkpoint():
                self._pending_abort = PassAbortedError("stood-down", reason)
        return self._pending_abort is not None

    def _reevaluate_holds(self) -> bool:
        """Waits for evicted pods to release their capacity, and returns whether to plan more moves.

        Called when no move is in progress.
        """
        if self._pending_abort:
            raise self._pending_abort
        if self._planner.has_held_pods():
            self._wait_until(
                lambda: self._deadlines.is_termination_wait_over(self._observer.snapshot.pods),
                "evicted pods to terminate",
            )
        self._deadlines.termination_deadlines.clear()
        return self._planner.reevaluate_cluster()

    def _wait_for_usage_sample(self) -> bool:
        """Waits for the next usage sample if a move needs it, and returns whether one did."""
        if not self._usage_feed.is_waiting:
            return False
        self._wait_until(self._usage_feed.apply_samples, "measured usage to last for --usage-window")
        return True

    def _advance_machine(self, machine: MoveStateMachine[Any]) -> None:
        """Steps `machine` until it has to wait or its move has ended."""
        move, action_failure = machine.move, None
        while not machine.is_done:
            observed = self._observer.build_observation(move)
            is_mispredicted = move.pod.uid in self._scoring_detector.mispredicted_uids
            observed = observed._replace(action_failure=action_failure, is_scoring_mispredicted=is_mispredicted)
            action, action_failure = machine.step(observed, self._clock.now()), None
            if action is None:
                return
            if isinstance(action, events.MoveEnded):
                self._end_move(action)
                continue
            if not isinstance(action, MoveAction):
                self._bus.publish_event(action)
                continue
            if action is MoveAction.ROLL_BACK:
                self._check_stop_conditions()  # If another pass holds the Lease by now, that pass reattaches the pod.
            try:
                action_failure = self._action_executor.execute_action(action, move)
            except UnknownOutcomeError as error:
                raise self._end_move_unverified(machine, error) from None
        self._machines.remove(machine)

    def _end_move(self, event: events.MoveEnded) -> None:
        """Publishes `event`, corrected if the move's rollback had to evict the old pod."""
        move = event.move
        if event.result is MoveResult.ROLLBACK_BLOCKED:
            self._blocked_rollbacks.append(move)
        elif move.pod.uid in self._change_manager.evicted_uids:
            self._bus.publish_event(events.PodEvicted(move))
            result = event.result if event.result in _BAD_REPLACEMENT_RESULTS else MoveResult.EVICTED_BY_ROLLBACK
            cause = event.detail if event.result is not MoveResult.ABORTED else "the pass ended"
            event = events.MoveEnded(move, result, f"{cause}; the pod could not be reattached, so it was evicted")
        self._bus.publish_event(self._drain_waiter.exempt_from_retry_limit(event))

    def _end_move_unverified(self, machine: MoveStateMachine[Any], error: UnknownOutcomeError) -> RebalancerError:
        """Ends the move of `machine` without a rollback, and returns the error to raise.

        A rollback would delete the replacement while the eviction may still delete the old pod.
        """
        self._machines.remove(machine)
        self._bus.publish_event(
            events.MoveEnded(machine.move, MoveResult.UNVERIFIED, "it is not known whether it was evicted")
        )
        suffix = "; to be safe, it stays detached until the next pass or `rebalance cleanup`"
        return RebalancerError(f"{error}{suffix if machine.needs_rollback else ''}")

    def _wait_until(self, is_done: Callable[[], bool], description: str) -> None:
        while not is_done():
            self._progress_tracker.publish_if_due(self._machines, f"waiting for {description}")
            self._check_stop_conditions()
            self._bus.sync_watches(_TICK_SECONDS)

    def _roll_back_changes(self) -> list[str]:
        # A pass that has taken over the Lease rolls back this pass's changes, and may have changed the same objects.
        if self._stop_conditions.lease.new_holder is not None:
            return []
        moves = [machine.move for machine in self._machines if machine.needs_rollback]
        return self._change_manager.roll_back_all(
            self._action_executor.build_rollback_targets(moves + self._blocked_rollbacks)
        )

    def _check_stop_conditions(self) -> None:
        self._stop_conditions.raise_if_stopped(self._observer.cache, self._clock.now())
