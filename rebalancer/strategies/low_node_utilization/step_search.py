"""Searches for the steps of the multi-move plan, and validates them by simulating the moves."""

from collections import Counter
from typing import Any

from rebalancer.scheduler.arrays import Mask
from rebalancer.strategies.framework.base import Strategy
from rebalancer.strategies.framework.problems import Candidate, PlannerHandle
from rebalancer.strategies.low_node_utilization.node_groups import MovablePod, NodeGroup, iter_node_groups
from rebalancer.strategies.low_node_utilization.pass_state import LowUtilizationState, Step
from rebalancer.strategies.low_node_utilization.search import LocalSearch
from rebalancer.strategies.low_node_utilization.targets import Targets

# The search is limited by iterations and not by time, so that the plan for a snapshot is deterministic.
_MAX_ITERATIONS_PER_PASS, _SETUP_ITERATIONS_PER_POD = 20_000, 2
_MIN_STALE_ITERATIONS, _STALE_ITERATIONS_PER_POD, _MAX_STALE_ITERATIONS = 100, 3, 800
_MAX_ATTEMPTS, _MAX_SKIPPED_NODES = 8, 2


class StepSearch:
    """One search over all node groups. It appends the steps that it finds to `state.steps`."""

    def __init__(
        self, strategy: Strategy[Any], targets: Targets, state: LowUtilizationState, handle: PlannerHandle
    ) -> None:
        self._strategy, self._targets, self._state, self._handle = strategy, targets, state, handle
        self._cluster = targets.cluster

    def plan_node_groups(self) -> None:
        if self._handle.get_remaining_evictions() <= 0:
            return
        for nodes, overloaded_nodes in iter_node_groups(self._targets):
            if self._state.iteration_count < _MAX_ITERATIONS_PER_PASS:
                self._plan_node_group(nodes, overloaded_nodes)

    def _plan_node_group(self, nodes: Mask, overloaded_nodes: list[int]) -> None:
        """Plans the group of `nodes` if its free capacity is scarce.

        Soft constraints are relaxed only if that resolves more of `overloaded_nodes`.
        """
        node_group = NodeGroup(self._strategy, self._targets, self._handle, nodes, keeps_soft_constraints=True)
        if not node_group.is_capacity_scarce(overloaded_nodes):
            return
        previous_steps = list(self._state.steps)
        self._add_steps(node_group, overloaded_nodes)
        resolved_count = len(self._state.get_source_nodes(self._cluster).intersection(overloaded_nodes))
        if node_group.restricted_nodes and resolved_count < len(overloaded_nodes):
            restricted_steps, self._state.steps = self._state.steps, previous_steps
            self._add_steps(NodeGroup(self._strategy, self._targets, self._handle, nodes), overloaded_nodes)
            if len(self._state.get_source_nodes(self._cluster).intersection(overloaded_nodes)) <= resolved_count:
                self._state.steps = restricted_steps

    def _add_steps(self, node_group: NodeGroup, overloaded_nodes: list[int]) -> None:
        """Adds steps that bring `overloaded_nodes`, or all but the hardest, within their targets.

        If it adds none, pods are selected one at a time.
        """
        pods_by_node = node_group.find_resolvable_nodes(overloaded_nodes)
        previous_steps, skipped_count = list(self._state.steps), 0
        max_moves = self._handle.get_remaining_evictions() - len(self._state.list_remaining_steps(self._cluster))
        self._state.iteration_count += _SETUP_ITERATIONS_PER_POD * sum(map(len, pods_by_node.values()))
        if not pods_by_node or sum(node_group.compute_min_moves(*entry) for entry in pods_by_node.items()) > max_moves:
            return
        displaceable_pods = node_group.find_displaceable_pods(
            [movable_pod for movable_pods in pods_by_node.values() for movable_pod in movable_pods]
        )
        self._state.iteration_count += _SETUP_ITERATIONS_PER_POD * len(displaceable_pods)
        for _ in range(_MAX_ATTEMPTS):
            if (
                not pods_by_node
                or skipped_count > _MAX_SKIPPED_NODES
                or self._state.iteration_count >= _MAX_ITERATIONS_PER_PASS
            ):
                return
            movable_pods = self._exclude_rejected(
                [*(movable_pod for node_pods in pods_by_node.values() for movable_pod in node_pods), *displaceable_pods]
            )
            if isinstance(steps := self._search_steps(node_group, list(pods_by_node), movable_pods), int):
                del pods_by_node[steps]
                skipped_count += 1
                continue
            if len(steps) > max_moves or self._exceeds_node_limit(steps):
                return
            self._state.steps = [*previous_steps, *steps]
            # The search ignores inter-pod constraints, and whether the scheduler can be steered.
            candidates = [Candidate(pod, "") for _, pod in self._state.list_remaining_steps(self._cluster)]
            if not (failures := self._handle.find_first_hold(candidates)):
                return
            pod, _ = failures[0]
            step = next(step for step in self._state.steps if step.uid == pod.uid)
            self._state.reject_step(step, self._cluster.workloads.get_workload(pod).key)
            self._state.steps = previous_steps

    def _exclude_rejected(self, movable_pods: list[MovablePod]) -> list[MovablePod]:
        """Returns `movable_pods` without the rejected destinations.

        A pod that was rejected twice stays on its node, and a node that was rejected twice accepts no pod of the
        workload.
        """
        nodes, result, stateful_set_keys = self._cluster.nodes, [], set[str]()
        for pod, allowed in movable_pods:
            workload = self._cluster.workloads.get_workload(pod)
            rejected_steps = self._state.rejected_steps.get(workload.key, [])
            rejected_destinations = [step.destination for step in rejected_steps if step.uid == pod.uid]
            excluded_nodes = [
                node for node, count in Counter(step.destination for step in rejected_steps).items() if count > 1
            ]
            is_eligible = ~nodes.mask_names({*rejected_destinations, *excluded_nodes} - {pod.node})
            # At most one pod of a StatefulSet moves per pass.
            must_stay = len(rejected_destinations) > 1 or workload.key in stateful_set_keys
            result.append(MovablePod(pod, nodes.mask_names([pod.node]) if must_stay else allowed & is_eligible))
            if workload.kind == "StatefulSet" and not must_stay:
                stateful_set_keys.add(workload.key)
        return result

    def _search_steps(
        self, node_group: NodeGroup, overloaded_nodes: list[int], movable_pods: list[MovablePod]
    ) -> list[Step] | int:
        """Returns the steps or, if none were found, the index of the overloaded node with the highest penalty."""
        options, columns = node_group.build_move_options(overloaded_nodes, movable_pods)
        search = LocalSearch(options)
        assignments = search.find_assignments(
            min(_MAX_STALE_ITERATIONS, _MIN_STALE_ITERATIONS + _STALE_ITERATIONS_PER_POD * len(movable_pods))
        )
        self._state.iteration_count += search.iteration_count
        if assignments is None:
            return int(columns[search.find_hardest_node()])
        names = [self._cluster.nodes.names[node] for node in columns]
        lacks_capacity = options.compute_free_capacity(assignments, includes_departures=False).min(axis=0) < 0
        return [
            Step(
                movable_pods[pod].pod.uid,
                movable_pods[pod].pod.node,
                names[assignments[pod]],
                bool(lacks_capacity[assignments[pod]]),
            )
            for pod in options.order_moves(assignments) or ()
        ]

    def _exceeds_node_limit(self, steps: list[Step]) -> bool:
        max_evictions = self._targets.arguments.eviction_limits.node
        eviction_counts = self._cluster.record.by_strategy[self._strategy.index]
        counts = Counter(step.source for step in steps)
        return max_evictions is not None and any(
            count + eviction_counts[node] > max_evictions for node, count in counts.items()
        )
