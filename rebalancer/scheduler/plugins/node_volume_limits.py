"""NodeVolumeLimits keeps a pod off nodes where a CSI driver would have more volumes than it allows."""

from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np

from rebalancer.cluster.api.pods import Volume
from rebalancer.cluster.api.storage import (
    CSINode,
    PersistentVolume,
    PersistentVolumeClaim,
    StorageClass,
    VolumeAttachment,
    VolumeSpec,
)
from rebalancer.cluster.pod import PodClass
from rebalancer.cluster.snapshot import Snapshot
from rebalancer.scheduler.arrays import FloatArray, Mask
from rebalancer.scheduler.nodes import NodeTable

Disk = tuple[str, str]
"""A CSI driver, and a volume's handle with it."""


def _get_disk(source: Volume | VolumeSpec) -> Disk | None:
    """Returns the CSI driver and handle of `source`.

    An in-tree cloud disk counts against the CSI driver that it has migrated to.
    """
    if source.aws_elastic_block_store:
        return "ebs.csi.aws.com", source.aws_elastic_block_store.volume_id
    if source.gce_persistent_disk:
        return "pd.csi.storage.gke.io", source.gce_persistent_disk.pd_name
    if isinstance(source, Volume):
        return None
    if source.azure_disk:
        return "disk.csi.azure.com", source.azure_disk.disk_name
    return (source.csi.driver, source.csi.volume_handle) if source.csi else None


def find_disks(snapshot: Snapshot, pod_class: PodClass) -> Iterator[Disk | None]:
    yield from map(_get_disk, pod_class.spec.volumes)
    for name in pod_class.claim_names:
        claim = snapshot.get_object(PersistentVolumeClaim, name, pod_class.namespace)
        if claim is None:
            continue
        if volume := snapshot.get_object(PersistentVolume, claim.spec.volume_name):
            yield _get_disk(volume.spec)
        elif storage_class := snapshot.get_object(StorageClass, claim.spec.storage_class_name):
            yield storage_class.provisioner, f"{pod_class.namespace}/{name}"


class Attachments:
    """The number of volumes of each CSI driver on each node. `Placement` updates the counts."""

    def __init__(self, snapshot: Snapshot, nodes: NodeTable) -> None:
        self._snapshot, self._nodes = snapshot, nodes
        self._limits: defaultdict[str, FloatArray] = defaultdict(lambda: np.full(nodes.size, np.inf))
        self._in_use: defaultdict[str, FloatArray] = defaultdict(nodes.create_zeros)
        self._users: defaultdict[Disk, dict[int, int]] = defaultdict(dict)
        self._attached: defaultdict[Disk, set[int]] = defaultdict(set)
        # Cached, so that removing a pod subtracts the disks that it added, even if its volumes have changed since.
        self._disks: dict[PodClass, set[Disk]] = {}
        for csi_node in snapshot.list_objects(CSINode):
            for driver in csi_node.spec.drivers or ():
                if driver.allocatable.count is not None and csi_node.metadata.name in nodes.index:
                    self._limits[driver.name][nodes.index[csi_node.metadata.name]] = driver.allocatable.count
        self.are_limited = bool(self._limits)
        for attachment in snapshot.list_objects(VolumeAttachment) if snapshot.minor_version >= 32 else ():
            volume = snapshot.get_object(PersistentVolume, attachment.spec.source.persistent_volume_name)
            if volume and (disk := _get_disk(volume.spec)) and attachment.spec.node_name in nodes.index:
                self._attached[disk].add(nodes.index[attachment.spec.node_name])
        for (driver_name, _), node_indexes in self._attached.items():
            self._in_use[driver_name][list(node_indexes)] += 1

    def _get_limited_disks(self, pod_class: PodClass) -> set[Disk]:
        if pod_class not in self._disks:
            self._disks[pod_class] = {
                disk for disk in find_disks(self._snapshot, pod_class) if disk and disk[0] in self._limits
            }
        return self._disks[pod_class]

    def _update_usage(self, disk: Disk, node: int, step: int) -> None:
        users = self._users[disk]
        previous_count = users.get(node, 0)
        users[node] = previous_count + step
        if node not in self._attached.get(disk, ()):
            self._in_use[disk[0]][node] += (previous_count + step > 0) - (previous_count > 0)

    def count_pod(self, pod_class: PodClass, node: int, step: int) -> None:
        for disk in self._get_limited_disks(pod_class):
            self._update_usage(disk, node, step)

    def filter_nodes(self, pod_class: PodClass) -> Mask:
        """Returns the nodes that can attach the volumes of `pod_class`.

        An attached volume that no pod on the node uses counts twice: as attached and as new.
        """
        disks, mask = self._get_limited_disks(pod_class), self._nodes.all_nodes
        for driver, disk_count in Counter(driver for driver, _ in disks).items():
            new_counts = np.full(self._nodes.size, disk_count)
            for disk in disks:
                if disk[0] == driver:
                    new_counts[[node for node, users in self._users[disk].items() if users]] -= 1
            mask = mask & ((new_counts == 0) | (self._in_use[driver] + new_counts <= self._limits[driver]))
        return mask
