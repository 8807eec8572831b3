"""The state that a service retains between passes: its API connection, its cluster cache, and its leader Lease."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from rebalancer.errors import LeaseHeldError
from rebalancer.kube.lease import Lease
from rebalancer.kube.transport.api import Api
from rebalancer.kube.transport.errors import ApiStatusError, describe_required_permission
from rebalancer.runner.cluster_cache import ClusterCache
from rebalancer.runner.connection import connect_to_cluster
from rebalancer.runner.settings import Settings


class ServiceSession:
    """Elects a leader among the service's replicas, and keeps the leader's watches open. A standby lists nothing.

    Leadership has a Lease of its own, so that the passes' Lease is free between passes for a drain or a manual run.
    """

    def __init__(self, settings: Settings, stop: threading.Event) -> None:
        self._settings, self._stop = settings, stop
        self._exit_stack = ExitStack()
        self._cluster_cache: ClusterCache | None = None
        self._leader_lease: Lease | None = None

    def close(self) -> None:
        self._exit_stack.close()
        self._cluster_cache = self._leader_lease = None

    @contextmanager
    def use_cluster_cache(self) -> Iterator[ClusterCache]:
        """Yields the `ClusterCache` for one pass.

        An error closes the session, so the next pass reconnects, in this replica or in a standby.
        """
        try:
            with self._get_cluster_cache().acquire_lock() as cluster_cache:
                yield cluster_cache
        except Exception as error:
            if not (isinstance(error, LeaseHeldError) and self._cluster_cache):
                self.close()
            raise

    def _get_cluster_cache(self) -> ClusterCache:
        if self._cluster_cache and not (self._leader_lease and self._leader_lease.new_holder):
            self._cluster_cache.api.fetch_server_version()
            return self._cluster_cache
        self.close()
        api = self._exit_stack.enter_context(connect_to_cluster(self._settings))
        if not self._settings.dry_run:
            self._acquire_leadership(api)
        self._cluster_cache = self._exit_stack.enter_context(ClusterCache(api))
        self._cluster_cache.start_background_sync()
        return self._cluster_cache

    def _acquire_leadership(self, api: Api) -> None:
        name = f"{self._settings.lease}-service"
        try:
            lease = Lease(api, name, round(self._settings.lease_duration), self._stop)
            self._leader_lease = self._exit_stack.enter_context(lease)
        except LeaseHeldError:
            raise LeaseHeldError(f"another replica holds the Lease {name}") from None
        except ApiStatusError as error:
            if error.code == 403:
                error.args = (f"{error}\n{describe_required_permission(f'get, create and update the Lease {name}')}",)
            raise
