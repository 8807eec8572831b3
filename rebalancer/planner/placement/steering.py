"""The nodes to taint, so that the scheduler chooses an acceptable one."""

from typing import NamedTuple

import numpy as np

from rebalancer.holds import Hold, HoldReason, Setting
from rebalancer.scheduler.arrays import Mask
from rebalancer.scheduler.model import SchedulingSimulation
from rebalancer.scheduler.node_selection import NodeScores
from rebalancer.scheduler.nodes import STEERING, is_karpenter_node
from rebalancer.scheduler.taints import tolerates_taint
from rebalancer.strategies.framework.cluster_state import ClusterState

_DETAIL_PREFIX = "the scheduler would not choose an acceptable node"
# Karpenter's simulations treat the steering taint as NoSchedule.
_KARPENTER_ACTIVE_HOLD = Hold(
    HoldReason.NEEDS_STEERING,
    f"{_DETAIL_PREFIX}, and steering could make Karpenter add a node while pods are Pending or it removes one;"
    " run again",
)


class Steering(NamedTuple):
    """The nodes to taint, and the predicted node scores with those taints."""

    node_scores: NodeScores
    nodes: list[int]
    max_retries: int = 0
    needs_retries: bool = False
    """Whether the probability that the first replacement's sample has no acceptable node exceeds `MAX_RISK`."""


def plan_steering(
    cluster: ClusterState,
    simulation: SchedulingSimulation,
    acceptable: Mask,
    may_taint: bool,
    max_steered_nodes: int,
    tainted: Mask | None = None,
    can_retry: bool = False,
) -> Steering | Hold:
    """Returns the nodes to taint so that the scheduler selects an `acceptable` node, or a hold.

    The `tainted` nodes have the taint in any case, for other moves. If `can_retry` is true, a replacement on another
    node is discarded, so it is enough that one of several consecutive samples selects an acceptable node.
    """
    unsteered_scores = simulation.score_nodes(tainted)
    can_retry = can_retry and bool(unsteered_scores.search_orders)
    max_retries = unsteered_scores.get_max_retries() if can_retry else 0
    if unsteered_scores.has_dominant_node_in_every_sample(acceptable):
        return Steering(unsteered_scores, [], max_retries)
    is_likely_to_miss = unsteered_scores.is_likely_to_miss(acceptable)
    if is_likely_to_miss and not can_retry:
        return _build_sampling_hold(cluster)
    result = _find_taints(
        cluster, simulation, unsteered_scores, acceptable, may_taint, max_steered_nodes, tainted, can_retry
    )
    if not can_retry:
        return result
    if isinstance(result, Hold):
        # Late in a pass, some samples may need too many taints. A retry can still succeed in the other samples.
        if not unsteered_scores.is_likely_to_select(acceptable, can_retry=True):
            return result
        return Steering(unsteered_scores, [], max_retries, needs_retries=True)
    if is_likely_to_miss and not result.node_scores.is_likely_to_select(acceptable, can_retry=True):
        return _build_sampling_hold(cluster)
    return Steering(result.node_scores, result.nodes, max_retries, is_likely_to_miss)


def _find_taints(
    cluster: ClusterState,
    simulation: SchedulingSimulation,
    unsteered_scores: NodeScores,
    acceptable: Mask,
    may_taint: bool,
    max_steered_nodes: int,
    tainted: Mask | None,
    can_retry: bool,
) -> Steering | Hold:
    """Taints each unacceptable node that could win, and rescores until none remains. Returns a hold on failure."""
    node_scores, steered = unsteered_scores, np.zeros(len(acceptable), bool) if tainted is None else tainted.copy()
    while len(unacceptable_winners := node_scores.find_unacceptable_winners(acceptable, can_retry)):
        if tolerates_taint(simulation.pod_class.spec.tolerations, STEERING):
            return Hold(HoldReason.BAD_PLACEMENT, f"{_DETAIL_PREFIX}, and it tolerates the steering taint")
        if steered[unacceptable_winners].all():
            return Hold(HoldReason.BAD_PLACEMENT, f"{_DETAIL_PREFIX}, even with steering")
        steered[unacceptable_winners] = True
        if steered.sum() > max_steered_nodes:
            return Hold(
                HoldReason.BAD_PLACEMENT,
                f"{_DETAIL_PREFIX}, and steering would taint more nodes than moves.maxSteeredNodes"
                f" ({max_steered_nodes})",
                (Setting.MAX_STEERED_NODES,),
            )
        node_scores = simulation.score_nodes(steered)
    if node_scores is unsteered_scores:
        return Steering(node_scores, [])
    if not cluster.policy.moves.steering:
        return Hold(HoldReason.NEEDS_STEERING, f"{_DETAIL_PREFIX}; turn on moves.steering", (Setting.STEERING,))
    if not may_taint and cluster.snapshot.history.steering_refusal:
        return Hold(
            HoldReason.MISSING_PERMISSION, f"{_DETAIL_PREFIX}, and admission control refuses the steering taint"
        )
    if not may_taint:
        return Hold(
            HoldReason.MISSING_PERMISSION, f"{_DETAIL_PREFIX}, and steering needs the RBAC permission to patch nodes"
        )
    nodes = steered.nonzero()[0].tolist()
    if any(is_karpenter_node(cluster.nodes.nodes[node]) for node in nodes) and cluster.is_karpenter_placing_pods():
        return _KARPENTER_ACTIVE_HOLD
    return Steering(node_scores, nodes)


def _build_sampling_hold(cluster: ClusterState) -> Hold:
    """Returns the hold for a pod whose sample may have no acceptable node, which no taint can change."""
    sample_size = cluster.scheduler.sample_size
    cause = f"kube-scheduler scores a sample of {sample_size:,} nodes, which too often has no acceptable node"
    if not cluster.policy.moves.surge:
        return Hold(HoldReason.BAD_PLACEMENT, f"{cause}; turn on moves.surge, which can retry", (Setting.SURGE,))
    return Hold(
        HoldReason.BAD_PLACEMENT,
        f"{cause}; set percentageOfNodesToScore to 100 in kube-scheduler and under `scheduler` in the policy,"
        f" or cordon the fullest nodes during a pass, until at most {sample_size:,} nodes are schedulable",
    )
