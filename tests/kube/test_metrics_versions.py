"""Measured usage is read from the newest version of metrics.k8s.io that is served."""

import json
from datetime import UTC, datetime

import pytest

from rebalancer.kube.usage.metrics import read_metrics
from tests.support.kube.servers import StubHandler


@pytest.mark.parametrize(
    ("served_versions", "expected_paths"),
    [
        (["v1", "v1beta1"], ["v1/nodes", "v1/pods"]),
        (["v1beta1"], ["v1/nodes", "v1beta1/nodes", "v1beta1/pods"]),
        ([], ["v1/nodes", "v1beta1/nodes"]),
    ],
)
def test_v1_is_preferred_and_v1beta1_is_the_fallback(network, served_versions, expected_paths):
    class MetricsHandler(StubHandler):
        def do_GET(self):
            path = self.path.removeprefix("/apis/metrics.k8s.io/")
            self.server.received_requests.append(path)
            self.send_response(200 if path.partition("/")[0] in served_versions else 404)
            self.end_headers()
            sample = {"metadata": {"name": "n1"}, "usage": {"cpu": "1", "memory": "2"}}
            self.wfile.write(json.dumps({"items": [sample | {"timestamp": datetime.now(UTC).isoformat()}]}).encode())

    server = network.start_server(MetricsHandler, network.certificate)
    usage, _ = read_metrics(network.create_api(server=f"https://{server.address}"))
    assert server.received_requests == expected_paths
    assert usage.nodes == ({"n1": {"cpu": 1000, "memory": 2}} if served_versions else {})
    assert ("is not installed" in usage.error_message) == (not served_versions)
