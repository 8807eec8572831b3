"""NodeName rejects every node except the one in the pod's `nodeName`, if that is set."""

from rebalancer.cluster.api.pods import PodSpec
from rebalancer.scheduler.arrays import Mask
from rebalancer.scheduler.nodes import NodeTable


def filter_nodes(nodes: NodeTable, spec: PodSpec) -> Mask:
    return nodes.mask_names([spec.node_name]) if spec.node_name else nodes.all_nodes
