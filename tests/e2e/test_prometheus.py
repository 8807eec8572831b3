"""Usage from a real Prometheus, and the confidentiality of its token."""

import base64
import contextlib
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from rebalancer.sandbox.objects import build_manifest
from tests.support.objects import App
from tests.support.planner.clusters import build_low_utilization, build_nodes, build_policy
from tests.support.prometheus import build_container_series, run_prometheus

TOKEN = "tok-5f2a9c1e77"
QUERY = " or ".join(
    f'label_replace(vector({utilization}), "instance", "{node}", "", "")'
    for node, utilization in (("n1", 0.9), ("n2", 0.1))
)
SECRET = build_manifest(
    "v1", "Secret", "prometheus", "default", data={"prometheusAuthToken": base64.b64encode(TOKEN.encode()).decode()}
)
APPS = [App("web", ["n1"] * 4, 100)]


@pytest.fixture(scope="module")
def prometheus():
    with run_prometheus() as url:
        yield url


@pytest.fixture
def server_factory():
    """Yields a function that starts a server with a fixed response, and returns its URL and the Authorization headers
    that it receives.
    """
    with contextlib.ExitStack() as cleanup:

        def start_server(code, body="", location=""):
            auth_headers = []

            class Handler(BaseHTTPRequestHandler):
                def do_GET(self):
                    auth_headers.append(self.headers["Authorization"])
                    self.send_response(code)
                    self.send_header("Location", location)
                    self.end_headers()
                    self.wfile.write(body.encode())

            server = cleanup.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
            threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
            cleanup.callback(server.shutdown)
            return f"http://127.0.0.1:{server.server_port}", auth_headers

        yield start_server


def build_query_policy(url, query=QUERY):
    arguments = {"usage": "prometheus", "query": query, "targetThresholds": {"MetricResource": 50}}
    server = {"url": url, "tokenSecret": {"namespace": "default", "name": "prometheus"}}
    return build_policy({"LowNodeUtilization": arguments}, prometheus=server, moves={"rest": 0})


def test_a_query_moves_one_pod_off_an_overloaded_node_and_then_waits_for_updated_metrics(cluster, prometheus):
    cluster.populate(build_nodes(2), APPS, [SECRET])
    broken = cluster.run_command("--dry-run", "-o", "json", policy=build_query_policy(prometheus, "rate(")).json
    assert broken["moves"] == []
    assert "parse error" in broken["findings"][0]

    first, second = (
        cluster.run_command("--once", "-o", "json", policy=build_query_policy(prometheus)).json for _ in range(2)
    )
    assert [(move["from"], move["landed"]) for move in first["moves"]] == [("n1", "n2")]
    assert second["moves"] == []
    assert cluster.count_pods_by_node() == {"n1": 3, "n2": 1}


def test_history_moves_several_pods_without_waiting_and_replacements_inherit_it(cluster, tmp_path):
    cluster.populate(build_nodes(2), APPS)
    # Each pod used 900m for one of the last four hours, and is idle now.
    usages = [(10, 50)] * 60 + [(900, 50)] * 60 + [(10, 50)] * 120
    series = [
        series
        for pod in cluster.list_pods()
        for series in build_container_series(pod["metadata"]["name"], time.time() - 4 * 3600, usages)
    ]
    with run_prometheus(series) as url:
        policy = build_policy(build_low_utilization(usage="history"), prometheus={"url": url}, moves={"rest": 0})
        first = cluster.run_command("--once", "--usage-window=1h", "-o", "json", policy=policy).json
        assert [(move["from"], move["landed"]) for move in first["moves"]] == [("n1", "n2")] * 2
        assert cluster.run_command("snapshot", tmp_path / "snapshot.json", policy=policy).code == 0
    second = cluster.run_command("--snapshot", tmp_path / "snapshot.json", "-o", "json", policy=policy).json
    gauges = [gauge for node in second["nodes"] for gauge in node["gauges"] if gauge["target"] is not None]
    assert (second["moves"], [gauge["before"] for gauge in gauges]) == ([], [45, 45])
    unreachable = cluster.run_command("--dry-run", "-o", "json", policy=policy).json
    assert unreachable["verdict"] == "No moves are planned; the usage history is unknown"


def test_the_token_follows_no_redirect_or_proxy_and_reaches_no_output(cluster, server_factory):
    cluster.populate(build_nodes(2), APPS, [SECRET])
    other_url, other_auth_headers = server_factory(200)
    redirect_url, auth_headers = server_factory(302, location=f"{other_url}/api/v1/query")
    echo_url, _ = server_factory(401, json.dumps({"status": "error", "error": f"invalid token {TOKEN}"}))
    # Only the API server is exempt from the proxy.
    env = {"REBALANCER_VERBOSE": "true", "http_proxy": other_url, "HTTP_PROXY": other_url}
    for url, status in ((redirect_url.replace("127.0.0.1", "localhost"), 302), (echo_url, 401)):
        exempt = {"no_proxy": "127.0.0.1", "NO_PROXY": "127.0.0.1"}
        result = cluster.run_command("--dry-run", "-o", "json", policy=build_query_policy(url), env=env | exempt)
        assert f"it returned HTTP {status}" in result.json["findings"][0]
        assert TOKEN not in result.stdout + result.stderr
    assert auth_headers == [f"Bearer {TOKEN}"]
    assert other_auth_headers == []
