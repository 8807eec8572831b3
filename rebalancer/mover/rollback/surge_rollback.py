"""Rolls back one surge: reads the pods from the API server, and executes the steps that `list_steps` returns."""

import logging
from collections.abc import Callable

from msgspec.structs import replace

from rebalancer.cluster import detachment
from rebalancer.cluster.detachment import Detachment, to_attached_pod
from rebalancer.cluster.pod import Pod
from rebalancer.cluster.snapshot import Snapshot
from rebalancer.cluster.well_known import EVICT
from rebalancer.kube import pods as pod_api
from rebalancer.kube.evictions import EvictionResult, EvictionStatus, evict_pod
from rebalancer.kube.transport.api import Api, Json
from rebalancer.kube.transport.errors import ApiStatusError
from rebalancer.mover.clock import Clock
from rebalancer.mover.rollback.steps import (
    RollbackState,
    RollbackStep,
    describe_blocker,
    find_replacement,
    list_steps,
)
from rebalancer.mover.rollback.undo import RollbackTarget, describe_eviction
from rebalancer.planner.eligibility.opt_outs import iter_opt_out_holds
from rebalancer.policy.schema import PodRules

_MAX_STATE_AGE_SECONDS = 0.2
_MAX_REPLACEMENT_EVICTIONS = 3
_SUCCESSOR_TIMEOUT_SECONDS, _SUCCESSOR_POLL_SECONDS = 2, 0.02

log = logging.getLogger(__name__)


class Rollback:
    """Reattaches or evicts one detached pod. Call `run_attempt` until it returns an empty string."""

    def __init__(self, api: Api, target: RollbackTarget, field_manager: str, min_ready: float, clock: Clock) -> None:
        self._api, self.target, self._field_manager = api, target, field_manager
        self._min_ready, self._clock = min_ready, clock
        self.marked_pods: dict[str, Pod] = {}
        """By UID, the pods whose deletion cost this rollback may have lowered. The caller restores their costs."""
        self.is_evicted = False
        """Whether the detached pod was evicted."""
        self.is_blocker_transient = False
        """Whether the last attempt failed for a reason that usually clears within seconds."""
        self._eviction_count = 0
        self._read_at = 0.0

    def run_attempt(self) -> str:
        """Makes one attempt. Returns the reason that the pod is still detached, or an empty string on success."""
        if not (state := self._read_state()):
            return ""
        steps = self._list_steps(state)
        self.is_blocker_transient = state.excess_count > 1
        blocker, is_budget_exhausted = describe_blocker(state), False
        for step in steps:
            if step is RollbackStep.REATTACH:
                return self._reattach_pod(state)
            pod = state.replacement if step is RollbackStep.EVICT_REPLACEMENT else state.detached
            # Both pods share one PDB. If it recovers between two requests, the preferred step must be retried first.
            if not pod or is_budget_exhausted:
                continue
            eviction = self._evict_pod(pod, step)
            if eviction.status in (EvictionStatus.EVICTED, EvictionStatus.NOT_FOUND):
                if step is RollbackStep.EVICT_REPLACEMENT:
                    blocker = self._reattach_after_eviction(state, pod)
                    log.info("%s: evicted its replacement %s, to roll the surge back", state.detached.key, pod.name)
                    return blocker
                log.info("%s", describe_eviction(pod))
                self.is_evicted = eviction.status is EvictionStatus.EVICTED
                return ""
            is_budget_exhausted = self.is_blocker_transient = eviction.status in (
                EvictionStatus.BLOCKED_BY_PDB,
                EvictionStatus.CANCELLED,
            )
            blocker = (
                "its ReplicaSet already has all its replicas,"
                f" and the eviction of {pod.name} was refused: {eviction.detail}"
            )
        return blocker

    def _list_steps(self, state: RollbackState) -> list[RollbackStep]:
        steps = list_steps(state, self.target.may_become_ready and not self._eviction_count)
        if self._eviction_count < _MAX_REPLACEMENT_EVICTIONS:
            return steps
        return [step for step in steps if step is not RollbackStep.EVICT_REPLACEMENT]

    def _evict_pod(self, pod: Pod, step: RollbackStep) -> EvictionResult:
        def is_still_safe() -> bool:
            state = self._read_state()
            if not state or step not in self._list_steps(state):
                return False
            return pod.uid in (state.detached.uid, state.replacement and state.replacement.uid)

        try:
            return evict_pod(self._api, pod, None, is_still_safe)
        except ApiStatusError as error:
            if not error.is_denial:
                raise
            return EvictionResult(EvictionStatus.DENIED, error.message)

    def _reattach_after_eviction(self, state: RollbackState, evicted: Pod) -> str:
        self._eviction_count += 1
        siblings = [pod for pod in state.members if pod.uid != evicted.uid]
        if not any(pod.node and pod.status.phase == "Pending" for pod in siblings):
            # The successor must still be Pending when the ReplicaSet chooses, so no time is spent on another read.
            return self._reattach_pod(state._replace(members=siblings, replacement=None))
        # A Pending sibling ties with the successor, so that must exist and have its deletion cost lowered.
        deadline = self._clock.now() + _SUCCESSOR_TIMEOUT_SECONDS
        while (
            len(pod_api.read_replica_set_members(self._api, state.detached)) <= len(siblings)
            and self._clock.now() < deadline
        ):
            self._clock.sleep(_SUCCESSOR_POLL_SECONDS)
        return self.run_attempt()

    def _reattach_pod(self, state: RollbackState) -> str:
        def build_patch(metadata: Json) -> Json | None:
            # Called before each attempt, since a replacement can start during the backoff of a failed request.
            if self._clock.now() - self._read_at > _MAX_STATE_AGE_SECONDS and (current := self._read_state()):
                if RollbackStep.REATTACH not in self._list_steps(current):
                    return None
                self._lower_cost(current)
            return detachment.build_reattach_patch(metadata)

        self._lower_cost(state)
        metadata = self._patch_metadata(state.detached, build_patch)
        if metadata and detachment.build_reattach_patch(metadata):
            self.is_blocker_transient = True
            return "its ReplicaSet's pods changed while it was being reattached"
        return ""

    def _lower_cost(self, state: RollbackState) -> None:
        """Lowers the deletion cost of `state.replacement`, so that it is deleted first among pods in the same state."""
        if not (replacement := state.replacement):
            return
        self.marked_pods[replacement.uid] = replacement
        try:
            self._patch_metadata(replacement, detachment.build_lower_cost_patch)
        except ApiStatusError as error:
            # After a denial, the unready replacement is still deleted before ready pods.
            if error.is_transient:
                raise

    def _patch_metadata(self, pod: Pod, build_patch: Callable[[Json], Json | None]) -> Json | None:
        return pod_api.patch_metadata(self._api, pod, build_patch, self._field_manager)

    def _read_state(self) -> RollbackState | None:
        """Returns the current `RollbackState`, or None if the pod is deleted or is not detached."""
        api = self._api
        detached, detached_at = pod_api.read_detached_pod(api, self.target.pod)
        if not detached or not Detachment.from_pod(detached):
            return None
        replica_set = pod_api.read_replica_set(api, detached)
        members = pod_api.read_replica_set_members(api, detached)
        self._read_at = self._clock.now()
        if any(pod.uid == detached.uid for pod in members):  # Someone has reattached it, and left the annotation.
            return RollbackState(detached, [], replicas=1)
        state = RollbackState(detached, members, replica_set["spec"]["replicas"] if replica_set else 0)
        if not detached.is_live or state.excess_count != 1:
            return state
        replacement = find_replacement(members, self.target.replacement_uid, detached_at)
        pair = [pod for pod in (detached, replacement) if pod]
        ready_since = replacement.ready_since if replacement else None
        state = state._replace(
            replacement=replacement,
            serving_uids={pod.uid for pod in pair if pod_api.is_serving(api, pod)},
            protected_uids={pod.uid for pod in pair if self._is_protected(pod, replica_set)},
            is_replacement_stable=ready_since is not None and api.get_server_time() - ready_since >= self._min_ready,
        )
        if replacement and detached.uid not in state.protected_uids:
            return state
        replica_sets = [item for item in pod_api.read_sibling_replica_sets(api, detached) if item["spec"]["replicas"]]
        other_pods = (pod for item in replica_sets for pod in pod_api.read_replica_set_pods(api, item))
        return state._replace(
            is_scaled_to_zero=not replica_sets and not state.replicas,
            has_other_serving_pod=any(
                pod_api.is_serving(api, pod) for pod in other_pods if not replacement or pod.uid != replacement.uid
            ),
        )

    def _is_protected(self, pod: Pod, replica_set: Json | None) -> bool:
        """Returns whether `pod` has opted out of eviction since the surge began.

        The pod template's annotations did not prevent the surge, so they do not count. An opt-out on the workload or
        the namespace protects the old pod, and not the extra one that the surge created.
        """
        template = replica_set["spec"]["template"].get("metadata", {}).get("annotations", {}) if replica_set else {}
        annotations = {
            key: value for key, value in pod.annotations.items() if key == EVICT or template.get(key) != value
        }
        snapshot = self.target.snapshot if pod.uid == self.target.pod.uid else Snapshot("", self._api.get_server_time())
        return any(iter_opt_out_holds(snapshot, to_attached_pod(replace(pod, annotations=annotations)), PodRules()))
