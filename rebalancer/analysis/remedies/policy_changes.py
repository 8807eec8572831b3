"""The policy change that would remove each hold, and its risk."""

from collections.abc import Iterable, Iterator
from copy import deepcopy
from enum import IntEnum, auto
from typing import Any, Literal, NamedTuple

from rebalancer.cluster.pod import Pod
from rebalancer.holds import Setting
from rebalancer.planner.eligibility.local_storage import (
    SuggestedEntry,
    WorkloadId,
    exclude_annotated,
    find_data_volumes,
    suggest_entries,
)
from rebalancer.policy.arguments import LowNodeUtilization
from rebalancer.policy.schema import Policy
from rebalancer.report.schema.result import HeldReport

Settings = dict[str, Any]
"""A policy, or a part of one, as it is written."""
_STRATEGY_NAME = LowNodeUtilization.__name__
_UNREACHABLE_POD_LIMIT = 1000


class Risk(IntEnum):
    """The risk of a policy change, in ascending order of severity."""

    CHURN = auto()
    UNEXPECTED_MOVES = auto()
    DISRUPTION = auto()
    OUTAGE = auto()
    DATA_LOSS = auto()


class SettingChange(NamedTuple):
    """One change to one key of a policy."""

    risk: Risk
    key: str
    """Such as `pods.allow`."""
    operation: Literal["set", "add", "remove"]
    value: Any
    """For `add` and `remove`, a tuple of the list's items."""
    warning: str
    is_limit: bool = False
    """Whether the key is an eviction limit, which holds no specific workload."""

    def __str__(self) -> str:
        if self.operation == "set":
            value = (
                ", ".join(f"{resource} {percent:g}" for resource, percent in self.value)
                if isinstance(self.value, tuple)
                else self.value
            )
            return f"Set {self.key} to {str(value).lower()}"
        items = ", ".join(map(str, self.value))
        return f"{self.operation.capitalize()} {items} {'to' if self.operation == 'add' else 'from'} {self.key}"


def _build_allow_change(name: str, risk: Risk, warning: str) -> SettingChange:
    return SettingChange(risk, "pods.allow", "add", (name,), warning)


def _build_limit_change(key: str, value: int | str) -> SettingChange:
    return SettingChange(Risk.CHURN, key, "set", value, "a pass evicts more pods, and takes longer", is_limit=True)


_UNPREDICTABLE_WARNING = "its node can't be predicted, so a replacement may return to the same node or stay Pending"
# The changes that are the same for every pod.
_FIXED_CHANGES = {
    Setting.TOTAL_LIMIT: _build_limit_change("limits.total", "unlimited"),
    Setting.NODE_LIMIT: _build_limit_change("limits.perNode", _UNREACHABLE_POD_LIMIT),
    Setting.NAMESPACE_LIMIT: _build_limit_change("limits.perNamespace", _UNREACHABLE_POD_LIMIT),
    Setting.STRATEGY_NODE_LIMIT: _build_limit_change(f"{_STRATEGY_NAME}.evictionLimits.node", _UNREACHABLE_POD_LIMIT),
    Setting.MIN_AGE: SettingChange(
        Risk.CHURN, "pods.minAge", "set", "0s", "a pod may be moved while it is still warming up"
    ),
    Setting.COOLDOWN: SettingChange(Risk.CHURN, "moves.rest", "set", "0s", "a workload may be moved in every pass"),
    Setting.STEERING: SettingChange(
        Risk.CHURN, "moves.steering", "set", True, "nodes get a PreferNoSchedule taint for some seconds"
    ),
    Setting.MAX_STEERED_NODES: SettingChange(
        Risk.CHURN, "moves.maxSteeredNodes", "set", 500, "more nodes are tainted at once"
    ),
    Setting.SURGE: SettingChange(Risk.CHURN, "moves.surge", "set", True, "a workload briefly runs one pod more"),
    Setting.SURGE_LAST_REPLICA: SettingChange(
        Risk.CHURN, "moves.lastReplica", "set", "surge", "an app briefly runs twice"
    ),
    Setting.MIN_REPLICAS: SettingChange(
        Risk.UNEXPECTED_MOVES, "pods.minReplicas", "set", 0, "small workloads are moved too"
    ),
    Setting.BACKOFF: SettingChange(
        Risk.UNEXPECTED_MOVES, "moves.backoff", "set", "0s", "a failed move is retried in every pass"
    ),
    Setting.WITHOUT_BUDGET: SettingChange(
        Risk.UNEXPECTED_MOVES,
        "pods.protect",
        "remove",
        ("withoutBudget",),
        "pods without a PodDisruptionBudget are moved too",
    ),
    Setting.WITH_CLAIMS: SettingChange(
        Risk.DISRUPTION,
        "pods.protect",
        "remove",
        ("withClaims",),
        "a PersistentVolume takes time to attach to the new node",
    ),
    Setting.MISSING_METRICS: _build_allow_change(
        "missingMetrics", Risk.UNEXPECTED_MOVES, "requests are used instead of usage, and may differ widely"
    ),
    Setting.DEVICE_CLAIMS: _build_allow_change("deviceClaims", Risk.DISRUPTION, _UNPREDICTABLE_WARNING),
    Setting.UNREADABLE_VOLUMES: _build_allow_change("unreadableVolumes", Risk.DISRUPTION, _UNPREDICTABLE_WARNING),
    Setting.EMPTY_GPU_NODES: _build_allow_change(
        "emptyGpuNodes", Risk.UNEXPECTED_MOVES, "a pod that needs all the GPUs of a node may stay Pending"
    ),
    Setting.GPU_PODS: _build_allow_change("gpuPods", Risk.DISRUPTION, "pods that use GPUs are restarted"),
    Setting.SPOT_NODES: _build_allow_change(
        "spotNodes", Risk.DISRUPTION, "pods move to spot nodes, which the provider can reclaim at any time"
    ),
    Setting.GANGS: _build_allow_change("gangs", Risk.DISRUPTION, "the whole group may restart"),
    Setting.PREFER_NO_EVICTION: _build_allow_change(
        "preferNoEviction", Risk.DISRUPTION, "the pods' prefer-no-eviction annotation is ignored"
    ),
    Setting.SYSTEM_CRITICAL: _build_allow_change(
        "systemCritical", Risk.DISRUPTION, "pods that the cluster depends on are restarted"
    ),
    Setting.STATEFUL_SET_WITHOUT_BUDGET: _build_allow_change(
        "statefulSetWithoutBudget", Risk.DISRUPTION, "a StatefulSet may lose its quorum"
    ),
    Setting.EVICT_LAST_REPLICA: SettingChange(
        Risk.OUTAGE, "moves.lastReplica", "set", "evict", "an app that can't surge is down until its new pod is ready"
    ),
}


def iter_changes_for_hold(held_report: HeldReport, pod: Pod, policy: Policy) -> Iterator[SettingChange]:
    """Yields the changes that would each remove the hold in `held_report`. `pod` may then have another hold."""
    for setting in map(Setting, held_report.settings):
        if change := _FIXED_CHANGES.get(setting) or _build_pod_specific_change(
            setting, pod, held_report.workload, policy
        ):
            yield change


def _build_pod_specific_change(setting: Setting, pod: Pod, workload: str, policy: Policy) -> SettingChange | None:
    """Returns the change to a `setting` whose new value depends on `pod`, or None.

    `workload` has the form `Deployment/web`.
    """
    spec, owner = pod.pod_class.spec, pod.pod_class.owner
    match setting:
        case Setting.SCRATCH_VOLUMES:
            kind, _, name = workload.partition("/")
            workload_id = WorkloadId(pod.namespace, kind, name)
            volumes = find_data_volumes(spec, workload_id, policy.pods.scratch_volumes)
            entries = suggest_entries(exclude_annotated(volumes, pod.annotations), workload_id)
            warning = "the contents of each such volume are lost when its pod moves"
            return SettingChange(Risk.DATA_LOSS, setting.value, "add", entries, warning) if entries else None
        case Setting.OWNER_KINDS if owner:
            warning = f"a {owner.kind}'s pod loses its progress"
            return SettingChange(Risk.DATA_LOSS, setting.value, "add", (owner.kind,), warning)
        case Setting.SCHEDULER_NAMES:
            warning = "if it differs from the default scheduler, replacements may go to the wrong nodes"
            return SettingChange(Risk.UNEXPECTED_MOVES, setting.value, "add", (spec.scheduler_name,), warning)
        case Setting.PRIORITY_BELOW:
            return SettingChange(
                Risk.DISRUPTION, setting.value, "set", spec.priority + 1, "pods of higher priority are moved too"
            )
        case Setting.NAMESPACES:
            warning = "pods of that namespace are moved too"
            if any(pod.namespace in rules.namespaces.exclude for _, rules in policy.list_enabled_strategies()):
                return SettingChange(Risk.DISRUPTION, "pods.namespaces.exclude", "remove", (pod.namespace,), warning)
            if policy.pods.namespaces.include:
                return SettingChange(Risk.DISRUPTION, "pods.namespaces.include", "add", (pod.namespace,), warning)
    return None


def iter_idle_threshold_changes(policy: Policy) -> Iterator[SettingChange]:
    """Yields the changes that let LowNodeUtilization act with fewer idle nodes.

    They apply to an overloaded node that has no held pod.
    """
    warning = "pods are also moved to nodes that are not idle, as long as those stay within the target"
    for arguments, _ in policy.list_enabled_strategies():
        if isinstance(arguments, LowNodeUtilization) and arguments.thresholds:
            widest_thresholds = {
                name: 0.0 if arguments.use_deviation_thresholds else target
                for name, target in arguments.target_thresholds.items()
            }
            yield SettingChange(
                Risk.CHURN, f"{_STRATEGY_NAME}.thresholds", "set", tuple(widest_thresholds.items()), warning
            )
            if arguments.number_of_nodes:
                yield SettingChange(
                    Risk.CHURN, f"{_STRATEGY_NAME}.numberOfNodes", "set", 0, "one idle node is enough to act"
                )


def apply_changes(settings: Settings, changes: Iterable[SettingChange]) -> Settings:
    """Returns a copy of `settings` with `changes` applied.

    If two change the same key, the riskier one takes precedence.
    """
    changed = deepcopy(settings)
    for change in sorted(changes):
        section_name, *nested_keys, key = change.key.split(".")
        for section in _find_sections(changed, section_name):
            for name in nested_keys:
                section = section.setdefault(name, {})
            if change.operation == "set":
                section[key] = dict(change.value) if isinstance(change.value, tuple) else change.value
            else:
                items = [item._asdict() if isinstance(item, SuggestedEntry) else item for item in change.value]
                retained = [item for item in section.get(key, []) if item not in items]
                section[key] = [*retained, *items] if change.operation == "add" else retained
    return changed


def _find_sections(settings: Settings, name: str) -> list[Settings]:
    """Returns the sections of `settings` that a change under `name` applies to.

    Each profile may have its own `pods` or LowNodeUtilization.
    """
    profiles = [
        profile
        for profile in (settings, *settings.get("profiles", ()))
        if profile.get("strategies", {}).get(_STRATEGY_NAME)
    ]
    if name == _STRATEGY_NAME:
        return [profile["strategies"][_STRATEGY_NAME] for profile in profiles]
    if name == "pods":
        return [
            profile["pods"] if profile.get("pods") is not None else settings.setdefault("pods", {})
            for profile in profiles
        ]
    return [settings.setdefault(name, {})]


def diff_settings(old: Settings, new: Settings) -> Settings:
    """Returns the keys that turn `old` into `new`, where mappings are merged and lists are replaced."""
    return {
        key: diff_settings(old[key], value) if isinstance(value, dict) and isinstance(old.get(key), dict) else value
        for key, value in new.items()
        if old.get(key) != value
    }
