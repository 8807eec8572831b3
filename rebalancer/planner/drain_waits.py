"""Decides which holds a drain waits for, within --timeout, instead of reporting them as blockers."""

from collections.abc import Iterable
from typing import NamedTuple

from rebalancer.cluster.pod import Pod
from rebalancer.cluster.startup import (
    FATAL_WAITING_REASONS,
    count_restarts,
    estimate_start_timeout,
    get_pod_waiting_reasons,
    get_unscheduled_reason,
)
from rebalancer.cluster.well_known import DETACHED
from rebalancer.holds import Hold, HoldReason
from rebalancer.planner.eligibility.disruption_budgets import DisruptionBudgetIndex
from rebalancer.planner.eligibility.rollouts import RolloutChecks
from rebalancer.planner.eligibility.wait_state import WaitState
from rebalancer.planner.pass_constraints import PassConstraints
from rebalancer.report.schema.result import HeldReport
from rebalancer.strategies.framework.cluster_state import ClusterState

_MIN_START_SECONDS = 180


class Wait(NamedTuple):
    """A hold on `pod` that is expected to end without the user's intervention."""

    pod: Pod
    code: HoldReason
    description: str
    """Worded to follow "waiting for"."""


class DrainWaits:
    """A drain waits for rollouts, for starting pods and, with --wait-for-budgets, for PodDisruptionBudgets."""

    def __init__(self, cluster: ClusterState, constraints: PassConstraints, budgets: DisruptionBudgetIndex) -> None:
        self._cluster, self._constraints, self._budgets = cluster, constraints, budgets
        self._record, self._workloads, self._rollouts = cluster.record, cluster.workloads, RolloutChecks(cluster)
        self._state = cluster.record.get_state(WaitState)

    def list_waits(self, held_reports: Iterable[HeldReport]) -> list[Wait]:
        """Returns a `Wait` for each of `held_reports` that the drain waits for."""
        codes = {(report.namespace, report.pod): HoldReason(report.reason) for report in held_reports}
        node_indexes = self._cluster.nodes.mask_names(self._constraints.drain).nonzero()[0] if codes else ()
        pods = (pod for index in node_indexes for pod in self._cluster.placement.pods_by_node[index].values())
        waits = (self.find_wait(pod, code) for pod in pods if (code := codes.get((pod.namespace, pod.name))))
        return [wait for wait in waits if wait]

    def find_wait(self, pod: Pod, code: HoldReason) -> Wait | None:
        """Returns the `Wait` for a hold with `code` on `pod`, or None if that hold is a blocker."""
        workload = self._workloads.get_workload(pod)
        if self._record.get_workload_record(workload.key).hold or DETACHED in pod.annotations:
            return None
        subject, description = f"{workload.display_name} in {workload.namespace}", ""
        if code is HoldReason.ROLLING_OUT and not self._rollouts.describe_stall(pod):
            description = f"the rollout of {subject}"
        elif code is HoldReason.DEGRADED and self._is_starting_pods(pod):
            description = f"the new pods of {subject} to be ready"
        elif code is HoldReason.DISRUPTION_BUDGET and self._may_budget_recover(pod):
            budget = self._budgets.find_budgets(pod.pod_class)[0]
            allows_disruption_when_healthy = budget.status.expected_pods > budget.status.desired_healthy
            if self._constraints.drain_options.wait_for_budgets:
                description = f"the PodDisruptionBudget {pod.namespace}/{budget.metadata.name} to allow a disruption"
            elif allows_disruption_when_healthy and self._is_starting_pods(pod):
                description = f"the new pods of {subject} to be ready"
        if not description:
            return None
        self._state.awaited_workloads.add(workload.key)
        return Wait(pod, code, description)

    def add_flag_advice(self, hold: Hold, pod: Pod) -> Hold:
        """Returns `hold` with advice on --wait-for-budgets, if that flag would make the drain wait for it."""
        if (
            hold.code is not HoldReason.DISRUPTION_BUDGET
            or self._constraints.drain_options.wait_for_budgets
            or not self._may_budget_recover(pod)
        ):
            return hold
        return hold.append_advice("if an operator releases it once the node is cordoned, use --wait-for-budgets")

    def assume_waits_over(self, waits: Iterable[Wait]) -> bool:
        """Lifts the holds of `waits`, so that a dry run finds the moves and blockers behind them.

        Returns whether any hold was lifted by this call.
        """
        uids_by_code = {
            HoldReason.ROLLING_OUT: self._state.assumed_rollout_uids,
            HoldReason.DISRUPTION_BUDGET: self._state.assumed_budget_uids,
        }
        new_waits = [
            wait for wait in waits if wait.code in uids_by_code and wait.pod.uid not in uids_by_code[wait.code]
        ]
        for wait in new_waits:
            uids_by_code[wait.code].add(wait.pod.uid)
        return bool(new_waits)

    def _may_budget_recover(self, pod: Pod) -> bool:
        """Returns False if the PDB of `pod` is in SyncFailed, or counts a pod that this drain has left Pending."""
        budget = next(iter(self._budgets.find_budgets(pod.pod_class)), None)
        return bool(budget and not budget.status.sync_failure) and not any(
            move.budget and budget and (move.pod.namespace, move.budget.name) == (pod.namespace, budget.metadata.name)
            for move in self._record.pending_evictions
        )

    def _is_starting_pods(self, pod: Pod) -> bool:
        """Returns whether the workload of `pod` is replacing a pod, as in the last step of a rollout."""
        workload, now = self._workloads.get_workload(pod), self._cluster.snapshot.now
        if any(move.workload == workload.key for move in self._record.pending_evictions):
            return False
        timeout = max(_MIN_START_SECONDS, estimate_start_timeout(pod, workload))
        if any(
            now - sibling.created_at < timeout
            and not self._workloads.is_available(sibling)
            and not _is_failing(sibling)
            for sibling in workload.pods.values()
        ):
            return True
        if len(workload.pods) >= self._workloads.get_desired_count(pod):
            return False
        return workload.key in self._state.awaited_workloads or any(
            other.deleted_at is not None
            and other.pod_class.owner == pod.pod_class.owner
            and now - other.deleted_at < _MIN_START_SECONDS
            for other in self._cluster.placement.pods.values()
        )


def _is_failing(pod: Pod) -> bool:
    return bool(
        get_unscheduled_reason(pod) or count_restarts(pod) or get_pod_waiting_reasons(pod) & FATAL_WAITING_REASONS
    )
