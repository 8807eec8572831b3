"""A move: the pod to remove from its node, the method, and the predicted destination of its replacement."""

from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple, assert_never

import numpy as np
from msgspec.structs import replace

from rebalancer.cluster.api.pods import SpreadConstraint
from rebalancer.cluster.pod import Pod, PodClass
from rebalancer.cluster.workloads import is_replaced_immediately
from rebalancer.scheduler.arrays import Mask
from rebalancer.scheduler.node_selection import NodeScores
from rebalancer.scheduler.nodes import NodeTable, is_karpenter_node

_MAX_LIKELIEST_NODES = 6


class Method(StrEnum):
    """A way to move a pod. Each has an entry in `planner/methods/registry.py` and `mover/methods/registry.py`."""

    SURGE = "surge"
    """The replacement is available before the old pod is evicted."""
    EVICT = "evict"
    """The old pod is evicted first, and its controller then replaces it."""

    @property
    def starts_replacement_first(self) -> bool:
        """Whether the old pod is detached, and keeps serving until its replacement is available."""
        match self:
            case Method.SURGE:
                return True
            case Method.EVICT:
                return False
        assert_never(self)


@dataclass(frozen=True)
class PlacementPlan:
    """The predicted and the acceptable destination nodes of a replacement, and the steering that makes them agree."""

    nodes: NodeTable
    pod_class: PodClass
    """The replacement's pod class, which may differ from the old pod's."""
    node_scores: NodeScores
    acceptable: Mask
    steered: list[str]
    """The nodes that need the steering taint."""
    waits_for_termination: bool
    """Whether the replacement is scheduled only after the old pod has terminated."""
    alternative_nodes: frozenset[str] = frozenset()
    """The other possible destinations, if the deferred replacements and this one are scheduled in another order."""
    max_retries: int = 0
    """How many replacements a surge may discard because the scheduler's sample had no acceptable node."""
    spread_constraint: SpreadConstraint | None = None
    """The topology spread constraint whose skew the move must reduce."""
    forbidden_nodes: frozenset[str] | None = None
    """If set, as in a drain, `acceptable` is only a preference: a replacement may stay on any node but these."""
    is_packing: bool = False
    """Whether the move packs pods, so that its taints are kept for the pass's later moves."""

    @cached_property
    def likeliest_nodes(self) -> list[str]:
        """The first few acceptable nodes among those that tie for the top score."""
        best_nodes = self.node_scores.get_best_nodes()
        node_indexes = best_nodes[self.acceptable[best_nodes]][:_MAX_LIKELIEST_NODES].tolist()
        return [self.nodes.names[node] for node in node_indexes or [self._find_best_acceptable_node()]]

    def _find_best_acceptable_node(self) -> int:
        return int(np.where(self.acceptable, self.node_scores.totals, -1).argmax())

    def accepts_node(self, node: str) -> bool:
        return node in self.nodes.index and bool(self.acceptable[self.nodes.index[node]])

    def permits_node(self, node: str) -> bool:
        """Returns whether a replacement that the scheduler has bound to `node` may stay there."""
        if self.accepts_node(node):
            return True
        return bool(node) and self.forbidden_nodes is not None and node not in self.forbidden_nodes

    def select_nodes_to_taint(self, tainted: set[str], max_count: int) -> set[str]:
        """Returns at most `max_count` nodes that should have the steering taint for this move. The `tainted` nodes have
        it now.

        A taint that does not affect this move is retained, since a later move may need it. None is retained if nodes
        have other PreferNoSchedule taints, because it would change their normalized score, nor on Karpenter's nodes,
        because Karpenter treats it as NoSchedule.
        """
        retained = [] if self.nodes.has_soft_taints else sorted(tainted.difference(self.steered))
        retained = [name for name in retained if not (self.accepts_node(name) or self._is_karpenter_node(name))]
        return {*self.steered, *retained[: max_count - len(self.steered)]}

    def select_persistent_taints(self, tainted: set[str]) -> set[str]:
        """Returns the `tainted` nodes that keep the steering taint while no replacement awaits the scheduler."""
        return {name for name in tainted if not self._is_karpenter_node(name)} if self.is_packing else set()

    def _is_karpenter_node(self, name: str) -> bool:
        return name in self.nodes.index and is_karpenter_node(self.nodes.nodes[self.nodes.index[name]])

    def predicts_node(self, node: str) -> bool:
        is_expected = node in self.nodes.index and self.nodes.index[node] in self.node_scores.find_possible_winners()
        return is_expected or node in self.alternative_nodes


class ChargedBudget(NamedTuple):
    """The PodDisruptionBudget that an eviction counts against."""

    name: str
    disruptions_allowed: int
    """How many disruptions it allowed when the move was planned."""


class Move(NamedTuple):
    """One planned move. It is immutable: events report its progress."""

    pod: Pod
    workload: str
    """The workload's key, `namespace/Kind/name`."""
    replica_count: int
    """The workload's desired replica count."""
    strategy_index: int
    """The strategy's index in the pass's list of strategies."""
    strategy_name: str
    reason: str
    wave: int
    """The round in which it was planned. Each round builds on moves that ended in the one before."""
    method: Method
    is_first: bool
    """Whether no replacement of this workload has become available yet in this pass."""
    budget: ChargedBudget | None
    placement_plan: PlacementPlan | None
    """None for a finished pod, which nothing replaces, and if `leaves_pending` is true."""
    is_outage: bool = False
    """Whether the workload will have no ready pod until the replacement runs.

    The policy, a flag or an annotation allows that.
    """
    lacks_readiness_probe: bool = False
    """The pod is a last replica behind a Service, and its replacement reports Ready before it serves."""
    is_autoscaled: bool = False
    """A HorizontalPodAutoscaler owns the workload's replica count, and counts a detached pod."""
    evicts_on_ready: bool = False
    """The HorizontalPodAutoscaler would scale up, so the old pod is evicted as soon as the replacement is ready."""
    pending_pod_key: str | None = None
    """The Pending pod, as `namespace/name`, for which this move frees capacity."""
    leaves_pending: bool = False
    """No other node can take the pod, and --allow-pending accepts that its replacement stays Pending."""
    ready_count: int = 0
    """How many pods of the workload were serving when the move was planned."""
    stalled_replica_count: int | None = None
    """If the workload's rollout is stalled, the replica count of the pod's own controller."""
    may_evict_first: bool = False
    """If this surge's replacement runs and never becomes ready, the drain may evict the old pod first instead."""

    @property
    def destination(self) -> str:
        return self.placement_plan.likeliest_nodes[0] if self.placement_plan else ""

    @property
    def is_deferred(self) -> bool:
        """Whether the controller, such as a StatefulSet, creates the replacement only after the old pod terminates."""
        return self.placement_plan is not None and not is_replaced_immediately(self.pod.pod_class)

    def build_placeholder_pod(self, node: str) -> Pod:
        """Returns a placeholder pod that represents the replacement once it is available on `node`."""
        pod, pod_class = self.pod, self.placement_plan.pod_class if self.placement_plan else self.pod.pod_class
        return replace(
            pod, name=f"{pod.name}'", uid=f"{pod.uid}'", node=node, pod_class=pod_class, ready_since=0, deleted_at=None
        )
