"""The free capacity of each node, under every limit that applies to a move of LowNodeUtilization."""

from collections.abc import Iterable, Sequence

import numpy as np

from rebalancer.cluster.pod import Pod
from rebalancer.scheduler.arrays import FloatArray
from rebalancer.strategies.capacity.matrix import CapacityMatrix
from rebalancer.strategies.capacity.usage_sources import UsageSource
from rebalancer.strategies.framework.peers import Peers
from rebalancer.strategies.low_node_utilization.targets import Targets

_UNLIMITED = 2.0**50
"""Small enough that integer amounts can be added to it without rounding."""


class TargetCapacity(CapacityMatrix):
    """The strategy's own targets, then those of other profiles, and then the nodes' allocatable amounts."""

    def __init__(self, targets: Targets, peers: Peers, pods: Iterable[Pod]) -> None:
        """Includes the allocatable amount of each resource that one of `pods` requests."""
        peer_limits = (limit for peer in peers.target_enforcers for limit in peer.get_capacity_limits())
        resources = sorted({name for pod in pods for name in pod.pod_class.resources.requests})
        super().__init__(targets.capacity.limits)
        self.target_row_count = len(self.limits)
        self.limits += (limit for limit in peer_limits if limit.usage_source is not targets.usage_source)
        self.limits += CapacityMatrix.from_allocatable(UsageSource(targets.cluster), resources).limits
        self.free_capacity: FloatArray = np.floor(np.minimum(self.get_free_capacity(), _UNLIMITED))
        """The free capacity at the time of construction, in finite integers."""

    def get_search_capacity(self, overloaded_nodes: Sequence[int]) -> FloatArray:
        """Returns a copy of `free_capacity` that is negative only where `overloaded_nodes` exceed their own targets.

        Any other excess counts as zero free capacity.
        """
        free_capacity, target_rows = np.maximum(self.free_capacity, 0), slice(self.target_row_count)
        free_capacity[target_rows, overloaded_nodes] = self.free_capacity[target_rows, overloaded_nodes]
        return free_capacity
