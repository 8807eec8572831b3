"""Finds the node groups whose free capacity is too scarce to select pods one at a time, and builds the search's input
for each.
"""

import math
from collections import Counter
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from rebalancer.cluster.pod import Pod, PodClass
from rebalancer.scheduler.arrays import FloatArray, Indexes, Mask
from rebalancer.scheduler.caching import cache_method
from rebalancer.strategies.framework.base import Strategy, get_eviction_order_key
from rebalancer.strategies.framework.problems import PlannerHandle
from rebalancer.strategies.framework.soft_constraints import find_preserving_nodes, has_soft_constraints
from rebalancer.strategies.low_node_utilization.capacity import TargetCapacity
from rebalancer.strategies.low_node_utilization.move_options import MoveOptions, compute_min_evictions
from rebalancer.strategies.low_node_utilization.targets import Targets

_MAX_PODS_PER_OVERLOADED_NODE, _MAX_PODS_PER_DESTINATION_NODE, _MAX_PODS_PER_SIZE = 48, 16, 3
# The scheduler does not always select the least utilized node, so free capacity is sufficient only with a margin.
_USABLE_CAPACITY_FRACTION = 0.8


class MovablePod(NamedTuple):
    """A pod that the search may move."""

    pod: Pod
    allowed: Mask
    """The nodes that are acceptable if they have free capacity.

    The pod's own node is included, unless the pod must move first.
    """


def iter_node_groups(targets: Targets) -> Iterator[tuple[Mask, list[int]]]:
    """Yields the mask of each group of nodes that is planned together, and the indexes of its overloaded nodes.

    If the scheduler scores only a sample of the nodes, no pod can be steered to a specific node. So a large cluster is
    planned per pool, and only for its small pools.
    """
    # The search fills nodes up to their targets, which measured usage would soon exceed again.
    if not targets.usage_source.has_pod_usage or (targets.has_two_levels and targets.usage_source.source_key):
        return
    nodes, sample_size = targets.cluster.nodes, targets.cluster.scheduler.sample_size
    overloaded_nodes = targets.list_overloaded_nodes()
    for members in [list(range(nodes.size))] if nodes.size <= sample_size else targets.members.values():
        if len(members) <= sample_size:
            group_nodes = nodes.mask_indexes(members)
            if overloaded_members := [node for node in overloaded_nodes if group_nodes[node]]:
                yield group_nodes, overloaded_members


class NodeGroup:
    """A set of nodes that is planned together. It is valid only until the placement changes."""

    def __init__(
        self,
        strategy: Strategy[Any],
        targets: Targets,
        handle: PlannerHandle,
        nodes: Mask,
        keeps_soft_constraints: bool = False,
    ) -> None:
        """Initializes the group of `nodes`.

        With `keeps_soft_constraints`, a pod is allowed on no node that is worse for its soft constraints.
        """
        self._keeps_soft_constraints = keeps_soft_constraints
        self.restricted_nodes: set[int] = set()
        """The nodes with a pod that lost a destination to `keeps_soft_constraints`."""
        self._targets, self._handle, self._cluster = targets, handle, targets.cluster
        self._nodes = nodes
        self._capacity = TargetCapacity(targets, handle.peers, [])
        self._target_rows = slice(self._capacity.target_row_count)
        within_other_limits = (self._capacity.free_capacity[self._capacity.target_row_count :] >= 0).all(axis=0)
        self._destination_nodes = destination_nodes = nodes & targets.usage_source.has_metrics & within_other_limits
        self._is_movable = cache_method(self._can_move, None)
        self._get_eligible_nodes = cache(lambda pod_class: strategy.get_eligible_nodes(pod_class) & destination_nodes)
        self._reachable_nodes: dict[tuple[PodClass, str], Mask] = {}

    def _can_move(self, pod: Pod) -> bool:
        is_usage_known = self._targets.falls_back_to_requests or self._targets.usage_source.has_pod_metrics(pod)
        return is_usage_known and isinstance(self._handle.precheck_pod(pod), PodClass)

    def _get_pods_and_sizes(self, node: int) -> tuple[list[Pod], FloatArray]:
        pods = sorted(self._cluster.placement.pods_by_node[node].values(), key=get_eviction_order_key)
        return pods, self._capacity.get_demands(pods)

    def is_capacity_scarce(self, overloaded_nodes: list[int]) -> bool:
        """Returns whether a greedy placement fails: the pods that remove the most excess from `overloaded_nodes` each
        move to the node with the most free capacity.
        """
        free_capacity, target_rows = self._capacity.free_capacity, self._target_rows
        usable_capacity = np.maximum(free_capacity, 0) * _USABLE_CAPACITY_FRACTION
        scale = 1 / np.maximum(np.abs(free_capacity[target_rows]).max(axis=1), 1)
        for node in overloaded_nodes:
            (pods, sizes), excess = self._get_pods_and_sizes(node), -free_capacity[target_rows, node]
            is_remaining = np.ones(len(pods))
            while (
                reductions := scale @ np.minimum(sizes[target_rows], np.maximum(excess, 0)[:, None]) * is_remaining
            ).any():
                index = int(np.lexsort((scale @ sizes[target_rows], -reductions))[0])
                is_remaining[index], size = 0, sizes[:, index]
                if (
                    not self._is_movable(pods[index])
                    or not (eligible_nodes := self._get_eligible_nodes(pods[index].pod_class)).any()
                ):
                    continue
                if not (fits := eligible_nodes & (usable_capacity >= size[:, None]).all(axis=0)).any():
                    return True
                usable_capacity[:, np.where(fits, scale @ usable_capacity[target_rows], -1).argmax()] -= size
                excess = excess - size[target_rows]
        return False

    def find_resolvable_nodes(self, overloaded_nodes: list[int]) -> dict[int, list[MovablePod]]:
        """Returns the movable pods of each of `overloaded_nodes` whose excess they could remove, if the reachable nodes
        have enough free capacity in total.
        """
        if self._lacks_total_capacity(self._nodes, overloaded_nodes) and self._nodes.sum() < self._cluster.nodes.size:
            return {}
        pods_by_node = {
            node: movable_pods for node in overloaded_nodes if (movable_pods := self._select_sufficient_pods(node))
        }
        reachable_nodes = {
            node: np.any([movable_pod.allowed for movable_pod in movable_pods], axis=0)
            for node, movable_pods in pods_by_node.items()
        }
        return {
            node: movable_pods
            for node, movable_pods in pods_by_node.items()
            if not self._lacks_total_capacity(reachable_nodes[node], list(pods_by_node))
        }

    def _lacks_total_capacity(self, nodes: Mask, overloaded_nodes: list[int]) -> bool:
        among = nodes & (self._cluster.destinations | self._cluster.nodes.mask_indexes(overloaded_nodes))
        free_capacity = self._capacity.get_search_capacity(overloaded_nodes)[self._target_rows, among]
        return bool((free_capacity.sum(axis=1) < 0).any())

    def _select_sufficient_pods(self, node: int) -> list[MovablePod]:
        """Returns the movable pods of `node`, up to the lowest priority at which they remove its excess, or [] if none
        does.

        Pods of a lower priority must move first.
        """
        target_rows, (pods, sizes) = self._target_rows, self._get_pods_and_sizes(node)
        excess, movable_pods = -self._capacity.free_capacity[target_rows, node], list[MovablePod]()
        for priority in sorted({pod.pod_class.spec.priority for pod in pods}):
            tier = [index for index, pod in enumerate(pods) if pod.pod_class.spec.priority == priority]
            tier_pods = self._select_movable_pods(
                [pods[index] for index in tier], sizes[:, tier], node, _MAX_PODS_PER_OVERLOADED_NODE
            )
            usage = self._capacity.get_demands([movable_pod.pod for movable_pod in tier_pods])[target_rows]
            if (usage.sum(axis=1) >= excess).all():
                return movable_pods + tier_pods
            if node in self.restricted_nodes:
                break  # Priority takes precedence over soft constraints.
            other_nodes = ~self._cluster.nodes.mask_indexes([node])
            useful_indexes = np.flatnonzero(usage[excess > 0].any(axis=0))
            movable_pods += [
                MovablePod(tier_pods[index].pod, tier_pods[index].allowed & other_nodes) for index in useful_indexes
            ]
            excess = excess - usage[:, useful_indexes].sum(axis=1)
        return []

    def find_displaceable_pods(self, movable_pods: list[MovablePod]) -> list[MovablePod]:
        """Returns the pods on nodes that are not overloaded whose move could free capacity for `movable_pods`.

        None has a higher priority than all of `movable_pods`.
        """
        max_priority = max(movable_pod.pod.pod_class.spec.priority for movable_pod in movable_pods)
        destination_nodes = np.any([movable_pod.allowed for movable_pod in movable_pods], axis=0) & (
            self._capacity.free_capacity >= 0
        ).all(axis=0)
        displaceable_pods = []
        for node in np.flatnonzero(destination_nodes & self._targets.evaluated).tolist():
            (pods, sizes), counts_by_size, selected_indexes = self._get_pods_and_sizes(node), Counter[bytes](), []
            for index, pod in enumerate(pods):
                size = sizes[self._target_rows, index].tobytes()
                if (
                    pod.pod_class.spec.priority <= max_priority
                    and counts_by_size[size] < _MAX_PODS_PER_SIZE
                    and self._is_movable(pod)
                ):
                    counts_by_size[size] += 1
                    selected_indexes.append(index)
            displaceable_pods += self._select_movable_pods(
                [pods[index] for index in selected_indexes],
                sizes[:, selected_indexes],
                node,
                _MAX_PODS_PER_DESTINATION_NODE,
            )
        return displaceable_pods

    def _select_movable_pods(self, pods: list[Pod], sizes: FloatArray, node: int, max_count: int) -> list[MovablePod]:
        """Returns the `max_count` largest of `pods` that have a destination, in the order of `pods`."""
        target_sizes, selected = sizes[self._target_rows], dict[int, MovablePod]()
        fractions = (target_sizes / np.maximum(target_sizes.sum(axis=1, keepdims=True), 1)).max(axis=0)
        for index in np.argsort(-fractions, kind="stable").tolist():
            pod = pods[index]
            if (
                len(selected) < max_count
                and fractions[index]
                and self._is_movable(pod)
                and self._get_reachable_nodes(pod, node).sum() > 1
            ):
                selected[index] = MovablePod(pod, self._get_reachable_nodes(pod, node))
        return [selected[index] for index in sorted(selected)]

    def _get_reachable_nodes(self, pod: Pod, node: int) -> Mask:
        if (key := (pod.pod_class, pod.node)) not in self._reachable_nodes:
            targets, reachable = self._targets, self._handle.find_reachable_nodes(pod) & self._destination_nodes
            for name, target in targets.target.items():
                reachable &= (
                    self._targets.usage_source.get_pod_usage(pod, pod.pod_class).get(name, 0) <= targets.max_usage[name]
                )
                if targets.has_multiple_means and name in targets.get_excess(node):
                    reachable &= target <= target[node]
            if self._keeps_soft_constraints and has_soft_constraints(pod.pod_class):
                for preserving in find_preserving_nodes(self._cluster, pod, pod.pod_class):
                    if (reachable & ~preserving).any():
                        self.restricted_nodes.add(node)
                        reachable &= preserving
            reachable[node] = True
            self._reachable_nodes[key] = reachable
        return self._reachable_nodes[key]

    def compute_min_moves(self, node: int, movable_pods: list[MovablePod]) -> int:
        sizes = self._capacity.get_demands([movable_pod.pod for movable_pod in movable_pods])
        return compute_min_evictions(sizes[self._target_rows], -self._capacity.free_capacity[self._target_rows, node])

    def build_move_options(
        self, overloaded_nodes: list[int], movable_pods: list[MovablePod]
    ) -> tuple[MoveOptions, Indexes]:
        """Returns the input of the search, and the node index of each of its columns."""
        cluster, pods = self._cluster, [movable_pod.pod for movable_pod in movable_pods]
        capacity = TargetCapacity(self._targets, self._handle.peers, pods)
        source_nodes = np.array([cluster.nodes.index[pod.node] for pod in pods])
        is_within = capacity.free_capacity >= 0
        is_destination = is_within[self._target_rows].all(axis=0) | cluster.nodes.mask_indexes(overloaded_nodes)
        is_destination &= is_within[capacity.target_row_count :].all(axis=0)
        allowed = np.array([movable_pod.allowed for movable_pod in movable_pods])
        allowed &= is_destination | (source_nodes[:, None] == np.arange(cluster.nodes.size))
        columns = np.flatnonzero(allowed.any(axis=0) | cluster.nodes.mask_indexes(source_nodes.tolist()))
        # Limits under which the pods have the same sizes are merged, such as a target for requests and the node's
        # allocatable amount.
        sizes, row_groups = np.unique(capacity.get_demands(pods), axis=0, return_inverse=True)
        free_capacity = np.array(
            [
                capacity.get_search_capacity(overloaded_nodes)[row_groups.ravel() == row_group].min(axis=0)
                for row_group in range(len(sizes))
            ]
        )
        options = MoveOptions(
            free_capacity=free_capacity[:, columns],
            sizes=sizes,
            source_nodes=np.searchsorted(columns, source_nodes),
            allowed=allowed[:, columns],
            workloads=np.unique([cluster.workloads.get_workload(pod).key for pod in pods], return_inverse=True)[1],
            max_arrivals=np.array([self._compute_max_arrivals(movable_pod) for movable_pod in movable_pods]),
        )
        return options, columns

    def _compute_max_arrivals(self, movable_pod: MovablePod) -> int:
        """Returns how many replicas of the workload of `movable_pod` may move to one node: an even share if they must
        be spread, and otherwise all but one.
        """
        pod, spec = movable_pod.pod, movable_pod.pod.pod_class.spec
        replica_count = len(self._cluster.workloads.get_workload(pod).pods)
        is_spread = self._handle.peers.should_spread_replicas(pod)
        if is_spread or spec.topology_spread_constraints or spec.affinity.pod_anti_affinity.required:
            return math.ceil(replica_count / max(int(movable_pod.allowed.sum()) - 1, 1))
        return max(replica_count - 1, 1)
