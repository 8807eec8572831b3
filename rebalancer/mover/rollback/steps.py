"""Selects the steps that reattach or evict a detached pod. These functions are pure.

A ReplicaSet with an excess pod deletes one, regardless of PodDisruptionBudgets and opt-outs. So a pod is reattached
only if that deletes nothing, or a replacement that is not ready. Any other pod is removed by eviction.
"""

from collections.abc import Collection, Sequence
from enum import Enum, auto
from typing import NamedTuple

from rebalancer.cluster.pod import Pod
from rebalancer.cluster.well_known import PREVIOUS_DELETION_COST

_PHASE_RANKS = {"Pending": 0, "Unknown": 1, "Running": 2}


class RollbackStep(Enum):
    """A write that a rollback can make."""

    REATTACH = auto()
    EVICT_REPLACEMENT = auto()
    """Frees a replica slot in the ReplicaSet.

    The pod is then reattached while the replacement's successor is Pending.
    """
    EVICT_DETACHED = auto()


class RollbackState(NamedTuple):
    """A detached pod and its ReplicaSet, as read from the API server."""

    detached: Pod
    members: Sequence[Pod]
    """The ReplicaSet's live pods."""
    replicas: int
    """The ReplicaSet's `spec.replicas`, or 0 if it has been deleted."""
    replacement: Pod | None = None
    """The member that was created because of the detached pod, if it still exists."""
    serving_uids: Collection[str] = ()
    """Which of `detached` and `replacement` are ready on a ready node."""
    protected_uids: Collection[str] = ()
    """Which of `detached` and `replacement` have opted out of eviction."""
    has_other_serving_pod: bool = False
    """Whether a pod of the workload other than those two serves."""
    is_replacement_stable: bool = False
    """Whether `replacement` has been ready for --min-ready."""
    is_scaled_to_zero: bool = False
    """Whether all the ReplicaSets of the workload have 0 replicas."""

    @property
    def excess_count(self) -> int:
        """How many pods the ReplicaSet would delete if `detached` were reattached."""
        return len(self.members) + 1 - self.replicas


def find_replacement(members: Sequence[Pod], known_uid: str, detached_at: float) -> Pod | None:
    """Returns the member with `known_uid`, or else the newest that was created at or after `detached_at`."""

    def get_likelihood(pod: Pod) -> tuple[bool, bool, float, bool, float]:
        is_marked = PREVIOUS_DELETION_COST in pod.annotations
        # Timestamps are in whole seconds, so pods often tie on `created_at`.
        return pod.uid == known_uid, is_marked, pod.created_at, not pod.is_ready, pod.ready_since or 0

    candidates = (pod for pod in members if pod.uid == known_uid or pod.created_at >= detached_at)
    return max(candidates, key=get_likelihood, default=None)


def list_steps(state: RollbackState, may_become_ready: bool) -> list[RollbackStep]:
    """Returns the safe steps for `state`, in order of preference, or an empty list if the pod must stay detached for
    now.

    With `may_become_ready`, a replacement that is starting on a node is evicted too, since it could be ready by the
    time that the ReplicaSet selects a pod to delete.
    """
    detached, replacement = state.detached, state.replacement
    if not detached.is_live or state.excess_count <= 0:
        return [RollbackStep.REATTACH]
    if state.excess_count > 1:  # The ReplicaSet has yet to act on an earlier change.
        return []
    steps = [RollbackStep.EVICT_DETACHED] if _is_detached_evictable(state) else []
    if state.is_scaled_to_zero:  # A PodDisruptionBudget with `minAvailable` may never allow the eviction.
        return [*steps, RollbackStep.REATTACH]
    if not replacement or replacement.uid in state.protected_uids:
        return steps
    if replacement.uid in state.serving_uids and detached.uid not in state.serving_uids:
        return steps or ([RollbackStep.EVICT_REPLACEMENT] if state.has_other_serving_pod else [])
    # A sibling without a node has not started, so nothing is lost if the ReplicaSet deletes that one instead.
    scheduled_pods = [pod for pod in (detached, *state.members) if pod.node and pod.uid != replacement.uid]
    if replacement.is_ready or any(_get_deletion_rank(pod) < _get_deletion_rank(replacement) for pod in scheduled_pods):
        return [RollbackStep.EVICT_REPLACEMENT, *steps]
    is_racy = replacement.node and (may_become_ready or not all(pod.is_ready for pod in scheduled_pods))
    return [RollbackStep.EVICT_REPLACEMENT, RollbackStep.REATTACH] if is_racy else [RollbackStep.REATTACH]


def _is_detached_evictable(state: RollbackState) -> bool:
    detached, replacement = state.detached, state.replacement
    if detached.uid in state.protected_uids:
        return False
    if detached.uid not in state.serving_uids:
        return not replacement or replacement.uid in state.serving_uids
    if replacement:
        return replacement.uid in state.serving_uids and state.is_replacement_stable
    return state.has_other_serving_pod or state.is_scaled_to_zero


def _get_deletion_rank(pod: Pod) -> tuple[bool, int, bool]:
    """Returns the keys that a ReplicaSet compares before the deletion cost. The lowest rank is deleted first."""
    return bool(pod.node), _PHASE_RANKS.get(pod.status.phase, 0), pod.is_ready


def describe_blocker(state: RollbackState) -> str:
    """Returns the reason that `list_steps` is empty for `state`."""
    if state.excess_count > 1:
        return f"its ReplicaSet has {len(state.members)} pods and has not yet scaled down to {state.replicas}"
    protected_pods = [pod for pod in (state.detached, state.replacement) if pod and pod.uid in state.protected_uids]
    if protected_pods:
        names = " and ".join(pod.name for pod in protected_pods)
        return f"its ReplicaSet already has all its replicas, and an annotation opts {names} out of eviction"
    return "its ReplicaSet already has all its replicas, and it is the only ready pod of its workload"
