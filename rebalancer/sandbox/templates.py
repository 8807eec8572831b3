"""Pod templates rebuilt from pods. They hold the fields that affect scheduling, and enough others to be valid."""

import msgspec

from rebalancer.cluster.api.meta import Labels
from rebalancer.cluster.api.pods import Volume
from rebalancer.cluster.pod import Pod, PodClass
from rebalancer.cluster.well_known import STATEFUL_POD_LABELS
from rebalancer.sandbox.api import Json

_PLACEHOLDER_CLAIM_SPEC = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
_PLACEHOLDER_DISK_VOLUME = {"flexVolume": {"driver": "sandbox.invalid/disk"}}
_PLACEHOLDER_NFS_VOLUME = {"nfs": {"server": "sandbox.invalid", "path": "/"}}


def to_json(struct: msgspec.Struct) -> Json:
    """Returns `struct` as a JSON dictionary that shares no objects with it."""
    document: Json = msgspec.json.decode(msgspec.json.encode(struct))
    return document


def remove_identity_labels(labels: Labels) -> Labels:
    """Returns `labels` without the keys that a StatefulSet sets differently on each pod."""
    return {key: value for key, value in labels.items() if key not in STATEFUL_POD_LABELS}


def build_claim_templates(pod: Pod) -> list[Json]:
    """Returns the volumeClaimTemplates for the StatefulSet of `pod`.

    The PVCs already exist, so only the names matter.
    """
    return [
        {"metadata": {"name": volume.name}, "spec": _PLACEHOLDER_CLAIM_SPEC}
        for volume in pod.pod_class.spec.volumes
        if volume.persistent_volume_claim and volume.persistent_volume_claim.claim_name == f"{volume.name}-{pod.name}"
    ]


def normalize_pod_spec(spec: Json) -> Json:
    """Completes or removes, in place, the fields of `spec` that a snapshot stores only partially, and returns it.

    Every patch validates the whole pod.
    """
    volume_names = {volume["name"] for volume in spec.get("volumes", ())}
    for container in (*spec["containers"], *spec.get("initContainers", ())):
        container.pop("restartPolicyRules", None)
        container["volumeMounts"] = [
            mount for mount in container.get("volumeMounts", ()) if mount["name"] in volume_names
        ]
    for volume in spec.get("volumes", ()):
        if "ephemeral" in volume:
            volume["ephemeral"] = {"volumeClaimTemplate": {"spec": _PLACEHOLDER_CLAIM_SPEC}}
        if "iscsi" in volume:
            volume["iscsi"] |= {"targetPortal": "sandbox.invalid", "lun": 0}
        for source in [key for key, value in volume.items() if key == "nfs" or (value == {} and key != "emptyDir")]:
            is_disk = msgspec.convert(volume, Volume).is_inline_disk
            del volume[source]
            volume |= _PLACEHOLDER_DISK_VOLUME if is_disk else _PLACEHOLDER_NFS_VOLUME
    return spec


def build_pod_template(pod: Pod, pod_class: PodClass, node_name: str) -> Json:
    """Returns a template from which a controller would create the replacement of `pod`, whose class is `pod_class`."""
    spec: Json = normalize_pod_spec(to_json(pod_class.spec)) | {"nodeName": node_name}
    for unsupported_field in ("resourceClaims", "schedulingGates"):
        spec.pop(unsupported_field, None)
    for volume in spec.get("volumes", ()):
        if volume.pop("ephemeral", None) is not None:
            volume["emptyDir"] = {}
    for constraint in spec.get("topologySpreadConstraints", ()):
        # A pod may have these keys merged into its selector already, and a template may not have them in both.
        keys = constraint.pop("matchLabelKeys", ())
        if (selector := constraint.get("labelSelector")) is not None:
            selector.setdefault("matchLabels", {}).update(
                {key: pod_class.labels[key] for key in keys if key in pod_class.labels}
            )
    return {
        "metadata": {"labels": remove_identity_labels(pod_class.labels), "annotations": pod.annotations},
        "spec": spec,
    }
