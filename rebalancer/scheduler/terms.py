"""Inter-pod affinity terms, with their namespaces resolved."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from rebalancer.cluster.api.core import Namespace
from rebalancer.cluster.api.pods import PodAffinityTerm, PodSpec
from rebalancer.cluster.pod import PodClass
from rebalancer.cluster.selectors import Selector, from_label_selector, matches_selector
from rebalancer.cluster.snapshot import Snapshot
from rebalancer.scheduler.caching import cache_method
from rebalancer.scheduler.pod_counts import NamespaceScope

_NAME_LABEL = "kubernetes.io/metadata.name"
_HARD_AFFINITY_WEIGHT = 1
_NO_AFFINITY = PodSpec().affinity

TermKind = Literal["required", "forbidden", "preferred"]


class Term(NamedTuple):
    """One pod affinity or anti-affinity term. A required anti-affinity has the kind `forbidden`."""

    kind: TermKind
    weight: int
    """The raw score that the term adds for a matching pod; negative for anti-affinity."""
    scope: NamespaceScope
    selector: Selector
    topology_key: str

    def matches_pod_class(self, pod_class: PodClass) -> bool:
        return (self.scope is None or pod_class.namespace in self.scope) and matches_selector(
            self.selector, pod_class.labels
        )


class TermResolver:
    """Reads a pod's affinity terms, and resolves their namespace selectors."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._minor = snapshot.minor_version
        self._namespaces = {
            namespace.metadata.name: namespace.metadata.labels for namespace in snapshot.list_objects(Namespace)
        }
        if Namespace in snapshot.missing_kinds:
            self._namespaces = {pod.namespace: {} for pod in snapshot.pods.values()}
        self.get_namespaces = cache_method(self._select_namespaces, None)

    def _select_namespaces(self, selector: Selector) -> frozenset[str]:
        namespaces = self._namespaces.items()
        return frozenset(
            name for name, labels in namespaces if matches_selector(selector, {_NAME_LABEL: name, **labels})
        )

    def iter_terms(self, pod_class: PodClass, is_incoming: bool = False) -> Iterator[Term]:
        if pod_class.spec.affinity is _NO_AFFINITY:
            return

        def resolve_term(kind: TermKind, weight: int, term: PodAffinityTerm) -> Term:
            scope = self._resolve_scope(pod_class, term, is_incoming)
            return Term(kind, weight, scope, from_label_selector(term.label_selector), term.topology_key)

        pod_affinity = pod_class.spec.affinity.pod_affinity
        pod_anti_affinity = pod_class.spec.affinity.pod_anti_affinity
        for required in pod_affinity.required:
            yield resolve_term("required", _HARD_AFFINITY_WEIGHT, required)
        for required in pod_anti_affinity.required:
            yield resolve_term("forbidden", 0, required)
        for sign, affinity in ((1, pod_affinity), (-1, pod_anti_affinity)):
            for preferred in affinity.preferred:
                yield resolve_term("preferred", sign * preferred.weight, preferred.pod_affinity_term)

    def _resolve_scope(self, pod_class: PodClass, term: PodAffinityTerm, is_incoming: bool) -> NamespaceScope:
        if term.namespace_selector is None:
            return frozenset(term.namespaces or (pod_class.namespace,))
        selector = from_label_selector(term.namespace_selector)
        # From 1.34 the scheduler also tests an incoming pod's selector against no labels at all.
        if not selector or (is_incoming and self._minor >= 34 and matches_selector(selector, {})):
            return None
        return self.get_namespaces(selector).union(term.namespaces)
