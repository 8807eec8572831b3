"""Predicts whether a HorizontalPodAutoscaler would scale a workload up during a surge.

The controller counts pods by selector, so it counts a detached pod. Outside its tolerance it recommends
`ceil(usage ratio * pod count)` replicas (kubernetes/kubernetes, pkg/controller/podautoscaler/replica_calculator.go).
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from rebalancer.cluster.api import horizontal_autoscaling as api
from rebalancer.cluster.pod import Pod
from rebalancer.cluster.quantities import CPU, Quantity, parse_milli_value
from rebalancer.cluster.usage import METRICS_API
from rebalancer.cluster.workloads import Workload
from rebalancer.strategies.framework.cluster_state import ClusterState

DEFAULT_TOLERANCE = 0.1
# Replicas share their CPU load, but a new pod adds its warm-up and idle usage: assume up to half an average pod's.
NEW_POD_CPU_FRACTION = 0.5
_DEFAULT_METRICS = (api.MetricSpec(resource=api.ResourceMetricSource(CPU, api.MetricTarget(average_utilization=80))),)
_METRIC_FIELDS = ("resource", "container_resource", "pods", "object", "external")


class _Metric(NamedTuple):
    """One entry of `spec.metrics`, with the entries of `status.currentMetrics` that have the same name."""

    field: str
    name: str
    container: str
    target: api.MetricTarget
    current_values: list[api.MetricValue]

    @property
    def is_per_pod(self) -> bool:
        return self.field not in ("object", "external")

    @property
    def depends_on_pod_count(self) -> bool:
        """False for an object or external metric with an AverageValue target, which is KEDA's default."""
        if self.field == "object":
            return self.target.type == "Value"
        return self.is_per_pod or self.target.average_value is None

    @property
    def description(self) -> str:
        if self.field in ("resource", "container_resource"):
            return f"{self.name} usage of the container {self.container}" if self.container else f"{self.name} usage"
        return f"the metric {self.name}"


class HorizontalAutoscalers:
    """Finds a pod's HorizontalPodAutoscalers. Their status is read from the snapshot at each call."""

    def __init__(self, cluster: ClusterState) -> None:
        self._cluster, self._snapshot = cluster, cluster.snapshot

    def is_autoscaled(self, pod: Pod) -> bool:
        return bool(self._find_autoscalers(pod))

    def predict_scale_up(self, pod: Pod, extra_pod_count: int = 1) -> str | None:
        """Returns why `extra_pod_count` pods above the replica count could cause a scale-up, or None if they can't.

        The reason is worded to follow "it can't surge because".
        """
        for autoscaler in self._find_autoscalers(pod):
            if reason := self._predict_for_autoscaler(autoscaler, pod, extra_pod_count):
                return f"the HorizontalPodAutoscaler {pod.namespace}/{autoscaler.metadata.name} {reason}"
        return None

    @cached_property
    def _names_by_target(self) -> dict[tuple[str, str, str], list[str]]:
        names = defaultdict(list)
        for autoscaler in self._snapshot.list_objects(api.HorizontalPodAutoscaler):
            metadata, target = autoscaler.metadata, autoscaler.spec.scale_target_ref
            names[metadata.namespace, target.kind, target.name].append(metadata.name)
        return dict(names)

    def _find_autoscalers(self, pod: Pod) -> list[api.HorizontalPodAutoscaler]:
        if not self._names_by_target:
            return []
        workload = self._cluster.workloads.get_workload(pod)
        targets = [(workload.kind, workload.name)]
        # An operator's custom resource can have a scale subresource that selects its Deployment's pods.
        if (owner := self._cluster.workloads.get_owner(workload)) and (parent := owner.metadata.controller):
            targets.append((parent.kind, parent.name))
        return [
            autoscaler
            for target in targets
            for name in self._names_by_target.get((pod.namespace, *target), ())
            if (autoscaler := self._snapshot.get_object(api.HorizontalPodAutoscaler, name, pod.namespace))
        ]

    def _predict_for_autoscaler(
        self, autoscaler: api.HorizontalPodAutoscaler, pod: Pod, extra_pod_count: int
    ) -> str | None:
        spec, workload = autoscaler.spec, self._cluster.workloads.get_workload(pod)
        replica_count = self._cluster.workloads.get_desired_count(pod)
        if not 0 < replica_count < spec.max_replicas or spec.behavior.scale_up.select_policy == "Disabled":
            return None
        for metric in _list_metrics(autoscaler):
            if not metric.depends_on_pod_count:
                continue
            ratio = _get_reported_ratio(metric)
            if ratio is None:
                ratio = self._measure_ratio(metric, workload)
            if ratio is None:
                if _is_reconciled(autoscaler):
                    continue  # The controller can't read this metric either, so it does not scale on it.
                return f"would count the extra pod and might scale up: it reports no value for {metric.description} yet"
            pod_count = replica_count + extra_pod_count
            if metric.is_per_pod:
                # A new pod's usage starts near 0, so every total up to the maximum can be sampled.
                fraction = NEW_POD_CPU_FRACTION if metric.name == CPU else 1
                totals = ratio * replica_count, ratio * (replica_count + fraction * extra_pod_count)
            else:
                pod_count += self._count_ready_terminating_pods(workload)
                totals = ratio * pod_count, ratio * pod_count
            recommendation = min(_get_max_recommendation(*totals, pod_count, spec.behavior), spec.max_replicas)
            if recommendation > replica_count:
                return (
                    f"would count the extra pod and could scale from {replica_count} to {recommendation} replicas, "
                    f"with {metric.description} at {ratio:.0%} of its target"
                )
        return None

    def _measure_ratio(self, metric: _Metric, workload: Workload) -> float | None:
        """Returns the usage ratio of the Resource `metric` from the samples of `workload`, or None if unknown."""
        usage = self._snapshot.usage.get(METRICS_API)
        if metric.field != "resource" or not usage:
            return None
        pods = [pod for pod in workload.pods.values() if metric.name in usage.pods.get(pod.key, ())]
        if metric.target.average_value is not None:
            pod_target = parse_milli_value(metric.target.average_value) / (1 if metric.name == CPU else 1000)
            total_target = pod_target * len(pods)
        else:
            total_requests = sum(pod.pod_class.resources.requests.get(metric.name, 0) for pod in pods)
            total_target = total_requests * (metric.target.average_utilization or 0) / 100
        return sum(usage.pods[pod.key][metric.name] for pod in pods) / total_target if total_target > 0 else None

    def _count_ready_terminating_pods(self, workload: Workload) -> int:
        """Returns the number of terminating Ready pods of `workload`, such as the old pod of the previous move.

        For a Value target the controller counts every Ready pod.
        """
        record = self._cluster.record.get_workload_record(workload.key)
        return max(self._initial_terminating_counts[workload], record.moved_count - record.active_count)

    @cached_property
    def _initial_terminating_counts(self) -> Counter[Workload]:
        pods = (pod for pod in self._snapshot.pods.values() if pod.is_terminating and pod.ready_since is not None)
        return Counter(self._cluster.workloads.get_workload(pod) for pod in pods if pod.pod_class.owner)


def _list_metrics(autoscaler: api.HorizontalPodAutoscaler) -> Iterator[_Metric]:
    for metric_spec in autoscaler.spec.metrics or _DEFAULT_METRICS:
        for field in _METRIC_FIELDS:
            if source := getattr(metric_spec, field):
                key = _get_metric_key(source)
                statuses = (getattr(status, field) for status in autoscaler.status.current_metrics or ())
                values = [status.current for status in statuses if status and _get_metric_key(status) == key]
                yield _Metric(field, *key, source.target, values)


def _get_metric_key(
    source: api.ResourceMetricSource
    | api.ResourceMetricStatus
    | api.NamedMetricSource
    | api.NamedMetricStatus
    | api.ObjectMetricSource,
) -> tuple[str, str]:
    if isinstance(source, api.ResourceMetricSource | api.ResourceMetricStatus):
        return source.name, source.container
    return source.metric.name, ""


def _get_reported_ratio(metric: _Metric) -> float | None:
    """Returns the current value of `metric` divided by its target, or None if the status has no such value."""
    if not metric.is_per_pod:
        field = "value"
    else:
        field = "average_utilization" if metric.target.average_value is None else "average_value"
    target = parse_milli_value(getattr(metric.target, field) or 0)
    quantities = (getattr(value, field) for value in metric.current_values)
    values = [parse_milli_value(quantity) for quantity in quantities if quantity is not None]
    return max(values) / target if values and target > 0 else None


def _is_reconciled(autoscaler: api.HorizontalPodAutoscaler) -> bool:
    """Returns whether the controller has tried to read the metrics of `autoscaler`.

    It sets ScalingActive on success and on failure.
    """
    return any(condition.type == "ScalingActive" for condition in autoscaler.status.conditions)


def _get_max_recommendation(min_total: float, max_total: float, pod_count: int, behavior: api.ScalingBehavior) -> int:
    """Returns the highest replica count recommended for a total usage from `min_total` to `max_total`.

    A total is in multiples of one pod's target. The result is 0 if the whole range is within the tolerance.
    """
    if max_total > pod_count * (1 + _parse_tolerance(behavior.scale_up.tolerance)):
        return math.ceil(max_total)
    lower_limit = pod_count * (1 - _parse_tolerance(behavior.scale_down.tolerance))
    return math.ceil(min(max_total, lower_limit)) if min_total < lower_limit else 0


def _parse_tolerance(tolerance: Quantity | None) -> float:
    return DEFAULT_TOLERANCE if tolerance is None else parse_milli_value(tolerance) / 1000
