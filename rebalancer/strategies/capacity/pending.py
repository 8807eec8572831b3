"""Predicates on Pending pods that need no scheduling simulation."""

from rebalancer.cluster.pod import Pod
from rebalancer.scheduler.arrays import has_any
from rebalancer.scheduler.nodes import NodeTable


def fits_empty_node(nodes: NodeTable, pod: Pod) -> bool:
    """Returns whether `pod` has no scheduling gates, and would fit on one of `nodes` if that node had no pods."""
    spec = pod.pod_class.spec
    if spec.scheduling_gates:
        return False
    eligible_nodes = nodes.match_tolerations(spec.tolerations) & nodes.match_required_affinity(spec)
    for name, amount in pod.pod_class.resources.requests.items():
        eligible_nodes &= nodes.allocatable[name] >= amount
    return has_any(eligible_nodes)
