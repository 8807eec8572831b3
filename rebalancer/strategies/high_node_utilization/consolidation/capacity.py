"""The limits of consolidation: the ceiling, and the targets of other strategies."""

import numpy as np

from rebalancer.cluster.quantities import CPU, MEMORY
from rebalancer.strategies.capacity.matrix import CapacityLimit, CapacityMatrix
from rebalancer.strategies.capacity.usage_sources import (
    MAX_CPU_PERCENT,
    UsageBaseline,
    UsageSource,
    find_resource_usage,
)
from rebalancer.strategies.framework.cluster_state import ClusterState
from rebalancer.strategies.framework.peers import Peers


class CeilingCapacity(CapacityMatrix):
    """A limit for each requested resource and, if there are samples, for measured memory and cpu."""

    def __init__(self, cluster: ClusterState, peers: Peers, ceiling: float, baseline: UsageBaseline) -> None:
        nodes, requested_usage, measured_usage = (
            cluster.nodes,
            UsageSource(cluster),
            find_resource_usage(cluster, baseline),
        )
        # Only cpu and memory need headroom: 85% of one GPU rounds down to 0.
        max_percentages = {
            (name, "requested"): np.full(nodes.size, ceiling if name in (CPU, MEMORY) else 100.0)
            for name in sorted({CPU, MEMORY, *cluster.placement.requested_without_terminating})
        }
        if measured_usage:
            max_percentages[MEMORY, "measured"] = np.full(nodes.size, ceiling)
            max_percentages[CPU, "measured"] = np.full(nodes.size, float(MAX_CPU_PERCENT))
        self.display_name = f"the ceiling of {ceiling:g}%"
        # A node over another strategy's target would lose pods again, to the nodes that were emptied.
        for series in (series for peer in peers.utilization_reporters for series in peer.get_utilization_series()):
            key = series.resource, series.basis
            is_measurable = series.basis == "requested" or (measured_usage and series.resource in (CPU, MEMORY))
            if series.target is not None and is_measurable:
                max_percentages[key] = np.fmin(max_percentages.get(key, 100), series.target)
                if (series.target < ceiling).any():
                    self.display_name = f"the ceiling of {ceiling:g}% or LowNodeUtilization's lower target"
        limits = []
        for (name, basis), percent in max_percentages.items():
            usage_source, max_usage = requested_usage, np.floor(percent * nodes.allocatable[name] / 100)
            if measured_usage and basis == "measured":
                usage_source = measured_usage
                # A node whose sample is older than a move counts by its requests, or by that sample if it is higher.
                max_usage -= np.maximum(measured_usage.get_upper_bounds(name) - measured_usage.get_node_usage(name), 0)
            limits.append(CapacityLimit(usage_source, name, max_usage))
        super().__init__(limits)
