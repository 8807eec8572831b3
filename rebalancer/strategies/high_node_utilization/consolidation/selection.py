"""Runs the search for the nodes to empty, and records its solution."""

import math
from collections import Counter, deque
from typing import Any

from rebalancer.strategies.capacity.reservations import (
    Reservation,
)
from rebalancer.strategies.framework.base import Strategy
from rebalancer.strategies.framework.problems import PlannerHandle
from rebalancer.strategies.high_node_utilization.consolidation.packing import PackingPlan
from rebalancer.strategies.high_node_utilization.consolidation.pass_state import ConsolidationState
from rebalancer.strategies.high_node_utilization.consolidation.search import NodeSearch
from rebalancer.strategies.high_node_utilization.consolidation.search_input import EmptyingCosts, Occupancy


def select_nodes(strategy: Strategy[Any], handle: PlannerHandle, plan: PackingPlan, state: ConsolidationState) -> None:
    """Replaces the selected and deferred nodes in `state`, and the closed nodes and the reservations in `plan`."""
    cluster, names = strategy.cluster, strategy.cluster.nodes.names
    plan.reset_capacity()
    occupancy = Occupancy(strategy, plan.capacity)
    candidates = [node for node in occupancy.candidates if names[node] not in state.blocked_nodes]
    costs = EmptyingCosts(strategy, handle, plan.capacity, plan.topology, occupancy.empty)
    solution = NodeSearch(costs.build_node_options(occupancy, candidates)).select_nodes()
    if plan.topology.is_cluster_small and costs.may_exceed_limit(occupancy):
        # A search changes the replica counts that `costs` caches, so the second search needs its own instance.
        unlimited_costs = EmptyingCosts(strategy, handle, plan.capacity, plan.topology, occupancy.empty)
        options = unlimited_costs.build_node_options(occupancy, candidates)
        options = options._replace(remaining_evictions=math.inf, get_limit_usage=lambda node: Counter())
        state.deferred_nodes = [names[node] for node in NodeSearch(options).select_nodes()]
    state.selected_nodes = deque(names[node] for node in solution)
    plan.set_closed_nodes(occupancy.empty | cluster.nodes.mask_indexes(solution))
    for assignments in solution.values():
        for uid, node in assignments.items():
            plan.tentative.add_reservation(
                Reservation(cluster.placement.pods[uid], costs.pod_classes[uid], names[node])
            )
