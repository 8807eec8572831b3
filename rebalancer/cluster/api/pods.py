"""The fields of a Pod that affect scheduling, admission or eviction."""

from datetime import datetime
from typing import Annotated

from msgspec import field

from rebalancer.cluster.api.meta import (
    ApiStruct,
    Labels,
    LabelSelector,
    NodeSelector,
    NodeSelectorTerm,
    Object,
    PresenceMarker,
    Quantities,
    Resources,
)
from rebalancer.cluster.api.security import PodSecurityContext, SecurityContext


class Port(ApiStruct, frozen=True):
    host_port: Annotated[int, 2] = 0
    container_port: Annotated[int, 3] = 0
    protocol: Annotated[str, 4] = "TCP"
    host_ip: Annotated[str, 5] = field(default="", name="hostIP")


class RestartRule(ApiStruct, frozen=True):
    action: Annotated[str, 1] = ""


class VolumeMount(ApiStruct, frozen=True):
    name: Annotated[str, 1] = ""
    read_only: Annotated[bool, 2] = False
    mount_path: Annotated[str, 3] = ""
    bind_mount_options: Annotated[tuple[str, ...], 8] = ()


class Probe(ApiStruct, frozen=True):
    """The timing of a probe. Its handler, which can contain secrets, is not read."""

    initial_delay_seconds: Annotated[int, 2] = 0
    timeout_seconds: Annotated[int, 3] = 1
    period_seconds: Annotated[int, 4] = 10
    success_threshold: Annotated[int, 5] = 1
    failure_threshold: Annotated[int, 6] = 3

    @property
    def attempt_seconds(self) -> int:
        """The longest time from one attempt to the next."""
        return max(self.period_seconds, self.timeout_seconds)


class Container(ApiStruct, frozen=True):
    name: Annotated[str, 1] = ""
    image: Annotated[str, 2] = ""
    ports: Annotated[tuple[Port, ...], 6] = ()
    resources: Annotated[Resources, 8] = Resources()
    volume_mounts: Annotated[tuple[VolumeMount, ...], 9] = ()
    readiness_probe: Annotated[Probe | None, 11] = None
    image_pull_policy: Annotated[str, 14] = ""
    security_context: Annotated[SecurityContext, 15] = SecurityContext()
    startup_probe: Annotated[Probe | None, 22] = None
    restart_policy: Annotated[str, 24] = ""
    restart_policy_rules: Annotated[tuple[RestartRule, ...], 25] = ()


class Toleration(ApiStruct, frozen=True):
    key: Annotated[str, 1] = ""
    operator: Annotated[str, 2] = ""
    value: Annotated[str, 3] = ""
    effect: Annotated[str, 4] = ""


class PreferredNodeTerm(ApiStruct, frozen=True):
    weight: Annotated[int, 1] = 0
    preference: Annotated[NodeSelectorTerm, 2] = NodeSelectorTerm()


_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


class NodeAffinity(ApiStruct, frozen=True):
    required: Annotated[NodeSelector | None, 1] = field(default=None, name=_REQUIRED)
    preferred: Annotated[tuple[PreferredNodeTerm, ...], 2] = field(default=(), name=_PREFERRED)


class PodAffinityTerm(ApiStruct, frozen=True):
    label_selector: Annotated[LabelSelector | None, 1] = None
    namespaces: Annotated[tuple[str, ...], 2] = ()
    topology_key: Annotated[str, 3] = ""
    namespace_selector: Annotated[LabelSelector | None, 4] = None


class PreferredPodTerm(ApiStruct, frozen=True):
    weight: Annotated[int, 1] = 0
    pod_affinity_term: Annotated[PodAffinityTerm, 2] = PodAffinityTerm()


class PodAffinity(ApiStruct, frozen=True):
    required: Annotated[tuple[PodAffinityTerm, ...], 1] = field(default=(), name=_REQUIRED)
    preferred: Annotated[tuple[PreferredPodTerm, ...], 2] = field(default=(), name=_PREFERRED)


class Affinity(ApiStruct, frozen=True):
    node_affinity: Annotated[NodeAffinity, 1] = NodeAffinity()
    pod_affinity: Annotated[PodAffinity, 2] = PodAffinity()
    pod_anti_affinity: Annotated[PodAffinity, 3] = PodAffinity()


class SpreadConstraint(ApiStruct, frozen=True):
    max_skew: Annotated[int, 1] = 0
    topology_key: Annotated[str, 2] = ""
    when_unsatisfiable: Annotated[str, 3] = ""
    label_selector: Annotated[LabelSelector | None, 4] = None
    min_domains: Annotated[int, 5] = 1
    node_affinity_policy: Annotated[str, 6] = "Honor"
    node_taints_policy: Annotated[str, 7] = "Ignore"
    match_label_keys: Annotated[tuple[str, ...], 8] = ()


class HostPath(ApiStruct, frozen=True):
    path: Annotated[str, 1] = ""


class EmptyDir(ApiStruct, frozen=True):
    medium: Annotated[str, 1] = ""


class GceDisk(ApiStruct, frozen=True):
    pd_name: Annotated[str, 1] = ""
    read_only: Annotated[bool, 4] = False


class EbsVolume(ApiStruct, frozen=True):
    volume_id: Annotated[str, 1] = field(default="", name="volumeID")


class IscsiVolume(ApiStruct, frozen=True):
    iqn: Annotated[str, 2] = ""
    read_only: Annotated[bool, 6] = False


class RbdVolume(ApiStruct, frozen=True):
    monitors: Annotated[tuple[str, ...], 1] = ()
    image: Annotated[str, 2] = ""
    pool: Annotated[str, 4] = "rbd"
    read_only: Annotated[bool, 8] = False


class ClaimSource(ApiStruct, frozen=True):
    claim_name: Annotated[str, 1] = ""
    read_only: Annotated[bool, 2] = False


class NfsVolume(ApiStruct, frozen=True):
    read_only: Annotated[bool, 3] = False


class ImageSource(ApiStruct, frozen=True):
    reference: Annotated[str, 1] = ""


class InlineCsiSource(ApiStruct, frozen=True):
    driver: Annotated[str, 1] = ""


class Volume(ApiStruct, frozen=True):
    name: Annotated[str, 1] = ""
    host_path: Annotated[HostPath | None, (2, 1)] = None
    empty_dir: Annotated[EmptyDir | None, (2, 2)] = None
    gce_persistent_disk: Annotated[GceDisk | None, (2, 3)] = None
    aws_elastic_block_store: Annotated[EbsVolume | None, (2, 4)] = None
    iscsi: Annotated[IscsiVolume | None, (2, 8)] = None
    persistent_volume_claim: Annotated[ClaimSource | None, (2, 10)] = None
    rbd: Annotated[RbdVolume | None, (2, 11)] = None
    git_repo: Annotated[PresenceMarker | None, (2, 5)] = None
    nfs: Annotated[NfsVolume | None, (2, 7)] = None
    glusterfs: Annotated[PresenceMarker | None, (2, 9)] = None
    cephfs: Annotated[PresenceMarker | None, (2, 14)] = None
    azure_file: Annotated[PresenceMarker | None, (2, 18)] = None
    quobyte: Annotated[PresenceMarker | None, (2, 21)] = None
    flex_volume: Annotated[PresenceMarker | None, (2, 12)] = None
    cinder: Annotated[PresenceMarker | None, (2, 13)] = None
    flocker: Annotated[PresenceMarker | None, (2, 15)] = None
    fc: Annotated[PresenceMarker | None, (2, 17)] = None
    vsphere_volume: Annotated[PresenceMarker | None, (2, 20)] = None
    azure_disk: Annotated[PresenceMarker | None, (2, 22)] = None
    photon_persistent_disk: Annotated[PresenceMarker | None, (2, 23)] = None
    portworx_volume: Annotated[PresenceMarker | None, (2, 24)] = None
    scale_io: Annotated[PresenceMarker | None, (2, 25)] = field(default=None, name="scaleIO")
    storageos: Annotated[PresenceMarker | None, (2, 27)] = None
    csi: Annotated[InlineCsiSource | None, (2, 28)] = None
    ephemeral: Annotated[PresenceMarker | None, (2, 29)] = None
    image: Annotated[ImageSource | None, (2, 30)] = None

    @property
    def is_inline_disk(self) -> bool:
        """Whether the volume is an inline disk that may not attach to two nodes. Inline CSI volumes are excluded."""
        return any(getattr(self, source) is not None for source in _INLINE_DISKS)

    @property
    def is_inline_share(self) -> bool:
        """Whether the volume is an inline remote file system that many nodes can mount."""
        return any((self.git_repo, self.nfs, self.glusterfs, self.cephfs, self.azure_file, self.quobyte))


_INLINE_DISKS = (
    *("gce_persistent_disk", "aws_elastic_block_store", "iscsi", "rbd", "flex_volume", "cinder", "flocker", "fc"),
    *("vsphere_volume", "azure_disk", "photon_persistent_disk", "portworx_volume", "scale_io", "storageos"),
)


class NameReference(ApiStruct, frozen=True):
    name: Annotated[str, 1] = ""


class PodSpec(ApiStruct, frozen=True):
    volumes: Annotated[tuple[Volume, ...], 1] = ()
    containers: Annotated[tuple[Container, ...], 2] = ()
    restart_policy: Annotated[str, 3] = "Always"
    termination_grace_period_seconds: Annotated[int | None, 4] = None
    node_selector: Annotated[Labels, 7] = {}
    node_name: Annotated[str, 10] = ""
    host_network: Annotated[bool, 11] = False
    host_pid: Annotated[bool, 12] = field(default=False, name="hostPID")
    host_ipc: Annotated[bool, 13] = field(default=False, name="hostIPC")
    security_context: Annotated[PodSecurityContext, 14] = PodSecurityContext()
    affinity: Annotated[Affinity, 18] = Affinity()
    scheduler_name: Annotated[str, 19] = "default-scheduler"
    init_containers: Annotated[tuple[Container, ...], 20] = ()
    tolerations: Annotated[tuple[Toleration, ...], 22] = ()
    priority_class_name: Annotated[str, 24] = ""
    priority: Annotated[int, 25] = 0
    runtime_class_name: Annotated[str, 29] = ""
    preemption_policy: Annotated[str, 31] = "PreemptLowerPriority"
    overhead: Annotated[Quantities, 32] = {}
    topology_spread_constraints: Annotated[tuple[SpreadConstraint, ...], 33] = ()
    os: Annotated[NameReference, 36] = NameReference()
    host_users: Annotated[bool, 37] = True
    scheduling_gates: Annotated[tuple[NameReference, ...], 38] = ()
    resource_claims: Annotated[tuple[NameReference, ...], 39] = ()
    resources: Annotated[Resources, 40] = Resources()
    workload_ref: Annotated[PresenceMarker | None, 42] = None
    """Kubernetes 1.35 has this field in place of `scheduling_group`."""
    scheduling_group: Annotated[PresenceMarker | None, 43] = None


class PodCondition(ApiStruct, frozen=True):
    type: Annotated[str, 1] = ""
    status: Annotated[str, 2] = ""
    last_transition_time: Annotated[datetime | None, 4] = None
    reason: Annotated[str, 5] = ""


class ContainerStateWaiting(ApiStruct, frozen=True):
    reason: Annotated[str, 1] = ""


class ContainerStateTerminated(ApiStruct, frozen=True):
    exit_code: Annotated[int, 1] = 0
    reason: Annotated[str, 3] = ""


class ContainerState(ApiStruct, frozen=True):
    waiting: Annotated[ContainerStateWaiting | None, 1] = None
    terminated: Annotated[ContainerStateTerminated | None, 3] = None


class ContainerStatus(ApiStruct, frozen=True):
    name: Annotated[str, 1] = ""
    state: Annotated[ContainerState, 2] = ContainerState()
    restart_count: Annotated[int, 5] = 0
    allocated_resources: Annotated[Quantities, 10] = {}
    resources: Annotated[Resources | None, 11] = None


class PodStatus(ApiStruct, frozen=True):
    phase: Annotated[str, 1] = "Pending"
    conditions: Annotated[tuple[PodCondition, ...], 2] = ()
    reason: Annotated[str, 4] = ""
    start_time: Annotated[datetime | None, 7] = None
    container_statuses: Annotated[tuple[ContainerStatus, ...], 8] = ()
    qos_class: Annotated[str, 9] = ""
    init_container_statuses: Annotated[tuple[ContainerStatus, ...], 10] = ()
    nominated_node_name: Annotated[str, 11] = ""
    ephemeral_container_statuses: Annotated[tuple[ContainerStatus, ...], 13] = ()
    extended_resource_claim_status: Annotated[PresenceMarker | None, 18] = None
    """Present if a ResourceClaim, and not the node's own resources, met a request for an extended resource."""
    allocated_resources: Annotated[Quantities, 19] = {}
    resources: Annotated[Resources | None, 20] = None


class Pod(Object, frozen=True):
    spec: Annotated[PodSpec, 2] = PodSpec()
    status: Annotated[PodStatus, 3] = PodStatus()
