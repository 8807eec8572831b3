"""PodTopologySpread keeps a pod off nodes where it would break a DoNotSchedule constraint's maxSkew.

It prefers the domains with the fewest matching pods. A pod without constraints gets default ones, by node and zone.
"""

import math
from typing import NamedTuple

import numpy as np

from rebalancer.cluster.api.core import Service
from rebalancer.cluster.api.pods import SpreadConstraint
from rebalancer.cluster.api.workloads import ReplicationController
from rebalancer.cluster.pod import PodClass
from rebalancer.cluster.selectors import (
    MATCH_NOTHING,
    Requirement,
    Selector,
    SelectorIndex,
    from_label_selector,
    from_labels,
    matches_selector,
)
from rebalancer.cluster.well_known import HOSTNAME, STATEFUL_POD_LABELS, ZONE
from rebalancer.cluster.workloads import get_controller, get_controller_type
from rebalancer.scheduler.arrays import FloatArray, Indexes, Mask
from rebalancer.scheduler.caching import cache_method
from rebalancer.scheduler.nodes import MASK_CACHE_SIZE, Domains, NodeRequirements, get_node_requirements
from rebalancer.scheduler.normalization import RawScores, normalize_spread_scores
from rebalancer.scheduler.placement import Placement
from rebalancer.scheduler.taints import Tolerations

HARD, SOFT = "DoNotSchedule", "ScheduleAnyway"
_DEFAULTS = (SpreadConstraint(3, HOSTNAME, SOFT), SpreadConstraint(5, ZONE, SOFT))


class TopologyCounts(NamedTuple):
    """The current distribution of the pods that one constraint selects."""

    constraint: SpreadConstraint
    selector: Selector
    domains: Domains
    eligible: Mask
    eligible_domains: Mask
    """The domains that have an eligible node."""
    node_indexes: Indexes
    """The nodes that have matching live pods, eligible or not."""
    pod_counts: FloatArray
    """The number of matching pods on each of `node_indexes`."""

    def count_by_domain(self) -> FloatArray:
        return self.domains.sum_by_domain(self.node_indexes, self.pod_counts * self.eligible[self.node_indexes])

    def get_global_minimum(self, counts: FloatArray) -> float:
        """Returns the domain count from which skew is measured, given the per-domain `counts`."""
        eligible_counts = counts[self.eligible_domains]
        return float(eligible_counts.min()) if len(eligible_counts) >= max(1, self.constraint.min_domains) else 0


class PodTopologySpread:
    """The filter and the score, over one placement."""

    def __init__(self, placement: Placement) -> None:
        self._placement, self._nodes = placement, placement.nodes
        self._services: SelectorIndex[Selector] = SelectorIndex()
        for service in placement.snapshot.list_objects(Service):
            if selector := from_labels(service.spec.selector):
                self._services.add_selector(service.metadata.namespace, selector, selector)
        self.clear_cache()

    def clear_cache(self) -> None:
        """Discards the eligible nodes of each constraint, which depend on the nodes' taints."""
        self._get_eligibility = cache_method(self._compute_eligibility, MASK_CACHE_SIZE)

    def _compute_eligibility(
        self, key: str, keys: tuple[str, ...], requirements: NodeRequirements | None, tolerations: Tolerations | None
    ) -> tuple[Domains, Mask, Mask]:
        """Returns the domains of `key`, the eligible nodes and the eligible domains.

        `requirements` or `tolerations` is None under a policy of Ignore.
        """
        nodes, domains = self._nodes, self._nodes.get_domains(key)
        eligible = nodes.match_selector(tuple(Requirement(topology_key, "Exists") for topology_key in keys))
        if requirements is not None:
            eligible = eligible & nodes.match_requirements(requirements)
        if tolerations is not None:
            eligible = eligible & nodes.match_tolerations(tolerations)
        return domains, eligible, np.bincount(domains.codes[eligible], minlength=domains.size) > 0

    def get_topology_counts(self, pod_class: PodClass, action: str) -> list[TopologyCounts]:
        """Returns the current distribution for each constraint of `pod_class` whose `whenUnsatisfiable` is `action`."""
        spec, results = pod_class.spec, []
        constraints = [item for item in spec.topology_spread_constraints if item.when_unsatisfiable == action]
        for constraint in constraints:
            own_labels = {key: pod_class.labels[key] for key in constraint.match_label_keys if key in pod_class.labels}
            selector = tuple(sorted({*from_label_selector(constraint.label_selector), *from_labels(own_labels)}))
            eligibility = self._get_eligibility(
                constraint.topology_key,
                tuple([item.topology_key for item in constraints]),
                get_node_requirements(spec) if constraint.node_affinity_policy == "Honor" else None,
                spec.tolerations if constraint.node_taints_policy == "Honor" else None,
            )
            results.append(
                TopologyCounts(constraint, selector, *eligibility, *self._count_matching_pods(pod_class, selector))
            )
        return results

    def _count_matching_pods(self, pod_class: PodClass, selector: Selector) -> tuple[Indexes, FloatArray]:
        # Here, unlike anywhere else, the empty selector counts no pods.
        return self._placement.pod_counts.get_by_selector(
            frozenset((pod_class.namespace,)), selector or MATCH_NOTHING
        ).live.get_nonzero_counts()

    def _get_default_counts(self, pod_class: PodClass) -> list[TopologyCounts]:
        snapshot = self._placement.snapshot
        required = {
            requirement
            for selector in self._services.find_matches(pod_class.namespace, pod_class.labels)
            for requirement in selector
        }
        controller = get_controller(snapshot, pod_class)
        if isinstance(controller, ReplicationController):
            required.update(from_labels(controller.spec.selector))
        elif controller:
            required.update(from_label_selector(controller.spec.selector))
        elif get_controller_type(pod_class.owner) in snapshot.missing_kinds:
            required.update(
                requirement
                for requirement in from_labels(pod_class.labels)
                if requirement.key not in STATEFUL_POD_LABELS
            )
        if not required:
            return []
        selector = tuple(sorted(required))
        requirements, counts = get_node_requirements(pod_class.spec), self._count_matching_pods(pod_class, selector)
        return [
            TopologyCounts(
                constraint, selector, *self._get_eligibility(constraint.topology_key, (), requirements, None), *counts
            )
            for constraint in _DEFAULTS
        ]

    def filter_nodes(self, pod_class: PodClass) -> Mask:
        mask = self._nodes.all_nodes
        for topology_counts in self.get_topology_counts(pod_class, HARD):
            counts, domains = topology_counts.count_by_domain(), topology_counts.domains
            skew = (
                counts
                + matches_selector(topology_counts.selector, pod_class.labels)
                - topology_counts.get_global_minimum(counts)
            )
            mask = mask & domains.has_label & (skew <= topology_counts.constraint.max_skew).take(domains.codes)
        return mask

    def score_nodes(self, pod_class: PodClass, feasible: Indexes, sample_size: int) -> RawScores | None:
        """Returns the raw scores of the `feasible` nodes, of which the scheduler scores `sample_size` at a time."""
        is_explicit = bool(pod_class.spec.topology_spread_constraints)
        all_counts = self.get_topology_counts(pod_class, SOFT) if is_explicit else self._get_default_counts(pod_class)
        if not all_counts:
            return None
        label_masks = [
            counts.domains.has_label for counts in all_counts if is_explicit and not counts.domains.are_all_labelled
        ]
        with_keys = np.logical_and.reduce(label_masks)[feasible] if label_masks else None
        if with_keys is None or with_keys.all():
            return RawScores(_compute_raw_scores(all_counts, feasible, sample_size), normalize_spread_scores)
        raw, scored = np.zeros(len(feasible)), feasible[with_keys]
        raw[with_keys] = _compute_raw_scores(all_counts, scored, sample_size * len(scored) // len(feasible))
        return RawScores(raw, normalize_spread_scores, ignored=~with_keys)


def _compute_raw_scores(all_counts: list[TopologyCounts], scored: Indexes, sample_size: int) -> FloatArray:
    raw = np.full(len(all_counts[0].eligible), 0.5)  # To round to the nearest.
    for topology_counts in all_counts:
        domains, node_indexes = topology_counts.domains, topology_counts.node_indexes
        skew_offset = topology_counts.constraint.max_skew - 1
        if topology_counts.constraint.topology_key == HOSTNAME:
            pod_counts = (
                topology_counts.pod_counts
                if domains.are_all_labelled
                else topology_counts.pod_counts * domains.has_label[node_indexes]
            )
            raw[node_indexes] += pod_counts * math.log(min(len(scored), sample_size) + 2)
            raw += skew_offset if domains.are_all_labelled else skew_offset * domains.has_label
        else:
            points = (
                topology_counts.count_by_domain() * math.log(min(domains.count_domains(scored), sample_size) + 2)
                + skew_offset
            )
            points[-1] = 0
            raw += points.take(domains.codes)
    rounded: FloatArray = np.floor(raw.take(scored))
    return rounded
