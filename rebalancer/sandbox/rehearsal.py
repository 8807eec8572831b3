"""A sandbox that holds a copy of a snapshot.

The objects are written to etcd before the API server starts. So they keep their names, UIDs, ages and statuses, and
no controller sees a part of the cluster without the rest.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from msgspec.structs import replace

from rebalancer.cluster.api.core import Node
from rebalancer.cluster.history import History
from rebalancer.cluster.snapshot import Snapshot, parse_minor_version
from rebalancer.cluster.usage import METRICS_API
from rebalancer.errors import InputError
from rebalancer.policy.schema import Policy
from rebalancer.report.text import pluralize
from rebalancer.sandbox.api import wait_until
from rebalancer.sandbox.binaries import DEFAULT_VERSION
from rebalancer.sandbox.control_plane import CONTROLLERS, DISABLED_ADMISSION, ControlPlaneConfig
from rebalancer.sandbox.custom_resources import copy_custom_resources
from rebalancer.sandbox.session import Sandbox
from rebalancer.sandbox.stored_objects import build_stored_objects

MAX_NODES, MAX_PODS = 1000, 10_000
# A snapshot has no DaemonSets, Jobs or custom owners, so these controllers would delete the pods that those own.
_DISABLED_CONTROLLERS = ("daemonset", "garbagecollector", "job")
# Templates are rebuilt from pods that were admitted already, and lack fields that these admission plugins would check.
_SKIPPED_ADMISSION_PLUGINS = ("PodSecurity", "Priority", "RuntimeClass")
_STATUS_COLLECTION_PATHS = (
    "/apis/apps/v1/deployments",
    "/apis/apps/v1/statefulsets",
    "/apis/policy/v1/poddisruptionbudgets",
)
_QUIET_SECONDS, _STARTUP_TIMEOUT_SECONDS = 0.5, 600


class SnapshotCopy(NamedTuple):
    """A running sandbox that holds the copy of a snapshot."""

    sandbox: Sandbox
    history: History
    """The snapshot's history, with its times shifted as if it had been taken now."""
    notes: list[str]
    """How the copy differs from the original."""


def check_size(snapshot: Snapshot) -> None:
    node_count, pod_count = len(snapshot.list_objects(Node)), len(snapshot.pods)
    if node_count > MAX_NODES or pod_count > MAX_PODS:
        raise InputError(
            f"a rehearsal takes at most {MAX_NODES:,} nodes and {MAX_PODS:,} pods, and this snapshot has"
            f" {node_count:,} and {pod_count:,}; --dry-run has no such limit"
        )


@contextmanager
def run_snapshot_copy(snapshot: Snapshot, policy: Policy) -> Iterator[SnapshotCopy]:
    """Yields a reconciled sandbox with the objects of `snapshot` and the scheduler settings of `policy`."""
    snapshot_age_seconds = time.time() - snapshot.now
    config = ControlPlaneConfig(
        initial_objects=build_stored_objects(snapshot, policy, snapshot_age_seconds),
        before_controllers=lambda control_plane: copy_custom_resources(control_plane, snapshot),
        controllers=[name for name in CONTROLLERS if name not in _DISABLED_CONTROLLERS],
        disabled_admission=(*DISABLED_ADMISSION, *_SKIPPED_ADMISSION_PLUGINS),
        scheduler_names=list(dict.fromkeys(("default-scheduler", *policy.scheduler.names))),
        percentage_to_score=policy.scheduler.percentage_of_nodes_to_score,
    )
    history = History(
        {workload: moved_at + snapshot_age_seconds for workload, moved_at in snapshot.history.last_moved_at.items()},
        {
            workload: replace(backoff, timestamp=backoff.timestamp + snapshot_age_seconds)
            for workload, backoff in snapshot.history.backoffs.items()
        },
    )
    with Sandbox(scoring=policy.scheduler.scoring, config=config) as sandbox:
        if (usage := snapshot.usage.get(METRICS_API)) and usage.nodes:
            sandbox.metrics.recorded_usage = usage
            sandbox.metrics.register_api()
        _wait_for_controllers(sandbox)
        yield SnapshotCopy(sandbox, history, list(_iter_difference_notes(snapshot)))


def _wait_for_controllers(sandbox: Sandbox) -> None:
    """Waits until each workload and PDB in `sandbox` has a status, and the etcd revision has stopped changing."""

    def is_reconciled() -> bool:
        revision = sandbox.control_plane.store.get_revision()
        time.sleep(_QUIET_SECONDS)
        return revision == sandbox.control_plane.store.get_revision() and all(
            # If the owner of a PDB's pods is missing, the PDB gets a condition but no observedGeneration.
            "observedGeneration" in item["status"] or "conditions" in item["status"]
            for path in _STATUS_COLLECTION_PATHS
            for item in sandbox.api.list_items(path)
        )

    wait_until("the controllers to reconcile the snapshot", is_reconciled, _STARTUP_TIMEOUT_SECONDS)
    sandbox.wait_until_stable(quiet_seconds=0)


def _iter_difference_notes(snapshot: Snapshot) -> Iterator[str]:
    yield "No container or webhook ran: a rehearsal tests scheduling, not whether the applications start."
    if snapshot.minor_version != parse_minor_version(DEFAULT_VERSION):
        yield f"The sandbox runs Kubernetes {DEFAULT_VERSION}, and the snapshot is of 1.{snapshot.minor_version}."
    if terminating_count := sum(pod.is_terminating for pod in snapshot.pods.values()):
        yield f"The rehearsal omits {pluralize(terminating_count, 'terminating pod')}."
    if snapshot.usage.keys() - {METRICS_API}:
        yield "Prometheus is not replayed, so strategies that read it did nothing."
