"""Classifies how a change to an object other than a pod affects a plan that is being executed."""

from msgspec.structs import replace

from rebalancer.cluster.api import core, workloads
from rebalancer.cluster.api.horizontal_autoscaling import HorizontalPodAutoscaler
from rebalancer.cluster.api.meta import Object
from rebalancer.cluster.well_known import STEERING_TAINT

# A planner reads these from the snapshot each time that it needs them, so a change to one makes nothing stale.
_UNCACHED_KINDS = (
    workloads.ReplicaSet,
    workloads.Deployment,
    workloads.StatefulSet,
    workloads.ReplicationController,
    workloads.Rollout,
)
_UNCACHED_STATUS_KINDS = (workloads.PodDisruptionBudget, core.ResourceQuota)


def invalidates_plan(before: Object | None, after: Object | None) -> bool:
    """Returns whether the change of a node or PDB from `before` to `after` could invalidate a planned move."""
    return _get_planning_fields(before) != _get_planning_fields(after)


def _get_planning_fields(item: Object | None) -> object:
    if isinstance(item, core.Node):
        taints = [taint for taint in item.spec.taints if taint.key != STEERING_TAINT]
        return replace(item.metadata, labels={}), item.spec.unschedulable, taints, replace(item.status, images=())
    return item.spec if isinstance(item, workloads.PodDisruptionBudget) else None


def affects_scores(kind: type[Object], before: Object | None, after: Object | None) -> bool:
    """Returns whether the planner should load the change from `before` to `after` soon, if not immediately."""
    if before is None or after is None:
        return kind not in _UNCACHED_KINDS
    if isinstance(before, core.Node) and isinstance(after, core.Node):
        return (before.metadata.labels, before.status.images) != (after.metadata.labels, after.status.images)
    if isinstance(before, HorizontalPodAutoscaler) and isinstance(after, HorizontalPodAutoscaler):
        # The planner indexes these by target, and reads the other fields from the snapshot at each use.
        return before.spec.scale_target_ref != after.spec.scale_target_ref
    if kind in _UNCACHED_KINDS:
        return before.metadata.owner_references != after.metadata.owner_references
    return kind not in _UNCACHED_STATUS_KINDS and before != after
