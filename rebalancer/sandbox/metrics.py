"""A fake metrics-server, behind the API server's aggregation layer."""

import json
from http.server import BaseHTTPRequestHandler
from typing import NamedTuple
from urllib.parse import urlsplit

from rebalancer.cluster import usage as snapshots
from rebalancer.cluster.quantities import CPU, MEMORY, Amounts
from rebalancer.sandbox.api import LOOPBACK, Json, format_timestamp, wait_until
from rebalancer.sandbox.control_plane import ControlPlane
from rebalancer.sandbox.kubelet import Kubelet
from rebalancer.sandbox.objects import build_manifest
from rebalancer.sandbox.pods import get_app_name, get_node_name, is_terminating
from rebalancer.sandbox.server import LoopbackServer

GROUP_VERSION = "metrics.k8s.io/v1beta1"
ROOT_PATH = f"/apis/{GROUP_VERSION}"
KINDS = {"nodes": "NodeMetrics", "pods": "PodMetrics"}
DISCOVERY = {
    "apiVersion": "v1",
    "kind": "APIResourceList",
    "groupVersion": GROUP_VERSION,
    "resources": [
        {"name": name, "singularName": "", "kind": kind, "namespaced": name == "pods", "verbs": ["get", "list"]}
        for name, kind in KINDS.items()
    ],
}


class Usage(NamedTuple):
    """The resource usage of one pod, in millicores and MiB."""

    cpu: int = 0
    memory: int = 0


def build_error_response(code: int, reason: str) -> tuple[int, Json]:
    return code, {"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code, "reason": reason}


def _sum_usages(usages: list[Usage]) -> Json:
    """Returns the sum of `usages`, in the units that metrics-server uses."""
    return {
        "cpu": f"{sum(usage.cpu for usage in usages) * 1_000_000}n",
        "memory": f"{sum(usage.memory for usage in usages) * 1024}Ki",
    }


def _format_recorded_usage(amounts: Amounts) -> Json:
    return {"cpu": f"{amounts.get(CPU, 0)}m", "memory": str(amounts.get(MEMORY, 0))}


class MetricsServer:
    """Serves the metrics API after `register_api`. A node's usage is the sum of the usage of its running pods."""

    def __init__(self, control_plane: ControlPlane, kubelet: Kubelet) -> None:
        self._control_plane, self._kubelet = control_plane, kubelet
        self.usage: dict[str, Usage] = {}
        """The usage of each pod, keyed by the pod's name or else by its app's name."""
        self.recorded_usage: snapshots.Usage | None = None
        """A snapshot's usage. If set, it is served unchanged, regardless of the current placement."""
        handle_request = self._handle_request

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                code, body = handle_request(urlsplit(self.path).path)
                self.send_response(code)
                self.send_header("Content-Type", "application/json")
                self.end_headers()
                self.wfile.write(json.dumps(body).encode())

            def log_message(self, *_: object) -> None:
                """Suppresses request logging, since stderr is reserved for the command's output."""

        self._server = LoopbackServer(Handler, control_plane.cert, control_plane.key)

    def close(self) -> None:
        self._server.close()

    def register_api(self) -> None:
        for document in self._build_registration_manifests():
            self._control_plane.api.create_object(document)
        wait_until(GROUP_VERSION, lambda: self._control_plane.api.get(ROOT_PATH))

    def _build_registration_manifests(self) -> list[Json]:
        # The name is not `metrics-server`, since the copy of a snapshot may have a Service of that name.
        service = {"namespace": "kube-system", "name": "sandbox-metrics"}
        api_service = {
            "group": "metrics.k8s.io",
            "version": "v1beta1",
            "service": {**service, "port": self._server.server_port},
            "insecureSkipTLSVerify": True,
            "groupPriorityMinimum": 100,
            "versionPriority": 100,
        }
        return [
            build_manifest("v1", "Service", **service, spec={"type": "ExternalName", "externalName": LOOPBACK}),
            build_manifest("apiregistration.k8s.io/v1", "APIService", "v1beta1.metrics.k8s.io", spec=api_service),
        ]

    def _handle_request(self, path: str) -> tuple[int, Json]:
        if path.rstrip("/") == ROOT_PATH:
            return 200, DISCOVERY
        parts, namespace = path.removeprefix(f"{ROOT_PATH}/").split("/"), None
        if parts[0] == "namespaces" and len(parts) > 2:
            namespace, parts = parts[1], parts[2:]
        resource, *name = parts
        if resource not in KINDS:
            return build_error_response(404, "NotFound")
        type_fields = {"apiVersion": GROUP_VERSION, "kind": KINDS[resource]}
        samples = [
            {**type_fields, "timestamp": format_timestamp(), "window": "15s", **sample}
            for sample in (self._build_node_samples() if resource == "nodes" else self._build_pod_samples(namespace))
        ]
        if not name:
            return 200, {**type_fields, "kind": f"{KINDS[resource]}List", "metadata": {}, "items": samples}
        matching_responses = ((200, sample) for sample in samples if sample["metadata"]["name"] == name[0])
        return next(matching_responses, build_error_response(404, "NotFound"))

    def _list_pod_usages(self) -> list[tuple[Json, Usage]]:
        return [
            (pod, self.usage.get(pod["metadata"]["name"]) or self.usage.get(get_app_name(pod)) or Usage())
            for pod in self._kubelet.list_pods()
            if pod["status"]["phase"] == "Running" and not is_terminating(pod)
        ]

    def _build_node_samples(self) -> list[Json]:
        if self.recorded_usage:
            nodes = self.recorded_usage.nodes.items()
            return [{"metadata": {"name": name}, "usage": _format_recorded_usage(amounts)} for name, amounts in nodes]
        usages: dict[str | None, list[Usage]] = {}
        for pod, usage in self._list_pod_usages():
            usages.setdefault(get_node_name(pod), []).append(usage)
        names = (node["metadata"]["name"] for node in self._control_plane.api.list_items("/api/v1/nodes"))
        return [{"metadata": {"name": name}, "usage": _sum_usages(usages.get(name, []))} for name in names]

    def _build_pod_samples(self, namespace: str | None) -> list[Json]:
        if self.recorded_usage:
            pods = ((key.partition("/"), amounts) for key, amounts in self.recorded_usage.pods.items())
            return [
                {
                    "metadata": {"namespace": pod_namespace, "name": name},
                    "containers": [{"usage": _format_recorded_usage(amounts)}],
                }
                for (pod_namespace, _, name), amounts in pods
                if namespace in (None, pod_namespace)
            ]
        return [
            {
                "metadata": {key: pod["metadata"].get(key) for key in ("name", "namespace", "labels")},
                "containers": [{"name": pod["spec"]["containers"][0]["name"], "usage": _sum_usages([usage])}],
            }
            for pod, usage in self._list_pod_usages()
            if namespace in (None, pod["metadata"]["namespace"])
        ]
