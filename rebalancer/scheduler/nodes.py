"""The nodes as arrays, with cached masks for labels, taints and images."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from rebalancer.cluster import well_known
from rebalancer.cluster.api.core import Node, Taint
from rebalancer.cluster.api.meta import NodeSelector, NodeSelectorTerm
from rebalancer.cluster.api.pods import PodSpec
from rebalancer.cluster.quantities import parse_amounts
from rebalancer.cluster.selectors import Requirement, Selector, from_expressions, from_labels
from rebalancer.scheduler.arrays import FloatArray, Indexes, Mask
from rebalancer.scheduler.caching import cache_method
from rebalancer.scheduler.taints import TaintIndex, Tolerations, tolerates_taint

NodeRequirements = tuple[tuple[tuple[str, str], ...], NodeSelector | None]
"""A pod's nodeSelector and required node affinity."""

HARD_EFFECTS = ("NoSchedule", "NoExecute")
SOFT_EFFECT = "PreferNoSchedule"
CORDON = Taint(well_known.CORDON_TAINT, effect="NoSchedule")
STEERING = Taint(well_known.STEERING_TAINT, effect=SOFT_EFFECT)
MASK_CACHE_SIZE = 512


def get_node_requirements(spec: PodSpec) -> NodeRequirements:
    return tuple(spec.node_selector.items()), spec.affinity.node_affinity.required


def is_ready(node: Node) -> bool:
    return any(condition.type == "Ready" and condition.status == "True" for condition in node.status.conditions)


def is_karpenter_node(node: Node) -> bool:
    return any(key in node.metadata.labels for key in well_known.KARPENTER_LABELS)


def get_non_steering_taints(node: Node) -> list[Taint]:
    """Returns the taints of `node` without the steering taint, which each simulation applies itself."""
    return [Taint(taint.key, taint.value, taint.effect) for taint in node.spec.taints if taint.key != STEERING.key]


class Domains(NamedTuple):
    """The nodes grouped by one label. Nodes without it share the last code, `len(values)`."""

    codes: Indexes
    values: dict[str, int]
    has_label: Mask
    are_all_labelled: bool

    @property
    def size(self) -> int:
        return len(self.values) + 1

    def sum_by_domain(self, node_indexes: Indexes, values: FloatArray) -> FloatArray:
        """Returns, per domain, the sum of `values`, which has one entry for each of `node_indexes`."""
        return np.bincount(self.codes[node_indexes], values, self.size).astype(float, copy=False)

    def count_domains(self, node_indexes: Indexes) -> int:
        """Returns the number of distinct domains of `node_indexes`.

        A short prefix is checked first, since it usually contains every domain.
        """
        for sample in (node_indexes[: 4 * self.size], node_indexes):
            domain_count = int(np.count_nonzero(np.bincount(self.codes[sample])))
            if domain_count == self.size - self.are_all_labelled:
                break
        return domain_count


class NodeTable:
    """The nodes, indexed in order of name. The returned arrays are cached, so callers must not modify them."""

    def __init__(self, nodes: Iterable[Node]) -> None:
        self.nodes = sorted(nodes, key=lambda node: node.metadata.name)
        self.names = [node.metadata.name for node in self.nodes]
        self.index = {name: node_index for node_index, name in enumerate(self.names)}
        self.size = len(self.nodes)
        self.all_nodes, self.no_nodes = np.ones(self.size, bool), np.zeros(self.size, bool)
        self.allocatable: defaultdict[str, FloatArray] = defaultdict(partial(np.zeros, self.size))
        self.taints: defaultdict[Taint, list[int]] = defaultdict(list)
        for node_index, node in enumerate(self.nodes):
            for resource, amount in parse_amounts(node.status.allocatable or node.status.capacity).items():
                self.allocatable[resource][node_index] = amount
            for taint in get_non_steering_taints(node):
                self.taints[taint].append(node_index)
        self.taint_index = TaintIndex(self.taints, self.size)
        self.has_soft_taints = any(taint.effect == SOFT_EFFECT for taint in self.taints)
        self.cordoned = self.create_mask(node.spec.unschedulable for node in self.nodes)
        self.uncordoned = ~self.cordoned if self.cordoned.any() else self.all_nodes
        self._assumed_cordon: int | None = None
        """The index of the node that `assume_cordon` has tainted. It is not in `taint_index`."""
        self.used_label_keys: set[str] = set()
        """The label keys that have been queried. A change to any other node label affects no result."""
        self.get_domains = cache_method(self._build_domains, MASK_CACHE_SIZE)
        self.match_selector = cache_method(self._match_selector, MASK_CACHE_SIZE)
        self.match_node_selector = cache_method(self._match_node_selector, MASK_CACHE_SIZE)
        self.match_requirements = cache_method(self._match_requirements, MASK_CACHE_SIZE)
        self.match_features = cache_method(self._match_features, MASK_CACHE_SIZE)
        self._reset_taint_caches()

    def _reset_taint_caches(self) -> None:
        self.count_untolerated_taints = cache_method(self._count_untolerated_taints, MASK_CACHE_SIZE)
        self.match_tolerations = cache_method(self._match_tolerations, MASK_CACHE_SIZE)

    @contextmanager
    def assume_cordon(self, name: str) -> Iterator[None]:
        """Treats the node `name` as cordoned, with the cordon's taint, until the block exits."""
        original = self.cordoned, self.uncordoned, self._assumed_cordon
        self.cordoned = self.cordoned | self.mask_names([name])
        self.uncordoned, self._assumed_cordon = ~self.cordoned, self.index[name]
        self._reset_taint_caches()
        try:
            yield
        finally:
            self.cordoned, self.uncordoned, self._assumed_cordon = original
            self._reset_taint_caches()

    def create_zeros(self) -> FloatArray:
        return np.zeros(self.size)

    def create_mask(self, flags: Iterable[object]) -> Mask:
        return np.fromiter(map(bool, flags), bool, self.size)

    def mask_indexes(self, node_indexes: Iterable[int]) -> Mask:
        mask = self.no_nodes.copy()
        mask[list(node_indexes)] = True
        return mask

    def mask_names(self, names: Iterable[str]) -> Mask:
        return self.mask_indexes(self.index[name] for name in names if name in self.index)

    def match_taint_keys(self, keys: tuple[str, ...]) -> Mask:
        return self.mask_indexes(node for taint, nodes in self.taints.items() if taint.key in keys for node in nodes)

    def _build_domains(self, key: str) -> Domains:
        self.used_label_keys.add(key)
        labels = [node.metadata.labels.get(key) for node in self.nodes]
        values = {value: code for code, value in enumerate(sorted({label for label in labels if label is not None}))}
        codes = np.array([len(values) if label is None else values[label] for label in labels], np.intp)
        return Domains(codes, values, codes < len(values), None not in labels)

    def _match_label_requirement(self, requirement: Requirement) -> Mask:
        domains = self.get_domains(requirement.key)
        if requirement.operator in ("In", "NotIn"):
            # Testing each value would take one step per node for the hostname label.
            accepted = np.full(domains.size, requirement.matches_value(None))
            listed = [domains.values[value] for value in requirement.values if value in domains.values]
            accepted[listed] = requirement.operator == "In"
        else:
            accepted = np.array([requirement.matches_value(value) for value in (*domains.values, None)])
        return accepted[domains.codes]

    def _match_selector(self, selector: Selector) -> Mask:
        mask = self.all_nodes
        for requirement in selector:
            mask = mask & self._match_label_requirement(requirement)
        return mask

    def match_term(self, term: NodeSelectorTerm) -> Mask:
        if not term.match_expressions and not term.match_fields:
            return self.no_nodes
        mask = self.match_selector(from_expressions(term.match_expressions))
        for field in term.match_fields:
            if field.key != "metadata.name" or len(field.values) != 1 or field.operator not in ("In", "NotIn"):
                return self.no_nodes
            mask = mask & (self.mask_names(field.values) == (field.operator == "In"))
        return mask

    def _match_node_selector(self, selector: NodeSelector | None) -> Mask:
        if selector is None:
            return self.all_nodes
        mask = self.no_nodes
        for term in selector.node_selector_terms or ():
            mask = mask | self.match_term(term)
        return mask

    def match_required_affinity(self, spec: PodSpec) -> Mask:
        return self.match_requirements(get_node_requirements(spec))

    def _match_requirements(self, requirements: NodeRequirements) -> Mask:
        selected, required = self.match_selector(from_labels(dict(requirements[0]))), requirements[1]
        return selected if required is None else selected & self.match_node_selector(required)

    def sum_preferred_weights(self, spec: PodSpec) -> FloatArray:
        """Returns, per node, the summed weights of the preferred node affinity terms of `spec` that it matches."""
        weights = self.create_zeros()
        for term in spec.affinity.node_affinity.preferred:
            weights += term.weight * self.match_term(term.preference)
        return weights

    def _count_untolerated_taints(self, tolerations: Tolerations, effects: tuple[str, ...]) -> FloatArray:
        return self.taint_index.count_untolerated(tolerations, self.taint_index.match_effects(effects))

    def _match_tolerations(self, tolerations: Tolerations) -> Mask:
        mask: Mask = self.count_untolerated_taints(tolerations, HARD_EFFECTS) == 0
        if self._assumed_cordon is not None and not tolerates_taint(tolerations, CORDON):
            mask[self._assumed_cordon] = False
        return mask

    def _match_features(self, features: frozenset[str]) -> Mask:
        return self.create_mask(features.issubset(node.status.declared_features) for node in self.nodes)

    @cached_property
    def images(self) -> dict[str, tuple[int, list[int]]]:
        """Maps an image name to its size in bytes and the indexes of the nodes that have it."""
        images: dict[str, tuple[int, list[int]]] = {}
        for node_index, node in enumerate(self.nodes):
            for image in node.status.images:
                for name in image.names or ():
                    if (entry := images.get(name)) is None:
                        images[name] = (image.size_bytes, [node_index])
                    elif entry[1][-1] != node_index:
                        entry[1].append(node_index)
        return images
