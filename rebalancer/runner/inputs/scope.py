"""Checks `--namespace` and `--selector` against a snapshot, so that a typo does not pass for a balanced cluster."""

from difflib import get_close_matches

from rebalancer.cluster.api.core import Namespace
from rebalancer.cluster.selectors import format_selector, matches_selector
from rebalancer.cluster.snapshot import Snapshot
from rebalancer.errors import InputError
from rebalancer.planner.pass_constraints import PassConstraints


def get_namespace_names(snapshot: Snapshot) -> set[str]:
    """Returns the names of the Namespaces in `snapshot`, and those of its pods, since a file may have only the pods."""
    names = {namespace.metadata.name for namespace in snapshot.list_objects(Namespace)}
    return names | {pod.namespace for pod in snapshot.pods.values()}


def check_scope(snapshot: Snapshot, constraints: PassConstraints) -> list[str]:
    """Returns a note if the namespace and the label selector of `constraints` match no pod.

    Raises `InputError` if the namespace does not exist.
    """
    namespace, selector = constraints.namespace, constraints.label_selector
    if not (namespace or selector) or any(
        namespace in (None, pod.namespace) and matches_selector(selector, pod.pod_class.labels)
        for pod in snapshot.pods.values()
    ):
        return []
    if namespace and namespace not in (names := get_namespace_names(snapshot)):
        hint = "".join(f"; did you mean {name}?" for name in get_close_matches(namespace, names, n=1))
        problem = "no pod in namespace" if Namespace in snapshot.missing_kinds else "no namespace"
        raise InputError(f"{snapshot.origin} has {problem} {namespace}{hint}")
    flags = [f"--namespace {namespace}"] * bool(namespace)
    flags += [f"--selector {format_selector(selector)}"] * bool(selector)
    return [f"No pod matches {' and '.join(flags)}, so none can move."]
