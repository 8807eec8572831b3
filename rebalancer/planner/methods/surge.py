"""Surge: detaches the old pod from its ReplicaSet, which then starts the replacement while the old pod runs."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from msgspec.structs import replace

from rebalancer.cluster.pod import Pod, PodClass
from rebalancer.cluster.well_known import METHOD
from rebalancer.holds import Hold, HoldReason, Setting
from rebalancer.moves.move import Method, Move
from rebalancer.planner.eligibility.downtime import is_downtime_accepted, is_last_serving_pod
from rebalancer.planner.eligibility.horizontal_autoscaling import HorizontalAutoscalers
from rebalancer.planner.eligibility.opt_outs import get_requested_method
from rebalancer.planner.eligibility.readiness import ReadinessChecks
from rebalancer.planner.methods.base import MethodPlanner, SchedulingCycle
from rebalancer.planner.methods.surge_preconditions import SurgePreconditions
from rebalancer.scheduler.model import Scheduler
from rebalancer.strategies.framework.base import Strategy

_OVERRIDE_HINT = f"(if a surge is safe for this app, give it the annotation {METHOD}: surge)"


def _build_surge_hold(reason: str, *settings: Setting) -> Hold:
    return Hold(HoldReason.LAST_REPLICA, reason, settings)


class SurgePlanner(MethodPlanner):
    """A pod may surge only if its workload can run one extra pod.

    The detail of each hold is worded to follow "it can't surge because".
    """

    method = Method.SURGE

    def check_preconditions(self, strategy: Strategy[Any], pod: Pod) -> Hold | None:
        moves = self._cluster.policy.moves
        if not pod.is_ready:
            return _build_surge_hold("it is not ready, so its eviction does not reduce availability")
        if not moves.surge:
            return _build_surge_hold("moves.surge is off", Setting.SURGE)
        is_held = moves.last_replica == "hold" and self._workloads.get_desired_count(pod) < 2
        if is_held and not is_downtime_accepted(self._cluster, self._constraints, pod):
            return _build_surge_hold("moves.lastReplica is hold", Setting.SURGE_LAST_REPLICA)
        requested_method = get_requested_method(self._cluster, pod)
        if requested_method not in (None, self.method):
            return _build_surge_hold(f"it or its workload has the annotation {METHOD}: {requested_method}")
        if self._record.get_workload_record(self._workloads.get_workload(pod).key).needs_evict_first:
            return _build_surge_hold("a replacement did not become ready while its old pod ran")
        if reason := self._preconditions.find_definite_blocker(pod):
            return _build_surge_hold(reason)
        if not self._constraints.may_detach:
            return Hold(HoldReason.MISSING_PERMISSION, "that needs RBAC permission to patch pods")
        if refusal := self._record.detach_refusals.get(pod.namespace):
            return Hold(HoldReason.MISSING_PERMISSION, f"the API server refused to detach a pod ({refusal})")
        if not self._may_quota_be_stale(pod) and (quota := self._quotas.find_exceeded_quota(pod, extra_pod_count=1)):
            return Hold(HoldReason.QUOTA, f"the ResourceQuota {quota} would be exceeded by one more pod")
        # Only a drain may surge when the PDB allows no disruption. The PDB's minimum is maintained either way.
        if hold := self._find_budget_hold(pod, can_surge=strategy.must_evict):
            return hold
        if requested_method is None and (reason := self._find_inferred_blocker(strategy, pod)):
            return _build_surge_hold(f"{reason} {_OVERRIDE_HINT}")
        return None

    def _find_inferred_blocker(self, strategy: Strategy[Any], pod: Pod) -> str | None:
        reason = self._preconditions.find_inferred_blocker(pod)
        if reason or not self._autoscalers.is_autoscaled(pod):
            return reason
        if self._has_scaled_up_before(pod):
            return "its HorizontalPodAutoscaler scaled it up during an earlier surge"
        # A drain must move the pod, so it accepts the risk as a fallback.
        return None if strategy.must_evict else self._autoscalers.predict_scale_up(pod)

    def _has_scaled_up_before(self, pod: Pod) -> bool:
        key = self._workloads.get_workload(pod).key
        return (
            self._record.get_workload_record(key).has_scaled_up or key in self._cluster.snapshot.history.autoscaled_at
        )

    def is_fallback(self, pod: Pod) -> bool:
        return self._autoscalers.predict_scale_up(pod) is not None

    def configure_move(self, move: Move) -> Move:
        pod = move.pod
        is_last_replica = is_last_serving_pod(self._cluster, pod)
        return move._replace(
            lacks_readiness_probe=is_last_replica and self._readiness.lacks_readiness_probe(pod.pod_class),
            is_autoscaled=self._autoscalers.is_autoscaled(pod),
            evicts_on_ready=self._autoscalers.predict_scale_up(pod) is not None,
            may_evict_first=bool(self._constraints.drain)
            and is_downtime_accepted(self._cluster, self._constraints, pod)
            and get_requested_method(self._cluster, pod) is None,
        )

    @cached_property
    def _preconditions(self) -> SurgePreconditions:
        return SurgePreconditions(self._cluster, self._budgets)

    @cached_property
    def _autoscalers(self) -> HorizontalAutoscalers:
        return HorizontalAutoscalers(self._cluster)

    @cached_property
    def _readiness(self) -> ReadinessChecks:
        return ReadinessChecks(self._cluster.snapshot)

    def _may_quota_be_stale(self, pod: Pod) -> bool:
        """Returns whether a ResourceQuota in the namespace of `pod` may not yet count the moves in progress."""
        return self._quotas.has_quota(pod.namespace) and bool(self._record.list_active_moves(pod.namespace))

    def must_wait(self, pod: Pod) -> bool:
        active_count = self._record.get_workload_record(self._workloads.get_workload(pod).key).active_count
        if active_count and active_count >= self._preconditions.get_max_surge(pod):
            return True
        if active_count and self._autoscalers.predict_scale_up(pod, extra_pod_count=active_count + 1):
            return True
        # A stale status is irrelevant if the quota is not exceeded even when each of those pods is counted twice.
        if self._may_quota_be_stale(pod):
            other_pods = [active_move.move.pod for active_move in self._record.list_active_moves(pod.namespace)]
            if self._quotas.find_exceeded_quota(pod, extra_pod_count=1, other_pods=other_pods):
                return True
        return self._budgets.is_in_use(pod, self._record)

    def may_restrict_placement(self, strategy: Strategy[Any], pod: Pod) -> bool:
        spec = pod.pod_class.spec
        return strategy.replaces_pods or bool(
            spec.topology_spread_constraints or spec.affinity.pod_anti_affinity.required
        )

    @contextmanager
    def simulate_cycle(self, pod: Pod, pod_class: PodClass, scheduler: Scheduler) -> Iterator[SchedulingCycle]:
        spec = pod_class.spec
        if not (spec.topology_spread_constraints or spec.affinity.pod_anti_affinity.required):
            # Default spreading selects on the hash label, so the scheduler treats a detached pod like a terminating
            # one.
            with self.assume_eviction(pod, is_terminated=False):
                yield SchedulingCycle(scheduler.simulate_scheduling(pod_class), can_retry=True)
            return
        label = self._preconditions.get_hash_label(pod.pod_class)
        detached_class = replace(
            pod.pod_class, labels={key: value for key, value in pod.pod_class.labels.items() if key != label}
        )
        with self._placement.assume_pod(pod.uid, replace(pod, pod_class=detached_class)):
            simulation = scheduler.simulate_scheduling(pod_class)
            simulation.precompute_scores()  # The scores must be computed while the old pod still counts.
        with self.assume_eviction(pod, is_terminated=False):
            yield SchedulingCycle(
                simulation, feasible_after_eviction=scheduler.spread.filter_nodes(pod_class), can_retry=True
            )
