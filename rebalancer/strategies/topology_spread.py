"""Reduces the skew of topology spread constraints to their maxSkew, by moving pods to the domains with the fewest."""

from collections.abc import Hashable, Iterator
from functools import partial

import numpy as np

from rebalancer.cluster.pod import PodClass
from rebalancer.cluster.selectors import from_labels, matches_selector
from rebalancer.holds import Hold, HoldReason
from rebalancer.policy import arguments
from rebalancer.report.text import pluralize
from rebalancer.scheduler.arrays import FloatArray, Mask
from rebalancer.scheduler.plugins.pod_topology_spread import TopologyCounts
from rebalancer.strategies.framework import severity
from rebalancer.strategies.framework.base import (
    DestinationFilter,
    NodeConstraint,
    ProposedMove,
    Strategy,
    StrategyContext,
    get_eviction_order_key,
)
from rebalancer.strategies.framework.problems import Candidate, Decision, PlannerHandle, Problem, ProblemGroup, Problems
from rebalancer.strategies.framework.soft_constraints import compute_skews_after_placement
from rebalancer.strategies.framework.start_order import StartOrder, estimate_duration, interleave_fast_items

_NO_CAPACITY_IN_EMPTIER_DOMAINS = Hold(
    HoldReason.NO_CAPACITY,
    "it fits on no node in the topology domains that have fewer matching pods; add capacity there",
)
_WOULD_SKEW = Hold(
    HoldReason.NO_BETTER_NODE, "on every node that it fits on, it would violate its topology spread constraint"
)
_CONSTRAINT_IS_MISSING = Hold(
    HoldReason.BAD_PLACEMENT,
    "it matches another pod's topology spread constraint, but its replacement would not be scheduled by that;"
    " add the constraint to its topologySpreadConstraints",
)
_NODE_IS_EXCLUDED = Hold(
    HoldReason.EXCLUDED,
    "it violates a topology spread constraint, but its node is not ready or does not match the policy's nodeSelector;"
    " repair the node, or change the nodeSelector",
)


def _find_skewed_domains(topology_counts: TopologyCounts, counts: FloatArray) -> Mask:
    return topology_counts.eligible_domains & (
        counts - topology_counts.get_global_minimum(counts) > topology_counts.constraint.max_skew
    )


def _estimate_required_moves(topology_counts: TopologyCounts) -> int:
    """Returns the approximate number of moves that would satisfy the constraint of `topology_counts`."""
    counts = topology_counts.count_by_domain()[topology_counts.eligible_domains]
    max_count = np.floor(counts.mean()) + topology_counts.constraint.max_skew if len(counts) else 0
    return max(1, int((counts - max_count).clip(0).sum()))


class RemovePodsViolatingTopologySpreadConstraint(
    Strategy[arguments.RemovePodsViolatingTopologySpreadConstraint], DestinationFilter
):
    """Selects the pods in domains whose count exceeds the minimum by more than maxSkew."""

    spreads_replicas = True

    def __init__(
        self, strategy_arguments: arguments.RemovePodsViolatingTopologySpreadConstraint, context: StrategyContext
    ) -> None:
        super().__init__(strategy_arguments, context)
        self._stored_order = context.get_state(StartOrder)
        self._cached_violations: dict[Hashable, tuple[PodClass, int]] | None = None
        self._start_order: list[Hashable] | None = None

    def _list_topology_counts(self, pod_class: PodClass) -> list[TopologyCounts]:
        spread = self.cluster.scheduler.spread
        all_counts = [
            counts for action in self.arguments.constraints for counts in spread.get_topology_counts(pod_class, action)
        ]
        return [counts for counts in all_counts if counts.selector]

    @property
    def _violations(self) -> dict[Hashable, tuple[PodClass, int]]:
        """Each violated constraint once, as a pod class that has it and its index among that class's constraints."""
        if self._cached_violations is None:
            self._cached_violations = self._find_violations()
        return self._cached_violations

    def _find_violations(self) -> dict[Hashable, tuple[PodClass, int]]:
        violations: dict[Hashable, tuple[PodClass, int]] = {}
        for workload in sorted(self.cluster.workloads.list_workloads(), key=lambda workload: workload.key):
            pod = next(iter(workload.pods.values()), None)
            if pod and pod.pod_class.spec.topology_spread_constraints and self.selects_pod(pod):
                spec = pod.pod_class.spec
                node_scope = (from_labels(spec.node_selector), spec.affinity.node_affinity, spec.tolerations)
                for index, counts in enumerate(self._list_topology_counts(pod.pod_class)):
                    if _find_skewed_domains(counts, counts.count_by_domain()).any():
                        key = (pod.namespace, counts.selector, counts.constraint.topology_key, node_scope)
                        violations.setdefault(key, (pod.pod_class, index))
        return violations

    def _estimate_seconds(self, key: Hashable) -> float:
        pod = next(iter(self.cluster.placement.pod_counts.get_pods(self._violations[key][0]).values()), None)
        if pod is None:
            return 0
        move_count = _estimate_required_moves(self._get_topology_counts(key))
        return estimate_duration(self.cluster.workloads.get_workload(pod), move_count)

    def reevaluate_cluster(self) -> None:
        self._cached_violations = self._start_order = None
        self._stored_order.indexes.clear()

    def get_findings(self) -> list[str]:
        count = pluralize(len(self._violations), "constraint") if self._violations else "no constraint"
        return [f"{count} over maxSkew, with whenUnsatisfiable {' or '.join(self.arguments.constraints)}"]

    def find_problems(self, handle: PlannerHandle) -> Problems:
        if self._start_order is None:
            keys = sorted(self._violations, key=self._estimate_seconds, reverse=True)
            self._stored_order.sort_keys(keys)
            # A resolved constraint keeps its index, since that affects the interleaving.
            self._start_order = list(self._stored_order.indexes)
        for key in interleave_fast_items(self._start_order, self.cluster.record):
            while key in self._violations and (problem := self._build_problem(key)):
                decision = yield problem
                if decision is not Decision.GRANTED:
                    break

    def rank_problems(self, handle: PlannerHandle) -> Iterator[ProblemGroup]:
        return severity.order_by_severity(
            [(self._compute_severity(key), key) for key in self._violations],
            self._compute_severity,
            self._build_problem,
        )

    def _get_topology_counts(self, key: Hashable) -> TopologyCounts:
        pod_class, index = self._violations[key]
        return self._list_topology_counts(pod_class)[index]

    def _compute_severity(self, key: Hashable) -> float:
        counts = self._get_topology_counts(key).count_by_domain()
        return severity.rate_skew(counts.max(), counts.sum())

    def estimate_move_count(self, handle: PlannerHandle) -> float:
        return sum(_estimate_required_moves(self._get_topology_counts(key)) for key in self._violations)

    def _build_problem(self, key: Hashable) -> Problem | None:
        topology_counts = self._get_topology_counts(key)
        counts, node_indexes = topology_counts.count_by_domain(), topology_counts.node_indexes
        is_source = (
            _find_skewed_domains(topology_counts, counts)[topology_counts.domains.codes[node_indexes]]
            & topology_counts.eligible[node_indexes]
        )
        if not is_source.any():
            del self._violations[key]
            return None
        candidates = self._iter_candidates(self._violations[key][0], topology_counts, counts, is_source)
        return Problem(
            key,
            candidates,
            node_indexes[is_source].tolist(),
            count_moves=partial(_estimate_required_moves, topology_counts),
        )

    def _iter_candidates(
        self, pod_class: PodClass, topology_counts: TopologyCounts, counts: FloatArray, is_source: Mask
    ) -> Iterator[Candidate]:
        constraint, codes = topology_counts.constraint, topology_counts.domains.codes
        min_count = topology_counts.get_global_minimum(counts)
        nodes = topology_counts.node_indexes[is_source]
        for node in nodes[np.lexsort((nodes, -topology_counts.pod_counts[is_source], -counts[codes[nodes]]))].tolist():
            domain = self.cluster.nodes.nodes[node].metadata.labels[constraint.topology_key]
            reason = (
                f"{constraint.topology_key}={domain} has {counts[codes[node]]:.0f} matching pods and"
                f" the global minimum is {min_count:.0f}; maxSkew is {constraint.max_skew}"
            )
            pods = [
                pod
                for pod in self.cluster.placement.pods_by_node[node].values()
                if pod.namespace == pod_class.namespace
                and matches_selector(topology_counts.selector, pod.pod_class.labels)
            ]
            for pod in sorted(pods, key=get_eviction_order_key):
                hold = None if constraint in pod.pod_class.spec.topology_spread_constraints else _CONSTRAINT_IS_MISSING
                yield Candidate(
                    pod,
                    reason,
                    pod.uid,
                    hold if self.cluster.sources[node] else _NODE_IS_EXCLUDED,
                    spread_constraint=constraint,
                )

    def get_node_constraints(self, proposal: ProposedMove) -> Iterator[NodeConstraint]:
        if not proposal.pod_class.spec.topology_spread_constraints or not self.selects_pod(proposal.pod):
            return
        for topology_counts in self._list_topology_counts(proposal.pod_class):
            if not matches_selector(topology_counts.selector, proposal.pod_class.labels):
                continue  # The pod does not count towards this constraint.
            counts, codes = topology_counts.count_by_domain(), topology_counts.domains.codes
            max_skew = topology_counts.constraint.max_skew
            min_count, is_eligible = topology_counts.get_global_minimum(counts), topology_counts.eligible_domains
            source = proposal.source
            if (
                proposal.strategy is self
                and source is not None
                and topology_counts.constraint == proposal.spread_constraint
            ):
                source_count = counts[codes[source]]
                # The emptiest domain may be unreachable, for example if its nodes are tainted. The other domains are
                # still balanced.
                emptier = (counts < source_count) & (
                    (counts + 1 - min_count <= max_skew) | (source_count + 1 - counts > max_skew)
                )
                yield NodeConstraint((emptier & is_eligible)[codes], _NO_CAPACITY_IN_EMPTIER_DOMAINS)
                yield NodeConstraint(counts[codes] <= counts[codes[proposal.acceptable]].min(initial=source_count))
            elif is_eligible.any():
                skews = compute_skews_after_placement(topology_counts, counts, is_eligible)
                previous_skew = (
                    skews[codes[source]]
                    if source is not None and topology_counts.eligible[source]
                    else skews[is_eligible].min()
                )
                yield NodeConstraint((is_eligible & (skews <= max(max_skew, previous_skew)))[codes], _WOULD_SKEW)
                # The domain must also not exceed a reachable one by so much that this strategy would move a pod again.
                min_reachable_count = counts[codes[proposal.acceptable]].min(initial=np.inf)
                yield NodeConstraint(counts[codes] + 1 - min_reachable_count <= max_skew, _WOULD_SKEW)
