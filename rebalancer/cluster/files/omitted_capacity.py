"""Handles a file of objects whose nodes omit `ephemeral-storage`, as hand-written and trimmed files do."""

from msgspec.structs import replace

from rebalancer.cluster.api.core import Node
from rebalancer.cluster.snapshot import Snapshot

_EPHEMERAL_STORAGE, _UNLIMITED_QUANTITY = "ephemeral-storage", "1Pi"


def assume_ephemeral_storage(snapshot: Snapshot) -> None:
    """Gives every node unlimited ephemeral storage, with a note, if `snapshot` shows that its file omits the field.

    The scheduler binds a pod that requests the resource only to a node that has it. So if such a pod is bound and no
    node lists the resource, the file is incomplete, and reading the field as 0 would hold the pod for a false reason.
    """
    nodes = snapshot.list_objects(Node)
    if any(_EPHEMERAL_STORAGE in (node.status.allocatable or node.status.capacity) for node in nodes):
        return
    if not any(_EPHEMERAL_STORAGE in pod.pod_class.resources.requests and pod.node for pod in snapshot.pods.values()):
        return
    for node in nodes:
        allocatable = (node.status.allocatable or node.status.capacity) | {_EPHEMERAL_STORAGE: _UNLIMITED_QUANTITY}
        snapshot.put_object(replace(node, status=replace(node.status, allocatable=allocatable)))
    snapshot.notes.append(f"No node in the file lists {_EPHEMERAL_STORAGE}, so requests for it are assumed to fit.")
