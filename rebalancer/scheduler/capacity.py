"""The nodes' CPU and memory, in the form in which the two resource scores divide by them."""

from typing import NamedTuple

import numpy as np

from rebalancer.cluster.quantities import CPU, MEMORY
from rebalancer.scheduler.arrays import FloatArray, Indexes
from rebalancer.scheduler.nodes import NodeTable


class Capacity(NamedTuple):
    """The allocatable CPU and memory of each node. A resource that a node lacks is excluded from its scores."""

    allocatable: FloatArray
    """A row for CPU and a row for memory."""
    divisors: FloatArray
    """`allocatable`, with a minimum of 1."""
    resource_counts: FloatArray
    """The number of these two resources that each node has, with a minimum of 1."""

    @classmethod
    def from_nodes(cls, nodes: NodeTable) -> "Capacity":
        allocatable = np.array([nodes.allocatable[CPU], nodes.allocatable[MEMORY]])
        return cls(allocatable, np.maximum(allocatable, 1), np.where(allocatable.all(axis=0), 2.0, 1.0))

    def select_nodes(self, node_indexes: Indexes) -> "Capacity":
        return Capacity(
            self.allocatable.take(node_indexes, 1),
            self.divisors.take(node_indexes, 1),
            self.resource_counts[node_indexes],
        )
