"""Each node's target utilization, and its excess over that target."""

import numpy as np

from rebalancer.policy import arguments
from rebalancer.scheduler.arrays import ALL, FloatArray, Mask, NodeIndexer
from rebalancer.strategies.capacity.formatting import format_over_target
from rebalancer.strategies.capacity.matrix import CapacityMatrix
from rebalancer.strategies.capacity.pools import get_pool_names
from rebalancer.strategies.capacity.usage_sources import create_usage_source
from rebalancer.strategies.framework.cluster_state import ClusterState
from rebalancer.strategies.low_node_utilization.pass_state import LowUtilizationState
from rebalancer.strategies.low_node_utilization.thresholds import Thresholds, compute_pool_thresholds


class Targets:
    """Every node's thresholds. They are computed at the start of a pass, and again whenever no moves remain."""

    def __init__(
        self,
        strategy_arguments: arguments.LowNodeUtilization,
        cluster: ClusterState,
        state: LowUtilizationState,
        falls_back_to_requests: bool,
    ) -> None:
        self.arguments, self.cluster, self._state = strategy_arguments, cluster, state
        self.falls_back_to_requests = falls_back_to_requests
        self.usage_source = create_usage_source(
            cluster, strategy_arguments, state.usage_baseline, falls_back_to_requests
        )
        self.evaluated = cluster.sources & ~(cluster.virtual | cluster.departing) & self.usage_source.has_metrics
        self.pools = get_pool_names(cluster, strategy_arguments.pools)
        self.members: dict[str, list[int]] = {}
        for node, pool in enumerate(self.pools):
            self.members.setdefault(pool, []).append(node)
        self._pool_codes = np.unique(self.pools, return_inverse=True)[1]
        self.has_two_levels = bool(strategy_arguments.hot_thresholds)
        self.has_multiple_means = strategy_arguments.use_deviation_thresholds and len(self.members) > 1
        self.thresholds = state.thresholds
        self._compute_thresholds()

    def recompute_thresholds(self) -> None:
        """Recomputes the thresholds, since moves can change a pool's mean and its number of idle nodes."""
        # The nodes that are still overloaded stay selected, even if their pool has no idle node left.
        self._state.unresolved_nodes = [self.cluster.nodes.names[node] for node in self.list_overloaded_nodes()]
        self.thresholds.clear()
        self._compute_thresholds()

    def _compute_thresholds(self) -> None:
        strategy_arguments, cluster = self.arguments, self.cluster
        utilization = {name: self.usage_source.get_utilization(name) for name in strategy_arguments.target_thresholds}
        for pool in self.members.keys() - self.thresholds.keys():
            members = cluster.nodes.mask_indexes(self.members[pool]) & self.evaluated & cluster.destinations
            self.thresholds[pool] = compute_pool_thresholds(
                strategy_arguments, self.usage_source, utilization, members, cluster.nodes.names
            )

        thresholds_by_node = [self.thresholds[pool] for pool in self.pools]
        self.is_active = (
            cluster.nodes.create_mask(thresholds.is_active for thresholds in thresholds_by_node)
            & self.usage_source.has_metrics
        )
        self.is_enforced: Mask = self.is_active | cluster.nodes.mask_names(self._state.unresolved_nodes)
        self.idle = {
            name: np.array([thresholds.idle[name] for thresholds in thresholds_by_node], float)
            for name in strategy_arguments.thresholds
        }
        self.target = {
            name: np.array([thresholds.target[name] for thresholds in thresholds_by_node], float)
            for name in strategy_arguments.target_thresholds
        }
        relief = {
            name: np.array([thresholds.relief[name] for thresholds in thresholds_by_node], float)
            for name in self.target
        }
        is_fillable = self.evaluated
        if strategy_arguments.autoscaled_target is not None:
            is_fillable = is_fillable & ~cluster.bin_packed
            for level in (*self.target.values(), *relief.values()):
                level[cluster.bin_packed] = strategy_arguments.autoscaled_target
        self.max_usage, self.max_relief_usage = self._convert_to_amounts(self.target), self._convert_to_amounts(relief)
        self.capacity = CapacityMatrix.from_max_usage(self.usage_source, self.max_usage)
        self.relief_capacity = CapacityMatrix.from_max_usage(self.usage_source, self.max_relief_usage)
        self._compute_fill_levels(thresholds_by_node, is_fillable)

    def _compute_fill_levels(self, thresholds_by_node: list[Thresholds], is_fillable: Mask) -> None:
        fill_nodes = (name for thresholds in self.thresholds.values() for name in thresholds.fill_nodes)
        self.is_fill_destination: Mask = self.cluster.nodes.mask_names(fill_nodes) & is_fillable
        self.is_fill_source: Mask = is_fillable & np.isin(self._pool_codes, self._pool_codes[self.is_fill_destination])
        self.max_fill_usage = self._convert_to_amounts(
            {
                name: np.array([thresholds.fill.get(name, 100) for thresholds in thresholds_by_node], float)
                for name in self.target
            }
        )

    def _convert_to_amounts(self, percents: dict[str, FloatArray]) -> dict[str, FloatArray]:
        return {name: percent * self.usage_source.get_capacity(name) / 100 for name, percent in percents.items()}

    def mask_pool(self, node: int) -> Mask:
        """Returns the nodes in the pool of `node`."""
        members: Mask = self._pool_codes == self._pool_codes[node]
        return members

    def get_overload(self, nodes: NodeIndexer = ALL) -> FloatArray:
        """Returns the excess of each of `nodes` over its target, as a fraction of its capacity, for the resource with
        the largest excess.
        """
        usage_source, evaluated = self.usage_source, self.evaluated[nodes]
        max_overload = np.zeros(len(evaluated))
        for name, limit in self.max_usage.items():
            capacity = usage_source.get_capacity(name)[nodes]
            excess = usage_source.get_node_usage(name)[nodes] - limit[nodes]
            max_overload = np.maximum(max_overload, excess / np.where(capacity > 0, capacity, np.inf))
        return max_overload * evaluated

    def list_overloaded_nodes(self) -> list[int]:
        """Returns the overloaded nodes whose targets are enforced, by descending overload."""
        overload = self.get_overload() * self.is_enforced
        overloaded_nodes = np.flatnonzero(overload)
        return sorted(overloaded_nodes.tolist(), key=(-overload).item)

    def get_excess(self, node: int) -> dict[str, float]:
        """Returns the usage of `node` above its target, for each resource on which it is overloaded."""
        excess = {
            name: float(self.usage_source.get_node_usage(name)[node] - limit[node])
            for name, limit in self.max_usage.items()
        }
        return {
            name: amount for name, amount in excess.items() if amount > 0 and self.usage_source.get_capacity(name)[node]
        }

    def describe_violation(self, node: int, excess: dict[str, float]) -> str:
        """Describes the resource in `excess` on which `node` is the most overloaded."""
        usage_source = self.usage_source
        name = max(excess, key=lambda name: excess[name] / usage_source.get_capacity(name)[node])
        comparison = format_over_target(
            100 * usage_source.get_node_usage(name)[node] / usage_source.get_capacity(name)[node],
            self.target[name][node],
        )
        return f"{usage_source.get_basis(name)} {name} on {self.cluster.nodes.names[node]} is {comparison}"
