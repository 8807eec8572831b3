"""NodeUnschedulable keeps a pod off cordoned nodes, unless it tolerates the cordon's taint."""

from rebalancer.cluster.api.pods import PodSpec
from rebalancer.scheduler.arrays import Mask
from rebalancer.scheduler.nodes import CORDON, NodeTable
from rebalancer.scheduler.taints import tolerates_taint


def filter_nodes(nodes: NodeTable, spec: PodSpec) -> Mask:
    is_exempt = nodes.uncordoned is nodes.all_nodes or tolerates_taint(spec.tolerations, CORDON)
    return nodes.all_nodes if is_exempt else nodes.uncordoned
