"""The topology constraints of consolidation. A workload must keep its fault tolerance."""

import math
from functools import cached_property

import numpy as np

from rebalancer.cluster.pod import Pod, PodClass
from rebalancer.cluster.selectors import matches_selector
from rebalancer.cluster.well_known import BETA_ZONE, HOSTNAME, ZONE
from rebalancer.scheduler.arrays import FloatArray, Indexes, Mask
from rebalancer.scheduler.plugins.node_ports import iter_host_ports
from rebalancer.scheduler.plugins.pod_topology_spread import HARD
from rebalancer.strategies.framework.cluster_state import ClusterState
from rebalancer.strategies.framework.peers import Peers

_NO_ZONE = 0
_MIN_ZONE_SHARE_FRACTION = 0.75
"""A zone may lose replicas while it keeps this fraction of an even share.

Otherwise each move would have to be steered away from whole zones.
"""


class TopologyConstraints:
    """Keeps each workload spread over its zones, and limits how many of its replicas share a node."""

    def __init__(self, cluster: ClusterState, peers: Peers) -> None:
        self._cluster, self._peers = cluster, peers
        self.is_cluster_small = cluster.nodes.size <= cluster.policy.moves.get_steering_limit()
        """In a small cluster steering can enforce any choice, so even a preference is worth predicting."""

    @cached_property
    def zones(self) -> Indexes:
        """The zone code of each node."""
        current, legacy = (self._cluster.nodes.get_domains(key) for key in (ZONE, BETA_ZONE))
        domains = current if current.values else legacy
        return np.where(domains.has_label, domains.codes + 1, _NO_ZONE)

    def find_spread_preserving_nodes(self, pod: Pod, source: int) -> Mask | None:
        """Returns the nodes of the zones that preserve the spread of the workload of `pod`, or None if the workload is
        in one zone, so that all do.

        The placement must have `pod` on no node. The zone of `source` is always included.
        """
        zones, source_zone = self.zones, self.zones[source]
        node_indexes, replica_counts = self._cluster.placement.get_replica_counts(pod.pod_class).get_nonzero_counts()
        counts = np.bincount(zones[node_indexes], replica_counts, zones.max() + 1).astype(float)
        counts[_NO_ZONE] = 0
        if source_zone == _NO_ZONE or counts.sum() == counts[source_zone] or self._was_in_one_zone(pod, counts, source):
            return None
        even_share = (counts.sum() + 1) / np.count_nonzero(counts)
        preserves_spread = (counts <= counts[source_zone]) | (
            counts[source_zone] >= _MIN_ZONE_SHARE_FRACTION * even_share
        )
        preserves_spread[_NO_ZONE] = False
        nodes: Mask = preserves_spread[zones]
        return nodes

    def _was_in_one_zone(self, pod: Pod, counts: FloatArray, source: int) -> bool:
        """Returns whether the workload of `pod` was in one zone before this pass moved any of its pods."""
        cluster, initial_counts = self._cluster, counts.copy()
        initial_counts[self.zones[source]] += 1
        for name, count in cluster.record.get_workload_record(
            cluster.workloads.get_workload(pod).key
        ).net_departures.items():
            if name in cluster.nodes.index:
                initial_counts[self.zones[cluster.nodes.index[name]]] += count
        return int(np.count_nonzero(initial_counts[_NO_ZONE + 1 :])) == 1

    def get_zone_nodes(self, source: int) -> Mask:
        nodes: Mask = self.zones == self.zones[source]
        return nodes

    def should_spread_replicas(self, pod: Pod) -> bool:
        """Returns whether a RemoveDuplicates strategy selects `pod`."""
        return self._peers.should_separate_replicas(pod)

    def get_max_replicas_per_node(self, pod: Pod, pod_class: PodClass) -> float:
        """Returns the maximum number of replicas of the controller of `pod` on one node, or infinity if there is no
        limit.
        """
        placement = self._cluster.placement
        terms = (term for term in placement.terms.iter_terms(pod_class) if term.kind == "forbidden")
        if any(term.matches_pod_class(pod_class) for term in terms) or any(
            True for _ in iter_host_ports(pod_class.spec, placement.snapshot.minor_version)
        ):
            return 1
        # Until it is removed, an emptied node is the domain that skew is measured from.
        limits: list[float] = [
            topology_counts.constraint.max_skew
            for topology_counts in self._cluster.scheduler.spread.get_topology_counts(pod_class, HARD)
            if topology_counts.constraint.topology_key == HOSTNAME
            and matches_selector(topology_counts.selector, pod_class.labels)
        ]
        if self.should_spread_replicas(pod):
            limits.append(max(1, self._cluster.workloads.get_desired_count(pod) - 1))
        return min(limits, default=math.inf)
