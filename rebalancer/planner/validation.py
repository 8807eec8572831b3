"""Validates a move before every eviction: its protections, PDB, availability and placement, in the current state."""

from collections.abc import Iterator

from rebalancer.cluster.detachment import Detachment, to_attached_pod
from rebalancer.cluster.pod import Pod
from rebalancer.cluster.workloads import get_controller
from rebalancer.holds import Hold, HoldReason
from rebalancer.moves.move import Move, PlacementPlan
from rebalancer.planner.eligibility.disruption_budgets import build_budget_hold, get_disruptions_allowed
from rebalancer.planner.eligibility.opt_outs import iter_opt_out_holds
from rebalancer.planner.evaluator import CandidateEvaluator
from rebalancer.scheduler.arrays import Mask
from rebalancer.strategies.framework.affinity_dependencies import list_dependencies
from rebalancer.strategies.framework.peers import TargetEnforcer


class MoveValidator:
    """Validates a planned move against the current snapshot. It has no side effects."""

    def __init__(self, evaluator: CandidateEvaluator, drained_nodes: frozenset[str] = frozenset()) -> None:
        self._drained_nodes = drained_nodes
        self._evaluator, self._cluster, self._workloads = evaluator, evaluator.cluster, evaluator.cluster.workloads

    def find_hold(self, move: Move, current_pod: Pod, replacement: Pod | None, tainted: set[str]) -> Hold | None:
        """Returns the hold that prevents evicting `current_pod`, or None.

        `replacement` is the pod that a surge has started, if any.
        """
        is_detached = move.pod.uid in self._cluster.record.departing_uids
        strategy = self._evaluator.strategies[move.strategy_index]
        pod = to_attached_pod(current_pod) if is_detached else current_pod
        if hold := self._evaluator.protections.find_hold(strategy, pod):
            return hold
        if not is_detached:
            return self._check_unstarted_move(move, pod, tainted)
        if replacement is None:
            return _build_changed_hold("its replacement was deleted")
        if not Detachment.from_pod(current_pod) or current_pod.pod_class.owner == move.pod.pod_class.owner:
            return _build_changed_hold("another client reattached the pod to its ReplicaSet")
        if reason := self.describe_workload_change(move) or self.describe_node_problem(move, replacement):
            return _build_changed_hold(reason)
        if not self._workloads.is_available(replacement):
            return _build_changed_hold(f"its replacement {replacement.name} is no longer available")
        for domain_nodes, affinity_hold in self._iter_affinity_constraints(pod):
            if not domain_nodes[self._cluster.nodes.index[replacement.node]]:
                return affinity_hold
        budget = self._evaluator.budgets.find_charged_budget(pod)
        return build_budget_hold(budget, pod) if budget and get_disruptions_allowed(budget) < 1 else None

    def _check_unstarted_move(self, move: Move, pod: Pod, tainted: set[str]) -> Hold | None:
        """Returns a hold if the planner would no longer allow `move`, which has not started."""
        strategy, method_planner = self._evaluator.strategies[move.strategy_index], self._evaluator.methods[move.method]
        if pod.is_live != move.pod.is_live:
            return _build_changed_hold("the pod has finished")
        if move.leaves_pending:
            return self._check_pending_eviction(move, pod)
        if not move.method.starts_replacement_first and (hold := self._evaluator.find_outage_hold(pod)):
            return hold
        if hold := self._evaluator.workload_checks.find_hold(strategy, pod):
            return hold
        usable_methods = list(self._evaluator.iter_usable_methods(strategy, pod))
        if method_planner not in usable_methods:
            if isinstance(usable_methods[-1], Hold):
                return usable_methods[-1]
            return _build_changed_hold(f"it can no longer {move.method}")
        if move.method.starts_replacement_first and (reason := self.describe_workload_change(move)):
            return _build_changed_hold(reason)
        if method_planner.must_wait(pod):
            return _build_changed_hold("its workload, PodDisruptionBudget or ResourceQuota does not allow the move now")
        return self._check_placement(move, move.placement_plan, pod, tainted) if move.placement_plan else None

    def _check_pending_eviction(self, move: Move, pod: Pod) -> Hold | None:
        evaluator = self._evaluator
        strategy, pending_evictions = evaluator.strategies[move.strategy_index], evaluator.pending_evictions
        if hold := evaluator.workload_checks.find_hold(strategy, pod) or pending_evictions.find_hold(pod):
            return hold
        if pending_evictions.would_stay_pending(pod, evaluator.destination_selector.replacements.get_pod_class(pod)):
            return None
        return _build_changed_hold("its replacement would no longer stay Pending")

    def _check_placement(self, move: Move, placement_plan: PlacementPlan, pod: Pod, tainted: set[str]) -> Hold | None:
        """Returns a hold unless the scheduler is likely to select an acceptable node, given the `tainted` nodes."""
        cluster, method_planner = self._cluster, self._evaluator.methods[move.method]
        with method_planner.simulate_cycle(pod, placement_plan.pod_class, cluster.scheduler) as cycle:
            node_scores = cycle.simulation.score_nodes(cluster.nodes.mask_names(tainted) if tainted else None)
        acceptable = self._evaluator.destination_selector.get_accepted_nodes(pod, placement_plan)
        can_retry = placement_plan.max_retries > 0
        if not node_scores.is_likely_to_select(acceptable, can_retry=can_retry):
            return _build_changed_hold("its replacement would no longer be scheduled on an acceptable node")
        for domain_nodes, affinity_hold in self._iter_affinity_constraints(pod):
            acceptable = acceptable & domain_nodes
            if not node_scores.is_likely_to_select(acceptable, can_retry=can_retry):
                return affinity_hold
        return None

    def _iter_affinity_constraints(self, pod: Pod) -> Iterator[tuple[Mask, Hold]]:
        """Yields each topology domain in which only `pod` satisfies another pod's required podAffinity.

        The hold applies if the replacement is outside that domain. Dependents on a drained node move later, so they are
        ignored.
        """
        for dependency in list_dependencies(self._cluster.placement, pod):
            if dependent := next(
                (item for item in dependency.dependents if item.node not in self._drained_nodes), None
            ):
                reason = (
                    f"it is now the last pod in its {dependency.topology_key} domain that matches the required"
                    f" podAffinity of {dependent.key}"
                )
                yield dependency.domain_nodes, _build_changed_hold(reason)

    def is_replacement_evictable(self, move: Move, replacement: Pod) -> bool:
        """Returns whether the old pod of `move` still serves, and no opt-out protects `replacement`."""
        old_pod = self._cluster.snapshot.pods.get(move.pod.uid)
        rules = self._evaluator.strategies[move.strategy_index].rules
        is_protected = any(iter_opt_out_holds(self._cluster.snapshot, replacement, rules))
        return bool(old_pod and old_pod.is_live and self._workloads.is_serving(old_pod)) and not is_protected

    def describe_workload_change(self, move: Move) -> str:
        """Returns how the workload was deleted, scaled or rolled out since `move` was planned, or an empty string."""
        controller = get_controller(self._cluster.snapshot, move.pod.pod_class)
        if not controller or controller.metadata.deletion_timestamp:
            return "its controller was deleted"
        if move.stalled_replica_count is not None:
            is_unchanged = controller.spec.replicas == move.stalled_replica_count
            is_stalled = self._evaluator.workload_checks.rollouts.describe_stall(move.pod)
            return "" if is_unchanged and is_stalled else "its workload's stalled rollout was resumed or scaled"
        if self.has_scaled_up(move):
            # A rollback would not lower the replica count again, and another surge would raise it further.
            owners = {pod_class.owner for pod_class in self._workloads.get_workload(move.pod).pod_class_counts}
            is_rolling_out = len(owners) > 1 or controller.spec.replicas < move.replica_count
            return "its workload began to roll out" if is_rolling_out else ""
        if self._workloads.get_desired_count(move.pod) != move.replica_count:
            return "its workload was scaled"
        if self._workloads.is_rolling_out(move.pod) or controller.spec.replicas != move.replica_count:
            return "its workload began to roll out"
        return ""

    def has_scaled_up(self, move: Move) -> bool:
        """Returns whether a HorizontalPodAutoscaler has scaled up the workload of `move` since its pod was detached."""
        if not (
            move.is_autoscaled
            and move.method.starts_replacement_first
            and move.pod.uid in self._cluster.record.departing_uids
        ):
            return False
        # Deployments and ReplicaSets have separate watches, so either can show the change first.
        controller = get_controller(self._cluster.snapshot, move.pod.pod_class)
        return (
            max(self._workloads.get_desired_count(move.pod), controller.spec.replicas if controller else 0)
            > move.replica_count
        )

    def describe_node_problem(self, move: Move, replacement: Pod) -> str:
        """Returns why the node of `replacement` is no longer acceptable, or an empty string if it still is."""
        cluster, nodes, spec = self._cluster, self._cluster.nodes, replacement.pod_class.spec
        node, subject = cluster.get_node_index(replacement), f"its replacement's node {replacement.node}"
        if node is None:
            return f"{subject} was deleted"
        if not cluster.ready[node]:
            return f"{subject} is not ready"
        if replacement.node == move.pod.node:
            return ""
        if not cluster.schedulable[node]:
            return f"{subject} is {'cordoned' if nodes.cordoned[node] else 'departing'}"
        if not (nodes.match_tolerations(spec.tolerations)[node] and nodes.match_required_affinity(spec)[node]):
            return f"{subject} now has an untolerated taint, or no longer matches its node affinity"
        strategy = self._evaluator.strategies[move.strategy_index]
        is_overloaded = isinstance(strategy, TargetEnforcer) and strategy.get_overload(slice(node, node + 1))[0] > 0
        return f"{subject} is now above its target utilization" if is_overloaded else ""

    def has_recovered(self, move: Move) -> bool:
        """Returns whether the statuses of the PDB and the ResourceQuota reflect the completed `move`."""
        evaluator, pod = self._evaluator, move.pod
        budgets = (
            evaluator.budgets.find_budgets(pod.pod_class) if move.budget and move.budget.disruptions_allowed else []
        )
        return all(map(get_disruptions_allowed, budgets)) and not (
            move.method.starts_replacement_first and evaluator.quotas.find_exceeded_quota(pod, extra_pod_count=1)
        )


def _build_changed_hold(reason: str) -> Hold:
    return Hold(HoldReason.CHANGED, reason)
