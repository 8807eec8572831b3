"""Copies custom resources into a sandbox, under CRDs with a permissive schema. No controller reconciles them."""

import uuid

from rebalancer.cluster.api.meta import Object
from rebalancer.cluster.api.workloads import Rollout
from rebalancer.cluster.kinds import KINDS
from rebalancer.cluster.snapshot import Snapshot
from rebalancer.sandbox.api import Api, Json, format_timestamp, wait_until
from rebalancer.sandbox.control_plane import ControlPlane
from rebalancer.sandbox.objects import build_manifest
from rebalancer.sandbox.templates import to_json

_PERMISSIVE_SCHEMA = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}


def create_crd(api: Api, kind: type[Object]) -> None:
    """Creates the CustomResourceDefinition for `kind`, and waits until the API server serves it."""
    kind_info = KINDS[kind]
    version = {
        "name": kind_info.api_version.rpartition("/")[2],
        "served": True,
        "storage": True,
        "schema": _PERMISSIVE_SCHEMA,
    }
    subresources: Json = {"status": {}}
    if kind is Rollout:
        # The disruption controller reads the replica count from it, for `maxUnavailable` or a percentage.
        subresources["scale"] = {"specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.replicas"}
    spec = {
        "group": kind_info.group,
        "scope": "Namespaced",
        "names": {"kind": kind.__name__, "plural": kind_info.plural},
        "versions": [version | {"subresources": subresources}],
    }
    # The API server requires this annotation for any group under k8s.io.
    metadata = {"annotations": {"api-approved.kubernetes.io": "unapproved, for the sandbox only"}}
    name = f"{kind_info.plural}.{kind_info.group}"
    api.create_object(
        build_manifest("apiextensions.k8s.io/v1", "CustomResourceDefinition", name, metadata=metadata, spec=spec)
    )
    wait_until(
        f"the API server to serve {name}",
        lambda: api.get(f"/apis/{kind_info.api_version}")["resources"] and api.get(kind_info.path),
    )


def copy_custom_resources(control_plane: ControlPlane, snapshot: Snapshot) -> None:
    """Stores the custom resources of `snapshot` in etcd, and creates their CRDs.

    The API server would assign new UIDs, which the ownerReferences of ReplicaSets and detached pods would not match.
    """
    for kind, kind_info in KINDS.items():
        if kind_info.is_custom and (items := snapshot.list_objects(kind)):
            control_plane.store.put_objects(map(_to_stored_document, items))
            create_crd(control_plane.api, kind)


def _to_stored_document(item: Object) -> Json:
    """Returns the etcd document of `item`.

    It starts at generation 1, so `observedGeneration` is set to 1 if it matched, and to 0 if not.
    """
    document: Json = to_json(item) | {"apiVersion": KINDS[type(item)].api_version}
    uid = item.metadata.uid or str(uuid.uuid4())
    document["metadata"] |= {"uid": uid, "creationTimestamp": format_timestamp(), "generation": 1}
    if isinstance(item, Rollout):
        # The encoding omits defaults, and the scale subresource requires `spec.replicas`.
        document.setdefault("spec", {})["replicas"] = item.spec.replicas
    status = document.get("status", {})
    if "observedGeneration" in status:
        status["observedGeneration"] = "1" if status["observedGeneration"] == str(item.metadata.generation) else "0"
    return document
