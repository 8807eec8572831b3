"""VolumeRestrictions rejects nodes on which another pod uses one of the pod's inline disks.

It rejects every node if a ReadWriteOncePod claim of the pod is in use.
"""

from collections.abc import Iterator

from rebalancer.cluster.api.pods import PodSpec
from rebalancer.cluster.pod import PodClass
from rebalancer.cluster.snapshot import Snapshot
from rebalancer.scheduler.arrays import Mask
from rebalancer.scheduler.nodes import NodeTable
from rebalancer.scheduler.pod_counts import PodCountIndex
from rebalancer.scheduler.reservations import IndexKey, Reservation, filter_conflict_free_nodes
from rebalancer.scheduler.volumes import get_claims


def filter_nodes(snapshot: Snapshot, nodes: NodeTable, pod_counts: PodCountIndex, pod_class: PodClass) -> Mask:
    is_claim_in_use = any(
        pod_counts.get_by_key(build_claim_key(pod_class.namespace, claim.metadata.name)).count_all_pods().any()
        for claim in get_claims(snapshot, pod_class)
        if "ReadWriteOncePod" in claim.spec.access_modes
    )
    return (
        nodes.no_nodes
        if is_claim_in_use
        else filter_conflict_free_nodes(nodes, pod_counts, iter_inline_disks(pod_class.spec))
    )


def iter_inline_disks(spec: PodSpec) -> Iterator[Reservation]:
    for volume in spec.volumes:
        if ebs := volume.aws_elastic_block_store:
            yield _build_reservation(("ebs", ebs.volume_id), read_only=False)
        elif gce := volume.gce_persistent_disk:
            yield _build_reservation(("gce", gce.pd_name), gce.read_only)
        elif iscsi := volume.iscsi:
            yield _build_reservation(("iscsi", iscsi.iqn), iscsi.read_only)
        elif rbd := volume.rbd:
            yield from (
                _build_reservation(("rbd", rbd.pool, rbd.image, monitor), rbd.read_only) for monitor in rbd.monitors
            )


def _build_reservation(disk_key: IndexKey, read_only: bool) -> Reservation:
    write_key = (*disk_key, "written")
    return Reservation([disk_key], [write_key]) if read_only else Reservation([disk_key, write_key], [disk_key])


def build_claim_key(namespace: str, name: str) -> IndexKey:
    return ("claim", namespace, name)
