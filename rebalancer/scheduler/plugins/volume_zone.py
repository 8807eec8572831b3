"""VolumeZone keeps a pod in the zone and region that its volumes are labelled with."""

from rebalancer.cluster.api.storage import PersistentVolume
from rebalancer.cluster.pod import PodClass
from rebalancer.cluster.selectors import Requirement
from rebalancer.cluster.snapshot import Snapshot
from rebalancer.cluster.well_known import BETA_REGION, BETA_ZONE, REGION, ZONE
from rebalancer.scheduler.arrays import Mask
from rebalancer.scheduler.nodes import NodeTable
from rebalancer.scheduler.volumes import get_claims

_CURRENT_KEY = {ZONE: ZONE, REGION: REGION, BETA_ZONE: ZONE, BETA_REGION: REGION}


def filter_nodes(snapshot: Snapshot, nodes: NodeTable, pod_class: PodClass) -> Mask:
    mask = nodes.all_nodes
    for claim in get_claims(snapshot, pod_class):
        volume = snapshot.get_object(PersistentVolume, claim.spec.volume_name)
        for key, current in _CURRENT_KEY.items():
            if volume and key in volume.metadata.labels:
                values = tuple(value.strip() for value in volume.metadata.labels[key].split("__"))
                fallback = (Requirement(key, "DoesNotExist"), Requirement(current, "In", values))
                mask = mask & (nodes.match_selector((Requirement(key, "In", values),)) | nodes.match_selector(fallback))
    unlabelled_nodes = nodes.match_selector(tuple(Requirement(key, "DoesNotExist") for key in _CURRENT_KEY))
    feasible: Mask = mask | unlabelled_nodes
    return feasible
