"""The spot nodes, and the pods that may move to them."""

from rebalancer.cluster.capacity_types import CAPACITY_TYPE_LABELS, get_capacity_type
from rebalancer.cluster.pod import PodClass
from rebalancer.scheduler.arrays import Mask, has_any
from rebalancer.scheduler.placement import Placement


class SpotNodes:
    """The capacity type of each node. A node without a capacity type label counts as on-demand."""

    def __init__(self, placement: Placement) -> None:
        self._placement, self._nodes = placement, placement.nodes
        self._nodes.used_label_keys.update(CAPACITY_TYPE_LABELS)
        self.capacity_types = [get_capacity_type(node.metadata.labels) for node in self._nodes.nodes]
        self.mask: Mask = self._nodes.create_mask(capacity_type == "spot" for capacity_type in self.capacity_types)
        self.is_mixed = has_any(self.mask) and not self.mask.all()
        """Whether the cluster has both spot nodes and others."""

    def is_spot_preferred(self, pod_class: PodClass) -> bool:
        """Returns whether the node affinity of `pod_class` matches only spot nodes, or ranks one above all others."""
        required = self._nodes.match_required_affinity(pod_class.spec)
        if not has_any(required & ~self.mask):
            return True
        if not pod_class.spec.affinity.node_affinity.preferred:
            return False
        weights = self._nodes.sum_preferred_weights(pod_class.spec)
        return bool(weights[required & self.mask].max(initial=0) > weights[required & ~self.mask].max())

    def count_replicas(self, pod_class: PodClass) -> tuple[int, int]:
        """Returns the number of live replicas of the controller of `pod_class` on spot nodes, and on other nodes."""
        replicas = self._placement.get_replica_counts(pod_class)
        spot_count = sum(count for node, count in replicas.by_node.items() if self.mask[node])
        return spot_count, replicas.total - spot_count

    def accepts_workload(self, pod_class: PodClass) -> bool:
        """Returns whether the workload of `pod_class` already runs on a spot node, or prefers one."""
        replica_nodes = self._placement.get_replica_counts(pod_class).by_node
        return any(map(self.mask.item, replica_nodes)) or self.is_spot_preferred(pod_class)
