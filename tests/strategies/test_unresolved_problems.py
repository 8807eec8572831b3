"""A problem that no move can resolve is still reported, as a held pod with its reason."""

import pytest

from tests.support.objects import App, Node
from tests.support.planner.clusters import (
    Cluster,
    build_nodes,
    build_policy,
    build_spread_spec,
    build_unmovable_pod,
    merge_patch,
)
from tests.support.planner.random_clusters import PENDING_PODS, SPREAD

PENDING_LIFETIME_STRATEGY = {"PodLifeTime": {"maxPodLifeTimeSeconds": 600, "states": ["Pending"]}}
PENDING_STATUS = {"status": {"phase": "Pending", "conditions": []}}
ZONAL_NODES = [Node("n1", zone="a"), Node("n2", zone="b")]


def build_snapshot_with_unreachable_node(cluster, node_name):
    unknown_status = {"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}
    return cluster.build_snapshot(
        [
            merge_patch(item, unknown_status) if item["metadata"]["name"] == node_name else item
            for item in cluster.build_manifests()
        ]
    )


@pytest.mark.parametrize("node", ["n3", "deleted"])
def test_pending_pod_is_moved_off_an_unreachable_node(node):
    cluster = Cluster(build_nodes(3), [App("web", ["n1", node])], edits={"web-1": PENDING_STATUS})
    assert cluster.plan_pass(
        build_policy(PENDING_LIFETIME_STRATEGY), build_snapshot_with_unreachable_node(cluster, "n3")
    ).moves == {"web-1": "n2"}


def test_pod_that_must_terminate_on_an_unreachable_node_is_reported():
    db = App("db", ["n1", "n3"], kind="StatefulSet", budgets=[{"maxUnavailable": 2}])
    cluster = Cluster(build_nodes(3), [db], edits={"db-1": PENDING_STATUS})
    plan = cluster.plan_pass(
        build_policy(PENDING_LIFETIME_STRATEGY), build_snapshot_with_unreachable_node(cluster, "n3")
    )
    assert plan.moved == []
    assert "its node is not ready" in plan.details["db-1"]


@pytest.mark.parametrize("strategies", [PENDING_LIFETIME_STRATEGY, PENDING_PODS])
@pytest.mark.parametrize(
    ("spec", "reason", "detail"),
    [
        ({}, "no-room", "the closest fit, n2, lacks 500m of cpu"),
        ({"nodeSelector": {"disk": "ssd"}}, "pinned", "NodeAffinity"),
        ({"schedulerName": "volcano"}, "unknown-scheduler", "until volcano schedules it"),
    ],
)
def test_unschedulable_pod_is_reported_with_its_reason(strategies, spec, reason, detail):
    apps = [build_unmovable_pod("n1", 3000), build_unmovable_pod("n2", 2500), App("big", [None], 2000, pod_spec=spec)]
    plan = Cluster(build_nodes(2), apps).plan_pass(build_policy(strategies))
    assert plan.held == {"big-0": reason}
    assert detail in plan.details["big-0"]


def test_pending_pod_is_not_held_if_capacity_is_freed_for_it():
    apps = [
        App("web", ["n1"], 1000),
        build_unmovable_pod("n1", 1500),
        build_unmovable_pod("n2", 2500),
        App("big", [None], 2000),
    ]
    plan = Cluster(build_nodes(2), apps).plan_pass(build_policy(PENDING_PODS))
    assert (plan.moved, plan.held) == (["web-0"], {})


@pytest.mark.parametrize("constrained_pod_nodes", [["n2"], ["n1", "n2"]])
def test_pods_that_skew_the_constraint_of_another_workload_are_reported(constrained_pod_nodes):
    apps = [App("web", ["n1"] * 3), App("watcher", constrained_pod_nodes, pod_spec=build_spread_spec("web"))]
    plan = Cluster(ZONAL_NODES, apps).plan_pass(build_policy(SPREAD))
    assert plan.held == dict.fromkeys(["web-0", "web-1", "web-2"], "bad-landing")


def test_pods_that_skew_a_constraint_on_an_unreachable_node_are_reported():
    cluster = Cluster(ZONAL_NODES, [App("web", ["n1"] * 2, pod_spec=build_spread_spec("web"))])
    plan = cluster.plan_pass(build_policy(SPREAD), build_snapshot_with_unreachable_node(cluster, "n1"))
    assert (plan.moved, plan.held) == ([], {"web-0": "excluded", "web-1": "excluded"})
