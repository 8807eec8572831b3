"""The assignment of pods to nodes, with the indexes that the scheduler's plugins need.

Planning updates it pod by pod.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from rebalancer.cluster.api.core import Node
from rebalancer.cluster.pod import Pod, PodClass, PodResources, add_or_remove_pods
from rebalancer.cluster.quantities import CPU, MEMORY
from rebalancer.cluster.requests import compute_legacy_scoring_requests, is_sidecar
from rebalancer.cluster.snapshot import Snapshot
from rebalancer.cluster.workloads import WorkloadIndex
from rebalancer.scheduler.arrays import FloatArray, Indexes
from rebalancer.scheduler.index_keys import PodClassIndexer
from rebalancer.scheduler.nodes import NodeTable, is_ready
from rebalancer.scheduler.plugins.node_volume_limits import Attachments
from rebalancer.scheduler.pod_counts import NodeCounts, PodCountIndex
from rebalancer.scheduler.terms import TermResolver


class Placement:
    """The pods on each node and their summed requests. It starts from a snapshot, and never changes the snapshot."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.nodes = NodeTable(snapshot.list_objects(Node))
        self.workloads = WorkloadIndex(
            snapshot, frozenset(node.metadata.name for node in self.nodes.nodes if is_ready(node))
        )
        self.terms = TermResolver(snapshot)
        indexer = PodClassIndexer(self.terms, snapshot.minor_version)
        self.pod_counts = PodCountIndex(self.nodes, indexer.iter_index_keys)
        self.attachments = Attachments(snapshot, self.nodes)
        self.pods = dict(snapshot.pods)
        self.pending: dict[str, Pod] = {}
        self.nominated: dict[str, Pod] = {}
        """The Pending pods for which a node is reserved."""
        self.pods_by_node: list[dict[str, Pod]] = [{} for _ in self.nodes.names]
        """The live pods on each node, by UID."""
        self.requested: defaultdict[str, FloatArray] = defaultdict(self.nodes.create_zeros)
        """Each node's requests as the scheduler counts them, with terminating pods included."""
        self.requested_without_terminating: defaultdict[str, FloatArray] = defaultdict(self.nodes.create_zeros)
        """Each node's requests once the terminating pods are gone."""
        self.scoring_requests = np.zeros((4, self.nodes.size))
        """The four per-node values that the resource scores read, as the rows of one array."""
        self.scored_cpu, self.scored_memory, self.requested[CPU], self.requested[MEMORY] = self.scoring_requests
        self.changed_nodes: list[int] = []
        """A log of the nodes whose requests have changed, so that cached scores can be updated for those alone."""
        self.placed_pod_terms = indexer.term_index
        """The affinity terms of placed pods, indexed by the pods that they match.

        Each term is also an index key of the pods that have it.
        """
        self._legacy_resources: dict[PodClass, PodResources] = {}
        self._lowest_priority = math.inf
        self._count_all_pods()

    def _count_all_pods(self) -> None:
        """Equivalent to calling `_count_pod` for every pod, but counts pods of one class or size together."""
        index, pods_by_node = self.nodes.index, self.pods_by_node
        replicas: defaultdict[PodClass, dict[str, Pod]] = defaultdict(dict)
        by_size: dict[int, tuple[PodClass, list[int]]] = {}
        """By the identity of a `PodResources`: a pod class that has it, and the node index of each such pod."""
        pod_class, class_pods, nodes = None, dict[str, Pod](), list[int]()
        for uid, pod in self.pods.items():
            node = index.get(pod.node)
            if node is None or not (pod.pod_class.owner and pod.is_live):
                self._count_pod(pod, 1)
                continue
            if pod.pod_class is not pod_class:  # Replicas are listed next to each other, so this is rare.
                pod_class, class_pods = pod.pod_class, replicas[pod.pod_class]
                nodes = by_size.setdefault(id(self._get_resources(pod_class)), (pod_class, []))[1]
            pods_by_node[node][uid] = class_pods[uid] = pod
            nodes.append(node)
        for pod_class in list(replicas):
            pods = replicas.pop(pod_class)
            self._update_indexes(next(iter(pods.values())), pods, 1)
        for pod_class, nodes in by_size.values():
            unique_nodes, counts = np.unique(nodes, return_counts=True)
            _add_requests(self.requested_without_terminating, pod_class, unique_nodes, counts)
            self._update_requests(pod_class, unique_nodes, counts)

    def _count_pod(self, pod: Pod, step: int, keeps_requests: bool = False) -> None:
        """Adds `pod` to the counts if `step` is +1, and removes it if `step` is -1.

        If `keeps_requests` is true, only the pod's state changes, so its node's requests are not updated.
        """
        if pod.is_finished:
            return
        is_live, pods = pod.deleted_at is None, {pod.uid: pod}
        if (node := self.nodes.index.get(pod.node)) is not None:
            self._update_indexes(pod, pods, step)
            if is_live:
                add_or_remove_pods(self.pods_by_node[node], pods, step)
                _add_requests(self.requested_without_terminating, pod.pod_class, node, step)
            if not keeps_requests:
                self._update_requests(pod.pod_class, node, step)
                self.changed_nodes.append(node)
        elif is_live:
            self.workloads.update_counts(pod, pods, step)
            if not pod.node:
                add_or_remove_pods(self.pending, pods, step)
                if pod.status.nominated_node_name:
                    add_or_remove_pods(self.nominated, pods, step)

    def _update_indexes(self, first_pod: Pod, pods: dict[str, Pod], step: int) -> None:
        """Updates the workloads, pod counts and volume attachments.

        All `pods` have the class and the state of `first_pod`.
        """
        pod_class = first_pod.pod_class
        if pod_class.spec.priority < self._lowest_priority:
            self._lowest_priority = pod_class.spec.priority
        if first_pod.deleted_at is None:
            self.workloads.update_counts(first_pod, pods, step)
        self.pod_counts.count_pods(pod_class, pods, step)
        for pod in pods.values() if pod_class.spec.volumes and self.attachments.are_limited else ():
            self.attachments.count_pod(pod_class, self.nodes.index[pod.node], step)

    def _get_resources(self, pod_class: PodClass) -> PodResources:
        if self.snapshot.minor_version >= 32 or not any(map(is_sidecar, pod_class.spec.init_containers)):
            return pod_class.resources
        if pod_class not in self._legacy_resources:
            scored = compute_legacy_scoring_requests(pod_class.spec)
            self._legacy_resources[pod_class] = PodResources(pod_class.resources.requests, scored[CPU], scored[MEMORY])
        return self._legacy_resources[pod_class]

    def _update_requests(self, pod_class: PodClass, nodes: int | Indexes, steps: int | Indexes) -> None:
        _, scored_cpu, scored_memory = self._get_resources(pod_class)
        self.scored_cpu[nodes] += float(scored_cpu) * steps
        self.scored_memory[nodes] += float(scored_memory) * steps
        _add_requests(self.requested, pod_class, nodes, steps)

    def get_replica_counts(self, pod_class: PodClass) -> NodeCounts:
        """Returns the per-node counts of the live pods that have the same controller as `pod_class`."""
        return self.pod_counts.get_by_key(pod_class.owner).live

    def can_preempt(self, pod_class: PodClass) -> bool:
        """Returns whether `pod_class` may preempt, and has a higher priority than a pod that is or was on a node."""
        return pod_class.spec.preemption_policy != "Never" and pod_class.spec.priority > self._lowest_priority

    def put_pod(self, pod: Pod) -> None:
        """Adds `pod`, or replaces the pod with the same UID."""
        keeps_requests = False
        if previous := self.pods.pop(pod.uid, None):
            keeps_requests = (
                previous.pod_class is pod.pod_class
                and previous.node == pod.node
                and previous.is_finished == pod.is_finished
            )
            self._count_pod(previous, -1, keeps_requests)
        self.pods[pod.uid] = pod
        self._count_pod(pod, 1, keeps_requests)

    def sync_with_snapshot(self) -> int:
        """Synchronizes the placement with the snapshot's pods, and returns the number of pods that changed."""
        pods, placed_pods = self.snapshot.pods, self.pods
        changed = [pod for uid, pod in pods.items() if placed_pods.get(uid) is not pod]
        for pod in changed:
            self.put_pod(pod)
        deleted_uids = [uid for uid in placed_pods if uid not in pods] if len(placed_pods) > len(pods) else []
        for uid in deleted_uids:
            self.discard_pod(uid)
        self.changed_nodes.clear()
        self._lowest_priority = self.pod_counts.get_lowest_priority()
        return len(deleted_uids) + len(changed)

    def discard_pod(self, uid: str) -> None:
        if previous := self.pods.pop(uid, None):
            self._count_pod(previous, -1)

    @contextmanager
    def assume_pod(self, uid: str, pod: Pod | None) -> Iterator[None]:
        """Within the block, replaces the pod with `uid` by `pod`, or removes it if `pod` is None."""
        original = self.pods.get(uid)
        self.put_pod(pod) if pod else self.discard_pod(uid)
        try:
            yield
        finally:
            self.put_pod(original) if original else self.discard_pod(uid)


def _add_requests(
    totals: dict[str, FloatArray], pod_class: PodClass, nodes: int | Indexes, steps: int | Indexes
) -> None:
    for resource, amount in pod_class.resources.requests.items():
        totals[resource][nodes] += float(amount) * steps
