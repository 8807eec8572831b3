"""The strategies that correct pod placement: duplicates, affinity, taints, topology spread, and capacity for Pending
pods.
"""

import pytest

from rebalancer.cluster.well_known import HOSTNAME
from rebalancer.sandbox.objects import build_taint
from tests.support.objects import App, Node
from tests.support.planner.clusters import (
    ZONE,
    Cluster,
    build_anti_affinity_spec,
    build_low_utilization,
    build_node_preference_spec,
    build_nodes,
    build_policy,
    build_spread_spec,
    build_unmovable_pod,
    format_time_ago,
)
from tests.support.planner.random_clusters import (
    AFFINITY,
    ANTI_AFFINITY,
    DUPLICATES,
    PENDING_PODS,
    PREFERRED,
    SPREAD,
    TAINTS,
)

ZONAL_NODES = [Node("n1", zone="a"), Node("n2", zone="b"), Node("n3", zone="c")]
SOFT_SPREAD_STRATEGY = {SPREAD: {"constraints": ["ScheduleAnyway"]}}
PREFERRED_AFFINITY_STRATEGY = {AFFINITY: {"nodeAffinityType": [PREFERRED]}}


def plan_converged_moves(cluster, strategies):
    """Returns the moves that `strategies` plan for `cluster`, and asserts that a second pass plans none."""
    plan = cluster.plan_pass(build_policy(strategies))
    assert plan.plan_second_pass().moved == []
    return plan.moves


def test_duplicates_are_spread_evenly():
    assert plan_converged_moves(Cluster(build_nodes(3), [App("web", ["n1"] * 4 + ["n2"] * 2)]), DUPLICATES) == {
        "web-0": "n3",
        "web-1": "n3",
    }
    assert plan_converged_moves(Cluster(build_nodes(2), [App("web", ["n1", "n1", "n2"])]), DUPLICATES) == {}


def test_even_distribution_counts_only_nodes_with_free_capacity():
    apps = [App("web", ["n1"] * 4, 500), build_unmovable_pod("n3", 3800)]
    assert plan_converged_moves(
        Cluster([*build_nodes(3), Node("n4", taints=[build_taint("x")])], apps), DUPLICATES
    ) == {
        "web-0": "n2",
        "web-1": "n2",
    }


@pytest.mark.parametrize(("kind", "expected_moves"), [("Deployment", {}), ("ReplicaSet", {}), ("Job", {"web-0": "n2"})])
def test_duplicates_of_an_excluded_owner_kind_are_not_moved(kind, expected_moves):
    assert (
        plan_converged_moves(
            Cluster(build_nodes(2), [App("web", ["n1"] * 2)]), {DUPLICATES: {"excludeOwnerKinds": [kind]}}
        )
        == expected_moves
    )


def test_one_move_resolves_both_duplicates_and_an_overloaded_node():
    apps = [App("web", ["n1", "n1"], 600), App("big", ["n1"], 1200)]
    assert plan_converged_moves(Cluster(build_nodes(2), apps), build_low_utilization() | {DUPLICATES: {}}) == {
        "web-0": "n2"
    }


def test_pod_is_moved_off_a_node_that_its_selector_no_longer_matches():
    cluster_nodes = [Node("n1"), Node("n2", labels={"disk": "ssd"})]
    cluster = Cluster(cluster_nodes, [App("web", ["n1", "n2"], pod_spec={"nodeSelector": {"disk": "ssd"}})])
    assert plan_converged_moves(cluster, AFFINITY) == {"web-0": "n2"}
    assert plan_converged_moves(cluster, PREFERRED_AFFINITY_STRATEGY) == {}


def test_pods_move_directly_to_the_highest_weight_node_with_free_capacity():
    cluster_nodes = [Node("n1", labels={"type": "virtual-kubelet"})]
    cluster_nodes += [Node(name, cpu=1000, labels={"disk": name}) for name in ("ssd", "nvme")]
    cluster = Cluster(
        cluster_nodes, [App("web", ["n1"] * 3, 600, pod_spec=build_node_preference_spec("disk", ssd=10, nvme=50))]
    )
    assert plan_converged_moves(cluster, PREFERRED_AFFINITY_STRATEGY) == {"web-0": "nvme", "web-1": "ssd"}
    assert plan_converged_moves(cluster, AFFINITY) == {}


def test_duplicates_and_preferred_affinity_do_not_oscillate():
    cluster_nodes = [Node("n1", cpu=900), Node("n2", labels={"disk": "ssd"})]
    cluster = Cluster(
        cluster_nodes, [App("web", ["n1", "n2"], 500, pod_spec=build_node_preference_spec("disk", ssd=50))]
    )
    assert plan_converged_moves(cluster, PREFERRED_AFFINITY_STRATEGY | {DUPLICATES: {}}) == {}


@pytest.mark.parametrize(
    ("arguments", "expected_moved"),
    [
        ({}, ["web-0", "web-1"]),
        ({"includePreferNoSchedule": True}, ["web-0", "web-1", "web-2"]),
        ({"excludedTaints": ["team=a"]}, ["web-1"]),
        ({"excludedTaints": ["team"]}, []),
        ({"includedTaints": ["team=a"]}, ["web-0"]),
    ],
)
def test_arguments_select_which_taints_are_violations(arguments, expected_moved):
    taints = [build_taint("team", "a"), build_taint("team", "b"), build_taint("spot", effect="PreferNoSchedule")]
    cluster_nodes = [
        *(Node(f"n{node_number}", taints=[node_taint]) for node_number, node_taint in enumerate(taints, 1)),
        Node("free"),
    ]
    tolerating_app = App("team", ["n1", "n2"], pod_spec={"tolerations": [{"key": "team", "operator": "Exists"}]})
    cluster = Cluster(cluster_nodes, [App("web", ["n1", "n2", "n3"]), tolerating_app])
    assert plan_converged_moves(cluster, {TAINTS: arguments}) == dict.fromkeys(expected_moved, "free")


def test_only_one_of_two_conflicting_pods_moves():
    cluster = Cluster(build_nodes(2), [App("web", ["n1", "n1"], pod_spec=build_anti_affinity_spec("web"))])
    assert plan_converged_moves(cluster, ANTI_AFFINITY) == {"web-0": "n2"}


def test_zonal_anti_affinity_moves_a_pod_only_to_another_zone():
    apps = [App("web", ["n1"], pod_spec=build_anti_affinity_spec("db", ZONE)), App("db", ["n2"])]
    assert plan_converged_moves(Cluster([*build_nodes(2, zone="a"), Node("n3", zone="b")], apps), ANTI_AFFINITY) == {
        "web-0": "n3"
    }
    assert Cluster(build_nodes(3, zone="a"), apps).plan_pass(build_policy(ANTI_AFFINITY)).held == {"web-0": "pinned"}


@pytest.mark.parametrize(("max_skew", "expected_move_count"), [(1, 4), (2, 3), (4, 2), (6, 0)])
def test_a_spread_constraint_is_restored_in_the_fewest_moves(max_skew, expected_move_count):
    cluster = Cluster(ZONAL_NODES, [App("web", ["n1"] * 6, pod_spec=build_spread_spec("web", max_skew=max_skew))])
    assert len(plan_converged_moves(cluster, SPREAD)) == expected_move_count


@pytest.mark.parametrize(("max_steered_nodes", "expected_node"), [(1, "n3"), (0, "n2")])
def test_pod_falls_back_to_a_smaller_domain_if_it_cannot_be_steered_to_the_smallest(max_steered_nodes, expected_node):
    web = App("web", ["n1"] * 4 + ["n2"], pod_spec=build_spread_spec("web", max_skew=2))
    plan = Cluster(ZONAL_NODES, [web, build_unmovable_pod("n3", 3000)]).plan_pass(
        build_policy(SPREAD, moves={"maxSteeredNodes": max_steered_nodes})
    )
    assert (plan.moves["web-0"], plan.held) == (expected_node, {})


def test_soft_constraint_is_enforced_only_if_enabled():
    cluster = Cluster(
        ZONAL_NODES[:2], [App("web", ["n1"] * 2, pod_spec=build_spread_spec("web", when="ScheduleAnyway"))]
    )
    assert plan_converged_moves(cluster, SPREAD) == {}
    assert plan_converged_moves(cluster, SOFT_SPREAD_STRATEGY) == {"web-0": "n2"}


def test_ineligible_domain_does_not_prevent_balancing_the_others():
    cluster_nodes = [*build_nodes(2), Node("control", taints=[build_taint("control-plane")])]
    cluster = Cluster(
        cluster_nodes, [App("web", ["n1"] * 6, pod_spec=build_spread_spec("web", HOSTNAME, "ScheduleAnyway"))]
    )
    assert plan_converged_moves(cluster, SOFT_SPREAD_STRATEGY) == {"web-0": "n2", "web-1": "n2", "web-2": "n2"}


def test_no_node_is_emptied_that_a_spread_constraint_would_refill():
    cluster_nodes = [*build_nodes(3), Node("control", taints=[build_taint("control-plane")])]
    web = App("web", ["n1", "n2", "n3", "n3"], 500, pod_spec=build_spread_spec("web", HOSTNAME, "ScheduleAnyway"))
    high_utilization_strategy = {"HighNodeUtilization": {"thresholds": {"cpu": 20}}}
    assert (
        plan_converged_moves(
            Cluster(cluster_nodes, [web, build_unmovable_pod("n2", 500)]),
            SOFT_SPREAD_STRATEGY | high_utilization_strategy,
        )
        == {}
    )


def test_unmet_min_domains_evicts_no_pod_whose_replacement_would_be_pending():
    cluster = Cluster(ZONAL_NODES[:2], [App("web", ["n1"] * 4, pod_spec=build_spread_spec("web", minDomains=3))])
    assert plan_converged_moves(cluster, SPREAD) == {"web-0": "n2"}


@pytest.mark.parametrize(("keys", "expected_moves"), [([], {}), (["release"], {"new-0": "n2", "old-0": "n1"})])
def test_match_label_keys_spread_each_release_independently(keys, expected_moves):
    apps = [
        App(
            name,
            [node] * 2,
            labels={"app": "web", "release": name},
            pod_spec=build_spread_spec("web", matchLabelKeys=keys),
        )
        for name, node in (("new", "n1"), ("old", "n2"))
    ]
    assert plan_converged_moves(Cluster(ZONAL_NODES[:2], apps), SPREAD) == expected_moves


def build_fragmented_cluster(pending_cpu, **fields):
    apps = [App(name, ["n1"], cpu) for name, cpu in (("a", 300), ("b", 500), ("c", 900))]
    return Cluster(
        build_nodes(2),
        [
            *apps,
            build_unmovable_pod("n1", 500),
            build_unmovable_pod("n2", 2500),
            App("big", [None], pending_cpu, **fields),
        ],
    )


@pytest.mark.parametrize(("cpu", "expected_moved"), [(1800, []), (2200, ["b-0"]), (2900, ["c-0", "a-0"]), (3400, [])])
def test_capacity_is_freed_with_the_fewest_small_pods_and_only_if_all_can_move(cpu, expected_moved):
    assert build_fragmented_cluster(cpu).plan_pass(build_policy(PENDING_PODS)).moved == expected_moved


def test_no_capacity_is_freed_beyond_max_moves_or_for_a_pod_that_fails_other_filters():
    assert build_fragmented_cluster(2900).plan_pass(build_policy({PENDING_PODS: {"maxMovesPerPod": 1}})).moved == []
    assert (
        build_fragmented_cluster(2200, pod_spec={"nodeSelector": {"disk": "ssd"}})
        .plan_pass(build_policy(PENDING_PODS))
        .moved
        == []
    )


def test_duplicates_with_the_longest_estimated_duration_move_first():
    apps = [App("few", ["n1"] * 2, 10), App("many", ["n2"] * 3, 10), App("slow", ["n3"] * 2, 10)]
    slow_startup_status = {"status": {"startTime": format_time_ago(3640)}}
    plan = Cluster(build_nodes(4), apps, edits=dict.fromkeys(["slow-0", "slow-1"], slow_startup_status)).plan_pass(
        build_policy(DUPLICATES)
    )
    assert plan.moved[:3] == ["slow-0", "many-0", "few-0"]
