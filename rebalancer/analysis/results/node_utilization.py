"""Builds the node rows of a report.

Whether a node is overloaded is derived from its gauges, so the two always agree.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from rebalancer.cluster.quantities import CPU, MEMORY
from rebalancer.moves.record import UsageTransfer
from rebalancer.planner.planner import Planner
from rebalancer.report.schema.result import Basis, Gauge, NodeReport, NodeState
from rebalancer.scheduler.arrays import FloatArray, Indexes
from rebalancer.strategies.capacity.pools import get_pool_names
from rebalancer.strategies.capacity.usage_sources import UsageSource, find_resource_usage
from rebalancer.strategies.framework.peers import UtilizationSeries
from rebalancer.strategies.low_node_utilization.strategy import LowNodeUtilization

_FLOAT_TOLERANCE = 1e-9
_NodeAttributes = dict[str, tuple[str, NodeState]]
"""Each node's pool and state."""


class _GaugeKey(NamedTuple):
    resource: str
    basis: Basis
    source_key: str


class _Column(NamedTuple):
    """One gauge of every node, in percent. NaN is unknown, or no threshold."""

    percent: FloatArray
    idle: FloatArray
    target: FloatArray

    def merge_stricter(self, other: "_Column") -> "_Column":
        """Returns a column that has, for each node, the lower target of this column and `other`, and the corresponding
        idle threshold.
        """
        is_other_stricter = (other.target <= self.target) | (np.isnan(self.target) & ~np.isnan(other.target))
        is_other_stricter |= np.isnan(self.target) & np.isnan(self.idle)
        return _Column(
            np.fmax(self.percent, other.percent),
            np.where(is_other_stricter, other.idle, self.idle),
            np.fmin(self.target, other.target),
        )


class NodeUtilization:
    """Every node's utilization and thresholds at one point in time.

    It keeps no reference to the `ClusterState`, so a live pass can free that when it replans.
    """

    def __init__(self, planner: Planner) -> None:
        cluster = planner.cluster
        self.node_names, self._node_indexes = cluster.nodes.names, cluster.nodes.index
        self.attributes = _get_node_attributes(planner)
        self.capacity_types = dict(zip(cluster.nodes.names, cluster.spot_nodes.capacity_types, strict=True))
        self.pod_counts = list(map(len, cluster.placement.pods_by_node))
        self.columns: dict[_GaugeKey, _Column] = {}
        for resource in (CPU, MEMORY):
            self._add_series(UtilizationSeries(resource, "requested", UsageSource(cluster).get_utilization(resource)))
        # In reverse, so that of two strategies with the same target, the first has its idle threshold shown.
        for strategy in reversed(planner.evaluator.peers.utilization_reporters):
            for series in strategy.get_utilization_series():
                self._add_series(series)
        source_key = cluster.snapshot.resource_usage_key
        self._measured_memory_key = _GaugeKey(MEMORY, "measured", source_key)
        # Measured usage limits the destinations under every policy, so it is shown even if no strategy evaluates it.
        missing_resources = [name for name in (CPU, MEMORY) if (name, "measured", source_key) not in self.columns]
        if missing_resources and (measured := find_resource_usage(cluster)) and measured.has_metrics.any():
            for name in missing_resources:
                percent = measured.get_utilization(name)
                self._add_series(UtilizationSeries(name, "measured", percent, source_key=source_key))
        self.allocatable = {
            key.resource: cluster.nodes.allocatable[key.resource] for key in self.columns if key.basis == "requested"
        }

    def _add_series(self, series: UtilizationSeries) -> None:
        key = _GaugeKey(series.resource, series.basis, series.source_key if series.basis == "measured" else "")
        unset = np.full(len(self.pod_counts), np.nan)
        column = _Column(
            series.percent, *(unset if threshold is None else threshold for threshold in (series.idle, series.target))
        )
        self.columns[key] = self.columns[key].merge_stricter(column) if key in self.columns else column

    def update_measured_columns(self, previous: "NodeUtilization", current: "NodeUtilization") -> None:
        """Adds the change from `previous` to `current` to the measured columns, and takes the thresholds of `current`.

        `previous` and `current` must differ only in their usage samples.
        """
        for key, column in self.columns.items():
            if key.basis == "measured":
                old, new = (
                    other.get_column(key, other.get_node_indexes(self.node_names)) for other in (previous, current)
                )
                is_known = ~np.isnan(new.percent - old.percent)
                updated = new._replace(percent=column.percent + new.percent - old.percent)
                self.columns[key] = _Column(*np.where(is_known, updated, column))

    def get_overloaded_nodes(self) -> set[str]:
        """Returns the names of the nodes that exceed a target."""
        is_overloaded = np.any(
            [column.percent > column.target + _FLOAT_TOLERANCE for column in self.columns.values()], axis=0
        )
        return {self.node_names[node] for node in np.flatnonzero(is_overloaded)}

    def get_measured_memory(self) -> dict[str, float]:
        """Returns the measured memory utilization, in percent, of each node that has metrics."""
        names = self.node_names
        percentages = self.get_column(self._measured_memory_key, self.get_node_indexes(names)).percent.round(1).tolist()
        return {name: percent for name, percent in zip(names, percentages, strict=True) if not math.isnan(percent)}

    def has_other_targets_than(self, previous: "NodeUtilization") -> bool:
        node_indexes = previous.get_node_indexes(self.node_names)
        return any(
            (abs(column.target - previous.get_column(key, node_indexes).target) > 0.5).any()
            for key, column in self.columns.items()
        )

    def get_node_indexes(self, names: Iterable[str]) -> Indexes:
        """Returns the index of each node in `names`, or -1 for an unknown node."""
        return np.array([self._node_indexes.get(name, -1) for name in names], np.intp)

    def get_column(self, key: _GaugeKey, node_indexes: Indexes) -> _Column:
        if key not in self.columns:
            return _Column(*np.full((3, len(node_indexes)), np.nan))
        return _Column(*(np.append(values, np.nan)[node_indexes] for values in self.columns[key]))


def _get_node_attributes(planner: Planner) -> _NodeAttributes:
    cluster = planner.cluster
    pools = next((strategy.pools for strategy in planner.strategies if isinstance(strategy, LowNodeUtilization)), None)
    masks = [cluster.virtual, ~cluster.ready, cluster.departing, cluster.nodes.cordoned, ~cluster.selected]
    states = np.select(masks, ["virtual", "unready", "departing", "cordoned", "ignored"], "ready").tolist()
    attributes = zip(pools or get_pool_names(cluster, "auto"), states, strict=True)
    return dict(zip(cluster.nodes.names, attributes, strict=True))


def build_pass_node_reports(
    before: NodeUtilization, after: NodeUtilization, transfers: Sequence[UsageTransfer]
) -> list[NodeReport]:
    """Returns a report for each node of `before`, evaluated against the targets of `before`."""
    names = before.node_names
    before_indexes, after_indexes, gauges = before.get_node_indexes(names), after.get_node_indexes(names), []
    for key in before.columns:
        start, end = before.get_column(key, before_indexes), after.get_column(key, after_indexes).percent
        # `before` and `after` have the same samples, so only the moves change measured usage.
        move_deltas = (
            _compute_move_deltas(before, key.resource, transfers) if key.basis == "requested" else end - start.percent
        )
        gauges.append(_build_gauges(key, start, end, np.nan_to_num(end - start.percent - move_deltas)))
    return _build_node_reports(names, before.attributes, before, after, gauges)


def build_what_if_node_reports(before: NodeUtilization, after: NodeUtilization) -> list[NodeReport]:
    """Returns a report for each node of the current cluster, `before`, and of the changed one, `after`.

    Both are evaluated against the targets of `before`. A target that follows the pool's mean would rise with the
    utilization, so that losing nodes would appear to reduce overload.
    """
    old, new = before.attributes, after.attributes
    attributes: _NodeAttributes = {name: (pool, "removed") for name, (pool, _) in old.items()}
    attributes |= {name: old.get(name, (pool, "added")) for name, (pool, _) in new.items()}
    names = sorted(attributes)
    before_indexes, after_indexes, gauges = before.get_node_indexes(names), after.get_node_indexes(names), []
    # An added node has the thresholds of a ready node of its pool, if the current cluster has one.
    pool_members = {pool: name for name, (pool, state) in old.items() if state == "ready"}
    threshold_indexes = before.get_node_indexes(
        name if name in old else pool_members.get(attributes[name][0], name) for name in names
    )
    for key in before.columns:
        start, end = before.get_column(key, before_indexes), after.get_column(key, after_indexes)
        _, idle, target = np.where(threshold_indexes < 0, end, before.get_column(key, threshold_indexes))
        reported_column = _Column(np.where(before_indexes < 0, 0, start.percent), idle, target)
        gauges.append(
            _build_gauges(key, reported_column, np.where(after_indexes < 0, 0, end.percent), np.zeros(len(names)))
        )
    return _build_node_reports(names, attributes, before, after, gauges)


def count_next_overloaded_nodes(reports: Sequence[NodeReport], final_utilization: NodeUtilization) -> int | None:
    """Returns the number of nodes over the targets of `final_utilization`, or None if `reports` show as many."""
    count = len(final_utilization.get_overloaded_nodes())
    return None if count == sum(report.hot_after for report in reports) else count


def _compute_move_deltas(before: NodeUtilization, resource: str, transfers: Sequence[UsageTransfer]) -> FloatArray:
    """Returns each node's change in requested `resource` that `transfers` caused, in percentage points."""
    amounts: defaultdict[str, float] = defaultdict(float)
    for pod, source, destination in transfers:
        amount = pod.pod_class.resources.requests.get(resource, 0)
        amounts[source] -= amount
        amounts[destination] += amount
    deltas = np.array([amounts[name] for name in before.node_names], float)
    points: FloatArray = 100 * deltas / np.maximum(before.allocatable[resource], 1)
    return points


def _build_gauges(key: _GaugeKey, start: _Column, end: FloatArray, other_changes: FloatArray) -> list[Gauge]:
    target = np.round(start.target, 1)

    def round_percentages(percent: FloatArray) -> FloatArray:
        """Rounds `percent` to one decimal.

        A value that exceeds the target, by however little, still exceeds it after rounding.
        """
        minimum = np.where(percent > start.target + _FLOAT_TOLERANCE, target + 0.1, -np.inf)
        maximum = np.where(percent <= start.target + _FLOAT_TOLERANCE, target, np.inf)
        values: FloatArray = np.clip(percent, minimum, maximum).round(1)
        return values

    values = (
        round_percentages(start.percent),
        round_percentages(end),
        np.round(start.idle, 1),
        target,
        np.round(other_changes, 1) + 0.0,
    )
    optional_values = ([None if value != value else value for value in column.tolist()] for column in values)
    gauges = [Gauge(key.resource, key.basis, *row) for row in zip(*optional_values, strict=True)]
    for gauge in gauges if key.basis == "measured" else ():
        gauge.after_predicted = gauge.after not in (None, gauge.before)
    return gauges


def _build_node_reports(
    names: Sequence[str],
    attributes: _NodeAttributes,
    before: NodeUtilization,
    after: NodeUtilization,
    gauges: list[list[Gauge]],
) -> list[NodeReport]:
    pods_before, pods_after = (
        np.append(utilization.pod_counts, 0).astype(int)[utilization.get_node_indexes(names)].tolist()
        for utilization in (before, after)
    )
    reports, capacity_types = [], after.capacity_types | before.capacity_types
    for name, initial_pod_count, final_pod_count, *row in zip(names, pods_before, pods_after, *gauges, strict=True):
        was_overloaded, is_overloaded = (
            any(gauge.exceeds_target(gauge.before) for gauge in row),
            any(gauge.exceeds_target(gauge.after) for gauge in row),
        )
        reports.append(
            NodeReport(
                name,
                *attributes[name],
                initial_pod_count,
                final_pod_count,
                was_overloaded,
                is_overloaded,
                row,
                capacity_types[name],
            )
        )
    return reports
