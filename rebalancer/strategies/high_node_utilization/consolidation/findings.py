"""The findings of consolidation at the start of a pass."""

import numpy as np

from rebalancer.cluster.quantities import CPU, MEMORY
from rebalancer.report.text import pluralize
from rebalancer.strategies.capacity.formatting import format_percentages
from rebalancer.strategies.framework.cluster_state import ClusterState
from rebalancer.strategies.high_node_utilization.consolidation.capacity import CeilingCapacity
from rebalancer.strategies.high_node_utilization.consolidation.search_input import Occupancy


def build_findings(cluster: ClusterState, capacity: CeilingCapacity, occupancy: Occupancy, ceiling: float) -> list[str]:
    """Returns the number of nodes in use, and a lower bound on the number that their pods need under `capacity`."""
    in_use = cluster.sources & ~cluster.virtual & (occupancy.move_counts > 0)
    if not in_use.any():
        return ["no node has a pod to move"]
    free_capacity, demand = capacity.get_free_capacity()[:, in_use], occupancy.demand[:, in_use]
    # For each resource, the nodes are accumulated by descending capacity until they meet the total demand.
    cumulative_capacity = np.cumsum(-np.sort(-np.maximum(free_capacity, 0) - demand, axis=1), axis=1)
    min_node_count = max(1, 1 + int((cumulative_capacity < demand.sum(axis=1, keepdims=True)).sum(axis=1).max()))
    requested, allocatable = cluster.placement.requested_without_terminating, cluster.nodes.allocatable
    utilization = format_percentages(
        {name: 100 * requested[name][in_use].sum() / max(allocatable[name][in_use].sum(), 1) for name in (CPU, MEMORY)}
    )
    usage = f"{pluralize(int(in_use.sum()), 'node')} in use ({utilization} requested)"
    finding = f"{usage}; under {capacity.display_name}"
    if min_node_count < in_use.sum():
        return [f"{finding} their pods need at least {min_node_count:,}, if all could move anywhere"]
    return [f"{finding} none can be emptied" + ("; raise `ceiling`" if min_node_count > 1 and ceiling < 100 else "")]
