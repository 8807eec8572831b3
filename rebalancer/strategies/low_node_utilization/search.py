"""Searches for the fewest moves that leave every node within its limits. It works only on arrays, and is deterministic.

It is a local search that may visit infeasible states. The penalty weight of an overloaded node rises with each
iteration, until even a move that overloads another node lowers the cost. That is how it finds moves that free capacity
for other moves.
"""

from random import Random

import numpy as np

from rebalancer.scheduler.arrays import FloatArray, Indexes, Mask
from rebalancer.strategies.low_node_utilization.move_options import MoveOptions

# An iteration trades the cost of moves against overload penalties. A node that is over by a pod of the average size
# costs 1.
_MOVE_COST, _FLAT_PENALTY = 3.0, 0.25
_WEIGHT_INCREMENT, _WEIGHT_DECAY_FACTOR = 0.5, 0.98
_TABU_ITERATIONS = 20


class LocalSearch:
    """One run of the search."""

    def __init__(self, options: MoveOptions) -> None:
        self._options, self._random = options, Random(0)
        self._assignments, self._free_capacity = options.source_nodes.copy(), options.free_capacity.copy()
        self._scales = 1 / np.maximum(options.sizes.mean(axis=1, keepdims=True), 1)
        self._weights = np.ones(options.free_capacity.shape)
        self._arrivals = np.zeros((options.workloads.max() + 1, options.free_capacity.shape[1]), np.intp)
        """The net number of arrivals, by workload and node. A departure counts as -1."""
        self._pod_tabu_until = np.zeros(len(options.source_nodes), np.intp)
        self._destination_tabu_until = np.zeros(options.allowed.shape, np.intp)
        self._move_count = 0
        self.iteration_count = 0

    def find_assignments(self, max_stale_iterations: int) -> Indexes | None:
        """Returns each pod's node index in the best solution, or None if none is found.

        Stops `max_stale_iterations` after the last improvement, or after `2 * max_stale_iterations` if there is no
        solution.
        """
        options, best, max_moves = self._options, None, len(self._assignments)
        lower_bound, last_iteration = options.compute_min_moves(), 2 * max_stale_iterations
        for pod in np.flatnonzero(
            ~options.allowed[np.arange(len(options.source_nodes)), options.source_nodes]
        ).tolist():
            if not self._reassign_pod(pod):
                return None
        while self.iteration_count < last_iteration:
            self.iteration_count += 1
            overloaded_nodes = np.flatnonzero((self._free_capacity < 0).any(axis=0)).tolist()
            if overloaded_nodes:
                self._reduce_overload(self._random.choice(overloaded_nodes))
            elif deadlocked := options.partition_moves(self._assignments)[1]:
                self._break_deadlock(self._random.choice(deadlocked))
            elif self._move_count <= max_moves:
                best, max_moves, last_iteration = (
                    self._assignments.copy(),
                    self._move_count - 1,
                    self.iteration_count + max_stale_iterations,
                )
                if self._move_count <= lower_bound:
                    break
            else:
                break
            while self._move_count > max_moves and self._revert_cheapest_move():
                pass
        return None if best is None else self._break_ties_by_index(best)

    def _break_ties_by_index(self, assignments: Indexes) -> Indexes:
        """Returns `assignments`, changed so that among pods of equal size on one node, those with the lowest indexes
        move.
        """
        options = self._options
        for pod in np.flatnonzero(assignments != self._assignments).tolist():
            self._assign_pod(pod, assignments[pod])
        for pod in np.flatnonzero(assignments != options.source_nodes).tolist():
            source, node = options.source_nodes[pod], assignments[pod]
            if options.allowed[pod, source]:
                self._assign_pod(pod, source)
                is_equal = (self._assignments == source) & (options.sizes == options.sizes[:, [pod]]).all(axis=0)
                equal_pods = np.flatnonzero(is_equal & (options.source_nodes == source))
                self._assign_pod(next(iter(equal_pods[self._get_allowed_nodes(equal_pods)[:, node]]), pod), node)
        return self._assignments if options.order_moves(self._assignments) is not None else assignments

    def find_hardest_node(self) -> int:
        """Returns the initially overloaded node that has the highest penalty weight."""
        return int((self._weights.max(axis=0) * (self._options.free_capacity < 0).any(axis=0)).argmax())

    def _compute_penalty(self, free_capacity: FloatArray, weights: FloatArray) -> FloatArray:
        """Returns the cost of negative `free_capacity` under `weights`, summed over the limits, which are the first
        axis.
        """
        scales = self._scales.reshape(-1, *[1] * (free_capacity.ndim - 1))
        penalty: FloatArray = ((free_capacity < 0) * (_FLAT_PENALTY - free_capacity * scales) * weights).sum(axis=0)
        return penalty

    def _compute_penalty_delta(self, nodes: Indexes, added_usage: FloatArray) -> FloatArray:
        """Returns the change in penalty if `added_usage` is added to `nodes`."""
        # Unlike indexing, `take` keeps each limit's values contiguous in memory, which makes the sums much faster.
        free_capacity, weights = self._free_capacity.take(nodes, 1), self._weights.take(nodes, 1)
        return self._compute_penalty(free_capacity - added_usage, weights) - self._compute_penalty(
            free_capacity, weights
        )

    def _compute_placement_costs(self, pods: Indexes) -> FloatArray:
        """Returns the cost of placing each of `pods` on each node, with a row for each pod."""
        return self._compute_penalty_delta(
            np.arange(self._free_capacity.shape[1])[None], self._options.sizes.take(pods[:, None], 1)
        )

    def _get_allowed_nodes(self, pods: Indexes) -> Mask:
        """Returns the nodes that each of `pods` may currently move to.

        No workload may both leave a node and arrive on it.
        """
        options, rows = self._options, np.arange(len(pods))
        arrivals, source_nodes = self._arrivals[options.workloads[pods]], options.source_nodes[pods]
        may_leave = arrivals[rows, source_nodes] <= 0
        is_allowed: Mask = (arrivals >= 0) & (arrivals < options.max_arrivals[pods, None]) & may_leave[:, None]
        is_allowed[rows, source_nodes] = True
        is_allowed[rows, self._assignments[pods]] = False
        return is_allowed & options.allowed[pods] & (self._destination_tabu_until[pods] <= self.iteration_count)

    def _break_deadlock(self, pod: int) -> None:
        """Reassigns the deadlocked `pod`.

        A node must have free capacity at the time of each move, so two full nodes can't exchange pods.
        """
        self._destination_tabu_until[pod, self._assignments[pod]] = self.iteration_count + _TABU_ITERATIONS
        self._reassign_pod(pod)

    def _reassign_pod(self, pod: int) -> bool:
        """Assigns `pod` to the other node with the lowest cost. Returns False if no node is allowed."""
        pods = np.array([pod])
        if not (is_allowed := self._get_allowed_nodes(pods)[0]).any():
            return False
        self._assign_pod(pod, int(np.where(is_allowed, self._compute_placement_costs(pods)[0], np.inf).argmin()))
        return True

    def _reduce_overload(self, node: int) -> None:
        """Applies the lowest-cost change that removes a pod from `node`: a move to another node, or a swap with another
        pod.
        """
        options, assignments = self._options, self._assignments
        self._weights = 1 + (self._weights - 1) * _WEIGHT_DECAY_FACTOR + _WEIGHT_INCREMENT * (self._free_capacity < 0)
        is_movable = self._pod_tabu_until <= self.iteration_count
        pods = ((assignments == node) & is_movable).nonzero()[0]
        if not len(pods):
            return
        sizes, source_nodes, is_allowed = (
            options.sizes.take(pods, 1),
            options.source_nodes[pods],
            self._get_allowed_nodes(pods),
        )
        current_node, nodes = np.array([node]), np.arange(self._free_capacity.shape[1])
        move_costs = _MOVE_COST * ((source_nodes[:, None] != nodes) * 1.0 - (source_nodes != node)[:, None]) + np.where(
            is_allowed, 0, np.inf
        )
        relocation_costs = (
            move_costs
            + self._compute_placement_costs(pods)
            + self._compute_penalty_delta(current_node, -sizes)[:, None]
        )
        # An unmoved pod is considered for a swap only if its node is the source of a pod on `node`.
        is_source = np.bincount(source_nodes, minlength=len(nodes)) > 0
        swap_candidates = (
            (assignments != node) & ((assignments != options.source_nodes) | is_source[assignments]) & is_movable
        ).nonzero()[0]
        swap_candidates = swap_candidates[self._get_allowed_nodes(swap_candidates)[:, node]]
        pod, target = np.unravel_index(relocation_costs.argmin(), relocation_costs.shape)
        if len(swap_candidates):
            swap_nodes, net_sizes = (
                assignments[swap_candidates],
                sizes[:, :, None] - options.sizes.take(swap_candidates[None], 1),
            )
            swap_costs = move_costs[:, swap_nodes] + _MOVE_COST * (
                (options.source_nodes[swap_candidates] == swap_nodes) * 1.0
                - (options.source_nodes[swap_candidates] == node)
            )
            swap_costs += self._compute_penalty_delta(swap_nodes[None], net_sizes) + self._compute_penalty_delta(
                current_node[None], -net_sizes
            )
            swap_costs[~net_sizes.any(axis=0)] = np.inf
            if swap_costs.min() < relocation_costs[pod, target]:
                pod, other = np.unravel_index(swap_costs.argmin(), swap_costs.shape)
                self._assign_pod(pods[pod], swap_nodes[other])
                self._assign_pod(swap_candidates[other], node)
                return
        if relocation_costs[pod, target] < np.inf:
            self._assign_pod(pods[pod], int(target))

    def _revert_cheapest_move(self) -> bool:
        """Reverts the move whose reversal costs the least. Returns False if no move may be reverted."""
        options = self._options
        pods = (self._assignments != options.source_nodes).nonzero()[0]
        if not len(pods := pods[options.allowed[pods, options.source_nodes[pods]]]):
            return False
        sizes = options.sizes.take(pods, 1)
        costs = self._compute_penalty_delta(options.source_nodes[pods], sizes) + self._compute_penalty_delta(
            self._assignments[pods], -sizes
        )
        pod = pods[np.lexsort((costs, self._pod_tabu_until[pods] > self.iteration_count))[0]]
        self._assign_pod(pod, options.source_nodes[pod])
        return True

    def _assign_pod(self, pod: int, node: int) -> None:
        options, previous_node = self._options, self._assignments[pod]
        for node_index, delta in ((previous_node, -1), (node, 1)):
            self._free_capacity[:, node_index] -= delta * options.sizes[:, pod]
            self._arrivals[options.workloads[pod], node_index] += delta
            self._move_count += delta * int(node_index != options.source_nodes[pod])
        self._assignments[pod] = node
        self._pod_tabu_until[pod] = self.iteration_count + 2  # Prevents an immediate reversal.
