"""Test-only extensions of the sandbox: fault injection, and a reset between tests."""

import contextlib
import time
from base64 import b64decode
from itertools import groupby

from rebalancer.sandbox import ApiError, Sandbox, wait_until
from rebalancer.sandbox.api import format_timestamp
from rebalancer.sandbox.control_plane import ControlPlane
from rebalancer.sandbox.etcd import encode_base64
from rebalancer.sandbox.kubelet import STOP_SECONDS, Kubelet
from rebalancer.sandbox.metrics import GROUP_VERSION, ROOT_PATH, MetricsServer, build_error_response
from rebalancer.sandbox.pods import get_app_name, get_node_name
from tests.support.e2e.admission import POLICIES_PATH, wait_for_policies
from tests.support.e2e.scheduling_gate import SchedulingGate, is_gated, remove_gate
from tests.support.kubelet_faults import build_started_status

# Owners are deleted before what they own, or their controllers would create it again. Unlisted kinds are deleted first.
DELETION_ORDER = {"replicasets": 1, "controllerrevisions": 1, "pods": 2, "namespaces": 2, "events": 2}
CONTROLLER_LAG_SECONDS = 0.03
START_SECONDS = 0.03
LARGE_CLUSTER_NODE_COUNT = 50


class RestartableControlPlane(ControlPlane):
    """A control plane whose servers a test can stop, and start again with other flags."""

    def __init__(self, processes, config):
        super().__init__(processes, config)
        # The clusters are small, and the tests need the other core. A server's second thread would mostly spin.
        processes.environment |= {"GOMAXPROCS": "1", "GOGC": "400"}
        self.extra_flags = {"kube-apiserver": {"enable-priority-and-fairness": "false"}}
        """Additional flags for each server's next start."""

    def _start_server(self, server, flags):
        super()._start_server(server, flags | self.extra_flags.get(server, {}))

    def create_service_account_token(self, namespace, name):
        token_request = self.api.post(f"/api/v1/namespaces/{namespace}/serviceaccounts/{name}/token", {"spec": {}})
        return token_request["status"]["token"]

    def stop_apiserver(self):
        self.processes.stop_process("kube-apiserver")

    def restart_controllers(self):
        self.processes.stop_process("kube-controller-manager")
        self._start_controllers()

    def restart_apiserver(self):
        """Restarts the API server at the same address, with the same data."""
        was_scheduling = self.is_running("kube-scheduler")
        # Its clients are restarted too, since they would otherwise back off for up to 30 s.
        for server in ("kube-apiserver", "kube-controller-manager", "kube-scheduler"):
            self.processes.stop_process(server)
        self._start_apiserver()
        self._start_controllers()
        if was_scheduling:
            self.start_scheduler()


class FaultyKubelet(Kubelet):
    """A kubelet whose new pods can be made to fail."""

    def __init__(self, api):
        super().__init__(api)
        self.faults = {}
        """The fault to inject into each app's newly started pods."""
        self.on_change = lambda pod: None

    def _handle_pod_event(self, uid, pod):
        super()._handle_pod_event(uid, pod)
        if pod:
            self.on_change(pod)

    def _build_new_pod_status(self, pod):
        return build_started_status(pod, self.faults.get(get_app_name(pod)), format_timestamp())

    def reset(self):
        self.start_seconds, self.stop_seconds = START_SECONDS, STOP_SECONDS
        self.faults.clear()
        self._running_since.clear()
        self.wait_for_sync()
        self.start_recording()


class FaultyMetricsServer(MetricsServer):
    """A metrics API that can be made stale, incomplete or unavailable."""

    def __init__(self, control_plane, kubelet):
        super().__init__(control_plane, kubelet)
        self.reset()

    def reset(self):
        self.usage, self.recorded_usage = {}, None
        self.stale_seconds = 0
        """The age of every sample."""
        self.omitted_nodes = set()
        """These nodes and their pods have no samples."""
        self.is_failing = False
        """Whether the API responds with 503 although it is registered."""

    def unregister_api(self):
        """Unregisters the metrics API, as in a cluster without metrics-server."""
        for manifest in reversed(self._build_registration_manifests()):
            with contextlib.suppress(ApiError):
                self._control_plane.api.delete(self._control_plane.api.get_object_path(manifest))
        wait_until(f"{GROUP_VERSION} to go", self.is_unregistered)

    def is_unregistered(self):
        try:
            self._control_plane.api.get(ROOT_PATH)
        except ApiError as error:
            return error.status == 404
        return False

    def _handle_request(self, path):
        code, body = super()._handle_request(path)
        if code != 200 or path.rstrip("/") == ROOT_PATH:
            return code, body
        for sample in body.get("items", [body]):
            sample["timestamp"] = format_timestamp(self.stale_seconds)
        return build_error_response(503, "ServiceUnavailable") if self.is_failing else (code, body)

    def _list_pod_usages(self):
        return [
            (pod, usage) for pod, usage in super()._list_pod_usages() if get_node_name(pod) not in self.omitted_nodes
        ]

    def _build_node_samples(self):
        return [
            sample for sample in super()._build_node_samples() if sample["metadata"]["name"] not in self.omitted_nodes
        ]


class ReusableSandbox(Sandbox):
    """The sandbox that the tests share. `reset` empties it between them."""

    control_plane_class, kubelet_class, metrics_class = RestartableControlPlane, FaultyKubelet, FaultyMetricsServer

    def __enter__(self):
        super().__enter__()
        self.gate = SchedulingGate(self.control_plane)
        self._cleanup.callback(self.gate.close)
        self.gate.register_webhook()
        self.kubelet.on_change = self._ungate_pod
        self._empty_revision = self.control_plane.store.get_revision()
        return self

    @contextlib.contextmanager
    def pause_scheduling(self):
        """Adds a scheduling gate to pods created in the block, instead of stopping the scheduler."""
        self.gate.is_closed.set()
        try:
            yield
        finally:
            self.gate.is_closed.clear()
        if not self.control_plane.is_running("kube-scheduler"):
            self.control_plane.start_scheduler()
        for pod in self.kubelet.list_pods():
            self._ungate_pod(pod)
        wait_until("the gates to be removed", lambda: not any(map(is_gated, self.kubelet.list_pods())))

    def _bind_stored_pod(self, pod, node, since):
        super()._bind_stored_pod(pod, node, since)
        if node:
            remove_gate(pod)

    def _ungate_pod(self, pod):
        if is_gated(pod) and not self.gate.is_closed.is_set():
            self.control_plane.store.edit_pod(pod, remove_gate)

    def set_scoring(self, scoring):
        """Stops the scheduler if `scoring` differs from its current strategy.

        The next `populate_cluster` starts a new one.
        """
        if scoring != self.control_plane.scoring:
            self.control_plane.stop_scheduler()
            self.control_plane.scoring = scoring

    def reset(self):
        """Deletes every object created since startup, and clears the audit log and counters.

        Changes to built-in objects are not reverted.
        """
        self.set_scoring(self._scoring)
        if not self.control_plane.is_running("kube-apiserver"):
            self.control_plane.restart_apiserver()
        # On a busy machine, the scheduler can miss some of a burst of node deletions, and then binds later tests' pods
        # to deleted nodes. The next `populate_cluster` starts a new one.
        if len(self.api.list_items("/api/v1/nodes")) >= LARGE_CLUSTER_NODE_COUNT:
            self.control_plane.stop_scheduler()
        # A deleted policy stays in force for a second. The shipped ones have match conditions that limit them to their
        # own account, and `Account` waits for policies itself, so only other policies need a wait here.
        had_policies = any("matchConditions" not in policy["spec"] for policy in self.api.list_items(POLICIES_PATH))
        wait_until("the cluster to empty", self._delete_new_objects)
        if had_policies:
            wait_for_policies(self.api)
        wait_until("the metrics API to go", self.metrics.is_unregistered)
        self.metrics.reset()
        self.kubelet.reset()
        self.control_plane.audit.skip_existing_entries()

    def _delete_new_objects(self):
        """Deletes the objects created since startup from etcd, bypassing finalizers, grace periods and admission.

        Returns True if there were none.
        """
        store = self.control_plane.store
        range_request = {
            "key": encode_base64("/registry/"),
            "range_end": encode_base64("/registry0"),
            "min_create_revision": self._empty_revision + 1,
            "keys_only": True,
        }
        new_keys = [
            b64decode(entry["key"]).decode() for entry in store.etcd.post("/v3/kv/range", range_request).get("kvs", [])
        ]
        for stage, keys in groupby(sorted(new_keys, key=_get_deletion_stage), _get_deletion_stage):
            # This delay is only an optimization. The next call deletes any object that a controller recreates.
            time.sleep(CONTROLLER_LAG_SECONDS if stage else 0)
            store.apply_operations({"request_delete_range": {"key": encode_base64(key)}} for key in keys)
        return not new_keys


def _get_deletion_stage(key):
    return DELETION_ORDER.get(key.split("/")[2], 0)
