"""Keeps every move within the nodes' measured free memory and cpu, under any policy. Requests can be inaccurate."""

from collections.abc import Iterator

import numpy as np

from rebalancer.cluster.quantities import CPU, MEMORY, format_amount
from rebalancer.holds import Hold, HoldReason
from rebalancer.scheduler.arrays import FloatArray, get_min, has_any
from rebalancer.strategies.capacity.matrix import CapacityLimit
from rebalancer.strategies.capacity.usage_sources import MAX_CPU_PERCENT, MeasuredUsage, UsageSource
from rebalancer.strategies.framework.base import NodeConstraint, ProposedMove

_PREFERRED_MAX_UTILIZATION = 0.9


def _build_limit(usage_source: MeasuredUsage, resource: str, max_usage: FloatArray) -> CapacityLimit:
    """Returns the limit `max_usage`. A node without a sample is evaluated by requests only, as in the scheduler."""
    upper_bounds = usage_source.get_upper_bounds(resource)
    is_known = usage_source.has_metrics | (upper_bounds > 0)
    return CapacityLimit(usage_source, resource, np.where(is_known, max_usage - upper_bounds, np.inf))


class MemoryGuard:
    """Excludes nodes that lack the free memory for a pod's measured usage, and prefers those that keep a margin."""

    def __init__(self, usage_source: MeasuredUsage | None) -> None:
        self._limit: CapacityLimit | None = None
        if usage_source:
            allocatable = usage_source.get_capacity(MEMORY)
            # A terminating pod holds its memory until it has stopped, which may be after the replacement has started.
            max_usage = allocatable - usage_source.get_terminating_usage(MEMORY)
            self._limit = _build_limit(usage_source, MEMORY, max_usage)
            self._margin = allocatable * (1 - _PREFERRED_MAX_UTILIZATION)

    def get_node_constraints(self, proposal: ProposedMove) -> Iterator[NodeConstraint]:
        if not self._limit:
            return
        pod_usage = self._limit.get_demand(proposal.pod, proposal.pod_class)
        remaining = self._limit.get_free_capacity() - pod_usage
        if get_min(remaining) < 0:
            other_nodes = proposal.acceptable.copy()
            if proposal.source is not None:
                other_nodes[proposal.source] = False
            deficit = max(0, -remaining[other_nodes].max(initial=-pod_usage))
            detail = (
                f"it uses {format_amount(MEMORY, pod_usage)} of memory, and by measured usage the feasible node with"
                f" the most free memory lacks {format_amount(MEMORY, deficit)} of that; add capacity"
            )
            yield NodeConstraint(remaining >= 0, Hold(HoldReason.NO_CAPACITY, detail), applies_to_drains=True)
        if has_any(is_below_margin := remaining < self._margin):
            yield NodeConstraint(~is_below_margin)


class CpuGuard:
    """Excludes nodes that a pod's measured usage would take over `MAX_CPU_PERCENT`. In a drain it is a preference.

    If no other node remains, a node may reach the utilization of the pod's source, or the policy's own target.
    """

    def __init__(self, usage_source: MeasuredUsage | None) -> None:
        self._limit: CapacityLimit | None = None
        if usage_source:
            self._limit = _build_limit(usage_source, CPU, usage_source.get_capacity(CPU) * MAX_CPU_PERCENT / 100)

    def get_node_constraints(self, proposal: ProposedMove) -> Iterator[NodeConstraint]:
        if not self._limit or proposal.ignores_capacity:
            return
        pod_usage = self._limit.get_demand(proposal.pod, proposal.pod_class)
        remaining = self._limit.get_free_capacity() - pod_usage
        if get_min(remaining) < 0:
            detail = (
                f"it uses {format_amount(CPU, pod_usage)} of cpu, and by measured usage every feasible node would"
                f" exceed {MAX_CPU_PERCENT}% of its cpu with it; add capacity"
            )
            is_allowed = remaining + _compute_cpu_allowance(self._limit.usage_source, proposal) >= 0
            yield NodeConstraint(is_allowed, Hold(HoldReason.NO_CAPACITY, detail))
            yield NodeConstraint(remaining >= 0)


def _compute_cpu_allowance(usage_source: UsageSource, proposal: ProposedMove) -> FloatArray:
    """Returns the amount of cpu by which `proposal` may take each node over `MAX_CPU_PERCENT`."""
    allocatable, source = usage_source.get_capacity(CPU), proposal.source
    default_limit = max_usage = allocatable * MAX_CPU_PERCENT / 100
    if source is not None and usage_source.has_metrics[source]:
        source_usage = usage_source.get_source_usage(CPU, source, proposal.pod, proposal.pod_class)
        max_usage = np.maximum(max_usage, allocatable * source_usage / max(allocatable[source], 1))
    for limit in (limit for peer in proposal.peers.target_enforcers for limit in peer.get_capacity_limits()):
        if limit.resource == CPU and limit.usage_source.source_key:
            max_usage = np.maximum(max_usage, np.nan_to_num(limit.max_usage, posinf=0))
    return max_usage - default_limit
