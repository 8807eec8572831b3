import json
import os
import re
import shutil
import subprocess

import pytest
import yaml

from rebalancer.service.metrics import ServiceMetrics
from tests.support.rendering import CHART, ROOT, filter_by_kind, render_chart
from tests.support.results import build_node_report, build_result

ALERTS = CHART / "alerts.yaml"
RULES = yaml.safe_load(ALERTS.read_text())["groups"][0]["rules"]

# Four hours of samples, five minutes apart.
HEALTHY_SERIES = {
    "last_pass_timestamp_seconds": "0+300x48",
    "last_success_timestamp_seconds": "0+300x48",
    'last_pass_result{result="failed"}': "0x46 1 1",
    'last_pass_predictions{result="right"}': "9x48",
    'last_pass_predictions{result="wrong"}': "1x48",
    'hot_nodes{when="before"}': "2x48",
    'hot_nodes{when="after"}': "1x30 0 1x16",
    "detached_pods": "0x44 1 1 1 1",
    "paused": "1x30 0x17",
    'kube_pod_owner{owner_kind="ReplicaSet",owner_is_controller="true",pod="a"}': "1x48",
    'kube_pod_owner{owner_kind="Deployment",owner_is_controller="true",pod="b"}': "_x45 1 1 1 1",
}
SERIES_BY_ALERT = {
    None: HEALTHY_SERIES,
    "RebalancerPassesFailing": HEALTHY_SERIES | {'last_pass_result{result="failed"}': "0x40 1x7"},
    "RebalancerPolicyInvalid": HEALTHY_SERIES | {'last_pass_result{result="invalid-policy"}': "0x45 1 1 1"},
    "RebalancerNoRecentSuccess": HEALTHY_SERIES | {"last_success_timestamp_seconds": "60x48"},
    "RebalancerPaused": HEALTHY_SERIES | {"last_success_timestamp_seconds": "60x48", "paused": "0 1x47"},
    "RebalancerAbsent": {},
    "RebalancerReplacementFailed": HEALTHY_SERIES | {'last_pass_moves{result="failed",strategy="a"}': "_x45 1 stale"},
    "RebalancerPredictionsWrong": HEALTHY_SERIES | {'last_pass_predictions{result="wrong"}': "5x48"},
    # The second series comes from a standby replica.
    "RebalancerNodeStaysHot": HEALTHY_SERIES
    | {'hot_nodes{when="after"}': "0x20 1x27", 'hot_nodes{when="after",pod="b"}': " ".join(["NaN"] * 49)},
    "RebalancerPodDetached": HEALTHY_SERIES | {"detached_pods": "0x40 1x7"},
}


def run_promtool(*args):
    if not shutil.which("promtool"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs promtool on PATH")
    completed_process = subprocess.run(["promtool", *args], capture_output=True, text=True)
    return completed_process.returncode, completed_process.stdout + completed_process.stderr


def assert_query_result(directory, values_by_series, expression, expected_labels):
    rule_test = {
        "interval": "5m",
        "input_series": [
            {"series": name if name.startswith("kube_") else f"rebalancer_{name}", "values": values}
            for name, values in values_by_series.items()
        ],
        "promql_expr_test": [
            {
                "expr": expression,
                "eval_time": "4h",
                "exp_samples": [{"labels": expected_labels, "value": 1}] if expected_labels else [],
            }
        ],
    }
    (directory / "test.yaml").write_text(yaml.safe_dump({"rule_files": [str(ALERTS)], "tests": [rule_test]}))
    exit_code, output = run_promtool("test", "rules", directory / "test.yaml")
    assert exit_code == 0, output


@pytest.mark.parametrize("expected_alert", [None, *(rule["alert"] for rule in RULES)])
def test_each_failure_condition_fires_only_its_alert(expected_alert, tmp_path):
    expected_labels = expected_alert and f'{{alertname="{expected_alert}"}}'
    expression = 'count by (alertname) (ALERTS{alertstate="firing"})'
    assert_query_result(tmp_path, SERIES_BY_ALERT[expected_alert], expression, expected_labels)


@pytest.mark.parametrize("owner_kind", ["Deployment", "Rollout"])
def test_detached_pod_alert_names_the_pod_without_any_pass(owner_kind, tmp_path):
    series = f'kube_pod_owner{{owner_kind="{owner_kind}",owner_is_controller="true",namespace="shop",pod="web-0"}}'
    expression = 'count by (namespace, pod) (ALERTS{alertstate="firing",alertname="RebalancerPodDetached"})'
    assert_query_result(tmp_path, {series: "_x40 1x8"}, expression, '{namespace="shop",pod="web-0"}')


@pytest.mark.parametrize("leader_result", ["complete", "standby"])
def test_last_pass_panel_shows_one_result_for_two_replicas(leader_result, tmp_path):
    panels = {panel["title"]: panel for panel in json.loads((CHART / "dashboard.json").read_text())["panels"]}
    values_by_series = {
        f'last_pass_result{{result="{label}",pod="{pod}"}}': f"{int(label == pass_result)}x48"
        for pod, pass_result in (("a", leader_result), ("b", "standby"))
        for label in ("complete", "standby")
    }
    expression = panels["Last pass"]["targets"][0]["expr"].replace("$cluster", ".*")
    assert_query_result(tmp_path, values_by_series, expression, f'{{result="{leader_result}"}}')


def build_exposition():
    metrics = ServiceMetrics()
    metrics.record_pass(build_result(nodes=[build_node_report()]), None, 1)
    return metrics.render_exposition()


def test_every_dashboard_query_returns_data_after_one_pass(tmp_path):
    (config_map,) = filter_by_kind(render_chart(grafanaDashboard={"enabled": True}), "ConfigMap")
    assert config_map["metadata"]["labels"]["grafana_dashboard"] == "1"
    (text,) = config_map["data"].values()
    gauges = set(re.findall(r"# TYPE (rebalancer_\w+) gauge", build_exposition()))
    assert set(re.findall(r"rebalancer_\w+", text)) <= gauges
    targets = [target for panel in json.loads(text)["panels"] for target in panel["targets"]]
    samples = re.findall(r"(?m)^(rebalancer_\S+) (\S+)$", build_exposition())
    rule_test = {
        "interval": "1m",
        "input_series": [{"series": series, "values": f"{float(value):f}"} for series, value in samples],
        "promql_expr_test": [
            {
                "expr": f"group({target['expr'].replace('$cluster', '.*')})",
                "exp_samples": [{"labels": "{}", "value": 1}],
            }
            for target in targets
        ],
    }
    (tmp_path / "test.yaml").write_text(yaml.safe_dump({"tests": [rule_test]}))
    exit_code, output = run_promtool("test", "rules", tmp_path / "test.yaml")
    assert targets
    assert exit_code == 0, output


def test_alerts_and_documentation_match_the_exported_metrics():
    exported_metrics = set(re.findall(r"# TYPE (rebalancer_\w+)(?<!_created) ", build_exposition()))
    documentation = (ROOT / "docs/operations.md").read_text()
    assert set(re.findall(r"rebalancer_\w+", ALERTS.read_text())) <= exported_metrics
    assert set(re.findall(r"rebalancer_\w+", documentation)) == exported_metrics
    assert set(re.findall(r"`(Rebalancer\w+)`", documentation)) == {rule["alert"] for rule in RULES}
