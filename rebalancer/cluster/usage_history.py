"""Derives the usage of live pods and their nodes from the percentiles of present and past pods."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from statistics import median_high

from rebalancer.cluster.api.core import Node
from rebalancer.cluster.history import WARM_UP_SECONDS
from rebalancer.cluster.pod import Pod
from rebalancer.cluster.quantities import CPU, MEMORY, Amounts
from rebalancer.cluster.snapshot import Snapshot
from rebalancer.cluster.usage import Usage

_RESOURCES = (CPU, MEMORY)
# The alphabet of generated name suffixes and of pod-template-hash (k8s.io/apimachinery, pkg/util/rand).
_GENERATED = "[bcdfghjklmnpqrstvwxz2456789]"
_GENERATED_SUFFIX_PATTERN = re.compile(rf"(?:-{_GENERATED}{{6,10}}|-[0-9]{{8}})?-{_GENERATED}{{5}}$")
_MAX_GENERATED_NAME_LENGTH, _RANDOM_SUFFIX_LENGTH = 63, 5


def get_name_pattern(pod_key: str) -> str:
    """Returns `pod_key` without the part that differs among the pods of a workload, across revisions too.

    The name is all that identifies the workload of a deleted pod in cAdvisor's series.
    """
    pattern, count = _GENERATED_SUFFIX_PATTERN.subn("-*", pod_key)
    if count:
        return pattern
    if len(pod_key.partition("/")[2]) == _MAX_GENERATED_NAME_LENGTH:  # The API server has truncated generateName.
        return f"{pod_key[:-_RANDOM_SUFFIX_LENGTH]}*"
    prefix, _, ordinal = pod_key.rpartition("-")
    return f"{prefix}-#" if ordinal.isdecimal() else pod_key


def build_history_usage(snapshot: Snapshot, percentiles: Mapping[str, Amounts], window_seconds: float) -> Usage:
    """Returns the usage of the live pods of `snapshot`, and its sum for each node.

    `percentiles` is by `namespace/name`, over the last `window_seconds`, and includes deleted pods. A pod for which
    neither it nor its workload has a percentile counts by its requests.
    """
    live_pods = [pod for pod in snapshot.pods.values() if pod.node and pod.is_live]
    by_workload = _compute_workload_medians(percentiles, percentiles)
    by_predecessors = _compute_workload_medians(percentiles, percentiles.keys() - {pod.key for pod in live_pods})
    usage = Usage({node.metadata.name: dict.fromkeys(_RESOURCES, 0) for node in snapshot.list_objects(Node)}, {})
    expected_counts, scraped_counts = Counter[str](), Counter[str]()
    for pod in live_pods:
        amounts, age = percentiles.get(pod.key), snapshot.now - pod.created_at
        expected_counts[pod.node] += age > WARM_UP_SECONDS and pod.status.phase == "Running"
        scraped_counts[pod.node] += amounts is not None
        if pod.pod_class.owner and amounts is None:
            amounts = by_workload.get(get_name_pattern(pod.key))
        elif amounts and _has_partial_history(pod, age, window_seconds):
            amounts = _merge_with_predecessors(amounts, by_predecessors.get(get_name_pattern(pod.key)), age)
        if amounts:
            usage.pods[pod.key] = amounts
        for name in _RESOURCES if pod.node in usage.nodes else ():
            usage.nodes[pod.node][name] += (amounts or pod.pod_class.resources.requests).get(name, 0)
    for node, count in expected_counts.items():
        if count and not scraped_counts[node]:  # Prometheus does not scrape its kubelet.
            usage.nodes.pop(node, None)
    return usage


def _has_partial_history(pod: Pod, age_seconds: float, window_seconds: float) -> bool:
    """Returns whether `pod` is younger than the window. A StatefulSet's pod continues its predecessor's series."""
    owner = pod.pod_class.owner
    return age_seconds < window_seconds and owner is not None and owner.kind != "StatefulSet"


def _merge_with_predecessors(amounts: Amounts, predecessors: Amounts | None, age_seconds: float) -> Amounts:
    """Returns the usage of a pod that may not have run through its workload's peak yet."""
    if not predecessors:
        return amounts
    if age_seconds < WARM_UP_SECONDS:  # Its own series shows only its start-up.
        return predecessors
    return {name: max(amounts[name], predecessors[name]) for name in _RESOURCES}


def _compute_workload_medians(percentiles: Mapping[str, Amounts], pod_keys: Iterable[str]) -> dict[str, Amounts]:
    """Returns the median of the `percentiles` of `pod_keys`, by name pattern."""
    groups: defaultdict[str, list[Amounts]] = defaultdict(list)
    for key in pod_keys:
        groups[get_name_pattern(key)].append(percentiles[key])
    return {
        pattern: {name: median_high(amounts[name] for amounts in group) for name in _RESOURCES}
        for pattern, group in groups.items()
    }
