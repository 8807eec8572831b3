"""Reads a percentile of each pod's usage from the cAdvisor series in Prometheus."""

import json
import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

from rebalancer.cluster.quantities import CPU, MEMORY, Amounts
from rebalancer.kube.transport.errors import KubeError
from rebalancer.kube.usage.prometheus import Sample

_CPU_METRIC, _MEMORY_METRIC = "container_cpu_usage_seconds_total", "container_memory_working_set_bytes"
_MIN_STEP_SECONDS, _MAX_STEP_COUNT = 300, 288
# At 288 steps, this keeps a query far under Prometheus' default --query.max-samples of 50 million.
_PODS_PER_QUERY = 5000
# A pod's name ends in one of these. The first 27 end generated names, so they are spread evenly over the shards.
_NAME_ENDINGS = "bcdfghjklmnpqrstvwxz2456789013aeiouy"
_MAX_AMOUNT = 2**50


class HistoryQuery(NamedTuple):
    """Which percentile is read, over which window, and from which series."""

    percentile: float
    window_seconds: float
    match_labels: Mapping[str, str]

    def build_promql(self, resource: str, pod_pattern: str) -> str:
        """Returns the query for `resource` of the pods whose names match the regular expression `pod_pattern`."""
        window = round(self.window_seconds)
        step = max(_MIN_STEP_SECONDS, window // _MAX_STEP_COUNT)
        # A pod's cgroup has no container label. Its pause container has none either, or has `POD`.
        matchers = ['container!=""', 'container!="POD"', f'pod=~"{pod_pattern}"']
        selector = ",".join(matchers + [f"{name}={json.dumps(value)}" for name, value in self.match_labels.items()])
        series = f"rate({_CPU_METRIC}{{{selector}}}[{step}s])" if resource == CPU else f"{_MEMORY_METRIC}{{{selector}}}"
        # A container has one series for each scraper, and its series overlap after a restart.
        by_pod = f"sum by (namespace, pod) (max by (namespace, pod, container) ({series}))"
        return f"quantile_over_time({self.percentile / 100:g}, ({by_pod})[{window}s:{step}s])"


def read_pod_percentiles(
    run_query: Callable[[str], list[Sample]], query: HistoryQuery, pod_count: int
) -> dict[str, Amounts]:
    """Returns the cpu and memory percentiles by `namespace/name`, for each pod that has valid values of both.

    `pod_count` determines the number of queries. Raises `KubeError` if one of them fails, or if no pod has values.
    """
    shard_count = min(max(1, math.ceil(pod_count / _PODS_PER_QUERY)), len(_NAME_ENDINGS))
    percentiles: dict[str, Amounts] = {}
    for shard in range(shard_count):
        pod_pattern = f".*[{_NAME_ENDINGS[shard::shard_count]}]"
        cpu, memory = (
            _parse_amounts(run_query(query.build_promql(resource, pod_pattern)), scale)
            for resource, scale in ((CPU, 1000), (MEMORY, 1))
        )
        percentiles |= {key: {CPU: amount, MEMORY: memory[key]} for key, amount in cpu.items() if key in memory}
    if not percentiles:
        raise KubeError(
            f"no pod has both {_CPU_METRIC} and {_MEMORY_METRIC}; check that it scrapes the kubelets' /metrics/cadvisor"
            + (", and check prometheus.history.matchLabels" if query.match_labels else "")
        )
    return percentiles


def _parse_amounts(samples: list[Sample], scale: int) -> dict[str, int]:
    """Returns each pod's value times `scale`. A value that is NaN, infinite or negative is omitted."""
    return {
        f"{sample.metric.get('namespace')}/{sample.metric.get('pod')}": round(amount)
        for sample in samples
        if 0 <= (amount := sample.parse_value() * scale) <= _MAX_AMOUNT
    }
