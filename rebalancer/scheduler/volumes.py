"""Finds a pod's PersistentVolumeClaims, for the volume plugins and the planner."""

from rebalancer.cluster.api.storage import PersistentVolume, PersistentVolumeClaim
from rebalancer.cluster.pod import PodClass
from rebalancer.cluster.snapshot import Snapshot


def get_claims(snapshot: Snapshot, pod_class: PodClass) -> list[PersistentVolumeClaim]:
    """Returns the PersistentVolumeClaims of `pod_class` that are in `snapshot`."""
    claims = (snapshot.get_object(PersistentVolumeClaim, name, pod_class.namespace) for name in pod_class.claim_names)
    return [claim for claim in claims if claim]


def find_unreadable_claim(snapshot: Snapshot, pod_class: PodClass) -> str | None:
    """Returns the name of a claim of `pod_class` that `snapshot` lacks, or whose PersistentVolume it lacks."""
    for name in pod_class.claim_names:
        claim = snapshot.get_object(PersistentVolumeClaim, name, pod_class.namespace)
        if not claim or (claim.spec.volume_name and not snapshot.get_object(PersistentVolume, claim.spec.volume_name)):
            return name
    return None
