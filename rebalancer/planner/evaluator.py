"""Evaluates one pod: whether it may move, by which method, and to which nodes. The first failed check is its hold."""

from collections.abc import Iterator
from typing import Any

from rebalancer.cluster.pod import Pod, PodClass
from rebalancer.holds import Hold, HoldReason
from rebalancer.moves.move import ChargedBudget, Method, Move, PlacementPlan
from rebalancer.planner.drain_waits import DrainWaits
from rebalancer.planner.eligibility.degradation import add_degradation_cause
from rebalancer.planner.eligibility.disruption_budgets import DisruptionBudgetIndex, get_disruptions_allowed
from rebalancer.planner.eligibility.downtime import (
    causes_outage,
    find_outage_hold,
    is_force_evicted,
    is_last_serving_pod,
)
from rebalancer.planner.eligibility.opt_outs import build_surge_only_hold, get_requested_method
from rebalancer.planner.eligibility.protections import Protections
from rebalancer.planner.eligibility.quotas import Quotas
from rebalancer.planner.eligibility.workload_checks import WorkloadChecks
from rebalancer.planner.limits import EvictionLimits
from rebalancer.planner.methods.base import MethodPlanner
from rebalancer.planner.methods.evict import EvictPlanner
from rebalancer.planner.methods.registry import LAST_RESORT_METHOD, METHOD_PLANNERS
from rebalancer.planner.pass_constraints import PassConstraints
from rebalancer.planner.pending_evictions import ALLOW_PENDING_ADVICE, PendingEvictions
from rebalancer.planner.placement.destinations import DestinationSelector
from rebalancer.strategies.drain import add_drain_flag_advice
from rebalancer.strategies.framework.base import Strategy
from rebalancer.strategies.framework.cluster_state import ClusterState
from rebalancer.strategies.framework.peers import Peers
from rebalancer.strategies.framework.problems import Candidate

# A move in progress can temporarily cause these holds on its own workload.
_TRANSIENT_REASONS = (HoldReason.DEGRADED, HoldReason.ROLLING_OUT)
_NO_DESTINATION_REASONS = (HoldReason.NO_CAPACITY, HoldReason.PINNED)


class CandidateEvaluator:
    """Applies the protections, workload checks, methods, limits and destination selection to a pod, in that order."""

    def __init__(
        self,
        cluster: ClusterState,
        strategies: list[Strategy[Any]],
        constraints: PassConstraints,
        limits: EvictionLimits,
    ) -> None:
        self.strategies, self.peers = strategies, Peers(cluster, strategies)
        self.cluster, self._constraints, self._limits = cluster, constraints, limits
        self.budgets, self.quotas = DisruptionBudgetIndex(cluster.snapshot), Quotas(cluster.snapshot)
        self.protections = Protections(cluster, strategies, constraints, self.budgets)
        self.workload_checks = WorkloadChecks(cluster)
        self.destination_selector = DestinationSelector(cluster, strategies, constraints)
        self.methods = {
            method_planner.method: method_planner(cluster, constraints, self.budgets, self.quotas)
            for method_planner in METHOD_PLANNERS
        }
        evict_planner = EvictPlanner(cluster, constraints, self.budgets, self.quotas)
        self.pending_evictions = PendingEvictions(cluster, constraints, self.budgets, evict_planner)
        self.drain_waits = DrainWaits(cluster, constraints, self.budgets)

    def evaluate_candidate(
        self, strategy: Strategy[Any], candidate: Candidate, is_immediate: bool
    ) -> Move | Hold | None:
        """Returns the `Move` for `candidate`, or the `Hold` that prevents it.

        If `is_immediate` is true, returns None if the move must wait for moves in progress.
        """
        pod = candidate.pod
        if (
            hold := self.protections.find_hold_cached(strategy, pod)
            or candidate.hold
            or self.workload_checks.find_hold(strategy, pod)
        ):
            is_transient = hold.code in _TRANSIENT_REASONS and self._has_active_move(pod)
            if is_immediate and is_transient:
                return None
            return add_drain_flag_advice(hold, pod) if self._constraints.drain else hold
        result = self._select_method(strategy, candidate, is_immediate)
        if isinstance(result, Hold) and strategy.must_evict:
            result = add_degradation_cause(self.cluster, pod, result)
        if not (isinstance(result, Hold) and self._constraints.drain and pod.is_live):
            return result
        if not is_force_evicted(self.cluster, self._constraints, pod) and self.pending_evictions.would_stay_pending(
            pod, self.destination_selector.replacements.get_pod_class(pod)
        ):
            result = self._evaluate_pending_eviction(strategy, candidate, result, is_immediate)
        return self.drain_waits.add_flag_advice(result, pod) if isinstance(result, Hold) else result

    def _evaluate_pending_eviction(
        self, strategy: Strategy[Any], candidate: Candidate, hold: Hold, is_immediate: bool
    ) -> Move | Hold | None:
        """Returns the eviction of a drained pod that no other node can take, or its hold. Every method gave `hold`."""
        pod, evict_planner = candidate.pod, self.methods[LAST_RESORT_METHOD]
        pending_hold = self.pending_evictions.find_hold(pod) or self._limits.find_hold(pod)
        if not self._constraints.drain_options.allow_pending:
            if not pending_hold and hold.code not in _NO_DESTINATION_REASONS:
                placement_hold = self.destination_selector.plan_placement(strategy, pod, evict_planner, None)
                hold = placement_hold if isinstance(placement_hold, Hold) else hold
            return hold.append_advice(ALLOW_PENDING_ADVICE) if hold.code in _NO_DESTINATION_REASONS else hold
        if is_immediate and self.pending_evictions.must_wait(pod):
            return None
        if pending_hold:
            return add_degradation_cause(self.cluster, pod, pending_hold)
        if is_immediate and not self.pending_evictions.request_eviction():
            return hold
        candidate = candidate._replace(reason=f"{candidate.reason}, and no other node can take it")
        return self._build_move(strategy, candidate, evict_planner.method, None)._replace(leaves_pending=True)

    def _select_method(self, strategy: Strategy[Any], candidate: Candidate, is_immediate: bool) -> Move | Hold | None:
        """Returns the `Move` by the safest method that has a destination, like `evaluate_candidate`."""
        pod, hold = candidate.pod, None
        for method_planner in self.iter_usable_methods(strategy, pod):
            if isinstance(method_planner, Hold):
                return self._explain_placement_hold(strategy, candidate, hold) if hold else method_planner
            if limit_hold := self._limits.find_hold(pod):
                return limit_hold
            if is_immediate and self._must_wait(pod, method_planner):
                return None
            placement_plan = (
                self.destination_selector.plan_placement(strategy, pod, method_planner, candidate.spread_constraint)
                if pod.is_live and not is_force_evicted(self.cluster, self._constraints, pod)
                else None
            )
            if not isinstance(placement_plan, Hold):
                return method_planner.configure_move(
                    self._build_move(strategy, candidate, method_planner.method, placement_plan)
                )
            hold = placement_plan
            if not method_planner.may_restrict_placement(strategy, pod):
                break
        return hold

    def precheck_pod(self, strategy: Strategy[Any], pod: Pod) -> PodClass | Hold:
        """Returns the pod class of the replacement of `pod`, or its hold.

        Unlike `evaluate_candidate`, it does not simulate scheduling.
        """
        if hold := self.protections.find_hold_cached(strategy, pod) or self.workload_checks.find_hold(strategy, pod):
            return hold
        if isinstance(safest_method := next(self.iter_usable_methods(strategy, pod)), Hold):
            return safest_method
        return self._limits.find_hold(pod) or self.destination_selector.replacements.get_pod_class(pod)

    def iter_usable_methods(self, strategy: Strategy[Any], pod: Pod) -> Iterator[MethodPlanner | Hold]:
        """Yields the methods that can move `pod`, the safest first.

        If the last method can't, and there is no fallback method, its hold is yielded last.
        """
        if is_force_evicted(self.cluster, self._constraints, pod):
            # It has no replacement to check.
            yield self.budgets.find_hold(pod, self.cluster.record) or self.methods[LAST_RESORT_METHOD]
            return
        hold = surge_hold = None
        fallback_methods = []
        for method_planner in self.methods.values():
            if method_planner.method.starts_replacement_first:
                hold = surge_hold = method_planner.check_preconditions(strategy, pod)
            else:
                hold = self._find_evict_first_hold(pod, surge_hold) or method_planner.check_preconditions(strategy, pod)
            if hold:
                continue
            if method_planner.is_fallback(pod) and not self._risks_outage(pod):
                fallback_methods.append(method_planner)
            else:
                yield method_planner
        yield from fallback_methods
        if hold and not fallback_methods:
            yield hold

    def find_outage_hold(self, pod: Pod) -> Hold | None:
        """Returns a hold if evicting `pod` now would cause an outage that has not been allowed."""
        return find_outage_hold(self.cluster, self._constraints, pod)

    def _find_evict_first_hold(self, pod: Pod, surge_hold: Hold | None) -> Hold | None:
        """Returns the hold that applies to every method that does not start the replacement first."""
        requested_method = get_requested_method(self.cluster, pod) if self.cluster.workloads.is_serving(pod) else None
        if requested_method and requested_method.starts_replacement_first:
            return build_surge_only_hold(surge_hold)
        if self._has_active_move(pod):
            return None  # `_must_wait` delays the move until another pod serves.
        return find_outage_hold(self.cluster, self._constraints, pod, surge_hold)

    def _risks_outage(self, pod: Pod) -> bool:
        return is_last_serving_pod(self.cluster, pod) and not self._has_active_move(pod)

    def _has_active_move(self, pod: Pod) -> bool:
        return self.cluster.record.get_workload_record(self.cluster.workloads.get_workload(pod).key).active_count > 0

    def _must_wait(self, pod: Pod, method_planner: MethodPlanner) -> bool:
        if self.workload_checks.must_wait(pod) or method_planner.must_wait(pod):
            return True
        return not method_planner.method.starts_replacement_first and self.find_outage_hold(pod) is not None

    def _explain_placement_hold(self, strategy: Strategy[Any], candidate: Candidate, placement_hold: Hold) -> Hold:
        """Returns the hold of a surge that has no destination.

        It suggests allowing downtime only if that would move `candidate`.
        """
        pod = candidate.pod
        detail = f"its replacement has no destination while it runs ({placement_hold.detail})"
        hold = self._find_evict_first_hold(pod, placement_hold._replace(code=HoldReason.LAST_REPLICA, detail=detail))
        method_planner = self.methods[LAST_RESORT_METHOD]
        if (
            not hold
            or method_planner.check_preconditions(strategy, pod)
            or isinstance(
                self.destination_selector.plan_placement(strategy, pod, method_planner, candidate.spread_constraint),
                Hold,
            )
        ):
            return placement_hold
        return hold

    def _build_move(
        self, strategy: Strategy[Any], candidate: Candidate, method: Method, placement_plan: PlacementPlan | None
    ) -> Move:
        pod, record, workloads = candidate.pod, self.cluster.record, self.cluster.workloads
        workload, budget = workloads.get_workload(pod).key, self.budgets.find_charged_budget(pod)
        return Move(
            pod=pod,
            workload=workload,
            replica_count=workloads.get_desired_count(pod),
            strategy_index=strategy.index,
            strategy_name=strategy.name,
            reason=candidate.reason,
            wave=record.wave,
            method=method,
            is_first=not record.get_workload_record(workload).has_ready_replacement,
            is_outage=not method.starts_replacement_first and causes_outage(self.cluster, self._constraints, pod),
            budget=ChargedBudget(budget.metadata.name, get_disruptions_allowed(budget)) if budget else None,
            placement_plan=placement_plan,
            pending_pod_key=candidate.pending_pod_key,
            ready_count=workloads.get_workload(pod).ready_count,
            stalled_replica_count=(
                self.workload_checks.rollouts.get_stalled_replica_count(pod) if strategy.must_evict else None
            ),
        )
