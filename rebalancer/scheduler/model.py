"""A model of kube-scheduler's default profile, for the versions in `SUPPORTED_MINOR_VERSIONS`."""

from contextlib import ExitStack
from functools import cached_property, reduce

import numpy as np
from msgspec.structs import replace

from rebalancer.cluster.pod import Pod, PodClass
from rebalancer.scheduler import filter_keys
from rebalancer.scheduler.arrays import FloatArray, Indexes, Mask, Scores
from rebalancer.scheduler.filter_keys import CROSS_NODE_FILTERS, FIT, FilterKey, get_fit_key
from rebalancer.scheduler.node_selection import INFEASIBLE, NodeScores
from rebalancer.scheduler.normalization import RawScores
from rebalancer.scheduler.placement import Placement
from rebalancer.scheduler.plugins import (
    image_locality,
    node_affinity,
    node_declared_features,
    node_name,
    node_ports,
    node_resources_fit,
    node_unschedulable,
    taint_toleration,
    volume_binding,
    volume_restrictions,
    volume_zone,
)
from rebalancer.scheduler.plugins.inter_pod_affinity import PodAffinity
from rebalancer.scheduler.plugins.pod_topology_spread import PodTopologySpread
from rebalancer.scheduler.resource_scores import ResourceScores
from rebalancer.scheduler.sampling import get_sample_size, get_search_orders

TAINTS = filter_keys.TAINT_TOLERATION.plugin
WEIGHTS = {TAINTS: 3, "NodeAffinity": 2, "PodTopologySpread": 2, "InterPodAffinity": 2}
ABSOLUTE_PLUGINS = (FIT, "NodeResourcesBalancedAllocation", "ImageLocality")
"""The scores that do not depend on which other nodes are scored. Each has a weight of 1."""
_UNTAINTED_SCORE = 100.0 * WEIGHTS[TAINTS]

Filters = dict[FilterKey, Mask]
"""The nodes that each filter passes, in the scheduler's order."""


class Scheduler:
    """Runs the plugins over a placement, to predict the real scheduler's decision for one more pod."""

    def __init__(self, placement: Placement, most_allocated: bool = False, percentage_to_score: int = 0) -> None:
        self.placement, self.nodes = placement, placement.nodes
        self.minor = placement.snapshot.minor_version
        self.resources = ResourceScores(placement, most_allocated)
        self.spread = PodTopologySpread(placement)
        self.sample_size = get_sample_size(self.nodes.size, percentage_to_score)

    @cached_property
    def search_orders(self) -> list[Indexes]:
        return get_search_orders(self.nodes)

    def simulate_scheduling(self, pod_class: PodClass, uid: str = "") -> "SchedulingSimulation":
        """Simulates one scheduling cycle for a pod of `pod_class`.

        `uid` identifies the pod if it is already Pending.
        """
        affinity = PodAffinity(self.placement, pod_class)
        filters = self._run_filters(pod_class, affinity)
        nominated_pods = [
            replace(pod, node=pod.status.nominated_node_name)
            for pod in self.placement.nominated.values()
            if pod.uid != uid and pod.pod_class.spec.priority >= pod_class.spec.priority
        ]
        # On a node with nominated pods, the filters must also pass with those pods bound.
        for nominated_filters in self._filter_with_nominated_pods(pod_class, nominated_pods) if nominated_pods else ():
            for key, mask in nominated_filters.items():
                filters[key] = filters.get(key, self.nodes.all_nodes) & mask
        nominated_pod = self.placement.nominated.get(uid)
        return SchedulingSimulation(
            self, pod_class, filters, affinity, nominated_pod.status.nominated_node_name if nominated_pod else ""
        )

    def _filter_with_nominated_pods(self, pod_class: PodClass, nominated_pods: list[Pod]) -> list[Filters]:
        """Runs the filters with `nominated_pods` bound: once, or once per node if a filter depends on other nodes."""
        combined = self._filter_with_assumed_pods(pod_class, nominated_pods)
        if CROSS_NODE_FILTERS.isdisjoint(combined):
            return [combined]
        by_node: dict[str, list[Pod]] = {}
        for pod in nominated_pods:
            by_node.setdefault(pod.node, []).append(pod)
        return [self._filter_with_assumed_pods(pod_class, pods) for pods in by_node.values()]

    def _filter_with_assumed_pods(self, pod_class: PodClass, pods: list[Pod]) -> Filters:
        other_nodes = ~self.nodes.mask_names(pod.node for pod in pods)
        with ExitStack() as stack:
            for pod in pods:
                stack.enter_context(self.placement.assume_pod(pod.uid, pod))
            filters = self._run_filters(pod_class, PodAffinity(self.placement, pod_class))
        return {key: mask | other_nodes for key, mask in filters.items()}

    def _run_filters(self, pod_class: PodClass, affinity: PodAffinity) -> Filters:
        nodes, spec = self.nodes, pod_class.spec
        snapshot, pod_counts = self.placement.snapshot, self.placement.pod_counts
        filters = {
            filter_keys.NODE_UNSCHEDULABLE: node_unschedulable.filter_nodes(nodes, spec),
            filter_keys.NODE_NAME: node_name.filter_nodes(nodes, spec),
            filter_keys.TAINT_TOLERATION: taint_toleration.filter_nodes(nodes, spec),
            filter_keys.NODE_AFFINITY: node_affinity.filter_nodes(nodes, spec),
            filter_keys.NODE_PORTS: node_ports.filter_nodes(nodes, pod_counts, spec, self.minor),
        }
        for resource, mask in node_resources_fit.filter_nodes(self.placement, pod_class.resources.requests).items():
            filters[get_fit_key(resource)] = mask
        if spec.volumes:
            filters[filter_keys.VOLUME_RESTRICTIONS] = volume_restrictions.filter_nodes(
                snapshot, nodes, pod_counts, pod_class
            )
            filters[filter_keys.NODE_VOLUME_LIMITS] = self.placement.attachments.filter_nodes(pod_class)
            filters[filter_keys.VOLUME_BINDING] = volume_binding.filter_nodes(snapshot, nodes, pod_class)
            filters[filter_keys.VOLUME_ZONE] = volume_zone.filter_nodes(snapshot, nodes, pod_class)
        if spec.topology_spread_constraints:
            filters[filter_keys.POD_TOPOLOGY_SPREAD] = self.spread.filter_nodes(pod_class)
        if affinity.has_terms:
            filters[filter_keys.INTER_POD_AFFINITY] = affinity.filter_nodes()
        if self.minor >= 36:
            filters[filter_keys.NODE_DECLARED_FEATURES] = node_declared_features.filter_nodes(nodes, spec)
        return {key: mask for key, mask in filters.items() if mask is not nodes.all_nodes}


class SchedulingSimulation:
    """One scheduling cycle. Scores are computed lazily, so read them before the placement changes."""

    def __init__(
        self,
        scheduler: Scheduler,
        pod_class: PodClass,
        filters: Filters,
        affinity: PodAffinity,
        nominated_node: str = "",
    ) -> None:
        self._scheduler, self._nodes, self._affinity = scheduler, scheduler.nodes, affinity
        self.pod_class, self.filters = pod_class, filters
        self._nominated = self._nodes.index.get(nominated_node)
        self.feasible = self._nodes.all_nodes.copy()
        for mask in filters.values():
            self.feasible &= mask

    @cached_property
    def candidates(self) -> Indexes:
        return self.feasible.nonzero()[0]

    @cached_property
    def _raw_scores(self) -> dict[str, RawScores]:
        scheduler, pod_class, candidates = self._scheduler, self.pod_class, self.candidates
        scores_by_plugin = {
            "PodTopologySpread": scheduler.spread.score_nodes(pod_class, candidates, scheduler.sample_size),
            "InterPodAffinity": self._affinity.score_nodes(candidates),
            "NodeAffinity": node_affinity.score_nodes(self._nodes, pod_class.spec, candidates),
        }
        return {name: raw_scores for name, raw_scores in scores_by_plugin.items() if raw_scores is not None}

    @cached_property
    def _absolute_scores(self) -> dict[str, Scores]:
        """The scores that do not depend on other nodes. They are given for every node, feasible or not."""
        scheduler, pod_class = self._scheduler, self.pod_class
        plugin_scores = (
            *scheduler.resources.score_nodes(pod_class),
            image_locality.score_nodes(self._nodes, pod_class.spec, scheduler.minor),
        )
        return {
            name: scores for name, scores in zip(ABSOLUTE_PLUGINS, plugin_scores, strict=True) if scores is not None
        }

    def _get_raw_scores(self, steered: Mask | None) -> dict[str, RawScores]:
        taints = taint_toleration.score_nodes(self._nodes, self.pod_class.spec, self.candidates, steered)
        return self._raw_scores if taints is None else {TAINTS: taints, **self._raw_scores}

    def precompute_scores(self) -> None:
        """Computes the scores now, so that the placement may change before they are read."""
        if len(self.candidates):
            _ = self._raw_scores, self._absolute_scores

    def get_plugin_scores(self, steered: Mask | None = None) -> dict[str, FloatArray]:
        """Returns each plugin's weighted score for `candidates`, with the steering taint on the `steered` nodes."""
        if not len(self.candidates):
            return {}
        scores = {TAINTS: np.full(len(self.candidates), _UNTAINTED_SCORE)}
        scores |= {
            name: WEIGHTS[name] * raw_scores.normalize_scores()
            for name, raw_scores in self._get_raw_scores(steered).items()
        }
        return scores | {
            name: node_scores[self.candidates].astype(float) for name, node_scores in self._absolute_scores.items()
        }

    def score_nodes(self, steered: Mask | None = None) -> NodeScores:
        scheduler, candidates, totals = self._scheduler, self.candidates, np.full(self._nodes.size, INFEASIBLE)
        if self._nominated is not None and self.feasible[self._nominated]:
            totals[self._nominated] = 0  # It is chosen without scoring.
            return NodeScores(totals, candidates, scheduler.sample_size, [])
        if not len(candidates):
            return NodeScores(totals, candidates, scheduler.sample_size, [])
        scores_by_plugin = self._get_raw_scores(steered)
        weighted_scores = [(WEIGHTS[name], raw_scores) for name, raw_scores in scores_by_plugin.items()]
        scored = reduce(np.add, self._absolute_scores.values()).take(candidates) + (
            0.0 if TAINTS in scores_by_plugin else _UNTAINTED_SCORE
        )
        for weight, raw_scores in weighted_scores:
            scored += weight * raw_scores.normalize_scores()
        totals[candidates] = scored
        search_orders = scheduler.search_orders if len(candidates) > scheduler.sample_size else []
        return NodeScores(totals, candidates, scheduler.sample_size, search_orders, weighted_scores)

    def get_rejections(self, among: Mask | None = None) -> dict[str, Mask]:
        """Returns the result of `get_rejections_by_key` by the filters' display names, for reports."""
        return {str(key): mask for key, mask in self.get_rejections_by_key(among).items()}

    def get_rejections_by_key(self, among: Mask | None = None) -> Filters:
        """Returns, for each filter, the mask of the `among` nodes that it is the first to reject."""
        remaining, rejections = self._nodes.all_nodes if among is None else among, {}
        for key, mask in self.filters.items():
            if (rejected := remaining & ~mask).any():
                rejections[key] = rejected
            remaining = remaining & mask
        return rejections
