"""Runs a real `LivePass` against a cluster in memory, by replacing its API connection, watches, Lease and clock."""

import threading
from collections import deque
from contextlib import ExitStack, nullcontext
from types import SimpleNamespace
from unittest.mock import patch
from urllib.parse import parse_qs, urlsplit

from rebalancer.cluster.well_known import DETACHED
from rebalancer.kube.lease import build_field_manager
from rebalancer.kube.transport.api import Api
from rebalancer.kube.transport.errors import ApiStatusError, NoResponseError, Status, StatusCause, StatusDetails
from rebalancer.kube.watch_cache import WatchCache
from rebalancer.mover.clock import Clock
from rebalancer.runner import cluster_cache, live_pass
from tests.support.mover.memory_cluster import get_annotations, get_name
from tests.support.retries import patch_retry_sleep
from tests.support.scheduler.scheduler_fixture import KINDS_BY_NAME, build_snapshot

_KINDS = {"pods": "Pod", "nodes": "Node", "configmaps": "ConfigMap"}


class ProcessKilled(BaseException):
    """Simulates SIGKILL. The pass cannot catch it, and none of its later requests is served."""


def build_status_error(code, message="refused", cause=""):
    return ApiStatusError("a request", Status(code, message, StatusDetails(causes=[StatusCause(cause)])))


class MemoryApi(Api):
    """Serves the requests of one pass from a `MemoryCluster`."""

    def __init__(self, cluster, checker):
        self.timeout, self.cluster, self._checker = 10, cluster, checker
        self.stop_event, self.is_killed = threading.Event(), False
        self.request_count = 0
        self.request_faults = {}
        """By request number, a function that handles the request instead.

        Its argument serves the request when called.
        """
        self.refuses_evictions = self.refuses_detaching = False

    def get_server_time(self):
        return self.cluster.now

    def request_json_once(self, method, path, body=None, timeout=None):
        if self.is_killed:
            raise ProcessKilled
        self.request_count += 1
        return self.request_faults.get(self.request_count, lambda serve: serve())(
            lambda: self._serve_request(method, path, body)
        )

    def _serve_request(self, method, path, body):
        cluster, url = self.cluster, urlsplit(path)
        parts = url.path.split("/")
        if parts[-1] == "events":
            return {}
        if parts[-1] == "configmaps":
            cluster.put_object(body | {"kind": "ConfigMap"})
            return {}
        if parts[-1] == "replicasets":
            name = parse_qs(url.query).get("fieldSelector", [""])[0].partition("=")[2]
            return {"items": [item for item in cluster.objects["ReplicaSet"].values() if name in ("", get_name(item))]}
        if parts[-1] == "pods":
            required_labels = dict(
                term.split("=") for term in parse_qs(url.query)["labelSelector"][0].split(",")
            ).items()
            return {
                "items": [
                    pod
                    for pod in cluster.objects["Pod"].values()
                    if required_labels <= pod["metadata"]["labels"].items()
                ]
            }
        plural, name = parts[-3:-1] if parts[-1] == "eviction" else parts[-2:]
        if not (item := cluster.objects[_KINDS[plural]].get(name)):
            raise build_status_error(404)
        if method == "GET":
            return item
        if method == "POST":
            return self._evict_pod(item, "dryRun" in body["deleteOptions"])
        return self._patch_object(item, body)

    def _patch_object(self, item, body):
        metadata, version = body.get("metadata", {}), item["metadata"]["resourceVersion"]
        if metadata.get("resourceVersion", version) != version:
            raise build_status_error(409)
        if metadata.get("annotations", {}).get(DETACHED) and self.refuses_detaching:
            raise build_status_error(403)
        if DETACHED in get_annotations(item) and "ownerReferences" in metadata:
            self._checker.record_reattach(item)
        elif metadata.get("annotations", {}).get(DETACHED):
            entry = {"manager": build_field_manager("default/test"), "time": self.cluster.format_timestamp()}
            body = body | {"metadata": metadata | {"managedFields": [entry]}}
        return self.cluster.patch_object(item["kind"], get_name(item), body)

    def _evict_pod(self, pod, is_dry_run):
        if self.refuses_evictions:
            raise build_status_error(403, 'admission webhook "guard" denied the request')
        if "deletionTimestamp" in pod["metadata"]:
            return {}
        if not self.cluster.is_eviction_allowed(pod):
            raise build_status_error(429, "Cannot evict pod", "DisruptionBudget")
        if not is_dry_run:
            self._checker.check_eviction(pod)
            self.cluster.evict_pod(pod)
        return {}

    def kill_pass(self, serve=lambda: None):
        """Kills the pass. If `serve` is passed, the current request is served first."""
        self.is_killed = True
        try:
            serve()
        finally:
            raise ProcessKilled

    def drop_response(self, serve):
        serve()
        raise NoResponseError("the connection was reset")


class LaggingWatch(WatchCache):
    """A watch cache with separate delays for pods and for other kinds, so that either watch can lag."""

    def __enter__(self):
        self._unstarted_kinds.clear()
        self._cluster, self._queues = self._api.cluster, {True: deque(), False: deque()}
        self._next_change_index = len(self._cluster.changes)
        self._busy_poll_count = 0
        return self

    def poll_changes(self, timeout=0):
        cluster = self._cluster
        self._busy_poll_count = 0 if timeout else self._busy_poll_count + 1
        assert self._busy_poll_count < 200, "the pass spins without waiting"
        cluster.sleep(timeout if self._changes.empty() else 0)
        for timestamp, kind, line in cluster.changes[self._next_change_index :]:
            lag = cluster.delays.pod_watch if kind == "Pod" else cluster.delays.other_watches
            if kind in KINDS_BY_NAME:
                self._queues[kind == "Pod"].append((timestamp + lag, KINDS_BY_NAME[kind], line))
        self._next_change_index = len(cluster.changes)
        # The objects that `refresh_object` has read are newer than any event that is still in flight.
        refreshed = [self._changes.get() for _ in range(self._changes.qsize())]
        for queue in self._queues.values():
            while queue and queue[0][0] <= cluster.now:
                self._handle_event(*queue.popleft()[1:])
        for change in refreshed:
            self._changes.put(change)
        return super().poll_changes(0)


class _HeldLease(nullcontext):
    is_held, new_holder, has_renewal_timed_out = True, None, False


def run_pass(api, policy, options, constraints, drain=None):
    """Runs one pass, and returns its `Result`, or None if it was killed."""
    cluster = api.cluster

    def read_snapshot(_api, _mode):
        snapshot = build_snapshot([item for items in cluster.objects.values() for item in items.values()])
        snapshot.now = cluster.now
        return snapshot, {}

    def read_inputs(_api, _policy, history, load_snapshot):
        snapshot = load_snapshot()
        snapshot.history = history
        return snapshot

    fakes = {
        "read_inputs": read_inputs,
        "Lease": lambda *_: _HeldLease(),
        "Clock": lambda: Clock(api.get_server_time, cluster.sleep),
        "restrict_to_admission": lambda constraints, *_: constraints,
        "read_permissions": lambda *_: SimpleNamespace(can_evict=True, can_taint=True, can_detach=True),
    }
    with ExitStack() as stack:
        stack.enter_context(patch.multiple(live_pass, **fakes))
        stack.enter_context(patch.multiple(cluster_cache, read_snapshot=read_snapshot, WatchCache=LaggingWatch))
        cache = stack.enter_context(cluster_cache.ClusterCache(api))
        stack.enter_context(patch_retry_sleep(cluster.sleep))
        # A garbage collection would take longer than the whole pass.
        stack.enter_context(patch("gc.collect"))
        try:
            return live_pass.LivePass(cache, policy, "test", options, api.stop_event).run_pass(constraints, drain)
        except ProcessKilled:
            return None
