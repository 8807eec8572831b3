"""Follows a multi-move plan, which selects pods and destinations together where free capacity is scarce."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from rebalancer.cluster.pod import Pod
from rebalancer.holds import Hold, HoldReason
from rebalancer.strategies.capacity.reservations import Reservation, sum_reservations
from rebalancer.strategies.framework.base import NodeConstraint, ProposedMove, Strategy
from rebalancer.strategies.framework.peers import Peers
from rebalancer.strategies.framework.problems import Candidate, Decision, PlannerHandle, Problem, Problems
from rebalancer.strategies.low_node_utilization.capacity import TargetCapacity
from rebalancer.strategies.low_node_utilization.move_options import MoveOptions
from rebalancer.strategies.low_node_utilization.pass_state import LowUtilizationState, Step
from rebalancer.strategies.low_node_utilization.step_search import StepSearch
from rebalancer.strategies.low_node_utilization.targets import Targets

_CAPACITY_IS_RESERVED = Hold(
    HoldReason.NO_CAPACITY,
    "the only free capacity for it is reserved for pods from other overloaded nodes; add capacity",
)


class MultiMovePlan:
    """The moves that a search found for overloaded nodes where free capacity is scarce.

    It is recomputed if a move fails.
    """

    def __init__(self, targets: Targets, state: LowUtilizationState) -> None:
        self._targets, self._state, self._cluster = targets, state, targets.cluster
        self._index = self._cluster.nodes.index

    def schedule_search_if_finished(self) -> None:
        self._state.is_search_due |= not self._state.list_remaining_steps(self._cluster)

    def find_problems(self, strategy: Strategy[Any], handle: PlannerHandle) -> Problems:
        is_changed = True
        while is_changed:
            self._refresh_steps(strategy, handle)
            is_changed = False
            for step, pod in self._state.list_remaining_steps(self._cluster):
                problem = self._build_problem(step, pod, handle.peers)
                decision = yield problem
                if problem.candidates and decision is not Decision.WAITING:
                    if decision is Decision.HELD:
                        self._state.reject_step(step, self._cluster.workloads.get_workload(pod).key)
                        self._state.steps, self._state.is_search_due = [], True
                    is_changed = True
                    break

    def _build_problem(self, step: Step, pod: Pod, peers: Peers) -> Problem:
        cluster, source, destination = self._cluster, self._index[step.source], self._index[step.destination]
        capacity, requested = TargetCapacity(self._targets, peers, [pod]), cluster.placement.requested
        # A pod's requests count until it has terminated, and a move in flight may still be rolled back.
        is_blocked = any(
            requested[name][destination] + amount > cluster.nodes.allocatable[name][destination]
            for name, amount in pod.pod_class.resources.requests.items()
        )
        is_being_freed = any(
            active_move.move.pod.node == step.destination for active_move in cluster.record.iter_active_moves()
        )
        lacks_capacity = (capacity.get_demands([pod])[:, 0] > capacity.free_capacity[:, destination]).any()
        if lacks_capacity or (is_being_freed and (step.is_exact or is_blocked)):
            return Problem((step, "waiting"), [], nodes=[source], must_wait=True)
        if is_blocked:
            detail = f"a terminating pod on {step.destination} still uses the capacity that it needs; run again"
            hold = Hold(HoldReason.NO_CAPACITY, detail)
            return Problem((step, "blocked"), [], held=[(pod, hold)])
        return Problem(step, [Candidate(pod, self._describe_reason(step))], nodes=[source])

    def _describe_reason(self, step: Step) -> str:
        node, path = step.source, [step.source]
        while not (excess := self._targets.get_excess(self._index[node])):
            remaining_steps = self._state.list_remaining_steps(self._cluster)
            node = next((other.source for other, _ in remaining_steps if other.destination == node), node)
            if node in path:
                return f"it frees capacity on {step.source} for a pod from an overloaded node"
            path.append(node)
        violation = self._targets.describe_violation(self._index[node], excess)
        return violation if node == step.source else f"it frees capacity on {step.source}, since {violation}"

    def get_node_constraints(self, proposal: ProposedMove, is_own_move: bool) -> Iterator[NodeConstraint]:
        """Yields a constraint that keeps `proposal` off the capacity that the plan has reserved.

        Any other node is acceptable, which reduces steering.
        """
        own_step = next((step for step in self._state.steps if step.uid == proposal.pod.uid), None)
        if proposal.ignores_capacity or not (
            (remaining_steps := self._state.list_remaining_steps(self._cluster)) or own_step
        ):
            return
        nodes, workloads, pods = self._cluster.nodes, self._cluster.workloads, [pod for _, pod in remaining_steps]
        capacity = TargetCapacity(self._targets, proposal.peers, [*pods, proposal.pod])
        reservations = [Reservation(pod, pod.pod_class, step.destination) for step, pod in remaining_steps]
        free_capacity = capacity.free_capacity - sum_reservations(nodes, capacity, reservations)
        allowed = (free_capacity >= capacity.get_demands([proposal.pod])).all(axis=0)
        sibling_steps = [
            step for step, pod in remaining_steps if workloads.get_workload(pod) is workloads.get_workload(proposal.pod)
        ]
        allowed &= ~nodes.mask_names(name for step in sibling_steps for name in (step.source, step.destination))
        if own_step and is_own_move:
            allowed = nodes.mask_names([own_step.destination]) | (allowed & (not own_step.is_exact))
        yield NodeConstraint(allowed, _CAPACITY_IS_RESERVED, is_persistent=False)

    def _refresh_steps(self, strategy: Strategy[Any], handle: PlannerHandle) -> None:
        if (remaining_steps := self._state.list_remaining_steps(self._cluster)) and not self._prune_steps(
            remaining_steps, handle
        ):
            self._state.steps, self._state.is_search_due = [], True
        if self._state.is_search_due:
            self._state.is_search_due = False
            StepSearch(strategy, self._targets, self._state, handle).plan_node_groups()

    def _prune_steps(self, remaining_steps: list[tuple[Step, Pod]], handle: PlannerHandle) -> bool:
        """Drops the `remaining_steps` that other moves have made redundant.

        Returns False if the plan has become infeasible.
        """
        pods = [pod for _, pod in remaining_steps]
        source_nodes, assignments = np.array(
            [[self._index[step.source], self._index[step.destination]] for step, _ in remaining_steps]
        ).T
        capacity = TargetCapacity(self._targets, handle.peers, pods)
        options = MoveOptions.from_moves(
            capacity.get_search_capacity(source_nodes.tolist()), capacity.get_demands(pods), source_nodes
        )
        assignments = options.remove_redundant_moves(assignments, [pod.pod_class.spec.priority for pod in pods])
        order = options.order_moves(assignments)
        if (
            order is None
            or (options.compute_free_capacity(assignments) < 0).any()
            or len(order) > handle.get_remaining_evictions()
        ):
            return False
        self._state.steps = [remaining_steps[index][0] for index in order]
        return True
