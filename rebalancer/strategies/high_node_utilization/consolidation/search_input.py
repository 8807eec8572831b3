"""Builds the arrays that the search works on from the cluster as it is now."""

import math
from collections import Counter
from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np

from rebalancer.cluster.api.meta import OwnerReference
from rebalancer.cluster.pod import Pod, PodClass
from rebalancer.cluster.quantities import CPU
from rebalancer.holds import Hold
from rebalancer.scheduler.arrays import FloatArray, Mask
from rebalancer.strategies.capacity.matrix import CapacityMatrix
from rebalancer.strategies.capacity.node_values import compute_node_values
from rebalancer.strategies.capacity.shortfall import filter_ignoring_resources
from rebalancer.strategies.framework.affinity_dependencies import list_dependencies
from rebalancer.strategies.framework.base import Strategy, is_node_bound
from rebalancer.strategies.framework.problems import PlannerHandle
from rebalancer.strategies.high_node_utilization.consolidation.bins import Item, Replicas
from rebalancer.strategies.high_node_utilization.consolidation.search import NodeOptions, RemainingLimit
from rebalancer.strategies.high_node_utilization.consolidation.topology import TopologyConstraints
from rebalancer.strategies.high_node_utilization.scale_down import find_removable_nodes, list_pods_to_move

_EMPTY_NODE_STEERING_FRACTION = 0.8
"""The rest of moves.maxSteeredNodes is reserved for nodes that stay, but must not receive a pod."""


class Occupancy:
    """The nodes that are in use, ranked by the benefit per move of emptying them."""

    def __init__(self, strategy: Strategy[Any], capacity: CapacityMatrix) -> None:
        cluster, nodes = strategy.cluster, strategy.cluster.nodes
        self.move_counts, self.demand = nodes.create_zeros(), np.zeros((len(capacity.limits), nodes.size))
        for node, pods in enumerate(cluster.placement.pods_by_node):
            node_bound_pods = [pod for pod in pods.values() if is_node_bound(pod)]
            self.move_counts[node] = len(pods) - len(node_bound_pods)
            for pod in node_bound_pods:
                self.demand[:, node] -= capacity.get_demand(pod, pod.pod_class)
        for row, (usage_source, name, _) in zip(self.demand, capacity.limits, strict=True):
            # A node's measured usage includes system overhead, which does not move with any pod. So measured usage is
            # excluded.
            row[:] = row + usage_source.get_node_usage(name) if usage_source.get_basis(name) == "requested" else 0
        removable = find_removable_nodes(cluster)
        self.empty: Mask = removable & (self.move_counts == 0)
        self.benefits = compute_node_values(cluster)
        used_nodes = np.flatnonzero(removable & ~self.empty)
        utilization = cluster.placement.requested_without_terminating[CPU][used_nodes] / np.maximum(
            nodes.allocatable[CPU][used_nodes], 1
        )
        self.candidates: list[int] = used_nodes[
            np.lexsort((utilization, -self.benefits[used_nodes] / self.move_counts[used_nodes]))
        ].tolist()


class EmptyingCosts:
    """The cost of emptying each node. It is computed lazily, so that an eviction limit also bounds the computation."""

    def __init__(
        self,
        strategy: Strategy[Any],
        handle: PlannerHandle,
        capacity: CapacityMatrix,
        topology: TopologyConstraints,
        closed: Mask,
    ) -> None:
        self._strategy, self._cluster, self._handle = strategy, strategy.cluster, handle
        self._capacity, self._topology, self._closed = capacity, topology, closed
        totals = np.array([max_usage.sum() for _, _, max_usage in capacity.limits])
        # The scarcer a resource, the more it counts in a pod's size.
        self._weights: FloatArray = (
            np.clip(1 - capacity.get_free_capacity().sum(axis=1) / np.maximum(totals, 1), 0.01, 1) ** 2
        )
        self._weights /= np.maximum(totals, 1)
        self.pod_classes: dict[str, PodClass] = {}
        """The pod class of each pod's replacement, by the pod's UID."""
        self._allowed: dict[tuple[PodClass, int], Mask] = {}
        self._steering_limits: dict[PodClass, RemainingLimit | None] = {}
        self._interned_masks: dict[bytes, Mask] = {}
        self._replicas: dict[OwnerReference | None, Replicas | None] = {}

    def build_node_options(self, occupancy: Occupancy, candidates: list[int]) -> NodeOptions:
        return NodeOptions(
            free_capacity=self._capacity.get_free_capacity(),
            demand=occupancy.demand,
            weights=self._weights,
            is_open=self._cluster.destinations & ~self._closed,
            benefits=occupancy.benefits,
            move_counts=occupancy.move_counts,
            remaining_evictions=self._handle.get_remaining_evictions(),
            candidates=candidates,
            get_limit_usage=cache(self._compute_limit_usage),
            get_items=cache(self._build_items),
        )

    def may_exceed_limit(self, occupancy: Occupancy) -> bool:
        limits, move_count = self._cluster.policy.limits, occupancy.move_counts.sum()
        return any(
            limit is not None and limit < move_count
            for limit in (self._handle.get_remaining_evictions(), limits.per_node, limits.per_namespace)
        )

    def _build_items(self, node: int) -> list[Item] | None:
        pods, items = list_pods_to_move(self._cluster, node), []
        for pod in pods:
            if pod.uid in self._cluster.record.arrived_uids or isinstance(
                pod_class := self._handle.precheck_pod(pod), Hold
            ):
                return None
            self.pod_classes[pod.uid] = pod_class
        for pod in pods:
            pod_class = self.pod_classes[pod.uid]
            demand, allowed = self._capacity.get_demand(pod, pod_class), self._get_allowed_nodes(pod, pod_class, node)
            items.append(
                Item(
                    pod.uid, demand, float((demand * self._weights).sum()), allowed, self._get_replicas(pod, pod_class)
                )
            )
        return items

    def _compute_limit_usage(self, node: int) -> Counter[RemainingLimit]:
        pods = [pod for pod in self._cluster.placement.pods_by_node[node].values() if not is_node_bound(pod)]
        limit_usage = Counter(limit for pod in pods for limit in self._iter_remaining_limits(pod))
        limit_usage.update({limit for pod in pods if (limit := self._get_steering_limit(pod.pod_class))})
        return limit_usage

    def _iter_remaining_limits(self, pod: Pod) -> Iterator[RemainingLimit]:
        limits, record = self._cluster.policy.limits, self._cluster.record
        workload = self._cluster.workloads.get_workload(pod)
        if limits.per_node is not None:
            yield RemainingLimit(("node", pod.node), limits.per_node - record.by_node[pod.node])
        if limits.per_namespace is not None:
            yield RemainingLimit(
                ("namespace", pod.namespace), limits.per_namespace - record.by_namespace[pod.namespace]
            )
        if workload.kind == "StatefulSet":
            yield RemainingLimit(workload.key, 1)

    def _get_allowed_nodes(self, pod: Pod, pod_class: PodClass, source: int) -> Mask:
        cluster, key = self._cluster, (pod_class, int(self._topology.zones[source]))
        if key not in self._allowed:
            allowed = self._strategy.get_eligible_nodes(pod_class)
            with cluster.placement.assume_pod(pod.uid, None):
                allowed = filter_ignoring_resources(cluster.scheduler.simulate_scheduling(pod_class), allowed)
                if (spread_preserving_nodes := self._topology.find_spread_preserving_nodes(pod, source)) is not None:
                    # Other zones stop preserving the spread as replicas move, and only a small cluster can be searched
                    # again.
                    in_source_zone = allowed & self._topology.get_zone_nodes(source)
                    allowed = (
                        allowed & spread_preserving_nodes
                        if self._topology.is_cluster_small or not in_source_zone.any()
                        else in_source_zone
                    )
            self._allowed[key] = self._intern_mask(allowed)
        allowed = self._allowed[key]
        if self._must_stay_on_demand(pod, pod_class, source):
            allowed = self._intern_mask(allowed & ~cluster.spot_nodes.mask)
        for dependency in list_dependencies(cluster.placement, pod):
            allowed = self._intern_mask(allowed & dependency.domain_nodes)
        return allowed

    def _must_stay_on_demand(self, pod: Pod, pod_class: PodClass, source: int) -> bool:
        """Returns whether `pod` is its workload's only on-demand replica, and so may not move to a spot node."""
        spot_nodes = self._cluster.spot_nodes
        return (
            self._strategy.avoids_spot_nodes
            and not spot_nodes.mask[source]
            and spot_nodes.count_replicas(pod.pod_class)[1] == 1
            and not spot_nodes.is_spot_preferred(pod_class)
        )

    def _get_steering_limit(self, pod_class: PodClass) -> RemainingLimit | None:
        """Returns how many more of the eligible nodes of `pod_class` can be empty, or None if there is no limit.

        A scheduler that spreads pods prefers empty nodes, so each needs a steering taint.
        """
        if pod_class not in self._steering_limits:
            eligible_nodes = self._intern_mask(self._strategy.get_eligible_nodes(pod_class))
            max_steered_nodes = self._cluster.policy.moves.get_steering_limit(is_packing=True)
            remaining = _EMPTY_NODE_STEERING_FRACTION * max_steered_nodes - np.count_nonzero(
                eligible_nodes & self._closed
            )
            is_unlimited = self._cluster.is_most_allocated or np.count_nonzero(eligible_nodes) <= max_steered_nodes + 1
            self._steering_limits[pod_class] = None if is_unlimited else RemainingLimit(id(eligible_nodes), remaining)
        return self._steering_limits[pod_class]

    def _intern_mask(self, mask: Mask) -> Mask:
        """Returns the shared instance that equals `mask`. Thousands of pod classes have only a few distinct masks."""
        return self._interned_masks.setdefault(np.packbits(mask).tobytes(), mask)

    def _get_replicas(self, pod: Pod, pod_class: PodClass) -> Replicas | None:
        if pod_class.owner not in self._replicas:
            max_per_node, replicas = self._topology.get_max_replicas_per_node(pod, pod_class), None
            if max_per_node < math.inf:
                counts_by_node = Counter(self._cluster.placement.get_replica_counts(pod_class).by_node)
                replicas = Replicas(counts_by_node, max_per_node, self._topology.should_spread_replicas(pod))
            self._replicas[pod_class.owner] = replicas
        return self._replicas[pod_class.owner]
