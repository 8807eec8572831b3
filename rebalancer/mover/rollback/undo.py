"""Finds the pods and nodes in a snapshot that need a rollback. These functions are pure."""

from collections.abc import Callable
from typing import NamedTuple

from rebalancer.cluster.api.core import Node
from rebalancer.cluster.detachment import Detachment
from rebalancer.cluster.pod import Pod
from rebalancer.cluster.snapshot import Snapshot
from rebalancer.cluster.well_known import DETACHED, PREVIOUS_DELETION_COST, STEERING_TAINT


class RollbackTarget(NamedTuple):
    """A pod that may be detached, or may have a lowered deletion cost."""

    pod: Pod
    snapshot: Snapshot
    """Has the workload and the namespace of `pod`, whose annotations can opt it out of eviction."""
    is_detached: bool = True
    """False if only the deletion cost is left to restore."""
    replacement_uid: str = ""
    """Empty if the replacement is not known."""
    may_become_ready: bool = True
    """False if the replacement has failed or has only just been bound, so that it cannot become ready immediately."""


def find_steered_nodes(snapshot: Snapshot) -> set[str]:
    return {node.metadata.name for node in snapshot.list_objects(Node) if node.spec.has_taint(STEERING_TAINT)}


def find_orphaned_changes(
    snapshot: Snapshot, is_orphaned: Callable[[Pod], bool] = lambda _: True
) -> list[RollbackTarget]:
    """Returns the rollbacks that killed passes did not complete, for the pods that `is_orphaned` accepts.

    They are found by annotation, so no record is needed.
    """
    annotated_pods = (pod for pod in snapshot.pods.values() if pod.annotations and not pod.is_terminating)
    marked_pods = [
        pod
        for pod in annotated_pods
        if pod.annotations.keys() & {DETACHED, PREVIOUS_DELETION_COST} and is_orphaned(pod)
    ]
    return [
        *(
            RollbackTarget(pod, snapshot, is_detached=False)
            for pod in marked_pods
            if PREVIOUS_DELETION_COST in pod.annotations
        ),
        *(RollbackTarget(pod, snapshot) for pod in marked_pods if Detachment.from_pod(pod)),
    ]


def describe_eviction(pod: Pod) -> str:
    return f"Evicted the detached pod {pod.key}, since its ReplicaSet already had all its replicas."
