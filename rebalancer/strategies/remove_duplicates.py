"""Spreads the replicas of a workload until no node has more than its fair share."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator

import numpy as np

from rebalancer.cluster.pod import Pod, PodClass
from rebalancer.cluster.workloads import Workload
from rebalancer.holds import Hold, HoldReason, Setting
from rebalancer.policy import arguments
from rebalancer.report.text import pluralize
from rebalancer.scheduler.arrays import FloatArray, Indexes
from rebalancer.strategies.framework import severity
from rebalancer.strategies.framework.base import (
    DestinationFilter,
    NodeConstraint,
    ProposedMove,
    Strategy,
    StrategyContext,
    get_eviction_order_key,
    is_node_bound,
)
from rebalancer.strategies.framework.peers import CandidateSharer, Peers
from rebalancer.strategies.framework.problems import Candidate, Decision, PlannerHandle, Problem, ProblemGroup, Problems
from rebalancer.strategies.framework.start_order import StartOrder, estimate_duration, interleave_fast_items

_MIN_NODES_PER_REPLICA = 10
_NO_NODE_UNDER_FAIR_SHARE = Hold(
    HoldReason.NO_BETTER_NODE, "every node that it fits on already has its fair share of the workload's replicas"
)
_WOULD_COLOCATE = Hold(
    HoldReason.NO_BETTER_NODE,
    "every node that it fits on has at least as many of its workload's replicas as its own node,"
    " so a move would colocate them; add a node",
)


def _count_duplicates(workload: Workload) -> int:
    """Returns the number of pods of `workload` that would have to move for no two to share a node."""
    placed = [pod.node for pod in workload.pods.values() if pod.node]
    return len(placed) - len(set(placed))


class RemoveDuplicates(Strategy[arguments.RemoveDuplicates], DestinationFilter, CandidateSharer):
    """Selects the replicas on any node that has more than its fair share of a workload."""

    spreads_replicas = True
    separates_replicas = True

    def __init__(self, strategy_arguments: arguments.RemoveDuplicates, context: StrategyContext) -> None:
        super().__init__(strategy_arguments, context)
        self._stored_order = context.get_state(StartOrder)
        self._cached_workloads: list[Workload] | None = None
        self._severities: dict[Workload, float] | None = None
        """Each workload's severity when it was last computed. Another strategy's move can only have reduced it."""

    def selects_pod(self, pod: Pod) -> bool:
        excluded = is_node_bound(pod) or self.has_owner_kind(pod, self.arguments.exclude_owner_kinds)
        return bool(pod.pod_class.owner) and not excluded and super().selects_pod(pod)

    @property
    def _colocated_workloads(self) -> list[Workload]:
        """The workloads that have two pods on one node."""
        if self._cached_workloads is None:
            self._cached_workloads = self._find_colocated_workloads()
        return self._cached_workloads

    def _find_colocated_workloads(self) -> list[Workload]:
        workloads = []
        for workload in self.cluster.workloads.list_workloads():
            # A resolved workload keeps its index until `find_problems` drops it, since that affects the interleaving.
            if workload.key in self._stored_order.indexes or (
                _count_duplicates(workload) and self.selects_pod(next(iter(workload.pods.values())))
            ):
                workloads.append(workload)
        workloads.sort(key=lambda workload: (-estimate_duration(workload, _count_duplicates(workload)), workload.key))
        by_key = {workload.key: workload for workload in workloads}
        return [by_key[key] for key in self._stored_order.sort_keys(list(by_key))]

    def reevaluate_cluster(self) -> None:
        self._cached_workloads = self._severities = None
        self._stored_order.indexes.clear()

    def _find_nodes_over_share(self, workload: Workload, peers: Peers) -> tuple[FloatArray, int, Indexes] | None:
        """Returns the replica count of each node, the fair share, and the nodes that exceed it.

        None if no node does.
        """
        pod = next(iter(workload.pods.values()), None)
        if pod is None:
            return None
        replicas = self.cluster.placement.get_replica_counts(pod.pod_class)
        if replicas.total == len(replicas.by_node):
            return None
        counts = replicas.to_array()
        share = self._compute_fair_share(pod, pod.pod_class, counts, replicas.total, peers)
        if share == replicas.total and (self.avoids_spot_nodes or self.preserves_gpu_nodes):
            # If only spot nodes or empty GPU nodes have capacity, the pods are selected, so that a hold says so.
            share = self._compute_fair_share(pod, pod.pod_class, counts, replicas.total, peers, is_restricted=False)
        nodes_over_share = ((counts > share) & self.cluster.sources).nonzero()[0]
        return (counts, share, nodes_over_share) if len(nodes_over_share) else None

    def _compute_fair_share(
        self, pod: Pod, pod_class: PodClass, counts: FloatArray, total: int, peers: Peers, is_restricted: bool = True
    ) -> int:
        """Returns the lowest replica count per node at which `total` replicas fit in the nodes' free capacity."""
        remaining_counts = peers.count_fitting_pods(pod, pod_class, self.get_eligible_nodes(pod_class, is_restricted))
        if np.count_nonzero(remaining_counts >= 1) >= total:
            return 1
        capacity = counts + np.floor(np.maximum(remaining_counts, 0))
        return bisect_left(range(total), total, key=lambda share: np.minimum(capacity, share).sum())

    def get_findings(self) -> list[str]:
        if not self._colocated_workloads:
            return ["no workload has two replicas on one node"]
        return [
            f"{pluralize(len(self._colocated_workloads), 'workload')} with several replicas on one node;"
            " only those beyond a fair share of the nodes that they fit on move"
        ]

    def find_problems(self, handle: PlannerHandle) -> Problems:
        balanced = []
        for workload in interleave_fast_items(self._colocated_workloads, self.cluster.record):
            while problem := self._build_problem(workload, handle.peers):
                decision = yield problem
                if decision is not Decision.GRANTED:
                    break
            else:
                balanced.append(workload)
        # Capacity that is freed later can lower a share, so only the workloads with no colocated pods are dropped.
        resolved = {workload for workload in balanced if not _count_duplicates(workload)}
        self._cached_workloads = [workload for workload in self._colocated_workloads if workload not in resolved]
        self._stored_order.replace_keys([workload.key for workload in self._cached_workloads])

    def rank_problems(self, handle: PlannerHandle) -> Iterator[ProblemGroup]:
        if self._severities is None:
            self._severities = {workload: self._compute_severity(workload) for workload in self._colocated_workloads}
        severities = self._severities

        def refresh_severity(workload: Workload) -> float:
            severities[workload] = self._compute_severity(workload)
            return severities[workload]

        return severity.order_by_severity(
            [(workload_severity, workload) for workload, workload_severity in severities.items()],
            refresh_severity,
            lambda workload: self._build_problem(workload, handle.peers),
        )

    def _compute_severity(self, workload: Workload) -> float:
        pod = next(iter(workload.pods.values()), None)
        counts = self.cluster.placement.get_replica_counts(pod.pod_class).by_node.values() if pod else ()
        return severity.rate_skew(max(counts), sum(counts)) if max(counts, default=0) > 1 else 0

    def estimate_move_count(self, handle: PlannerHandle) -> float:
        return sum(map(_count_duplicates, self._colocated_workloads))

    def list_candidate_uids(self, node: int, peers: Peers) -> Iterator[str]:
        pods = self.cluster.placement.pods_by_node[node].values()
        class_counts = Counter([pod.pod_class for pod in pods])
        for pod_class in [pod_class for pod_class, count in class_counts.items() if count > 1]:
            class_pods = [pod for pod in pods if pod.pod_class is pod_class]
            if self.selects_pod(class_pods[0]) and self._exceeds_fair_share(
                self.cluster.workloads.get_workload(class_pods[0]), node, peers
            ):
                yield from (pod.uid for pod in class_pods)

    def _exceeds_fair_share(self, workload: Workload, node: int, peers: Peers) -> bool:
        # With this many nodes the fair share is almost certainly 1, and computing it takes a scan of all nodes.
        if len(workload.pods) * _MIN_NODES_PER_REPLICA < self.cluster.nodes.size:
            return True
        excess = self._find_nodes_over_share(workload, peers)
        return excess is not None and node in excess[2]

    def _build_problem(self, workload: Workload, peers: Peers) -> Problem | None:
        if not (excess := self._find_nodes_over_share(workload, peers)):
            return None
        counts, share, nodes_over_share = excess
        candidates = self._iter_candidates(workload, counts, share, nodes_over_share, peers)
        return Problem(
            workload.key,
            candidates,
            nodes_over_share.tolist(),
            count_moves=lambda: int((counts[nodes_over_share] - share).sum()),
        )

    def _iter_candidates(
        self, workload: Workload, counts: FloatArray, share: int, nodes_over_share: Indexes, peers: Peers
    ) -> Iterator[Candidate]:
        cluster, hold = self.cluster, self._find_pending_pod_hold(next(iter(workload.pods.values())).pod_class)
        if len(nodes_over_share) > 1:
            # The most overloaded node comes first, so that the move reduces its utilization too.
            overloads = [peer.get_overload(nodes_over_share) for peer in peers.target_enforcers]
            nodes_over_share = nodes_over_share[
                np.lexsort((-counts[nodes_over_share], -sum(overloads, np.zeros(len(nodes_over_share)))))
            ]
        for node in nodes_over_share.tolist():
            name = cluster.nodes.names[node]
            reason = f"{name} has {counts[node]:.0f} of its {counts.sum():.0f} replicas; a fair share is {share}"
            pods = [workload.pods[uid] for uid in cluster.placement.pods_by_node[node].keys() & workload.pods.keys()]
            yield from (
                Candidate(pod, reason, rank=pod.uid, hold=hold) for pod in sorted(pods, key=get_eviction_order_key)
            )

    def _find_pending_pod_hold(self, pod_class: PodClass) -> Hold | None:
        """Returns a hold if spreading the pods of `pod_class` would fragment accelerators that a Pending pod needs."""
        if "gpuPods" in self.rules.allow or not (
            pending_pod := self.cluster.accelerators.find_fragmented_pod(pod_class)
        ):
            return None
        detail = f"spreading it would fragment the GPUs that the Pending pod {pending_pod.key} needs on one node"
        strategies = self.cluster.policy.list_enabled_strategies()
        if not any(isinstance(config, arguments.MakeRoomForPendingPods) for config, _ in strategies):
            detail += "; enable MakeRoomForPendingPods to free them"
        return Hold(HoldReason.GPU, detail, (Setting.GPU_PODS,))

    def get_node_constraints(self, proposal: ProposedMove) -> Iterator[NodeConstraint]:
        constraints = self._iter_spread_constraints(proposal)
        if proposal.strategy.overrides_duplicates(proposal.pod_class):
            return (NodeConstraint(constraint.nodes) for constraint in constraints)
        return constraints

    def _iter_spread_constraints(self, proposal: ProposedMove) -> Iterator[NodeConstraint]:
        if not self.selects_pod(proposal.pod):
            return
        replicas = self.cluster.placement.get_replica_counts(proposal.pod_class)
        if not replicas.total:
            return
        counts, total = replicas.to_array(), replicas.total + 1
        if np.count_nonzero(proposal.acceptable) >= total:
            yield NodeConstraint(
                counts == 0, _NO_NODE_UNDER_FAIR_SHARE if proposal.strategy is self else _WOULD_COLOCATE
            )
            return
        if proposal.source is not None and proposal.strategy is self:
            yield NodeConstraint(counts < counts[proposal.source], _NO_NODE_UNDER_FAIR_SHARE)
        elif proposal.source is not None and proposal.strategy.relieves_nodes:
            yield NodeConstraint(counts <= counts[proposal.source], _WOULD_COLOCATE, is_persistent=False)
        is_under_share = counts < self._compute_fair_share(
            proposal.pod, proposal.pod_class, counts, total, proposal.peers
        )
        # Colocating replicas creates no problem for this strategy if it would have no destination for one.
        if proposal.strategy is self or (is_under_share & proposal.acceptable).any():
            yield NodeConstraint(is_under_share, _NO_NODE_UNDER_FAIR_SHARE)
