"""Moves pods from nodes that are over their target to nodes that stay within theirs."""

from collections import deque
from collections.abc import Iterator
from functools import partial

import numpy as np

from rebalancer.cluster.pod import Pod, PodClass
from rebalancer.holds import Hold, HoldReason, Setting
from rebalancer.policy import arguments
from rebalancer.scheduler.arrays import ALL, FloatArray, Mask, NodeIndexer, has_any
from rebalancer.strategies.capacity.matrix import CapacityLimit
from rebalancer.strategies.framework import severity
from rebalancer.strategies.framework.base import (
    DestinationFilter,
    NodeConstraint,
    ProposedMove,
    Strategy,
    StrategyContext,
)
from rebalancer.strategies.framework.peers import (
    CapacityLimiter,
    TargetEnforcer,
    UtilizationReporter,
    UtilizationSeries,
)
from rebalancer.strategies.framework.problems import Candidate, Decision, PlannerHandle, Problem, ProblemGroup, Problems
from rebalancer.strategies.framework.reporting import SearchReporter
from rebalancer.strategies.framework.start_order import sort_slowest_first
from rebalancer.strategies.low_node_utilization import constraints
from rebalancer.strategies.low_node_utilization.candidates import (
    NO_SHARED_CANDIDATES,
    SharedCandidates,
    count_required_moves,
    defer_soft_constraint_violations,
    iter_candidates,
    predict_selected_pods,
)
from rebalancer.strategies.low_node_utilization.findings import build_findings
from rebalancer.strategies.low_node_utilization.joint_candidates import MoveGoal, iter_joint_candidates
from rebalancer.strategies.low_node_utilization.move_costs import MoveCosts
from rebalancer.strategies.low_node_utilization.multi_move_plan import MultiMovePlan
from rebalancer.strategies.low_node_utilization.optional_moves import OptionalMoves
from rebalancer.strategies.low_node_utilization.pass_state import LowUtilizationState
from rebalancer.strategies.low_node_utilization.targets import Targets

_SAMPLED_NODE_COUNT = 20
# With more overloaded nodes than this, the pass takes longer than a slow pod's start-up anyway.
_MAX_REORDERED_NODES = 100


class LowNodeUtilization(
    Strategy[arguments.LowNodeUtilization],
    DestinationFilter,
    CapacityLimiter,
    TargetEnforcer,
    UtilizationReporter,
    SearchReporter,
):
    """Selects the pods whose move would bring an overloaded node within its target."""

    relieves_nodes = True

    def __init__(self, strategy_arguments: arguments.LowNodeUtilization, context: StrategyContext) -> None:
        super().__init__(strategy_arguments, context)
        self._state = context.get_state(LowUtilizationState)
        self._targets = Targets(strategy_arguments, self.cluster, self._state, "missingMetrics" in self.rules.allow)
        self._multi_move_plan = MultiMovePlan(self._targets, self._state)
        self._optional_moves = OptionalMoves(self._targets, self._state)
        self._usage_source, self.pools = self._targets.usage_source, self._targets.pools
        self._expected_pods: dict[int, list[Pod]] = {}
        """The pods that will probably leave each overloaded node. It is used only to order the nodes."""

    def reevaluate_cluster(self) -> None:
        self._expected_pods.clear()
        self._targets.recompute_thresholds()
        self._multi_move_plan.schedule_search_if_finished()

    def selects_pod(self, pod: Pod) -> bool:
        return super().selects_pod(pod) and self.arguments.evictable_namespaces.includes_name(pod.namespace)

    def get_overload(self, nodes: NodeIndexer = ALL) -> FloatArray:
        return self._targets.get_overload(nodes)

    def estimate_move_count(self, handle: PlannerHandle) -> float:
        """Estimates the number of moves from a sample of the overloaded nodes."""
        overloaded_nodes = self._targets.list_overloaded_nodes()
        stride = len(overloaded_nodes) // _SAMPLED_NODE_COUNT + 1
        counts = [count_required_moves(self._targets, node, handle) for node in overloaded_nodes[stride // 2 :: stride]]
        return sum(counts) * len(overloaded_nodes) / max(len(counts), 1) + self._optional_moves.estimate_move_count()

    def find_problems(self, handle: PlannerHandle) -> Problems:
        self._optional_moves.record_overloaded_nodes()
        yield from self._multi_move_plan.find_problems(self, handle)
        # Nodes are processed round-robin, so that all their large pods are placed before small pods use up the
        # capacity.
        queue = deque(self._get_start_order(handle))
        while queue:
            node = queue.popleft()
            if problem := self._build_problem(node, handle):
                decision = yield problem
                if decision is Decision.GRANTED:
                    queue.append(node)
        for group in self._optional_moves.rank_problems(partial(self._build_optional_problem, handle)):
            yield from group.problems

    def rank_problems(self, handle: PlannerHandle) -> Iterator[ProblemGroup]:
        def get_severity(node: int) -> float:
            fractions = [
                excess / self._usage_source.get_capacity(name)[node]
                for name, excess in self._targets.get_excess(node).items()
            ]
            return severity.rate_overload(max(fractions, default=0))

        def build_problem(node: int) -> Problem | None:
            shared_uids = handle.peers.get_candidate_uids(node)
            return self._build_problem(node, handle, SharedCandidates(shared_uids, has_surplus_evictions))

        self._optional_moves.record_overloaded_nodes()
        has_surplus_evictions = self.estimate_move_count(handle) < handle.get_remaining_evictions()
        if overloaded_nodes := self._targets.list_overloaded_nodes():
            yield ProblemGroup(get_severity(overloaded_nodes[0]), self._multi_move_plan.find_problems(self, handle))
            overload = self.get_overload().tolist()
            severities = [(severity.rate_overload(overload[node]), node) for node in self._list_unplanned_nodes()]
            yield from severity.order_by_severity(severities, get_severity, build_problem)
        yield from self._optional_moves.rank_problems(partial(self._build_optional_problem, handle))

    def _get_start_order(self, handle: PlannerHandle) -> list[int]:
        nodes = [node for node in self._list_unplanned_nodes() if node not in handle.pending_source_nodes]
        if len(nodes) > _MAX_REORDERED_NODES:
            return nodes
        for node in set(nodes) - self._expected_pods.keys():
            self._expected_pods[node] = predict_selected_pods(self._targets, node, handle)
        pods_by_node = self.cluster.placement.pods_by_node
        moves = {node: [pod for pod in self._expected_pods[node] if pod.uid in pods_by_node[node]] for node in nodes}
        return sort_slowest_first(self, handle, moves)

    def _list_unplanned_nodes(self) -> list[int]:
        planned = self._state.get_source_nodes(self.cluster)
        return [node for node in self._targets.list_overloaded_nodes() if node not in planned]

    def _build_problem(
        self, node: int, handle: PlannerHandle, shared: SharedCandidates = NO_SHARED_CANDIDATES
    ) -> Problem | None:
        if not (excess := self._targets.get_excess(node)):
            return None
        targets = self._targets
        if targets.has_two_levels:
            destinations = self.cluster.destinations & self._usage_source.has_metrics
            reason = targets.describe_violation(node, excess)
            goal = MoveGoal(node, excess, reason, destinations, targets.max_usage, is_optional=False)
            ordered_candidates = self._iter_joint_candidates(handle, goal, shared)
        else:
            ordered_candidates = iter_candidates(targets, node, excess, shared, self._check_node_limit(node))
        ordered_candidates = defer_soft_constraint_violations(self, self._targets, handle, node, ordered_candidates)
        return Problem(
            node,
            ordered_candidates,
            nodes=[node],
            count_moves=partial(count_required_moves, self._targets, node, handle),
        )

    def _build_optional_problem(self, handle: PlannerHandle, goal: MoveGoal) -> Problem:
        def iter_optional_candidates() -> Iterator[Candidate]:
            for candidate in self._iter_joint_candidates(handle, goal, NO_SHARED_CANDIDATES):
                result = candidate.hold or handle.precheck_pod(candidate.pod)
                if isinstance(result, Hold) and result.code is HoldReason.LIMIT:
                    self._optional_moves.defer_relief(goal.node)
                yield candidate

        key = (goal.node, "fill" if goal.is_fill else "relief")
        return Problem(
            key,
            iter_optional_candidates(),
            nodes=[goal.node],
            is_optional=True,
            destinations_key=goal.destinations.tobytes(),
        )

    def _iter_joint_candidates(
        self, handle: PlannerHandle, goal: MoveGoal, shared: SharedCandidates
    ) -> Iterator[Candidate]:
        hold = self._check_node_limit(goal.node)
        for candidate in iter_joint_candidates(self, self._targets, handle, goal, shared, hold):
            self._optional_moves.register_candidate(candidate.pod, goal)
            yield candidate

    def is_optional_move(self, pod: Pod) -> bool:
        return pod.uid in self._state.optional_moves

    def iter_preferred_nodes(self, proposal: ProposedMove, nodes: Mask) -> Iterator[Mask]:
        if not self._targets.has_two_levels:
            return
        pod = proposal.pod
        if has_any(
            under_relief_level := nodes & self._targets.relief_capacity.filter_fitting_nodes(pod, proposal.pod_class)
        ):
            yield (nodes := under_relief_level)
        # By requests, the scheduler itself prefers the least utilized node.
        if self._usage_source.source_key:
            yield MoveCosts(self._targets).filter_cheapest_nodes(pod, nodes)

    def _check_node_limit(self, node: int) -> Hold | None:
        moved_count = self.cluster.record.by_strategy[self.index][self.cluster.nodes.names[node]]
        if moved_count and not self._usage_source.has_pod_usage:
            return Hold(HoldReason.LIMIT, "the query has no per-pod usage, so only one pod leaves each node per pass")
        max_evictions = self.arguments.eviction_limits.node
        if max_evictions is not None and moved_count >= max_evictions:
            return Hold(
                HoldReason.LIMIT,
                f"its node has reached evictionLimits.node ({max_evictions})",
                (Setting.STRATEGY_NODE_LIMIT,),
            )
        return None

    def get_node_constraints(self, proposal: ProposedMove) -> Iterator[NodeConstraint]:
        if self._usage_source.error:
            return
        if proposal.strategy is self and proposal.source is not None:
            yield from constraints.iter_own_move_constraints(self._targets, proposal, proposal.source)
            yield from self._optional_moves.get_node_constraints(proposal, proposal.source)
        else:
            yield from constraints.iter_other_move_constraints(self._targets, proposal)
        yield from self._multi_move_plan.get_node_constraints(proposal, is_own_move=proposal.strategy is self)

    def get_search_iteration_count(self) -> int:
        return self._state.iteration_count

    def get_capacity_limits(self) -> list[CapacityLimit]:
        limits = {} if self._usage_source.error else self._targets.max_usage
        return [
            CapacityLimit(self._usage_source, name, np.where(self._targets.is_active, limit, np.inf))
            for name, limit in limits.items()
        ]

    def get_remaining_pod_counts(self, pod: Pod, pod_class: PodClass, eligible_nodes: Mask) -> FloatArray | None:
        if self._usage_source.error:
            return None
        counts = self._targets.capacity.count_fitting_pods(pod, pod_class)
        counts[~self._usage_source.has_metrics] = np.inf
        # If all nodes are overloaded, a node's limit depends on the source, so each move is evaluated separately.
        return counts if has_any(eligible_nodes & (counts > 0)) else None

    def get_utilization_series(self) -> list[UtilizationSeries]:
        def mask_unevaluated(thresholds: FloatArray | None) -> FloatArray | None:
            return None if thresholds is None else np.where(targets.evaluated, thresholds, np.nan)

        usage_source, targets = self._usage_source, self._targets
        return [
            UtilizationSeries(
                name,
                usage_source.get_basis(name),
                usage_source.get_utilization(name),
                mask_unevaluated(targets.idle.get(name)),
                mask_unevaluated(target),
                usage_source.source_key,
            )
            for name, target in targets.target.items()
            if not usage_source.error
        ]

    def get_findings(self) -> list[str]:
        return build_findings(self._targets)
