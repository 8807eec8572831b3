"""The usage of nodes and pods: by requests, by the metrics API, or by a Prometheus query."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from rebalancer.cluster.pod import Pod, PodClass
from rebalancer.cluster.quantities import CPU, MEMORY, Amounts
from rebalancer.cluster.usage import QUERY_NODE_CAPACITY, QUERY_RESOURCE, Usage
from rebalancer.policy.arguments import LowNodeUtilization
from rebalancer.report.schema.result import Basis
from rebalancer.scheduler.arrays import FloatArray
from rebalancer.strategies.capacity.sample_corrections import (
    SampleCorrections,
    build_node_array,
    get_sample_corrections,
)
from rebalancer.strategies.framework.cluster_state import ClusterState

MAX_CPU_PERCENT = 90
"""The measured cpu utilization up to which a move may fill a node, under any policy."""


@dataclass(slots=True)
class UsageBaseline:
    """The pass state of a usage source: values by node name, from before the pass's moves changed the placement."""

    requested: dict[str, dict[str, float]] = field(default_factory=dict)
    """By resource. It substitutes for a node's missing sample."""
    usage_per_cpu_request: dict[str, float] = field(default_factory=dict)


class UsageSource:
    """Measures nodes and pods by their requests, excluding terminating pods. Subclasses override what they measure."""

    has_pod_usage: ClassVar[bool] = True
    """False if `get_pod_usage` is only an estimate, on which no sequence of moves from one node can be planned."""

    def __init__(self, cluster: ClusterState) -> None:
        self._nodes, self._placement = cluster.nodes, cluster.placement
        self.source_key = ""
        """The key of its samples in `Snapshot.usage`, or "" if it needs none."""
        self.has_metrics = cluster.nodes.all_nodes
        self.error = ""
        self.peak_source: UsageSource | None = None
        """If this source measures by the minimum of several samples, the same source by their maximum."""

    def get_basis(self, resource: str) -> Basis:
        return "requested"

    def get_capacity(self, resource: str) -> FloatArray:
        return self._nodes.allocatable[resource]

    def get_node_usage(self, resource: str) -> FloatArray:
        return self._placement.requested_without_terminating[resource]

    def get_pod_usage(self, pod: Pod, pod_class: PodClass) -> Amounts:
        """Returns the usage that `pod` adds to a node, as a pod of `pod_class`."""
        return pod_class.resources.requests

    def get_source_usage(self, resource: str, source: int, pod: Pod, pod_class: PodClass) -> float:
        """Returns the usage of the node `source` including `pod`, while the planner evaluates a move of `pod`."""
        return float(self.get_node_usage(resource)[source] + self.get_pod_usage(pod, pod_class).get(resource, 0))

    def group_by_usage(self, pods: Iterable[Pod]) -> list[tuple[Amounts, list[Pod]]]:
        """Groups the `pods` that have the same priority and the same usage."""
        groups: defaultdict[tuple[int, int], list[Pod]] = defaultdict(list)
        for pod in pods:
            groups[id(pod.pod_class.resources), pod.pod_class.spec.priority].append(pod)
        return [(group[0].pod_class.resources.requests, group) for group in groups.values()]

    def has_pod_metrics(self, pod: Pod) -> bool:
        return True

    def get_utilization(self, resource: str) -> FloatArray:
        """Returns each node's utilization of `resource` in percent, or NaN where the node lacks the resource or its
        usage is unknown.
        """
        capacity = self.get_capacity(resource)
        is_evaluated = (capacity > 0) & (self.has_metrics if self.get_basis(resource) == "measured" else True)
        percent: FloatArray = np.divide(
            self.get_node_usage(resource) * 100, capacity, np.full(len(capacity), np.nan), where=is_evaluated
        )
        return percent


class MeasuredUsage(UsageSource):
    """Measures by samples of nodes and pods, which are read once per pass. A moved pod's usage moves with it."""

    resources: ClassVar[tuple[str, ...]] = (CPU, MEMORY)
    has_machine_samples: ClassVar[bool] = True
    """Whether a node's sample includes its system and its terminating pods, which are then subtracted."""

    def __init__(
        self, cluster: ClusterState, source_key: str, baseline: UsageBaseline, fill_gaps: bool, sustained: bool = False
    ) -> None:
        """Reads the samples under `source_key`: their minimum if `sustained` is true, and otherwise their maximum.

        With `fill_gaps`, a node without a sample is measured by requests.
        """
        super().__init__(cluster)
        self.source_key, self._record, names = source_key, cluster.record, cluster.nodes.names
        self._usage = cluster.snapshot.usage.get(source_key, Usage(error_message="the snapshot has no measured usage"))
        if sustained and self._usage.sustained:
            self._usage, self.peak_source = self._usage.sustained, type(self)(cluster, source_key, baseline, fill_gaps)
        self._applied_transfer_count = 0
        self._corrections = (
            get_sample_corrections(cluster, self._usage) if self.has_machine_samples else SampleCorrections()
        )
        self._node_usage = {resource: self._read_node_usage(resource) for resource in self.resources}
        self.has_metrics = cluster.nodes.mask_names(self._usage.nodes)
        self.error = self._usage.error_message
        if fill_gaps:
            for resource, node_usage in self._node_usage.items():
                current = dict(zip(names, super().get_node_usage(resource).tolist(), strict=True))
                requested = baseline.requested[resource] = current | baseline.requested.get(resource, {})
                np.copyto(node_usage, [requested[name] for name in names], where=~self.has_metrics)
            self.has_metrics, self.error = cluster.nodes.all_nodes, ""

    def get_upper_bounds(self, resource: str) -> FloatArray:
        """Returns the maximum usage of `resource` on each node whose sample predates a move, and 0 for the others."""
        return self._subtract_system_usage(self._usage.upper_bounds, resource)

    def get_terminating_usage(self, resource: str) -> FloatArray:
        """Returns the usage of `resource` by each node's terminating pods, which `get_node_usage` excludes."""
        return build_node_array(self._nodes, self._corrections.terminating, resource)

    def _subtract_system_usage(self, samples: dict[str, Amounts], resource: str) -> FloatArray:
        system_usage = build_node_array(self._nodes, self._corrections.system, resource)
        return np.maximum(build_node_array(self._nodes, samples, resource) - system_usage, 0)

    def _read_node_usage(self, resource: str) -> FloatArray:
        node_usage = self._subtract_system_usage(self._usage.nodes, resource)
        return np.maximum(node_usage - self.get_terminating_usage(resource), 0)

    def get_source_usage(self, resource: str, source: int, pod: Pod, pod_class: PodClass) -> float:
        # Unlike its requests, a pod's measured usage stays on its node until its move starts.
        if resource in self.resources and pod.uid not in self._record.departing_uids:
            return float(self.get_node_usage(resource)[source])
        return super().get_source_usage(resource, source, pod, pod_class)

    def get_basis(self, resource: str) -> Basis:
        return "measured" if resource in self.resources else "requested"

    def get_node_usage(self, resource: str) -> FloatArray:
        transfers, index = self._record.usage_transfers, self._nodes.index
        for pod, source, destination in transfers[self._applied_transfer_count :]:
            pod_usage = self.get_pod_usage(pod, pod.pod_class)
            for name, sign in ((source, -1), (destination, 1)):
                for usage_resource, node_usage in self._node_usage.items() if name in index else ():
                    node_usage[index[name]] += sign * pod_usage.get(usage_resource, 0)
        self._applied_transfer_count = len(transfers)
        return self._node_usage[resource] if resource in self._node_usage else super().get_node_usage(resource)

    def get_pod_usage(self, pod: Pod, pod_class: PodClass) -> Amounts:
        return pod_class.resources.requests | self._usage.pods.get(pod.key, {})

    def group_by_usage(self, pods: Iterable[Pod]) -> list[tuple[Amounts, list[Pod]]]:
        return [(self.get_pod_usage(pod, pod.pod_class), [pod]) for pod in pods]

    def has_pod_metrics(self, pod: Pod) -> bool:
        return pod.key in self._usage.pods


class NodeQueryUsage(MeasuredUsage):
    """Measures by a Prometheus query, which returns one value per node.

    A pod's part of that value is estimated from its fraction of the node's CPU requests.
    """

    has_pod_usage = has_machine_samples = False
    resources = (QUERY_RESOURCE,)

    def __init__(
        self, cluster: ClusterState, source_key: str, baseline: UsageBaseline, fill_gaps: bool, sustained: bool = False
    ) -> None:
        """Ignores `fill_gaps`, since no pod requests the query's resource."""
        super().__init__(cluster, source_key, baseline, fill_gaps=False, sustained=sustained)
        if not baseline.usage_per_cpu_request:
            ratios = self._node_usage[QUERY_RESOURCE] / np.maximum(cluster.placement.scored_cpu, 1)
            baseline.usage_per_cpu_request = dict(zip(cluster.nodes.names, ratios.tolist(), strict=True))
        self._usage_per_cpu_request = baseline.usage_per_cpu_request

    def _read_node_usage(self, resource: str) -> FloatArray:
        return super()._read_node_usage(resource) * self.get_capacity(resource) / QUERY_NODE_CAPACITY

    def get_capacity(self, resource: str) -> FloatArray:
        """Returns each node's capacity of `resource`.

        The query's value is scaled to cores, so that a pod counts for less on a larger node.
        """
        return super().get_capacity(CPU if resource == QUERY_RESOURCE else resource)

    def get_pod_usage(self, pod: Pod, pod_class: PodClass) -> Amounts:
        part = self._usage_per_cpu_request.get(pod.node, 0) * pod_class.resources.scored_cpu
        return pod_class.resources.requests | {QUERY_RESOURCE: round(part)}

    def has_pod_metrics(self, pod: Pod) -> bool:
        return True


_MEASURED_SOURCES: dict[str, type[MeasuredUsage]] = {
    "measured": MeasuredUsage,
    "history": MeasuredUsage,
    "prometheus": NodeQueryUsage,
}
"""The class for each value of LowNodeUtilization's `usage` that needs samples."""


def create_usage_source(
    cluster: ClusterState, arguments: LowNodeUtilization, baseline: UsageBaseline, fill_gaps: bool
) -> UsageSource:
    """Returns the usage source that `arguments.usage` names."""
    if arguments.source_key is None:
        return UsageSource(cluster)
    return _MEASURED_SOURCES[arguments.usage](cluster, arguments.source_key, baseline, fill_gaps, sustained=True)


def find_resource_usage(cluster: ClusterState, baseline: UsageBaseline | None = None) -> MeasuredUsage | None:
    """Returns the source of measured cpu and memory that applies under every policy, or None if it has no samples.

    With a `baseline`, a node without a sample is measured by requests.
    """
    usage = cluster.snapshot.get_resource_usage()
    if not (usage.nodes or usage.upper_bounds):
        return None
    source_key = cluster.snapshot.resource_usage_key
    return MeasuredUsage(cluster, source_key, baseline or UsageBaseline(), fill_gaps=baseline is not None)
