"""The progress of a pass. It outlives the planner, which is rebuilt when nodes change."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from rebalancer.cluster.pod import Pod
from rebalancer.holds import Hold, HoldReason
from rebalancer.moves import events
from rebalancer.moves.events import Event, MoveResult
from rebalancer.moves.move import Move

StateT = TypeVar("StateT")

_MAX_ATTEMPTS = 3
_RETRYABLE_RESULTS = {
    MoveResult.MISPREDICTED_SCORING: HoldReason.BAD_PLACEMENT,
    MoveResult.DESTINATION_LOST: HoldReason.CHANGED,
    MoveResult.OUTDATED: HoldReason.CHANGED,
    MoveResult.BUDGET_REFUSED: HoldReason.DISRUPTION_BUDGET,
}
_NON_RETRYABLE_RESULTS = {
    MoveResult.EVICTION_REFUSED: HoldReason.REFUSED,
    MoveResult.EVICTION_DELEGATED: HoldReason.REFUSED,
    MoveResult.STEERING_REFUSED: HoldReason.MISSING_PERMISSION,
}


class UsageTransfer(NamedTuple):
    """The transfer of a pod's usage between two nodes. An empty `source` or `destination` means no node."""

    pod: Pod
    source: str
    destination: str


@dataclass(slots=True)
class ActiveMove:
    """A move whose old pod has been detached or evicted, and that has not ended."""

    move: Move
    destination: str
    """The replacement's predicted node or, once it is scheduled, its actual node."""
    is_evicted: bool = False
    is_available: bool = False


@dataclass(slots=True)
class WorkloadRecord:
    """The moves of one workload in this pass."""

    counts_by_source: dict[str, int] = field(default_factory=dict)
    """The number of its pods that the pass has moved from each node."""
    net_departures: dict[str, int] = field(default_factory=dict)
    """For each node, the number of its pods moved from the node minus the number moved to it."""
    moved_count: int = 0
    """How many of its running pods the pass has moved."""
    active_count: int = 0
    in_flight_count: int = 0
    """How many of its replacements are not yet available."""
    has_ready_replacement: bool = False
    """Whether one of its moves has succeeded, which shows that its replacements can run."""
    retry_count: int = 0
    """The number of its moves that were cancelled for a possibly transient reason."""
    hold: Hold | None = None
    """The hold that prevents its further moves in this pass."""
    has_scaled_up: bool = False
    """Its HorizontalPodAutoscaler raised its replica count during a surge."""
    needs_evict_first: bool = False
    """A surge's replacement did not become ready while the old pod ran."""


_EMPTY_WORKLOAD_RECORD = WorkloadRecord()


@dataclass(slots=True)
class UnfinishedRelief:
    """The pass state that becomes `History.unfinished_relief`."""

    keys: set[str] = field(default_factory=set)


class PassRecord:
    """The counts and holds that a pass has accumulated. Callers read it, and update it through `apply_event`."""

    def __init__(self) -> None:
        self.wave = 1
        self.move_count = 0
        """The number of moves that count towards the limits: completed or in progress."""
        self.by_node: Counter[str] = Counter()
        self.by_namespace: Counter[str] = Counter()
        self.by_strategy: defaultdict[int, Counter[str]] = defaultdict(Counter)
        """For each strategy index, the number of pods moved from each node."""
        self.in_flight_count = 0
        """The number of moves whose replacement is not yet available."""
        self.success_count = 0
        self.generation = 0
        """A counter that is incremented whenever a move releases something that another move may be waiting for."""
        self.usage_transfers: list[UsageTransfer] = []
        """An append-only log, so that a reader can resume from its last index."""
        self.departing_uids: set[str] = set()
        """The UIDs of the pods that are being moved, have been moved, or were found to be deleted."""
        self.arrived_uids: set[str] = set()
        """The UIDs of the pods that arrived in this pass, which it does not move again."""
        self.deferred: dict[str, ActiveMove] = {}
        """The moves whose replacement will be created when the old pod has terminated, by that pod's UID."""
        self.pending_evictions: list[Move] = []
        """The moves that have evicted a pod whose replacement stays Pending."""
        self.namespace_holds: dict[str, Hold] = {}
        self.detach_refusals: dict[str, str] = {}
        """The API server's error message for a rejected detachment, by namespace."""
        self.packing_evidence: int | None = None
        """`History.packing_evidence` including this pass's placements, or None until one of them is conclusive."""
        self._states: dict[tuple[type, Hashable], Any] = {}
        self._workloads: defaultdict[str, WorkloadRecord] = defaultdict(WorkloadRecord)
        self._active: dict[str, dict[str, ActiveMove]] = {}

    def get_state(self, state_type: type[StateT], key: Hashable = None) -> StateT:
        """Returns the pass's instance of the dataclass `state_type` for `key`, created with its defaults if absent.

        The planner and the strategies store in it the decisions that they can't derive from a snapshot.
        """
        if (state_type, key) not in self._states:
            self._states[state_type, key] = state_type()
        state: StateT = self._states[state_type, key]
        return state

    def replace_state(self, state: object, key: Hashable = None) -> None:
        """Makes `state` the pass's instance of its type for `key`. Only a planner that is built afterwards uses it."""
        self._states[type(state), key] = state

    def get_workload_record(self, workload: str) -> WorkloadRecord:
        return self._workloads.get(workload, _EMPTY_WORKLOAD_RECORD)

    def list_active_moves(self, namespace: str) -> list[ActiveMove]:
        """Returns the moves in progress in `namespace`, the oldest first."""
        return list(self._active.get(namespace, {}).values())

    def iter_active_moves(self) -> Iterator[ActiveMove]:
        for moves in self._active.values():
            yield from moves.values()

    def list_detached_pods(self, namespace: str) -> list[Pod]:
        surges = (
            active_move
            for active_move in self.list_active_moves(namespace)
            if active_move.move.method.starts_replacement_first
        )
        return [active_move.move.pod for active_move in surges if not active_move.is_evicted]

    def apply_event(self, event: Event) -> None:
        match event:
            case events.PodDetached(move):
                self._begin_move(move)
            case events.PodEvicted(move):
                (self._find_active_move(move) or self._begin_move(move)).is_evicted = True
                if move.leaves_pending and move not in self.pending_evictions:
                    self.pending_evictions.append(move)
            case events.MoveEnded():
                self._end_move(event)
            case events.PodArrived(uid):
                self.arrived_uids.add(uid)
            case events.ReplacementScheduled(move, node) if active_move := self._find_active_move(move):
                self._set_destination(active_move, node)
            case events.ReplacementDeferred(move) if active_move := self._find_active_move(move):
                self.deferred[move.pod.uid] = active_move
                self.arrived_uids.add(move.build_placeholder_pod(move.destination).uid)
                self._set_destination(active_move, move.destination)
            case events.ReplacementDue(move):
                self.deferred.pop(move.pod.uid, None)
                self.generation += 1
            case events.ReplacementAvailable(move) if active_move := self._find_active_move(move):
                self._mark_available(active_move)
                self.success_count += 1
                self.generation += 1
            case events.WorkloadScaledUp(move):
                self._workloads[move.workload].has_scaled_up = True
            case events.WorkloadBecameUnavailable(move):
                self._workloads[move.workload].hold = _build_backoff_hold("it lost its last ready pod")
            case events.ScoringObserved(evidence):
                self.packing_evidence = evidence

    @contextmanager
    def assume_move(self, move: Move) -> Iterator[None]:
        """Counts `move` as in progress until the block exits."""
        active_move = self._begin_move(move)
        try:
            yield
        finally:
            self._remove_active_move(active_move)
            self._revert_counts(active_move)

    @contextmanager
    def assume_destination(self, move: Move, node: str) -> Iterator[None]:
        """Sets the destination of `move`, which must be in progress, to `node` until the block exits."""
        active_move = self._active[move.pod.namespace][move.pod.uid]
        expected = active_move.destination
        self._set_destination(active_move, node)
        try:
            yield
        finally:
            self._set_destination(active_move, expected)

    def transfer_usage(self, pod: Pod, destination: str) -> None:
        """Records, for a what-if, that `pod` was rescheduled on `destination` without a move."""
        self.usage_transfers.append(UsageTransfer(pod, pod.node, destination))
        self.arrived_uids.add(pod.uid)

    def _find_active_move(self, move: Move) -> ActiveMove | None:
        return self._active.get(move.pod.namespace, {}).get(move.pod.uid)

    def _begin_move(self, move: Move) -> ActiveMove:
        active_move = self._active.setdefault(move.pod.namespace, {})[move.pod.uid] = ActiveMove(move, move.destination)
        workload = self._workloads[move.workload]
        workload.active_count += move.pod.is_live
        workload.in_flight_count += move.pod.is_live
        self.in_flight_count += 1
        self.departing_uids.add(move.pod.uid)
        self._update_counts(move, 1)
        self._record_transfer(move, move.pod.node, active_move.destination)
        return active_move

    def _set_destination(self, active_move: ActiveMove, node: str) -> None:
        if node != active_move.destination:
            self._record_transfer(active_move.move, active_move.destination, node)
            active_move.destination = node

    def _mark_available(self, active_move: ActiveMove) -> None:
        if not active_move.is_available:
            active_move.is_available = True
            self._workloads[active_move.move.workload].in_flight_count -= active_move.move.pod.is_live
            self.in_flight_count -= 1

    def _remove_active_move(self, active_move: ActiveMove) -> None:
        pod = active_move.move.pod
        self._mark_available(active_move)
        self._workloads[active_move.move.workload].active_count -= pod.is_live
        self.deferred.pop(pod.uid, None)
        del self._active[pod.namespace][pod.uid]
        if not self._active[pod.namespace]:
            del self._active[pod.namespace]

    def _revert_counts(self, active_move: ActiveMove) -> None:
        """Subtracts `active_move` from the counts, because its pod remains on the source node."""
        self.departing_uids.discard(active_move.move.pod.uid)
        self._update_counts(active_move.move, -1)
        self._record_transfer(active_move.move, active_move.destination, active_move.move.pod.node)

    def _end_move(self, event: events.MoveEnded) -> None:
        move, result, workload = event.move, event.result, self._workloads[event.move.workload]
        self.generation += 1
        if active_move := self._find_active_move(move):
            self.wave = max(self.wave, move.wave + 1)
            self.success_count += result is MoveResult.SUCCEEDED and not active_move.is_available
            self._remove_active_move(active_move)
            if not active_move.is_evicted:
                self._revert_counts(active_move)
        elif result is MoveResult.POD_DELETED:
            # The watch cache may still contain the pod, which would then be planned again until it is removed.
            self.departing_uids.add(move.pod.uid)
        if result is MoveResult.SUCCEEDED:
            workload.has_ready_replacement |= move.pod.is_live
        else:
            self._record_failure(event, workload)

    def _record_failure(self, event: events.MoveEnded, workload: WorkloadRecord) -> None:
        result, namespace = event.result, event.move.pod.namespace
        if result.is_workload_failure:
            workload.hold = _build_backoff_hold(event.detail)
        elif result in _NON_RETRYABLE_RESULTS:
            workload.hold = Hold(_NON_RETRYABLE_RESULTS[result], event.detail)
        elif result is MoveResult.NEEDS_EVICT_FIRST:
            workload.needs_evict_first = True
        elif result in _RETRYABLE_RESULTS and event.counts_as_attempt:
            workload.retry_count += 1
            if workload.retry_count >= _MAX_ATTEMPTS:
                detail = f"{_MAX_ATTEMPTS} moves of its workload were cancelled, the last because {event.detail}"
                workload.hold = Hold(_RETRYABLE_RESULTS[result], f"{detail}; run again")
        if result is MoveResult.REPLACEMENT_REFUSED:
            detail = f"a replacement in its namespace was not created: {event.detail}"
            self.namespace_holds[namespace] = Hold(HoldReason.BACKING_OFF, detail)
        elif result is MoveResult.DETACH_REFUSED:
            self.detach_refusals[namespace] = event.detail
        elif result is MoveResult.EVICTION_DELEGATED:
            self._update_counts(event.move, 1)

    def _record_transfer(self, move: Move, source: str, destination: str) -> None:
        if move.pod.is_live:
            self.usage_transfers.append(UsageTransfer(move.pod, source, destination))
            departures = self._workloads[move.workload].net_departures
            departures[source] = departures.get(source, 0) + 1
            departures[destination] = departures.get(destination, 0) - 1

    def _update_counts(self, move: Move, delta: int) -> None:
        pod, workload = move.pod, self._workloads[move.workload]
        self.move_count += delta
        self.by_node[pod.node] += delta
        self.by_namespace[pod.namespace] += delta
        self.by_strategy[move.strategy_index][pod.node] += delta
        workload.counts_by_source[pod.node] = workload.counts_by_source.get(pod.node, 0) + delta
        workload.moved_count += delta * pod.is_live


def _build_backoff_hold(reason: str) -> Hold:
    return Hold(HoldReason.BACKING_OFF, f"a move of its workload failed: {reason}")
