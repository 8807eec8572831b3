"""Keeps required podAffinity satisfied. The scheduler checks only the incoming pod's, and counts terminating pods."""

from collections.abc import Iterator
from typing import NamedTuple

from rebalancer.cluster.pod import Pod, PodClass
from rebalancer.holds import Hold, HoldReason
from rebalancer.moves.move import Move
from rebalancer.scheduler.arrays import Mask, has_any
from rebalancer.scheduler.placement import Placement
from rebalancer.scheduler.terms import Term
from rebalancer.strategies.framework.base import is_node_bound
from rebalancer.strategies.framework.problems import Candidate, PlannerHandle, Problem


class Dependency(NamedTuple):
    """The pods whose required podAffinity only one pod satisfies, in the topology domain that they share with it."""

    dependents: list[Pod]
    topology_key: str
    domain_nodes: Mask

    def build_hold(self, dependent: Pod) -> Hold:
        return Hold(
            HoldReason.PINNED,
            f"it is the last pod in its {self.topology_key} domain that matches the required podAffinity of"
            f" {dependent.key}, and no other node of that domain can take it; run another matching pod there,"
            " or make that podAffinity preferred",
        )


def list_dependencies(placement: Placement, pod: Pod) -> list[Dependency]:
    """Returns the dependencies that would be violated if `pod` left its topology domains.

    `pod` may be placed, terminating or removed.
    """
    terms = placement.placed_pod_terms.find_matches(pod.namespace, pod.pod_class.labels)
    source = placement.nodes.index.get(pod.node)
    if not terms or source is None:
        return []
    dependencies = []
    for term in terms:
        if term.kind != "required" or not (domains := placement.nodes.get_domains(term.topology_key)).has_label[source]:
            continue
        domain_nodes = domains.codes == domains.codes[source]
        node_indexes, counts = placement.pod_counts.get_by_selector(term.scope, term.selector).live.get_nonzero_counts()
        if counts[domain_nodes[node_indexes]].sum() > (pod.uid in placement.pods_by_node[source]):
            continue
        dependents = [
            other
            for node_index in sorted(placement.pod_counts.get_by_key(term).live.by_node)
            if domain_nodes[node_index]
            for other in placement.pods_by_node[node_index].values()
            if other.uid != pod.uid and term in placement.terms.iter_terms(other.pod_class)
        ]
        if dependents:
            dependencies.append(Dependency(dependents, term.topology_key, domain_nodes))
    return dependencies


def build_drain_problem(placement: Placement, handle: PlannerHandle, candidate: Candidate) -> Problem:
    """Returns the problem of draining `candidate`, which leaves its dependents only if they can follow it."""
    pod = candidate.pod
    problem = Problem(pod.uid, [candidate])
    if not (dependencies := list_dependencies(placement, pod)):
        return problem
    (move,) = handle.simulate_moves([candidate])
    if not isinstance(move, Move) or not move.placement_plan:
        return problem
    followers = {
        dependent.uid: dependent
        for dependency in dependencies
        if has_any(move.placement_plan.acceptable & ~dependency.domain_nodes)
        for dependent in dependency.dependents
        if not is_node_bound(dependent)
    }
    candidates = [candidate, *(Candidate(follower, candidate.reason) for follower in followers.values())]
    for follower, hold in handle.find_first_hold(candidates) if followers else ():
        detail = f"{follower.key} has a required podAffinity for it, and could not follow it: {hold.detail}"
        return Problem(pod.uid, [candidate._replace(hold=hold._replace(detail=detail))])
    return problem


def find_nodes_with_live_matches(placement: Placement, pod_class: PodClass) -> Iterator[tuple[Term, Mask]]:
    """Yields each required podAffinity term of `pod_class`, and the nodes that satisfy it without terminating pods."""
    for term in placement.terms.iter_terms(pod_class, is_incoming=True):
        if term.kind == "required":
            domains = placement.nodes.get_domains(term.topology_key)
            totals = domains.sum_by_domain(
                *placement.pod_counts.get_by_selector(term.scope, term.selector).live.get_nonzero_counts()
            )
            nodes = (totals > 0)[domains.codes] & domains.has_label
            # The first pod of a group that matches its own term needs no other.
            if has_any(nodes) or not term.matches_pod_class(pod_class):
                yield term, nodes


def find_nodes_with_capacity_for_dependents(placement: Placement, pod_class: PodClass, dependency: Dependency) -> Mask:
    """Returns the nodes of the domains that have the free capacity for a pod of `pod_class` and all the dependents in
    `dependency`, by their requests.
    """
    nodes, domains = placement.nodes, placement.nodes.get_domains(dependency.topology_key)
    pod_classes, eligible = [dependent.pod_class for dependent in dependency.dependents], nodes.uncordoned
    for dependent_class in set(pod_classes):
        eligible = (
            eligible
            & nodes.match_tolerations(dependent_class.spec.tolerations)
            & nodes.match_required_affinity(dependent_class.spec)
        )
    node_indexes, result = eligible.nonzero()[0], domains.has_label
    requests = [member.resources.requests for member in (pod_class, *pod_classes)]
    for resource in {resource for amounts in requests for resource in amounts}:
        free_capacity = (nodes.allocatable[resource] - placement.requested[resource])[node_indexes]
        required_amount = sum(amounts.get(resource, 0) for amounts in requests)
        result = result & (domains.sum_by_domain(node_indexes, free_capacity) >= required_amount)[domains.codes]
    return result
