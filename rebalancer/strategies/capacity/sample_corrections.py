"""The parts of a node's sample that are not the load of its live pods."""

from dataclasses import dataclass, field

import numpy as np

from rebalancer.cluster.quantities import CPU, MEMORY, MIB, Amounts, parse_amounts
from rebalancer.cluster.usage import Usage
from rebalancer.scheduler.arrays import FloatArray
from rebalancer.scheduler.nodes import NodeTable
from rebalancer.strategies.framework.cluster_state import ClusterState

# The kubelet's default hard eviction threshold is part of capacity minus allocatable, but nothing may use it.
_EVICTION_THRESHOLDS = {CPU: 0, MEMORY: 100 * MIB}


@dataclass(slots=True)
class SampleCorrections:
    """Amounts by node name. They are pass state, since they depend on the pods that existed when `usage` was read."""

    usage: Usage | None = None
    """It is referenced so that its `id`, which is the key of this state, is not reused."""
    system: dict[str, Amounts] = field(default_factory=dict)
    """The usage outside pods, up to the node's reservation, which allocatable already excludes."""
    terminating: dict[str, Amounts] = field(default_factory=dict)
    """The usage of terminating pods."""


def get_sample_corrections(cluster: ClusterState, usage: Usage) -> SampleCorrections:
    """Returns the corrections for `usage`, which are computed once per pass."""
    if not (usage.nodes or usage.upper_bounds):
        return SampleCorrections()
    corrections = cluster.record.get_state(SampleCorrections, id(usage))
    if corrections.usage is None:
        corrections.usage, corrections.terminating = usage, _sum_terminating_usage(cluster, usage)
        corrections.system = _compute_system_usage(cluster, usage, corrections.terminating)
    return corrections


def build_node_array(nodes: NodeTable, amounts: dict[str, Amounts], resource: str) -> FloatArray:
    """Returns each node's amount of `resource` in `amounts`, which is by node name, or 0 if it has none."""
    return np.array([amounts.get(name, {}).get(resource, 0) for name in nodes.names], float)


def _sum_terminating_usage(cluster: ClusterState, usage: Usage) -> dict[str, Amounts]:
    totals: dict[str, Amounts] = {}
    for pod in cluster.snapshot.pods.values():
        # The usage of a pod that this pass moves is subtracted by its `UsageTransfer`.
        if pod.deleted_at is None or pod.is_finished or pod.uid in cluster.record.departing_uids:
            continue
        if pod.node in usage.nodes:
            total = totals.setdefault(pod.node, {})
            for resource, amount in usage.pods.get(pod.key, {}).items():
                total[resource] = total.get(resource, 0) + amount
    return totals


def _compute_system_usage(cluster: ClusterState, usage: Usage, terminating: dict[str, Amounts]) -> dict[str, Amounts]:
    """Returns each node's sample minus the usage of its pods, up to capacity minus allocatable.

    A node's sample covers the whole machine. After this correction it reaches allocatable when either the pods fill
    allocatable or the machine is full. A pod without a sample counts by its requests.
    """
    nodes, totals = cluster.nodes, dict[str, Amounts]()
    for index, (name, node) in enumerate(zip(nodes.names, nodes.nodes, strict=True)):
        sample = usage.nodes.get(name) or usage.upper_bounds.get(name)
        if not sample or node.status.capacity == node.status.allocatable:
            continue
        capacity, pods = parse_amounts(node.status.capacity), cluster.placement.pods_by_node[index].values()
        pod_usage = [usage.pods.get(pod.key) or pod.pod_class.resources.requests for pod in pods]
        pod_usage.append(terminating.get(name, {}))
        totals[name] = {}
        for resource, threshold in _EVICTION_THRESHOLDS.items():
            reserved = capacity.get(resource, 0) - int(nodes.allocatable[resource][index]) - threshold
            outside_pods = sample.get(resource, 0) - sum([amounts.get(resource, 0) for amounts in pod_usage])
            totals[name][resource] = max(0, min(reserved, outside_pods))
    return totals
