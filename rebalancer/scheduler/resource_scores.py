"""Caches the scores of NodeResourcesFit and NodeResourcesBalancedAllocation between simulations."""

from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from rebalancer.cluster.api import meta
from rebalancer.cluster.pod import PodClass, get_pod_resources
from rebalancer.cluster.quantities import CPU, MEMORY
from rebalancer.scheduler.arrays import FloatArray, Scores
from rebalancer.scheduler.caching import cache_method
from rebalancer.scheduler.capacity import Capacity
from rebalancer.scheduler.placement import Placement
from rebalancer.scheduler.plugins import balanced_allocation, node_resources_fit

_MAX_CACHED_SIZES = 256


@dataclass(slots=True)
class _CachedScores:
    """The scores of all the nodes, for pods of one size."""

    size: FloatArray
    """A column with the rows of `Placement.scoring_requests`."""
    fit: Scores
    balance: Scores
    applied_change_count: int


class ResourceScores:
    """Caches the two resource scores for each size of pod, and recomputes them only on nodes where pods have moved."""

    def __init__(self, placement: Placement, most_allocated: bool) -> None:
        self._placement, self._most_allocated = placement, most_allocated
        self._minor, self._capacity = placement.snapshot.minor_version, Capacity.from_nodes(placement.nodes)
        self._get_cached_scores = cache_method(self._score_all_nodes, _MAX_CACHED_SIZES)

    def score_nodes(self, pod_class: PodClass) -> tuple[Scores, Scores | None]:
        """Returns the fit scores, and the balance scores or None if that plugin skips `pod_class`."""
        spec, requests = pod_class.spec, pod_class.resources.requests
        # Only the fit score ignores the incoming pod's pod-level requests. They count once the pod is bound.
        resources = (
            get_pod_resources(replace(spec, resources=meta.Resources()))
            if spec.resources.requests
            else pod_class.resources
        )
        cpu, memory = requests.get(CPU, 0), requests.get(MEMORY, 0)
        cached = self._get_cached_scores(resources.scored_cpu, resources.scored_memory, cpu, memory)
        self._sync_scores(cached)
        is_skipped = balanced_allocation.should_skip(cpu, memory, self._minor)
        return cached.fit.copy(), None if is_skipped else cached.balance.copy()

    def _score_all_nodes(self, *amounts: int) -> _CachedScores:
        size = np.array(amounts, float)[:, np.newaxis]
        fit, balance = self._compute_scores(size, self._placement.scoring_requests, self._capacity)
        return _CachedScores(size, fit.astype(np.int16), balance.astype(np.int16), len(self._placement.changed_nodes))

    def _sync_scores(self, cached: _CachedScores) -> None:
        changed_nodes, requests = self._placement.changed_nodes, self._placement.scoring_requests
        pending_change_count = len(changed_nodes) - cached.applied_change_count
        cached.applied_change_count = len(changed_nodes)
        if pending_change_count > len(cached.fit) // 4:
            cached.fit[:], cached.balance[:] = self._compute_scores(cached.size, requests, self._capacity)
        elif pending_change_count:
            nodes = np.fromiter(set(changed_nodes[-pending_change_count:]), np.intp)
            requests, capacity = requests.take(nodes, 1), self._capacity.select_nodes(nodes)
            cached.fit[nodes], cached.balance[nodes] = self._compute_scores(cached.size, requests, capacity)

    def _compute_scores(
        self, size: FloatArray, requests: FloatArray, capacity: Capacity
    ) -> tuple[FloatArray, FloatArray]:
        return (
            node_resources_fit.score_nodes(requests[:2] + size[:2], capacity, self._most_allocated),
            balanced_allocation.score_nodes(requests[2:], size[2:], capacity, self._minor),
        )
