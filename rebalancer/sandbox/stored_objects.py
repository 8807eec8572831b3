"""Converts a snapshot back to objects as the API server stores them.

A snapshot contains only the fields that planning needs. This module adds the other fields that the real controllers
need.
"""

import uuid
from collections import defaultdict
from collections.abc import Iterator

from msgspec.structs import replace

from rebalancer.cluster.api import core, storage
from rebalancer.cluster.api import workloads as apps
from rebalancer.cluster.api.meta import LabelSelector, Metadata, Object, OwnerReference
from rebalancer.cluster.files.snapshot_file import to_api_pod
from rebalancer.cluster.kinds import BUILT_IN_KINDS
from rebalancer.cluster.pod import Pod
from rebalancer.cluster.snapshot import Snapshot
from rebalancer.cluster.well_known import BIND_COMPLETED, REVISION, TEMPLATE_HASH
from rebalancer.cluster.workloads import get_controller, get_controller_type
from rebalancer.moves.record import PassRecord
from rebalancer.planner.replacement import pod_security
from rebalancer.planner.replacement.template import ReplacementPredictor
from rebalancer.policy.schema import Policy
from rebalancer.sandbox.api import Json, format_timestamp
from rebalancer.sandbox.etcd import get_etcd_key
from rebalancer.sandbox.objects import build_manifest
from rebalancer.sandbox.templates import (
    build_claim_templates,
    build_pod_template,
    normalize_pod_spec,
    remove_identity_labels,
    to_json,
)
from rebalancer.strategies.framework.cluster_state import ClusterState

_REBUILT_KINDS = (apps.Deployment, apps.ReplicaSet, apps.ReplicationController, apps.StatefulSet)


def build_stored_objects(snapshot: Snapshot, policy: Policy, snapshot_age_seconds: float) -> list[Json]:
    """Returns the objects of `snapshot` as etcd documents.

    Pod timestamps are shifted by `snapshot_age_seconds`, so that each pod keeps its age.
    """
    cluster = ClusterState(snapshot, policy, PassRecord())
    pods = [pod for pod in snapshot.pods.values() if not pod.is_terminating]
    pods = [pod for pod in pods if not pod.node or pod.node in cluster.nodes.index]
    other_objects = [
        item for kind, items in snapshot.objects.items() if kind not in _REBUILT_KINDS for item in items.values()
    ]
    # A Service without a selector has no effect on scheduling, and might clash with the sandbox's own.
    other_objects = [item for item in other_objects if not isinstance(item, core.Service) or item.spec.selector]
    other_objects = [item for item in other_objects if type(item) in BUILT_IN_KINDS]
    if not snapshot.has_admission_fields:
        other_objects = list(map(_remove_pod_security_label, other_objects))
    documents = [
        *map(_to_complete_document, other_objects),
        *_iter_workload_documents(cluster, pods),
        *(_build_pod_document(snapshot, pod, snapshot_age_seconds) for pod in pods),
    ]
    if snapshot.has_cluster_autoscaler:
        documents.append(build_manifest("v1", "ConfigMap", "cluster-autoscaler-status", "kube-system"))
    namespaces = {document["metadata"].get("namespace") for document in documents} - {None, ""}
    namespace_documents = [_to_complete_document(core.Namespace(Metadata(name))) for name in namespaces]
    documents_by_key = {get_etcd_key(document): document for document in (*namespace_documents, *documents)}
    for document in documents_by_key.values():
        default_metadata = {"uid": str(uuid.uuid4()), "creationTimestamp": format_timestamp(), "generation": 1}
        document["metadata"] = default_metadata | document["metadata"]
    return list(documents_by_key.values())


def _remove_pod_security_label(item: Object) -> Object:
    """Returns `item` without the Pod Security `enforce` label if it is a Namespace.

    Pods that lack their security contexts would appear to violate that level.
    """
    if not isinstance(item, core.Namespace):
        return item
    labels = {key: value for key, value in item.metadata.labels.items() if key != pod_security.ENFORCE}
    return replace(item, metadata=replace(item.metadata, labels=labels))


def _to_document(item: Object) -> Json:
    return {"apiVersion": BUILT_IN_KINDS[type(item)].api_version, "spec": {}, "status": {}} | to_json(item)


def _to_complete_document(item: Object) -> Json:
    """Returns the document for `item`, with the fields that the control plane expects and that a snapshot omits."""
    document = _to_document(item)
    match item:
        case core.Namespace():
            document["status"] = {"phase": "Active"}
        case core.Service():
            document["spec"]["clusterIP"] = "None"
        case core.ResourceQuota():
            document["spec"]["hard"] = document["status"].get("hard", {})
        case apps.PodDisruptionBudget():
            document["status"] = {}
        case storage.PersistentVolumeClaim() if item.status.phase == "Bound":
            document["metadata"]["annotations"] = item.metadata.annotations | {BIND_COMPLETED: "yes"}
    return document


def _build_pod_document(snapshot: Snapshot, pod: Pod, snapshot_age_seconds: float) -> Json:
    ready_since = None if pod.ready_since is None else pod.ready_since + snapshot_age_seconds
    document = _to_document(
        to_api_pod(
            replace(
                pod,
                created_at=pod.created_at + snapshot_age_seconds,
                started_at=pod.started_at + snapshot_age_seconds,
                ready_since=ready_since,
            )
        )
    )
    document["spec"] = normalize_pod_spec(document["spec"])
    document["status"]["phase"] = pod.status.phase
    controller, labels = get_controller(snapshot, pod.pod_class), document["metadata"].get("labels", {})
    # A rebuilt StatefulSet gets a new revision name. An up-to-date pod drops its label, and so still counts as current.
    update_revision = controller.status.update_revision if isinstance(controller, apps.StatefulSet) else ""
    if update_revision in ("", labels.get(REVISION)):
        labels.pop(REVISION, None)
    return document


def _iter_workload_documents(cluster: ClusterState, pods: list[Pod]) -> Iterator[Json]:
    """Yields the controllers of `pods`, each with a pod template that is rebuilt from one of its pods."""
    snapshot, replacements = cluster.snapshot, ReplacementPredictor(cluster)
    pods_by_owner: defaultdict[tuple[str, OwnerReference], list[Pod]] = defaultdict(list)
    for pod in pods:
        if pod.is_live and pod.pod_class.owner:
            pods_by_owner[pod.namespace, pod.pod_class.owner].append(pod)
    replica_sets_by_workload: defaultdict[str, list[tuple[apps.Deployment, Json]]] = defaultdict(list)
    for (_, owner), members in pods_by_owner.items():
        pod = members[0]
        if not (
            controller := get_controller(snapshot, pod.pod_class) or _synthesize_controller(snapshot, owner, members)
        ):
            continue
        document: Json = _to_document(controller) | {"status": {}}
        document["metadata"] |= {"uid": owner.uid} if owner.uid else {}
        pod_class, spec = replacements.get_pod_class(pod), document["spec"]
        spec["template"] = build_pod_template(pod, pod_class, controller.spec.template.spec.node_name)
        spec["template"]["metadata"]["annotations"] = controller.spec.template.metadata.annotations | pod.annotations
        if isinstance(controller, apps.StatefulSet):
            spec |= {"podManagementPolicy": "Parallel", "updateStrategy": {"type": "OnDelete"}}
            spec["volumeClaimTemplates"] = build_claim_templates(pod)
        workload = cluster.workloads.get_workload(pod)
        if deployment := cluster.workloads.get_deployment(workload):
            replica_sets_by_workload[workload.key].append((deployment, document))
            continue
        if workload.kind == "Deployment":  # It is not in the file, but the report should still name it.
            missing_owner = OwnerReference(workload.kind, workload.name, str(uuid.uuid4()), "apps/v1", controller=True)
            document["metadata"]["ownerReferences"] = [to_json(missing_owner)]
        yield document
    for pairs in replica_sets_by_workload.values():
        yield from _iter_deployment_documents(pairs[0][0], [document for _, document in pairs])


def _synthesize_controller(snapshot: Snapshot, owner: OwnerReference, pods: list[Pod]) -> apps.Controller | None:
    """Returns a synthetic controller for `pods` if `snapshot` is missing the kind of `owner`, or else None."""
    kind = get_controller_type(owner)
    if kind not in snapshot.missing_kinds:
        return None
    labels = remove_identity_labels(pods[0].pod_class.labels)
    shared_labels = {
        key: value for key, value in labels.items() if all(pod.pod_class.labels.get(key) == value for pod in pods)
    }
    metadata, selector = Metadata(owner.name, pods[0].namespace), LabelSelector(shared_labels)
    if kind is apps.StatefulSet:
        return apps.StatefulSet(metadata, apps.StatefulSetSpec(len(pods), selector))
    if kind is apps.ReplicaSet:
        return apps.ReplicaSet(metadata, apps.ReplicaSetSpec(len(pods), selector))
    return apps.ReplicationController(metadata, apps.ReplicationControllerSpec(len(pods), shared_labels))


def _iter_deployment_documents(deployment: apps.Deployment, replica_sets: list[Json]) -> Iterator[Json]:
    """Yields the document for `deployment`, followed by `replica_sets`.

    The Deployment gets the newest ReplicaSet's template, so that its controller treats that one as current. If a
    rollout was in progress, the Deployment is paused.
    """
    document: Json = _to_document(deployment) | {"status": {}}
    metadata, newest = (
        document["metadata"],
        max(replica_sets, key=lambda replica_set: replica_set["metadata"].get("creationTimestamp", "")),
    )
    template, selector = newest["spec"]["template"], newest["spec"].get("selector", {})
    document["spec"] |= {
        "selector": selector | {"matchLabels": _remove_template_hash(selector.get("matchLabels", {}))},
        "template": template
        | {"metadata": template["metadata"] | {"labels": _remove_template_hash(template["metadata"]["labels"])}},
        "minReadySeconds": newest["spec"].get("minReadySeconds", 0),
        "paused": len(replica_sets) > 1,
    }
    owner = OwnerReference(
        "Deployment", metadata["name"], metadata.setdefault("uid", str(uuid.uuid4())), "apps/v1", True
    )
    for replica_set in replica_sets:
        replica_set["metadata"] |= {
            "ownerReferences": [to_json(owner)],
            "labels": replica_set["spec"]["template"]["metadata"]["labels"],
        }
    yield from (document, *replica_sets)


def _remove_template_hash(labels: dict[str, str]) -> dict[str, str]:
    return {key: value for key, value in labels.items() if key != TEMPLATE_HASH}
