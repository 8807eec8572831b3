"""Copies a snapshot with nodes removed or added, as `--without-node` and `--with-node` specify."""

import re
from collections.abc import Iterator, Sequence
from itertools import count, islice

from msgspec.structs import replace

from rebalancer.cluster import well_known
from rebalancer.cluster.api.core import Condition, Node, NodeSpec
from rebalancer.cluster.api.meta import Metadata
from rebalancer.cluster.api.storage import CSINode
from rebalancer.cluster.selectors import parse_selector
from rebalancer.cluster.snapshot import Snapshot
from rebalancer.errors import InputError
from rebalancer.planner.pass_constraints import NodeSelection
from rebalancer.strategies.framework.base import is_node_bound

MAX_NEW_NODES = 5000


def select_nodes(snapshot: Snapshot, expressions: Sequence[str]) -> frozenset[str]:
    """Returns the names of the nodes that `expressions` select.

    Each is a label selector or, if it has no operator, a list of names.
    """
    selected: set[str] = set()
    for text in expressions:
        if re.search(r"[=!(]", text):
            selected |= NodeSelection(selector=parse_selector(text)).resolve_names(snapshot)
        elif names := tuple(name.removeprefix("node/") for name in text.replace(",", " ").split()):
            selected |= NodeSelection(names).resolve_names(snapshot)
        else:
            raise InputError("--without-node needs a node's name, or a selector such as pool=general")
    return frozenset(selected)


def copy_without_nodes(snapshot: Snapshot, names: frozenset[str]) -> Snapshot:
    """Returns a copy of `snapshot` without the nodes in `names` and their pods."""
    copy = snapshot.copy()
    for name in names:
        del copy.objects[Node]["", name]
    copy.pods = {uid: pod for uid, pod in snapshot.pods.items() if pod.node not in names}
    return copy


def copy_with_cloned_nodes(snapshot: Snapshot, clone_specs: Sequence[str]) -> tuple[Snapshot, list[str]]:
    """Returns a copy of `snapshot` with the new nodes that each `LIKE[=COUNT]` in `clone_specs` specifies, and their
    names.
    """
    templates = [_parse_clone_spec(snapshot, clone_spec) for clone_spec in clone_specs]
    if sum(node_count for _, node_count in templates) > MAX_NEW_NODES:
        raise InputError(f"--with-node adds at most {MAX_NEW_NODES:,} nodes")
    copy, added = snapshot.copy(), []
    copy.usage = {source: replace(usage, nodes=dict(usage.nodes)) for source, usage in snapshot.usage.items()}
    for template, node_count in templates:
        names = list(islice(_iter_unused_names(copy, template.metadata.name), node_count))
        _add_cloned_nodes(copy, template, names)
        added += names
    return copy, added


def _parse_clone_spec(snapshot: Snapshot, clone_spec: str) -> tuple[Node, int]:
    match = re.fullmatch(r"(?:node/)?([^=]+)(?:=([1-9][0-9]{0,8}))?", clone_spec.strip())
    if not match:
        raise InputError(
            f"--with-node takes a node's name and a count above 0, such as node-1=3, not {clone_spec[:80]!r}"
        )
    if not (template := snapshot.get_object(Node, match[1])):
        raise InputError(f"{snapshot.origin} has no node {match[1]}")
    return template, int(match[2] or 1)


def _iter_unused_names(snapshot: Snapshot, template_name: str) -> Iterator[str]:
    return (name for number in count(1) if not snapshot.get_object(Node, name := f"{template_name}-new-{number}"))


def _add_cloned_nodes(snapshot: Snapshot, template: Node, names: list[str]) -> None:
    """Adds to `snapshot` a clone of `template` for each of `names`.

    A clone is ready and uncordoned, has no images, and runs only the DaemonSet and mirror pods of `template`.
    """
    metadata = template.metadata
    template_names = (metadata.name, metadata.labels.get(well_known.HOSTNAME))
    spec = NodeSpec(
        taints=tuple(taint for taint in template.spec.taints if not taint.key.startswith(well_known.TRANSIENT_TAINTS))
    )
    status = replace(template.status, conditions=(Condition("Ready", "True"),), images=())
    node_bound_pods = [
        pod for pod in snapshot.pods.values() if pod.node == metadata.name and pod.is_live and is_node_bound(pod)
    ]
    for name in names:
        labels = {
            key: name if value in template_names and _is_node_name_label(key) else value
            for key, value in metadata.labels.items()
        }
        snapshot.put_object(Node(Metadata(name, labels=labels, annotations=metadata.annotations), spec, status))
        if csi_node := snapshot.get_object(CSINode, metadata.name):
            snapshot.put_object(replace(csi_node, metadata=Metadata(name)))
        for pod in node_bound_pods:
            clone = replace(pod, name=f"{pod.name}-{name}", uid=f"{pod.uid}-{name}", node=name)
            snapshot.pods[clone.uid] = clone
        for usage in snapshot.usage.values():
            if measured := usage.nodes.get(metadata.name):
                pod_usages = [usage.pods.get(pod.key, {}) for pod in node_bound_pods]
                usage.nodes[name] = {
                    resource: sum(pod_usage.get(resource, 0) for pod_usage in pod_usages) for resource in measured
                }


def _is_node_name_label(label: str) -> bool:
    """Returns whether the value of `label` is likely to be the node's name, as with `topology.topolvm.io/node`."""
    return label.lower().endswith(("hostname", "node", "nodename", "nodeid", "instance"))
