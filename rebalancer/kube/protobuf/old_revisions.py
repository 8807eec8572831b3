"""Detects empty ReplicaSets, which a list skips undecoded. They are the majority, as a Deployment retains ten."""

from functools import cache
from typing import Any

from rebalancer.cluster.api.meta import ApiStruct, Metadata, OwnerReference
from rebalancer.cluster.api.workloads import ReplicaSet, ReplicaSetSpec, ReplicaStatus
from rebalancer.kube.protobuf.messages import build_view_message

_DECODED_FIELDS: dict[type[ApiStruct], set[str]] = {
    ReplicaSet: {"metadata", "spec", "status"},
    Metadata: {"owner_references"},
    OwnerReference: {"kind"},
    ReplicaSetSpec: {"replicas"},
    ReplicaStatus: {"replicas"},
}


@cache
def _get_view_message() -> Any:
    return build_view_message(
        ReplicaSet, lambda struct_type, field: field.name in _DECODED_FIELDS[struct_type], _DECODED_FIELDS
    )


def is_old_revision(replica_set: bytes) -> bool:
    """Returns whether the encoded `replica_set` is empty and owned by a Deployment.

    If a pod still references it, the Deployment is derived from its name.
    """
    message = _get_view_message().FromString(replica_set)
    if message.spec.replicas or message.status.replicas:
        return False
    return any(owner.kind == "Deployment" for owner in message.metadata.owner_references[:])
