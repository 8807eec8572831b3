import base64
import math
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from rebalancer.cli.handlers.balance import run_single_pass
from rebalancer.errors import InputError, LeaseHeldError, PolicyError, RebalancerError
from rebalancer.runner.settings import Settings
from rebalancer.sandbox.processes import find_free_ports
from rebalancer.service.metrics import MAX_LABEL_VALUES, ServiceMetrics, export_pass_metrics
from tests.support.exposition import parse_samples
from tests.support.results import (
    build_completed_move,
    build_held_report,
    build_move_report,
    build_node_report,
    build_result,
)

BOUNCED_MOVE = build_completed_move("web-2", outcome="bounced", as_predicted=False)
LIVE_RESULT = build_result(
    dry_run=False,
    seconds=7,
    nodes=[build_node_report()],
    moves=[build_completed_move(), BOUNCED_MOVE],
    held=[build_held_report(), build_held_report("db-1")],
)


class PushgatewayHandler(BaseHTTPRequestHandler):
    """A fake Pushgateway: a POST replaces the metrics with the same name and keeps the others."""

    def do_POST(self):
        pushed_samples = parse_samples(self.rfile.read(int(self.headers["Content-Length"])).decode())
        names = {series.split()[0] for series in pushed_samples}
        self.server.stored_samples = {
            key: value for key, value in self.server.stored_samples.items() if key.split()[0] not in names
        } | pushed_samples
        self.server.requests.append((self.path, self.headers["Authorization"]))
        self.send_response(self.server.status)
        self.send_header("Location", "/elsewhere")
        self.end_headers()


@pytest.fixture
def gateway():
    with HTTPServer(("127.0.0.1", 0), PushgatewayHandler) as server:
        server.stored_samples, server.requests, server.status = {}, [], 200
        server.address = f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def record_results(*results):
    metrics = ServiceMetrics()
    for pass_result in results:
        metrics.record_pass(pass_result, None, pass_result.seconds)
    return parse_samples(metrics.render_exposition())


@pytest.mark.parametrize("is_paused", [False, True])
def test_paused_pass_is_no_success_unlike_other_suspended_passes(is_paused):
    samples = record_results(build_result(ending="stood-down", paused=is_paused))
    assert (samples["paused"], "last_success_timestamp_seconds" in samples) == (is_paused, not is_paused)


def test_counters_accumulate_and_gauges_describe_the_last_pass():
    expected = {
        "moves_total landed LowNodeUtilization": 2,
        "last_pass_moves bounced LowNodeUtilization": 1,
        "evictions_total LowNodeUtilization": 4,
        "last_pass_evictions LowNodeUtilization": 2,
        "predictions_total right": 2,
        "last_pass_predictions wrong": 1,
        "held_pods budget": 2,
        "imbalance_points before": 20,
        "imbalance_points after": 0,
        "hot_nodes before": 1,
        "hot_nodes after": 0,
        "detached_pods": 0,
        "pass_duration_seconds_sum": 14,
        "last_pass_result complete": 1,
        "last_pass_result failed": 0,
    }
    assert record_results(LIVE_RESULT, LIVE_RESULT).items() >= expected.items()


def test_planned_move_is_not_counted_as_an_eviction():
    metric_values = record_results(build_result(moves=[build_move_report()]))
    assert metric_values["moves_total planned LowNodeUtilization"] == 1
    assert "evictions_total LowNodeUtilization" not in metric_values


def test_label_cardinality_is_bounded_without_dropping_counts():
    metric_values = record_results(
        *(
            build_result(moves=[build_move_report(strategy=f"s{index}")], held=[build_held_report(reason=f"r{index}")])
            for index in range(300)
        )
    )
    moves = [count for series, count in metric_values.items() if series.startswith("moves_total")]
    assert (len(moves), sum(moves), metric_values["held_pods other"]) == (MAX_LABEL_VALUES, 300, 1)


@pytest.mark.parametrize(
    ("outcome", "error", "ending"),
    [
        (None, RebalancerError("down"), "failed"),
        (None, PolicyError("typo"), "invalid-policy"),
        (None, InputError("no such context"), "failed"),
        (build_result(ending="failed"), None, "failed"),
    ],
)
def test_failed_pass_preserves_only_the_last_success_timestamp(gateway, tmp_path, outcome, error, ending):
    metrics_path = tmp_path / "rebalancer.prom"
    export_pass_metrics(LIVE_RESULT, None, pushgateway=gateway.address, text_file=metrics_path)
    success_timestamp = gateway.stored_samples["last_success_timestamp_seconds"]
    for _ in range(2):
        export_pass_metrics(outcome, error, pushgateway=gateway.address, text_file=metrics_path)
    for metric_values in (gateway.stored_samples, parse_samples(metrics_path.read_text())):
        assert (metric_values["last_success_timestamp_seconds"], metric_values[f"last_pass_result {ending}"]) == (
            success_timestamp,
            1,
        )
        assert not [series for series in metric_values if "LowNodeUtilization" in series or "budget" in series]
        assert math.isnan(metric_values["imbalance_points after"])
        assert math.isnan(metric_values["hot_nodes after"])
        assert math.isnan(metric_values["detached_pods"]) == (outcome is None)


def test_detached_pods_are_counted_by_a_suspended_pass():
    assert (
        record_results(build_result(ending="stood-down", detached=["shop/web-1", "shop/web-2"]))["detached_pods"] == 2
    )


@pytest.mark.parametrize(("setting_name", "ending"), [("policy", "invalid-policy"), ("kubeconfig", "failed")])
def test_only_policy_errors_are_reported_as_invalid_policy(tmp_path, setting_name, ending):
    (tmp_path / "damaged.yaml").write_text("strategies: [")
    settings = Settings(dry_run=True, metrics_file=tmp_path / "r.prom", **{setting_name: tmp_path / "damaged.yaml"})
    with pytest.raises(InputError):
        run_single_pass(settings)
    assert parse_samples(settings.metrics_file.read_text())[f"last_pass_result {ending}"] == 1


def test_no_metrics_are_exported_if_the_lease_is_held(gateway, tmp_path):
    export_pass_metrics(
        None, LeaseHeldError("held"), pushgateway=gateway.address, text_file=tmp_path / "rebalancer.prom"
    )
    assert (gateway.requests, list(tmp_path.iterdir())) == ([], [])


def test_pushgateway_url_can_specify_the_grouping_key(gateway):
    export_pass_metrics(
        LIVE_RESULT, None, pushgateway=f"http://{gateway.address}/metrics/job/r/cluster/prod/", text_file=None
    )
    assert gateway.requests == [("/metrics/job/r/cluster/prod", None)]


@pytest.mark.parametrize("status", [401, 307])
@pytest.mark.parametrize("password", ["hunter/2#@", "hunter%2F2%23%40"])
def test_password_is_sent_only_to_the_pushgateway_and_is_not_logged(gateway, caplog, password, status):
    caplog.set_level("DEBUG")
    gateway.status = status
    export_pass_metrics(LIVE_RESULT, None, pushgateway=f"http://ops:{password}@{gateway.address}/", text_file=None)
    assert gateway.requests == [("/metrics/job/rebalancer", f"Basic {base64.b64encode(b'ops:hunter/2#@').decode()}")]
    assert f"returned HTTP {status}" in caplog.text
    assert "hunter" not in caplog.text


@pytest.mark.parametrize("url", ["http://ops:hunter2@127.0.0.1:{}", "ops:hunter2@127.0.0.1:port", "ops:hunter2@["])
def test_a_failed_export_is_only_logged(url, tmp_path, caplog):
    export_pass_metrics(
        LIVE_RESULT, None, pushgateway=url.format(*find_free_ports(1)), text_file=tmp_path / "missing" / "r.prom"
    )
    assert "Could not push" in caplog.text
    assert "Could not write" in caplog.text
    assert "hunter" not in caplog.text


def test_corrupt_metrics_file_is_replaced(tmp_path):
    metrics_path = tmp_path / "rebalancer.prom"
    metrics_path.write_text("half a {line")
    export_pass_metrics(None, RebalancerError("down"), pushgateway="", text_file=metrics_path)
    assert parse_samples(metrics_path.read_text())["last_pass_result failed"] == 1
