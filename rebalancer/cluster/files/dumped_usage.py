"""Builds measured usage from the NodeMetrics and PodMetrics in a file."""

import msgspec

from rebalancer.cluster.durations import format_time
from rebalancer.cluster.files.object_checks import decode_object
from rebalancer.cluster.snapshot import Snapshot
from rebalancer.cluster.usage import METRICS_API, Usage
from rebalancer.cluster.usage_samples import MAX_SAMPLE_AGE_SECONDS, Sample


def is_sample_kind(kind: str, api_version: str) -> bool:
    return kind in ("NodeMetrics", "PodMetrics") and api_version.partition("/")[0] in ("", METRICS_API)


class DumpedUsage:
    """Collects the newest sample of each node and pod."""

    def __init__(self) -> None:
        self._usage = Usage()
        self._timestamps: dict[tuple[bool, str], float] = {}

    def add_sample(self, kind: str, data: bytes | msgspec.Raw) -> None:
        sample, is_node = decode_object(data, Sample), kind == "NodeMetrics"
        metadata, timestamp = sample.metadata, sample.timestamp.timestamp()
        key = metadata.name if is_node else f"{metadata.namespace or 'default'}/{metadata.name}"
        if (total := sample.compute_total_usage()) and timestamp >= self._timestamps.get((is_node, key), timestamp):
            self._timestamps[is_node, key] = timestamp
            (self._usage.nodes if is_node else self._usage.pods)[key] = total

    def store_usage(self, snapshot: Snapshot) -> None:
        """Sets the measured usage of `snapshot`, unless it has some already, and adds a note with the sample time.

        A file may be read long after it was written, so a sample's age counts from the median node sample, which one
        node's wrong clock does not change.
        """
        if not self._timestamps or snapshot.get_resource_usage().nodes:
            return
        node_timestamps = sorted(timestamp for (is_node, _), timestamp in self._timestamps.items() if is_node)
        if not node_timestamps:
            snapshot.notes.append("The file's PodMetrics are ignored without NodeMetrics; add nodes.metrics.k8s.io.")
            return
        median_timestamp = node_timestamps[len(node_timestamps) // 2]
        for (is_node, key), timestamp in self._timestamps.items():
            if timestamp < median_timestamp - MAX_SAMPLE_AGE_SECONDS:
                del (self._usage.nodes if is_node else self._usage.pods)[key]
        snapshot.usage[METRICS_API] = self._usage
        snapshot.notes.append(f"Measured usage is from the file's NodeMetrics of {format_time(median_timestamp)}.")
