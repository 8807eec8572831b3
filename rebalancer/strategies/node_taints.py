"""Moves pods off nodes whose taints they do not tolerate."""

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np

from rebalancer.cluster.api.core import Taint
from rebalancer.cluster.pod import Pod
from rebalancer.holds import Hold, HoldReason
from rebalancer.policy import arguments
from rebalancer.scheduler.arrays import Mask
from rebalancer.scheduler.caching import cache_method
from rebalancer.scheduler.nodes import MASK_CACHE_SIZE, SOFT_EFFECT
from rebalancer.scheduler.taints import Tolerations, tolerates_taint
from rebalancer.strategies.framework.base import DestinationFilter, NodeConstraint, ProposedMove
from rebalancer.strategies.framework.per_pod import PerPodStrategy
from rebalancer.strategies.framework.severity import UNTOLERATED_TAINT

_ALL_NODES_TAINTED = Hold(
    HoldReason.NO_BETTER_NODE, "every node that it fits on has a PreferNoSchedule taint that it does not tolerate"
)


class RemovePodsViolatingNodeTaints(PerPodStrategy[arguments.RemovePodsViolatingNodeTaints], DestinationFilter):
    """Selects each pod whose node has a taint that the arguments include and that the pod does not tolerate."""

    severity = UNTOLERATED_TAINT
    violation_summary = "found on a node with a taint that it does not tolerate"

    def _includes_taint(self, taint: Taint) -> bool:
        config, names = self.arguments, {taint.key, taint.key_and_value}
        # Pods that do not tolerate NoExecute are removed by Kubernetes itself.
        return (
            (taint.effect == "NoSchedule" or (taint.effect == SOFT_EFFECT and config.include_prefer_no_schedule))
            and names.isdisjoint(config.excluded_taints)
            and not (config.included_taints and names.isdisjoint(config.included_taints))
        )

    @cached_property
    def _included_taints(self) -> Mask:
        return np.array([*map(self._includes_taint, self.cluster.nodes.taint_index.taints)], bool)

    @cached_property
    def _get_tolerated_nodes(self) -> Callable[[Tolerations], Mask]:
        return cache_method(self._match_tolerations, MASK_CACHE_SIZE)

    def _match_tolerations(self, tolerations: Tolerations) -> Mask:
        mask: Mask = self.cluster.nodes.taint_index.count_untolerated(tolerations, self._included_taints) == 0
        return mask

    @cached_property
    def _taints_by_node(self) -> dict[str, list[Taint]]:
        taints_by_node: dict[str, list[Taint]] = {}
        for taint, nodes in self.cluster.nodes.taints.items():
            for node in nodes if self._includes_taint(taint) else ():
                taints_by_node.setdefault(self.cluster.nodes.names[node], []).append(taint)
        return taints_by_node

    def describe_violation(self, pod: Pod) -> str | None:
        taints, tolerations = self._taints_by_node.get(pod.node), pod.pod_class.spec.tolerations
        if not taints or self._get_tolerated_nodes(tolerations)[self.cluster.nodes.index[pod.node]]:
            return None
        taint = next(taint for taint in taints if not tolerates_taint(tolerations, taint))
        return f"it does not tolerate the taint {taint.key_and_value}:{taint.effect} on {pod.node}"

    def get_node_constraints(self, proposal: ProposedMove) -> Iterator[NodeConstraint]:
        if self.arguments.include_prefer_no_schedule and self.selects_pod(proposal.pod):
            yield NodeConstraint(self._get_tolerated_nodes(proposal.pod_class.spec.tolerations), _ALL_NODES_TAINTED)
