"""The chain of objects that own a pod."""

from rebalancer.cluster.api.meta import Object
from rebalancer.cluster.api.workloads import Deployment, Rollout
from rebalancer.cluster.pod import PodClass
from rebalancer.cluster.snapshot import Snapshot
from rebalancer.cluster.workloads import get_controller

_TOP_LEVEL_KINDS: dict[str, type[Object]] = {"Deployment": Deployment, "Rollout": Rollout}


def list_owners(snapshot: Snapshot, pod_class: PodClass) -> list[Object]:
    """Returns the controller of `pod_class` and then its Deployment or Rollout, omitting any that `snapshot` lacks."""
    controller = get_controller(snapshot, pod_class)
    parent_reference = controller.metadata.controller if controller else pod_class.owner
    kind = _TOP_LEVEL_KINDS.get(parent_reference.kind) if parent_reference else None
    top_level_owner = (
        snapshot.get_object(kind, parent_reference.name, pod_class.namespace) if kind and parent_reference else None
    )
    return [owner for owner in (controller, top_level_owner) if owner]
