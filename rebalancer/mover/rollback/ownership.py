"""Distinguishes the orphaned changes of a killed pass from changes that a pass with another Lease is still using.

Each patch of a pod or a node names the pass's Lease in its field manager, and the API server stores that name, with a
timestamp, in the object's managedFields.
"""

import threading
from contextlib import suppress
from datetime import datetime

from rebalancer.cluster.pod import Pod
from rebalancer.kube.lease import build_field_manager, is_being_renewed, parse_lease_name
from rebalancer.kube.nodes import read_node_metadata
from rebalancer.kube.pods import read_metadata
from rebalancer.kube.transport.api import Api, Json
from rebalancer.kube.transport.errors import KubeError


class LeaseOwnershipChecker:
    """Checks whether a detached pod or a steering taint belongs to a running pass that holds another Lease."""

    def __init__(self, api: Api, own_lease: str, max_pass_seconds: float, stop_event: threading.Event) -> None:
        """If the other Lease cannot be read, its pass counts as running for `max_pass_seconds` after its patch."""
        self._api, self._own_manager = api, build_field_manager(own_lease)
        self._max_pass_seconds, self._stop_event = max_pass_seconds, stop_event
        self._is_running: dict[str, bool] = {}
        self._conflicting_leases: set[str] = set()

    def is_pod_in_use(self, pod: Pod) -> bool:
        with suppress(KubeError):  # The rollback attempt will report the error.
            return self._is_in_use(read_metadata(self._api, pod) or {})
        return False

    def is_node_in_use(self, name: str) -> bool:
        with suppress(KubeError):
            return self._is_in_use(read_node_metadata(self._api, name))
        return False

    def build_notes(self) -> list[str]:
        return [
            f"A pass with the Lease {lease} seems to be running too, so its taints and detached pods were not rolled"
            f" back. Give every pass the same --lease. If that one has ended, run `rebalance cleanup --lease {lease}`."
            for lease in sorted(self._conflicting_leases)
        ]

    def _is_in_use(self, metadata: Json) -> bool:
        patches = [entry for entry in metadata.get("managedFields", []) if parse_lease_name(entry.get("manager", ""))]
        latest = max((entry for entry in patches if entry.get("time")), key=lambda entry: entry["time"], default=None)
        if latest is None or latest["manager"] == self._own_manager:
            return False
        lease = parse_lease_name(latest["manager"])
        try:
            if lease not in self._is_running:
                self._is_running[lease] = is_being_renewed(self._api, lease, self._stop_event)
            is_in_use = self._is_running[lease]
        except KubeError:
            is_in_use = (
                abs(self._api.get_server_time() - datetime.fromisoformat(latest["time"]).timestamp())
                < self._max_pass_seconds
            )
        if is_in_use:
            self._conflicting_leases.add(lease)
        return is_in_use
