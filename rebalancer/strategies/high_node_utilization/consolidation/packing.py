"""The consolidation as planned so far, and the constraints that it puts on the destination of every move."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from rebalancer.cluster.pod import Pod, PodClass
from rebalancer.holds import Hold, HoldReason, Setting
from rebalancer.moves.move import Move
from rebalancer.report.text import pluralize
from rebalancer.scheduler.arrays import FloatArray, Mask
from rebalancer.strategies.capacity.reservations import (
    Reservation,
    ReservationIndex,
)
from rebalancer.strategies.capacity.shortfall import describe_smallest_deficit
from rebalancer.strategies.framework.base import NodeConstraint, ProposedMove
from rebalancer.strategies.framework.cluster_state import ClusterState
from rebalancer.strategies.framework.peers import Peers
from rebalancer.strategies.high_node_utilization.consolidation.capacity import CeilingCapacity
from rebalancer.strategies.high_node_utilization.consolidation.pass_state import ConsolidationState
from rebalancer.strategies.high_node_utilization.consolidation.search_input import Occupancy
from rebalancer.strategies.high_node_utilization.consolidation.topology import TopologyConstraints
from rebalancer.strategies.high_node_utilization.scale_down import is_node_empty

_ONLY_CLOSED_NODES_FIT = Hold(
    HoldReason.NO_CAPACITY,
    "the only other nodes that it fits on are empty or being emptied, so that they can be removed",
)
_WOULD_LOSE_ZONE_SPREAD = Hold(
    HoldReason.NO_CAPACITY,
    "moving it to any remaining node would reduce its workload's zone spread; add capacity in its zone",
)
_WOULD_COLOCATE = Hold(
    HoldReason.NO_BETTER_NODE,
    "all of its workload's replicas would be on one node, which RemoveDuplicates would undo; keep its node",
)
_STEERING_LIMIT_IS_NEAR = Hold(
    HoldReason.BAD_PLACEMENT,
    "the scheduler would not choose a node that helps, and steering could exceed moves.maxSteeredNodes"
    " before its node is empty",
    (Setting.MAX_STEERED_NODES,),
)


class PackingPlan:
    """The closed nodes and the reservations of a `ConsolidationState`, by node index, and the resulting constraints."""

    def __init__(self, cluster: ClusterState, peers: Peers, ceiling: float, state: ConsolidationState) -> None:
        self._cluster, self._peers, self._ceiling, self._state = cluster, peers, ceiling, state
        self.topology = TopologyConstraints(cluster, peers)
        self.set_closed_nodes(cluster.nodes.mask_names(state.closed_nodes))
        self._index_capacity()

    def _index_capacity(self) -> None:
        cluster, state = self._cluster, self._state
        self.capacity = CeilingCapacity(cluster, self._peers, self._ceiling, state.usage_baseline)
        self._predicted = ReservationIndex(cluster, self.capacity, state.predicted)
        self.tentative = ReservationIndex(cluster, self.capacity, state.tentative)

    def reset_capacity(self) -> None:
        """Clears the reservations and recomputes `capacity`, since another strategy's targets may have changed."""
        self._state.predicted, self._state.tentative = {}, {}
        self._index_capacity()

    def set_closed_nodes(self, closed: Mask) -> None:
        self.closed = closed.copy()
        self._state.closed_nodes = {self._cluster.nodes.names[node] for node in np.flatnonzero(closed).tolist()}

    def set_node_closed(self, name: str, is_closed: bool) -> None:
        if (node := self._cluster.nodes.index.get(name)) is not None:
            self.closed[node] = is_closed
            (self._state.closed_nodes.add if is_closed else self._state.closed_nodes.discard)(name)

    def reserve_capacity(self, moves: list[Move]) -> None:
        """Replaces the predicted reservations by the destinations of `moves`."""
        self._state.predicted = {
            move.pod.uid: Reservation(move.pod, move.placement_plan.pod_class, move.destination)
            for move in moves
            if move.placement_plan
        }
        self._predicted = ReservationIndex(self._cluster, self.capacity, self._state.predicted)

    def reopen_node(self, name: str, pods: list[Pod]) -> None:
        """Makes the node `name` a destination again, and cancels the reservations of its remaining `pods`."""
        self.set_node_closed(name, False)
        for pod in pods:
            self._predicted.cancel_reservation(pod.uid)
            self.tentative.cancel_reservation(pod.uid)

    def iter_own_move_constraints(self, proposal: ProposedMove) -> Iterator[NodeConstraint]:
        pod, pod_class, source, topology = proposal.pod, proposal.pod_class, proposal.source, self.topology
        yield NodeConstraint(~self.closed, _ONLY_CLOSED_NODES_FIT)
        deficits = self.capacity.compute_deficits(pod, pod_class)
        yield NodeConstraint(_filter_fitting_nodes(deficits), partial(self._build_ceiling_hold, deficits))
        spread_preserving_nodes = None if source is None else topology.find_spread_preserving_nodes(pod, source)
        if spread_preserving_nodes is not None:
            yield NodeConstraint(spread_preserving_nodes, _WOULD_LOSE_ZONE_SPREAD, is_persistent=False)
        if (
            topology.should_spread_replicas(pod)
            and len(replica_nodes := self._cluster.placement.get_replica_counts(pod_class).by_node) == 1
        ):
            yield NodeConstraint(~self._cluster.nodes.mask_indexes(replica_nodes), _WOULD_COLOCATE, is_persistent=False)
        yield from self._iter_reservation_constraints(pod, pod_class, deficits)
        if source is not None and spread_preserving_nodes is not None and topology.is_cluster_small:
            yield NodeConstraint(topology.get_zone_nodes(source))
        if self._state.deferred_nodes:
            yield NodeConstraint(~self._cluster.nodes.mask_names(self._state.deferred_nodes))

    def iter_other_move_constraints(self, proposal: ProposedMove) -> Iterator[NodeConstraint]:
        """Yields the constraints on `proposal`, which is another strategy's move.

        A move that only spreads replicas must not undo the consolidation, but a move for a more severe problem may.
        """
        strategy, source = proposal.strategy, proposal.source
        if strategy.spreads_replicas:
            is_required = not self._is_on_one_node(proposal.pod, proposal.pod_class)
        else:
            # A pod whose source node is still feasible moves only for a preference, and consolidation could move it
            # back.
            may_stay = source is not None and bool(proposal.acceptable[source])
            is_required = may_stay and strategy.checks_individual_pods and not strategy.replaces_pods
        deficits = self.capacity.compute_deficits(proposal.pod, proposal.pod_class)
        yield NodeConstraint(~self.closed, _ONLY_CLOSED_NODES_FIT if is_required else None)
        yield NodeConstraint(
            _filter_fitting_nodes(deficits), partial(self._build_ceiling_hold, deficits) if is_required else None
        )

    def _iter_reservation_constraints(
        self, pod: Pod, pod_class: PodClass, deficits: FloatArray
    ) -> Iterator[NodeConstraint]:
        """Yields preferences for the nodes where `pod` would not use capacity that is reserved for another pod."""
        is_exclusive = self.topology.get_max_replicas_per_node(pod, pod_class) < np.inf
        for reservations in (self._predicted, self.tentative):
            if reservations:
                yield NodeConstraint(_filter_fitting_nodes(deficits + reservations.get_reserved_for_others(pod)))
                if is_exclusive:
                    yield NodeConstraint(~reservations.mask_sibling_nodes(pod))

    def get_remaining_pod_counts(self, pod: Pod, pod_class: PodClass) -> FloatArray | None:
        """Returns how many more pods of `pod_class` fit on each node, with 0 for closed nodes.

        Returns None if all the replicas are on the node of `pod`.
        """
        if self._is_on_one_node(pod, pod_class):
            return None
        return np.where(self.closed, 0, self.capacity.count_fitting_pods(pod, pod_class))

    def _is_on_one_node(self, pod: Pod, pod_class: PodClass) -> bool:
        return self._cluster.placement.get_replica_counts(pod_class).by_node.keys() <= {
            self._cluster.get_node_index(pod)
        }

    def _build_ceiling_hold(self, deficits: FloatArray, among: Mask) -> Hold:
        smallest_deficit = describe_smallest_deficit(
            self._cluster.nodes, among, self.capacity.group_by_resource(deficits)
        )
        return Hold(
            HoldReason.NO_CAPACITY,
            f"every remaining node would go over {self.capacity.display_name}; {smallest_deficit}",
        )

    def check_steering_limit(self, move: Move, started_nodes: set[str]) -> Hold | None:
        """Returns a hold if `started_nodes` and the nodes that `move` taints come close to moves.maxSteeredNodes.

        More nodes will need a taint once their old pods have terminated.
        """
        max_steered_nodes = self._cluster.policy.moves.get_steering_limit(is_packing=True)
        if (
            self.topology.is_cluster_small
            or self._cluster.is_most_allocated
            or not (move.placement_plan and move.placement_plan.steered)
        ):
            return None
        return (
            _STEERING_LIMIT_IS_NEAR
            if len(started_nodes.union(move.placement_plan.steered)) > max_steered_nodes - max_steered_nodes // 10
            else None
        )

    def add_placement_advice(self, hold: Hold, pod: Pod, eligible_nodes: Mask) -> Hold:
        """Returns `hold`, with the cause added if it is `bad-landing` because the scheduler prefers many empty or many
        full `eligible_nodes`.
        """
        cluster, max_steered_nodes = self._cluster, self._cluster.policy.moves.get_steering_limit(is_packing=True)
        if hold.code is not HoldReason.BAD_PLACEMENT:
            return hold
        if cluster.is_most_allocated:
            full_count = np.count_nonzero(eligible_nodes & ~self.capacity.filter_fitting_nodes(pod, pod.pod_class))
            cause = "it prefers the fullest nodes, and many are at the ceiling, so raise `ceiling`"
            return hold.append_advice(cause) if 2 * full_count > max_steered_nodes and self._ceiling < 100 else hold
        empty_nodes = [
            node for node in np.flatnonzero(self.closed & eligible_nodes).tolist() if is_node_empty(cluster, node)
        ]
        if not empty_nodes or 2 * len(empty_nodes) < max_steered_nodes:
            return hold
        return hold.append_advice(
            f"it prefers the {pluralize(len(empty_nodes), 'empty node')}, so remove the empty nodes first"
        )

    def list_underutilized_nodes(self, occupancy: Occupancy) -> list[int]:
        """Returns the candidates of `occupancy` whose pods fit in the other nodes' total free capacity, or that are at
        most half full.
        """
        is_open = self._cluster.destinations & ~self.closed
        free_capacity = np.maximum(self.capacity.get_free_capacity(), 0) * is_open
        would_fit = (occupancy.demand + free_capacity <= free_capacity.sum(axis=1, keepdims=True)).all(axis=0)
        is_half_empty = (2 * occupancy.demand <= [max_usage for _, _, max_usage in self.capacity.limits]).all(axis=0)
        has_destinations = np.count_nonzero(is_open) > is_open
        is_underutilized = has_destinations & (would_fit | is_half_empty)
        return [node for node in occupancy.candidates if is_underutilized[node]]


def _filter_fitting_nodes(deficits: FloatArray) -> Mask:
    fits: Mask = deficits.max(axis=0) <= 0
    return fits
