"""The findings of LowNodeUtilization at the start of a pass, per pool."""

import numpy as np

from rebalancer.report.text import pluralize
from rebalancer.scheduler.arrays import Mask
from rebalancer.strategies.capacity.formatting import format_percentages
from rebalancer.strategies.capacity.pools import SINGLE_POOL_NAME
from rebalancer.strategies.low_node_utilization.targets import Targets
from rebalancer.strategies.low_node_utilization.thresholds import Thresholds

_MAX_REPORTED_POOLS = 10


def build_findings(targets: Targets) -> list[str]:
    cluster, usage_source = targets.cluster, targets.usage_source
    if usage_source.error:
        return [f"measured usage is not evaluated: {usage_source.error}"]
    is_overloaded = targets.get_overload() > 0
    pools = {pool: cluster.nodes.mask_indexes(members) & targets.evaluated for pool, members in targets.members.items()}
    sorted_pools = sorted(
        (pool for pool in pools if pools[pool].any()), key=lambda pool: -is_overloaded[pools[pool]].sum()
    )
    lines = [_describe_pool(targets, pool, pools[pool], is_overloaded) for pool in sorted_pools[:_MAX_REPORTED_POOLS]]
    if omitted_pools := sorted_pools[_MAX_REPORTED_POOLS:]:
        overloaded_count = sum(int(is_overloaded[pools[pool]].sum()) for pool in omitted_pools)
        lines.append(
            f"in {pluralize(len(omitted_pools), 'more pool')}, {pluralize(overloaded_count, 'node')} over the target"
        )
    if unmeasured_count := int((cluster.sources & ~cluster.virtual & ~usage_source.has_metrics).sum()):
        lines.append(f"{pluralize(unmeasured_count, 'node')} skipped for lack of fresh metrics")
    return lines or ["no ready node to evaluate"]


def _describe_pool(targets: Targets, pool: str, members: Mask, is_overloaded: Mask) -> str:
    thresholds, cluster = targets.thresholds[pool], targets.cluster
    prefix = "" if pool == SINGLE_POOL_NAME or len(targets.members) == 1 else f"in pool {pool}, "
    target = format_percentages(
        {name: float(node_targets[members].min()) for name, node_targets in targets.target.items()}
    )
    target_phrase = f"over the {targets.usage_source.get_basis(next(iter(targets.target)))} target ({target})"
    if targets.arguments.autoscaled_target is not None and cluster.bin_packed[members].all():
        target_phrase += " for a scheduler that packs nodes" if cluster.is_most_allocated else " for autoscaled nodes"
    overloaded_count = int(is_overloaded[members].sum())
    if fill_phrase := _describe_fill(targets, members, thresholds):
        count_phrase = pluralize(overloaded_count, "node") if overloaded_count else "no node is"
        return f"{prefix}{count_phrase} {target_phrase}; {fill_phrase}"
    if not overloaded_count:
        return f"{prefix}no node is {target_phrase}; {_describe_headroom(targets, members, thresholds)}"
    finding = f"{prefix}{pluralize(overloaded_count, 'node')} {target_phrase}"
    if thresholds.idle:
        finding += f" and {thresholds.idle_node_count} idle (at most {format_percentages(thresholds.idle)})"
    return finding if thresholds.is_active else f"{finding}; {thresholds.advice}"


def _describe_fill(targets: Targets, members: Mask, thresholds: Thresholds) -> str:
    """Describes the idle nodes among `members`, or returns "" if there is none, or no node to fill them from."""
    idle_count = int(targets.is_fill_destination[members].sum())
    is_over = np.any(
        [targets.usage_source.get_node_usage(name) > limit for name, limit in targets.max_fill_usage.items()], axis=0
    )
    if not (idle_count and thresholds.is_active and (is_over & targets.is_fill_source)[members].any()):
        return ""
    return f"{pluralize(idle_count, 'idle node')} can take pods from nodes over {format_percentages(thresholds.fill)}"


def _describe_headroom(targets: Targets, members: Mask, thresholds: Thresholds) -> str:
    """Describes the effect of a lower target on `members`.

    It helps only if utilization is uneven and enough nodes are idle.
    """
    utilization = {name: np.nan_to_num(targets.usage_source.get_utilization(name)[members]) for name in targets.target}
    uneven = {name: float(percentages.max()) for name, percentages in utilization.items() if np.ptp(percentages) >= 1}
    if not uneven:
        formatted_utilization = format_percentages(
            {name: float(percentages.max()) for name, percentages in utilization.items()}
        )
        return (
            f"the only node is at {formatted_utilization}"
            if members.sum() == 1
            else f"utilization is even, at {formatted_utilization}"
        )
    advice_suffix = "" if thresholds.is_active else f", but {thresholds.advice}"
    return (
        f"a target under the highest utilization ({format_percentages(uneven)}) would select that node{advice_suffix}"
    )
