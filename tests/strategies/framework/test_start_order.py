"""Slow-starting workloads move first, unless that could consume capacity that another pod needs or change which moves
an eviction limit allows.
"""

import pytest
from msgspec.structs import replace

from rebalancer.cluster.well_known import HOSTNAME
from tests.support.objects import App, Node, build_taint
from tests.support.planner.clusters import (
    Cluster,
    build_anti_affinity_spec,
    build_low_utilization,
    build_nodes,
    build_policy,
    build_spread_spec,
    build_unmovable_pod,
)

DRAIN_CONSTRAINTS = {"drain": frozenset({"n1"})}
APP_NAMES = ["a", "b", "c", "slow"]


def plan_move_order(cluster, policy_document, **constraints):
    """Returns the app names in move order, and the plan.

    Pods whose UID starts with `slow` get a startup time of 60 seconds.
    """
    snapshot = cluster.build_snapshot()
    for uid, pod in snapshot.pods.items():
        if uid.startswith("slow"):
            snapshot.pods[uid] = replace(pod, started_at=pod.started_at - 60)
    plan = cluster.plan_pass(policy_document, snapshot, **constraints)
    return [name.partition("-")[0] for name in plan.moved], plan


@pytest.mark.parametrize(
    ("policy_document", "constraints"),
    [
        (build_policy("RemoveDuplicates"), DRAIN_CONSTRAINTS),
        (build_policy("RemoveDuplicates"), {}),
        (build_policy("RemovePodsViolatingNodeTaints"), {}),
        (build_policy({"PodLifeTime": {"maxPodLifeTimeSeconds": 60}}), {}),
        (build_policy("RemovePodsViolatingTopologySpreadConstraint"), {}),
    ],
    ids=["drain", "duplicates", "taints", "life time", "spread"],
)
def test_slowest_starting_workload_moves_first(policy_document, constraints):
    apps = [App(name, ["n1", "n1"], cpu=100, pod_spec=build_spread_spec(name, HOSTNAME)) for name in APP_NAMES]
    cluster = Cluster([Node("n1", taints=[build_taint("retired")]), *build_nodes(4)[1:]], apps)
    assert plan_move_order(cluster, policy_document, **constraints)[0][0] == "slow"


def test_with_equal_startup_times_the_workload_with_most_moves_is_first():
    cluster = Cluster(build_nodes(4), [App("a", ["n1"], cpu=200), App("b", ["n1"] * 3, cpu=100)])
    assert plan_move_order(cluster, build_policy("RemoveDuplicates"), **DRAIN_CONSTRAINTS)[0][0] == "b"


def build_overloaded_cluster():
    """Returns a cluster in which app `a` is on the most overloaded node and app `slow` on the least overloaded."""
    source_nodes = {name: f"n{node_number}" for node_number, name in enumerate(APP_NAMES, 1)}
    unmovable_apps = [build_unmovable_pod(node, 1900 - 10 * index) for index, node in enumerate(source_nodes.values())]
    return Cluster(
        build_nodes(8), [*unmovable_apps, *(App(name, [node], cpu=300) for name, node in source_nodes.items())]
    )


def test_overloaded_node_with_the_slowest_starting_pod_is_processed_first():
    assert plan_move_order(build_overloaded_cluster(), build_policy(build_low_utilization()))[0][0] == "slow"


def test_with_an_eviction_limit_the_most_overloaded_node_is_processed_first():
    assert plan_move_order(build_overloaded_cluster(), build_policy(build_low_utilization()), max_evictions=2)[0] == [
        "a",
        "b",
    ]


def test_slow_starting_pod_does_not_consume_the_only_capacity_for_a_large_pod():
    apps = [
        App("large", ["n1"], cpu=2900),
        App("slow", ["n1"], cpu=500),
        build_unmovable_pod("n2", 1000),
        build_unmovable_pod("n3", 3000),
    ]
    order, plan = plan_move_order(Cluster(build_nodes(3), apps), build_policy("RemoveDuplicates"), **DRAIN_CONSTRAINTS)
    assert (order, plan.held) == (["large", "slow"], {})


def test_pod_that_resolves_the_most_conflicts_moves_before_slow_starting_pods():
    anti_affinity_apps = [
        App(name, ["n1"], cpu=100, labels={"kind": "shy"}, pod_spec=build_anti_affinity_spec("hub"))
        for name in ("a", "slow")
    ]
    term = {"topologyKey": HOSTNAME, "labelSelector": {"matchLabels": {"kind": "shy"}}}
    hub_spec = {"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}
    cluster = Cluster(build_nodes(3), [*anti_affinity_apps, App("hub", ["n1"], cpu=100, pod_spec=hub_spec)])
    assert plan_move_order(cluster, build_policy("RemovePodsViolatingInterPodAntiAffinity"))[0] == ["hub"]


def test_slow_and_fast_starting_pods_alternate_in_the_first_moves():
    apps = [App(f"{name}{index}", ["n1"], cpu=50) for name in ("slow", "quick") for index in range(6)]
    order, _ = plan_move_order(Cluster(build_nodes(4), apps), build_policy("RemoveDuplicates"), **DRAIN_CONSTRAINTS)
    assert [name[:-1] for name in order[:5]] == ["slow", "quick", "slow", "quick", "slow"]
