"""Patches a pod's metadata, which is all that a surge changes, and reads the pods and ReplicaSets for a rollback.

These reads bypass the watch cache, which may be stale.
"""

from collections.abc import Callable
from datetime import datetime

import msgspec

from rebalancer.cluster.api import pods as api_pods
from rebalancer.cluster.api.core import Node
from rebalancer.cluster.api.meta import Labels
from rebalancer.cluster.detachment import HASH_LABELS, to_attached_pod
from rebalancer.cluster.pod import Pod, PodFactory
from rebalancer.kube.lease import parse_lease_name
from rebalancer.kube.transport.api import Api, Json, create_retrier, is_retryable_write_error
from rebalancer.kube.transport.errors import suppress_not_found
from rebalancer.scheduler.nodes import is_ready


def read_metadata(api: Api, pod: Pod) -> Json | None:
    """Returns the current metadata of `pod`, or None if it is deleted or terminating, or its name was reused."""
    metadata: Json = {}
    with suppress_not_found():
        metadata = api.call_with_retries(api.client.core.read_namespaced_pod, pod.name, pod.namespace).get(
            "metadata", {}
        )
    return metadata if metadata.get("uid") == pod.uid and "deletionTimestamp" not in metadata else None


def patch_metadata(api: Api, pod: Pod, build_patch: Callable[[Json], Json | None], field_manager: str) -> Json | None:
    """Applies `build_patch` of the current metadata to `pod`. Returns the new metadata, or None if `pod` is deleted.

    The patch has UID and resourceVersion preconditions. After a conflict, it is rebuilt.
    """

    def attempt_patch() -> Json | None:
        metadata = read_metadata(api, pod)
        if metadata is None or (changes := build_patch(metadata)) is None:
            return metadata
        preconditions = {"uid": pod.uid, "resourceVersion": metadata["resourceVersion"]}
        patch, core = {"metadata": preconditions | changes}, api.client.core
        patched = core.patch_namespaced_pod(pod.name, pod.namespace, patch, field_manager=field_manager)
        return dict(patched["metadata"])

    with suppress_not_found():
        return create_retrier(api.timeout, is_retryable_write_error)(attempt_patch)
    return None


def read_detached_pod(api: Api, pod: Pod) -> tuple[Pod | None, float]:
    """Returns the current state of `pod`, or None if it is deleted or terminating, and the time when it was detached.

    The time is that of the earliest patch by a rebalancer in `managedFields`, or 0 if there is none.
    """
    with suppress_not_found():
        item = api.call_with_retries(api.client.core.read_namespaced_pod, pod.name, pod.namespace)
        current_pod, entries = _build_pod(item), item["metadata"].get("managedFields", [])
        patch_times = [
            entry["time"] for entry in entries if parse_lease_name(entry.get("manager", "")) and entry.get("time")
        ]
        if current_pod.uid == pod.uid and not current_pod.is_terminating:
            return current_pod, datetime.fromisoformat(min(patch_times)).timestamp() if patch_times else 0
    return None, 0


def read_replica_set_members(api: Api, pod: Pod) -> list[Pod]:
    """Returns the pods that count as replicas of the ReplicaSet that owns `pod`, or that `pod` was detached from."""
    pod_class = to_attached_pod(pod).pod_class
    return _list_live_pods(api, pod.namespace, pod_class.labels, pod_class.owner.uid) if pod_class.owner else []


def read_replica_set_pods(api: Api, replica_set: Json) -> list[Pod]:
    metadata, labels = replica_set["metadata"], replica_set["spec"]["selector"].get("matchLabels", {})
    return _list_live_pods(api, metadata["namespace"], labels, metadata["uid"])


def _list_live_pods(api: Api, namespace: str, labels: Labels, owner_uid: str) -> list[Pod]:
    selector = ",".join(f"{label}={labels[label]}" for label in HASH_LABELS.values() if label in labels)
    items = api.call_with_retries(api.client.core.list_namespaced_pod, namespace, label_selector=selector)["items"]
    return [
        pod
        for pod in map(_build_pod, items)
        if pod.is_live and pod.pod_class.owner and pod.pod_class.owner.uid == owner_uid
    ]


def _build_pod(item: Json) -> Pod:
    return PodFactory().build_pod(msgspec.convert(item, api_pods.Pod))


def is_in_surplus_replica_set(api: Api, pod: Pod) -> bool:
    """Returns whether `pod` belongs to a ReplicaSet that has more live pods than `spec.replicas`."""
    members = read_replica_set_members(api, pod)
    replica_set = read_replica_set(api, pod) if any(member.uid == pod.uid for member in members) else None
    return replica_set is not None and len(members) > replica_set["spec"]["replicas"]


def read_replica_set(api: Api, pod: Pod) -> Json | None:
    """Returns the ReplicaSet that owns `pod` or that `pod` was detached from, or None if it has been deleted."""
    if not (owner := to_attached_pod(pod).pod_class.owner):
        return None
    # A pass has the RBAC permission to list ReplicaSets, but not to get one.
    field_selector = f"metadata.name={owner.name}"
    items = api.call_with_retries(
        api.client.apps.list_namespaced_replica_set, pod.namespace, field_selector=field_selector
    )["items"]
    return next((item for item in items if item["metadata"]["uid"] == owner.uid), None)


def read_sibling_replica_sets(api: Api, detached: Pod) -> list[Json]:
    """Returns the ReplicaSets of the Deployment or Rollout that controls `detached`.

    If the pod has been orphaned, they are found by their name, which is the workload's followed by a hash.
    """
    origin = to_attached_pod(detached).pod_class.owner
    workload_name = origin.name.rpartition("-")[0] if origin else ""
    items = api.call_with_retries(api.client.apps.list_namespaced_replica_set, detached.namespace)["items"]
    if not (controller := detached.pod_class.owner):
        return [item for item in items if item["metadata"]["name"].rpartition("-")[0] == workload_name]
    return [
        item
        for item in items
        if any(owner["uid"] == controller.uid for owner in item["metadata"].get("ownerReferences", []))
    ]


def is_serving(api: Api, pod: Pod) -> bool:
    """Returns whether `pod` and its node are both ready. A pod shows as ready for a while after its node has failed."""
    with suppress_not_found():
        return pod.is_ready and is_ready(
            msgspec.convert(api.call_with_retries(api.client.core.read_node, pod.node), Node)
        )
    return False
