"""Evict first: the old pod is evicted, and its controller then replaces it. The other replicas serve meanwhile."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from rebalancer.cluster.pod import Pod, PodClass
from rebalancer.cluster.workloads import is_replaced_immediately
from rebalancer.holds import Hold, HoldReason
from rebalancer.moves.move import Method
from rebalancer.planner.eligibility.workload_checks import DEGRADED, is_degraded
from rebalancer.planner.methods.base import MethodPlanner, SchedulingCycle
from rebalancer.planner.replacement.checks import ReplacementChecks
from rebalancer.scheduler.model import Scheduler
from rebalancer.strategies.framework.base import Strategy

_REPLICAS_PER_UNAVAILABLE_POD = 10
# Deferred replacements are checked against each other, so the cost is quadratic in their number.
_MAX_DEFERRED_COUNT = 10


class EvictPlanner(MethodPlanner):
    """Allows an eviction only if the workload's health, its PodDisruptionBudget and its ResourceQuota permit it."""

    method = Method.EVICT

    def check_preconditions(self, strategy: Strategy[Any], pod: Pod) -> Hold | None:
        if not pod.is_live:
            return None
        if self._workloads.is_serving(pod) and self._is_too_degraded(pod):
            return DEGRADED
        return self.find_admission_hold(pod)

    def find_admission_hold(self, pod: Pod) -> Hold | None:
        """Returns a hold if the API server would refuse the eviction of `pod`, or its replacement."""
        if quota := self._quotas.find_exceeded_quota(pod, extra_pod_count=0):
            return Hold(
                HoldReason.QUOTA, f"the ResourceQuota {quota} would be exceeded by the replacement; raise its spec.hard"
            )
        return self._find_budget_hold(pod) or self._replacement_checks.find_hold(pod)

    @cached_property
    def _replacement_checks(self) -> ReplacementChecks:
        """The checks that a replacement could be created, which run first because an eviction can't be undone."""
        return ReplacementChecks(self._cluster)

    def _is_too_degraded(self, pod: Pod) -> bool:
        """Returns whether the workload of `pod` is degraded, and lacks either another available replica or a PDB.

        Only a drain reaches this check with a degraded workload. The PDB then limits further disruption.
        """
        if self._workloads.get_desired_count(pod) < 2 or not is_degraded(self._cluster, pod):
            return False
        has_other_replica = (
            self._workloads.count_available_pods(pod)
            + self._record.get_workload_record(self._workloads.get_workload(pod).key).in_flight_count
            > 1
        )
        return not (has_other_replica and self._budgets.find_budgets(pod.pod_class))

    def must_wait(self, pod: Pod) -> bool:
        if not pod.is_live:
            return False
        if len(self._record.deferred) >= _MAX_DEFERRED_COUNT and not is_replaced_immediately(pod.pod_class):
            return True
        workload = self._workloads.get_workload(pod)
        if active_count := self._record.get_workload_record(workload.key).active_count:
            max_active_count = (
                1
                if workload.kind == "StatefulSet"
                else self._workloads.get_desired_count(pod) // _REPLICAS_PER_UNAVAILABLE_POD
            )
            if active_count >= max_active_count or workload.ready_count < 2:
                return True
        return self._budgets.is_in_use(pod, self._record)

    @contextmanager
    def simulate_cycle(self, pod: Pod, pod_class: PodClass, scheduler: Scheduler) -> Iterator[SchedulingCycle]:
        if is_replaced_immediately(pod.pod_class) and not self._quotas.find_exceeded_quota(pod, extra_pod_count=1):
            with self.assume_eviction(pod, is_terminated=False):
                simulation = scheduler.simulate_scheduling(pod_class)
                if len(simulation.candidates) or self._placement.can_preempt(pod_class) or self._placement.pending:
                    yield SchedulingCycle(simulation)
                    return
        # Otherwise the replacement stays Pending, without preempting, until the old pod frees its capacity, port or
        # volume.
        with self.assume_eviction(pod, is_terminated=True):
            simulation, source = scheduler.simulate_scheduling(pod_class), self._cluster.get_node_index(pod)
            if self._placement.pending and source is not None:
                simulation.feasible[source] &= not self._fits_any_pending_pod(source)
            yield SchedulingCycle(simulation, waits_for_termination=True)

    def _fits_any_pending_pod(self, node_index: int) -> bool:
        pending_uids = {pod.pod_class: pod.uid for pod in self._placement.pending.values()}
        return any(
            self._cluster.scheduler.simulate_scheduling(*entry).feasible[node_index] for entry in pending_uids.items()
        )
