"""Builds the `History` for later passes from a pass's events. The current pass keeps using its initial history."""

from msgspec.structs import replace

from rebalancer.cluster.history import History, UsageAdjustment, build_namespace_key
from rebalancer.cluster.pod import Pod
from rebalancer.cluster.snapshot import Snapshot
from rebalancer.moves import events
from rebalancer.moves.events import Event, MoveResult
from rebalancer.moves.record import PassRecord, UnfinishedRelief
from rebalancer.policy.schema import Moves


class HistoryBuilder:
    """Collects the moves, backoffs and evidence about scoring that are saved for later passes."""

    def __init__(self, snapshot: Snapshot, settings: Moves, is_drain: bool) -> None:
        initial = snapshot.history
        self._snapshot, self._settings, self._is_drain = snapshot, settings, is_drain
        self._history = replace(
            initial,
            last_moved_at=dict(initial.last_moved_at),
            backoffs=dict(initial.backoffs),
            usage_adjustments=[*initial.usage_adjustments],
        )
        self._history.autoscaled_at = dict(initial.autoscaled_at)
        self._backed_off_keys: set[str] = set()

    def build_history(self) -> History:
        return self._history.prune_expired(self._snapshot.now, self._settings.rest, self._settings.backoff)

    def record_unfinished_relief(self, record: PassRecord) -> None:
        """Replaces `History.unfinished_relief` with the entries in `record`, whose pass has ended."""
        if not self._is_drain:
            self._history.unfinished_relief = sorted(record.get_state(UnfinishedRelief).keys)

    def handle_event(self, event: Event) -> None:
        match event:
            # A drain starts no cooldown, so that the same pods can move back to the node.
            case events.PodEvicted(move) if move.pod.is_live and not self._is_drain:
                self._history.last_moved_at[move.workload] = int(self._snapshot.now)
            case events.MoveEnded():
                self._handle_move_ended(event)
            case events.WorkloadScaledUp(move):
                self._history.autoscaled_at[move.workload] = int(self._snapshot.now)
            case events.WorkloadBecameUnavailable(move):
                self._record_backoff(move.workload, "it lost its last ready pod")
            case events.ScoringObserved(evidence):
                self._history.packing_evidence = evidence

    def _handle_move_ended(self, event: events.MoveEnded) -> None:
        move, namespace = event.move, build_namespace_key(event.move.pod.namespace)
        if event.replacement:
            self._record_usage_adjustment(move.pod, event.replacement)
        if event.result is MoveResult.REPLACEMENT_REFUSED:
            self._record_backoff(namespace, event.detail)
        if event.result.is_workload_failure:
            self._record_backoff(move.workload, event.detail)
        elif event.result is MoveResult.SUCCEEDED and move.pod.is_live:
            for key in {move.workload, namespace} - self._backed_off_keys:
                self._history.backoffs.pop(key, None)

    def _record_backoff(self, key: str, reason: str) -> None:
        if key not in self._backed_off_keys:
            self._backed_off_keys.add(key)
            # Restore the failure count, which a successful move earlier in this pass may have reset.
            if previous := self._snapshot.history.backoffs.get(key):
                self._history.backoffs[key] = previous
            self._history.record_backoff(key, self._snapshot.now, reason)

    def _record_usage_adjustment(self, old_pod: Pod, replacement: Pod) -> None:
        if any(usage.nodes for usage in self._snapshot.usage.values()):
            pod_usage = self._snapshot.get_resource_usage().pods.get(old_pod.key, {})
            self._history.usage_adjustments.append(
                UsageAdjustment(int(self._snapshot.now), replacement.key, old_pod.node, replacement.node, pod_usage)
            )
