"""HighNodeUtilization with `thresholds`, as upstream implements it: moves the pods of the nodes under the thresholds to
the nodes over them.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from rebalancer.cluster.pod import Pod
from rebalancer.holds import Hold, HoldReason
from rebalancer.policy import arguments
from rebalancer.report.text import pluralize
from rebalancer.scheduler.arrays import Mask
from rebalancer.strategies.capacity.formatting import format_percentages
from rebalancer.strategies.capacity.matrix import CapacityMatrix
from rebalancer.strategies.capacity.node_values import are_nodes_weighted, compute_node_values
from rebalancer.strategies.capacity.usage_sources import UsageSource
from rebalancer.strategies.framework.base import (
    DestinationFilter,
    NodeConstraint,
    ProposedMove,
    Strategy,
    StrategyContext,
)
from rebalancer.strategies.framework.peers import UtilizationReporter, UtilizationSeries
from rebalancer.strategies.framework.problems import Candidate, Decision, PlannerHandle, Problem, Problems
from rebalancer.strategies.framework.reporting import NodeRemover
from rebalancer.strategies.high_node_utilization.scale_down import (
    MAX_QUEUED_PODS,
    find_removable_nodes,
    list_pods_to_move,
)

_NO_CAPACITY_OVER_THRESHOLDS = Hold(
    HoldReason.NO_CAPACITY, "no node over the thresholds has free capacity for it, so its node can't be emptied"
)


@dataclass(slots=True)
class _ThresholdState:
    underutilized_nodes: list[str] | None = None
    """The names of the nodes that were under the thresholds at the last evaluation. None if one is due."""


class HighNodeUtilization(Strategy[arguments.HighNodeUtilization], DestinationFilter, UtilizationReporter, NodeRemover):
    """Empties the underutilized nodes one at a time, each only if all its movable pods fit on other nodes."""

    packs_pods = True

    def __init__(self, strategy_arguments: arguments.HighNodeUtilization, context: StrategyContext) -> None:
        super().__init__(strategy_arguments, context)
        self._usage_source = UsageSource(self.cluster)
        max_usage = {
            name: percent * self._usage_source.get_capacity(name) / 100
            for name, percent in strategy_arguments.thresholds.items()
        }
        self._under_thresholds = CapacityMatrix.from_max_usage(self._usage_source, max_usage)
        self._node_values = compute_node_values(self.cluster) if are_nodes_weighted(self.cluster) else None
        self._state = context.get_state(_ThresholdState)
        self._find_underutilized_nodes()

    def reevaluate_cluster(self) -> None:
        self._state.underutilized_nodes = None
        self._find_underutilized_nodes()

    def _find_underutilized_nodes(self) -> None:
        strategy_arguments, cluster = self.arguments, self.cluster
        utilization = {name: self._usage_source.get_utilization(name) for name in strategy_arguments.thresholds}
        # A node is evaluated on the resources that it has. One that has none of them is not known to be underutilized.
        self._max_utilization = np.fmax.reduce(list(utilization.values()))
        is_under_thresholds = cluster.sources & ~cluster.virtual & ~np.isnan(self._max_utilization)
        for name, limit in strategy_arguments.thresholds.items():
            is_under_thresholds = is_under_thresholds & ~(utilization[name] > limit)
        if self._state.underutilized_nodes is None:
            self._state.underutilized_nodes = [
                cluster.nodes.names[node] for node in np.flatnonzero(is_under_thresholds)
            ]
        self._underutilized = cluster.nodes.mask_names(self._state.underutilized_nodes)
        self._has_destinations = bool((cluster.destinations & ~self._underutilized).any())
        self._is_active = self._has_destinations and int(self._underutilized.sum()) > strategy_arguments.number_of_nodes

    def selects_pod(self, pod: Pod) -> bool:
        strategy_arguments = self.arguments
        if strategy_arguments.eviction_modes and strategy_arguments.thresholds.keys().isdisjoint(
            pod.pod_class.resources.requests
        ):
            return False
        return super().selects_pod(pod) and strategy_arguments.evictable_namespaces.includes_name(pod.namespace)

    def get_findings(self) -> list[str]:
        node_count = int(self._underutilized.sum())
        thresholds = format_percentages(self.arguments.thresholds)
        finding = f"{pluralize(node_count, 'node')} at or under the thresholds ({thresholds})"
        if self._is_active:
            return [finding]
        if node_count and not self._has_destinations:
            return [f"{finding}, and none over them to take their pods; lower `thresholds`"]
        return [f"{finding}; the strategy requires {self.arguments.number_of_nodes + 1}: raise `thresholds`"]

    def find_problems(self, handle: PlannerHandle) -> Problems:
        cluster = self.cluster
        # Overloaded nodes take precedence, and their pods may need the capacity that this strategy would use.
        if not self._is_active or any(
            active_move.move.strategy_index != self.index for active_move in cluster.record.iter_active_moves()
        ):
            return
        underutilized_nodes = np.flatnonzero(self._underutilized).tolist()
        nodes = [
            node
            for node in underutilized_nodes
            if cluster.record.arrived_uids.isdisjoint(cluster.placement.pods_by_node[node])
        ]
        queued_candidates: list[Candidate] = []
        for node in sorted(nodes, key=self._get_order_key):
            if len(queued_candidates) > MAX_QUEUED_PODS and not self._is_started(node):
                return
            while candidates := self._list_candidates(node):
                # Capacity is reserved for the remaining pods of the nodes that are already started.
                problem = Problem(
                    node, candidates, required_moves=[] if self._is_started(node) else queued_candidates + candidates
                )
                decision = yield problem
                if decision is not Decision.GRANTED:
                    queued_candidates += candidates if decision is Decision.WAITING else []
                    break

    def _get_order_key(self, node: int) -> tuple[bool, float, float]:
        """Returns a key that sorts the started nodes first, then by descending value per move, then by utilization."""
        value_per_move = 0.0
        if self._node_values is not None:
            value_per_move = self._node_values[node] / max(len(list_pods_to_move(self.cluster, node)), 1)
        return not self._is_started(node), -value_per_move, self._max_utilization[node]

    def _is_started(self, node: int) -> bool:
        return self.cluster.record.by_strategy[self.index][self.cluster.nodes.names[node]] > 0

    def _list_candidates(self, node: int) -> list[Candidate]:
        name, utilization = self.cluster.nodes.names[node], self._max_utilization[node]
        reason = f"{name} is at most {utilization:.0f}% requested, and can be emptied"
        return [Candidate(pod, reason) for pod in list_pods_to_move(self.cluster, node) if self.selects_pod(pod)]

    def get_node_constraints(self, proposal: ProposedMove) -> Iterator[NodeConstraint]:
        if not self._is_active:
            return
        yield NodeConstraint(~self._underutilized, _NO_CAPACITY_OVER_THRESHOLDS if proposal.strategy is self else None)
        if proposal.strategy is not self:
            # The fallback is a node that the pod raises over the thresholds, so that no later pass empties it.
            yield NodeConstraint(~self._under_thresholds.filter_fitting_nodes(proposal.pod, proposal.pod_class))

    def get_removable_nodes(self) -> Mask:
        return find_removable_nodes(self.cluster)

    def get_utilization_series(self) -> list[UtilizationSeries]:
        size = self.cluster.nodes.size
        return [
            UtilizationSeries(name, "requested", self._usage_source.get_utilization(name), idle=np.full(size, limit))
            for name, limit in self.arguments.thresholds.items()
        ]
