"""Responses that a Prometheus-compatible server marks as incomplete."""

import json
from types import SimpleNamespace

import pytest

from rebalancer.kube.usage.prometheus import Endpoint, query_prometheus
from rebalancer.policy.prometheus import Prometheus
from rebalancer.runner.inputs.usage import read_history_usage
from tests.support.kube.servers import Server, StubHandler
from tests.support.objects import App
from tests.support.planner.clusters import Cluster, build_nodes

TOKEN = "tok-91c4e0"
LABELS = {"node": "n1", "namespace": "default", "pod": "web-0"}


@pytest.fixture
def read_usages(tmp_path):
    """Returns a function that reads both Prometheus usage sources from a server whose response has `fields`."""
    token_file = tmp_path / "token"
    token_file.write_text(TOKEN)

    def read_from_stub(value="0.5", **fields):
        class Handler(StubHandler):
            def do_GET(self):
                self.send_response(200)
                self.end_headers()
                self.wfile.write(
                    json.dumps({"data": {"result": [{"metric": LABELS, "value": [0, value]}]}, **fields}).encode()
                )

        api, snapshot = SimpleNamespace(timeout=10), Cluster(build_nodes(1), [App("web", ["n1"])]).build_snapshot()
        with Server(Handler) as server:
            settings = Prometheus.model_validate({"url": f"http://{server.address}", "tokenFile": str(token_file)})
            endpoint = Endpoint(settings.url, settings.token_file)
            return query_prometheus(api, endpoint, "up"), read_history_usage(api, settings, snapshot)

    return read_from_stub


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"warnings": [f"store rejected {TOKEN}"]}, "may be incomplete: store rejected (the token)"),
        ({"isPartial": True}, "isPartial"),
    ],
)
def test_an_incomplete_response_is_unknown_usage(read_usages, fields, expected):
    for usage in read_usages(**fields):
        assert usage.nodes == {}
        assert expected in usage.error_message


@pytest.mark.parametrize("value", ["NaN", "+Inf", "-1", "text"])
def test_an_invalid_value_is_unknown_usage(read_usages, value):
    for usage in read_usages(value):
        assert usage.nodes == {}
        assert usage.error_message


@pytest.mark.parametrize(
    "fields",
    [
        {"warnings": None, "isPartial": False},
        {"warnings": ["PromQL info: metric might not be a counter"], "infos": ["hint"]},
    ],
)
def test_a_hint_about_a_complete_response_is_ignored(read_usages, fields):
    assert [list(usage.nodes) for usage in read_usages(**fields)] == [["n1"], ["n1"]]
