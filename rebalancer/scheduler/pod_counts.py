"""Incrementally updated per-node counts of the pods that match a selector or have an index key."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable

import numpy as np

from rebalancer.cluster.pod import Pod, PodClass, add_or_remove_pods
from rebalancer.cluster.selectors import Selector, SelectorIndex, matches_selector
from rebalancer.scheduler.arrays import FloatArray, Indexes
from rebalancer.scheduler.nodes import NodeTable

NamespaceScope = frozenset[str] | None
"""A set of namespaces, or None for all namespaces."""
# Matching a selector against this many pod classes is faster than looking for a shorter list.
_MAX_CLASSES_TO_SCAN = 4


class NodeCounts:
    """A count of pods for each node. Only nodes with pods are stored, since there is one of these for each workload."""

    __slots__ = ("_dense", "_size", "by_node", "total")
    _MAX_SPARSE_SIZE = 64

    def __init__(self, size: int, nodes: list[int]) -> None:
        """Counts `nodes`, which has the node index of each pod, over `size` nodes."""
        self._size, self.total = size, len(nodes)
        self.by_node = dict.fromkeys(nodes, 0)
        for node in nodes:
            self.by_node[node] += 1
        self._dense: FloatArray | None = None

    def add_count(self, node: int, step: int) -> None:
        self.total += step
        if count := self.by_node.get(node, 0) + step:
            self.by_node[node] = count
        else:
            del self.by_node[node]
        if self._dense is not None:
            self._dense[node] = count

    def to_array(self) -> FloatArray:
        """Returns the count of every node, in a new array that the caller may modify."""
        if self._dense is not None:
            return self._dense.copy()
        dense = np.zeros(self._size)
        for node, count in self.by_node.items():
            dense[node] = count
        if len(self.by_node) > self._MAX_SPARSE_SIZE:
            self._dense = dense.copy()
        return dense

    def get_nonzero_counts(self) -> tuple[Indexes, FloatArray]:
        """Returns the indexes of the nodes with a non-zero count, and those counts."""
        if self._dense is None:
            return np.fromiter(self.by_node, np.intp), np.fromiter(self.by_node.values(), float)
        nodes = self._dense.nonzero()[0]
        return nodes, self._dense[nodes]


class PodCounts:
    """The per-node counts of the live and the terminating pods of one selector or index key."""

    __slots__ = ("live", "terminating")

    def __init__(self, nodes: NodeTable, pods: list[Pod]) -> None:
        index = nodes.index
        self.live = NodeCounts(nodes.size, [index[pod.node] for pod in pods if pod.deleted_at is None])
        self.terminating = NodeCounts(nodes.size, [index[pod.node] for pod in pods if pod.deleted_at is not None])

    def add_pods(self, pods: Iterable[Pod], index: dict[str, int], step: int) -> None:
        for pod in pods:
            (self.live if pod.deleted_at is None else self.terminating).add_count(index[pod.node], step)

    def count_all_pods(self) -> FloatArray:
        """Returns the number of live and terminating pods per node.

        Every plugin except PodTopologySpread counts both.
        """
        return self.live.to_array() + self.terminating.to_array()


class PodCountIndex:
    """Counts pods by selector or by index key.

    A `PodCounts` is created on first use, and then updated incrementally.
    """

    def __init__(self, nodes: NodeTable, get_index_keys: Callable[[PodClass], Iterable[Hashable]]) -> None:
        self._nodes, self._get_index_keys = nodes, get_index_keys
        self._pods: dict[PodClass, dict[str, Pod]] = {}
        self._classes_by_namespace: defaultdict[str, list[PodClass]] = defaultdict(list)
        self._classes_by_label: dict[str, defaultdict[str, list[PodClass]]] = {}
        """Pod classes by label key and then by value. It has only the keys that a selector has used."""
        self._classes_by_key: defaultdict[Hashable, list[PodClass]] = defaultdict(list)
        self._counts_by_key: dict[Hashable, PodCounts] = {}
        self._selectors: SelectorIndex[PodCounts] = SelectorIndex()
        self._counts_by_class: defaultdict[PodClass, list[PodCounts]] = defaultdict(list)

    def get_pods(self, pod_class: PodClass) -> dict[str, Pod]:
        """Returns the bound pods of `pod_class`, by UID."""
        if pod_class not in self._pods:
            self._pods[pod_class] = {}
            self._classes_by_namespace[pod_class.namespace].append(pod_class)
            for key in self._classes_by_label.keys() & pod_class.labels if self._classes_by_label else ():
                self._classes_by_label[key][pod_class.labels[key]].append(pod_class)
            all_counts = (
                self._selectors.find_matches(pod_class.namespace, pod_class.labels) if self._counts_by_key else []
            )
            for index_key in self._get_index_keys(pod_class):
                self._classes_by_key[index_key].append(pod_class)
                if index_key in self._counts_by_key:
                    all_counts.append(self._counts_by_key[index_key])
            if all_counts:
                self._counts_by_class[pod_class] = all_counts
        return self._pods[pod_class]

    def get_lowest_priority(self) -> float:
        return min((pod_class.spec.priority for pod_class, pods in self._pods.items() if pods), default=np.inf)

    def count_pods(self, pod_class: PodClass, pods: dict[str, Pod], step: int) -> None:
        """Adds `pods`, which all have `pod_class`, if `step` is +1, and removes them if it is -1."""
        add_or_remove_pods(self.get_pods(pod_class), pods, step)
        for counts in self._counts_by_class.get(pod_class, ()):
            counts.add_pods(pods.values(), self._nodes.index, step)

    def get_by_key(self, index_key: Hashable) -> PodCounts:
        """Returns the counts of the pods with `index_key`, such as a host port or an owner."""
        return self._counts_by_key.get(index_key) or self._create_counts(
            index_key, self._classes_by_key.get(index_key, [])
        )

    def get_by_selector(self, scope: NamespaceScope, selector: Selector) -> PodCounts:
        key = (scope, selector)
        if key not in self._counts_by_key:
            counts = self._create_counts(key, self.find_pod_classes(scope, selector))
            for namespace in (None,) if scope is None else scope:
                self._selectors.add_selector(namespace, selector, counts)
        return self._counts_by_key[key]

    def find_pod_classes(self, scope: NamespaceScope, selector: Selector) -> list[PodClass]:
        """Returns the pod classes in `scope` that match `selector`.

        It scans the shortest index list that must contain them all.
        """
        names = self._classes_by_namespace if scope is None else scope
        shortest = [self._classes_by_namespace.get(name, []) for name in names]
        size = sum(map(len, shortest))
        for key, operator, values in sorted(
            selector, key=lambda requirement: requirement.key not in self._classes_by_label
        ):
            if operator == "In" and size > _MAX_CLASSES_TO_SCAN:
                by_value = self._get_classes_by_value(key)
                lists = [by_value.get(value, []) for value in dict.fromkeys(values)]
                if (count := sum(map(len, lists))) <= size:
                    shortest, size = lists, count
        return [
            pod_class
            for pod_classes in shortest
            for pod_class in pod_classes
            if (scope is None or pod_class.namespace in scope) and matches_selector(selector, pod_class.labels)
        ]

    def _get_classes_by_value(self, key: str) -> defaultdict[str, list[PodClass]]:
        if key not in self._classes_by_label:
            by_value = self._classes_by_label[key] = defaultdict(list)
            for pod_class in self._pods:
                if key in pod_class.labels:
                    by_value[pod_class.labels[key]].append(pod_class)
        return self._classes_by_label[key]

    def _create_counts(self, key: Hashable, pod_classes: list[PodClass]) -> PodCounts:
        pods = [pod for pod_class in pod_classes for pod in self._pods[pod_class].values()]
        counts = self._counts_by_key[key] = PodCounts(self._nodes, pods)
        for pod_class in pod_classes:
            self._counts_by_class[pod_class].append(counts)
        return counts
