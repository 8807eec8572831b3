"""The constraints that LowNodeUtilization's targets put on the destination of any strategy's move."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from rebalancer.holds import Hold, HoldReason
from rebalancer.scheduler.arrays import Mask
from rebalancer.strategies.capacity.matrix import CapacityMatrix
from rebalancer.strategies.capacity.shortfall import describe_smallest_deficit
from rebalancer.strategies.framework.base import NodeConstraint, ProposedMove
from rebalancer.strategies.low_node_utilization.optional_moves import NO_RELIEF_CAPACITY
from rebalancer.strategies.low_node_utilization.targets import Targets

_EXCEEDS_SOURCE_UTILIZATION = Hold(
    HoldReason.NO_CAPACITY,
    "every node is over its target, and would exceed the utilization of the pod's current node; add capacity",
)
_WOULD_COLOCATE = Hold(
    HoldReason.NO_BETTER_NODE,
    "the only node with free capacity for it runs all the other replicas, so a move would colocate them; add a node",
)


def iter_own_move_constraints(targets: Targets, proposal: ProposedMove, source: int) -> Iterator[NodeConstraint]:
    """Yields the constraints on `proposal`, which moves a pod off the overloaded node `source`."""
    cluster, pod, pod_class = targets.cluster, proposal.pod, proposal.pod_class
    if not proposal.ignores_capacity:
        if targets.has_multiple_means and (capacity := _limit_to_source_targets(targets, proposal, source)).limits:
            build_hold = partial(_build_capacity_hold, targets, capacity, proposal)
            yield NodeConstraint(capacity.filter_fitting_nodes(pod, pod_class), build_hold, is_persistent=False)
        within_limits = targets.usage_source.has_metrics & targets.capacity.filter_fitting_nodes(pod, pod_class)
        yield NodeConstraint(within_limits, partial(_build_capacity_hold, targets, targets.capacity, proposal))
    replicas = cluster.placement.get_replica_counts(pod_class).by_node
    if len(replicas) == 1 and source not in replicas:
        yield NodeConstraint(~cluster.nodes.mask_indexes(replicas), _WOULD_COLOCATE, is_persistent=False)


def iter_other_move_constraints(targets: Targets, proposal: ProposedMove) -> Iterator[NodeConstraint]:
    """Yields the constraints on `proposal`, which is another strategy's move."""
    if proposal.ignores_capacity:
        return
    usage_source, source, spreads_replicas = targets.usage_source, proposal.source, proposal.strategy.spreads_replicas
    within_limits = usage_source.has_metrics & targets.capacity.filter_fitting_nodes(proposal.pod, proposal.pod_class)
    build_hold = partial(_build_capacity_hold, targets, targets.capacity, proposal)
    if (
        spreads_replicas
        and source is not None
        and not within_limits[source]
        and _are_all_overloaded(targets, proposal, source)
    ):
        capacity = _limit_to_source_utilization(targets, proposal, source)
        yield NodeConstraint(
            capacity.filter_fitting_nodes(proposal.pod, proposal.pod_class), _EXCEEDS_SOURCE_UTILIZATION
        )
    elif _makes_source_idle(targets, proposal):
        yield NodeConstraint(within_limits, build_hold)
    else:
        # Where the strategy is inactive, a pod that must leave its node may overload another as a last resort.
        is_enforced = usage_source.has_metrics if spreads_replicas else targets.is_active
        if is_enforced.all():
            yield NodeConstraint(within_limits, build_hold)
        else:
            yield NodeConstraint(within_limits | ~is_enforced, build_hold)
            yield NodeConstraint(within_limits)
    if targets.has_two_levels:
        yield from _iter_relief_level_constraints(targets, proposal)


def _iter_relief_level_constraints(targets: Targets, proposal: ProposedMove) -> Iterator[NodeConstraint]:
    """Yields the constraint that keeps `proposal`, another strategy's move, within the relief level."""
    # Measured usage fluctuates, so an optional move must leave that margin.
    is_required = bool(targets.usage_source.source_key) and proposal.strategy.is_optional_move(proposal.pod)
    # A strategy that relieves nodes selects the best destination by its own usage source.
    if is_required or not proposal.strategy.relieves_nodes:
        fits = targets.relief_capacity.filter_fitting_nodes(proposal.pod, proposal.pod_class)
        yield NodeConstraint(fits, NO_RELIEF_CAPACITY if is_required else None, is_persistent=False)


def _build_capacity_hold(targets: Targets, capacity: CapacityMatrix, proposal: ProposedMove, among: Mask) -> Hold:
    if not (among := among & targets.usage_source.has_metrics).any():
        return Hold(HoldReason.MISSING_METRICS, "no node that it fits on has fresh metrics; wait for them")
    deficits = capacity.group_by_resource(capacity.compute_deficits(proposal.pod, proposal.pod_class))
    smallest_deficit = describe_smallest_deficit(targets.cluster.nodes, among, deficits)
    return Hold(
        HoldReason.NO_CAPACITY,
        f"every node that it fits on would go over its target: {smallest_deficit};"
        f" add capacity, or raise {'hotThresholds' if targets.has_two_levels else 'targetThresholds'}",
    )


def _limit_to_source_targets(targets: Targets, proposal: ProposedMove, source: int) -> CapacityMatrix:
    """Returns the targets of `source` as limits for every node, for the resources on which `source` is overloaded.

    Without them a small pool, whose mean follows its usage, would fill up.
    """
    usage_source = targets.usage_source
    max_usage = {
        name: targets.target[name][source] * usage_source.get_capacity(name) / 100
        for name, limit in targets.max_usage.items()
        if usage_source.get_source_usage(name, source, proposal.pod, proposal.pod_class) > limit[source]
    }
    return CapacityMatrix.from_max_usage(usage_source, max_usage)


def _limit_to_source_utilization(targets: Targets, proposal: ProposedMove, source: int) -> CapacityMatrix:
    """Returns limits at the utilization that `source` had with the pod, or at a node's own target if that is higher."""
    usage_source, max_usage = targets.usage_source, {}
    for name, limit in targets.max_usage.items():
        capacity = usage_source.get_capacity(name)
        source_usage = usage_source.get_source_usage(name, source, proposal.pod, proposal.pod_class)
        max_usage[name] = np.maximum(limit, source_usage * capacity / max(capacity[source], 1))
    return CapacityMatrix.from_max_usage(usage_source, max_usage)


def _are_all_overloaded(targets: Targets, proposal: ProposedMove, source: int) -> bool:
    """Returns whether every node that the pod of `proposal` could run on, other than `source`, is overloaded."""
    has_metrics = targets.usage_source.has_metrics
    within_limits = targets.capacity.get_free_capacity().min(axis=0) >= 0
    not_overloaded = proposal.strategy.get_eligible_nodes(proposal.pod_class) & (within_limits | ~has_metrics)
    not_overloaded[source] = False
    return bool(has_metrics[source]) and not not_overloaded.any()


def _makes_source_idle(targets: Targets, proposal: ProposedMove) -> bool:
    """Returns whether `proposal` makes its source idle, in a pool that had too few idle nodes for the strategy to act.

    If the pod could return to the source, halfway to the target counts too: a few more moves would make the node idle.
    """
    source, usage_source = proposal.source, targets.usage_source
    if (
        source is None
        or targets.is_active[source]
        or not (usage_source.has_metrics[source] and targets.cluster.destinations[source])
    ):
        return False
    margin = 0.5 if proposal.acceptable[source] else 0
    return all(
        100 * usage_source.get_node_usage(name)[source]
        <= (idle[source] + margin * (targets.target[name][source] - idle[source]))
        * usage_source.get_capacity(name)[source]
        for name, idle in targets.idle.items()
    )
