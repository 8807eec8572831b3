"""Multi-dimensional bin packing: assigns every pod of the closed nodes to an open node."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from operator import attrgetter

import numpy as np

from rebalancer.scheduler.arrays import FloatArray, Mask

_MAX_DISPLACEMENT_NODES = 8
_SIZE_KEY = attrgetter("size")


@dataclass(eq=False, slots=True)
class Replicas:
    """The replicas of one controller."""

    counts_by_node: Counter[int]
    max_per_node: float
    prefers_spreading: bool


@dataclass(eq=False, slots=True)
class Item:
    """A pod that must be assigned to a node."""

    uid: str
    demand: FloatArray
    size: float
    """`demand` as a scalar, weighted by the scarcity of each resource."""
    allowed: Mask
    replicas: Replicas | None = None
    """None if any number of its replicas may share a node."""


class Bins:
    """Assigns the pods of closed nodes to open ones, and can roll an attempt back."""

    def __init__(self, free_capacity: FloatArray, is_open: Mask, weights: FloatArray) -> None:
        """Initializes the bins.

        `free_capacity` has a row for each resource and a column for each node. `weights` scale the resources so that
        they can be summed.
        """
        self._weights = weights
        self._initial_capacity, self._free_capacity, self.is_open = free_capacity, free_capacity.copy(), is_open.copy()
        self.assignments: dict[Item, int] = {}
        self.iteration_count = 0
        """The cost so far, as the number of node lookups."""
        self._items_by_node: defaultdict[int, list[Item]] = defaultdict(list)
        self._journal: list[tuple[Item, int | None]] = []

    def exchange_nodes(
        self, closing: dict[int, list[Item]], reopening: dict[int, list[Item]], max_repairs: int
    ) -> bool:
        """Closes the `closing` nodes, and returns their own pods to the `reopening` nodes.

        Returns False, and changes nothing, unless every pod is assigned with at most `max_repairs` displacements.
        """
        self._journal.clear()
        self.is_open[list(closing)], self.is_open[list(reopening)] = False, True
        displaced = [item for node, node_items in closing.items() for item in (*node_items, *self._items_by_node[node])]
        returning = dict.fromkeys(item for node_items in reopening.values() for item in node_items)
        for item in (*displaced, *returning):
            self._assign_item(item, None)
        if self._assign_items([item for item in displaced if item not in returning], max_repairs):
            return True
        for item, node in self._journal[::-1]:
            self._assign_item(item, node)
        self.is_open[list(closing)], self.is_open[list(reopening)] = True, False
        return False

    def _assign_items(self, items: list[Item], max_repairs: int) -> bool:
        """Assigns `items`, the largest first, and returns whether all were assigned.

        An item that fits on no node displaces others, at most `max_repairs` times in total, and then costs more to
        displace itself.
        """
        queue, failure_counts = sorted(items, key=_SIZE_KEY), Counter[Item]()
        while queue:
            item = queue.pop()
            candidates, self.iteration_count = self._get_candidate_nodes(item), self.iteration_count + 1
            node = self._find_best_fit(item, candidates)
            if node is None:
                failure_counts[item] += 1
                if failure_counts.total() > max_repairs or not (
                    displacement := self._find_cheapest_displacement(item, candidates, failure_counts)
                ):
                    return False
                node, displaced_items = displacement
                for displaced_item in displaced_items:
                    self._assign_item(displaced_item, None)
                queue = sorted(queue + displaced_items, key=_SIZE_KEY)
            self._assign_item(item, node)
        return True

    def _get_candidate_nodes(self, item: Item) -> Mask:
        candidates = self.is_open & item.allowed
        if replicas := item.replicas:
            candidates[[node for node, count in replicas.counts_by_node.items() if count >= replicas.max_per_node]] = (
                False
            )
        return candidates

    def _find_best_fit(self, item: Item, candidates: Mask) -> int | None:
        for free_capacity, amount in zip(self._free_capacity, item.demand.tolist(), strict=True):
            candidates = candidates & (free_capacity >= amount)
        if not len(fitting_nodes := candidates.nonzero()[0]):
            return None
        if item.replicas and item.replicas.prefers_spreading:
            sibling_counts = np.zeros(len(candidates))
            sibling_counts[list(item.replicas.counts_by_node)] = list(item.replicas.counts_by_node.values())
            fitting_nodes = fitting_nodes[sibling_counts[fitting_nodes] == sibling_counts[fitting_nodes].min()]
        return int(fitting_nodes[self._compute_weighted_sum(self._free_capacity.take(fitting_nodes, axis=1)).argmin()])

    def _find_cheapest_displacement(
        self, item: Item, candidates: Mask, failure_counts: Counter[Item]
    ) -> tuple[int, list[Item]] | None:
        """Returns one of `candidates` and the items to displace from it so that `item` fits, or None if no node is
        large enough.
        """
        demand = item.demand[:, None]
        nodes = (candidates & (self._initial_capacity >= demand).all(axis=0)).nonzero()[0]
        deficits = self._compute_weighted_sum(np.maximum(demand - self._free_capacity[:, nodes], 0))
        closest_nodes = nodes[np.argsort(deficits, kind="stable")[:_MAX_DISPLACEMENT_NODES]].tolist()
        self.iteration_count += len(closest_nodes)

        def compute_cost(displaced_items: Iterable[Item]) -> float:
            return sum((1 + failure_counts[displaced_item]) * displaced_item.size for displaced_item in displaced_items)

        def iter_displacements() -> Iterator[tuple[int, list[Item]]]:
            for node in closest_nodes:
                assigned = sorted(
                    self._items_by_node[node],
                    key=lambda assigned_item: (failure_counts[assigned_item], assigned_item.size),
                )
                yield node, _select_items_to_displace(assigned, item.demand - self._free_capacity[:, node])

        return min(iter_displacements(), key=lambda displacement: compute_cost(displacement[1]), default=None)

    def _compute_weighted_sum(self, amounts: FloatArray) -> FloatArray:
        # A matrix product could round differently from one machine to the next, and so change the plan.
        total: FloatArray = (amounts * self._weights[:, None]).sum(axis=0)
        return total

    def _assign_item(self, item: Item, node: int | None) -> None:
        previous_node = self.assignments.pop(item, None)
        self._journal.append((item, previous_node))
        if previous_node is not None:
            self._items_by_node[previous_node].remove(item)
            self._update_counts(item, previous_node, -1)
        if node is not None:
            self.assignments[item] = node
            self._items_by_node[node].append(item)
            self._update_counts(item, node, 1)

    def _update_counts(self, item: Item, node: int, delta: int) -> None:
        self._free_capacity[:, node] -= delta * item.demand
        if item.replicas:
            item.replicas.counts_by_node[node] += delta


def _select_items_to_displace(assigned: list[Item], deficit: FloatArray) -> list[Item]:
    """Returns the first items of `assigned` that together free `deficit`, without those that the later ones make
    redundant.
    """
    surplus, selected = -deficit, []
    for item in assigned:
        if surplus.min() >= 0:
            break
        surplus = surplus + item.demand
        selected.append(item)
    required = []
    for item in reversed(selected):
        if (remaining := surplus - item.demand).min() >= 0:
            surplus = remaining
        else:
            required.append(item)
    return required
