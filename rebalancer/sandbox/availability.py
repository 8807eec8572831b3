"""Counts each app's ready pods, from every pod event that the sandbox's kubelet receives."""

from collections import Counter

from rebalancer.sandbox.api import Json
from rebalancer.sandbox.pods import get_app_name, is_ready


class AvailabilityTracker:
    """Counts each app's outages, independently of what a pass reports about itself."""

    def __init__(self) -> None:
        self.outages: Counter[str] = Counter()
        """The number of times that each app's ready pod count has dropped to zero."""
        self.max_unavailable: Counter[str] = Counter()
        """The largest deficit of ready pods per app, relative to its count at the last `reset_baseline`."""
        self._ready_counts: Counter[tuple[str, str]] = Counter()
        self._baseline_counts: Counter[tuple[str, str]] = Counter()

    def reset_baseline(self) -> None:
        """Clears the outage counts, and sets each app's baseline to its current number of ready pods."""
        self.outages, self.max_unavailable, self._baseline_counts = Counter(), Counter(), +self._ready_counts

    def record_change(self, before: Json | None, after: Json | None) -> None:
        """Updates the counts for a pod that changed from `before` to `after`.

        `after` is applied first, so that a pod that stays ready is never counted as unavailable.
        """
        for pod, delta in ((after, 1), (before, -1)):
            if pod is None or not is_ready(pod):
                continue
            app = get_app_name(pod)
            key = (pod["metadata"]["namespace"], app)
            self._ready_counts[key] += delta
            if delta > 0:
                continue
            if self._ready_counts[key] == 0:
                self.outages[app] += 1
            if (unavailable_count := self._baseline_counts[key] - self._ready_counts[key]) > self.max_unavailable[app]:
                self.max_unavailable[app] = unavailable_count
