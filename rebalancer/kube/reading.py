"""Reads a snapshot from the API server. The result is a complete snapshot or an error, never a partial one."""

from collections.abc import Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from enum import Enum, auto
from itertools import filterfalse
from typing import Any, NamedTuple

import msgspec
from google.protobuf.message import DecodeError

from rebalancer.cluster.api import pods as api_pods
from rebalancer.cluster.api.core import Namespace
from rebalancer.cluster.api.meta import Metadata, Object
from rebalancer.cluster.api.workloads import ReplicaSet
from rebalancer.cluster.autoscalers import runs_cluster_autoscaler
from rebalancer.cluster.files.object_checks import decode_object
from rebalancer.cluster.kinds import CLUSTER_SCOPED, KINDS, KindInfo
from rebalancer.cluster.snapshot import Snapshot, build_version_notes, strip_unused_annotations
from rebalancer.kube.protobuf.decoding import clear_decode_caches, get_decoder
from rebalancer.kube.protobuf.list_stream import ListStream, split_batch
from rebalancer.kube.protobuf.old_revisions import is_old_revision
from rebalancer.kube.protobuf.pod_decoding import PodDecoder
from rebalancer.kube.transport.api import Api, create_retrier
from rebalancer.kube.transport.errors import ApiStatusError, KubeError, NoResponseError, describe_required_permission

PROTOBUF_CONTENT_TYPE = "application/vnd.kubernetes.protobuf"
# Large, since each page is a round trip; bounded, since the server ends any request after a minute.
_PROTOBUF_PAGE_SIZE = 25_000
_JSON_PAGE_SIZE = 2000
# A kind with no more objects than this needs no second request.
_PROBE_PAGE_SIZE = 250
_CHUNK_BYTES = 2**17
_MAX_NOTES_PER_KIND = 5
_AUTOSCALER_STATUS_PATH = "/api/v1/namespaces/kube-system/configmaps/cluster-autoscaler-status"


class ListMode(Enum):
    """Where the API server reads a list of a built-in kind from."""

    CONSISTENT = auto()
    """etcd, unless the server can prove that its watch cache is current."""
    CACHED = auto()
    """The watch cache, which is several times faster and does not load etcd, but may be stale."""
    PROBED = auto()
    """The watch cache, after one small consistent page has provided the current resourceVersion."""


class ListVersions(NamedTuple):
    """The resourceVersion of a list, and the one that it must reach to be known to be current."""

    listed: str
    required: str | None = None
    """None unless the list was read from the watch cache with `ListMode.PROBED`."""


class ListResult(NamedTuple):
    """All the objects of one kind, and the resourceVersion from which a watch can start."""

    kind: type[Object]
    items: list[Any]
    """API objects, except that pods are already in the planner's form, `Pod`."""
    resource_version: str
    notes: tuple[str, ...] = ()
    """Notes that name the first invalid objects that were skipped."""
    required_version: str | None = None

    def matches_snapshot(self, snapshot: Snapshot) -> bool:
        """Returns whether `items` equal the objects of this kind in `snapshot`."""
        if self.kind is not api_pods.Pod:
            return self._index_items() == snapshot.objects[self.kind]
        # A `Pod` is compared by identity, so its fields are compared instead.
        pods, get_fields = snapshot.pods, msgspec.structs.astuple
        return len(self.items) == len(pods) and all(
            pod.uid in pods and get_fields(pod) == get_fields(pods[pod.uid]) for pod in self.items
        )

    def _index_items(self) -> dict[Any, Any]:
        if self.kind is api_pods.Pod:
            return {pod.uid: pod for pod in self.items}
        return {(item.metadata.namespace, item.metadata.name): item for item in self.items}

    def update_snapshot(self, snapshot: Snapshot) -> None:
        """Replaces the objects of this kind in `snapshot` with `items`, and adds `notes`."""
        snapshot.notes += [note for note in self.notes if note not in snapshot.notes]
        if self.kind is api_pods.Pod:
            snapshot.pods = self._index_items()
        else:
            snapshot.objects[self.kind] = self._index_items()


def list_all_objects(
    api: Api, kind: type[Object], snapshot: Snapshot, mode: ListMode = ListMode.CONSISTENT, namespace: str = ""
) -> ListResult:
    """Lists all objects of `kind`, in `namespace` if given.

    Restarts if interrupted or if the continue token expires.
    """

    group, _, plural = KINDS[kind].path.rpartition("/")
    path = f"{group}/namespaces/{namespace}/{plural}" if namespace else KINDS[kind].path

    def is_retryable(error: KubeError) -> bool:
        return error.is_transient or (isinstance(error, ApiStatusError) and error.code == 410)

    def attempt_list() -> ListResult:
        nonlocal mode
        try:
            return (
                _list_custom_objects(api, kind, path)
                if KINDS[kind].is_custom
                else _list_built_in_objects(api, kind, path, snapshot, mode)
            )
        except KubeError as error:
            # The server does not paginate a cached list, and aborts it after a minute. That timeout is per page
            # otherwise.
            if not isinstance(error, ApiStatusError) or error.code == 504:
                mode = ListMode.CONSISTENT
            raise

    return create_retrier(api.timeout, is_retryable)(attempt_list)


class _PageMetadata(msgspec.Struct, rename="camel"):
    resource_version: str = ""
    next_page: str = msgspec.field(default="", name="continue")


class _Page(msgspec.Struct):
    metadata: _PageMetadata
    items: list[msgspec.Raw]


class _MetadataOnly(msgspec.Struct):
    metadata: Metadata


def decode_served_object(data: msgspec.Raw, kind: type[Object]) -> tuple[Object, str | None]:
    """Decodes the JSON `data`, a list item or a watch event's object, as `kind`. Returns it and an optional note.

    A custom resource's schema may accept what its API does not define. For such an object, the result has only its
    metadata, and the note names it.
    """
    try:
        return decode_object(data, kind), None
    except msgspec.ValidationError as error:
        if not KINDS[kind].is_custom:
            raise
        metadata = msgspec.json.decode(data, type=_MetadataOnly).metadata
        note = f"The {kind.__name__} {metadata.namespace}/{metadata.name} is invalid, so it is ignored: {error}."
        return kind(metadata), note


def _list_custom_objects(api: Api, kind: type[Object], path: str) -> ListResult:
    items: list[Object] = []
    notes: list[str] = []
    query: dict[str, Any] = {"limit": _JSON_PAGE_SIZE}
    while True:
        with api.open_request("GET", path, query=query) as response:
            try:
                page = msgspec.json.decode(response.data, type=_Page)
                for item, note in (decode_served_object(data, kind) for data in page.items):
                    if note:
                        notes.append(note)
                    else:
                        items.append(strip_unused_annotations(item))
            except msgspec.ValidationError as error:
                raise KubeError(f"the list of {KINDS[kind].plural} has an invalid item: {error}") from None
            except msgspec.DecodeError as error:
                raise NoResponseError(f"malformed JSON list of {KINDS[kind].plural}: {error}") from None
        if not page.metadata.next_page:
            return ListResult(kind, items, page.metadata.resource_version, tuple(notes[:_MAX_NOTES_PER_KIND]))
        query["continue"] = page.metadata.next_page


def _list_built_in_objects(api: Api, kind: type[Object], path: str, snapshot: Snapshot, mode: ListMode) -> ListResult:
    def decode_objects(batch: bytes) -> Iterable[Any]:
        items = filterfalse(is_old_revision, split_batch(batch)) if kind is ReplicaSet else split_batch(batch)
        return map(strip_unused_annotations, map(get_decoder(kind), items))

    decode = PodDecoder(snapshot.pod_factory).decode_batch if kind is api_pods.Pod else decode_objects

    def read_page(items: list[Any], query: dict[str, Any]) -> ListStream:
        """Appends the objects of the page that `query` selects to `items`, and returns the consumed stream."""
        with api.open_request("GET", path, query=query, accept=PROTOBUF_CONTENT_TYPE) as response:
            stream = ListStream(response.stream(_CHUNK_BYTES, decode_content=True))
            try:
                for batch in stream:
                    items += decode(batch)
            except DecodeError as error:
                raise NoResponseError(f"malformed protobuf list of {KINDS[kind].plural}: {error}") from None
        return stream

    items: list[Any] = []
    required_version = None
    if mode is ListMode.PROBED:
        # A server that serves this from its watch cache updates the cache first, so the next list is current too.
        probe = read_page(items, {"limit": _PROBE_PAGE_SIZE})
        if not probe.next_page:
            return ListResult(kind, items, probe.resource_version)
        items, required_version = [], probe.resource_version
    page_query = {} if mode is ListMode.CONSISTENT else {"resourceVersion": "0"}
    while (stream := read_page(items, {"limit": _PROTOBUF_PAGE_SIZE, **page_query})).next_page:
        page_query = {"continue": stream.next_page}
    return ListResult(kind, items, stream.resource_version, required_version=required_version)


def read_snapshot(api: Api, mode: ListMode = ListMode.CONSISTENT) -> tuple[Snapshot, dict[type[Object], ListVersions]]:
    """Lists every kind in `mode`, and returns the snapshot and each list's resourceVersions."""
    snapshot, resource_versions = (
        Snapshot(
            api.origin,
            api.get_server_time(),
            api.minor_version,
            notes=build_version_notes(api.minor_version),
            server=api.server,
        ),
        {},
    )
    pool = ThreadPoolExecutor(4, "list")
    try:
        autoscaler_future = pool.submit(has_cluster_autoscaler, api, snapshot)
        list_futures = {kind: pool.submit(list_all_objects, api, kind, snapshot, mode) for kind in KINDS}
        for kind, future in list_futures.items():
            try:
                list_result = future.result()
            except KubeError as error:
                if note := describe_unreadable_kind(api, kind, error):
                    snapshot.notes.append(note)
                    snapshot.missing_kinds.add(kind)
                continue
            list_result.update_snapshot(snapshot)
            resource_versions[kind] = ListVersions(list_result.resource_version, list_result.required_version)
        snapshot.has_cluster_autoscaler = autoscaler_future.result() or runs_cluster_autoscaler(snapshot)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        clear_decode_caches()
    return snapshot, resource_versions


def read_namespace(api: Api, namespace: str) -> Snapshot:
    """Returns a snapshot of the kinds in `namespace` that the account may list. Raises if it cannot list pods."""
    snapshot, unreadable_resources = Snapshot(api.origin, api.get_server_time(), api.minor_version), []
    for kind, kind_info in KINDS.items():
        try:
            if kind in CLUSTER_SCOPED:
                snapshot.missing_kinds.add(kind)
            else:
                list_all_objects(api, kind, snapshot, namespace=namespace).update_snapshot(snapshot)
        except ApiStatusError as error:
            if kind is api_pods.Pod or error.code not in (403, 404):
                raise
            snapshot.missing_kinds.add(kind)
            unreadable_resources += (
                [kind_info.plural] if kind_info.assumption_if_missing and not kind_info.is_custom else []
            )
    with suppress(ApiStatusError):
        snapshot.put_object(msgspec.convert(api.request_json("GET", f"/api/v1/namespaces/{namespace}"), Namespace))
    if unreadable_resources:
        snapshot.notes.append(
            f"No RBAC permission to list {', '.join(unreadable_resources)} in {namespace}, so they are ignored."
        )
    return snapshot


def describe_unreadable_kind(api: Api, kind: type[Object], error: KubeError) -> str | None:
    """Returns the note for a kind whose list or watch failed with `error`, or None if the cluster has no such kind.

    Raises a KubeError if a pass can't continue without the kind.
    """
    kind_info, code = KINDS[kind], error.code if isinstance(error, ApiStatusError) else None
    name = f"{kind_info.plural}.{kind_info.group}".rstrip(".")
    # The server authorizes a request before it resolves the resource, so a 403 does not prove that the kind exists.
    if kind_info.is_custom and (code == 404 or (code == 403 and not _is_served(api, kind_info))):
        return None
    if kind_info.is_optional and code == 403:
        return f"No RBAC permission to list {name}, so they are ignored; apply this release's roles to grant it."
    if kind_info.is_optional and not isinstance(error, NoResponseError):
        # A third party's broken conversion webhook or schema should not stop a pass.
        return f"Failed to read {name}, so they are ignored: {error}"
    if code == 403:
        error.args = (f"{error}\n{describe_required_permission(f'list and watch {name} in all namespaces')}",)
    raise error


def has_unlisted_kinds(api: Api, listed_kinds: Collection[type[Object]]) -> bool:
    """Returns whether a kind outside `listed_kinds` can now be listed, after an installation or an RBAC change."""
    for kind, kind_info in KINDS.items():
        if kind not in listed_kinds and _is_served(api, kind_info):
            with suppress(ApiStatusError), api.open_request("GET", kind_info.path, query={"limit": 1}):
                return True
    return False


def _is_served(api: Api, kind_info: KindInfo) -> bool:
    """Returns whether API discovery lists `kind_info`, or True if discovery responds with an error status."""
    try:
        resource_list = api.find_object(f"/apis/{kind_info.api_version}") or {}
    except ApiStatusError:
        return True
    return any(resource.get("name") == kind_info.plural for resource in resource_list.get("resources", ()))


def has_cluster_autoscaler(api: Api, snapshot: Snapshot) -> bool:
    try:
        return api.find_object(_AUTOSCALER_STATUS_PATH) is not None
    except ApiStatusError as error:
        if error.code != 403:
            raise
    snapshot.notes.append(
        "No RBAC permission to get ConfigMap kube-system/cluster-autoscaler-status, "
        "so Cluster Autoscaler may not be detected."
    )
    return False
