"""The keys under which `PodCountIndex` counts a pod: its owner, host ports, volumes and affinity terms."""

from collections.abc import Hashable, Iterator

from rebalancer.cluster.pod import PodClass
from rebalancer.cluster.selectors import SelectorIndex
from rebalancer.scheduler.plugins.node_ports import iter_host_ports
from rebalancer.scheduler.plugins.volume_restrictions import build_claim_key, iter_inline_disks
from rebalancer.scheduler.terms import Term, TermResolver


class PodClassIndexer:
    """Computes the index keys of pod classes, and collects their affinity terms in `term_index`."""

    def __init__(self, terms: TermResolver, minor_version: int) -> None:
        self._terms, self._minor_version = terms, minor_version
        self.term_index: SelectorIndex[Term] = SelectorIndex()
        self._indexed_terms: set[Term] = set()

    def iter_index_keys(self, pod_class: PodClass) -> Iterator[Hashable]:
        if pod_class.owner:
            yield pod_class.owner
        for reservation in iter_host_ports(pod_class.spec, self._minor_version):
            yield from reservation.keys
        if pod_class.spec.volumes:
            yield from (key for reservation in iter_inline_disks(pod_class.spec) for key in reservation.keys)
            yield from (build_claim_key(pod_class.namespace, claim) for claim in dict.fromkeys(pod_class.claim_names))
        for term in self._terms.iter_terms(pod_class):
            if term not in self._indexed_terms:
                self._indexed_terms.add(term)
                for namespace in (None,) if term.scope is None else term.scope:
                    self.term_index.add_selector(namespace, term.selector, term)
            yield term
