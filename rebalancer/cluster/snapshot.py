"""A point-in-time copy of the cluster's state, populated from lists, watches or files through `put_object`."""

import dataclasses
import re
from dataclasses import dataclass, field
from typing import TypeVar, cast

from msgspec.structs import replace

from rebalancer.cluster.api import pods as api
from rebalancer.cluster.api.meta import Object
from rebalancer.cluster.history import History
from rebalancer.cluster.kinds import KINDS
from rebalancer.cluster.pod import Pod, PodFactory
from rebalancer.cluster.usage import METRICS_API, Usage
from rebalancer.cluster.well_known import filter_annotations

T = TypeVar("T", bound=Object)

DEFAULT_MINOR_VERSION = 34
SUPPORTED_MINOR_VERSIONS = range(30, 38)


def parse_minor_version(version: str) -> int | None:
    """Returns the minor number of the Kubernetes `version` (34 for `v1.34.3-eks-1`), or None if it has none."""
    match = re.match(r"v?1\.([0-9]{1,3})", version)
    return int(match[1]) if match else None


def parse_legacy_server(origin: str) -> str:
    """Returns the server in `origin`, which has the form `context (host:port)`, or "" if it has none.

    It migrates snapshots and plans that were stored without a `server` field.
    """
    match = re.search(r"\(([^()]*)\)$", origin)
    return match[1] if match else ""


def build_version_notes(minor_version: int) -> list[str]:
    if minor_version in SUPPORTED_MINOR_VERSIONS:
        return []
    supported_range = f"1.{SUPPORTED_MINOR_VERSIONS[0]} to 1.{SUPPORTED_MINOR_VERSIONS[-1]}"
    return [
        f"The scheduler model covers Kubernetes {supported_range}, and this is 1.{minor_version},"
        " so node predictions may be wrong."
    ]


@dataclass
class Snapshot:
    """The pods, the other objects, the measured usage and the history that a plan is made from."""

    origin: str
    """The cluster's display name: its context and server, or a file name."""
    now: float
    """Unix seconds, by the cluster's clock."""
    minor_version: int = DEFAULT_MINOR_VERSION
    """The minor number of the cluster's Kubernetes version."""
    pods: dict[str, Pod] = field(default_factory=dict)
    """By UID."""
    objects: dict[type[Object], dict[tuple[str, str], Object]] = field(
        default_factory=lambda: {kind: {} for kind in KINDS if kind is not api.Pod}
    )
    missing_kinds: set[type[Object]] = field(default_factory=set)
    """The kinds that could not be read, of which the cluster may have objects that the snapshot does not."""
    usage: dict[str, Usage] = field(default_factory=dict)
    """By source key: the metrics API's group, or a Prometheus query."""
    resource_usage_key: str = METRICS_API
    """The key in `usage` of the source that measures the cpu and memory of nodes and pods under every policy."""
    history: History = field(default_factory=History)
    has_cluster_autoscaler: bool = False
    has_admission_fields: bool = True
    """False for a file of release 0.1, which stored no security contexts and few template fields."""
    is_partial: bool = False
    """True for a file that has the pods of only some namespaces."""
    notes: list[str] = field(default_factory=list)
    """The limitations of this data, such as kinds that could not be read. Notes about a pass belong to its result."""
    pod_factory: PodFactory = field(default_factory=PodFactory)
    server: str = ""
    """The API server's `host:port`, or "" if it is unknown, as in the output of kubectl."""
    usage_sampled_at: dict[str, dict[str, float]] = field(default_factory=dict)
    """By source key and node, the Unix time of the first sample. Snapshot files do not store it."""

    def put_object(self, item: Object) -> None:
        if isinstance(item, api.Pod):
            pod = self.pod_factory.build_pod(item)
            self.pods[pod.uid] = pod
        else:
            self.objects[type(item)][item.metadata.namespace, item.metadata.name] = strip_unused_annotations(item)

    def copy(self) -> "Snapshot":
        """Returns a copy whose `pods`, `objects` and `notes` can be changed without affecting this snapshot."""
        objects = {kind: dict(items) for kind, items in self.objects.items()}
        return dataclasses.replace(self, pods=dict(self.pods), objects=objects, notes=list(self.notes))

    def get_resource_usage(self) -> Usage:
        """Returns the measured cpu and memory of nodes and pods, which is empty if it was not read."""
        return self.usage.get(self.resource_usage_key) or Usage()

    def get_object(self, kind: type[T], name: str, namespace: str = "") -> T | None:
        return self.objects[kind].get((namespace, name))  # type: ignore[return-value]

    def list_objects(self, kind: type[T]) -> list[T]:
        return cast("list[T]", list(self.objects[kind].values()))


def strip_unused_annotations(item: T) -> T:
    """Returns `item` without the annotations that the rebalancer does not read."""
    meta = item.metadata
    return (
        replace(item, metadata=replace(meta, annotations=filter_annotations(meta.annotations)))
        if meta.annotations
        else item
    )
