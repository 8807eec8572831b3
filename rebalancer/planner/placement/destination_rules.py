"""The destination constraints that apply under every strategy: required podAffinity, and node compatibility."""

from collections.abc import Iterator

from rebalancer.cluster.pod import Pod, PodClass
from rebalancer.holds import Hold, HoldReason
from rebalancer.report.text import format_truncated_list
from rebalancer.scheduler.arrays import Mask, has_any
from rebalancer.strategies.framework.affinity_dependencies import (
    find_nodes_with_capacity_for_dependents,
    find_nodes_with_live_matches,
    list_dependencies,
)
from rebalancer.strategies.framework.base import NodeConstraint
from rebalancer.strategies.framework.cluster_state import ClusterState

_MAX_NODE_NAMES = 3


class DestinationRules:
    """Provides the constraints that belong to no strategy, and the holds that name their causes."""

    def __init__(self, cluster: ClusterState, drained_nodes: frozenset[str]) -> None:
        self._cluster, self._drained_nodes = cluster, drained_nodes

    def list_affinity_constraints(self, pod: Pod, pod_class: PodClass) -> list[NodeConstraint]:
        """Returns the constraints that preserve the required podAffinity of `pod_class` and of other pods."""
        placement, constraints = self._cluster.placement, []
        for term, nodes in (
            find_nodes_with_live_matches(placement, pod_class) if pod_class.spec.affinity.pod_affinity.required else ()
        ):
            detail = (
                f"in every {term.topology_key} domain that can take it, the pods that match its required podAffinity"
                " are terminating; run again once they are replaced"
            )
            constraints.append(NodeConstraint(nodes, Hold(HoldReason.PINNED, detail), applies_to_drains=True))
        for dependency in list_dependencies(placement, pod):
            if remaining_dependent := next(
                (other for other in dependency.dependents if other.node not in self._drained_nodes), None
            ):
                hold = dependency.build_hold(remaining_dependent)
                constraints.append(NodeConstraint(dependency.domain_nodes, hold, applies_to_drains=True))
            else:
                # `pod` must move first: a drained dependent can't be scheduled in another domain until it is there.
                constraints.append(NodeConstraint(dependency.domain_nodes))
                constraints.append(
                    NodeConstraint(find_nodes_with_capacity_for_dependents(placement, pod_class, dependency))
                )
        return constraints

    def add_incompatibility(
        self, hold: Hold, pod_class: PodClass, candidate_nodes: Mask, compatible_nodes: Mask
    ) -> Hold:
        """Returns `hold`, with the reason why `candidate_nodes` outside `compatible_nodes` were excluded."""
        description = next(
            describe_incompatibilities(self._cluster, pod_class, candidate_nodes & ~compatible_nodes), None
        )
        if description is None:
            return hold
        if has_any(candidate_nodes & compatible_nodes):
            return hold.append_advice(description)
        return Hold(HoldReason.NO_REPLACEMENT, description)


def describe_incompatibilities(cluster: ClusterState, pod_class: PodClass, nodes: Mask) -> Iterator[str]:
    """Yields a clause for each reason why a pod of `pod_class` may fail to start on some of `nodes`."""
    for incompatibility in cluster.compatibility.list_incompatibilities(pod_class):
        if has_any(excluded := nodes & incompatibility.nodes):
            yield incompatibility.describe_nodes(
                format_truncated_list([cluster.nodes.names[index] for index in excluded.nonzero()[0]], _MAX_NODE_NAMES)
            )
