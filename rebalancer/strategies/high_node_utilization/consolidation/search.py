"""Selects the nodes to close: the most capacity for the fewest moves. It is limited by iterations, never by time."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from itertools import combinations, islice
from typing import NamedTuple

import numpy as np

from rebalancer.scheduler.arrays import FloatArray, Mask
from rebalancer.strategies.high_node_utilization.consolidation.bins import Bins, Item

_MAX_REPAIRS = 40
_MAX_REPAIR_ITERATIONS = 12_000
"""The limit for each of the two phases, in addition to one iteration for each pod."""
_MARGINAL_NODE_COUNT = 14
_MAX_CLOSED_NODES, _MAX_REOPENED_NODES = 2, 3
_MAX_ATTEMPTS_PER_BUCKET, _GAIN_BUCKETS_PER_NODE = 3, 8
_MOVE_COST = 0.1
"""As a fraction of the capacity that the average move frees."""


class RemainingLimit(NamedTuple):
    """The unused part of a per-pass limit, such as an eviction limit."""

    name: Hashable
    remaining: float


class NodeOptions(NamedTuple):
    """The input of the search: each node's free capacity, and the benefit and the cost of emptying it."""

    free_capacity: FloatArray
    """By resource and node."""
    demand: FloatArray
    """By resource and node: the usage that would have to move to other nodes."""
    weights: FloatArray
    is_open: Mask
    benefits: FloatArray
    move_counts: FloatArray
    remaining_evictions: float
    candidates: list[int]
    """The nodes that might be closed, by descending benefit per move."""
    get_limit_usage: Callable[[int], Counter[RemainingLimit]]
    get_items: Callable[[int], list[Item] | None]
    """Returns None if a pod of the node can't move. It is called only for the nodes that the search considers."""


class NodeSearch:
    """A greedy selection, followed by exchanges between the last nodes that it closed and the first that it skipped."""

    def __init__(self, options: NodeOptions) -> None:
        self._options, self._bins = options, Bins(options.free_capacity, options.is_open, options.weights)
        self._closed: dict[int, list[Item]] = {}
        self._limit_usage = Counter[RemainingLimit]()
        # Closing a node removes its free capacity, and its pods use that of other nodes. Evictions are counted as one
        # more resource.
        free_capacity = np.maximum(options.free_capacity, 0) * options.is_open
        self._closing_costs = np.vstack([free_capacity + options.demand, options.move_counts])
        self._slack = np.append(free_capacity.sum(axis=1), options.remaining_evictions)

    def select_nodes(self) -> dict[int, dict[str, int]]:
        """Returns, for each node to close in the order of `candidates`, the destination index of each of its pods by
        UID.
        """
        self._close_greedily()
        last_iteration = self._bins.iteration_count + _MAX_REPAIR_ITERATIONS
        while self._improve_solution(last_iteration):
            pass
        closed, assignments = self._closed, self._bins.assignments
        return {
            node: {item.uid: assignments[item] for item in closed[node]}
            for node in self._options.candidates
            if node in closed
        }

    def _close_greedily(self) -> None:
        for node in self._options.candidates:
            if (self._closing_costs[:, node] <= self._slack).all():
                may_repair = self._bins.iteration_count < _MAX_REPAIR_ITERATIONS + 2 * len(self._bins.assignments)
                self._exchange_nodes((node,), (), _MAX_REPAIRS * may_repair)

    def _improve_solution(self, last_iteration: int) -> bool:
        for closing, reopening in self._iter_candidate_exchanges():
            if self._bins.iteration_count > last_iteration:
                break
            if self._exchange_nodes(closing, reopening, _MAX_REPAIRS):
                return True
        return False

    def _iter_candidate_exchanges(self) -> Iterator[tuple[tuple[int, ...], tuple[int, ...]]]:
        """Yields the nodes to close and to reopen in each exchange that the total free capacity allows, by descending
        score.

        It yields at most `_MAX_ATTEMPTS_PER_BUCKET` exchanges that free about the same capacity.
        """
        options, candidates = self._options, self._options.candidates
        closed_nodes = [node for node in candidates if node in self._closed][-_MARGINAL_NODE_COUNT:]
        if not closed_nodes:
            return
        open_nodes = (
            node
            for node in candidates
            if node not in self._closed and options.move_counts[node] <= options.remaining_evictions
        )
        closings = _list_subsets(
            list(islice(filter(options.get_items, open_nodes), _MARGINAL_NODE_COUNT)), _MAX_CLOSED_NODES
        )
        reopenings = _list_subsets(closed_nodes, _MAX_REOPENED_NODES)

        def compute_deltas(values: FloatArray) -> FloatArray:
            added, removed = (
                np.array([sum(values[node] for node in nodes) for nodes in subsets])
                for subsets in (closings, reopenings)
            )
            deltas: FloatArray = np.subtract.outer(added, removed).ravel()
            return deltas

        gain = compute_deltas(options.benefits)
        move_cost = _MOVE_COST * options.benefits[candidates].sum() / options.move_counts[candidates].sum()
        scores = (gain - move_cost * compute_deltas(options.move_counts)).round(9)
        is_feasible = np.all(
            [compute_deltas(costs) <= slack for costs, slack in zip(self._closing_costs, self._slack, strict=True)], 0
        )
        selected = np.flatnonzero(is_feasible & (scores > 0))
        buckets = np.round(gain * _GAIN_BUCKETS_PER_NODE / options.benefits[candidates].mean())
        attempt_counts = Counter[float]()
        for index in selected[np.argsort(-scores[selected], kind="stable")].tolist():
            attempt_counts[buckets[index]] += 1
            if attempt_counts[buckets[index]] <= _MAX_ATTEMPTS_PER_BUCKET:
                yield closings[index // len(reopenings)], reopenings[index % len(reopenings)]

    def _exchange_nodes(self, closing: tuple[int, ...], reopening: tuple[int, ...], max_repairs: int) -> bool:
        options, limit_usage = self._options, Counter[RemainingLimit]()
        for node in closing:
            limit_usage.update(options.get_limit_usage(node))
        for node in reopening:
            limit_usage.subtract(options.get_limit_usage(node))
        if any(
            count > 0 and self._limit_usage[limit] + count > limit.remaining for limit, count in limit_usage.items()
        ):
            return False
        items_by_node = {node: items for node in closing if (items := options.get_items(node))}
        if len(items_by_node) < len(closing):
            return False
        if not self._bins.exchange_nodes(items_by_node, {node: self._closed[node] for node in reopening}, max_repairs):
            return False
        self._limit_usage.update(limit_usage)
        self._slack += self._closing_costs[:, list(reopening)].sum(axis=1) - self._closing_costs[:, list(closing)].sum(
            axis=1
        )
        self._closed |= items_by_node
        for node in reopening:
            del self._closed[node]
        return True


def _list_subsets(nodes: list[int], max_size: int) -> list[tuple[int, ...]]:
    return [subset for size in range(max_size + 1) for subset in combinations(nodes, size)]
