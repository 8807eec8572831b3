"""The input of the local search as arrays, and the feasibility of an assignment of pods to nodes."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from rebalancer.scheduler.arrays import FloatArray, Indexes, Mask


@dataclass(frozen=True)
class MoveOptions:
    """The pods that may move, and the nodes. A limit is one resource, measured by one usage source."""

    free_capacity: FloatArray
    """By limit and node. Negative where the node's usage must be reduced."""
    sizes: FloatArray
    """By limit and pod."""
    source_nodes: Indexes
    allowed: Mask
    """By pod and node. A pod that is not allowed on its own node has to move."""
    workloads: Indexes
    max_arrivals: Indexes
    """For each pod, how many of its workload may arrive on one node."""

    @classmethod
    def from_moves(cls, free_capacity: FloatArray, sizes: FloatArray, source_nodes: Indexes) -> Self:
        """Returns options for validating moves that are already selected. `free_capacity` is their only constraint."""
        pods = np.arange(len(source_nodes))
        return cls(
            free_capacity,
            sizes,
            source_nodes,
            np.ones((len(source_nodes), free_capacity.shape[1]), bool),
            pods,
            np.ones_like(pods),
        )

    def compute_free_capacity(self, assignments: Indexes, includes_departures: bool = True) -> FloatArray:
        free_capacity, moved = self.free_capacity.copy(), assignments != self.source_nodes
        np.add.at(free_capacity.T, self.source_nodes[moved], self.sizes.T[moved] * includes_departures)
        np.subtract.at(free_capacity.T, assignments[moved], self.sizes.T[moved])
        return free_capacity

    def remove_redundant_moves(self, assignments: Indexes, priorities: list[int]) -> Indexes:
        """Returns `assignments` with each pod on its source node if it fits there, unless a pod with a higher value in
        `priorities` leaves that node.
        """
        assignments, free_capacity, ranks = (
            assignments.copy(),
            self.compute_free_capacity(assignments),
            np.array(priorities),
        )
        for pod in reversed(range(len(assignments))):
            source, size = self.source_nodes[pod], self.sizes[:, pod]
            if (size <= free_capacity[:, source]).all() and not (
                (self.source_nodes == source) & (assignments != source) & (ranks > ranks[pod])
            ).any():
                free_capacity[:, source] -= size
                free_capacity[:, assignments[pod]] += size
                assignments[pod] = source
        return assignments

    def compute_min_moves(self) -> int:
        """Returns a lower bound on the number of moves, assuming that each node's largest pods move and all have a
        destination.
        """
        return sum(
            compute_min_evictions(self.sizes[:, self.source_nodes == node], -self.free_capacity[:, node])
            for node in np.flatnonzero((self.free_capacity < 0).any(axis=0))
        )

    def order_moves(self, assignments: Indexes) -> list[int] | None:
        """Returns the pods that move under `assignments`, each after those that free its capacity and otherwise by
        index, or None if they form a cycle.
        """
        order, deadlocked = self.partition_moves(assignments)
        return None if deadlocked else order

    def partition_moves(self, assignments: Indexes) -> tuple[list[int], list[int]]:
        """Returns the pods that can move sequentially under `assignments`, and the remaining pods, which are
        deadlocked.
        """
        free_capacity, remaining, order = (
            self.free_capacity.copy(),
            np.flatnonzero(assignments != self.source_nodes).tolist(),
            [],
        )
        while (
            pod := next(
                (pod for pod in remaining if (self.sizes[:, pod] <= free_capacity[:, assignments[pod]]).all()), -1
            )
        ) >= 0:
            free_capacity[:, self.source_nodes[pod]] += self.sizes[:, pod]
            free_capacity[:, assignments[pod]] -= self.sizes[:, pod]
            remaining.remove(pod)
            order.append(pod)
        return order, remaining


def compute_min_evictions(sizes: FloatArray, excess: FloatArray) -> int:
    """Returns the minimum number of pods that must leave to remove `excess`. `sizes` is by limit and pod."""
    cumulative_sizes = np.cumsum(-np.sort(-sizes, axis=1), axis=1)
    return int(((cumulative_sizes < excess[:, None]).sum(axis=1) + (excess > 0)).max(initial=0))
