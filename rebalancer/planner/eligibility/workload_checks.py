"""Checks whether a workload's recent history and health allow a move now, by any method."""

from typing import Any

from rebalancer.cluster.durations import format_duration
from rebalancer.cluster.history import build_namespace_key
from rebalancer.cluster.pod import Pod
from rebalancer.cluster.selectors import from_label_selector, matches_selector
from rebalancer.cluster.workloads import Workload, get_controller
from rebalancer.holds import Hold, HoldReason, Setting
from rebalancer.planner.eligibility.rollouts import RolloutChecks
from rebalancer.planner.eligibility.wait_state import WaitState
from rebalancer.strategies.framework.base import Strategy
from rebalancer.strategies.framework.cluster_state import ClusterState

DEGRADED = Hold(HoldReason.DEGRADED, "its workload has pods that are not available; fix those first")


def is_degraded(cluster: ClusterState, pod: Pod) -> bool:
    """Returns whether `pod` is unavailable or its workload lacks available pods.

    Replacements in flight count as available.
    """
    workloads = cluster.workloads
    in_flight_count = cluster.record.get_workload_record(workloads.get_workload(pod).key).in_flight_count
    available_count = workloads.count_available_pods(pod) + in_flight_count
    return available_count < workloads.get_desired_count(pod) or not workloads.is_available(pod)


class WorkloadChecks:
    """Holds a pod whose workload was moved recently, is backing off, is rolling out or is degraded."""

    def __init__(self, cluster: ClusterState) -> None:
        self._cluster, self._record, self._workloads = cluster, cluster.record, cluster.workloads
        self.rollouts, self._wait_state = RolloutChecks(cluster), cluster.record.get_state(WaitState)

    def find_hold(self, strategy: Strategy[Any], pod: Pod) -> Hold | None:
        workload = self._workloads.get_workload(pod)
        if (workload_hold := self._record.get_workload_record(workload.key).hold) or not pod.is_live:
            return workload_hold
        return (
            self._record.namespace_holds.get(pod.namespace)
            or self._check_current_pass(strategy, pod, workload)
            or (None if strategy.must_evict else self._check_history(pod, workload))
            or self._check_health(strategy, pod, workload)
        )

    def must_wait(self, pod: Pod) -> bool:
        """Returns whether the move of `pod` must wait for a move in progress."""
        if not pod.is_live:
            return False
        record = self._record.get_workload_record(self._workloads.get_workload(pod).key)
        # A workload's first move runs alone, to verify that its replacements can run.
        if record.active_count and not record.has_ready_replacement:
            return True
        # The scheduler counts a detached pod in a spread constraint, although it is about to be evicted.
        selectors = [
            from_label_selector(constraint.label_selector)
            for constraint in pod.pod_class.spec.topology_spread_constraints
        ]
        return any(
            matches_selector(selector, detached.pod_class.labels)
            for selector in selectors
            for detached in self._record.list_detached_pods(pod.namespace)
        )

    def _check_current_pass(self, strategy: Strategy[Any], pod: Pod, workload: Workload) -> Hold | None:
        record = self._record.get_workload_record(workload.key)
        if pod.uid in self._record.arrived_uids:
            return Hold(HoldReason.COOLDOWN, "it was created by a move in this pass; run again")
        if strategy.must_evict:
            return None
        if workload.kind == "StatefulSet" and record.moved_count:
            detail = "a pass moves one pod per StatefulSet, since a Ready pod may still be syncing data; run again"
            return Hold(HoldReason.STATEFUL_SET, detail)
        if not strategy.replaces_pods and record.net_departures.get(pod.node, 0) < 0:
            return Hold(HoldReason.COOLDOWN, "this pass moved a pod of its workload to this node; run again")
        return None

    def _check_history(self, pod: Pod, workload: Workload) -> Hold | None:
        snapshot, moves = self._cluster.snapshot, self._cluster.policy.moves
        history = snapshot.history
        for key, description in (
            (workload.key, "of its workload"),
            (build_namespace_key(pod.namespace), "in its namespace"),
        ):
            backoff = history.backoffs.get(key)
            if (
                backoff
                and moves.backoff
                and (remaining_seconds := backoff.get_end_time(moves.backoff) - snapshot.now) > 0
            ):
                remaining = _format_minutes(remaining_seconds)
                detail = f"the last move {description} failed ({backoff.reason}); moves.backoff ends in {remaining}"
                return Hold(HoldReason.BACKING_OFF, detail, (Setting.BACKOFF,))
        moved_at = history.last_moved_at.get(workload.key)
        if moved_at is not None and moves.rest and (remaining_seconds := moved_at + moves.rest - snapshot.now) > 0:
            detail = f"an earlier pass moved its workload; moves.rest ends in {_format_minutes(remaining_seconds)}"
            return Hold(HoldReason.COOLDOWN, detail, (Setting.COOLDOWN,))
        return None

    def _check_health(self, strategy: Strategy[Any], pod: Pod, workload: Workload) -> Hold | None:
        # Moving a pod that is not serving does not reduce its workload's availability, and may fix the pod.
        is_not_serving = not self._workloads.is_serving(pod)
        if is_not_serving and (strategy.replaces_pods or strategy.must_evict):
            return None
        if pod.uid in self._wait_state.assumed_rollout_uids:
            return None
        if self._workloads.is_rolling_out(pod):
            return self.rollouts.find_hold(pod, strategy.must_evict)
        is_exempt = strategy.must_evict or (is_not_serving and strategy.checks_individual_pods)
        if not is_exempt and is_degraded(self._cluster, pod):
            return DEGRADED
        if len(workload.pods) > self._workloads.get_desired_count(pod):
            return Hold(HoldReason.ROLLING_OUT, "its workload is being scaled down; run again when that is done")
        # Deployments and ReplicaSets have separate watches. Until they agree, validation would cancel every surge.
        controller = get_controller(self._cluster.snapshot, pod.pod_class) if strategy.must_evict else None
        deployment = self._workloads.get_deployment(workload) if controller else None
        if controller and deployment and controller.spec.replicas != deployment.spec.replicas:
            return Hold(HoldReason.ROLLING_OUT, "its workload is being scaled; run again when that is done")
        return None


def _format_minutes(seconds: float) -> str:
    return format_duration(60 * max(1, round(seconds / 60)))
