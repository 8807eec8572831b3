"""Upstream's ten strategy plugins. Their arguments have the native names, so the native models validate them."""

from collections.abc import Mapping
from typing import Any, Literal, Self, get_args

from pydantic import model_validator

from rebalancer.cluster.usage import QUERY_RESOURCE
from rebalancer.policy.arguments import Arguments, Strategies
from rebalancer.policy.diagnostics import Diagnostics, KeyPath
from rebalancer.policy.upstream.deprecated_keys import DEPRECATED_ARGUMENTS
from rebalancer.policy.values import Names, Section, format_suggestion

LOW_NODE_UTILIZATION, HIGH_NODE_UTILIZATION, REMOVE_DUPLICATES = (
    "LowNodeUtilization",
    "HighNodeUtilization",
    "RemoveDuplicates",
)
TOPOLOGY_SPREAD, NODE_AFFINITY = "RemovePodsViolatingTopologySpreadConstraint", "RemovePodsViolatingNodeAffinity"
BALANCE_PLUGINS = (LOW_NODE_UTILIZATION, HIGH_NODE_UTILIZATION, REMOVE_DUPLICATES, TOPOLOGY_SPREAD)
PLUGINS: dict[str, type[Arguments]] = {
    str(field.alias): get_args(field.annotation)[0]
    for field in Strategies.model_fields.values()
    if field.alias != "MakeRoomForPendingPods"
}
_NATIVE_ONLY_KEYS = {
    LOW_NODE_UTILIZATION: ("namespaces", "labelSelector", "pools", "floor", "autoscaledTarget", "usage", "query"),
    HIGH_NODE_UTILIZATION: ("namespaces", "labelSelector", "ceiling"),
    REMOVE_DUPLICATES: ("labelSelector",),
}
_UPSTREAM_ONLY_KEYS = {LOW_NODE_UTILIZATION: "metricsUtilization", TOPOLOGY_SPREAD: "topologyBalanceNodeFit"}
# Without thresholds, the native strategy of the same name behaves differently from upstream's.
_PLUGINS_REQUIRING_THRESHOLDS = (LOW_NODE_UTILIZATION, HIGH_NODE_UTILIZATION)


class Query(Section):
    query: str = ""


class MetricsUtilization(Section):
    metrics_server: bool = False
    source: Literal["KubernetesMetrics", "Prometheus"] | None = None
    prometheus: Query | None = None

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        if self.metrics_server == bool(self.source):
            raise ValueError("give either source or the older metricsServer: true")
        if (self.source == "Prometheus") != bool(self.prometheus and self.prometheus.query):
            raise ValueError("source: Prometheus and prometheus.query must be set together")
        return self


class _UpstreamOnlyArguments(Section):
    metrics_utilization: MetricsUtilization | None = None
    topology_balance_node_fit: bool = True


def describe_unknown_plugin(name: str, *other_names: str) -> str:
    hint = format_suggestion(name, [*PLUGINS, *other_names]) or "; only upstream's own plugins are supported"
    return f"unknown plugin {name[:80]!a}{hint}"


def read_arguments(
    name: str,
    raw_arguments: Mapping[str, Any],
    base_path: KeyPath,
    diagnostics: Diagnostics,
    path_overrides: Mapping[str, KeyPath] | None = None,
) -> Arguments | None:
    def get_key_path(key: str) -> KeyPath:
        return (path_overrides or {}).get(key, (*base_path, key))

    native_only_keys, upstream_only_key = _NATIVE_ONLY_KEYS.get(name, ()), _UPSTREAM_ONLY_KEYS.get(name, "")
    valid_keys = [key for key in (*PLUGINS[name].list_keys(), upstream_only_key) if key and key not in native_only_keys]
    data = {key: value for key, value in raw_arguments.items() if key in valid_keys}
    for key in [key for key in raw_arguments if key not in valid_keys]:
        if key in native_only_keys:
            diagnostics.add_error(
                get_key_path(key), f"upstream's {name} has no such argument; only the native format does"
            )
        elif key in DEPRECATED_ARGUMENTS and path_overrides is None:
            diagnostics.add_error(
                get_key_path(key), f"is of v1alpha1, and upstream refuses it too; use {DEPRECATED_ARGUMENTS[key]}"
            )
        else:
            diagnostics.add_unknown_key_error(get_key_path(key), valid_keys)
    if name in _PLUGINS_REQUIRING_THRESHOLDS and not data.get("thresholds"):
        diagnostics.add_error(get_key_path("thresholds"), "is required")
    if name == NODE_AFFINITY and data.get("nodeAffinityType") in (None, []):
        data.pop("nodeAffinityType", None)
        diagnostics.add_difference(
            get_key_path("nodeAffinityType"), "is left out, so required affinity counts; upstream fails to start."
        )
    if data.get("constraints") == []:
        del data["constraints"]

    previous_error_count = len(diagnostics.errors)
    upstream_arguments = diagnostics.validate_leniently(
        _UpstreamOnlyArguments,
        {upstream_only_key: data.pop(upstream_only_key)} if upstream_only_key in data else {},
        base_path,
    )
    if not upstream_arguments.topology_balance_node_fit:
        diagnostics.add_difference(
            get_key_path(upstream_only_key), "is always on: a pod moves only if it fits in a better domain."
        )
    if metrics := upstream_arguments.metrics_utilization:
        query = metrics.prometheus.query if metrics.prometheus else ""
        data |= {"usage": "prometheus" if query else "measured", "query": query}
    elif len(diagnostics.errors) > previous_error_count and QUERY_RESOURCE in str(data.get("targetThresholds")):
        return None
    if name == LOW_NODE_UTILIZATION:
        data["pools"] = "none"

    arguments = diagnostics.validate_section(PLUGINS[name], data, base_path, path_overrides)
    for field, value in arguments or ():
        if isinstance(value, Names) and value.include:
            key_path = get_key_path(str(PLUGINS[name].model_fields[field].alias))
            if field == "evictable_namespaces":
                diagnostics.add_error(key_path, "upstream takes only exclude here")
            elif value.exclude:
                diagnostics.add_error(key_path, "give include or exclude, not both")
    return arguments


def to_strategies(arguments_by_name: Mapping[str, Arguments]) -> Strategies:
    return Strategies.model_validate(dict(arguments_by_name))
