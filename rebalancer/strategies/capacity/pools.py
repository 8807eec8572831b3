"""Pools: groups of nodes that share workloads, so that their mean utilization is meaningful for each node."""

from collections import defaultdict
from typing import Literal

from rebalancer.cluster import well_known
from rebalancer.cluster.selectors import Requirement, format_selector, from_expressions, from_labels
from rebalancer.scheduler.arrays import Mask
from rebalancer.scheduler.nodes import HARD_EFFECTS, get_node_requirements
from rebalancer.strategies.framework.base import is_node_bound
from rebalancer.strategies.framework.cluster_state import ClusterState
from rebalancer.strategies.framework.compatibility import DEFAULT_OS, OS_LABEL

SINGLE_POOL_NAME = "all"
_TOPOLOGY_LABELS = (
    well_known.HOSTNAME,
    well_known.ZONE,
    well_known.REGION,
    well_known.BETA_ZONE,
    well_known.BETA_REGION,
)


def get_pool_names(cluster: ClusterState, pools: Literal["auto", "none"] | tuple[str, ...]) -> list[str]:
    """Returns the name of each node's pool, under the policy's `pools` setting."""
    nodes = cluster.nodes
    if pools == "none":
        return [SINGLE_POOL_NAME] * nodes.size
    if isinstance(pools, tuple):
        labels = [node.metadata.labels for node in nodes.nodes]
        return [
            ",".join(f"{key}={node_labels[key]}" for key in pools if key in node_labels) or "default"
            for node_labels in labels
        ]
    traits: list[list[str]] = [[] for _ in nodes.names]
    for name, mask in sorted(_find_partitions(cluster).items()):
        if not mask.all():
            for node in mask.nonzero()[0].tolist():
                traits[node].append(name)
    return [",".join(node_traits) or "default" for node_traits in traits]


def _find_partitions(cluster: ClusterState) -> dict[str, Mask]:
    """Returns a named mask for each trait that excludes some pods: the operating system, persistent taints, and
    selected non-topology labels.
    """
    nodes = cluster.nodes
    pods = (next(iter(workload.pods.values())) for workload in cluster.workloads.list_workloads() if workload.pods)
    required: set[Requirement] = set()
    # Most workloads have the same node requirements.
    for selector, affinity in {get_node_requirements(pod.pod_class.spec) for pod in pods if not is_node_bound(pod)}:
        required.update(from_labels(dict(selector)))
        for term in (affinity.node_selector_terms or ()) if affinity else ():
            required.update(from_expressions(term.match_expressions))
    required.update(
        Requirement(OS_LABEL, "In", (name,)) for name in nodes.get_domains(OS_LABEL).values if name != DEFAULT_OS
    )
    partitions: defaultdict[str, Mask] = defaultdict(lambda: nodes.no_nodes)
    for requirement in required:
        if requirement.key not in _TOPOLOGY_LABELS:
            partitions[format_selector((requirement,))] = nodes.match_selector((requirement,))
    for taint, tainted in nodes.taints.items():
        if taint.effect in HARD_EFFECTS and not taint.key.startswith(well_known.TRANSIENT_TAINTS):
            name = taint.key_and_value
            partitions[name] = partitions[name] | nodes.mask_indexes(tainted)
    return partitions
