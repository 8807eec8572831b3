"""Reads and writes snapshot files. Also reads the output of `kubectl get -o json` or `-o yaml`."""

import time
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import IO, Annotated
from unicodedata import normalize

import msgspec
from msgspec.structs import replace

from rebalancer.cluster.api import pods as api
from rebalancer.cluster.api.core import Node
from rebalancer.cluster.api.meta import Metadata, Object
from rebalancer.cluster.autoscalers import runs_cluster_autoscaler
from rebalancer.cluster.files.coverage import PARTIAL_FILE_NOTE, lacks_most_namespaces
from rebalancer.cluster.files.dumped_usage import DumpedUsage, is_sample_kind
from rebalancer.cluster.files.interning import Interner
from rebalancer.cluster.files.legacy_autoscalers import LEGACY_API_VERSION, convert_legacy_autoscaler
from rebalancer.cluster.files.object_checks import (
    MAX_TIMESTAMP,
    check_quantities,
    decode_object,
    validate_history_and_usage,
    validate_object,
)
from rebalancer.cluster.files.object_files import iter_json_documents
from rebalancer.cluster.files.omitted_capacity import assume_ephemeral_storage
from rebalancer.cluster.history import History
from rebalancer.cluster.kinds import KINDS, LATER_KINDS
from rebalancer.cluster.pod import Pod, is_ready_condition
from rebalancer.cluster.snapshot import (
    DEFAULT_MINOR_VERSION,
    Snapshot,
    build_version_notes,
    parse_legacy_server,
    parse_minor_version,
)
from rebalancer.cluster.usage import Usage
from rebalancer.errors import InputError

SNAPSHOT_VERSION = 1

_KINDS_BY_NAME = {kind.__name__: kind for kind in KINDS}
_OPTIONAL_KINDS = [kind.__name__ for kind in LATER_KINDS]
"""The kinds that a snapshot of an earlier release may not have listed."""
_KINDS_BY_LOWERCASE_NAME = {name.lower(): kind for name, kind in _KINDS_BY_NAME.items()}


class _Header(msgspec.Struct, rename="camel"):
    version: int
    cluster: str
    taken_at: Annotated[float, msgspec.Meta(ge=0, le=MAX_TIMESTAMP)]
    kubernetes_minor: int
    has_cluster_autoscaler: bool
    missing_kinds: list[str] = msgspec.field(name="lacks")
    usage: dict[str, Usage]
    history: History
    optional_kinds: list[str] = []
    """The optional kinds that the writer tried to list. Release 0.1 listed none."""
    has_admission_fields: bool = False
    server: str | None = None
    """None in a file that predates this field."""
    is_partial: bool = False


class _Version(msgspec.Struct):
    version: Annotated[int, msgspec.Meta(ge=1)]


class _Document(msgspec.Struct, rename="camel", gc=False):
    api_version: str = ""
    kind: str = ""
    items: list[msgspec.Raw] | msgspec.UnsetType | None = msgspec.UNSET
    rebalancer_snapshot: msgspec.Raw = msgspec.Raw()


_decode_document = msgspec.json.Decoder(_Document).decode


def write_snapshot(snapshot: Snapshot, file: IO[bytes]) -> None:
    """Writes `snapshot` to `file` as a List, one object per line, with only the fields in `cluster.api`."""
    header = _Header(
        SNAPSHOT_VERSION,
        snapshot.origin,
        snapshot.now,
        snapshot.minor_version,
        snapshot.has_cluster_autoscaler,
        sorted(kind.__name__ for kind in snapshot.missing_kinds),
        snapshot.usage,
        snapshot.history,
        _OPTIONAL_KINDS,
        snapshot.has_admission_fields,
        snapshot.server,
        snapshot.is_partial,
    )
    encode = msgspec.json.Encoder().encode
    file.write(b'{"rebalancerSnapshot":%b,"apiVersion":"v1","kind":"List","items":[' % encode(header))
    objects = chain(*(items.values() for items in snapshot.objects.values()), map(to_api_pod, snapshot.pods.values()))
    for index, item in enumerate(objects):
        file.write(b"%b\n %b" % (b"," if index else b"", encode(item)))
    file.write(b"\n]}\n")


def to_api_pod(pod: Pod) -> api.Pod:
    def to_datetime(seconds: float | None) -> datetime | None:
        return datetime.fromtimestamp(seconds, UTC) if seconds else None

    pod_class, status = pod.pod_class, pod.status
    if pod.ready_since is not None:
        ready_since = to_datetime(pod.ready_since)
        conditions = [
            replace(condition, last_transition_time=ready_since) if is_ready_condition(condition) else condition
            for condition in status.conditions
        ]
        status = replace(status, conditions=tuple(conditions), start_time=to_datetime(pod.started_at))
    metadata = Metadata(
        name=pod.name,
        namespace=pod_class.namespace,
        uid=pod.uid,
        creation_timestamp=to_datetime(pod.created_at),
        deletion_timestamp=to_datetime(pod.deleted_at),
        labels=pod_class.labels,
        annotations=pod.annotations,
        owner_references=(pod_class.owner,) if pod_class.owner else (),
    )
    return api.Pod(metadata, replace(pod_class.spec, node_name=pod.node), status)


def read_snapshot_file(path: Path) -> Snapshot:
    snapshot, header, item_number = Snapshot(f"file {path.name}", time.time()), None, 0
    document_counts: Counter[str] = Counter()
    interner, dumped_usage = Interner(snapshot), DumpedUsage()
    try:
        for data in iter_json_documents(path):
            document = _decode_document(data)
            document_counts[document.kind] += 1
            if document.rebalancer_snapshot:
                if header:
                    raise InputError(f"{path} contains two snapshots; keep one")
                header = _read_header(document.rebalancer_snapshot, path)
            items = [data] if document.items is msgspec.UNSET else document.items or []
            for item in items:
                item_number += 1
                try:
                    _load_item(interner, dumped_usage, item, document)
                except (msgspec.ValidationError, InputError) as error:
                    raise InputError(f"{path}, item {item_number}{_format_name_suffix(item)}: {error}") from None
                except OverflowError:
                    raise InputError(
                        f"{path}, item {item_number}{_format_name_suffix(item)}: a number exceeds 64 bits"
                    ) from None
    except RecursionError:
        raise InputError(f"{path} is nested far deeper than any Kubernetes object") from None
    except UnicodeError:
        raise InputError(f"{path} is not UTF-8 or UTF-16 text: save it as UTF-8") from None
    except msgspec.DecodeError as error:
        raise InputError(
            f"{path} is not a snapshot, nor what `kubectl get -o json` or `-o yaml` prints: {error}"
        ) from None
    if header:
        snapshot.origin, snapshot.now, snapshot.minor_version = header.cluster, header.taken_at, header.kubernetes_minor
        snapshot.server = parse_legacy_server(header.cluster) if header.server is None else header.server
        snapshot.usage, snapshot.history = header.usage, header.history
        snapshot.has_cluster_autoscaler = header.has_cluster_autoscaler or runs_cluster_autoscaler(snapshot)
        snapshot.has_admission_fields = header.has_admission_fields
        missing_kind_names = {
            *header.missing_kinds,
            *(name for name in _OPTIONAL_KINDS if name not in header.optional_kinds),
        }
        snapshot.missing_kinds = {kind for name, kind in _KINDS_BY_NAME.items() if name in missing_kind_names}
    elif snapshot.pods or snapshot.list_objects(Node):
        _infer_header_fields(snapshot)
    else:
        raise InputError(f"{path} has no nodes or pods; `rebalance snapshot` writes a complete file")
    snapshot.notes += _iter_missing_data_notes(snapshot)
    dumped_usage.store_usage(snapshot)
    validate_history_and_usage(snapshot.history, snapshot.usage, str(path))
    snapshot.is_partial = header.is_partial if header else lacks_most_namespaces(snapshot, document_counts)
    if snapshot.is_partial:
        snapshot.notes.insert(0, PARTIAL_FILE_NOTE)
    return snapshot


def _read_header(data: msgspec.Raw, path: Path) -> _Header:
    version = msgspec.json.decode(data, type=_Version).version
    if version > SNAPSHOT_VERSION:
        raise InputError(
            f"{path} is in snapshot format {version}, and this release reads up to {SNAPSHOT_VERSION}; "
            "upgrade kube-rebalancer"
        )
    return msgspec.json.decode(data, type=_Header)


def _load_item(
    interner: Interner, dumped_usage: DumpedUsage, data: bytes | msgspec.Raw, parent_document: _Document
) -> None:
    """Decodes `data` and adds it to the snapshot. Skips unknown kinds, including custom kinds with a known name."""
    document = _decode_document(data)
    if document.kind.endswith("List") and document.items:
        for nested_item in document.items:
            _load_item(interner, dumped_usage, nested_item, document)
        return
    list_item_kind = parent_document.kind.removesuffix("List")
    name, version = (
        document.kind or list_item_kind,
        document.api_version or (list_item_kind and parent_document.api_version),
    )
    if kind := _resolve_kind(name, version):
        item = validate_object(
            convert_legacy_autoscaler(data) if version == LEGACY_API_VERSION else decode_object(data, kind)
        )
        existing_pod = interner.snapshot.pods.get(item.metadata.uid) if kind is api.Pod else None
        if existing_pod and existing_pod.key != f"{item.metadata.namespace}/{item.metadata.name}":
            raise InputError(f"it has the same uid as {existing_pod.key}; change or remove one")
        # Among pods with the same quantities, only the first needs to be validated.
        if interner.put_object(item):
            check_quantities(item)
    elif is_sample_kind(name, version):
        dumped_usage.add_sample(name, data)


@lru_cache(256)
def _resolve_kind(name: str, version: str) -> type[Object] | None:
    if not name:
        raise InputError("it has no kind; set one, or put it in a list such as a PodList or NodeList")
    kind = _KINDS_BY_NAME.get(name) or _KINDS_BY_LOWERCASE_NAME.get(normalize("NFKC", name).lower().strip(" ."))
    if kind and version.partition("/")[0] in ("", KINDS[kind].api_version.partition("/")[0]):
        if name != kind.__name__:
            raise InputError(f"the kind {name!r} should be spelt {kind.__name__}")
        return kind
    return None


def _format_name_suffix(data: bytes | msgspec.Raw) -> str:
    match msgspec.json.decode(data):
        case {"metadata": {"name": str(name)}} if name:
            return f" ({name[:253]})"
    return ""


def _infer_header_fields(snapshot: Snapshot) -> None:
    present_kinds: set[type[Object]] = {kind for kind, items in snapshot.objects.items() if items}
    snapshot.missing_kinds = KINDS.keys() - present_kinds - ({api.Pod} if snapshot.pods else set())
    minor_versions = [
        parse_minor_version(node.status.node_info.kubelet_version) for node in snapshot.list_objects(Node)
    ]
    snapshot.minor_version = max(filter(None, minor_versions), default=DEFAULT_MINOR_VERSION)
    snapshot.has_cluster_autoscaler = runs_cluster_autoscaler(snapshot)
    assume_ephemeral_storage(snapshot)


def _iter_missing_data_notes(snapshot: Snapshot) -> Iterator[str]:
    yield from build_version_notes(snapshot.minor_version)
    missing_kind_descriptions = [
        f"{kind_info.plural} ({kind_info.assumption_if_missing})"
        for kind, kind_info in KINDS.items()
        if kind in snapshot.missing_kinds and kind_info.assumption_if_missing
    ]
    if missing_kind_descriptions:
        yield f"The file has no {', '.join(missing_kind_descriptions)}. `rebalance snapshot` writes a complete file."
    if orphaned_pod_count := sum(
        bool(pod.node) and not snapshot.get_object(Node, pod.node) for pod in snapshot.pods.values()
    ):
        yield f"Pods on nodes that are not in the file are ignored: {orphaned_pod_count:,}."
