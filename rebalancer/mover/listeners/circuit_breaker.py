"""Counts the failures in a pass, and trips when the pass must start no further move."""

from rebalancer.moves import events
from rebalancer.moves.events import Event, MoveResult

_MAX_FAILURES = 3
_NO_REPLACEMENT_RESULTS = (
    MoveResult.REPLACEMENT_FAILED,
    MoveResult.REPLACEMENT_REFUSED,
    MoveResult.SCHEDULER_UNRESPONSIVE,
)


class CircuitBreaker:
    """Listens to a pass's events, and counts the failed moves and the ready pods that were lost."""

    def __init__(self) -> None:
        self._failure_count = 0
        self.capacity_loss_reason: str | None = None
        """Set once a ready pod has been lost. The pass then counts as failed."""
        self.trip_reason: str | None = None
        """Set once the breaker has tripped. No further move may start."""

    def handle_event(self, event: Event) -> None:
        match event:
            case events.WorkloadBecameUnavailable(move):
                self._record_capacity_loss(f"{move.workload} lost its last ready pod after {move.pod.name} was moved")
                self._record_failure(move.pod.key, "its workload lost its last ready pod")
            case events.MoveEnded(move, result, detail):
                # Replacing a pod that was already unready loses no capacity, even if the replacement fails.
                if result in _NO_REPLACEMENT_RESULTS and not move.method.starts_replacement_first and move.pod.is_ready:
                    self._record_capacity_loss(f"{move.pod.key} was evicted, and {detail}")
                if result.is_workload_failure and move.pod.is_ready:
                    self._record_failure(move.pod.key, detail)
                if result is MoveResult.SCHEDULER_UNRESPONSIVE:
                    self.trip_reason = "no scheduler attempted to schedule a replacement; check that it is running"

    def _record_capacity_loss(self, reason: str) -> None:
        self.capacity_loss_reason = self.capacity_loss_reason or reason

    def _record_failure(self, pod_key: str, reason: str) -> None:
        self._failure_count += 1
        if self._failure_count >= _MAX_FAILURES:
            self.trip_reason = f"{self._failure_count} moves failed or bounced; the last was {pod_key}: {reason}"
