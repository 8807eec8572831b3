"""Phrases for the hold reasons, and grouping of held and Pending pods."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from rebalancer.holds import HoldReason
from rebalancer.report.schema.result import HeldReport, UnschedulablePod

# Each completes both "1 pod is held ..." and "2 pods are held ...".
_REASON_PHRASES: dict[HoldReason, str] = {
    HoldReason.ANNOTATION: "by annotations",
    HoldReason.BACKING_OFF: "by the backoff after a failed move",
    HoldReason.BAD_PLACEMENT: "because the scheduler may select an unsuitable node",
    HoldReason.DISRUPTION_BUDGET: "by PodDisruptionBudgets",
    HoldReason.CHANGED: "by changes in the cluster",
    HoldReason.DAEMON_SET: "by DaemonSet ownership",
    HoldReason.DEGRADED: "by degraded workloads",
    HoldReason.DEVICE_CLAIM: "by ResourceClaims",
    HoldReason.EXCLUDED: "by the policy's exclusions",
    HoldReason.GANG: "as part of a gang",
    HoldReason.GPU: "to protect GPU workloads",
    HoldReason.LAST_REPLICA: "to keep a last replica serving",
    HoldReason.LIMIT: "by eviction limits",
    HoldReason.LOCAL_STORAGE: "by local storage",
    HoldReason.MISSING_METRICS: "for lack of metrics",
    HoldReason.MISSING_PERMISSION: "for lack of RBAC permissions",
    HoldReason.NEEDS_STEERING: "for lack of steering",
    HoldReason.NO_BETTER_NODE: "for lack of a better node",
    HoldReason.NO_REPLACEMENT: "because no replacement could start",
    HoldReason.NO_CAPACITY: "for lack of capacity",
    HoldReason.NOT_REVIEWED: "by the reviewed plan",
    HoldReason.OWNER_KIND: "by the kind of owner",
    HoldReason.OWNERLESS: "for lack of an owner",
    HoldReason.PINNED: "by scheduling constraints",
    HoldReason.PRIORITY: "by priority",
    HoldReason.QUOTA: "by ResourceQuotas",
    HoldReason.REFUSED: "by the API server's refusal",
    HoldReason.COOLDOWN: "by the cooldown after a recent move",
    HoldReason.ROLLING_OUT: "by rollouts",
    HoldReason.SHARED_CLAIM: "by shared PersistentVolumeClaims",
    HoldReason.SPOT: "to stay off spot nodes",
    HoldReason.STATEFUL_SET: "to protect StatefulSets",
    HoldReason.SYSTEM_CRITICAL: "as system-critical",
    HoldReason.MULTIPLE_DISRUPTION_BUDGETS: "by overlapping PodDisruptionBudgets",
    HoldReason.UNKNOWN_SCHEDULER: "by unknown schedulers",
    HoldReason.UNREADABLE_VOLUME: "by unreadable PersistentVolumes",
    HoldReason.BELOW_MIN_AGE: "by pods.minAge",
}


class DetailGroup(NamedTuple):
    """The held pods that have the same `detail` message."""

    detail: str
    pods: list[HeldReport]


class HeldGroup(NamedTuple):
    """The pods that are held for one reason."""

    reason: str
    pods: list[HeldReport]


class PendingGroup(NamedTuple):
    """The pods of one workload that a what-if leaves Pending for one cause."""

    namespace: str
    workload: str
    detail: str
    pods: list[UnschedulablePod]


def get_reason_phrase(reason: str) -> str:
    return _REASON_PHRASES[HoldReason(reason)]


def group_by_reason(held_pods: Iterable[HeldReport]) -> list[HeldGroup]:
    """Groups `held_pods` by reason code, the largest group first."""
    groups = defaultdict(list)
    for pod in held_pods:
        groups[pod.reason].append(pod)
    return [HeldGroup(*group) for group in sorted(groups.items(), key=lambda group: (-len(group[1]), group[0]))]


def group_by_workload(unschedulable_pods: Iterable[UnschedulablePod]) -> list[PendingGroup]:
    """Groups `unschedulable_pods` by workload and `detail`, the largest group first."""
    groups = defaultdict(list)
    for pod in unschedulable_pods:
        groups[pod.namespace, pod.workload, pod.detail].append(pod)
    return sorted(
        (PendingGroup(*key, pods) for key, pods in groups.items()), key=lambda group: (-len(group.pods), group[:3])
    )


def group_by_detail(pods: Iterable[HeldReport], max_groups: int) -> list[DetailGroup]:
    """Groups `pods` by `detail`, and returns the `max_groups` largest groups."""
    groups = defaultdict(list)
    for pod in pods:
        groups[pod.detail].append(pod)
    return [
        DetailGroup(group[0].detail, group) for group in sorted(groups.values(), key=len, reverse=True)[:max_groups]
    ]
