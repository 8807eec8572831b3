"""Patches that detach a pod from its ReplicaSet and reattach it. The admission policy allows exactly these."""

import re
from typing import Any, NamedTuple

from msgspec.structs import replace

from rebalancer.cluster.api.meta import OwnerReference
from rebalancer.cluster.pod import Pod
from rebalancer.cluster.well_known import DELETION_COST, DETACHED, PREVIOUS_DELETION_COST, ROLLOUT_HASH, TEMPLATE_HASH

Json = dict[str, Any]

HASH_LABELS = {("apps", "Deployment"): TEMPLATE_HASH, ("argoproj.io", "Rollout"): ROLLOUT_HASH}
"""Maps the group and kind of a ReplicaSet's owner to the label that distinguishes its ReplicaSets' pods."""
_MIN_DELETION_COST = str(-(2**31))
_ANNOTATION_PATTERN = re.compile(rf"([^/]+)/([^/]+)/({TEMPLATE_HASH}|{ROLLOUT_HASH})=([\w.-]+)", re.A)


def get_hash_label(owner: OwnerReference) -> str | None:
    return HASH_LABELS.get((owner.api_version.partition("/")[0], owner.kind))


class Detachment(NamedTuple):
    """The owner and the label that were removed from a detached pod, as recorded in its annotation."""

    replica_set: OwnerReference
    label: str
    hash: str

    @classmethod
    def from_annotation(cls, annotation: str) -> "Detachment | None":
        match = _ANNOTATION_PATTERN.fullmatch(annotation)
        return (
            cls(OwnerReference("ReplicaSet", match[1], match[2], "apps/v1", True), *match.group(3, 4))
            if match
            else None
        )

    @classmethod
    def from_pod(cls, pod: Pod) -> "Detachment | None":
        return cls.from_annotation(pod.annotations[DETACHED]) if DETACHED in pod.annotations else None

    def __str__(self) -> str:
        return f"{self.replica_set.name}/{self.replica_set.uid}/{self.label}={self.hash}"


def to_attached_pod(pod: Pod) -> Pod:
    """Returns `pod` with its hash label and its owner restored, or unchanged if it is not detached."""
    if not (detachment := Detachment.from_pod(pod)):
        return pod
    pod_class = replace(
        pod.pod_class, labels=pod.pod_class.labels | {detachment.label: detachment.hash}, owner=detachment.replica_set
    )
    return replace(
        pod, pod_class=pod_class, annotations={key: value for key, value in pod.annotations.items() if key != DETACHED}
    )


# Each patch builder takes a pod's `metadata` and returns a merge patch for it, or None if nothing needs to change.


def build_detach_patch(metadata: Json, replica_set: OwnerReference, owner: OwnerReference) -> Json | None:
    """Returns the patch that detaches the pod from `replica_set`.

    `owner` is the ReplicaSet's owner, and becomes the pod's controller so that no other controller adopts the pod.
    """
    label = get_hash_label(owner) or ""
    references = metadata.get("ownerReferences", [])
    if not metadata.get("labels", {}).get(label) or not any(
        reference["uid"] == replica_set.uid for reference in references
    ):
        return None
    return {
        "labels": {label: None},
        "annotations": {DETACHED: str(Detachment(replica_set, label, metadata["labels"][label]))},
        "ownerReferences": _replace_controller(references, owner),
    }


def build_reattach_patch(metadata: Json) -> Json | None:
    if not (detachment := Detachment.from_annotation(metadata.get("annotations", {}).get(DETACHED, ""))):
        return None
    return {
        "labels": {detachment.label: detachment.hash},
        "annotations": {DETACHED: None},
        "ownerReferences": _replace_controller(metadata.get("ownerReferences", []), detachment.replica_set),
    }


def build_lower_cost_patch(metadata: Json) -> Json | None:
    """Returns the patch that minimizes the deletion cost, so a ReplicaSet deletes this pod before other ready pods."""
    annotations = metadata.get("annotations", {})
    if PREVIOUS_DELETION_COST in annotations:
        return None
    return {
        "annotations": {DELETION_COST: _MIN_DELETION_COST, PREVIOUS_DELETION_COST: annotations.get(DELETION_COST, "")}
    }


def build_restore_cost_patch(metadata: Json) -> Json | None:
    """Returns the patch that restores the deletion cost. A cost that another client has set since is preserved."""
    annotations = metadata.get("annotations", {})
    if PREVIOUS_DELETION_COST not in annotations:
        return None
    is_still_lowered = annotations.get(DELETION_COST) == _MIN_DELETION_COST
    cost_patch = {DELETION_COST: annotations[PREVIOUS_DELETION_COST] or None} if is_still_lowered else {}
    return {"annotations": {PREVIOUS_DELETION_COST: None, **cost_patch}}


def _replace_controller(references: list[Json], owner: OwnerReference) -> list[Json]:
    identity = {"apiVersion": owner.api_version, "kind": owner.kind, "name": owner.name, "uid": owner.uid}
    controller = identity | {"controller": True, "blockOwnerDeletion": True}
    replaced = [controller if reference.get("controller") else reference for reference in references]
    return replaced if controller in replaced else [*replaced, controller]
