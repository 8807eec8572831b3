"""Competition between Pending pods: the scheduler gives freed capacity to the first pod that fits in it."""

from typing import NamedTuple

import numpy as np

from rebalancer.cluster.pod import Pod, PodClass
from rebalancer.scheduler.arrays import FloatArray, Mask
from rebalancer.strategies.capacity.shortfall import filter_ignoring_resources
from rebalancer.strategies.framework.cluster_state import ClusterState


class Competitor(NamedTuple):
    """A smaller Pending pod that would fit in the capacity that is freed for a larger one."""

    pod: Pod
    is_ahead: bool
    """Whether it precedes the larger pod in the scheduler's queue. Otherwise it wins only between two moves."""


class PendingPodIndex:
    """The scheduler's queue, with one row for each distinct combination of requests and eligible nodes."""

    def __init__(self, cluster: ClusterState, queue: list[Pod]) -> None:
        self._cluster = cluster
        self._positions = {pod.uid: position for position, pod in enumerate(queue)}
        self._names = sorted({name for pod in queue for name in pod.pod_class.resources.requests})
        self._eligible_nodes: dict[PodClass, Mask] = {}
        first_pods: dict[tuple[bytes, bytes], Pod] = {}
        for pod in queue:
            if pod.pod_class not in self._eligible_nodes:
                mask = self._eligible_nodes[pod.pod_class] = self._find_eligible_nodes(pod)
                first_pods.setdefault((self._get_requests(pod).tobytes(), np.packbits(mask).tobytes()), pod)
        self._node_counts = {pod_class: int(mask.sum()) for pod_class, mask in self._eligible_nodes.items()}
        self._pods = list(first_pods.values())
        self._requests = np.array([self._get_requests(pod) for pod in self._pods])
        self._masks = np.array([self._eligible_nodes[pod.pod_class] for pod in self._pods])
        self._sizes = [self._get_size(pod) for pod in self._pods]

    def _find_eligible_nodes(self, pod: Pod) -> Mask:
        cluster = self._cluster
        mask = cluster.destinations & cluster.compatibility.get_compatible_nodes(pod.pod_class, include_unverified=True)
        mask = filter_ignoring_resources(cluster.scheduler.simulate_scheduling(pod.pod_class, pod.uid), mask)
        for name, amount in pod.pod_class.resources.requests.items():
            mask = mask & (cluster.nodes.allocatable[name] >= amount)
        return mask

    def _get_requests(self, pod: Pod) -> FloatArray:
        return np.array([pod.pod_class.resources.requests.get(name, 0) for name in self._names], float)

    def _get_size(self, pod: Pod) -> tuple[int, int, int]:
        _, cpu, memory = pod.pod_class.resources
        return self._cluster.accelerators.count_requested_devices(pod.pod_class), cpu, memory

    def can_displace(self, other: Pod, pod: Pod, node: int | None = None) -> bool:
        """Returns whether `other` requests as many devices as `pod` and could take `node`, although most of its own
        eligible nodes are of no use to `pod`.
        """
        count_devices, counts = self._cluster.accelerators.count_requested_devices, self._node_counts
        return (
            counts.get(other.pod_class, 0) > 2 * counts[pod.pod_class] > 0
            and count_devices(other.pod_class) == count_devices(pod.pod_class) > 0
            and (node is None or bool(self._eligible_nodes[other.pod_class][node]))
        )

    def is_constrained(self, pod: Pod) -> bool:
        """Returns whether `can_displace` is true for `pod` and any other Pending pod."""
        return bool(self._get_size(pod)[0]) and any(self.can_displace(other, pod) for other in self._pods)

    def count_larger_pods(self, pod: Pod) -> FloatArray:
        """Returns, per node, the number of rows that are larger than `pod` and could use the node."""
        size = self._get_size(pod)
        counts: FloatArray = self._masks[[other_size > size for other_size in self._sizes]].sum(axis=0, dtype=float)
        return counts

    def find_competitors(self, pod: Pod, nodes: list[int]) -> dict[int, Competitor]:
        """Returns the first competitor of `pod` on each of `nodes` that has one."""
        size, cluster = self._get_size(pod), self._cluster
        # A pod with as many devices fits only after the last move, so `can_displace` covers it.
        threshold = (size[0], 0, 0) if size[0] else size
        rows = np.flatnonzero([other_size < threshold for other_size in self._sizes])
        if not (len(rows) and nodes):
            return {}
        allocatable, requested = cluster.nodes.allocatable, cluster.placement.requested_without_terminating
        free = np.array(
            [
                allocatable[name][nodes] - requested.get(name, cluster.nodes.create_zeros())[nodes]
                for name in self._names
            ]
        )
        own_requests, requests = self._get_requests(pod)[:, None], self._requests[rows][:, :, None]
        freed = np.maximum(free, own_requests)
        competes = (requests <= freed).all(axis=1) & (requests + own_requests > freed).any(axis=1)
        competes &= self._masks[:, nodes][rows]
        competitors = {}
        for column in np.flatnonzero(competes.any(axis=0)).tolist():
            other = self._pods[rows[competes[:, column].argmax()]]
            competitors[nodes[column]] = Competitor(other, self._positions[other.uid] < self._positions[pod.uid])
        return competitors
