"""Detects a file that lacks the nodes, or the pods of most namespaces."""

from collections import Counter

from rebalancer.cluster.api.core import Namespace, Node
from rebalancer.cluster.snapshot import Snapshot
from rebalancer.errors import InputError

PARTIAL_FILE_NOTE = (
    "The file has the pods of only some namespaces, so nodes look emptier than they are, and none is reported as"
    " removable. Run kubectl again with --all-namespaces."
)
_DEFAULT_DUMP_NAMESPACE_COUNT = 2
_USUALLY_EMPTY_NAMESPACES = {"", "default", "kube-node-lease", "kube-public", "kube-system"}


def lacks_most_namespaces(snapshot: Snapshot, document_counts: Counter[str]) -> bool:
    """Returns whether kubectl's output in `snapshot` was restricted to a few of the cluster's namespaces.

    `document_counts` counts the file's documents by kind. `kubectl cluster-info dump` writes one EventList and one
    PodList per namespace.
    """
    if 0 < document_counts["EventList"] == document_counts["PodList"] <= _DEFAULT_DUMP_NAMESPACE_COUNT:
        return True
    with_pods = {pod.namespace for pod in snapshot.pods.values()}
    if "kube-system" in with_pods and len(with_pods) > _DEFAULT_DUMP_NAMESPACE_COUNT:
        return False  # A complete file may have many namespaces that run nothing.
    known_namespaces = {
        *(namespace.metadata.name for namespace in snapshot.list_objects(Namespace)),
        *(namespace for items in snapshot.objects.values() for namespace, _ in items),
        *(key.partition("/")[0] for key in snapshot.get_resource_usage().pods),
    }
    return len(known_namespaces - with_pods - _USUALLY_EMPTY_NAMESPACES) > len(with_pods)


def require_nodes(snapshot: Snapshot) -> Snapshot:
    """Returns `snapshot`, or raises `InputError` if its file did not list nodes."""
    if Node in snapshot.missing_kinds:
        raise InputError(
            f"{snapshot.origin} has no Nodes, so nothing can be planned; add `nodes` to the `kubectl get` command,"
            " or run `rebalance snapshot`"
        )
    return snapshot
