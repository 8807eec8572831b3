"""`descheduler/v1alpha1`, as upstream 0.30 read it: a mapping of strategies, each with `params`."""

from typing import Any

from rebalancer.cluster.files.documents import remove_nulls
from rebalancer.policy.arguments import Arguments
from rebalancer.policy.diagnostics import Diagnostics, KeyPath
from rebalancer.policy.schema import PodRules, Policy, Profile
from rebalancer.policy.upstream.document import Document
from rebalancer.policy.upstream.evictor import (
    DefaultEvictor,
    LegacyFlags,
    PriorityClassName,
    PriorityThreshold,
    build_pod_rules,
)
from rebalancer.policy.upstream.plugins import (
    HIGH_NODE_UTILIZATION,
    LOW_NODE_UTILIZATION,
    NODE_AFFINITY,
    PLUGINS,
    REMOVE_DUPLICATES,
    TOPOLOGY_SPREAD,
    describe_unknown_plugin,
    read_arguments,
    to_strategies,
)
from rebalancer.policy.values import Integer, Section

_NODE_TAINTS, _TOO_MANY_RESTARTS = "RemovePodsViolatingNodeTaints", "RemovePodsHavingTooManyRestarts"
_CHART_DEFAULT_STRATEGIES = (
    REMOVE_DUPLICATES,
    _NODE_TAINTS,
    NODE_AFFINITY,
    "RemovePodsViolatingInterPodAntiAffinity",
    LOW_NODE_UTILIZATION,
    _TOO_MANY_RESTARTS,
    TOPOLOGY_SPREAD,
)
_ARGUMENT_GROUP_KEYS = {
    LOW_NODE_UTILIZATION: "nodeResourceUtilizationThresholds",
    HIGH_NODE_UTILIZATION: "nodeResourceUtilizationThresholds",
    REMOVE_DUPLICATES: "removeDuplicates",
    _TOO_MANY_RESTARTS: "podsHavingTooManyRestarts",
    "PodLifeTime": "podLifeTime",
    "RemoveFailedPods": "failedPods",
}
"""The key of `params` under which each strategy's own arguments are nested."""
_UNGROUPED_KEYS = {
    NODE_AFFINITY: ("nodeAffinityType",),
    _NODE_TAINTS: ("includePreferNoSchedule", "excludedTaints", "includedTaints"),
    TOPOLOGY_SPREAD: ("includeSoftConstraints",),
}
"""The arguments of each strategy that are direct children of `params`."""
_COMMON_KEYS = ("namespaces", "labelSelector", "nodeFit", "thresholdPriority", "thresholdPriorityClassName")


class Parameters(Section):
    """The `params` of a strategy. Fields of type Any are validated later, as the strategy's arguments."""

    namespaces: Any = None
    label_selector: Any = None
    node_fit: bool = False
    threshold_priority: Integer | None = None
    threshold_priority_class_name: PriorityClassName = ""
    node_affinity_type: Any = None
    include_prefer_no_schedule: Any = None
    excluded_taints: Any = None
    included_taints: Any = None
    include_soft_constraints: bool = False
    node_resource_utilization_thresholds: dict[str, Any] = {}
    remove_duplicates: dict[str, Any] = {}
    pods_having_too_many_restarts: dict[str, Any] = {}
    pod_life_time: dict[str, Any] = {}
    failed_pods: dict[str, Any] = {}


class Strategy(Section):
    enabled: bool | None = None
    weight: Integer | None = None
    params: dict[str, Any] = {}


class DeschedulerPolicy(Document, LegacyFlags):
    strategies: dict[str, Any] = {}


def read_policy(content: object, base_path: KeyPath, diagnostics: Diagnostics, is_helm_values: bool) -> Policy:
    # In Helm values, a null removes the chart's default for that key.
    document = diagnostics.validate_leniently(
        DeschedulerPolicy, remove_nulls(content) if is_helm_values else content, base_path
    )
    diagnostics.add_difference(
        (), "Upstream reads v1alpha1 only up to 0.30; here its arguments mean what they do in 0.36."
    )
    groups: dict[PodRules, dict[str, Arguments]] = {}
    unspecified_defaults = set(_CHART_DEFAULT_STRATEGIES)
    for name, entry in document.strategies.items():
        key_path = (*base_path, "strategies", name)
        strategy = diagnostics.validate_leniently(Strategy, {} if entry is None else entry, key_path)
        if strategy.enabled is not None:
            unspecified_defaults.discard(name)
        if name not in PLUGINS:
            diagnostics.add_error(key_path, describe_unknown_plugin(name))
        elif strategy.enabled is None:
            diagnostics.add_note(key_path, "is off, since it lacks enabled: true.")
        elif strategy.enabled:
            if strategy.weight is not None:
                diagnostics.add_note((*key_path, "weight"), "has no effect, as upstream.")
            key_path = (*key_path, "params")
            parameters = diagnostics.validate_leniently(Parameters, strategy.params, key_path)
            pods = _read_pod_rules(document, parameters, key_path, diagnostics)
            if arguments := _read_strategy_arguments(name, parameters, key_path, diagnostics):
                groups.setdefault(pods, {})[name] = arguments
    if is_helm_values and unspecified_defaults:
        diagnostics.add_note(
            base_path,
            f"the chart's defaults may also enable {', '.join(sorted(unspecified_defaults))}. "
            "They do not run here unless added.",
        )
    profiles = [
        Profile.model_construct(name=next(iter(enabled)), strategies=to_strategies(enabled), pods=pods)
        for pods, enabled in groups.items()
    ]
    return document.to_policy(profiles)


def _read_pod_rules(
    flags: LegacyFlags, parameters: Parameters, base_path: KeyPath, diagnostics: Diagnostics
) -> PodRules:
    priority = {"value": parameters.threshold_priority, "name": parameters.threshold_priority_class_name}
    threshold = (
        diagnostics.validate_section(PriorityThreshold, priority, (*base_path, "thresholdPriority"))
        or PriorityThreshold()
    )
    settings: dict[str, Any] = {
        **flags.get_enabled_flags(),
        "node_fit": parameters.node_fit,
        "priority_threshold": threshold,
    }
    return build_pod_rules(DefaultEvictor.model_construct(**settings), base_path, diagnostics)


def _read_strategy_arguments(
    name: str, parameters: Parameters, base_path: KeyPath, diagnostics: Diagnostics
) -> Arguments | None:
    raw_parameters = parameters.model_dump(by_alias=True, exclude_defaults=True)
    group_key, ungrouped_keys = _ARGUMENT_GROUP_KEYS.get(name), _UNGROUPED_KEYS.get(name, ())
    for key in raw_parameters:
        if key not in (*_COMMON_KEYS, group_key, *ungrouped_keys):
            diagnostics.add_note((*base_path, key), f"has no effect on {name}, as upstream.")
    if "labelSelector" in raw_parameters and name in (LOW_NODE_UTILIZATION, HIGH_NODE_UTILIZATION, REMOVE_DUPLICATES):
        diagnostics.add_note(
            (*base_path, "labelSelector"), f"has no effect on {name}, as upstream; the native format has one."
        )
        del raw_parameters["labelSelector"]

    data: dict[str, Any] = raw_parameters.get(group_key, {}) if group_key else {}
    group_path = (*base_path, group_key) if group_key else base_path
    path_overrides: dict[str, KeyPath] = {}
    for key in ("namespaces", "labelSelector", *ungrouped_keys):
        if key in raw_parameters:
            native_key = (
                "evictableNamespaces"
                if key == "namespaces" and name in (LOW_NODE_UTILIZATION, HIGH_NODE_UTILIZATION)
                else key
            )
            data[native_key], path_overrides[native_key] = raw_parameters[key], (*base_path, key)
    if name == TOPOLOGY_SPREAD and data.pop("includeSoftConstraints", False):
        data["constraints"] = ["DoNotSchedule", "ScheduleAnyway"]
    if name == "PodLifeTime" and (phases := data.pop("podStatusPhases", None)):
        states = data.get("states") or []
        data["states"] = states + phases if isinstance(states, list) and isinstance(phases, list) else phases
        path_overrides["states"] = (*group_path, "states" if states else "podStatusPhases")
    if name == "RemoveFailedPods" and data.get("minPodLifetimeSeconds") is None:
        diagnostics.add_note(
            group_path, "without minPodLifetimeSeconds, failed pods are kept for an hour, as in upstream 0.36."
        )
    return read_arguments(name, data, group_path, diagnostics, path_overrides)
