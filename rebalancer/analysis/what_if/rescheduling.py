"""Simulates scheduling many pods that are Pending simultaneously, as after a zone failure."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from rebalancer.cluster.pod import Pod, PodClass
from rebalancer.cluster.well_known import HOSTNAME
from rebalancer.scheduler.arrays import FloatArray
from rebalancer.scheduler.filter_keys import POD_TOPOLOGY_SPREAD
from rebalancer.scheduler.model import SchedulingSimulation
from rebalancer.strategies.capacity.shortfall import filter_ignoring_resources
from rebalancer.strategies.framework.cluster_state import ClusterState

_BYTES_PER_MILLICORE = 4 * 2**20
# Capacity is not scarce for a pod that fits on this many nodes.
_SUFFICIENT_NODE_COUNT = 20


class ReschedulingResult(NamedTuple):
    """The node assignments for each scheduling order, and whether the deadline passed first."""

    assignments_by_order: list[dict[str, str]]
    """For each order that was simulated completely, the node name of each scheduled pod, by UID."""
    is_timed_out: bool


class _DeadlineExceededError(Exception):
    pass


def to_running_pod(node: str, pod: Pod) -> Pod:
    return replace(pod, node=node, ready_since=0)


def _get_pod_size(pod: Pod) -> float:
    return pod.pod_class.resources.scored_cpu + pod.pod_class.resources.scored_memory / _BYTES_PER_MILLICORE


_SORT_KEYS: tuple[Callable[[Pod], float], ...] = (
    lambda pod: pod.created_at,
    _get_pod_size,
    lambda pod: -_get_pod_size(pod),
)


class ReschedulingSimulator:
    """Simulates the scheduler for three orders of the pods, since the real order is not known.

    The orders are oldest first, smallest first and largest first.
    """

    def __init__(self, cluster: ClusterState, displaced: Iterable[Pod], deadline: float) -> None:
        """Initializes the simulator.

        `displaced` are Pending pods that `cluster` lacks. The simulation adds them to its placement, and may leave them
        there.
        """
        self._cluster, self._deadline = cluster, deadline
        self._pending = cluster.get_scheduling_queue()
        self._displaced = [pod for pod in displaced if cluster.is_predictable(pod)]
        self._is_sampled = cluster.scheduler.sample_size < cluster.nodes.size
        """Whether the scheduler scores only a sample of the nodes, so that it may not select the highest-scoring node.
        """
        self._is_capacity_scarce = False

    def simulate_orders(self) -> ReschedulingResult:
        placement, assignments_by_order = self._cluster.placement, list[dict[str, str]]()
        for sort_key in _SORT_KEYS:
            try:
                assignments_by_order.append(self._schedule_all_pods(sort_key))
            except _DeadlineExceededError:
                return ReschedulingResult(assignments_by_order, is_timed_out=True)
            # In a large cluster another order takes seconds, and gives no new information if no pod was short of
            # capacity.
            if self._is_sampled and not self._is_capacity_scarce:
                break
            for pod in self._displaced:
                placement.discard_pod(pod.uid)
            for pod in self._pending:
                placement.put_pod(pod)
        return ReschedulingResult(assignments_by_order, is_timed_out=False)

    def _schedule_all_pods(self, sort_key: Callable[[Pod], float]) -> dict[str, str]:
        queue = sorted(
            self._pending + self._displaced, key=lambda pod: (-pod.pod_class.spec.priority, sort_key(pod), pod.key)
        )
        assignments: dict[str, str] = {}
        # A pod may need another to be placed first, and the scheduler then tries it again.
        while placed := self._schedule_queue([pod for pod in queue if pod.uid not in assignments]):
            assignments |= placed
        return assignments

    def _schedule_queue(self, queue: list[Pod]) -> dict[str, str]:
        cluster, assignments, unschedulable_classes = self._cluster, {}, set[PodClass]()
        batches: defaultdict[PodClass | str, list[Pod]] = defaultdict(list)
        for pod in queue:
            batches[pod.pod_class if self._is_sampled and not pod.status.nominated_node_name else pod.uid].append(pod)
        for pods in batches.values():
            while pods and pods[0].pod_class not in unschedulable_classes:
                if not (nodes := self._select_nodes(pods)):
                    unschedulable_classes.add(pods[0].pod_class)
                for pod, node in zip(pods, nodes, strict=False):
                    assignments[pod.uid] = name = cluster.nodes.names[node]
                    cluster.placement.put_pod(to_running_pod(name, pod))
                del pods[: len(nodes)]
        return assignments

    def _select_nodes(self, replicas: list[Pod]) -> list[int]:
        """Returns the node index for the first of `replicas`, or indexes for several if one scheduling cycle is valid
        for all of them.
        """
        if time.monotonic() > self._deadline:
            raise _DeadlineExceededError
        simulation = self._cluster.scheduler.simulate_scheduling(replicas[0].pod_class, replicas[0].uid)
        feasible_count = len(simulation.candidates)
        if feasible_count < _SUFFICIENT_NODE_COUNT:
            self._is_capacity_scarce |= _has_capacity_rejection(simulation)
        if feasible_count < _SUFFICIENT_NODE_COUNT or not self._is_sampled or replicas[0].status.nominated_node_name:
            return list(map(int, simulation.score_nodes().get_best_nodes()[:1]))
        # Each replica is assigned one of the highest-scoring nodes, which is all that sampling guarantees.
        batch_size = (
            min(len(replicas), feasible_count // _SUFFICIENT_NODE_COUNT)
            if self._are_replicas_independent(simulation)
            else 1
        )
        negated_scores = -self._compute_total_scores(simulation)
        best = np.argpartition(negated_scores, batch_size)[:batch_size] if batch_size > 1 else [negated_scores.argmin()]
        return list(map(int, simulation.candidates[best]))

    def _compute_total_scores(self, simulation: SchedulingSimulation) -> FloatArray:
        """Returns the scores of the feasible nodes of `simulation`.

        Soft topology spread and image locality are omitted where possible: they are slow, and hardly affect free
        capacity.
        """
        cluster, pod_class = self._cluster, simulation.pod_class
        has_preferences = pod_class.spec.affinity.node_affinity.preferred or any(
            term.kind == "preferred" for term in cluster.placement.terms.iter_terms(pod_class, is_incoming=True)
        )
        if has_preferences or cluster.nodes.has_soft_taints:
            return simulation.score_nodes().totals[simulation.candidates]
        fit, balance = cluster.scheduler.resources.score_nodes(pod_class)
        return (fit if balance is None else fit + balance).take(simulation.candidates).astype(float)

    def _are_replicas_independent(self, simulation: SchedulingSimulation) -> bool:
        """Returns whether placing one replica of `simulation` leaves the feasibility of every other node unchanged for
        the next.
        """
        terms = self._cluster.placement.terms.iter_terms(simulation.pod_class, is_incoming=True)
        return (
            not simulation.pod_class.claim_names
            and POD_TOPOLOGY_SPREAD not in simulation.filters
            and all(
                term.kind == "preferred" or (term.kind, term.topology_key) == ("forbidden", HOSTNAME) for term in terms
            )
        )


def _has_capacity_rejection(simulation: SchedulingSimulation) -> bool:
    """Returns whether `simulation` rejects some node only for insufficient resources."""
    return bool(filter_ignoring_resources(simulation, ~simulation.feasible).any())
