"""Separates pods that violate a required anti-affinity. The scheduler's own filter ensures a valid destination."""

from collections.abc import Iterator
from typing import Any

from rebalancer.cluster.pod import Pod, PodClass
from rebalancer.policy import arguments
from rebalancer.report.text import pluralize
from rebalancer.scheduler.arrays import FloatArray
from rebalancer.scheduler.plugins.inter_pod_affinity import PodAffinity
from rebalancer.strategies.framework.base import get_tie_breakers
from rebalancer.strategies.framework.per_pod import PerPodStrategy
from rebalancer.strategies.framework.severity import VIOLATED_AFFINITY


class RemovePodsViolatingInterPodAntiAffinity(PerPodStrategy[arguments.RemovePodsViolatingInterPodAntiAffinity]):
    """Selects each pod that shares a topology domain with a pod that its anti-affinity excludes."""

    severity = VIOLATED_AFFINITY
    violation_summary = "found in violation of a required podAntiAffinity"

    def _count_conflicts(self, pod_class: PodClass) -> FloatArray:
        return PodAffinity(self.cluster.placement, pod_class).count_conflicting_pods()

    def list_candidates(self) -> Iterator[Pod]:
        cluster = self.cluster
        for workload in cluster.workloads.list_workloads():
            for pod_class in workload.pod_class_counts:
                if pod_class.spec.affinity.pod_anti_affinity.required:
                    conflict_counts = self._count_conflicts(pod_class)
                    pods = cluster.placement.pod_counts.get_pods(pod_class).values()
                    yield from (
                        pod
                        for pod in pods
                        if pod.is_live and cluster.is_on_source(pod) and conflict_counts[cluster.nodes.index[pod.node]]
                    )

    def get_sort_key(self, pod: Pod) -> Any:
        """Returns the sort key of `pod`.

        Within a priority the pod with the most conflicts is first, since moving it may resolve them all.
        """
        return (
            pod.pod_class.spec.priority,
            -self._count_conflicts(pod.pod_class)[self.cluster.nodes.index[pod.node]],
            get_tie_breakers(pod),
            pod.key,
        )

    def is_order_significant(self) -> bool:
        return True

    def describe_violation(self, pod: Pod) -> str | None:
        conflict_count = int(self._count_conflicts(pod.pod_class)[self.cluster.nodes.index[pod.node]])
        if not conflict_count:
            return None
        return (
            f"its required podAntiAffinity matches {pluralize(conflict_count, 'pod')}"
            f" in the topology domain of {pod.node}"
        )
