"""LowNodeUtilization's thresholds, for one pool."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rebalancer.policy.arguments import LowNodeUtilization
from rebalancer.report.text import pluralize
from rebalancer.scheduler.arrays import FloatArray, Mask
from rebalancer.strategies.capacity.usage_sources import UsageSource

Percentages = dict[str, float]
# With `fillIdleNodes`, a node is filled if its highest utilization is at most this fraction of the pool's highest mean.
_MAX_IDLE_FRACTION = 0.5


class Thresholds(NamedTuple):
    """One pool's thresholds in percent, and whether it has enough idle nodes for the strategy to act."""

    idle: Percentages
    target: Percentages
    """A node over any of these is overloaded."""
    relief: Percentages
    """The level to which an overloaded node is relieved. It equals `target` unless there are `hotThresholds`."""
    idle_node_count: int = 0
    is_active: bool = True
    advice: str = ""
    """The change that would activate the strategy, if it is inactive."""
    fill: Percentages = {}
    """With `fillIdleNodes`, the level up to which `fill_nodes` are filled, from the nodes that exceed it."""
    fill_nodes: tuple[str, ...] = ()


def compute_pool_thresholds(
    arguments: LowNodeUtilization,
    usage_source: UsageSource,
    utilization: dict[str, FloatArray],
    members: Mask,
    node_names: Sequence[str],
) -> Thresholds:
    """Returns the thresholds of one pool. `members` masks those of `node_names` in the pool that can accept a pod.

    `utilization` has every node's percentage for each resource of `arguments.target_thresholds`.
    """
    percents = {name: percent[members] for name, percent in utilization.items()}
    idle, relief, means = dict(arguments.thresholds), dict(arguments.target_thresholds), Percentages()
    if arguments.use_deviation_thresholds:
        for name, percent in percents.items():
            # Upstream weights nodes equally. With weights by capacity, moves within the pool do not change the mean.
            mean = means[name] = _compute_mean(
                percent, None if arguments.pools == "none" else usage_source.get_capacity(name)[members]
            )
            relief[name] = min(100, max(mean + relief[name], arguments.floor))
            if name in idle:
                idle[name] = max(0, mean - idle[name])
    target = relief | arguments.hot_thresholds
    if arguments.hot_deviation is not None:
        for name, threshold in arguments.hot_thresholds.items():
            target[name] = min(100, max(threshold, means[name] + arguments.hot_deviation))
    thresholds = Thresholds(idle, target, {name: min(level, target[name]) for name, level in relief.items()})
    if arguments.fill_idle_nodes:
        peaks = np.nan_to_num(list(percents.values())).max(axis=0)
        fill_nodes = np.flatnonzero(members)[peaks <= _MAX_IDLE_FRACTION * max(means.values())]
        thresholds = thresholds._replace(
            fill={name: min(max(mean, arguments.floor), target[name]) for name, mean in means.items()},
            fill_nodes=tuple(node_names[node] for node in fill_nodes),
        )
    return _count_idle_nodes(arguments, thresholds, percents) if idle else thresholds


def _count_idle_nodes(
    arguments: LowNodeUtilization, thresholds: Thresholds, percents: dict[str, FloatArray]
) -> Thresholds:
    """Returns `thresholds` with the number of idle nodes, and inactive if that is too low."""
    idle = thresholds.idle
    # The percentage points by which each node exceeds the idle threshold.
    points_over_idle = np.max([np.nan_to_num(percents[name]) - limit for name, limit in idle.items()], axis=0)
    count, required_count = int((points_over_idle <= 0).sum()), arguments.number_of_nodes + 1
    if count >= required_count:
        return thresholds._replace(idle_node_count=count)
    advice = f"the strategy requires {pluralize(required_count, 'idle node')}"
    if len(points_over_idle) >= required_count:
        verb = "lower" if arguments.use_deviation_thresholds else "raise"
        points = int(np.ceil(np.sort(points_over_idle)[required_count - 1]))
        advice += f": {verb} `thresholds` by {pluralize(points, 'point')}"
    return thresholds._replace(idle_node_count=count, is_active=False, advice=advice)


def _compute_mean(percent: FloatArray, sizes: FloatArray | None) -> float:
    is_known = ~np.isnan(percent)
    return (
        float(np.average(percent[is_known], weights=None if sizes is None else sizes[is_known]))
        if is_known.any()
        else 100
    )
