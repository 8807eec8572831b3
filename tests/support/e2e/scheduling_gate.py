"""Prevents the scheduling of new pods while a test binds them.

Restarting the scheduler for each test would be slower.
"""

import base64
import json
import threading
from http.server import BaseHTTPRequestHandler

from rebalancer.sandbox.api import LOOPBACK, wait_until
from rebalancer.sandbox.objects import build_manifest
from rebalancer.sandbox.server import LoopbackServer

GATES = [{"name": "sandbox.invalid/layout"}]
_ADD_GATES = base64.b64encode(json.dumps([{"op": "add", "path": "/spec/schedulingGates", "value": GATES}]).encode())


def is_gated(pod):
    return pod["spec"].get("schedulingGates") == GATES


def remove_gate(pod):
    """Removes the scheduling gate and the resulting conditions from `pod`, in place."""
    if is_gated(pod):
        del pod["spec"]["schedulingGates"]
        pod["status"].pop("conditions", None)


class _AdmissionReviewHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request = review.pop("request")
        spec, response = request["object"]["spec"], {"uid": request["uid"], "allowed": True}
        if self.server.is_closed.is_set() and not (spec.get("nodeName") or spec.get("schedulingGates")):
            response |= {"patchType": "JSONPatch", "patch": _ADD_GATES.decode()}
        body = json.dumps(review | {"response": response}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class SchedulingGate(LoopbackServer):
    """An admission webhook. While `is_closed` is set, it gives each new pod a scheduling gate."""

    def __init__(self, control_plane):
        self.is_closed, self._control_plane = threading.Event(), control_plane
        super().__init__(_AdmissionReviewHandler, control_plane.cert, control_plane.key)

    def register_webhook(self):
        ca_bundle = base64.b64encode(self._control_plane.cert.read_bytes()).decode()
        webhook = {
            "name": "layout.sandbox.invalid",
            "clientConfig": {"url": f"https://{LOOPBACK}:{self.server_port}", "caBundle": ca_bundle},
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}],
            "objectSelector": {"matchExpressions": [{"key": "app", "operator": "Exists"}]},
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "timeoutSeconds": 30,
        }
        kind = ("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration")
        self._control_plane.api.create_object(build_manifest(*kind, "layout", webhooks=[webhook]))
        # The API server observes the webhook asynchronously, through a watch.
        spec = {"containers": [{"name": "app", "image": "app"}]}
        probe_pod = build_manifest("v1", "Pod", "trial", metadata={"labels": {"app": "trial"}}, spec=spec)
        path = "/api/v1/namespaces/default/pods?dryRun=All"
        self.is_closed.set()
        wait_until("the webhook to be called", lambda: is_gated(self._control_plane.api.post(path, probe_pod)))
        self.is_closed.clear()
