"""DefaultEvictor's arguments, and their conversion to `PodRules`."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from rebalancer.policy.diagnostics import Diagnostics, KeyPath
from rebalancer.policy.schema import HoldExemption, PodRules, Protection
from rebalancer.policy.values import Count, Integer, Name, Seconds, Section, Selector, create_error_override

PriorityClassName = Annotated[Literal[""] | Name, create_error_override("the name of a PriorityClass")]


class PriorityThreshold(Section):
    value: Integer | None = None
    name: PriorityClassName = ""

    @model_validator(mode="after")
    def _check_exclusive_fields(self) -> Self:
        if self.name and self.value is not None:
            raise ValueError("give a priority by name or by value, not both")
        return self


class StorageClass(Section):
    name: Name


class ClaimProtection(Section):
    protected_storage_classes: tuple[StorageClass, ...] = ()


class ProtectionConfig(Section):
    claims: ClaimProtection = Field(ClaimProtection(), alias="PodsWithPVC")


class PodProtections(Section):
    default_disabled: tuple[
        Literal["PodsWithLocalStorage", "DaemonSetPods", "SystemCriticalPods", "FailedBarePods"], ...
    ] = ()
    extra_enabled: tuple[Literal["PodsWithPVC", "PodsWithoutPDB", "PodsWithResourceClaims"], ...] = ()
    config: ProtectionConfig = ProtectionConfig()

    @model_validator(mode="after")
    def _check_duplicates(self) -> Self:
        protections = self.default_disabled + self.extra_enabled
        if len(set(protections)) < len(protections):
            raise ValueError("a protection is listed twice")
        return self


class LegacyFlags(Section):
    """The legacy boolean flags, which v1alpha1 has at its top level."""

    evict_local_storage_pods: bool = False
    evict_daemon_set_pods: bool = False
    evict_system_critical_pods: bool = False
    evict_failed_bare_pods: bool = False
    ignore_pvc_pods: bool = False
    ignore_pods_without_pdb: bool = Field(False, alias="ignorePodsWithoutPDB")

    def get_enabled_flags(self) -> dict[str, bool]:
        return {name: True for name in LegacyFlags.model_fields if getattr(self, name)}


_HOLD_EXEMPTIONS: list[tuple[str, str, HoldExemption]] = [
    ("evict_local_storage_pods", "PodsWithLocalStorage", "localStorage"),
    ("evict_system_critical_pods", "SystemCriticalPods", "systemCritical"),
    ("evict_daemon_set_pods", "DaemonSetPods", "daemonSet"),
    ("evict_failed_bare_pods", "FailedBarePods", "failedBare"),
]
_PROTECTIONS: list[tuple[str, str, Protection]] = [
    ("ignore_pvc_pods", "PodsWithPVC", "withClaims"),
    ("ignore_pods_without_pdb", "PodsWithoutPDB", "withoutBudget"),
]


class DefaultEvictor(LegacyFlags):
    node_selector: Selector = ()
    label_selector: Selector = ()
    namespace_label_selector: Selector = ()
    priority_threshold: PriorityThreshold = PriorityThreshold()
    node_fit: bool = False
    min_replicas: Count = 0
    min_pod_age: Seconds = 0
    no_eviction_policy: Literal["Preferred", "Mandatory", ""] = ""
    pod_protections: PodProtections = PodProtections()

    @model_validator(mode="after")
    def _check_exclusive_syntax(self) -> Self:
        if self.get_enabled_flags() and (self.pod_protections.default_disabled or self.pod_protections.extra_enabled):
            raise ValueError("give podProtections or the older booleans such as evictLocalStoragePods, not both")
        return self


def build_pod_rules(evictor: DefaultEvictor, base_path: KeyPath, diagnostics: Diagnostics) -> PodRules:
    protections, threshold = evictor.pod_protections, evictor.priority_threshold
    configured_names = {*evictor.get_enabled_flags(), *protections.default_disabled, *protections.extra_enabled}
    allow = [native_name for flag, protection, native_name in _HOLD_EXEMPTIONS if configured_names & {flag, protection}]
    protect = [native_name for flag, protection, native_name in _PROTECTIONS if configured_names & {flag, protection}]
    priority = threshold.name or threshold.value
    storage_classes = tuple(storage_class.name for storage_class in protections.config.claims.protected_storage_classes)

    if evictor.no_eviction_policy == "Preferred":
        allow.append("preferNoEviction")
    elif not evictor.no_eviction_policy:
        diagnostics.add_difference(
            (), "Pods annotated prefer-no-eviction are not moved; set noEvictionPolicy: Preferred to move them."
        )
    if storage_classes and "withClaims" not in protect:
        diagnostics.add_note(
            base_path, "protectedStorageClasses has no effect without PodsWithPVC in extraEnabled, as upstream."
        )
        storage_classes = ()
    if not evictor.node_fit:
        diagnostics.add_difference(
            (), "nodeFit is always on: a pod is not evicted if its replacement would be left Pending."
        )
        if evictor.node_selector:
            diagnostics.add_difference(
                base_path, "nodeSelector limits the destination nodes; upstream ignores it without nodeFit."
            )
    if priority is not None and "systemCritical" in allow:
        diagnostics.add_difference(
            base_path, "the priority threshold applies; upstream drops it when system-critical pods may be evicted."
        )
    if "localStorage" not in allow:
        diagnostics.add_difference(
            (), "A scratch emptyDir, such as one at /tmp, does not hold a pod; an ephemeral volume does."
        )
    if "PodsWithResourceClaims" not in configured_names:
        diagnostics.add_difference((), "Pods with ResourceClaims are not moved: their placement can't be predicted.")

    return PodRules.model_construct(
        label_selector=evictor.label_selector,
        namespace_selector=evictor.namespace_label_selector,
        destinations=evictor.node_selector,
        priority_below=priority,
        min_age=evictor.min_pod_age,
        min_replicas=evictor.min_replicas,
        allow=tuple(allow),
        protect=tuple(protect),
        protected_storage_classes=storage_classes,
    )
