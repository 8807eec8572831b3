"""Each strategy's arguments. Where upstream has the same argument, it has the same name and meaning."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, ConfigDict, Field, ValidationInfo, field_validator, model_validator
from pydantic.alias_generators import to_pascal

from rebalancer.cluster.usage import METRICS_API, POD_HISTORY
from rebalancer.policy.thresholds import Thresholds, check_hot_thresholds, check_resources, check_threshold_pair
from rebalancer.policy.values import (
    Count,
    Integer,
    Name,
    Names,
    Percent,
    PositiveCount,
    Section,
    Selector,
    create_error_override,
)

PodState = Literal[
    "Running",
    "Pending",
    "Succeeded",
    "Failed",
    "Unknown",
    "NodeAffinity",
    "NodeLost",
    "Shutdown",
    "UnexpectedAdmissionError",
    "PodInitializing",
    "ContainerCreating",
    "ImagePullBackOff",
    "CrashLoopBackOff",
    "CreateContainerConfigError",
    "ErrImagePull",
    "CreateContainerError",
    "InvalidImageName",
    "OOMKilled",
    "Error",
    "Completed",
    "DeadlineExceeded",
    "Evicted",
    "ContainerCannotRun",
    "StartError",
]
_Taint = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_./-]*(=[A-Za-z0-9_.-]*)?$")]
_Taints = tuple[Annotated[_Taint, create_error_override("a taint's key or key=value, without its effect")], ...]
_Pools = Annotated[
    Literal["auto", "none"] | tuple[Name, ...], create_error_override("auto, none or a list of node label keys")
]

_EvictableNamespaces = Annotated[Names, Field(description="Namespaces whose pods may move; applies with `namespaces`.")]
_ExcludedOwners = Annotated[
    tuple[Name, ...], Field(description="Pods with an owner of one of these kinds are not moved.")
]
_ExitCodes = Annotated[
    tuple[Integer, ...], Field(description="A container must have terminated with one of these codes.")
]
_WithInitContainers = Annotated[bool, Field(description="Also check init containers.")]


class Arguments(Section):
    """Which pods a strategy may move. Excluded pods are still counted."""

    namespaces: Names = Field(Names(), description="Namespaces whose pods this strategy may move.")
    label_selector: Selector = Field((), description="Labels that a pod needs for this strategy to move it.")


class EvictionLimits(Section):
    node: Count | None = Field(None, description="Maximum evictions by this strategy per node and pass.")


class LowNodeUtilization(Arguments):
    """Moves pods off hot nodes, to nodes that stay within the target."""

    # A field validator sees only the fields declared before its own, so the thresholds follow the fields that they
    # depend on.
    usage: Literal["requested", "measured", "history", "prometheus"] = Field(
        "requested",
        description="The source of node utilization: pod requests, the metrics API, "
        "a percentile of each pod's usage in Prometheus, or `query`.",
    )
    query: str = Field(
        "", description="For `usage: prometheus`: PromQL that returns 0 to 1 per node, as `MetricResource`."
    )
    use_deviation_thresholds: bool = Field(
        False, description="Read `thresholds` as percentage points below the pool's mean, and `targetThresholds` above."
    )
    thresholds: Thresholds = Field(
        {}, description="A node at or under all of these is idle. If omitted, no idle node is required."
    )
    target_thresholds: Thresholds = Field(
        description="A node over any of these is hot. With `hotThresholds`, the level to which a hot node is relieved."
    )
    hot_thresholds: Thresholds = Field(
        {}, description="A node is hot only over one of these absolute percentages, and then relieved to its target."
    )
    hot_deviation: Percent | None = Field(
        None, description="Raises `hotThresholds` to at least this many percentage points above the pool's mean."
    )
    fill_idle_nodes: bool = Field(
        False, description="Also fill nodes at under half of their pool's mean, from the nodes over the mean."
    )
    number_of_nodes: Count = Field(0, description="Act only when more nodes than this are idle.")
    eviction_limits: EvictionLimits = Field(EvictionLimits(), description="Limits for this strategy alone.")
    evictable_namespaces: _EvictableNamespaces = Names()
    pools: _Pools = Field(
        "auto",
        description="The groups of nodes in which means and idle counts are computed: those that share workloads "
        "(`auto`), all (`none`), or those with the same values for a list of label keys.",
    )
    floor: Percent = Field(0, description="With deviation thresholds, the target is never lower than this.")
    autoscaled_target: Percent | None = Field(
        None, description="Overrides the other targets on nodes that a node autoscaler manages."
    )

    @property
    def source_key(self) -> str | None:
        """The key in `Snapshot.usage` of the samples that `usage` needs, or None if it needs none."""
        return {"measured": METRICS_API, "history": POD_HISTORY, "prometheus": self.query}.get(self.usage)

    @property
    def uses_current_samples(self) -> bool:
        """Whether `usage` is one sample, which may be a spike, so that --usage-window applies."""
        return self.usage in ("measured", "prometheus")

    @field_validator("target_thresholds")
    @classmethod
    def _check_thresholds(cls, target_thresholds: dict[str, float], info: ValidationInfo) -> dict[str, float]:
        check_resources(target_thresholds, info.data.get("usage"))
        if idle_thresholds := info.data.get("thresholds"):
            check_threshold_pair(idle_thresholds, target_thresholds, info.data.get("use_deviation_thresholds", True))
        return target_thresholds

    @model_validator(mode="after")
    def _check_dependent_fields(self) -> Self:
        if (self.usage == "prometheus") != bool(self.query):
            raise ValueError("usage: prometheus and query must be set together")
        if self.floor and not self.use_deviation_thresholds:
            raise ValueError("floor has no effect without useDeviationThresholds")
        if not self.use_deviation_thresholds and (self.fill_idle_nodes or self.hot_deviation is not None):
            raise ValueError("fillIdleNodes and hotDeviation require useDeviationThresholds")
        if self.hot_deviation is not None and not self.hot_thresholds:
            raise ValueError("hotDeviation has no effect without hotThresholds")
        check_hot_thresholds(self.hot_thresholds, self.target_thresholds, self.use_deviation_thresholds)
        return self


class HighNodeUtilization(Arguments):
    """Packs pods onto fewer nodes. A node is emptied only if all its pods can move."""

    ceiling: Percent = Field(
        85,
        description="Maximum node utilization, by requested cpu and memory, and by measured memory.",
    )
    thresholds: Thresholds = Field(
        {},
        description="A node at or under all of these, by requests, is emptied. "
        "If omitted, the nodes are selected automatically.",
    )
    number_of_nodes: Count = Field(0, description="Act only when more nodes than this are under the thresholds.")
    eviction_modes: tuple[Literal["OnlyThresholdingResources"], ...] = Field(
        (), description="`OnlyThresholdingResources` moves only pods that request a resource in `thresholds`."
    )
    evictable_namespaces: _EvictableNamespaces = Names()

    @field_validator("thresholds")
    @classmethod
    def _check_thresholds(cls, thresholds: dict[str, float]) -> dict[str, float]:
        check_resources(thresholds, "requested")
        return thresholds

    @field_validator("ceiling")
    @classmethod
    def _check_ceiling(cls, ceiling: float) -> float:
        if ceiling <= 1:
            raise ValueError("is a percentage, and must be over 1; write 85, not 0.85")
        return ceiling

    @model_validator(mode="after")
    def _check_field_combination(self) -> Self:
        if self.thresholds and "ceiling" in self.model_fields_set:
            raise ValueError("give ceiling or thresholds, not both")
        if not self.thresholds and (self.number_of_nodes or self.eviction_modes):
            raise ValueError("numberOfNodes and evictionModes have no effect without thresholds")
        return self


class RemoveDuplicates(Arguments):
    """Spreads a workload's replicas over the nodes that have free capacity."""

    exclude_owner_kinds: _ExcludedOwners = ()


class RemovePodsViolatingNodeAffinity(Arguments):
    """Moves pods to nodes that match their node affinity, up to those nodes' free capacity."""

    node_affinity_type: tuple[
        Literal["requiredDuringSchedulingIgnoredDuringExecution", "preferredDuringSchedulingIgnoredDuringExecution"],
        ...,
    ] = Field(("requiredDuringSchedulingIgnoredDuringExecution",), description="The kinds of affinity to restore.")


class RemovePodsViolatingNodeTaints(Arguments):
    """Moves pods off nodes with a NoSchedule taint that they do not tolerate."""

    include_prefer_no_schedule: bool = Field(False, description="Count PreferNoSchedule taints too.")
    excluded_taints: _Taints = Field((), description="Taints to ignore, as `key` or `key=value`.")
    included_taints: _Taints = Field((), description="The only taints to count. Not with `excludedTaints`.")

    @model_validator(mode="after")
    def _check_exclusive_taint_lists(self) -> Self:
        if self.excluded_taints and self.included_taints:
            raise ValueError("give includedTaints or excludedTaints, not both")
        return self


class RemovePodsViolatingInterPodAntiAffinity(Arguments):
    """Separates pods that violate a required podAntiAffinity."""


class RemovePodsViolatingTopologySpreadConstraint(Arguments):
    """Brings each topology spread constraint back within its maxSkew."""

    constraints: tuple[Literal["DoNotSchedule", "ScheduleAnyway"], ...] = Field(
        ("DoNotSchedule",), description="The constraints to restore, by their `whenUnsatisfiable`."
    )


class RemovePodsHavingTooManyRestarts(Arguments):
    """Replaces pods that keep restarting. The replacement may run on the same node."""

    pod_restart_threshold: PositiveCount = Field(description="Minimum restart count, summed over containers.")
    including_init_containers: _WithInitContainers = False
    states: tuple[Literal["Running", "CrashLoopBackOff"], ...] = Field((), description="Only pods in one of these.")


class ConditionFilter(Section):
    """Matches a pod condition that has all the fields set here."""

    type: str = Field("", description="The condition's type, such as `Ready`.")
    status: Annotated[str, BeforeValidator(lambda value: str(value) if isinstance(value, bool) else value)] = Field(
        "", description="`True`, `False` or `Unknown`."
    )
    reason: str = Field("", description="The condition's reason.")
    min_time_since_last_transition_seconds: Count | None = Field(None, description="Minimum age of lastTransitionTime.")

    @model_validator(mode="after")
    def _check_not_empty(self) -> Self:
        if not (self.type or self.status or self.reason) and self.min_time_since_last_transition_seconds is None:
            raise ValueError("needs one of type, status, reason and minTimeSinceLastTransitionSeconds")
        return self


class PodLifeTime(Arguments):
    """Replaces or deletes pods that meet every criterion. The replacement may run on the same node."""

    owner_kinds: Names = Field(Names(), description="The kinds of owner whose pods are checked.")
    max_pod_life_time_seconds: Count | None = Field(None, description="The pod must be older than this.")
    states: tuple[PodState, ...] = Field(
        (),
        description="The pod's phase or reason, or a container's waiting or terminated reason, must be one of these.",
    )
    conditions: tuple[ConditionFilter, ...] = Field((), description="One of these must match.")
    exit_codes: _ExitCodes = ()
    including_init_containers: _WithInitContainers = False
    including_ephemeral_containers: bool = Field(False, description="Also check ephemeral containers.")

    @model_validator(mode="after")
    def _require_criterion(self) -> Self:
        if self.max_pod_life_time_seconds is None and not (self.states or self.conditions or self.exit_codes):
            raise ValueError("needs one of maxPodLifeTimeSeconds, states, conditions and exitCodes")
        return self


class RemoveFailedPods(Arguments):
    """Deletes pods in phase Failed."""

    exclude_owner_kinds: _ExcludedOwners = ()
    min_pod_lifetime_seconds: Count | None = Field(3600, description="Younger pods are not deleted.")
    reasons: tuple[str, ...] = Field((), description="The pod's or a container's reason must be one of these.")
    exit_codes: _ExitCodes = ()
    including_init_containers: _WithInitContainers = False


class MakeRoomForPendingPods(Arguments):
    """Moves the fewest pods needed to schedule a pod that is Pending because free capacity is fragmented."""

    max_moves_per_pod: PositiveCount = Field(3, description="Maximum moves for one Pending pod.")


class Strategies(Section):
    """A strategy is enabled when it is listed."""

    model_config = ConfigDict(alias_generator=to_pascal)

    low_node_utilization: LowNodeUtilization | None = None
    high_node_utilization: HighNodeUtilization | None = None
    remove_duplicates: RemoveDuplicates | None = None
    remove_pods_violating_node_affinity: RemovePodsViolatingNodeAffinity | None = None
    remove_pods_violating_node_taints: RemovePodsViolatingNodeTaints | None = None
    remove_pods_violating_inter_pod_anti_affinity: RemovePodsViolatingInterPodAntiAffinity | None = None
    remove_pods_violating_topology_spread_constraint: RemovePodsViolatingTopologySpreadConstraint | None = None
    remove_pods_having_too_many_restarts: RemovePodsHavingTooManyRestarts | None = None
    pod_life_time: PodLifeTime | None = None
    remove_failed_pods: RemoveFailedPods | None = None
    make_room_for_pending_pods: MakeRoomForPendingPods | None = None

    @model_validator(mode="before")
    @classmethod
    def _normalize_nulls(cls, data: Any) -> Any:
        if isinstance(data, dict):
            return {name: {} if arguments is None else arguments for name, arguments in data.items()}
        return data

    def list_enabled_strategies(self) -> list[Arguments]:
        return [arguments for _, arguments in self if arguments is not None]
