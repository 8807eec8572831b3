"""Prometheus metrics. Gauges describe the last pass, in every mode; a service also keeps running totals."""

import collections
import math
import threading
import time
from collections.abc import Iterable, Mapping
from pathlib import Path

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, generate_latest

from rebalancer.errors import LeaseHeldError, PolicyError
from rebalancer.report.schema.result import Result
from rebalancer.service import export

SUCCESSFUL_RESULTS = ("complete", "limit", "timeout", "stood-down")
PASS_RESULTS = (*SUCCESSFUL_RESULTS, "blocked", "interrupted", "failed", "invalid-policy", "standby")
LAST_SUCCESS_METRIC = "rebalancer_last_success_timestamp_seconds"
MAX_LABEL_VALUES = 64
OTHER_LABEL_VALUE = "other"

_Labels = tuple[str, ...]
_BEFORE, _AFTER = ("before",), ("after",)
_COUNT_METRICS: dict[str, tuple[str, _Labels]] = {
    "moves": ("Moves by strategy and result; a dry run's are planned", ("strategy", "result")),
    "evictions": ("Pods that were evicted", ("strategy",)),
    "predictions": ("Replacement pods, by whether they were scheduled on a predicted node", ("result",)),
}


def export_pass_metrics(
    result: Result | None, error: BaseException | None, *, pushgateway: str, text_file: Path | None
) -> None:
    """Exports the metrics of one pass, given its `result` or `error`, to `pushgateway` and `text_file`.

    Export failures are logged, not raised.
    """
    if isinstance(error, LeaseHeldError):
        return  # The pass that holds the Lease exports its own metrics.
    metrics = _LastPassMetrics()
    metrics.record_pass(result, error, result.seconds if result else math.nan)
    if pushgateway:
        export.push_metrics(metrics.registry, pushgateway)
    if text_file:
        if not metrics.has_succeeded and (previous_success_time := export.read_sample(text_file, LAST_SUCCESS_METRIC)):
            metrics.set_last_success_time(previous_success_time)
        export.write_metrics_file(metrics.registry, text_file)


def _get_result_label(result: Result | None, error: BaseException | None) -> str:
    if isinstance(error, LeaseHeldError):
        return "standby"
    if isinstance(error, PolicyError):
        return "invalid-policy"
    return "failed" if result is None or error is not None else result.ending


class _BoundedLabel:
    """Limits a label's cardinality to `MAX_LABEL_VALUES`. Further values are reported as `other`."""

    def __init__(self) -> None:
        self._seen_values = {OTHER_LABEL_VALUE}

    def __call__(self, value: str) -> str:
        if len(self._seen_values) < MAX_LABEL_VALUES:
            self._seen_values.add(value)
        return value if value in self._seen_values else OTHER_LABEL_VALUE


class _LastPassMetrics:
    """The gauges that describe the most recent pass."""

    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        self._strategy_label, self._reason_label = _BoundedLabel(), _BoundedLabel()
        self._gauges: dict[str, Gauge] = {}

    @property
    def has_succeeded(self) -> bool:
        return LAST_SUCCESS_METRIC in self._gauges

    def set_last_success_time(self, timestamp: float) -> None:
        self._set_gauge(LAST_SUCCESS_METRIC, "When a pass last ended, neither failed nor paused.", (), {(): timestamp})

    def compute_counts(self, result: Result | None) -> dict[str, Mapping[_Labels, int]]:
        """Returns the move, eviction and prediction counts of `result`, which feed both the last-pass gauges and a
        service's counters.
        """
        moves = result.moves if result else []
        prediction_results = [move.as_predicted for move in moves if move.as_predicted is not None]
        return {
            "moves": _count_labels(
                ((self._strategy_label(move.strategy), move.outcome) for move in moves), (OTHER_LABEL_VALUE, "planned")
            ),
            "evictions": _count_labels(
                ((self._strategy_label(move.strategy),) for move in moves if move.evicted), (OTHER_LABEL_VALUE,)
            ),
            "predictions": {("right",): prediction_results.count(True), ("wrong",): prediction_results.count(False)},
        }

    def record_pass(self, result: Result | None, error: BaseException | None, seconds: float) -> None:
        now, ending = time.time(), _get_result_label(result, error)
        is_paused = result is not None and result.paused
        if ending in SUCCESSFUL_RESULTS and not is_paused:
            self.set_last_success_time(now)
        self._set_gauge("rebalancer_paused", "1 if `rebalance pause` suspended the last pass.", (), {(): is_paused})
        endings: dict[_Labels, float] = {(label,): float(label == ending) for label in PASS_RESULTS}
        self._set_gauge("rebalancer_last_pass_result", "1 for the result of the last pass.", ("result",), endings)
        self._set_gauge("rebalancer_last_pass_timestamp_seconds", "When the last pass ended.", (), {(): now})
        self._set_gauge("rebalancer_last_pass_duration_seconds", "How long the last pass took.", (), {(): seconds})
        for name, counts in self.compute_counts(result).items():
            description, labels = _COUNT_METRICS[name]
            self._set_gauge(f"rebalancer_last_pass_{name}", f"{description}, in the last pass.", labels, counts)
        held_counts = _count_labels(
            ((self._reason_label(pod.reason),) for pod in (result.held if result else [])), (OTHER_LABEL_VALUE,)
        )
        self._set_gauge(
            "rebalancer_held_pods",
            "Pods that the last pass selected but did not move, by reason.",
            ("reason",),
            held_counts,
        )
        self._record_cluster(result)

    def _record_cluster(self, result: Result | None) -> None:
        """Sets the cluster gauges from `result`.

        They are NaN if the pass did not read the cluster, since 0 would indicate a balanced one.
        """
        imbalance_points: dict[_Labels, float] = dict.fromkeys((_BEFORE, _AFTER), math.nan)
        overloaded_counts = imbalance_points.copy()
        if result and result.nodes:
            imbalance_points[_BEFORE], imbalance_points[_AFTER] = result.imbalance
            overloaded_counts[_BEFORE] = sum(node.hot_before for node in result.nodes)
            overloaded_counts[_AFTER] = sum(node.hot_after for node in result.nodes)
        self._set_gauge(
            "rebalancer_imbalance_points",
            "Percentage points over target, summed over nodes.",
            ("when",),
            imbalance_points,
        )
        self._set_gauge(
            "rebalancer_hot_nodes",
            "Nodes over their target, before and after the last pass.",
            ("when",),
            overloaded_counts,
        )
        detached_count = len(result.detached) if result else math.nan
        self._set_gauge(
            "rebalancer_detached_pods",
            "Pods that a surge has detached from their ReplicaSet.",
            (),
            {(): detached_count},
        )
        savings: dict[_Labels, float] = collections.defaultdict(float)
        for node in result.empty if result else ():
            if node.currency and node.hourly_price:
                savings[node.currency, "emptied" if node.freed else "already-empty"] += node.hourly_price
        self._set_gauge(
            "rebalancer_hourly_saving",
            "The hourly price of the nodes that were empty after the last pass.",
            ("currency", "nodes"),
            savings,
        )

    def _set_gauge(self, name: str, description: str, labels: _Labels, values: Mapping[_Labels, float]) -> None:
        """Sets the gauge `name` to `values`.

        The gauge is created on first use, since a pushed default of 0 would overwrite the last success time.
        """
        if name not in self._gauges:
            self._gauges[name] = Gauge(name, description, labels, registry=self.registry)
        gauge = self._gauges[name]
        if labels:
            gauge.clear()
        for key, value in values.items():
            (gauge.labels(*key) if labels else gauge).set(value)


def _count_labels(keys: Iterable[_Labels], default_key: _Labels) -> dict[_Labels, int]:
    """Returns the count of each of `keys`, always including `default_key`, since a Pushgateway keeps the old series of
    an omitted metric.
    """
    return {default_key: 0, **collections.Counter(keys)}


class ServiceMetrics:
    """The last pass's gauges and a service's running totals. It is safe to scrape while a pass is being recorded."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._last_pass = _LastPassMetrics()
        registry = self._last_pass.registry
        ProcessCollector(registry=registry)
        self._totals = {
            name: Counter(f"rebalancer_{name}", f"{description}.", labels, registry=registry)
            for name, (description, labels) in _COUNT_METRICS.items()
        }
        self._pass_counter = Counter("rebalancer_passes", "Passes by result.", ["result"], registry=registry)
        for ending in PASS_RESULTS:
            self._pass_counter.labels(ending)
        self._durations = Histogram(
            "rebalancer_pass_duration_seconds",
            "How long passes took.",
            buckets=(1, 5, 15, 60, 180, 600, 1800),
            registry=registry,
        )

    def record_pass(self, result: Result | None, error: BaseException | None, seconds: float) -> None:
        with self._lock:
            self._last_pass.record_pass(result, error, seconds)
            self._pass_counter.labels(_get_result_label(result, error)).inc()
            if not isinstance(error, LeaseHeldError):
                self._durations.observe(seconds)
            for name, counts in self._last_pass.compute_counts(result).items():
                for key, count in counts.items():
                    self._totals[name].labels(*key).inc(count)

    def render_exposition(self) -> str:
        with self._lock:
            return generate_latest(self._last_pass.registry).decode()
