"""HighNodeUtilization with `thresholds`, which follows the upstream semantics."""

import pytest

from tests.support.objects import App, Node
from tests.support.planner.clusters import (
    Cluster,
    build_low_utilization,
    build_nodes,
    build_policy,
    build_unmovable_pod,
)
from tests.support.planner.utilization import build_cluster, build_two_replica_app


def build_high_utilization_strategy(cpu=20, **arguments):
    return {"HighNodeUtilization": {"thresholds": {"cpu": cpu}, **arguments}}


def test_underutilized_node_is_emptied_onto_a_utilized_node_by_steering():
    agent = App("agent", ["n1", "n2"], 50, kind="DaemonSet")
    plan = build_cluster(
        build_two_replica_app("a", 300),
        build_two_replica_app("b", 200),
        agent,
        build_unmovable_pod("n2", 2000),
        node_count=3,
    ).plan_pass(build_policy(build_high_utilization_strategy()))
    assert plan.moves == {"a-0": "n2", "b-0": "n2"}
    assert plan.result.moves[0].steered == ["n1", "n3"]
    assert plan.plan_second_pass().moved == []


def test_most_allocated_scoring_needs_no_steering():
    policy_document = build_policy(build_high_utilization_strategy(), scheduler={"scoring": "MostAllocated"})
    (move,) = (
        build_cluster(build_two_replica_app("a", 300), build_unmovable_pod("n2", 3000, 12000), node_count=3)
        .plan_pass(policy_document)
        .result.moves
    )
    assert (move.to, move.steered) == ("n2", [])


@pytest.mark.parametrize("blocking_app", [build_two_replica_app("b", 400), build_two_replica_app("b", 10, kind="Job")])
def test_node_that_cannot_be_emptied_has_no_evictions(blocking_app):
    assert (
        build_cluster(build_two_replica_app("a", 300), blocking_app, build_unmovable_pod("n2", 3500))
        .plan_pass(build_policy(build_high_utilization_strategy()))
        .moved
        == []
    )


def test_eviction_limit_does_not_cause_a_partially_emptied_node():
    apps = build_two_replica_app("a", 300), build_two_replica_app("b", 200), build_unmovable_pod("n2", 2000)
    assert (
        build_cluster(*apps).plan_pass(build_policy(build_high_utilization_strategy(), limits={"total": 1})).moved == []
    )


@pytest.mark.parametrize(
    ("arguments", "expected_moved"),
    [
        ({"numberOfNodes": 1}, []),
        ({"evictionModes": ["OnlyThresholdingResources"]}, ["a-0"]),
        ({"evictableNamespaces": {"include": ["b"]}}, ["b-0"]),
    ],
)
def test_arguments_restrict_which_pods_move(arguments, expected_moved):
    apps = (
        build_two_replica_app("a", 300),
        build_two_replica_app("b", 0, namespace="b"),
        build_unmovable_pod("n2", 2000),
    )
    plan = build_cluster(*apps).plan_pass(build_policy(build_high_utilization_strategy(**arguments)))
    assert plan.moved == expected_moved


def test_low_and_high_node_utilization_converge_in_one_pass():
    apps = [App("web", ["n1"] * 7, 400), App("api", ["n2", "n3"], 300), build_unmovable_pod("n4", 1200)]
    plan = Cluster(build_nodes(5), apps).plan_pass(
        build_policy(build_low_utilization(60, thresholds={"cpu": 20}) | build_high_utilization_strategy())
    )
    assert {move.strategy for move in plan.result.moves} == {"LowNodeUtilization", "HighNodeUtilization"}
    assert not any(node.hot_after for node in plan.result.nodes)
    assert plan.plan_second_pass().moved == []


@pytest.mark.parametrize(
    ("thresholds", "expected_moved"),
    [({"ex.com/gpu": 40}, []), ({"ex.com/gpu": 40, "cpu": 5}, []), ({"ex.com/gpu": 40, "cpu": 20}, ["web-0"])],
)
def test_node_is_evaluated_only_on_its_allocatable_resources(thresholds, expected_moved):
    gpu = {"resources": {"requests": {"ex.com/gpu": "3"}}}
    cluster_nodes = [Node("plain"), Node("gpu", resources={"ex.com/gpu": "4"})]
    apps = [App("train", ["gpu"], container=gpu), App("web", ["plain"], 400)]
    assert (
        Cluster(cluster_nodes, apps).plan_pass(build_policy({"HighNodeUtilization": {"thresholds": thresholds}})).moved
        == expected_moved
    )
