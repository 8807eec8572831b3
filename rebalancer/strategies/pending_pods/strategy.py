"""Frees capacity for a pod that is Pending only because the free capacity is fragmented."""

from collections import Counter
from collections.abc import Generator, Iterator
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from rebalancer.cluster.pod import Pod, PodClass
from rebalancer.holds import Hold, HoldReason
from rebalancer.policy import arguments
from rebalancer.report.text import pluralize
from rebalancer.scheduler.arrays import FloatArray
from rebalancer.strategies.capacity.matrix import CapacityMatrix
from rebalancer.strategies.capacity.reservations import Reservation, mask_reserved_nodes
from rebalancer.strategies.capacity.shortfall import explain_pending_pod, filter_ignoring_resources
from rebalancer.strategies.capacity.usage_sources import UsageSource
from rebalancer.strategies.framework.base import (
    DestinationFilter,
    NodeConstraint,
    ProposedMove,
    Strategy,
    StrategyContext,
)
from rebalancer.strategies.framework.problems import Candidate, Decision, PlannerHandle, Problem, Problems
from rebalancer.strategies.framework.severity import PENDING_POD
from rebalancer.strategies.pending_pods.competition import PendingPodIndex
from rebalancer.strategies.pending_pods.move_sets import MAX_COMBINED_PODS, CandidateNode, MoveSet, iter_move_sets

_CAPACITY_IS_RESERVED = Hold(HoldReason.NO_CAPACITY, "the only node that it fits on is reserved for a Pending pod")
_MAX_CANDIDATE_NODES = 20
_MAX_LOST_RESERVATIONS = 3
_MAX_EXPLAINED_NODES = 5
"""The number of nodes that are simulated to determine whether maxMovesPerPod is the obstacle."""


@dataclass(slots=True)
class _ReservationState:
    reservations: dict[str, Reservation] = field(default_factory=dict)
    """The node on which capacity is being freed for each Pending pod, by UID. The whole node is reserved."""
    lost_counts: Counter[str] = field(default_factory=Counter)
    """For each Pending pod's UID, the number of its reserved nodes that were freed for nothing."""
    served_uids: set[str] = field(default_factory=set)
    """The UIDs of the pods that have had a reservation."""


class MakeRoomForPendingPods(Strategy[arguments.MakeRoomForPendingPods], DestinationFilter):
    """Finds the node where the fewest moves would let a Pending pod fit, and keeps other pods off it."""

    severity = PENDING_POD

    def __init__(self, strategy_arguments: arguments.MakeRoomForPendingPods, context: StrategyContext) -> None:
        super().__init__(strategy_arguments, context)
        self.packs_pods = bool(self.cluster.accelerators.names)
        state = context.get_state(_ReservationState)
        self._reservations, self._lost_counts, self._served_uids = (
            state.reservations,
            state.lost_counts,
            state.served_uids,
        )
        self._usage_source = UsageSource(self.cluster)
        self._unschedulable_classes: set[PodClass] = set()
        self._holds: dict[PodClass, Hold] = {}
        self._competitors: dict[PodClass, Pod] = {}
        """The smaller Pending pod that each pod class waits for."""
        self._has_active_moves = False
        """Whether moves were in progress when `find_problems` was last called."""

    def reevaluate_cluster(self) -> None:
        self._unschedulable_classes.clear()
        self._holds.clear()

    def overrides_duplicates(self, pod_class: PodClass) -> bool:
        return bool(self.cluster.accelerators.list_requested_names(pod_class))

    def get_findings(self) -> list[str]:
        if not (pending_pods := self.cluster.placement.pending):
            return ["no pod is Pending"]
        return [
            f"{pluralize(len(pending_pods), 'pod is', 'pods are')} Pending; capacity is freed for a pod that lacks only"
            f" resources, in at most {pluralize(self.arguments.max_moves_per_pod, 'move')} (maxMovesPerPod)"
        ]

    def estimate_move_count(self, handle: PlannerHandle) -> float:
        return len(self.cluster.placement.pending) * self.arguments.max_moves_per_pod

    def find_problems(self, handle: PlannerHandle) -> Problems:
        pending_pods = self.cluster.placement.pending
        for uid in self._reservations.keys() - pending_pods.keys():
            del self._reservations[uid]
        self._has_active_moves = any(self.cluster.record.iter_active_moves())
        self._competitors.clear()
        queue = [pod for pod in self.cluster.get_scheduling_queue() if not pod.status.nominated_node_name]
        index = PendingPodIndex(self.cluster, queue)
        # A pod with few eligible nodes starts first, while the pods on those nodes still have destinations. Its last
        # move comes after those for the other pods, which would otherwise take its node.
        constrained_pods = [pod for pod in queue if index.is_constrained(pod)]
        constrained_uids = {pod.uid for pod in constrained_pods}
        for pod in sorted(queue, key=lambda pod: (-pod.pod_class.spec.priority, pod.uid not in constrained_uids)):
            is_skipped = pod.pod_class in self._unschedulable_classes or pod.pod_class in self._competitors
            if pod.uid in self._reservations or not (is_skipped or self._has_lost_too_often(pod)):
                yield from self._free_capacity_for_pod(pod, index, handle, pod.uid in constrained_uids)
                if pod.uid not in self._reservations and pod.pod_class not in self._competitors:
                    self._unschedulable_classes.add(pod.pod_class)
        for pod in constrained_pods:
            if pod.uid in self._reservations:
                yield from self._finish_constrained_pod(pod, index, handle)
        for pod in sorted(pending_pods.values(), key=lambda pod: pod.key):
            if not (pod.uid in self._reservations or pod.status.nominated_node_name):
                yield Problem(pod.uid, [], held=[(pod, self._explain_pod(pod, handle))])

    def _has_lost_too_often(self, pod: Pod) -> bool:
        return self._lost_counts[pod.uid] >= _MAX_LOST_RESERVATIONS

    def _finish_constrained_pod(self, pod: Pod, index: PendingPodIndex, handle: PlannerHandle) -> Problems:
        node = self.cluster.nodes.index.get(self._reservations[pod.uid].node)
        others = (reservation.pod for reservation in self._reservations.values())
        if competitor := next((other for other in others if index.can_displace(other, pod, node)), None):
            detail = f"it is Pending until {competitor.key}, which would take its node, is scheduled; run again"
            yield Problem((pod.uid, "last move"), [], held=[(pod, Hold(HoldReason.NO_CAPACITY, detail))])
        else:
            yield from self._free_capacity_for_pod(pod, index, handle, defers_last_move=False)

    def _free_capacity_for_pod(
        self, pending_pod: Pod, index: PendingPodIndex, handle: PlannerHandle, defers_last_move: bool
    ) -> Problems:
        nodes, uid, deficits = self.cluster.nodes, pending_pod.uid, self._compute_deficits(pending_pod)
        reservation = self._reservations.get(uid)
        if reservation and (node := nodes.index.get(reservation.node)) is not None:
            if all(amounts[node] <= 0 for amounts in deficits.values()):
                return
            candidate_nodes = [CandidateNode(node, self.arguments.max_moves_per_pod)]
            if move_set := next(self._iter_move_sets(pending_pod, deficits, candidate_nodes, handle), None):
                yield from self._iter_move_problems(pending_pod, move_set, defers_last_move)
                return
            if self._has_active_moves:  # They may cause transient holds.
                return
            # If another Pending pod took this node instead of its own, the two have only exchanged nodes.
            self._lost_counts[uid] += self._served_uids.isdisjoint(self.cluster.placement.pods_by_node[node])
        self._reservations.pop(uid, None)
        if self._has_lost_too_often(pending_pod):
            return
        candidate_nodes = self._list_uncontested_nodes(pending_pod, deficits, index)
        for move_set in self._iter_move_sets(pending_pod, deficits, candidate_nodes, handle):
            self._reservations[uid] = Reservation(pending_pod, pending_pod.pod_class, nodes.names[move_set.node])
            if (yield from self._iter_move_problems(pending_pod, move_set, defers_last_move)):
                self._served_uids.add(uid)
                self._competitors.pop(pending_pod.pod_class, None)
                return
            del self._reservations[uid]

    def _iter_move_problems(
        self, pending_pod: Pod, move_set: MoveSet, defers_last_move: bool
    ) -> Generator[Problem, Decision, bool]:
        """Yields a problem for each pod of `move_set`. Returns False if the first is held."""
        candidates = self._build_candidates(pending_pod, move_set.pods, move_set.node)
        for position, candidate in enumerate(candidates[:-1] if defers_last_move else candidates):
            decision = yield Problem(
                (pending_pod.uid, candidate.pod.uid),
                [candidate],
                nodes=[move_set.node],
                required_moves=() if move_set.is_verified else candidates[position:],
                count_moves=partial(len, candidates[position:]),
            )
            if decision is not Decision.GRANTED:
                return position > 0 or decision is Decision.WAITING
        return True

    def _iter_move_sets(
        self, pending_pod: Pod, deficits: dict[str, FloatArray], nodes: list[CandidateNode], handle: PlannerHandle
    ) -> Iterator[MoveSet]:
        def can_move_all(pods: tuple[Pod, ...], node: int) -> bool:
            if any(isinstance(handle.precheck_pod(pod), Hold) for pod in pods):
                return False
            results = handle.simulate_moves(self._build_candidates(pending_pod, pods, node))
            return not any(isinstance(result, Hold) for result in results)

        return iter_move_sets(self.cluster.placement, deficits, nodes, can_move_all, handle.find_hold)

    def _build_candidates(self, pending_pod: Pod, pods: tuple[Pod, ...], node: int) -> list[Candidate]:
        reason = f"it frees capacity on {self.cluster.nodes.names[node]} for the Pending pod {pending_pod.key}"
        return [Candidate(pod, reason, pending_pod_key=pending_pod.key) for pod in pods]

    def _list_uncontested_nodes(
        self, pending_pod: Pod, deficits: dict[str, FloatArray], index: PendingPodIndex
    ) -> list[CandidateNode]:
        """Returns the candidate nodes for `pending_pod`, limited to the moves after which no smaller pod would win."""
        # Nodes with accelerators are scarce, so those that larger Pending pods could use are tried last.
        uses_accelerators = self.cluster.accelerators.list_requested_names(pending_pod.pod_class)
        ranks = index.count_larger_pods(pending_pod) if uses_accelerators else self.cluster.nodes.create_zeros()
        nodes, candidates = self._list_candidate_nodes(pending_pod, deficits, ranks), []
        competitors = index.find_competitors(pending_pod, nodes)
        for node in nodes:
            max_moves = self.arguments.max_moves_per_pod
            if competitor := competitors.get(node):
                self._competitors.setdefault(pending_pod.pod_class, competitor.pod)
                max_moves = 0 if competitor.is_ahead else 1
            if max_moves:
                candidates.append(CandidateNode(node, max_moves, int(ranks[node])))
        return candidates

    def _list_candidate_nodes(self, pending_pod: Pod, deficits: dict[str, FloatArray], ranks: FloatArray) -> list[int]:
        """Returns nodes that reject `pending_pod` only for insufficient resources: those with the lowest `deficits`,
        and those with the lowest `ranks`.
        """
        cluster, nodes = self.cluster, self.cluster.nodes
        eligible_nodes = cluster.destinations & ~mask_reserved_nodes(nodes, self._reservations.values())
        eligible_nodes &= cluster.compatibility.get_compatible_nodes(pending_pod.pod_class, include_unverified=True)
        eligible_nodes = filter_ignoring_resources(
            cluster.scheduler.simulate_scheduling(pending_pod.pod_class, pending_pod.uid), eligible_nodes
        )
        distances, requests = nodes.create_zeros(), pending_pod.pod_class.resources.requests
        for name, deficit in deficits.items():
            eligible_nodes = eligible_nodes & (nodes.allocatable[name] >= requests[name])
            distances += np.maximum(deficit, 0) / requests[name]
        node_indexes = np.flatnonzero(eligible_nodes)
        if (distances[node_indexes] == 0).any():  # The pod will fit once the terminating pods are deleted.
            return []
        by_deficit = node_indexes[np.argsort(distances[node_indexes], kind="stable")]
        by_rank = by_deficit[np.argsort(ranks[by_deficit], kind="stable")]
        return list(dict.fromkeys(by_deficit[:_MAX_CANDIDATE_NODES].tolist() + by_rank[:_MAX_CANDIDATE_NODES].tolist()))

    def _compute_deficits(self, pending_pod: Pod) -> dict[str, FloatArray]:
        """Returns, for each resource that `pending_pod` requests, the amount that each node lacks."""
        capacity = CapacityMatrix.from_allocatable(self._usage_source, pending_pod.pod_class.resources.requests)
        return capacity.group_by_resource(capacity.compute_deficits(pending_pod, pending_pod.pod_class))

    def _explain_pod(self, pod: Pod, handle: PlannerHandle) -> Hold:
        """Returns the hold of the Pending `pod`, for which no capacity is being freed."""
        if self._has_lost_too_often(pod):
            detail = f"it is Pending, and other pods took the capacity freed for it {_MAX_LOST_RESERVATIONS} times"
            return Hold(HoldReason.NO_CAPACITY, f"{detail}; give it a higher PriorityClass, or add capacity")
        if competitor := self._competitors.get(pod.pod_class):
            detail = f"it is Pending, and the smaller Pending pod {competitor.key} would take any capacity freed for it"
            return Hold(HoldReason.NO_CAPACITY, f"{detail}; see that pod's hold, or add capacity")
        if pod.pod_class not in self._holds:
            hold = explain_pending_pod(self.cluster, pod)
            if hold.code is HoldReason.NO_CAPACITY:
                formatted_limit = pluralize(self.arguments.max_moves_per_pod, "move")
                detail = f"{hold.detail}, as {formatted_limit} (maxMovesPerPod) can't free enough on any node"
                hold = hold._replace(detail=self._describe_move_limit(pod, handle) or detail)
            self._holds[pod.pod_class] = hold
        return self._holds[pod.pod_class]

    def _describe_move_limit(self, pending_pod: Pod, handle: PlannerHandle) -> str | None:
        """Returns the advice to raise maxMovesPerPod, if a simulation shows that `pending_pod` would then fit."""
        cluster, deficits, limit = self.cluster, self._compute_deficits(pending_pod), self.arguments.max_moves_per_pod
        nodes = self._list_candidate_nodes(pending_pod, deficits, cluster.nodes.create_zeros())[:_MAX_EXPLAINED_NODES]
        candidate_nodes = [CandidateNode(node, MAX_COMBINED_PODS) for node in nodes]
        for pods, node, is_verified in self._iter_move_sets(pending_pod, deficits, candidate_nodes, handle):
            if is_verified and len(pods) > limit:
                return (
                    f"it is Pending, and freeing {cluster.nodes.names[node]} for it takes {len(pods)} moves;"
                    f" raise maxMovesPerPod from {limit} to {len(pods)}"
                )
        return None

    def get_node_constraints(self, proposal: ProposedMove) -> Iterator[NodeConstraint]:
        if self._reservations:
            yield NodeConstraint(
                ~mask_reserved_nodes(self.cluster.nodes, self._reservations.values()), _CAPACITY_IS_RESERVED
            )
