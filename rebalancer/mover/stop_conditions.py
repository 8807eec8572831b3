"""The conditions that end a live pass early, or suspend its writes."""

import threading
from collections.abc import Callable
from dataclasses import dataclass

from rebalancer.kube.lease import Lease
from rebalancer.kube.watch_cache import WatchCache
from rebalancer.mover.methods.protocol import MoveTimeouts
from rebalancer.report.schema.result import Ending


class PassAbortedError(Exception):
    """Ends the pass before it is complete."""

    def __init__(self, ending: Ending, detail: str = "") -> None:
        self.ending, self.detail = ending, detail


@dataclass(frozen=True)
class StopConditions:
    """Ends a pass on its deadline, a signal, the loss of the Lease, or one of the policy's `brakes`."""

    deadline: float
    """The time by which the pass must end, on the pass's `Clock`."""
    timeouts: MoveTimeouts
    stop_event: threading.Event
    lease: Lease
    checkpoint: Callable[[], str | None]
    """Called before each wave, and every few seconds. Returns the reason to suspend the pass, or None."""

    def can_write(self, cache: WatchCache) -> bool:
        """Returns whether the Lease is held, `cache` is current, and no signal has been received."""
        return self.lease.is_held and cache.is_current and not self.stop_event.is_set()

    def raise_if_stopped(self, cache: WatchCache, now: float) -> None:
        """Raises `PassAbortedError` after a signal, after the loss of the Lease, or if `now` is past `deadline`."""
        if self.stop_event.is_set():
            raise PassAbortedError("interrupted")
        if self.lease.new_holder:
            raise PassAbortedError("failed", f"{self.lease.new_holder} took over the Lease")
        if self.lease.has_renewal_timed_out:
            raise PassAbortedError("failed", "the Lease could not be renewed; see the log for the error")
        if now > self.deadline:
            if self.lease.is_held and not cache.is_disconnected:
                raise PassAbortedError("timeout")
            raise PassAbortedError("failed", "--timeout expired while the API server was unreachable")
