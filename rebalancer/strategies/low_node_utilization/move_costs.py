"""The cost by which a pod and its destination are selected together: the sum of utilization**4 over all nodes.

The exponent makes the highest utilization dominate, and still counts every resource.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from rebalancer.cluster.pod import Pod
from rebalancer.scheduler.arrays import FloatArray, Indexes, Mask
from rebalancer.strategies.low_node_utilization.targets import Targets

_MAX_POOL_DESTINATIONS, _MAX_OTHER_DESTINATIONS = 128, 32
# Each excluded node may need a steering taint, so nodes whose cost is nearly the lowest count as equally good.
_COST_TOLERANCE, _MAX_NODES_FOR_EXACT_CHOICE = 1.01, 50
# A sample shows only the present. A node whose pods request much more than they use now is likelier to be busy later.
_REQUEST_WEIGHT = 0.25


def _compute_cost(utilization: FloatArray) -> FloatArray:
    """Returns the cost of `utilization`, whose first axis is the resource."""
    cost: FloatArray = np.square(np.square(utilization)).sum(axis=0)
    return cost


class MoveCosts:
    """Evaluates moves against the current usage. It is valid only until the placement changes."""

    def __init__(self, targets: Targets) -> None:
        self._targets, self._resources = targets, list(targets.target)
        self._usage = np.array([targets.usage_source.get_node_usage(name) for name in self._resources])
        self._capacity = np.maximum([targets.usage_source.get_capacity(name) for name in self._resources], 1)
        requested = targets.cluster.placement.requested_without_terminating
        self._expected_usage = self._blend_with_requests(self._usage, [requested[name] for name in self._resources])

    def _blend_with_requests(self, usage: FloatArray, requests: ArrayLike) -> FloatArray:
        if self._targets.arguments.usage != "measured":
            return usage
        blended: FloatArray = (1 - _REQUEST_WEIGHT) * usage + _REQUEST_WEIGHT * np.asarray(requests, float)
        return blended

    def get_demands(self, pods: Sequence[Pod]) -> FloatArray:
        """Returns the usage of `pods`, by resource and pod."""
        pod_usage = [self._targets.usage_source.get_pod_usage(pod, pod.pod_class) for pod in pods]
        return np.array([[usage.get(name, 0) for usage in pod_usage] for name in self._resources], float)

    def _compute_expected_demands(self, pods: Sequence[Pod], demands: FloatArray) -> FloatArray:
        requests = [[pod.pod_class.resources.requests.get(name, 0) for pod in pods] for name in self._resources]
        return self._blend_with_requests(demands, requests)

    def select_destinations(self, source: int, allowed: Mask) -> Indexes:
        """Returns the least utilized of the `allowed` nodes, in the pool of `source` and outside it."""
        costs, is_in_pool = _compute_cost(self._expected_usage / self._capacity), self._targets.mask_pool(source)
        selected = []
        for mask, count in ((is_in_pool, _MAX_POOL_DESTINATIONS), (~is_in_pool, _MAX_OTHER_DESTINATIONS)):
            nodes = np.flatnonzero(allowed & mask)
            nodes = nodes[nodes != source]
            selected.append(nodes[np.argpartition(costs[nodes], count)[:count]] if len(nodes) > count else nodes)
        return np.concatenate(selected)

    def compute_move_costs(
        self,
        source: int,
        pods: Sequence[Pod],
        demands: FloatArray,
        destinations: Indexes,
        max_usage: dict[str, FloatArray],
    ) -> FloatArray:
        """Returns the change in cost by pod and destination, or infinity where a node would exceed `max_usage`.

        `demands` is the result of `get_demands` for `pods`.
        """
        expected_demands = self._compute_expected_demands(pods, demands)
        usage, capacity = self._expected_usage[:, [source]], self._capacity[:, [source]]
        source_change = _compute_cost((usage - expected_demands) / capacity) - _compute_cost(usage / capacity)
        usage, capacity = self._expected_usage[:, None, destinations], self._capacity[:, None, destinations]
        increases = _compute_cost((usage + expected_demands[:, :, None]) / capacity) - _compute_cost(usage / capacity)
        limits = np.array([max_usage[name][destinations] for name in self._resources])[:, None]
        fits = (self._usage[:, None, destinations] + demands[:, :, None] <= limits).all(axis=0)
        return np.where(fits, source_change[:, None] + increases, np.inf)

    def filter_cheapest_nodes(self, pod: Pod, nodes: Mask) -> Mask:
        """Returns those of `nodes` whose cost `pod` raises the least; if there are many, the cheaper half."""
        usage, demand = self._expected_usage, self._compute_expected_demands([pod], self.get_demands([pod]))
        increases = _compute_cost((usage + demand) / self._capacity) - _compute_cost(usage / self._capacity)
        ascending = np.sort(increases[nodes])
        index = len(ascending) // 2 if len(ascending) > _MAX_NODES_FOR_EXACT_CHOICE else 0
        cheapest: Mask = nodes & (increases <= ascending[index] * _COST_TOLERANCE)
        return cheapest
