"""InterPodAffinity filters nodes by the required (anti-)affinity terms of the incoming pod and of placed pods.

Preferred terms determine the score.
"""

import numpy as np

from rebalancer.cluster.pod import PodClass
from rebalancer.scheduler.arrays import FloatArray, Indexes, Mask
from rebalancer.scheduler.normalization import RawScores, normalize_by_range
from rebalancer.scheduler.placement import Placement
from rebalancer.scheduler.pod_counts import NamespaceScope, PodCounts
from rebalancer.scheduler.terms import Term


class PodAffinity:
    """The terms that affect one incoming pod: its own, and those of placed pods that match it."""

    def __init__(self, placement: Placement, pod_class: PodClass) -> None:
        self._nodes, self._pod_counts, self._pod_class = placement.nodes, placement.pod_counts, pod_class
        self._incoming_terms = list(placement.terms.iter_terms(pod_class, is_incoming=True))
        self._placed_pod_terms = placement.placed_pod_terms.find_matches(pod_class.namespace, pod_class.labels)

    @property
    def has_terms(self) -> bool:
        return bool(self._incoming_terms or self._placed_pod_terms)

    def _count_in_domain(self, counts: PodCounts, term: Term, live_only: bool = False) -> FloatArray:
        """Returns, per node, the number of pods of `counts` in the node's domain under the topology key of `term`."""
        domains = self._nodes.get_domains(term.topology_key)
        totals = domains.sum_by_domain(*counts.live.get_nonzero_counts())
        if counts.terminating.by_node and not live_only:
            totals += domains.sum_by_domain(*counts.terminating.get_nonzero_counts())
        totals[-1] = 0
        return totals.take(domains.codes)

    def _get_matching_counts(self, term: Term) -> PodCounts:
        return self._pod_counts.get_by_selector(term.scope, term.selector)

    def count_conflicting_pods(self) -> FloatArray:
        """Returns, per node, how many other live pods would violate the pod's required anti-affinity there."""
        counts = self._nodes.create_zeros()
        for term in self._incoming_terms:
            if term.kind == "forbidden":
                domain_counts = self._count_in_domain(self._get_matching_counts(term), term, live_only=True)
                counts += np.maximum(domain_counts - term.matches_pod_class(self._pod_class), 0)
        return counts

    def filter_nodes(self) -> Mask:
        conflicts = self._nodes.create_zeros()
        for term in self._incoming_terms:
            if term.kind == "forbidden":
                conflicts += self._count_in_domain(self._get_matching_counts(term), term)
        for term in self._placed_pod_terms:
            if term.kind == "forbidden":
                conflicts += self._count_in_domain(self._pod_counts.get_by_key(term), term)
        mask: Mask = conflicts == 0
        required = [term for term in self._incoming_terms if term.kind == "required"]
        return mask & self._match_required_terms(required) if required else mask

    def list_violated_terms(self, among: Mask) -> list[tuple[Term, bool]]:
        """Returns the terms that reject one of the `among` nodes, each with whether it is the incoming pod's own."""
        forbidden = [(term, self._get_matching_counts(term), True) for term in self._incoming_terms]
        forbidden += [(term, self._pod_counts.get_by_key(term), False) for term in self._placed_pod_terms]
        violated = [
            (term, is_own)
            for term, counts, is_own in forbidden
            if term.kind == "forbidden" and self._count_in_domain(counts, term)[among].any()
        ]
        required = [term for term in self._incoming_terms if term.kind == "required"]
        if required and not self._match_required_terms(required)[among].all():
            violated += [(term, True) for term in required]
        # Replicas repeat the incoming pod's own terms.
        return [(term, is_own) for term, is_own in violated if is_own or (term, True) not in violated]

    def _match_required_terms(self, required: list[Term]) -> Mask:
        """Returns the nodes whose domains contain a pod that matches all the `required` terms."""
        scopes = [term.scope for term in required if term.scope is not None]
        scope: NamespaceScope = frozenset.intersection(*scopes) if scopes else None
        matching_counts = self._pod_counts.get_by_selector(
            scope, tuple(requirement for term in required for requirement in term.selector)
        )
        is_satisfied = np.array([self._count_in_domain(matching_counts, term) > 0 for term in required])
        if not is_satisfied.any() and all(term.matches_pod_class(self._pod_class) for term in required):
            # The first pod of a self-affine group may be scheduled on any node that has the topology keys.
            is_satisfied = np.array([self._nodes.get_domains(term.topology_key).has_label for term in required])
        mask: Mask = np.logical_and.reduce(is_satisfied)
        return mask

    def score_nodes(self, feasible: Indexes) -> RawScores | None:
        weighted_terms = [
            (self._get_matching_counts(term), term) for term in self._incoming_terms if term.kind == "preferred"
        ]
        weighted_terms += [(self._pod_counts.get_by_key(term), term) for term in self._placed_pod_terms if term.weight]
        if not weighted_terms:
            return None
        raw = np.sum(
            [term.weight * self._count_in_domain(counts, term)[feasible] for counts, term in weighted_terms], axis=0
        )
        return RawScores(raw, normalize_by_range)
