"""LowNodeUtilization by measured usage."""

from types import SimpleNamespace

from rebalancer.cluster.history import WARM_UP_SECONDS, History, UsageAdjustment
from rebalancer.cluster.quantities import MIB
from rebalancer.cluster.usage import METRICS_API, QUERY_RESOURCE, Usage
from rebalancer.planner.pass_constraints import PassConstraints
from rebalancer.planner.planner import Planner
from rebalancer.policy.schema import Policy
from tests.support.objects import App
from tests.support.planner.clusters import (
    NOW,
    Cluster,
    build_low_utilization,
    build_nodes,
    build_policy,
    build_unmovable_pod,
)

MEASURED_POLICY = build_policy(build_low_utilization(usage="measured"))
CLUSTER = Cluster(
    build_nodes(2),
    [App("busy", ["n1"] * 2, 600, usage=(1200, 0)), App("calm", ["n1"] * 2, 600, usage=(10, 0))],
    measured=True,
)


def build_snapshot_without_metrics(nodes=(), pods=()):
    snapshot = CLUSTER.build_snapshot()
    usage = snapshot.usage[METRICS_API]
    usage.nodes = {name: amounts for name, amounts in usage.nodes.items() if name not in nodes}
    usage.pods = {key: amounts for key, amounts in usage.pods.items() if key.partition("/")[2] not in pods}
    return snapshot


def test_highest_usage_pod_moves_and_its_usage_is_transferred():
    plan = CLUSTER.plan_pass(MEASURED_POLICY)
    assert plan.moves == {"busy-0": "n2"}
    gauges = [gauge for node in plan.result.nodes for gauge in node.gauges if gauge.target is not None]
    assert [gauge.after for gauge in gauges] == [30.5, 30]


def test_destination_must_fit_requests_regardless_of_measured_usage():
    fully_requested_cluster = Cluster(
        CLUSTER.nodes, [*CLUSTER.apps, build_unmovable_pod("n2", 3900, usage=(0, 0))], measured=True
    )
    assert fully_requested_cluster.plan_pass(MEASURED_POLICY).held["busy-0"] == "no-room"


def test_node_without_metrics_is_not_treated_as_empty():
    plan = CLUSTER.plan_pass(MEASURED_POLICY, build_snapshot_without_metrics(nodes=["n2"]))
    assert plan.moved == []
    assert "1 node skipped for lack of fresh metrics" in plan.findings


def test_pod_without_metrics_is_held_unless_missing_metrics_is_allowed():
    snapshot = build_snapshot_without_metrics(pods=["busy-0", "busy-1"])
    assert CLUSTER.plan_pass(MEASURED_POLICY, snapshot).held["busy-0"] == "missing-metrics"
    assert CLUSTER.plan_pass(MEASURED_POLICY | {"pods": {"allow": ["missingMetrics"]}}, snapshot).moved == ["busy-0"]


def test_rebuilt_planner_counts_each_move_once():
    snapshot, validated_policy = (
        build_snapshot_without_metrics(nodes=["n2"]),
        Policy.model_validate(MEASURED_POLICY | {"pods": {"allow": ["missingMetrics"]}}),
    )
    first_planner = Planner(snapshot, validated_policy, PassConstraints())
    assert len(list(first_planner.plan_moves())) == 1
    snapshot.pods = first_planner.cluster.placement.pods
    (series,) = (
        Planner(snapshot, validated_policy, PassConstraints(), first_planner.record)
        .active_strategies[0]
        .get_utilization_series()
    )
    assert series.percent.tolist() == [30.5, 30]


def test_a_node_without_metrics_does_not_block_other_strategies():
    combined_policy = build_policy(build_low_utilization(usage="measured") | {"RemoveDuplicates": {}})
    assert CLUSTER.plan_pass(combined_policy, build_snapshot_without_metrics(nodes=["n2"])).moved == [
        "busy-0",
        "calm-0",
    ]


def test_prometheus_usage_evicts_one_pod_per_node_per_pass():
    snapshot = CLUSTER.build_snapshot()
    snapshot.usage["load"] = Usage({"n1": {QUERY_RESOURCE: 950_000}, "n2": {QUERY_RESOURCE: 10_000}})
    arguments = {"usage": "prometheus", "query": "load", "targetThresholds": {QUERY_RESOURCE: 50}}
    plan = CLUSTER.plan_pass(build_policy({"LowNodeUtilization": arguments}), snapshot)
    assert (plan.moves, set(plan.held.values())) == ({"busy-0": "n2"}, {"limit"})


def compute_corrected_memory(move_age_seconds, sample_age_seconds, current_node="n2"):
    usage = Usage({"n1": {"memory": 500 * MIB}, "n2": {"memory": 110 * MIB}}, {"a/new": {"memory": 10 * MIB}})
    history = History(
        usage_adjustments=[UsageAdjustment(NOW - move_age_seconds, "a/new", "n1", "n2", {"memory": 400 * MIB})]
    )
    history.adjust_usage(
        usage,
        dict.fromkeys(usage.nodes, NOW - sample_age_seconds),
        NOW,
        [SimpleNamespace(key="a/new", node=current_node, is_live=True)],
    )
    return {name: amounts["memory"] // MIB for name, amounts in (usage.nodes | usage.pods).items()}


def test_replacement_inherits_the_original_pod_usage_during_warm_up():
    assert compute_corrected_memory(move_age_seconds=60, sample_age_seconds=10) == {"n1": 500, "n2": 500, "a/new": 400}
    assert compute_corrected_memory(move_age_seconds=WARM_UP_SECONDS, sample_age_seconds=10) == {
        "n1": 500,
        "n2": 110,
        "a/new": 10,
    }


def test_usage_is_not_adjusted_if_the_replacement_is_on_another_node():
    assert compute_corrected_memory(move_age_seconds=60, sample_age_seconds=10, current_node="n3") == {
        "n1": 500,
        "n2": 110,
        "a/new": 10,
    }


def test_node_sample_older_than_a_move_is_discarded():
    assert compute_corrected_memory(move_age_seconds=10, sample_age_seconds=60) == {"a/new": 400}
