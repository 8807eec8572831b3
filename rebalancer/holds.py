"""Reasons for which a candidate pod is not moved. The codes are part of the public report."""

from enum import StrEnum
from typing import NamedTuple


class HoldReason(StrEnum):
    """The reason codes of a `Hold`. docs/reports.md explains each."""

    ANNOTATION = "annotation"
    BACKING_OFF = "backing-off"
    BAD_PLACEMENT = "bad-landing"
    DISRUPTION_BUDGET = "budget"
    CHANGED = "changed"
    DAEMON_SET = "daemon-set"
    DEGRADED = "degraded"
    DEVICE_CLAIM = "device-claim"
    EXCLUDED = "excluded"
    GANG = "gang"
    GPU = "gpu"
    LAST_REPLICA = "last-replica"
    LIMIT = "limit"
    LOCAL_STORAGE = "local-storage"
    MISSING_METRICS = "missing-metrics"
    MISSING_PERMISSION = "missing-right"
    NEEDS_STEERING = "needs-steering"
    NO_BETTER_NODE = "no-better-node"
    NO_REPLACEMENT = "no-replacement"
    NO_CAPACITY = "no-room"
    NOT_REVIEWED = "not-reviewed"
    OWNER_KIND = "owner-kind"
    OWNERLESS = "ownerless"
    PINNED = "pinned"
    PRIORITY = "priority"
    QUOTA = "quota"
    REFUSED = "refused"
    COOLDOWN = "resting"
    ROLLING_OUT = "rolling-out"
    SHARED_CLAIM = "shared-claim"
    SPOT = "spot"
    STATEFUL_SET = "stateful-set"
    SYSTEM_CRITICAL = "system-critical"
    MULTIPLE_DISRUPTION_BUDGETS = "two-budgets"
    UNKNOWN_SCHEDULER = "unknown-scheduler"
    UNREADABLE_VOLUME = "unreadable-volume"
    BELOW_MIN_AGE = "young"


class Setting(StrEnum):
    """A policy key that can prevent a move. If only one value of the key is relevant, that value follows a `=`."""

    TOTAL_LIMIT = "limits.total"
    NODE_LIMIT = "limits.perNode"
    NAMESPACE_LIMIT = "limits.perNamespace"
    STRATEGY_NODE_LIMIT = "LowNodeUtilization.evictionLimits.node"
    BACKOFF = "moves.backoff"
    COOLDOWN = "moves.rest"
    STEERING = "moves.steering"
    MAX_STEERED_NODES = "moves.maxSteeredNodes"
    SURGE = "moves.surge"
    SURGE_LAST_REPLICA = "moves.lastReplica=surge"
    EVICT_LAST_REPLICA = "moves.lastReplica=evict"
    MIN_AGE = "pods.minAge"
    MIN_REPLICAS = "pods.minReplicas"
    NAMESPACES = "pods.namespaces"
    OWNER_KINDS = "pods.ownerKinds"
    PRIORITY_BELOW = "pods.priorityBelow"
    SCRATCH_VOLUMES = "pods.scratchVolumes"
    DEVICE_CLAIMS = "pods.allow=deviceClaims"
    EMPTY_GPU_NODES = "pods.allow=emptyGpuNodes"
    GANGS = "pods.allow=gangs"
    GPU_PODS = "pods.allow=gpuPods"
    MISSING_METRICS = "pods.allow=missingMetrics"
    PREFER_NO_EVICTION = "pods.allow=preferNoEviction"
    SPOT_NODES = "pods.allow=spotNodes"
    STATEFUL_SET_WITHOUT_BUDGET = "pods.allow=statefulSetWithoutBudget"
    SYSTEM_CRITICAL = "pods.allow=systemCritical"
    UNREADABLE_VOLUMES = "pods.allow=unreadableVolumes"
    WITH_CLAIMS = "pods.protect=withClaims"
    WITHOUT_BUDGET = "pods.protect=withoutBudget"
    SCHEDULER_NAMES = "scheduler.names"


class Hold(NamedTuple):
    """The reason that a pod is not moved: a code from a fixed set, and a message that says what to change."""

    code: HoldReason
    detail: str
    settings: tuple[Setting, ...] = ()
    """The policy settings of which any one could remove the hold."""

    def append_advice(self, advice: str) -> "Hold":
        return self._replace(detail=f"{self.detail}; {advice}")
