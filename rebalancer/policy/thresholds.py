"""Utilisation thresholds: a percentage for each resource."""

import re
from typing import Annotated

from pydantic import AfterValidator

from rebalancer.cluster.usage import QUERY_RESOURCE
from rebalancer.policy.values import Percent, format_suggestion

_MEASURABLE_RESOURCES = ("cpu", "memory", "pods")
_STANDARD_RESOURCES = (*_MEASURABLE_RESOURCES, "ephemeral-storage", QUERY_RESOURCE)
_EXTENDED_RESOURCE_PATTERN = re.compile(r"(?:[a-z0-9.-]{1,253}/|hugepages-|attachable-volumes-)[\w.-]{1,63}", re.A)


def _validate_resource_name(name: str) -> str:
    if name not in _STANDARD_RESOURCES and not _EXTENDED_RESOURCE_PATTERN.fullmatch(name):
        choices = "; use cpu, memory, pods, ephemeral-storage or a full name such as nvidia.com/gpu"
        raise ValueError("unknown resource" + (format_suggestion(name, _STANDARD_RESOURCES, cutoff=0.8) or choices))
    return name


Thresholds = dict[Annotated[str, AfterValidator(_validate_resource_name)], Percent]


def check_resources(thresholds: dict[str, float], usage: str | None) -> None:
    """Raises ValueError if `thresholds` is empty or names a resource that `usage` does not provide.

    `usage` is None if it failed validation.
    """
    if not thresholds:
        raise ValueError("needs at least one resource, such as cpu: 50")
    if usage == "prometheus" and list(thresholds) != [QUERY_RESOURCE]:
        raise ValueError(f"with usage from Prometheus, the only resource is {QUERY_RESOURCE}")
    if usage in ("requested", "measured") and QUERY_RESOURCE in thresholds:
        raise ValueError(f"{QUERY_RESOURCE} needs usage from Prometheus")
    if usage in ("measured", "history") and (
        unmeasurable_names := [name for name in thresholds if name not in _MEASURABLE_RESOURCES]
    ):
        source = "the metrics API" if usage == "measured" else "usage: history"
        raise ValueError(f"{source} does not measure {', '.join(unmeasurable_names)}")


def check_threshold_pair(
    idle_thresholds: dict[str, float], target_thresholds: dict[str, float], uses_deviation: bool
) -> None:
    if unpaired_names := sorted(idle_thresholds.keys() ^ target_thresholds.keys()):
        raise ValueError(
            f"should name the same resources as thresholds, but only one of them has {', '.join(unpaired_names)}"
        )
    inversions = [
        f"{name} {target_thresholds[name]:g} is under {idle_thresholds[name]:g}"
        for name in idle_thresholds
        if idle_thresholds[name] > target_thresholds[name]
    ]
    if inversions and not uses_deviation:
        raise ValueError(
            f"thresholds are in the wrong order ({', '.join(inversions)}): "
            "targetThresholds mark a hot node, so they cannot be lower than thresholds, which mark an idle one"
        )


def check_hot_thresholds(
    hot_thresholds: dict[str, float], target_thresholds: dict[str, float], uses_deviation: bool
) -> None:
    """Raises ValueError unless each of `hot_thresholds` has an entry in `target_thresholds` to be relieved to."""
    for name, threshold in hot_thresholds.items():
        if name not in target_thresholds:
            raise ValueError(f"hotThresholds has {name}, so targetThresholds needs it too")
        if threshold <= 1:
            raise ValueError(f"hotThresholds.{name} is a percentage, and must be over 1; write 85, not 0.85")
        if not uses_deviation and threshold < target_thresholds[name]:
            raise ValueError(
                f"hotThresholds.{name} ({threshold:g}) must not be under targetThresholds.{name}"
                f" ({target_thresholds[name]:g}), to which a hot node is relieved"
            )
