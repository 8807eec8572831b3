"""A fake kubelet for every node. No container runs, but pod statuses change as if one did."""

import contextlib
import threading
import time

from rebalancer.sandbox.api import Api, ApiError, Json, format_timestamp, get_pod_path, wait_until
from rebalancer.sandbox.availability import AvailabilityTracker
from rebalancer.sandbox.pods import get_node_name, is_awaiting_start, is_terminating

PODS_PATH = "/api/v1/pods"
START_SECONDS = 0.1
# This is long enough that a replacement is scheduled while the old pod still counts on its node, as on a real cluster.
STOP_SECONDS = 0.3
RETRY_SECONDS = 0.05
WORKER_COUNT = 4


def build_running_status(pod: Json, since: str) -> Json:
    """Returns the status of `pod` when it has been running and ready since the timestamp `since`."""
    common_fields = {"imageID": "", "ready": True, "started": True, "restartCount": 0}
    return {
        "phase": "Running",
        "startTime": since,
        "conditions": [
            {"type": condition_type, "status": "True", "lastTransitionTime": since}
            for condition_type in ("PodScheduled", "Initialized", "ContainersReady", "Ready")
        ],
        "containerStatuses": [
            {
                "name": container["name"],
                "image": container["image"],
                **common_fields,
                "state": {"running": {"startedAt": since}},
            }
            for container in pod["spec"]["containers"]
        ],
    }


class Kubelet:
    """Starts and stops pods by writing their status. It does not overwrite a status that another client has written."""

    def __init__(self, api: Api) -> None:
        self.start_seconds, self.stop_seconds = START_SECONDS, STOP_SECONDS
        self.availability = AvailabilityTracker()
        self.changed_at = time.monotonic()
        self._api = api
        self._pods: dict[str, Json] = {}
        self._deadlines: dict[str, float] = {}
        """The monotonic time at which each pod is to be started or stopped, by UID."""
        self._running_since: dict[str, str] = {}
        self._condition = threading.Condition()
        self._closed = threading.Event()

    def start(self) -> None:
        for target in (self._watch_pods, *[self._run_worker] * WORKER_COUNT):
            threading.Thread(target=target, name="sandbox-kubelet", daemon=True).start()

    def close(self) -> None:
        with self._condition:
            self._closed.set()
            self._condition.notify_all()

    def list_pods(self) -> list[Json]:
        """Returns the last observed state of every pod, including terminating ones."""
        with self._condition:
            return list(self._pods.values())

    def set_running_since(self, pod: Json, since: str) -> None:
        """Makes the kubelet report `pod` as ready from the timestamp `since`, as soon as it is bound to a node."""
        self._running_since[pod["metadata"]["uid"]] = since

    def wait_for_sync(self) -> None:
        """Waits until the watch has delivered every pod change made before this call."""

        def is_synced() -> bool:
            listed_pods = {pod["metadata"]["uid"]: pod for pod in self._api.list_items(PODS_PATH)}
            with self._condition:
                return listed_pods.keys() == self._pods.keys() and all(
                    int(self._pods[uid]["metadata"]["resourceVersion"]) >= int(pod["metadata"]["resourceVersion"])
                    for uid, pod in listed_pods.items()
                )

        wait_until("the kubelet to sync", is_synced)

    def start_recording(self) -> None:
        """Resets `availability`, so that it counts outages from this call."""
        with self._condition:
            self.availability.reset_baseline()

    def _watch_pods(self) -> None:
        while not self._closed.is_set():
            with contextlib.suppress(ApiError):
                pod_list = self._api.get(PODS_PATH)
                listed_pods = {pod["metadata"]["uid"]: pod for pod in pod_list["items"]}
                for uid in [*listed_pods, *(self._pods.keys() - listed_pods.keys())]:
                    self._handle_pod_event(uid, listed_pods.get(uid))
                for event in self._api.watch_events(PODS_PATH, pod_list["metadata"]["resourceVersion"]):
                    if event["type"] == "ERROR":
                        break
                    pod = event["object"]
                    self._handle_pod_event(pod["metadata"]["uid"], None if event["type"] == "DELETED" else pod)
            self._closed.wait(RETRY_SECONDS)

    def _handle_pod_event(self, uid: str, pod: Json | None) -> None:
        with self._condition:
            previous = self._pods.pop(uid, None)
            self.availability.record_change(previous, pod)
            self.changed_at = time.monotonic()
            if pod is None:
                self._deadlines.pop(uid, None)
                return
            self._pods[uid] = pod
            if get_node_name(pod) and is_terminating(pod) and not (previous and is_terminating(previous)):
                self._schedule_transition(uid, self.stop_seconds)
            elif is_awaiting_start(pod) and not (previous and is_awaiting_start(previous)):
                self._schedule_transition(uid, 0 if uid in self._running_since else self.start_seconds)

    def _schedule_transition(self, uid: str, delay: float) -> None:
        with self._condition:
            if uid in self._pods:
                self._deadlines[uid] = time.monotonic() + delay
                self._condition.notify_all()

    def _wait_for_due_pod(self) -> Json | None:
        """Blocks until a pod is due to be started or stopped, and returns that pod. Returns None after `close`."""
        with self._condition:
            while not self._closed.is_set():
                uid = min(self._deadlines, key=self._deadlines.__getitem__, default=None)
                if uid is None:
                    self._condition.wait()
                elif (remaining_seconds := self._deadlines[uid] - time.monotonic()) > 0:
                    self._condition.wait(remaining_seconds)
                else:
                    del self._deadlines[uid]
                    return self._pods[uid]
            return None

    def _run_worker(self) -> None:
        while pod := self._wait_for_due_pod():
            try:
                self._transition_pod(pod)
            except ApiError:
                with self._condition:
                    if pod["metadata"]["uid"] not in self._deadlines:
                        self._schedule_transition(pod["metadata"]["uid"], RETRY_SECONDS)

    def _transition_pod(self, pod: Json) -> None:
        uid = pod["metadata"]["uid"]
        if is_terminating(pod):
            self._api.delete(get_pod_path(pod), {"gracePeriodSeconds": 0, "preconditions": {"uid": uid}})
        elif is_awaiting_start(pod):
            since = self._running_since.get(uid)
            status = build_running_status(pod, since) if since else self._build_new_pod_status(pod)
            precondition = {"resourceVersion": pod["metadata"]["resourceVersion"]}
            self._api.patch(f"{get_pod_path(pod)}/status", {"metadata": precondition, "status": status})

    def _build_new_pod_status(self, pod: Json) -> Json:
        return build_running_status(pod, format_timestamp())
