"""The value of removing each node: its price if the policy gives one, and otherwise a relative weight."""

import numpy as np

from rebalancer.cluster.capacity_types import INSTANCE_TYPE_LABELS, get_instance_type
from rebalancer.cluster.quantities import CPU, MEMORY
from rebalancer.scheduler.arrays import FloatArray
from rebalancer.strategies.framework.cluster_state import ClusterState

_MILLICORES_PER_SQUARED_DEVICE = 20_000
"""The weight is quadratic, because a node with many GPUs usually has costlier ones, and only it can run large pods."""
_CAPACITY_TYPE_FACTORS = {"spot": 0.3, "reserved": 0.1}
"""Relative to on-demand. A reservation is billed whether or not its node runs."""


def get_hourly_prices(cluster: ClusterState) -> FloatArray:
    """Returns each node's price from the policy's `prices.hourly`, or NaN if it has none."""
    nodes, prices_by_type = cluster.nodes, cluster.policy.prices.hourly
    prices = np.full(nodes.size, np.nan)
    if prices_by_type:
        nodes.used_label_keys.update(INSTANCE_TYPE_LABELS)
        for index, (node, capacity_type) in enumerate(zip(nodes.nodes, cluster.spot_nodes.capacity_types, strict=True)):
            if instance_prices := prices_by_type.get(get_instance_type(node.metadata.labels) or ""):
                prices[index] = instance_prices.get_price(capacity_type) or np.nan
    return prices


def compute_node_values(cluster: ClusterState) -> FloatArray:
    """Returns the value of each node, in units that are only comparable with each other.

    If only some nodes have a price, the others' weights are converted at the median ratio of price to weight.
    """
    weights, prices = _compute_weights(cluster), get_hourly_prices(cluster)
    has_price = ~np.isnan(prices) & (weights > 0)
    if not has_price.any():
        return weights
    return np.where(has_price, prices / np.median(prices[has_price] / weights[has_price]), weights)


def are_nodes_weighted(cluster: ClusterState) -> bool:
    """Returns whether anything but CPU and memory affects `compute_node_values`."""
    return bool(cluster.accelerators.names or cluster.policy.prices.hourly) or len(set(_get_factors(cluster))) > 1


def _compute_weights(cluster: ClusterState) -> FloatArray:
    nodes = cluster.nodes
    sizes = (nodes.allocatable[CPU], nodes.allocatable[MEMORY])
    shares = sum((allocatable / max(allocatable.sum(), 1) for allocatable in sizes), nodes.create_zeros())
    # The factor 2 adds the memory that comes with those cores on the average node.
    device_millicores = 2 * _MILLICORES_PER_SQUARED_DEVICE * cluster.accelerators.device_counts**2
    shares += device_millicores / max(nodes.allocatable[CPU].sum(), 1)
    weights: FloatArray = shares * nodes.size * _get_factors(cluster)
    return weights


def _get_factors(cluster: ClusterState) -> FloatArray:
    capacity_types = cluster.spot_nodes.capacity_types
    return np.array([_CAPACITY_TYPE_FACTORS.get(capacity_type or "", 1.0) for capacity_type in capacity_types])
