"""Lists the nodes that are empty after a pass that packs pods."""

from collections.abc import Iterator

import numpy as np

from rebalancer.cluster.quantities import CPU, MEMORY, MIB
from rebalancer.planner.planner import Planner
from rebalancer.report.schema.result import EmptyNode
from rebalancer.strategies.capacity.node_values import get_hourly_prices
from rebalancer.strategies.framework.reporting import NodeRemover
from rebalancer.strategies.high_node_utilization.scale_down import is_node_empty


def iter_empty_nodes(planner: Planner) -> Iterator[EmptyNode]:
    cluster, nodes = planner.cluster, planner.cluster.nodes
    removable = nodes.no_nodes
    for strategy in planner.strategies:
        if isinstance(strategy, NodeRemover):
            removable = removable | strategy.get_removable_nodes()
    prices = get_hourly_prices(cluster)
    for node in np.flatnonzero(removable).tolist():
        if is_node_empty(cluster, node):
            has_price = not np.isnan(prices[node])
            yield EmptyNode(
                name=nodes.names[node],
                cores=float(nodes.allocatable[CPU][node]) / 1000,
                gib=round(float(nodes.allocatable[MEMORY][node]) / (1024 * MIB), 3),
                freed=cluster.record.by_node[nodes.names[node]] > 0,
                accelerators={
                    name: int(amount)
                    for name in cluster.accelerators.device_names
                    if (amount := nodes.allocatable[name][node])
                },
                hourly_price=float(prices[node]) if has_price else None,
                currency=cluster.policy.prices.currency if has_price else None,
            )
