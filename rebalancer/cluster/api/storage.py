"""PersistentVolumeClaims, PersistentVolumes, and the kinds that restrict which nodes can use them."""

from typing import Annotated

from msgspec import field

from rebalancer.cluster.api.meta import ApiStruct, LabelSelector, NodeSelector, Object, Quantities, Resources
from rebalancer.cluster.api.pods import EbsVolume, GceDisk
from rebalancer.cluster.quantities import Quantity


class ClaimSpec(ApiStruct, frozen=True):
    access_modes: Annotated[tuple[str, ...], 1] = ()
    resources: Annotated[Resources, 2] = Resources()
    volume_name: Annotated[str, 3] = ""
    selector: Annotated[LabelSelector | None, 4] = None
    storage_class_name: Annotated[str, 5] = ""
    volume_mode: Annotated[str, 6] = "Filesystem"


class Phase(ApiStruct, frozen=True):
    phase: Annotated[str, 1] = ""


class PersistentVolumeClaim(Object, frozen=True):
    spec: Annotated[ClaimSpec, 2] = ClaimSpec()
    status: Annotated[Phase, 3] = Phase()


class CsiSource(ApiStruct, frozen=True):
    driver: Annotated[str, 1] = ""
    volume_handle: Annotated[str, 2] = ""


class AzureDisk(ApiStruct, frozen=True):
    disk_name: Annotated[str, 1] = ""


class ClaimReference(ApiStruct, frozen=True):
    namespace: Annotated[str, 2] = ""
    name: Annotated[str, 3] = ""


class VolumeNodeAffinity(ApiStruct, frozen=True):
    required: Annotated[NodeSelector | None, 1] = None


class VolumeSpec(ApiStruct, frozen=True):
    capacity: Annotated[Quantities, 1] = {}
    gce_persistent_disk: Annotated[GceDisk | None, (2, 1)] = None
    aws_elastic_block_store: Annotated[EbsVolume | None, (2, 2)] = None
    azure_disk: Annotated[AzureDisk | None, (2, 16)] = None
    csi: Annotated[CsiSource | None, (2, 22)] = None
    access_modes: Annotated[tuple[str, ...], 3] = ()
    claim_ref: Annotated[ClaimReference | None, 4] = None
    storage_class_name: Annotated[str, 6] = ""
    volume_mode: Annotated[str, 8] = "Filesystem"
    node_affinity: Annotated[VolumeNodeAffinity, 9] = VolumeNodeAffinity()


class PersistentVolume(Object, frozen=True):
    spec: Annotated[VolumeSpec, 2] = VolumeSpec()
    status: Annotated[Phase, 3] = Phase()


class TopologyRequirement(ApiStruct, frozen=True):
    key: Annotated[str, 1] = ""
    values: Annotated[tuple[str, ...], 2] = ()


class TopologyTerm(ApiStruct, frozen=True):
    match_label_expressions: Annotated[tuple[TopologyRequirement, ...], 1] = ()


class StorageClass(Object, frozen=True):
    provisioner: Annotated[str, 2] = ""
    volume_binding_mode: Annotated[str, 7] = "Immediate"
    allowed_topologies: Annotated[tuple[TopologyTerm, ...], 8] = ()


class DriverLimit(ApiStruct, frozen=True):
    count: Annotated[int | None, 1] = None


class NodeDriver(ApiStruct, frozen=True):
    name: Annotated[str, 1] = ""
    node_id: Annotated[str, 2] = field(default="", name="nodeID")
    allocatable: Annotated[DriverLimit, 4] = DriverLimit()


class CSINodeSpec(ApiStruct, frozen=True):
    drivers: Annotated[tuple[NodeDriver, ...] | None, 1] = None


class CSINode(Object, frozen=True):
    spec: Annotated[CSINodeSpec, 2] = CSINodeSpec()


class CSIStorageCapacity(Object, frozen=True):
    node_topology: Annotated[LabelSelector | None, 2] = None
    storage_class_name: Annotated[str, 3] = ""
    capacity: Annotated[Quantity | None, 4] = None
    maximum_volume_size: Annotated[Quantity | None, 5] = None


class AttachmentSource(ApiStruct, frozen=True):
    persistent_volume_name: Annotated[str, 1] = ""


class AttachmentSpec(ApiStruct, frozen=True):
    attacher: Annotated[str, 1] = ""
    source: Annotated[AttachmentSource, 2] = AttachmentSource()
    node_name: Annotated[str, 3] = ""


class VolumeAttachment(Object, frozen=True):
    spec: Annotated[AttachmentSpec, 2] = AttachmentSpec()
