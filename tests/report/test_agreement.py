"""Checks each verdict, tag and count in a real plan's report against the numeric data in that report."""

import json
import re
from dataclasses import replace
from random import Random

import pytest

from benchmarks.clusters import generate_objects, to_snapshot
from rebalancer.analysis.dry_run import plan_dry_run
from rebalancer.analysis.results.builder import ResultBuilder
from rebalancer.analysis.what_if.what_if import simulate_what_if
from rebalancer.cluster.usage import Usage
from rebalancer.moves.events import PodsChanged
from rebalancer.planner.move_reports import build_move_report
from rebalancer.planner.pass_constraints import PassConstraints
from rebalancer.planner.planner import Planner
from rebalancer.policy.schema import Policy
from rebalancer.report.render import render_report
from rebalancer.report.wording import utilization
from rebalancer.report.wording.verdict import format_headline, format_verdict
from tests.support.objects import App
from tests.support.planner.clusters import (
    BUILT_IN,
    Cluster,
    build_low_utilization,
    build_nodes,
    build_policy,
    build_unmovable_pod,
)
from tests.support.planner.random_clusters import build_random_case


def extract_count(pattern, text):
    match = re.search(pattern, text)
    return int(match[1].replace(",", "")) if match else 0


def is_over_target(gauge, field_name):
    return None not in (gauge[field_name], gauge["target"]) and gauge[field_name] > gauge["target"]


def assert_tags_match_gauges(result, report):
    for node in report["nodes"]:
        assert node["hotBefore"] == any(is_over_target(gauge, "before") for gauge in node["gauges"])
        assert node["hotAfter"] == any(is_over_target(gauge, "after") for gauge in node["gauges"])
    for gauge in (gauge for node in result.nodes for gauge in node.gauges if gauge.target and gauge.before):
        printed_values = [float(token) for token in re.findall(r"[\d.]+", utilization.format_gauge_values(gauge))]
        assert (printed_values[0] > gauge.target, printed_values[-1] > gauge.target) == (
            gauge.before > gauge.target,
            gauge.after > gauge.target,
        )


def assert_report_is_consistent(result):
    report = json.loads(render_report(result, "json"))
    assert_tags_match_gauges(result, report)
    verdict_text = report["verdict"]
    removed_count = sum(node["hotBefore"] for node in report["nodes"] if node["state"] == "removed")
    assert extract_count(r"(\d+) removed nodes? (?:is|are) hot", verdict_text) == removed_count
    report["nodes"] = [node for node in report["nodes"] if node["state"] != "removed"]
    transitions = [(node["hotBefore"], node["hotAfter"]) for node in report["nodes"]]
    resolved_count, still_overloaded_count, newly_overloaded_count = (
        transitions.count(transition) for transition in ((True, False), (True, True), (False, True))
    )
    moves = [move for move in report["moves"] if move["wave"]]
    if match := re.search(r"brings? (?:(\d+) of )?(\d+) hot nodes? (under|down to) (?:([\d.]+)%)?", verdict_text):
        assert (int(match[1] or match[2]), int(match[2])) == (resolved_count, resolved_count + still_overloaded_count)
        resolved_nodes = [node for node in report["nodes"] if node["hotBefore"] and not node["hotAfter"]]
        for gauge in (gauge for node in resolved_nodes for gauge in node["gauges"] if is_over_target(gauge, "before")):
            assert gauge["after"] < float(match[4] or gauge["target"]) or match[3] == "down to"
    else:
        assert (resolved_count, extract_count(r"(\d+) nodes? stays? hot", verdict_text)) == (0, still_overloaded_count)
    assert sum(map(int, re.findall(r"(\d+) nodes? becomes? hot", verdict_text))) == newly_overloaded_count
    assert extract_count(r"(\d+) moves? ", verdict_text) + extract_count(r"(\d+) clean-up", verdict_text) == len(moves)
    assert extract_count(r"(\d+) pods? (?:is|are) held", verdict_text) == len(report["held"])
    assert moves or "next pass" not in verdict_text
    if "othing needs to move" in verdict_text:
        assert not any([*map(any, transitions), *(report[key] for key in ("moves", "held", "pending", "unjudged"))])
    assert "has made" not in render_report(result, "wide")


@pytest.mark.parametrize(
    ("cluster_profile", "seed"), [("troubled", 5), ("troubled", 6), ("typical", 1), ("daemons", 2)]
)
def test_generated_cluster_report_is_consistent(cluster_profile, seed):
    assert_report_is_consistent(
        plan_dry_run(to_snapshot(generate_objects(25, cluster_profile, seed)), BUILT_IN, PassConstraints())
    )


@pytest.mark.parametrize("batch", range(4))
def test_random_cluster_reports_are_consistent(batch):
    for seed in range(40 * batch, 40 * batch + 40):
        (cluster, policy_document), random = build_random_case(seed), Random(seed)
        policy_document["profiles"] = [
            {"name": "second", "strategies": build_low_utilization(random.choice([12.5, 37.46, 45, 80]))}
        ][: seed % 2]
        selected_policy = BUILT_IN if seed % 3 == 0 else Policy.model_validate(policy_document)
        snapshot = replace(cluster, measured=seed % 4 > 0).build_snapshot()
        constraints = PassConstraints(max_evictions=random.choice([None, None, 0, 1]))
        assert_report_is_consistent(plan_dry_run(snapshot, selected_policy, constraints))
        if seed % 4 == 1:
            assert_report_is_consistent(
                simulate_what_if(snapshot, selected_policy, constraints, "", ("n0",), ("n1",) * (seed % 8 == 1))
            )


def test_lower_of_two_targets_for_one_resource_is_shown():
    policy_document = build_policy(
        build_low_utilization(70), profiles=[{"name": "strict", "strategies": build_low_utilization(40)}]
    )
    node = Cluster(build_nodes(1), [build_unmovable_pod("n1", 2000)]).plan_pass(policy_document).result.nodes[0]
    assert (node.hot_before, node.gauges[0].before, node.gauges[0].target) == (True, 50, 40)


def test_marginally_overloaded_node_is_displayed_above_its_target():
    table = render_report(
        Cluster(build_nodes(1), [build_unmovable_pod("n1", 2001)])
        .plan_pass(build_policy(build_low_utilization(50)))
        .result,
        "wide",
    )
    assert re.search(r"n1 .* 50\.1% .* hot", table)


def test_verdict_reports_missing_metrics():
    cluster = Cluster(build_nodes(2), [App("web", ["n1"])], measured=True)
    assert format_verdict(cluster.plan_pass().result) == "Nothing needs to move"
    assert (
        format_verdict(replace(cluster, measured=False).plan_pass().result)
        == "No moves are planned; measured usage is unknown"
    )
    snapshot = cluster.build_snapshot()
    del snapshot.usage["metrics.k8s.io"].nodes["n2"]
    assert (
        format_verdict(cluster.plan_pass(snapshot=snapshot).result)
        == "No moves are planned; the usage of 1 node is unknown"
    )
    snapshot.usage["up"] = Usage(error_message="Prometheus answered 500")
    prometheus_strategy = {
        "LowNodeUtilization": {"usage": "prometheus", "query": "up", "targetThresholds": {"MetricResource": 50}}
    }
    assert "a Prometheus query returned no data" in format_verdict(
        cluster.plan_pass(build_policy(prometheus_strategy), snapshot).result
    )


def test_verdict_includes_unschedulable_pending_pod():
    result = Cluster(build_nodes(2), [App("huge", [None], cpu=9000)], measured=True).plan_pass().result
    assert format_verdict(result) == "No moves are planned; 1 pod stays Pending (default/huge-0)"


def test_headline_has_the_hot_count_of_the_next_pass_if_the_targets_shift():
    arguments = {"useDeviationThresholds": True, "targetThresholds": {"cpu": 10, "memory": 10}, "floor": 50}
    policy = Policy.model_validate({"strategies": {"RemoveDuplicates": {}, "LowNodeUtilization": arguments}})
    result = plan_dry_run(to_snapshot(generate_objects(25, "troubled", 5)), policy, PassConstraints())
    assert result.next_hot > sum(node.hot_after for node in result.nodes)
    assert format_headline(result)[0].endswith(f"so the next pass will find {result.next_hot} hot")


def test_limit_message_reports_remaining_work_and_suggests_rerun_only_for_a_nonzero_limit():
    cluster = Cluster(build_nodes(3), [App("web", ["n1"] * 4, cpu=1000)])
    table = render_report(cluster.plan_pass(build_policy(build_low_utilization(50)), max_evictions=1).result, "wide")
    assert "--max-evictions allows 1 eviction in a pass; raise it, or run again" in table
    assert "for the next pass: 1 hot node, 25 points over target in all" in table
    assert cluster.plan_pass(build_policy(build_low_utilization(50)), max_evictions=0).result.ending_detail.endswith(
        "; raise it"
    )


def test_external_utilization_decrease_is_not_attributed_to_a_move():
    snapshot = Cluster(
        build_nodes(2), [App("web", ["n1", "n1"], cpu=200), build_unmovable_pod("n1", 3000)]
    ).build_snapshot()
    planner = Planner(
        snapshot, Policy.model_validate(build_policy(build_low_utilization(50))), PassConstraints(max_evictions=1)
    )
    result_builder = ResultBuilder(planner, "", dry_run=False)
    (move,) = map(build_move_report, planner.plan_moves())
    move.outcome = "landed"
    del snapshot.pods["ballast-n1-0"]
    planner.handle_event(PodsChanged(["ballast-n1-0"]))
    result = result_builder.build_result(planner, [move])
    assert format_verdict(result).startswith("1 move succeeded; 1 hot node dropped under target for other reasons")
    assert [node.gauges[0].other_changes for node in result.nodes] == [-75, 0]
