"""The destinations that keep a pod's ScheduleAnyway spread constraints and its preferred node affinity."""

from collections.abc import Iterator

import numpy as np

from rebalancer.cluster.pod import Pod, PodClass
from rebalancer.cluster.selectors import matches_selector
from rebalancer.scheduler.arrays import FloatArray, Mask
from rebalancer.scheduler.plugins.pod_topology_spread import SOFT, TopologyCounts
from rebalancer.strategies.framework.cluster_state import ClusterState


def has_soft_constraints(pod_class: PodClass) -> bool:
    spec = pod_class.spec
    return bool(spec.affinity.node_affinity.preferred) or any(
        constraint.when_unsatisfiable == SOFT for constraint in spec.topology_spread_constraints
    )


def find_preserving_nodes(cluster: ClusterState, pod: Pod, pod_class: PodClass) -> Iterator[Mask]:
    """Yields, for each soft constraint of `pod_class`, the nodes that meet it, or are no worse than the node of `pod`.

    `pod` may be placed, terminating or removed.
    """
    if (source := cluster.get_node_index(pod)) is None:
        return
    if pod_class.spec.affinity.node_affinity.preferred:
        weights = cluster.nodes.sum_preferred_weights(pod_class.spec)
        yield weights >= weights[source]
    for topology_counts in cluster.scheduler.spread.get_topology_counts(pod_class, SOFT):
        if (
            topology_counts.selector
            and topology_counts.eligible[source]
            and matches_selector(topology_counts.selector, pod_class.labels)
        ):
            counts, codes = topology_counts.count_by_domain(), topology_counts.domains.codes
            if pod.uid in cluster.placement.pods_by_node[source] and matches_selector(
                topology_counts.selector, pod.pod_class.labels
            ):
                counts[codes[source]] -= 1
            # A domain that stays empty hides the skew between the others, so it is also measured against the source.
            limit = max(topology_counts.constraint.max_skew, 1)
            skews = compute_skews_after_placement(topology_counts, counts, topology_counts.eligible_domains)
            is_preserved = (skews <= max(limit, skews[codes[source]])) & (counts + 1 - counts[codes[source]] <= limit)
            yield (is_preserved & topology_counts.eligible_domains)[codes]


def compute_skews_after_placement(topology_counts: TopologyCounts, counts: FloatArray, is_eligible: Mask) -> FloatArray:
    """Returns, for each domain, the skew among the `is_eligible` domains after one pod is added to it."""
    min_index = np.flatnonzero(is_eligible)[counts[is_eligible].argmin()]
    incremented_counts = counts.copy()
    incremented_counts[min_index] += 1
    min_counts = np.full(len(counts), topology_counts.get_global_minimum(counts))
    min_counts[min_index] = topology_counts.get_global_minimum(incremented_counts)
    skews: FloatArray = np.maximum(counts + 1, counts[is_eligible].max()) - min_counts
    return skews
