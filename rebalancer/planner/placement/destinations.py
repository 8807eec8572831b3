"""Selects the acceptable destination nodes of a pod's replacement, and the steering that it needs."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

from rebalancer.cluster.api.pods import SpreadConstraint
from rebalancer.cluster.pod import Pod
from rebalancer.holds import Hold, HoldReason
from rebalancer.moves.move import PlacementPlan
from rebalancer.planner.methods.base import MethodPlanner, SchedulingCycle
from rebalancer.planner.pass_constraints import PassConstraints
from rebalancer.planner.placement.destination_rules import DestinationRules
from rebalancer.planner.placement.node_restrictions import list_node_restrictions
from rebalancer.planner.placement.peak_usage import iter_peak_usage_constraints
from rebalancer.planner.placement.rejections import RejectionExplainer
from rebalancer.planner.placement.steering import plan_steering
from rebalancer.planner.placement.usage_guard import CpuGuard, MemoryGuard
from rebalancer.planner.replacement.template import ReplacementPredictor
from rebalancer.scheduler.arrays import Mask, has_any
from rebalancer.scheduler.filter_keys import FIT
from rebalancer.scheduler.model import SchedulingSimulation
from rebalancer.scheduler.nodes import STEERING
from rebalancer.scheduler.taints import tolerates_taint
from rebalancer.strategies.capacity.shortfall import filter_ignoring_resources
from rebalancer.strategies.capacity.usage_sources import find_resource_usage
from rebalancer.strategies.framework.base import NodeConstraint, ProposedMove, Strategy
from rebalancer.strategies.framework.cluster_state import ClusterState
from rebalancer.strategies.framework.peers import Peers
from rebalancer.strategies.framework.soft_constraints import find_preserving_nodes, has_soft_constraints
from rebalancer.strategies.registry import list_destination_filters

_NO_ELIGIBLE_NODE_HOLD = Hold(
    HoldReason.NO_BETTER_NODE,
    "the other nodes that it fits on are NotReady, being removed, virtual or excluded by the policy; add a node",
)
_REVERSE_MOVE_HOLD = Hold(
    HoldReason.COOLDOWN, "the only better nodes are ones that its workload left in this pass; run again"
)


class DestinationSelector:
    """Predicts the destination of a replacement, and checks it against the strategies' node constraints."""

    def __init__(
        self, cluster: ClusterState, strategies: list[Strategy[Any]], pass_constraints: PassConstraints
    ) -> None:
        self._cluster, self._pass_constraints, self._nodes = cluster, pass_constraints, cluster.nodes
        self.replacements = ReplacementPredictor(cluster)
        measured_usage = find_resource_usage(cluster)
        self._memory, self._cpu = MemoryGuard(measured_usage), CpuGuard(measured_usage)
        self._rejections = RejectionExplainer(cluster.placement)
        self._destination = pass_constraints.move_request.destination if pass_constraints.move_request else ""
        self._has_peak_usage = any(usage.sustained for usage in cluster.snapshot.usage.values())
        self._destination_rules = DestinationRules(cluster, pass_constraints.drain)
        self._peers, self._filters = Peers(cluster, strategies), list_destination_filters(strategies)

    def plan_placement(
        self,
        strategy: Strategy[Any],
        pod: Pod,
        method_planner: MethodPlanner,
        spread_constraint: SpreadConstraint | None,
    ) -> PlacementPlan | Hold:
        with method_planner.simulate_cycle(pod, self.replacements.get_pod_class(pod), self._cluster.scheduler) as cycle:
            return self._evaluate_cycle(strategy, pod, cycle, spread_constraint)

    def find_reachable_nodes(self, strategy: Strategy[Any], pod: Pod) -> Mask:
        """Returns the other nodes that would be acceptable for `pod` if they had free capacity.

        The mask is empty unless steering can select a specific one of them.
        """
        cluster = self._cluster
        pod_class, source = self.replacements.get_pod_class(pod), cluster.get_node_index(pod)
        can_steer = cluster.policy.moves.steering and self._pass_constraints.may_taint
        if not can_steer or tolerates_taint(pod_class.spec.tolerations, STEERING):
            return self._nodes.no_nodes
        with cluster.placement.assume_pod(pod.uid, None):
            simulation = cluster.scheduler.simulate_scheduling(pod_class)
            if len(simulation.candidates) > cluster.scheduler.sample_size:
                return self._nodes.no_nodes
            eligible_nodes = filter_ignoring_resources(simulation, strategy.get_eligible_nodes(pod_class))
            for constraint in self._destination_rules.list_affinity_constraints(pod, pod_class):
                eligible_nodes = eligible_nodes & constraint.nodes
            proposal = ProposedMove(
                pod, source, pod_class, strategy, self._peers, eligible_nodes, ignores_capacity=True
            )
            node_masks = self._find_acceptable_nodes(proposal, ~self._nodes.mask_names([pod.node]))
        return self._nodes.no_nodes if isinstance(node_masks, Hold) else node_masks[0]

    def get_accepted_nodes(self, pod: Pod, placement_plan: PlacementPlan) -> Mask:
        """Returns the nodes that `placement_plan` accepts.

        If the nodes have changed since, unschedulable ones other than the source are excluded.
        """
        nodes = self._nodes
        if placement_plan.nodes is nodes:
            return placement_plan.acceptable
        return nodes.create_mask(map(placement_plan.accepts_node, nodes.names)) & (
            self._cluster.schedulable | nodes.mask_names([pod.node])
        )

    def narrow_accepted_nodes(
        self,
        strategy: Strategy[Any],
        pod: Pod,
        accepted: Mask,
        simulation: SchedulingSimulation,
        spread_constraint: SpreadConstraint | None,
    ) -> Mask:
        """Returns the `accepted` nodes that still meet every required constraint in the later cycle `simulation`."""
        eligible_nodes, source_mask = accepted & simulation.feasible, self._nodes.mask_names([pod.node])
        proposal = ProposedMove(
            pod,
            self._cluster.get_node_index(pod),
            simulation.pod_class,
            strategy,
            self._peers,
            eligible_nodes,
            spread_constraint=spread_constraint,
        )
        node_masks = self._find_acceptable_nodes(proposal, ~source_mask)
        return (eligible_nodes & source_mask) | (
            self._nodes.no_nodes if isinstance(node_masks, Hold) else node_masks[-1]
        )

    def _evaluate_cycle(
        self, strategy: Strategy[Any], pod: Pod, cycle: SchedulingCycle, spread_constraint: SpreadConstraint | None
    ) -> PlacementPlan | Hold:
        cluster, simulation, source = self._cluster, cycle.simulation, self._cluster.get_node_index(pod)
        other_nodes = self._nodes.mask_names([self._destination]) if self._destination else self._nodes.all_nodes.copy()
        if source is not None:
            other_nodes[source] = False
        may_stay = (
            strategy.replaces_pods and source is not None and simulation.feasible[source] and cluster.ready[source]
        )
        if not (may_stay or has_any(simulation.feasible & other_nodes)):
            return self._rejections.build_hold(simulation, other_nodes, self._destination)
        eligible_nodes = cluster.schedulable if strategy.must_evict else cluster.destinations
        eligible_nodes = (
            eligible_nodes
            & self._nodes.match_selector(strategy.rules.destinations)
            & _get_feasible_with_source(simulation, source)
        )
        if cycle.feasible_after_eviction is not None:
            eligible_nodes &= cycle.feasible_after_eviction
        pod_class, compatibility = simulation.pod_class, cluster.compatibility
        proposal = ProposedMove(
            pod, source, pod_class, strategy, self._peers, eligible_nodes, spread_constraint=spread_constraint
        )
        if (verified := compatibility.get_compatible_nodes(pod_class)) is self._nodes.all_nodes:
            return self._find_placement_plan(proposal, cycle, other_nodes, bool(may_stay))
        result = self._find_placement_plan(
            replace(proposal, acceptable=eligible_nodes & verified), cycle, other_nodes, bool(may_stay)
        )
        compatible = compatibility.get_compatible_nodes(pod_class, include_unverified=cycle.can_retry)
        if isinstance(result, Hold) and has_any(eligible_nodes & compatible & ~verified):
            # The old pod keeps running during a surge, so a replacement that fails to start costs no capacity.
            proposal = replace(proposal, acceptable=eligible_nodes & compatible)
            result = self._find_placement_plan(proposal, cycle, other_nodes, bool(may_stay))
        if isinstance(result, Hold):
            return self._destination_rules.add_incompatibility(
                result, pod_class, eligible_nodes & other_nodes, compatible
            )
        return result

    def _find_placement_plan(
        self, proposal: ProposedMove, cycle: SchedulingCycle, other_nodes: Mask, may_stay: bool
    ) -> PlacementPlan | Hold:
        cluster, simulation, source = self._cluster, cycle.simulation, proposal.source
        affinity_constraints = self._destination_rules.list_affinity_constraints(proposal.pod, proposal.pod_class)
        node_masks = self._find_acceptable_nodes(proposal, other_nodes, affinity_constraints)
        if isinstance(node_masks, Hold):
            if not may_stay:
                return node_masks
            node_masks = [self._nodes.no_nodes.copy()]
        forbidden_nodes = None
        if proposal.strategy.must_evict:
            # The scheduler's own filters decide on the nodes that are infeasible now, since capacity may be released.
            forbidden_indexes = ((simulation.feasible & ~node_masks[-1]) | ~other_nodes).nonzero()[0].tolist()
            forbidden_nodes = frozenset(self._nodes.names[index] for index in forbidden_indexes)
        max_steered_nodes = cluster.policy.moves.get_steering_limit(proposal.strategy.packs_pods)
        for acceptable in node_masks:
            if may_stay:
                acceptable[source] = True
            steering = plan_steering(
                cluster,
                simulation,
                acceptable,
                self._pass_constraints.may_taint,
                max_steered_nodes,
                can_retry=cycle.can_retry,
            )
            if isinstance(steering, Hold):
                hold = steering
            elif acceptable is node_masks[-1] or not steering.needs_retries:
                names = [self._nodes.names[node] for node in steering.nodes]
                return PlacementPlan(
                    self._nodes,
                    simulation.pod_class,
                    steering.node_scores,
                    acceptable,
                    names,
                    cycle.waits_for_termination,
                    max_retries=steering.max_retries,
                    spread_constraint=proposal.spread_constraint,
                    forbidden_nodes=forbidden_nodes,
                    is_packing=proposal.strategy.packs_pods,
                )
        return hold

    def _find_acceptable_nodes(
        self, proposal: ProposedMove, other_nodes: Mask, extra_constraints: Sequence[NodeConstraint] = ()
    ) -> list[Mask] | Hold:
        """Returns masks of the `other_nodes` that meet every required constraint: first the preferred ones, then all.

        Returns the hold of a node restriction if only that leaves no node, and otherwise that of the first constraint
        that does.
        """
        restrictions, initial_nodes = list_node_restrictions(self._cluster, proposal), proposal.acceptable
        result = self._apply_constraints(proposal, other_nodes, [*extra_constraints, *restrictions])
        required = [constraint for constraint in restrictions if isinstance(constraint.hold, Hold)]
        if not (isinstance(result, Hold) and required):
            return result
        unrestricted = self._apply_constraints(
            replace(proposal, acceptable=initial_nodes), other_nodes, extra_constraints
        )
        if isinstance(unrestricted, Hold):
            return unrestricted
        hold = next((hold for nodes, hold, *_ in required if has_any(unrestricted[-1] & ~nodes)), None)
        return hold if isinstance(hold, Hold) else result

    def _apply_constraints(
        self, proposal: ProposedMove, other_nodes: Mask, extra_constraints: Iterable[NodeConstraint]
    ) -> list[Mask] | Hold:
        preferences: list[Mask] = []
        acceptable = proposal.acceptable & other_nodes
        if not has_any(acceptable):
            return _NO_ELIGIBLE_NODE_HOLD
        for constraint in chain(extra_constraints, self._iter_node_constraints(proposal)):
            if constraint.hold is None or (proposal.strategy.must_evict and not constraint.applies_to_drains):
                preferences.append(constraint.nodes)
                continue
            previous_nodes, acceptable = acceptable, acceptable & constraint.nodes
            if not has_any(acceptable):
                return constraint.hold if isinstance(constraint.hold, Hold) else constraint.hold(previous_nodes)
            if constraint.is_persistent:
                proposal.acceptable = proposal.acceptable & constraint.nodes
        preferred = acceptable
        for nodes in preferences:
            if has_any(narrower := preferred & nodes):
                preferred = narrower
        node_masks = [preferred, acceptable] if has_any(preferred ^ acceptable) else [acceptable]
        for nodes in () if proposal.ignores_capacity else proposal.strategy.iter_preferred_nodes(proposal, preferred):
            if has_any(narrower := node_masks[0] & nodes) and has_any(narrower ^ node_masks[0]):
                node_masks.insert(0, narrower)
        return node_masks

    def _iter_node_constraints(self, proposal: ProposedMove) -> Iterator[NodeConstraint]:
        yield from self._memory.get_node_constraints(proposal)
        yield from self._cpu.get_node_constraints(proposal)
        for destination_filter in self._filters:
            yield from destination_filter.get_node_constraints(proposal)
        if self._has_peak_usage:
            yield from iter_peak_usage_constraints(proposal)
        departures = self._cluster.record.get_workload_record(
            self._cluster.workloads.get_workload(proposal.pod).key
        ).net_departures
        if departures and not proposal.strategy.replaces_pods:
            source_nodes = [node for node, count in departures.items() if count > 0]
            yield NodeConstraint(~self._nodes.mask_names(source_nodes), _REVERSE_MOVE_HOLD)
        if not proposal.ignores_capacity and has_soft_constraints(proposal.pod_class):
            yield from map(NodeConstraint, find_preserving_nodes(self._cluster, proposal.pod, proposal.pod_class))


def _get_feasible_with_source(simulation: SchedulingSimulation, source: int | None) -> Mask:
    """Returns the feasible nodes of `simulation`, plus `source` if only NodeResourcesFit rejects it."""
    if source is None or simulation.feasible[source]:
        return simulation.feasible
    feasible = simulation.feasible.copy()
    feasible[source] = all(mask[source] for key, mask in simulation.filters.items() if key.plugin != FIT)
    return feasible
