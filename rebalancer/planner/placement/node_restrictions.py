"""Keeps moves off spot nodes and off nodes whose GPUs are unused, under every strategy."""

from collections.abc import Iterator

from rebalancer.holds import Hold, HoldReason, Setting
from rebalancer.scheduler.arrays import has_any
from rebalancer.strategies.framework.base import NodeConstraint, ProposedMove
from rebalancer.strategies.framework.cluster_state import ClusterState
from rebalancer.strategies.framework.reporting import NodeRemover

_SPOT_ADVICE = "add on-demand capacity, give it a preferred node affinity for spot, or add spotNodes to pods.allow"
_NOT_ON_SPOT = Hold(
    HoldReason.SPOT,
    f"only spot nodes could take it, and its workload does not run on spot; {_SPOT_ADVICE}",
    (Setting.SPOT_NODES,),
)
_LAST_ON_DEMAND_REPLICA = Hold(
    HoldReason.SPOT,
    f"only spot nodes could take it, and it is its workload's last on-demand replica; {_SPOT_ADVICE}",
    (Setting.SPOT_NODES,),
)
_ONLY_EMPTY_GPU_NODES = Hold(
    HoldReason.GPU,
    "only nodes whose GPUs are all free could take it, and those are kept for pods that need them;"
    " add other capacity, or add emptyGpuNodes to pods.allow",
    (Setting.EMPTY_GPU_NODES,),
)


def list_node_restrictions(cluster: ClusterState, proposal: ProposedMove) -> list[NodeConstraint]:
    """Returns the constraints on `proposal` that follow from the nodes' capacity types and accelerators."""
    return [*_iter_spot_constraints(cluster, proposal), *_iter_accelerator_constraints(cluster, proposal)]


def _iter_spot_constraints(cluster: ClusterState, proposal: ProposedMove) -> Iterator[NodeConstraint]:
    spot_nodes, strategy = cluster.spot_nodes, proposal.strategy
    if not spot_nodes.is_mixed or "spotNodes" in strategy.rules.allow:
        return
    if proposal.source is not None and spot_nodes.mask[proposal.source]:
        if strategy.must_evict:
            yield NodeConstraint(spot_nodes.mask)
    elif not spot_nodes.is_spot_preferred(proposal.pod_class):
        # The placement has the pod on no node, so these are the counts of the other replicas.
        spot_count, on_demand_count = spot_nodes.count_replicas(proposal.pod.pod_class)
        if strategy.must_evict:
            yield NodeConstraint(~spot_nodes.mask)
        elif not spot_count:
            yield NodeConstraint(~spot_nodes.mask, _NOT_ON_SPOT)
        elif not on_demand_count and proposal.source is not None:
            yield NodeConstraint(~spot_nodes.mask, _LAST_ON_DEMAND_REPLICA, is_persistent=False)


def _iter_accelerator_constraints(cluster: ClusterState, proposal: ProposedMove) -> Iterator[NodeConstraint]:
    strategy = proposal.strategy
    # A strategy that empties nodes ranks them itself.
    if not cluster.accelerators.names or isinstance(strategy, NodeRemover) or "emptyGpuNodes" in strategy.rules.allow:
        return
    unused_nodes = cluster.accelerators.find_unused_nodes(proposal.pod_class)
    if proposal.source is not None:
        unused_nodes[proposal.source] = False
    if has_any(unused_nodes & proposal.acceptable):
        yield NodeConstraint(~unused_nodes, _ONLY_EMPTY_GPU_NODES if strategy.preserves_gpu_nodes else None)
