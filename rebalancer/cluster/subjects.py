"""Finds the pods that a command-line argument names, in kubectl's syntax."""

from collections.abc import Sequence
from difflib import get_close_matches

from rebalancer.cluster.api.core import Node
from rebalancer.cluster.pod import Pod
from rebalancer.cluster.selectors import Selector, format_selector, matches_selector
from rebalancer.cluster.snapshot import Snapshot
from rebalancer.cluster.workloads import WorkloadIndex
from rebalancer.errors import InputError

_KINDS_BY_SHORT_NAME = {
    "po": "pod",
    "deploy": "deployment",
    "sts": "statefulset",
    "ds": "daemonset",
    "rs": "replicaset",
    "rc": "replicationcontroller",
}


def find_pods_by_subject(
    snapshot: Snapshot, workloads: WorkloadIndex, namespace: str | None, subjects: Sequence[str], selector: Selector
) -> dict[str, list[Pod]]:
    """Returns the pods of each of `subjects`, and those that match `selector` unless it is empty."""
    pods_by_subject = {subject: find_pods(snapshot, workloads, namespace, subject) for subject in subjects}
    if selector:
        description = f"selector {format_selector(selector)}"
        pods = [
            pod
            for pod in snapshot.pods.values()
            if namespace in (None, pod.namespace) and matches_selector(selector, pod.pod_class.labels)
        ]
        if not pods:
            raise InputError(f"{snapshot.origin} has no pod that matches the {description} {_format_scope(namespace)}")
        pods_by_subject[f"The {description}"] = pods
    return pods_by_subject


def _format_scope(namespace: str | None) -> str:
    return f"in the namespace {namespace}" if namespace else "in any namespace"


def find_pods(snapshot: Snapshot, workloads: WorkloadIndex, namespace: str | None, subject: str) -> list[Pod]:
    """Returns the pods of `subject`, a pod name or `KIND/NAME`, in `namespace`, or in all if that is None.

    Raises `InputError` if none exist.
    """
    prefix, _, name = subject.rpartition("/")
    prefix = prefix.lower().partition(".")[0]
    kind = _KINDS_BY_SHORT_NAME.get(prefix) or prefix.removesuffix("s") or "pod"
    pods_by_key: dict[tuple[str, str, str], list[Pod]] = {}
    for pod in snapshot.pods.values():
        owners = (workloads.get_workload(pod), pod.pod_class.owner)
        for reference in {("pod", pod.name), *((owner.kind.lower(), owner.name) for owner in owners if owner)}:
            pods_by_key.setdefault((pod.namespace, *reference), []).append(pod)
    if keys := [key for key in pods_by_key if namespace in (None, key[0]) and key[1:] == (kind, name)]:
        return [pod for key in keys for pod in pods_by_key[key]]
    same_name_keys = sorted(
        (key for key in pods_by_key if key[2] == name), key=lambda key: key[0] not in (namespace, prefix)
    )
    keys_in_namespace = {key[2]: key for key in pods_by_key if namespace in (None, key[0])}
    suggestions = same_name_keys or [
        keys_in_namespace[similar_name] for similar_name in get_close_matches(name, keys_in_namespace, n=1)
    ]
    hint = "; did you mean {1}/{2} -n {0}?".format(*suggestions[0]) if suggestions else ""
    if snapshot.get_object(Node, subject):
        hint = f"; `rebalance explain node/{subject}` shows the node of that name"
    description = f"pod {name}" if kind == "pod" else f"pods of {subject}"
    raise InputError(f"{snapshot.origin} has no {description} {_format_scope(namespace)}{hint}")
