"""Recognises the pods of KubeVirt's virtual machines, which an eviction migrates instead of deleting."""

from rebalancer.cluster.pod import Pod
from rebalancer.cluster.well_known import EVICT, is_falsy


def allows_live_migration(pod: Pod) -> bool:
    """Returns whether `pod` runs a VirtualMachineInstance, and consents to a move with the evict annotation.

    The pod does not show whether its virtual machine can migrate. A dry-run eviction does.
    """
    owner = pod.pod_class.owner
    return (
        owner is not None
        and owner.kind == "VirtualMachineInstance"
        and owner.api_version.startswith("kubevirt.io/")
        and EVICT in pod.annotations
        and not is_falsy(pod.annotations[EVICT])
    )
