"""Keeps a snapshot up to date with watches. Threads only queue changes; `poll_changes` applies them on its thread."""

import logging
import queue
import threading
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from typing import Self

import msgspec
import urllib3

from rebalancer.cluster.api import core
from rebalancer.cluster.api import pods as api_pods
from rebalancer.cluster.api.meta import Metadata, Object
from rebalancer.cluster.kinds import KINDS
from rebalancer.cluster.snapshot import Snapshot
from rebalancer.kube.object_changes import affects_scores, invalidates_plan
from rebalancer.kube.protobuf.decoding import clear_decode_caches
from rebalancer.kube.reading import (
    ListResult,
    ListVersions,
    decode_served_object,
    describe_unreadable_kind,
    list_all_objects,
)
from rebalancer.kube.transport.api import Api, create_retrier
from rebalancer.kube.transport.errors import ApiStatusError, KubeError, NoResponseError, Status

_HTTP_GONE = 410

log = logging.getLogger(__name__)


class StaleSnapshotError(Exception):
    """The snapshot lacked changes that preceded its lists, so any decision that was based on it must be repeated."""


class _WatchEvent(msgspec.Struct):
    type: str
    object: msgspec.Raw


class _VersionMetadata(msgspec.Struct, rename="camel"):
    resource_version: str


class _VersionedObject(msgspec.Struct):
    metadata: _VersionMetadata


class WatchCache:
    """A context manager that runs one watch for each kind, starting from the resourceVersion of its list."""

    def __init__(self, api: Api, snapshot: Snapshot, list_versions: dict[type[Object], ListVersions]) -> None:
        self._api, self.snapshot = api, snapshot
        self._resource_versions = {kind: versions.listed for kind, versions in list_versions.items()}
        self._required_versions = {
            kind: required
            for kind, (listed, required) in list_versions.items()
            if required is not None and not _has_reached(listed, required)
        }
        """For each kind that may be stale, the resourceVersion at which it is known to be current."""
        self._relisted_versions: dict[type[Object], str] = {}
        self._was_stale = False
        self._changes: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._responses: dict[type[Object], urllib3.BaseHTTPResponse] = {}
        self._unstarted_kinds = set(list_versions)
        self._disconnected_kinds: set[type[Object]] = set()
        self._closed = threading.Event()
        self._changed_pods: dict[str, None] = {}
        self.is_plan_outdated = False
        """Whether a node or a PodDisruptionBudget has changed in a way that could invalidate a planned move."""
        self.generation = 0
        """Counts the changes that outdate the plan or the scores. `clear_change_flags` does not reset it."""
        self.changed_node_labels: set[str] = set()
        self.are_scores_outdated = False
        """Whether there is a change that affects only the scheduler's scores."""

    def __enter__(self) -> Self:
        for kind in self._resource_versions:
            threading.Thread(
                target=self._run_watch_loop, args=(kind,), name=f"watch-{KINDS[kind].plural}", daemon=True
            ).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        for response in list(self._responses.values()):
            with suppress(OSError, ValueError, RuntimeError):  # It may have just ended by itself.
                response.shutdown()

    @property
    def is_current(self) -> bool:
        """Whether every watch is connected."""
        return not (self._unstarted_kinds or self._disconnected_kinds)

    @property
    def is_disconnected(self) -> bool:
        """Whether a watch has failed and not yet reconnected. A watch that has not started does not count."""
        return bool(self._disconnected_kinds)

    @property
    def kinds(self) -> Collection[type[Object]]:
        return self._resource_versions.keys()

    def poll_changes(self, timeout: float = 0) -> list[str]:
        """Applies the queued changes, waiting up to `timeout` seconds for the first. Returns the changed pods' UIDs."""
        self._apply_queued_changes(timeout)
        self.snapshot.now = self._api.get_server_time()
        changed_uids, self._changed_pods = list(self._changed_pods), {}
        return changed_uids

    def _apply_queued_changes(self, timeout: float) -> None:
        with suppress(queue.Empty):
            self._changes.get(timeout=timeout)()
            for _ in range(self._changes.qsize()):
                self._changes.get_nowait()()

    def verify_snapshot(self) -> None:
        """Makes the snapshot at least as new as a consistent list would have been. Call it before the first write.

        Raises `StaleSnapshotError`, once, if the lists were stale. The snapshot is then up to date.
        """
        if self._required_versions:
            self._apply_queued_changes(0)
        # Without etcd's progress notifications, the watch of an unchanging kind looks the same as a stalled one.
        for kind in list(self._required_versions):
            list_result = list_all_objects(self._api, kind, self.snapshot)
            clear_decode_caches()
            if not list_result.matches_snapshot(self.snapshot):
                self._replace_objects(list_result)
                self._was_stale = True
            self._relisted_versions[kind] = list_result.resource_version
            del self._required_versions[kind]
        self.raise_if_stale()

    def raise_if_stale(self) -> None:
        """Raises `StaleSnapshotError`, once, if the lists are known to have been stale. It sends no request."""
        if self._was_stale:
            self._was_stale = False
            raise StaleSnapshotError

    def _apply_at_version(self, kind: type[Object], version: str, change: Callable[[], None] | None) -> None:
        """Applies any `change`, with which the watch of `kind` reached `version`, unless a later list included it."""
        if _has_reached(self._relisted_versions.get(kind, ""), version):
            return
        if change:
            change()
        if required := self._required_versions.get(kind):
            self._was_stale |= change is not None and _has_reached(required, version)
            if _has_reached(version, required):
                del self._required_versions[kind]

    def clear_change_flags(self) -> None:
        self.is_plan_outdated = self.are_scores_outdated = False
        self.changed_node_labels.clear()

    def refresh_object(
        self, kind: type[api_pods.Pod | core.Node], name: str, namespace: str = "", uid: str = ""
    ) -> None:
        """Reads the object `name` of `kind` and queues the result, without waiting for its watch.

        The watch may still deliver older versions, but it ends on one that is at least as new.
        """
        namespace_path = f"namespaces/{namespace}/" if namespace else ""
        item = self._api.find_object(f"/api/v1/{namespace_path}{KINDS[kind].plural}/{name}")
        if item is None or uid not in ("", item["metadata"]["uid"]):
            self._changes.put(partial(self._apply_change, kind(Metadata(name, namespace, uid)), True))
        else:
            version = item["metadata"].get("resourceVersion", "")
            self._changes.put(partial(self._apply_if_newer, msgspec.convert(item, kind), version))

    def _apply_if_newer(self, item: Object, version: str) -> None:
        """Applies `item` unless the watch has reached `version`.

        The watch may then have delivered a newer object, which it would never deliver again.
        """
        if not _has_reached(self._resource_versions.get(type(item), ""), version):
            self._apply_change(item, is_deleted=False)

    def _run_watch_loop(self, kind: type[Object]) -> None:
        try:
            try:
                while not self._closed.is_set():
                    create_retrier(2 * self._api.timeout)(self._watch_kind, kind)
            except KubeError as error:
                self._changes.put(partial(self._drop_kind, kind, describe_unreadable_kind(self._api, kind, error)))
        except Exception as error:  # After any other error, the pass must not continue with a stale snapshot.
            self._changes.put(partial(self._disconnected_kinds.add, kind))
            self._changes.put(partial(_raise_error, KubeError(f"failed to watch {KINDS[kind].plural}: {error}")))

    def _watch_kind(self, kind: type[Object]) -> None:
        """Runs one watch of `kind` until the server ends it. Raises a transient error only if it could not start."""
        if self._closed.is_set():
            return
        # The server ends each watch before the client's read timeout, so that timeout indicates a dead connection.
        timeout_seconds = max(1, int(self._api.timeout * 2 / 3))
        query = {"watch": 1, "resourceVersion": self._resource_versions[kind], "timeoutSeconds": timeout_seconds}
        has_started = False
        try:
            with self._api.open_request(
                "GET", KINDS[kind].path, query=query | {"allowWatchBookmarks": "true"}
            ) as response:
                self._responses[kind], has_started = response, True
                self._changes.put(partial(self._mark_connected, kind))
                for line in () if self._closed.is_set() else response:
                    self._handle_event(kind, line)
        except KubeError as error:
            self._changes.put(partial(self._disconnected_kinds.add, kind))
            if isinstance(error, ApiStatusError) and error.code == _HTTP_GONE:
                list_result = list_all_objects(self._api, kind, self.snapshot)
                clear_decode_caches()
                self._resource_versions[kind] = list_result.resource_version
                change = partial(self._replace_expired_objects, list_result)
                self._changes.put(partial(self._apply_at_version, kind, list_result.resource_version, change))
            elif not has_started:
                raise
            self._closed.wait(0.2)

    def _replace_expired_objects(self, list_result: ListResult) -> None:
        self._was_stale |= list_result.kind in self._required_versions
        self._replace_objects(list_result)

    def _drop_kind(self, kind: type[Object], note: str | None) -> None:
        """Removes the optional `kind` after its watch failed, as after a failed list, and records any `note`."""
        self._replace_objects(ListResult(kind, [], ""))
        del self._resource_versions[kind]
        self._mark_connected(kind)
        if note:
            self.snapshot.missing_kinds.add(kind)
            self._add_note(note)

    def _add_note(self, note: str) -> None:
        if note not in self.snapshot.notes:
            log.warning("%s", note)
            self.snapshot.notes.append(note)

    def _mark_connected(self, kind: type[Object]) -> None:
        self._unstarted_kinds.discard(kind)
        self._disconnected_kinds.discard(kind)

    def _handle_event(self, kind: type[Object], line: bytes) -> None:
        if not line.endswith(b"\n"):
            raise NoResponseError("a watch ended in the middle of an event")
        event = msgspec.json.decode(line, type=_WatchEvent)
        if event.type == "ERROR":
            raise ApiStatusError(f"watch {KINDS[kind].plural}", msgspec.json.decode(event.object, type=Status))
        item, note = (None, None) if event.type == "BOOKMARK" else decode_served_object(event.object, kind)
        version = msgspec.json.decode(event.object, type=_VersionedObject).metadata.resource_version
        self._resource_versions[kind] = version
        # A list skips an invalid object, so its last valid version is removed.
        is_deleted = event.type == "DELETED" or note is not None
        change = None if item is None else partial(self._apply_change, item, is_deleted)
        self._changes.put(partial(self._apply_at_version, kind, version, change))
        if note and event.type != "DELETED":
            self._changes.put(partial(self._add_note, note))

    def _apply_change(self, item: Object, is_deleted: bool) -> None:
        kind, meta = type(item), item.metadata
        if kind is api_pods.Pod:
            self._changed_pods[meta.uid] = None
            if is_deleted:
                self.snapshot.pods.pop(meta.uid, None)
            else:
                self.snapshot.put_object(item)
            return
        before = self.snapshot.objects[kind].pop((meta.namespace, meta.name), None)
        if not is_deleted:
            self.snapshot.put_object(item)
        after = self.snapshot.get_object(kind, meta.name, meta.namespace)
        outdates_plan, outdates_scores = invalidates_plan(before, after), affects_scores(kind, before, after)
        if isinstance(before, core.Node) and isinstance(after, core.Node):
            labels = before.metadata.labels.items() ^ after.metadata.labels.items()
            self.changed_node_labels.update(key for key, _ in labels)
        self.is_plan_outdated |= outdates_plan
        self.are_scores_outdated |= outdates_scores
        self.generation += outdates_plan or outdates_scores

    def _replace_objects(self, list_result: ListResult) -> None:
        previous_pods = self.snapshot.pods
        list_result.update_snapshot(self.snapshot)
        if list_result.kind is api_pods.Pod:
            self._changed_pods |= dict.fromkeys([*previous_pods, *self.snapshot.pods])
        self.is_plan_outdated = True
        self.generation += 1


def _has_reached(version: str, target: str) -> bool:
    """Returns whether the resourceVersion `version` is known to be at least `target`."""
    return version.isdecimal() and target.isdecimal() and int(version) >= int(target)


def _raise_error(error: Exception) -> None:
    raise error
