"""LowNodeUtilization and RemoveDuplicates in one policy: neither reverts the other's moves."""

import pytest

from rebalancer.cluster.well_known import HOSTNAME
from tests.support.objects import App
from tests.support.planner.clusters import (
    Cluster,
    build_low_utilization,
    build_nodes,
    build_policy,
    build_spread_spec,
    build_unmovable_pod,
)
from tests.support.planner.random_clusters import DUPLICATES, SPREAD

COMBINED_POLICY = build_policy(build_low_utilization() | {DUPLICATES: {}})


@pytest.mark.parametrize(("replica_count", "expected_move_count"), [(2, 1), (3, 2), (4, 2), (5, 3)])
def test_reducing_node_utilization_does_not_colocate_replicas_on_another_node(replica_count, expected_move_count):
    plan = Cluster(
        build_nodes(2), [build_unmovable_pod("n1", 3000), App("web", ["n1"] * replica_count, 100)]
    ).plan_pass(COMBINED_POLICY)
    assert len(plan.moved) == expected_move_count
    assert "so a move would" in plan.details[f"web-{replica_count - 1}"]


def test_low_node_utilization_alone_does_not_move_all_replicas_to_one_node():
    plan = Cluster(build_nodes(2), [build_unmovable_pod("n1", 3000), App("web", ["n1"] * 2, 100)]).plan_pass(
        build_policy(build_low_utilization())
    )
    assert (plan.moves, plan.held["web-1"]) == ({"web-0": "n2"}, "no-better-node")


@pytest.mark.parametrize("spread_strategy", [DUPLICATES, SPREAD])
def test_spreading_overloads_no_node_in_a_pool_without_an_underutilized_node(spread_strategy):
    cluster = Cluster(
        build_nodes(2),
        [App("web", ["n1"] * 2, 900, pod_spec=build_spread_spec("web", HOSTNAME)), build_unmovable_pod("n2", 1800)],
    )
    assert (
        cluster.plan_pass(build_policy(build_low_utilization(thresholds={"cpu": 20}) | {spread_strategy: {}})).moved
        == []
    )
    assert cluster.plan_pass(build_policy(spread_strategy)).moves == {"web-0": "n2"}


@pytest.mark.parametrize(("cpu", "expected_moves"), [(2400, {"web-0": "n2"}), (2500, {})])
def test_spreading_among_overloaded_nodes_never_exceeds_the_source_utilization(cpu, expected_moves):
    cluster = Cluster(
        build_nodes(2), [App("web", ["n1"] * 2, 600), build_unmovable_pod("n1", 1800), build_unmovable_pod("n2", cpu)]
    )
    plan = cluster.plan_pass(COMBINED_POLICY)
    assert plan.moves == expected_moves
    assert plan.plan_second_pass().moved == []


def test_static_and_daemon_set_pods_are_not_duplicates():
    node_reference = {"apiVersion": "v1", "kind": "Node", "name": "n1", "uid": "n1", "controller": True}
    static_pods = [App(name, ["n1"], kind="Pod") for name in ("etcd", "api")]
    edits = {f"{app.name}-0": {"metadata": {"ownerReferences": [node_reference]}} for app in static_pods}
    apps = [*static_pods, App("agent", ["n1", "n1"], kind="DaemonSet")]
    plan = Cluster(build_nodes(3), apps, edits=edits).plan_pass(build_policy(DUPLICATES))
    assert (plan.moved, plan.held) == ([], {})
    assert "no workload has two replicas on one node" in plan.findings


@pytest.mark.parametrize(
    ("requested_cpu", "expected_detail"),
    [(1800, "the closest fit, n2, lacks 400m of cpu; add capacity"), (3700, "the closest fit, n2, lacks 300m of cpu")],
)
def test_insufficient_capacity_hold_reports_the_deficit(requested_cpu, expected_detail):
    apps = [
        App("web", ["n1"], 600),
        build_unmovable_pod("n1", 2000),
        build_unmovable_pod("n2", requested_cpu),
        build_unmovable_pod("n3", requested_cpu + 100),
    ]
    plan = Cluster(build_nodes(3), apps).plan_pass(build_policy(build_low_utilization()))
    assert plan.held["web-0"] == "no-room"
    assert expected_detail in plan.details["web-0"]


@pytest.mark.parametrize(
    ("apps", "finding"),
    [
        ([], "utilization is even, at cpu 0%, memory 0%"),
        ([build_unmovable_pod("n1", 1000)], "a target under the highest utilization (cpu 25%) would select that node"),
    ],
)
def test_lower_target_is_suggested_only_for_imbalanced_resources(apps, finding):
    policy_document = build_policy({"LowNodeUtilization": {"targetThresholds": {"cpu": 50, "memory": 50}}})
    assert Cluster(build_nodes(2), apps).plan_pass(policy_document).findings.endswith(finding)


def test_marginally_overloaded_node_is_displayed_above_its_target():
    cluster = Cluster(build_nodes(2), [App("web", ["n1"], 8), build_unmovable_pod("n1", 2000)])
    assert (
        "is 50.2%, over the target of 50.0%"
        in cluster.plan_pass(build_policy(build_low_utilization())).result.moves[0].reason
    )
