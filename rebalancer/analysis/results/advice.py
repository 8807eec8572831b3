"""Recommends permanent fixes that no move can make: requests that match usage, and PodDisruptionBudgets that allow a
disruption.
"""

from collections.abc import Iterator

from rebalancer.cluster.api.workloads import PodDisruptionBudget
from rebalancer.cluster.quantities import CPU, MEMORY, MIB, format_amount
from rebalancer.report.schema.result import Advice
from rebalancer.strategies.framework.cluster_state import ClusterState

_MAX_ADVICE_PER_KIND = 20
_HEADROOM_FACTOR = 1.15
# A request is too low if usage is at least twice the request, and exceeds it by at least this amount.
_MIN_EXCESS = {CPU: 100, MEMORY: 128 * MIB}


def build_advice(cluster: ClusterState) -> list[Advice]:
    """Returns the `_MAX_ADVICE_PER_KIND` most important entries of each kind of advice for `cluster`."""
    kinds = (_find_low_requests(cluster), _find_missing_requests(cluster), _find_blocking_pdbs(cluster))
    ranked = (sorted(entries, key=lambda pair: (-pair[0], pair[1].namespace, pair[1].subject)) for entries in kinds)
    return [entry for entries in ranked for _, entry in entries[:_MAX_ADVICE_PER_KIND]]


def _find_low_requests(cluster: ClusterState) -> Iterator[tuple[float, Advice]]:
    usage = cluster.snapshot.get_resource_usage().pods
    for workload in cluster.workloads.list_workloads() if usage else ():
        pods = workload.pods.values()
        samples = [(pod.pod_class.resources.requests, sample) for pod in pods if (sample := usage.get(pod.key))]
        for resource, min_excess in _MIN_EXCESS.items() if samples else ():
            used, requested = max((used.get(resource, 0), requests.get(resource, 0)) for requests, used in samples)
            if used >= max(2 * requested, requested + min_excess):
                detail = (
                    f"a pod uses {format_amount(resource, used)} of {resource} and requests"
                    f" {format_amount(resource, requested)}; request {format_amount(resource, used * _HEADROOM_FACTOR)}"
                )
                weight = (used - requested) * len(samples) / min_excess
                yield weight, Advice("low-request", workload.namespace, workload.display_name, detail)


def _find_missing_requests(cluster: ClusterState) -> Iterator[tuple[float, Advice]]:
    for workload in cluster.workloads.list_workloads():
        pod_class = next(iter(workload.pod_class_counts), None)
        if pod_class and CPU not in pod_class.resources.requests and MEMORY not in pod_class.resources.requests:
            detail = "its pods request no cpu or memory, so the scheduler reserves none; set resources.requests"
            yield len(workload.pods), Advice("no-request", workload.namespace, workload.display_name, detail)


def _find_blocking_pdbs(cluster: ClusterState) -> Iterator[tuple[float, Advice]]:
    for pdb in cluster.snapshot.list_objects(PodDisruptionBudget):
        status, metadata = pdb.status, pdb.metadata
        if status.desired_healthy >= status.expected_pods > 0:
            detail = (
                "it allows no disruption even when all its pods are healthy"
                f" (desiredHealthy={status.desired_healthy}, expectedPods={status.expected_pods});"
                " add a replica, or change minAvailable or maxUnavailable"
            )
            yield (
                status.expected_pods,
                Advice("frozen-budget", metadata.namespace, f"PodDisruptionBudget/{metadata.name}", detail),
            )
