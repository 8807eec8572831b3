"""Moves pods to the nodes that their node affinity requires or prefers, if those have free capacity."""

from collections.abc import Iterator

from rebalancer.cluster.pod import Pod, PodClass
from rebalancer.holds import Hold, HoldReason
from rebalancer.policy import arguments
from rebalancer.scheduler.arrays import FloatArray, Mask
from rebalancer.scheduler.caching import cache_method
from rebalancer.strategies.framework.base import DestinationFilter, NodeConstraint, ProposedMove, StrategyContext
from rebalancer.strategies.framework.per_pod import PerPodStrategy
from rebalancer.strategies.framework.severity import UNMET_PREFERENCE, VIOLATED_AFFINITY

_NO_CAPACITY_ON_PREFERRED_NODES = Hold(
    HoldReason.NO_CAPACITY, "it fits on none of the nodes that its node affinity prefers; add capacity there"
)
_SOURCE_IS_PREFERRED = Hold(
    HoldReason.NO_BETTER_NODE, "its node affinity prefers its own node to every other node that it fits on"
)


class RemovePodsViolatingNodeAffinity(PerPodStrategy[arguments.RemovePodsViolatingNodeAffinity], DestinationFilter):
    """Selects each pod whose node violates its required node affinity, or lacks the highest preferred weight."""

    violation_summary = "found on a node that its node affinity excludes or ranks lower"

    def __init__(self, strategy_arguments: arguments.RemovePodsViolatingNodeAffinity, context: StrategyContext) -> None:
        super().__init__(strategy_arguments, context)
        self._checks_required = any(
            affinity_type.startswith("required") for affinity_type in strategy_arguments.node_affinity_type
        )
        self._checks_preferred = any(
            affinity_type.startswith("preferred") for affinity_type in strategy_arguments.node_affinity_type
        )
        self._get_affinity = cache_method(self._evaluate_affinity, 64)

    def _evaluate_affinity(self, pod_class: PodClass) -> tuple[Mask, FloatArray, float]:
        """Returns the nodes that `pod_class` requires, each node's weight, and the highest eligible weight."""
        nodes, spec = self.cluster.nodes, pod_class.spec
        required, weights = nodes.match_required_affinity(spec), nodes.sum_preferred_weights(spec)
        reachable = self.cluster.destinations & required & nodes.match_tolerations(spec.tolerations)
        return required, weights, float(weights[reachable].max(initial=0))

    def get_severity(self, pod: Pod) -> float:
        is_misplaced = (
            self._checks_required and not self._get_affinity(pod.pod_class)[0][self.cluster.nodes.index[pod.node]]
        )
        return VIOLATED_AFFINITY if is_misplaced else UNMET_PREFERENCE

    def is_order_significant(self) -> bool:
        """Returns whether preferred affinity is checked, since pods then compete for their preferred nodes."""
        return self._checks_preferred

    def describe_violation(self, pod: Pod) -> str | None:
        spec, node = pod.pod_class.spec, self.cluster.nodes.index[pod.node]
        affinity = spec.affinity.node_affinity
        if not (spec.node_selector or affinity.required or affinity.preferred):
            return None
        if self._checks_required and not self._get_affinity(pod.pod_class)[0][node]:
            return f"{pod.node} no longer matches its required node affinity or nodeSelector"
        if self._checks_preferred and affinity.preferred:
            _, weights, max_weight = self._get_affinity(pod.pod_class)
            if weights[node] < max_weight:
                return (
                    f"its preferred node affinity gives {pod.node} {weights[node]:.0f},"
                    f" and other nodes {max_weight:.0f}"
                )
        return None

    def get_node_constraints(self, proposal: ProposedMove) -> Iterator[NodeConstraint]:
        pod_class = proposal.pod.pod_class
        if not (
            self._checks_preferred
            and pod_class.spec.affinity.node_affinity.preferred
            and self.selects_pod(proposal.pod)
        ):
            return
        required, weights, _ = self._get_affinity(pod_class)
        is_misplaced = self._checks_required and proposal.source is not None and not required[proposal.source]
        if proposal.strategy is self and proposal.source is not None and not is_misplaced:
            yield NodeConstraint(weights > weights[proposal.source], _NO_CAPACITY_ON_PREFERRED_NODES)
        # The pod must move directly to the best available node, or it would be moved again.
        yield NodeConstraint(weights >= weights[proposal.acceptable].max(initial=0), _SOURCE_IS_PREFERRED)
