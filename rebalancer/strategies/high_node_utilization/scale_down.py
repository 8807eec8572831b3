"""The definitions of an empty and a removable node, which both forms of HighNodeUtilization share."""

from rebalancer.cluster import well_known
from rebalancer.cluster.pod import Pod
from rebalancer.scheduler.arrays import Mask
from rebalancer.strategies.framework.base import get_largest_first_key, is_node_bound
from rebalancer.strategies.framework.cluster_state import ClusterState

MAX_QUEUED_PODS = 20
"""The maximum number of pods that may wait for a later wave. Each is simulated again before another node is started."""


def list_pods_to_move(cluster: ClusterState, node: int) -> list[Pod]:
    """Returns the pods that must leave to empty `node`, by descending requests."""
    pods = [pod for pod in cluster.placement.pods_by_node[node].values() if not is_node_bound(pod)]
    return sorted(pods, key=get_largest_first_key)


def is_node_empty(cluster: ClusterState, node: int) -> bool:
    return all(map(is_node_bound, cluster.placement.pods_by_node[node].values()))


def find_removable_nodes(cluster: ClusterState) -> Mask:
    """Returns the nodes that may be removed.

    Control plane nodes and nodes with a scale-down opt-out annotation are excluded.
    """
    if cluster.snapshot.is_partial:  # A node may run pods that the file lacks.
        return cluster.nodes.no_nodes
    protected = cluster.nodes.create_mask(
        any(key in node.metadata.labels for key in well_known.CONTROL_PLANE_LABELS)
        or any(well_known.is_truthy(node.metadata.annotations.get(key)) for key in well_known.NODE_OPT_OUTS)
        for node in cluster.nodes.nodes
    )
    return cluster.sources & ~cluster.virtual & ~protected
