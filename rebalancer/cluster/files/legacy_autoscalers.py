"""Converts an autoscaling/v1 HorizontalPodAutoscaler from a file to autoscaling/v2, as the API server would.

Version 1 has fields only for a CPU utilization target. It stores the rest as JSON in annotations.
"""

from typing import Any, TypeVar

import msgspec

from rebalancer.cluster.api.horizontal_autoscaling import AutoscalerCondition, HorizontalPodAutoscaler
from rebalancer.cluster.api.meta import ApiStruct, Metadata
from rebalancer.cluster.files.documents import remove_nulls

T = TypeVar("T")
_Json = dict[str, Any]

LEGACY_API_VERSION = "autoscaling/v1"
_ANNOTATION_PREFIX = "autoscaling.alpha.kubernetes.io/"


class _LegacyAutoscaler(ApiStruct, frozen=True):
    metadata: Metadata = Metadata()
    spec: _Json = {}
    status: _Json = {}


def convert_legacy_autoscaler(data: bytes | msgspec.Raw) -> HorizontalPodAutoscaler:
    legacy = msgspec.convert(remove_nulls(msgspec.json.decode(data)), _LegacyAutoscaler)

    def decode_annotation(name: str, annotation_type: type[T]) -> T | None:
        try:
            text = legacy.metadata.annotations.get(_ANNOTATION_PREFIX + name, "")
            return msgspec.json.decode(text, type=annotation_type)
        except msgspec.DecodeError:
            return None  # The API server also ignores a malformed annotation.

    metrics = decode_annotation("metrics", list[_Json]) or []
    current_metrics = decode_annotation("current-metrics", list[_Json]) or []
    if (target := legacy.spec.get("targetCPUUtilizationPercentage")) is not None:
        metrics.append({"resource": {"name": "cpu", "targetAverageUtilization": target}})
    if (current := legacy.status.get("currentCPUUtilizationPercentage")) is not None:
        current_metrics.append({"resource": {"name": "cpu", "currentAverageUtilization": current}})
    # This annotation has Go's field names, such as ScaleUp.
    behavior = decode_annotation("behavior", dict[str, _Json | None]) or {}
    spec = legacy.spec | {
        "metrics": [_convert_metric(metric, "target") for metric in metrics],
        "behavior": {name: _uncapitalize_keys(rules) for name, rules in _uncapitalize_keys(behavior).items() if rules},
    }
    status = {
        "currentMetrics": [_convert_metric(metric, "current") for metric in current_metrics],
        "conditions": decode_annotation("conditions", list[AutoscalerCondition]) or [],
    }
    return msgspec.convert({"metadata": legacy.metadata, "spec": spec, "status": status}, HorizontalPodAutoscaler)


def _convert_metric(metric: _Json, value_field: str) -> _Json:
    """Returns the autoscaling/v1 `metric` in autoscaling/v2 form.

    `value_field` is `target` or `current`: the prefix of the version 1 fields, and the name of the version 2 field.
    """
    converted = {}
    for source_field, source in metric.items():
        if isinstance(source, dict):
            average_value = source.get(f"{value_field}AverageValue", source.get("averageValue"))
            converted[source_field] = {
                "name": source.get("name", ""),
                "container": source.get("container", ""),
                "metric": {"name": source.get("metricName", "")},
                value_field: {
                    "type": "Value" if average_value is None and f"{value_field}Value" in source else "",
                    "value": source.get(f"{value_field}Value"),
                    "averageValue": average_value,
                    "averageUtilization": source.get(f"{value_field}AverageUtilization"),
                },
            }
    return converted


def _uncapitalize_keys(fields: _Json) -> _Json:
    return {key[:1].lower() + key[1:]: value for key, value in fields.items() if value is not None}
