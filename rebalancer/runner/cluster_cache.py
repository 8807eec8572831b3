"""The cluster, listed once and then kept up to date by watches, for one live pass or for all of a service's passes."""

import gc
import logging
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Self

from rebalancer.cluster.autoscalers import runs_cluster_autoscaler
from rebalancer.cluster.snapshot import Snapshot
from rebalancer.kube.reading import ListMode, has_cluster_autoscaler, has_unlisted_kinds, read_snapshot
from rebalancer.kube.transport.api import Api
from rebalancer.kube.transport.errors import KubeError
from rebalancer.kube.watch_cache import StaleSnapshotError, WatchCache
from rebalancer.scheduler.placement import Placement

_IDLE_POLL_SECONDS = 0.5
# A placement retains data about every pod that it has held, so it is rebuilt once this fraction has changed.
_MAX_CHURN_RATIO, _MIN_CHURN_COUNT = 0.25, 1000

log = logging.getLogger(__name__)


class ClusterCache:
    """Holds the watch cache and the scheduler model's placement, so that a later pass can reuse them."""

    def __init__(self, api: Api) -> None:
        self.api = api
        self._watch_cache: WatchCache | None = None
        self._watches = ExitStack()
        self._notes: list[str] = []
        self._has_listed = False
        self._placement: Placement | None = None
        self._placement_generation = self._churn_count = 0
        self._lock, self._closed = threading.Lock(), threading.Event()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        with self._lock:
            self.invalidate()

    def invalidate(self) -> None:
        """Stops the watches, so that the next pass lists the cluster again."""
        self._watches.close()
        self._watch_cache = self._placement = None

    @property
    def watch_cache(self) -> WatchCache:
        if not self._watch_cache:
            raise KubeError("the cluster is not being watched")
        return self._watch_cache

    def get_snapshot(self, consistent: bool = True) -> Snapshot:
        """Returns the `Snapshot`. Lists the cluster again only if the watches are not running or are disconnected.

        If `consistent` is false, the caller must call `WatchCache.verify_snapshot` before it changes the cluster.
        """
        if cache := self._get_synced_cache():
            if consistent:
                with suppress(StaleSnapshotError):
                    cache.verify_snapshot()
            snapshot = cache.snapshot
            snapshot.notes, snapshot.usage = [], {}
            snapshot.has_cluster_autoscaler = has_cluster_autoscaler(self.api, snapshot) or runs_cluster_autoscaler(
                snapshot
            )
            snapshot.notes = list(dict.fromkeys([*self._notes, *snapshot.notes]))
        else:
            self.invalidate()
            if self._has_listed:
                # The closed watches' queue and the tracebacks of failed requests form cycles with the last snapshot.
                gc.collect()
            self._has_listed = True
            snapshot, versions = read_snapshot(self.api, ListMode.CONSISTENT if consistent else ListMode.PROBED)
            self._notes = list(snapshot.notes)
            cache = self._watch_cache = self._watches.enter_context(WatchCache(self.api, snapshot, versions))
        cache.clear_change_flags()
        return snapshot

    def _get_synced_cache(self) -> WatchCache | None:
        """Returns the `WatchCache` if it is equivalent to a new list, or else None."""
        cache = self._poll_watches()
        if not cache or not cache.is_current or cache.snapshot.minor_version != self.api.minor_version:
            return None
        return None if has_unlisted_kinds(self.api, cache.kinds) else cache

    def _poll_watches(self) -> WatchCache | None:
        """Applies the changes that the watches have received.

        Returns the `WatchCache`, or None if they are not running.
        """
        try:
            if cache := self._watch_cache:
                cache.poll_changes()
                # While a watch relists, the factory holds data for pods that are not yet in the snapshot.
                if cache.is_current:
                    cache.snapshot.pod_factory.prune_unused(cache.snapshot.pods.values())
        except KubeError as error:
            log.warning("%s; the next pass will list the cluster again", error)
            self.invalidate()
        return self._watch_cache

    def get_placement(self, snapshot: Snapshot) -> Placement:
        """Returns the `Placement` of `snapshot`, which must be the last result of `get_snapshot`.

        If only pods have changed, the previous pass's placement is updated and not rebuilt.
        """
        generation, placement = self._watch_cache.generation if self._watch_cache else -1, self._placement
        if placement and generation == self._placement_generation:
            self._churn_count += placement.sync_with_snapshot()
            if self._churn_count <= max(_MIN_CHURN_COUNT, _MAX_CHURN_RATIO * len(snapshot.pods)):
                return placement
        self._placement = placement = None  # Frees the old placement first, since two would double the peak memory.
        self._placement, self._placement_generation, self._churn_count = Placement(snapshot), generation, 0
        return self._placement

    def start_background_sync(self) -> None:
        """Starts a thread that applies watch events while no pass is running, so that they do not accumulate."""

        def run_sync_loop() -> None:
            while not self._closed.wait(_IDLE_POLL_SECONDS):
                with self._lock:
                    self._poll_watches()

        threading.Thread(target=run_sync_loop, name="between-passes", daemon=True).start()

    @contextmanager
    def acquire_lock(self) -> Iterator[Self]:
        """Prevents the background thread from changing the snapshot while a pass uses it."""
        with self._lock:
            yield self
