"""LowNodeUtilization, by requests."""

import pytest

from rebalancer.cluster.well_known import DELETION_COST
from rebalancer.sandbox.objects import build_taint
from tests.support.objects import App, Node
from tests.support.planner.clusters import (
    Cluster,
    build_low_utilization,
    build_nodes,
    build_policy,
    build_unmovable_pod,
)
from tests.support.planner.utilization import build_cluster, build_two_replica_app


def test_lower_priority_pods_move_first():
    apps = (
        build_two_replica_app("vip", 1500, pod_spec={"priority": 9}),
        build_two_replica_app("a", 300),
        build_two_replica_app("b", 300),
        build_unmovable_pod("n1", 400),
    )
    assert build_cluster(*apps).plan_pass(build_policy(build_low_utilization())).moved == ["a-0", "b-0"]


def test_within_a_priority_the_smallest_pod_that_removes_the_most_excess_moves():
    assert build_cluster(
        build_two_replica_app("a", 300), build_two_replica_app("b", 1400), build_two_replica_app("c", 1000)
    ).plan_pass(build_policy(build_low_utilization())).moved == ["c-0"]


def test_qos_class_and_then_deletion_cost_break_ties():
    apps = [build_two_replica_app("a", 1200, annotations={DELETION_COST: "5"}), build_two_replica_app("b", 1200)]
    assert build_cluster(*apps).plan_pass(build_policy(build_low_utilization())).moved == ["b-0"]
    assert build_cluster(*apps, edits={"b-0": {"status": {"qosClass": "Guaranteed"}}}).plan_pass(
        build_policy(build_low_utilization())
    ).moved == ["a-0"]


def test_pod_that_does_not_request_the_overloaded_resource_is_not_moved():
    assert (
        build_cluster(build_unmovable_pod("n1", 3000), build_two_replica_app("a", 0, memory=4000))
        .plan_pass(build_policy(build_low_utilization()))
        .moved
        == []
    )


def test_strategy_requires_enough_underutilized_nodes_and_suggests_thresholds():
    imbalanced_cluster = build_cluster(
        build_unmovable_pod("n1", 2000), build_two_replica_app("a", 500), build_unmovable_pod("n2", 1000)
    )
    assert imbalanced_cluster.plan_pass(build_policy(build_low_utilization(thresholds={"cpu": 25}))).moves == {
        "a-0": "n2"
    }
    assert (
        imbalanced_cluster.plan_pass(build_policy(build_low_utilization(thresholds={"cpu": 25}, numberOfNodes=1))).moved
        == []
    )
    empty_plan = imbalanced_cluster.plan_pass(build_policy(build_low_utilization(thresholds={"cpu": 20})))
    assert empty_plan.moved == []
    assert "raise `thresholds` by 5 points" in empty_plan.findings


def test_pass_continues_after_the_underutilized_node_exceeds_its_threshold():
    plan = Cluster(build_nodes(2), [App("web", ["n1"] * 8, 500)]).plan_pass(
        build_policy(build_low_utilization(thresholds={"cpu": 5}))
    )
    assert len(plan.moved) == 4


@pytest.mark.parametrize(
    ("arguments", "expected_moved"),
    [
        ({}, ["a-0", "b-0"]),
        ({"evictionLimits": {"node": 1}}, ["a-0"]),
        ({"evictableNamespaces": {"exclude": ["a"]}}, ["b-0"]),
        ({"namespaces": {"include": ["a"]}}, ["a-0"]),
        ({"labelSelector": "app=b"}, ["b-0"]),
    ],
)
def test_arguments_restrict_evictions_but_not_utilization_accounting(arguments, expected_moved):
    apps = (
        build_unmovable_pod("n1", 2000),
        build_two_replica_app("a", 500, namespace="a"),
        build_two_replica_app("b", 500, namespace="b"),
    )
    assert build_cluster(*apps).plan_pass(build_policy(build_low_utilization(**arguments))).moved == expected_moved


def test_an_extended_resource_is_balanced_among_the_nodes_that_have_it():
    gpu = {"resources": {"requests": {"nvidia.com/gpu": "1"}}}
    cluster_nodes = [*build_nodes(2, resources={"nvidia.com/gpu": "4"}), Node("plain")]
    policy_document = build_policy({"LowNodeUtilization": {"targetThresholds": {"nvidia.com/gpu": 50}}})
    assert Cluster(cluster_nodes, [App("train", ["n1"] * 3, container=gpu)]).plan_pass(policy_document).moves == {
        "train-0": "n2"
    }


def test_mean_is_computed_per_pool_over_schedulable_nodes():
    def get_targets(pools):
        other_nodes = [Node("gpu", taints=[build_taint("gpu")], labels={"gpu": "yes"}), Node("old", cordoned=True)]
        cluster_nodes = [
            Node("n1"),
            Node("n2", cpu=12000),
            *other_nodes,
            Node("virtual", labels={"type": "virtual-kubelet"}),
        ]
        policy_document = build_policy(build_low_utilization(10, useDeviationThresholds=True, pools=pools))
        return {
            node_report.name: node_report.gauges[0].target
            for node_report in Cluster(cluster_nodes, [build_unmovable_pod("n1", 2400)])
            .plan_pass(policy_document)
            .result.nodes
        }

    assert get_targets("auto") == get_targets(["gpu"]) == {"n1": 25, "n2": 25, "old": 25, "gpu": 10, "virtual": None}
    assert get_targets("none")["n1"] == 30


def test_destination_in_a_small_pool_does_not_exceed_the_source_utilization():
    cluster_nodes = [*build_nodes(2, labels={"pool": "a"}), Node("other", labels={"pool": "b"})]
    pool_pod_spec = {"nodeSelector": {"pool": "a"}}
    apps = [
        App("web", ["n1"] * 8, 300, 500),
        build_unmovable_pod("n2", 0, 16000, pod_spec=pool_pod_spec),
        build_unmovable_pod("other", 3000),
    ]
    assert (
        Cluster(cluster_nodes, apps)
        .plan_pass(build_policy(build_low_utilization(10, useDeviationThresholds=True)))
        .moved
        == []
    )


def test_pass_converges_even_if_its_moves_change_the_mean():
    cluster_nodes = [Node("n1", cordoned=True), Node("n2")]
    plan = Cluster(cluster_nodes, [App("web", ["n1"] * 10, 300)]).plan_pass(
        build_policy(build_low_utilization(10, useDeviationThresholds=True))
    )
    assert plan.moved
    assert plan.plan_second_pass().moved == []


def test_target_constrains_other_strategies_only_if_low_node_utilization_is_active():
    cluster_nodes = [Node("n1", taints=[build_taint("leave")]), Node("n2"), Node("n3", cpu=100)]
    apps = [App("web", ["n1", "n2"], 1200), build_unmovable_pod("n1", 500)]
    for number_of_nodes, expected_moved in ((0, []), (1, ["web-0"])):
        strategy = build_low_utilization(thresholds={"cpu": 5}, numberOfNodes=number_of_nodes, pools="none")
        assert (
            Cluster(cluster_nodes, apps).plan_pass(build_policy(strategy | {"RemovePodsViolatingNodeTaints": {}})).moved
            == expected_moved
        )
