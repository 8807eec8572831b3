"""The kinds that a snapshot holds, and where the API serves them."""

from typing import NamedTuple

from rebalancer.cluster.api import autoscaling, core, network, pods, storage, workloads
from rebalancer.cluster.api.horizontal_autoscaling import HorizontalPodAutoscaler
from rebalancer.cluster.api.meta import Object


class KindInfo(NamedTuple):
    """The API path of a kind, and how to proceed when its objects are unavailable."""

    api_version: str
    plural: str
    assumption_if_missing: str
    """The assumption that a plan makes when a file has no objects of this kind. Empty if no note is needed."""
    is_optional: bool = False
    """Whether a pass continues without the RBAC permission to list the kind, or if its objects are unreadable."""
    is_custom: bool = False
    """Whether the kind is a custom resource, which may not be installed and is served only as JSON."""

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    @property
    def path(self) -> str:
        return f"/{'apis' if '/' in self.api_version else 'api'}/{self.api_version}/{self.plural}"


_STORAGE_API_VERSION = "storage.k8s.io/v1"

KINDS: dict[type[Object], KindInfo] = {
    pods.Pod: KindInfo("v1", "pods", "nodes are assumed to be empty"),
    core.Node: KindInfo("v1", "nodes", "no pod can move"),
    workloads.ReplicaSet: KindInfo("apps/v1", "replicasets", "replica counts are taken from the pods"),
    workloads.Deployment: KindInfo("apps/v1", "deployments", "rollouts are not detected and surge is disabled"),
    workloads.StatefulSet: KindInfo("apps/v1", "statefulsets", ""),
    workloads.ReplicationController: KindInfo("v1", "replicationcontrollers", ""),
    workloads.PodDisruptionBudget: KindInfo("policy/v1", "poddisruptionbudgets", "no PodDisruptionBudget applies"),
    core.Namespace: KindInfo("v1", "namespaces", "namespaces have no labels but their names"),
    core.Service: KindInfo("v1", "services", "default spreading follows controllers alone"),
    core.ResourceQuota: KindInfo("v1", "resourcequotas", ""),
    core.PriorityClass: KindInfo("scheduling.k8s.io/v1", "priorityclasses", ""),
    storage.PersistentVolumeClaim: KindInfo(
        "v1", "persistentvolumeclaims", "pods with PersistentVolumeClaims are held"
    ),
    storage.PersistentVolume: KindInfo("v1", "persistentvolumes", "pods with PersistentVolumeClaims are held"),
    storage.StorageClass: KindInfo(_STORAGE_API_VERSION, "storageclasses", ""),
    storage.CSINode: KindInfo(_STORAGE_API_VERSION, "csinodes", "nodes have no volume attachment limit"),
    storage.CSIStorageCapacity: KindInfo(_STORAGE_API_VERSION, "csistoragecapacities", ""),
    storage.VolumeAttachment: KindInfo(_STORAGE_API_VERSION, "volumeattachments", ""),
    HorizontalPodAutoscaler: KindInfo("autoscaling/v2", "horizontalpodautoscalers", ""),
    core.LimitRange: KindInfo("v1", "limitranges", ""),
    network.NetworkPolicy: KindInfo("networking.k8s.io/v1", "networkpolicies", ""),
    workloads.Rollout: KindInfo("argoproj.io/v1alpha1", "rollouts", "", is_optional=True, is_custom=True),
    autoscaling.VerticalPodAutoscaler: KindInfo(
        "autoscaling.k8s.io/v1", "verticalpodautoscalers", "", is_optional=True, is_custom=True
    ),
}
BUILT_IN_KINDS = {kind: kind_info for kind, kind_info in KINDS.items() if not kind_info.is_custom}
CLUSTER_SCOPED = {
    *(core.Node, core.Namespace, core.PriorityClass),
    *(storage.PersistentVolume, storage.StorageClass, storage.CSINode, storage.VolumeAttachment),
}
LATER_KINDS = (
    *(HorizontalPodAutoscaler, core.LimitRange, network.NetworkPolicy),
    *(workloads.Rollout, autoscaling.VerticalPodAutoscaler),
)
"""The kinds added after release 0.1. A snapshot's `optionalKinds` names those that its writer listed."""
