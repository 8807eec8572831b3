"""The native policy. An upstream policy is translated to it."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from rebalancer.policy.arguments import Arguments, LowNodeUtilization, Strategies
from rebalancer.policy.presets import PresetName, apply_preset
from rebalancer.policy.prices import Prices
from rebalancer.policy.prometheus import Prometheus as Prometheus
from rebalancer.policy.prometheus import SecretReference as SecretReference
from rebalancer.policy.scratch_volumes import ScratchVolume
from rebalancer.policy.values import (
    Count,
    Integer,
    Name,
    Names,
    Percent,
    PositiveCount,
    Seconds,
    Section,
    Selector,
    create_error_override,
)
from rebalancer.policy.windows import Window as Window

_DEFAULT_STEERING_LIMIT = 50
# After SIGTERM, this many taints are removed in 20 s at the default --qps, within a pod's default grace period.
_PACKING_STEERING_LIMIT = 1000

HoldExemption = Literal[
    "localStorage",
    "systemCritical",
    "daemonSet",
    "failedBare",
    "statefulSetWithoutBudget",
    "preferNoEviction",
    "unknownScheduler",
    "deviceClaims",
    "gangs",
    "unreadableVolumes",
    "missingMetrics",
    "gpuPods",
    "emptyGpuNodes",
    "spotNodes",
]
Protection = Literal["withClaims", "withoutBudget"]
_Priority = Annotated[
    Integer | Name,
    Field(union_mode="left_to_right"),
    create_error_override("a whole number or the name of a PriorityClass"),
]
_TotalLimit = Annotated[
    Count | Literal["auto", "unlimited"], create_error_override("a whole number from 0, auto or unlimited")
]
_IntegerPercent = Annotated[int, Field(ge=0, le=100, strict=True)]


class PodRules(Section):
    """Which pods may move."""

    namespaces: Names = Field(Names(), description="Namespaces whose pods may move.")
    label_selector: Selector = Field((), description="Labels that a pod needs to move.")
    namespace_selector: Selector = Field((), description="Labels that its namespace needs.")
    destinations: Selector = Field((), description="Labels that a node needs to be an acceptable destination.")
    priority_below: _Priority | None = Field(
        None, description="Only pods under this priority move. A number, or the name of a PriorityClass."
    )
    min_age: Seconds = Field(300, description="Younger pods are not moved.")
    min_replicas: Count = Field(0, description="Pods of a workload with fewer pods than this are not moved.")
    owner_kinds: tuple[Name, ...] = Field(
        (),
        description="Owners whose pods may move, besides ReplicaSet, ReplicationController and StatefulSet: a kind, "
        "an API group such as `postgresql.cnpg.io`, or both, as in `Cluster.postgresql.cnpg.io`.",
    )
    scratch_volumes: tuple[ScratchVolume, ...] = Field(
        (),
        description="Volumes whose contents may be lost, by name or mount path: in one namespace or workload, or as a "
        "plain string in every pod. It never applies to a `hostPath`.",
    )
    allow: tuple[HoldExemption, ...] = Field((), description="Default protections to disable.")
    protect: tuple[Protection, ...] = Field(
        (), description="Additional protections: pods with a PersistentVolumeClaim, or without a PodDisruptionBudget."
    )
    protected_storage_classes: tuple[Name, ...] = Field((), description="Limits `withClaims` to these StorageClasses.")

    @model_validator(mode="after")
    def _check_storage_classes(self) -> Self:
        if self.protected_storage_classes and "withClaims" not in self.protect:
            raise ValueError("protectedStorageClasses has no effect without protect: [withClaims]")
        return self


class Profile(Section):
    """Additional strategies, with their own rules for pods. All profiles share one plan."""

    name: str = Field(description="A label for the profile.")
    strategies: Strategies = Field(description="As at the top level.")
    pods: PodRules | None = Field(None, description="Replaces the top-level `pods`. If omitted, that applies.")


class Limits(Section):
    """Evictions in one pass. A limit of 0 allows none."""

    total: _TotalLimit = Field("auto", description="In total. `auto` is max(10, 10% of pods).")
    per_node: Count | None = Field(None, description="From one node.")
    per_namespace: Count | None = Field(None, description="In one namespace.")
    per_wave: PositiveCount | None = Field(
        None, description="Maximum concurrent moves; at least 1. If omitted, max(20, 10% of nodes)."
    )


class Moves(Section):
    """How pods are moved."""

    steering: bool = Field(
        True, description="Temporarily taint, with PreferNoSchedule, unacceptable nodes that could be selected."
    )
    max_steered_nodes: Count | None = Field(
        None, description="Maximum number of nodes tainted at once. If omitted, 50, or 1,000 for packing."
    )
    surge: bool = Field(True, description="Start the replacement first, if the workload can run an extra pod.")
    last_replica: Literal["surge", "hold", "evict"] = Field(
        "surge",
        description="For a workload's only pod: `surge` moves it only by a surge, `hold` never moves it, "
        "and `evict` accepts the outage if it can't surge.",
    )
    rest: Seconds = Field(1800, description="The cooldown after a move, during which later passes skip the workload.")
    backoff: Seconds = Field(
        3600, description="The cooldown after a bounced or failed move. It doubles with each repeat, up to a day."
    )
    grace_period_seconds: Count | None = Field(
        None, description="The grace period of evictions. If omitted, the pod's terminationGracePeriodSeconds."
    )

    def get_steering_limit(self, is_packing: bool = False) -> int:
        """Returns the maximum number of tainted nodes for a move, which packs pods if `is_packing` is true."""
        if self.max_steered_nodes is not None:
            return self.max_steered_nodes
        return _PACKING_STEERING_LIMIT if is_packing else _DEFAULT_STEERING_LIMIT


class Scheduler(Section):
    """The kube-scheduler settings that the API does not expose."""

    scoring: Literal["LeastAllocated", "MostAllocated"] = Field(
        "LeastAllocated", description="The scoring strategy of its NodeResourcesFit plugin."
    )
    names: tuple[Name, ...] = Field((), description="Additional scheduler names that behave like `default-scheduler`.")
    percentage_of_nodes_to_score: _IntegerPercent = Field(
        0, description="kube-scheduler's setting of the same name. 0 adapts to the cluster's size."
    )


class Brakes(Section):
    """The conditions that suspend a pass."""

    windows: tuple[Window, ...] = Field((), description="If set, pods are evicted only within these windows.")
    max_disturbed_nodes: Percent = Field(
        20,
        description="A pass is suspended while more than this percentage of nodes, and at least two, "
        "are NotReady or newly cordoned.",
    )

    def is_within_window(self, now: float) -> bool:
        """Returns whether `now`, in seconds since the epoch, is inside one of `windows`. True if there are none."""
        return not self.windows or any(window.contains_timestamp(now) for window in self.windows)


def _parse_version(value: object) -> int:
    if str(value) not in ("1", "1.0"):
        is_newer = str(value).isdecimal() and str(value) != "0"
        cause = f"version {str(value)[:9]} needs a newer kube-rebalancer" if is_newer else "unknown version"
        raise ValueError(f"{cause}; this one reads version 1")
    return 1


class Policy(Section):
    """A kube-rebalancer policy."""

    version: Annotated[Literal[1], BeforeValidator(_parse_version)] = Field(
        1, description="The version of this format."
    )
    extends: PresetName | None = Field(None, description="A preset to start from. Mappings merge, and lists replace.")
    strategies: Strategies = Field(Strategies(), description="The strategies to run, by name.")
    pods: PodRules = Field(PodRules(), description="Which pods may move.")
    profiles: tuple[Profile, ...] = Field((), description="Additional strategies, each set with its own `pods`.")
    node_selector: Selector = Field((), description="The nodes that are evaluated, and that pods move from and to.")
    limits: Limits = Field(Limits(), description="Evictions in one pass.")
    moves: Moves = Field(Moves(), description="How pods are moved.")
    scheduler: Scheduler = Field(Scheduler(), description="How the cluster's scheduler is configured.")
    prometheus: Prometheus | None = Field(None, description="The server for `usage: history` and `usage: prometheus`.")
    prices: Prices = Field(Prices(), description="The hourly prices of nodes, by which packing ranks them.")
    brakes: Brakes = Field(Brakes(), description="The conditions that suspend a pass.")

    @model_validator(mode="before")
    @classmethod
    def _apply_preset(cls, data: Any) -> Any:
        """Returns `data` merged over its preset. The result contains the preset's settings, and no `extends` key."""
        return apply_preset(data) if isinstance(data, dict) else data

    def list_enabled_strategies(self) -> list[tuple[Arguments, PodRules]]:
        """Returns the arguments of each enabled strategy, paired with the `PodRules` that apply to it."""
        top_level = [(arguments, self.pods) for arguments in self.strategies.list_enabled_strategies()]
        return top_level + [
            (arguments, profile.pods or self.pods)
            for profile in self.profiles
            for arguments in profile.strategies.list_enabled_strategies()
        ]

    def queries_prometheus(self) -> bool:
        return any(
            isinstance(arguments, LowNodeUtilization) and arguments.usage in ("history", "prometheus")
            for arguments, _ in self.list_enabled_strategies()
        )
