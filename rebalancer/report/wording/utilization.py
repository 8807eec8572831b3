"""Formats the utilization of nodes and pools, and selects the nodes to display when the row limit is exceeded."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from rebalancer.report.schema.result import Gauge, NodeReport
from rebalancer.report.text import pluralize


class UtilizationRow(NamedTuple):
    """One row of a utilization table: a node, or the peak values of a pool."""

    name: str
    pods: str
    status: str
    is_overloaded_before: bool
    is_overloaded_after: bool
    gauges: Sequence[Gauge]


def format_gauge_label(gauge: Gauge) -> str:
    return f"{gauge.resource} {gauge.basis}"


def format_percent(value: float | None) -> str:
    return "?" if value is None else f"{value:.0f}%"


def format_change(before: str, after: str) -> str:
    return before if before == after else f"{before} → {after}"


def format_decimal_percent(value: float) -> str:
    return f"{round(value, 1):g}%"


def format_gauge_values(gauge: Gauge) -> str:
    def format_value(value: float | None) -> str:
        """Formats `value`, with a decimal if rounding to an integer would cross the target threshold."""
        return (
            format_decimal_percent(value)
            if value and gauge.exceeds_target(value) != gauge.exceeds_target(round(value))
            else format_percent(value)
        )

    before, after = format_value(gauge.before), format_value(gauge.after)
    return format_change(before, f"~{after}" if gauge.after_predicted and after != before else after)


def format_prediction_legend(nodes: Iterable[NodeReport]) -> str:
    """Returns the legend for the mark on predicted values, or "" if `nodes` have none."""
    has_prediction = any(gauge.after_predicted for node in nodes for gauge in node.gauges)
    return "~ is predicted from the measured usage of the moved pods" if has_prediction else ""


def describe_overload(node: NodeReport) -> str:
    """Returns text such as "n1 (cpu requested 80%, target 60%)", for the gauge of `node` that exceeds its target most
    after the pass.
    """
    gauge = max(
        node.gauges,
        key=lambda candidate: (
            (candidate.after or 0) - (candidate.target or 0) if candidate.exceeds_target(candidate.after) else 0
        ),
    )
    percent, target = format_decimal_percent(gauge.after or 0), format_decimal_percent(gauge.target or 0)
    return f"{node.name} ({format_gauge_label(gauge)} {percent}, target {target})"


def omit_unexceeded_pod_gauges(nodes: Sequence[NodeReport]) -> Sequence[NodeReport]:
    """Returns `nodes` without the gauge of the pod limit, unless it has an idle threshold or exceeds a target.

    A table has a column for the pod count in any case.
    """
    pod_gauges = [gauge for node in nodes for gauge in node.gauges if gauge.resource == "pods"]
    if not pod_gauges or any(
        gauge.idle is not None or gauge.exceeds_target(gauge.before) or gauge.exceeds_target(gauge.after)
        for gauge in pod_gauges
    ):
        return nodes
    return [replace(node, gauges=[gauge for gauge in node.gauges if gauge.resource != "pods"]) for node in nodes]


def format_pool_name(pool: str) -> str:
    return pool or "(unnamed)"


def group_by_pool(nodes: Iterable[NodeReport]) -> dict[str, list[NodeReport]]:
    """Groups `nodes` by pool name, sorted by descending count of overloaded nodes, then by descending size."""
    pools = defaultdict(list)
    for node in nodes:
        pools[format_pool_name(node.pool)].append(node)
    return dict(sorted(pools.items(), key=lambda pool: (-sum(node.hot_before for node in pool[1]), -len(pool[1]))))


def format_thresholds(nodes: Sequence[NodeReport]) -> str:
    """Returns text such as "cpu requested: idle 20%, target 60%", with a range where `nodes` differ."""
    parts = []
    for column in zip(*(node.gauges for node in nodes), strict=False):
        bounds = {"idle": {gauge.idle for gauge in column}, "target": {gauge.target for gauge in column}}
        ranges = [
            f"{name} {_format_range(known_values)}"
            for name, values in bounds.items()
            if (known_values := _drop_none_values(values))
        ]
        if ranges:
            parts.append(f"{format_gauge_label(column[0])}: {', '.join(ranges)}")
    return "; ".join(parts)


def build_node_row(node: NodeReport) -> UtilizationRow:
    overload_status = format_change("hot" if node.hot_before else "ok", "hot" if node.hot_after else "ok")
    if node.state == "ready":
        status = overload_status
    elif overload_status == "ok" or node.state == "removed":
        status = node.state
    else:
        status = f"{node.state}, {overload_status}"
    if node.capacity_type in ("spot", "reserved"):
        status += f", {node.capacity_type}"
    pods = format_change(str(node.pods_before), str(node.pods_after))
    return UtilizationRow(node.name, pods, status, node.hot_before, node.hot_after, node.gauges)


def build_pool_row(name: str, nodes: Sequence[NodeReport]) -> UtilizationRow:
    overloaded_count_before = sum(node.hot_before for node in nodes)
    overloaded_count_after = sum(node.hot_after for node in nodes)
    pods = format_change(f"{sum(node.pods_before for node in nodes):,}", f"{sum(node.pods_after for node in nodes):,}")
    peak_gauges = [_build_peak_gauge(column) for column in zip(*(node.gauges for node in nodes), strict=False)]
    status = f"{format_change(f'{overloaded_count_before:,}', f'{overloaded_count_after:,}')} hot"
    return UtilizationRow(
        f"{name} ({pluralize(len(nodes), 'node')})",
        pods,
        status,
        overloaded_count_before > 0,
        overloaded_count_after > 0,
        peak_gauges,
    )


def get_peak_utilization(node: NodeReport) -> float:
    peak = 0.0
    for gauge in node.gauges:
        if gauge.before is not None and gauge.before > peak:
            peak = gauge.before
    return peak


def select_displayed_nodes(
    nodes: Sequence[NodeReport], subject_names: Iterable[str], max_nodes: int
) -> list[NodeReport]:
    """Returns at most `max_nodes` of `nodes`, by descending peak utilization.

    Selects up to half that number each from `subject_names`, the overloaded nodes and the nodes whose pod count
    changed, in that order, and then from the remainder.
    """
    sorted_nodes = sorted(nodes, key=get_peak_utilization, reverse=True)
    subject_name_set = set(subject_names)
    subject_nodes = [node for node in sorted_nodes if node.name in subject_name_set]
    overloaded_nodes = [node for node in sorted_nodes if node.hot_before or node.hot_after]
    changed_nodes = [node for node in nodes if node.pods_before != node.pods_after]
    changed_nodes.sort(key=lambda node: node.pods_before - node.pods_after)
    selected_names: set[str] = set()
    for node in (
        *subject_nodes[: max_nodes // 2],
        *overloaded_nodes[: max_nodes // 2],
        *changed_nodes[: max_nodes // 2],
        *overloaded_nodes,
        *changed_nodes,
        *sorted_nodes,
    ):
        if len(selected_names) == max_nodes:
            break
        selected_names.add(node.name)
    return [node for node in sorted_nodes if node.name in selected_names]


def _drop_none_values(values: Iterable[float | None]) -> list[float]:
    return [value for value in values if value is not None]


def _format_range(values: list[float]) -> str:
    low, high = format_decimal_percent(min(values)), format_decimal_percent(max(values))
    return low if low == high else f"{low} to {high}"


def _build_peak_gauge(gauges: Sequence[Gauge]) -> Gauge:
    """Returns a `Gauge` with the maximum values among `gauges`.

    Its target is None unless all targets that are set are equal.
    """
    targets = _drop_none_values({gauge.target for gauge in gauges})
    after = max(_drop_none_values([gauge.after for gauge in gauges]), default=None)
    return Gauge(
        gauges[0].resource,
        gauges[0].basis,
        before=max(_drop_none_values([gauge.before for gauge in gauges]), default=None),
        after=after,
        idle=min(_drop_none_values({gauge.idle for gauge in gauges}), default=None),
        target=targets[0] if len(targets) == 1 else None,
        after_predicted=any(gauge.after_predicted for gauge in gauges if gauge.after == after),
    )
