"""Waits until the workloads whose pods a rolling drain left Pending are available again."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Mapping

from rebalancer.cluster.api.core import Node
from rebalancer.cluster.api.workloads import (
    Deployment,
    PodDisruptionBudget,
    ReplicaSet,
    ReplicationController,
    Rollout,
    StatefulSet,
)
from rebalancer.cluster.durations import format_duration
from rebalancer.cluster.snapshot import Snapshot
from rebalancer.cluster.workloads import WorkloadIndex
from rebalancer.errors import RebalancerError
from rebalancer.kube.transport.api import Api
from rebalancer.planner.eligibility.disruption_budgets import DisruptionBudgetIndex
from rebalancer.report.text import format_truncated_list
from rebalancer.runner.cluster_cache import ClusterCache
from rebalancer.runner.options import PassOptions
from rebalancer.scheduler.nodes import is_ready

_ScalableWorkload = Deployment | ReplicaSet | ReplicationController | Rollout | StatefulSet
_SCALABLE_KINDS: dict[str, type[_ScalableWorkload]] = {
    kind.__name__: kind for kind in (Deployment, ReplicaSet, ReplicationController, Rollout, StatefulSet)
}
_POLL_SECONDS = 0.25
_MAX_LISTED_WORKLOADS = 5

log = logging.getLogger(__name__)


def wait_for_workloads(
    api: Api, ready_counts: Mapping[str, int], options: PassOptions, stop_event: threading.Event
) -> None:
    """Waits until each workload has had its `ready_counts` available pods for `options.min_ready` seconds.

    Raises `RebalancerError` after `options.timeout` seconds, or when `stop_event` is set.
    """
    log.info("Waiting for %s to be ready again", format_truncated_list(sorted(ready_counts), _MAX_LISTED_WORKLOADS))
    deadline, recovered_at = time.monotonic() + options.timeout, None
    with ClusterCache(api) as cluster_cache:
        snapshot = cluster_cache.get_snapshot()
        while True:
            cluster_cache.watch_cache.poll_changes()
            now, deficits = time.monotonic(), list_deficits(snapshot, ready_counts)
            recovered_at = None if deficits else recovered_at or now
            if recovered_at and now - recovered_at >= options.min_ready:
                return
            if deficits and now > deadline:
                raise RebalancerError(
                    f"after {format_duration(options.timeout)} (--timeout),"
                    f" {format_truncated_list(deficits, _MAX_LISTED_WORKLOADS)}; no other node was drained"
                )
            if stop_event.wait(_POLL_SECONDS):
                raise RebalancerError("stopped while waiting for the Pending pods to be ready again")


def list_deficits(snapshot: Snapshot, ready_counts: Mapping[str, int]) -> list[str]:
    """Describes each workload that has fewer available pods than `ready_counts`, and each PDB with a stale status.

    `ready_counts` is keyed by `namespace/Kind/name`. A workload that was scaled down or deleted needs fewer pods.
    """
    ready_nodes = frozenset(node.metadata.name for node in snapshot.list_objects(Node) if is_ready(node))
    workloads, budgets = WorkloadIndex(snapshot, ready_nodes), DisruptionBudgetIndex(snapshot)
    namespaces = {key.partition("/")[0] for key in ready_counts}
    pods = [pod for pod in snapshot.pods.values() if pod.namespace in namespaces and workloads.is_available(pod)]
    awaited_pods = [pod for pod in pods if workloads.get_workload(pod).key in ready_counts]
    available_counts = Counter(workloads.get_workload(pod).key for pod in awaited_pods)
    deficits = [
        f"{key} has {available_counts[key]} of {expected_count} pods available"
        for key, ready_count in sorted(ready_counts.items())
        if available_counts[key] < (expected_count := _get_expected_count(snapshot, key, ready_count))
    ]
    # The next node's plan reads the statuses of the PDBs.
    healthy_counts = Counter(_get_key(budget) for pod in pods for budget in budgets.find_budgets(pod.pod_class))
    stale_keys = {
        _get_key(budget)
        for pod in awaited_pods
        for budget in budgets.find_budgets(pod.pod_class)
        if budget.status.current_healthy < healthy_counts[_get_key(budget)] and not budget.status.sync_failure
    }
    return deficits + [f"the PodDisruptionBudget {key} does not count all its ready pods" for key in sorted(stale_keys)]


def _get_key(budget: PodDisruptionBudget) -> str:
    return f"{budget.metadata.namespace}/{budget.metadata.name}"


def _get_expected_count(snapshot: Snapshot, key: str, ready_count: int) -> int:
    namespace, kind_name, name = key.split("/", 2)
    kind = _SCALABLE_KINDS.get(kind_name)
    if not kind or kind in snapshot.missing_kinds:
        return ready_count
    workload: _ScalableWorkload | None = snapshot.get_object(kind, name, namespace)
    return min(ready_count, workload.spec.replicas) if workload else 0
