"""A report distinguishes measured usage from usage that it predicts."""

import json

import pytest
import yaml
from msgspec.structs import replace

from rebalancer.report.render import render_report
from rebalancer.report.wording import utilization
from rebalancer.report.wording.verdict import format_verdict
from tests.support.objects import App
from tests.support.planner.clusters import (
    Cluster,
    build_low_utilization,
    build_nodes,
    build_policy,
    build_unmovable_pod,
)

POLICY = build_policy(build_low_utilization(70, usage="measured"))


def plan_result(unmovable_cpu=2000):
    apps = [
        App("web", ["n1"], 100, usage=(1200, 0)),
        build_unmovable_pod("n1", usage=(unmovable_cpu, 0)),
        build_unmovable_pod("n3", usage=(2400, 0)),
    ]
    return Cluster(build_nodes(3), apps, measured=True).plan_pass(POLICY).result


@pytest.mark.parametrize("output_format", ["table", "markdown", "html"])
def test_text_formats_mark_only_predicted_values(output_format):
    report = render_report(plan_result(), output_format, width=200)
    assert "80% → ~50%" in report
    assert "0% → ~30%" in report
    assert "~60%" not in report
    assert "~ is predicted" in report
    assert "~ is predicted" not in render_report(plan_result(unmovable_cpu=0), output_format)


@pytest.mark.parametrize(("output_format", "parse"), [("json", json.loads), ("yaml", yaml.safe_load)])
def test_data_formats_flag_only_predicted_values(output_format, parse):
    nodes = parse(render_report(plan_result(), output_format))["nodes"]
    flagged = {(node["name"], gauge["basis"]) for node in nodes for gauge in node["gauges"] if gauge["afterPredicted"]}
    assert flagged == {("n1", "measured"), ("n2", "measured")}


def test_a_pool_peak_is_marked_only_if_its_own_node_is_predicted():
    def format_peaks(nodes):
        return list(map(utilization.format_gauge_values, utilization.build_pool_row("pool", nodes).gauges))

    nodes = plan_result().nodes
    assert "80% → 60%" in format_peaks(nodes)
    assert "80% → ~50%" in format_peaks(nodes[:2])


def test_a_live_verdict_says_that_the_relief_is_predicted():
    result = plan_result()
    assert format_verdict(result) == "1 move brings 1 hot node under 70%"
    live_result = replace(result, dry_run=False, moves=[replace(move, outcome="landed") for move in result.moves])
    assert format_verdict(live_result) == "1 move brought 1 hot node under 70% (predicted, not yet measured)"


def test_a_dry_run_says_that_it_saw_one_sample_only_if_it_evaluates_one():
    assert any("one sample" in note for note in plan_result().notes)
    cluster = Cluster(build_nodes(2), [App("web", ["n1"])], measured=True)
    assert not any(
        "one sample" in note for note in cluster.plan_pass(build_policy(build_low_utilization())).result.notes
    )
