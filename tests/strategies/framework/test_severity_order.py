"""Under an eviction limit, problems are resolved in order of severity across all strategies."""

import pytest

from rebalancer.sandbox.objects import build_taint
from tests.support.objects import App, Node
from tests.support.planner.clusters import (
    Cluster,
    build_low_utilization,
    build_nodes,
    build_policy,
    build_unmovable_pod,
)
from tests.support.planner.random_clusters import DUPLICATES, TAINTS

COMBINED_STRATEGIES = build_low_utilization(70) | {DUPLICATES: {}}
SLIGHTLY_SKEWED_APP = App("many", ["n2"] * 6 + ["n3", "n4", "n5"] * 2, 10)


def build_single_replica_apps(node, app_count, cpu):
    return [App(f"{node}-{letter}", [node], cpu) for letter in "abcdef"[:app_count]]


def test_overloaded_node_and_fully_colocated_replicas_rank_above_a_small_skew():
    apps = [
        SLIGHTLY_SKEWED_APP,
        App("pair", ["n3"] * 2, 10),
        build_unmovable_pod("n1", 2760),
        *build_single_replica_apps("n1", 2, 500),
    ]
    plan = Cluster(build_nodes(5), apps).plan_pass(build_policy(COMBINED_STRATEGIES, limits={"total": 3}))
    assert plan.moved == ["n1-a-0", "n1-b-0", "pair-0"]
    assert plan.held == dict.fromkeys(["many-0", "many-1", "many-2"], "limit")


def test_fully_colocated_replicas_rank_above_a_marginally_overloaded_node():
    apps = [App("pair", ["n3"] * 2, 10), build_unmovable_pod("n1", 2760), *build_single_replica_apps("n1", 1, 80)]
    assert Cluster(build_nodes(5), apps).plan_pass(build_policy(COMBINED_STRATEGIES, limits={"total": 1})).moved == [
        "pair-0"
    ]


def test_most_overloaded_node_is_processed_until_another_has_higher_utilization():
    apps = [
        build_unmovable_pod("n1", 2700),
        *build_single_replica_apps("n1", 4, 300),
        build_unmovable_pod("n2", 2700),
        *build_single_replica_apps("n2", 1, 400),
    ]
    plan = Cluster(build_nodes(5), apps).plan_pass(build_policy(build_low_utilization(70), limits={"total": 3}))
    assert plan.moved == ["n1-a-0", "n1-b-0", "n1-c-0"]
    assert plan.held == {"n1-d-0": "limit", "n2-a-0": "limit"}


def test_evictions_are_reserved_for_an_overloaded_node_blocked_by_an_in_flight_move():
    apps = [
        SLIGHTLY_SKEWED_APP,
        build_unmovable_pod("n1", 2700),
        App("web", ["n1"] * 3 + ["n2", "n3", "n4", "n5"] * 3, 400),
    ]
    plan = Cluster(build_nodes(8), apps).plan_pass(build_policy(COMBINED_STRATEGIES, limits={"total": 3}))
    assert plan.moved == ["web-0", "web-1", "web-2"]


@pytest.mark.parametrize(("total_limit", "expected_first_pod"), [(1, "n1-a-0"), (4, "web-0")])
def test_move_shared_by_two_strategies_is_preferred_unless_it_leaves_the_node_overloaded(
    total_limit, expected_first_pod
):
    apps = [
        SLIGHTLY_SKEWED_APP,
        build_unmovable_pod("n1", 2000),
        *build_single_replica_apps("n1", 1, 900),
        App("web", ["n1", "n1", "n2"], 300),
    ]
    assert (
        Cluster(build_nodes(5), apps)
        .plan_pass(build_policy(COMBINED_STRATEGIES, limits={"total": total_limit}))
        .moved[0]
        == expected_first_pod
    )


def test_among_pods_that_remove_equal_excess_the_duplicate_moves():
    apps = [
        SLIGHTLY_SKEWED_APP,
        build_unmovable_pod("n1", 2000),
        *build_single_replica_apps("n1", 1, 300),
        App("web", ["n1", "n1", "n2"], 400),
    ]
    assert Cluster(build_nodes(5), apps).plan_pass(build_policy(COMBINED_STRATEGIES, limits={"total": 1})).moved == [
        "web-0"
    ]


def test_severity_order_is_untolerated_taint_then_overloaded_node_then_failed_pod():
    cluster_nodes = [*build_nodes(3), Node("n4", taints=[build_taint("broken")])]
    apps = [
        App("done", ["n2"], kind="Job"),
        build_unmovable_pod("n1", 2700),
        *build_single_replica_apps("n1", 1, 500),
        *build_single_replica_apps("n4", 1, 100),
    ]
    cluster = Cluster(cluster_nodes, apps, edits={"done-0": {"status": {"phase": "Failed"}}})
    strategies = build_low_utilization(70) | {TAINTS: {}, "RemoveFailedPods": {"minPodLifetimeSeconds": 1}}
    plan = cluster.plan_pass(build_policy(strategies, limits={"total": 2}))
    assert (plan.moved, plan.held) == (["n4-a-0", "n1-a-0"], {"done-0": "limit"})
