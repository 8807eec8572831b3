"""Destination selection and steering."""

import pytest

from rebalancer.planner.pass_constraints import PassConstraints
from rebalancer.planner.planner import Planner
from rebalancer.policy.schema import Policy
from rebalancer.sandbox.objects import build_taint
from tests.support.objects import App, Node
from tests.support.planner.clusters import (
    Cluster,
    build_low_utilization,
    build_node_preference_spec,
    build_nodes,
    build_policy,
    build_unmovable_pod,
)


def build_source_preferring_cluster(**fields):
    """Returns a cluster in which the scheduler prefers the overloaded node for the app."""
    spec = build_node_preference_spec("disk", ssd=100) | fields
    return Cluster([Node("n1", labels={"disk": "ssd"}), Node("n2")], [App("web", ["n1", "n1"], 1200, pod_spec=spec)])


def test_an_unacceptable_node_with_the_top_score_is_steered():
    (move,) = build_source_preferring_cluster().plan_pass(build_policy(build_low_utilization())).result.moves
    assert (move.pod, move.to, move.steered) == ("web-0", "n2", ["n1"])


def test_no_node_is_steered_if_the_scheduler_selects_an_acceptable_node():
    (move,) = (
        Cluster(build_nodes(2), [App("web", ["n1", "n1"], 1200)])
        .plan_pass(build_policy(build_low_utilization()))
        .result.moves
    )
    assert (move.to, move.steered) == ("n2", [])


KARPENTER = {"karpenter.sh/nodepool": "default"}


@pytest.mark.parametrize(
    ("other_nodes", "other_apps", "steered"),
    [
        ([], [], [["n1"]]),
        ([Node("n3", labels=KARPENTER, taints=[build_taint("karpenter.sh/disrupted")])], [], []),
        ([], [App("large", [None], 3500, age_seconds=60), build_unmovable_pod("n2", 600)], []),
        ([], [App("large", [None], 3500), build_unmovable_pod("n2", 600)], [["n1"]]),
        ([], [App("huge", [None], 64000, age_seconds=60)], [["n1"]]),
    ],
    ids=["idle", "removing a node", "a pod is Pending", "a pod is Pending for an hour", "a pod fits on no node"],
)
def test_karpenters_nodes_are_steered_only_while_it_places_no_pods(other_nodes, other_apps, steered):
    nodes = [Node("n1", labels={"disk": "ssd"} | KARPENTER), Node("n2", labels=KARPENTER), *other_nodes]
    web = App("web", ["n1", "n1"], 1200, pod_spec=build_node_preference_spec("disk", ssd=100))
    plan = Cluster(nodes, [web, *other_apps]).plan_pass(build_policy(build_low_utilization()))
    assert [move.steered for move in plan.result.moves] == steered
    assert steered or plan.held["web-0"] == "needs-steering"


def test_a_pod_that_cannot_be_steered_is_held():
    assert (
        build_source_preferring_cluster()
        .plan_pass(build_policy(build_low_utilization(), moves={"steering": False}))
        .held["web-0"]
        == "needs-steering"
    )
    assert (
        build_source_preferring_cluster()
        .plan_pass(build_policy(build_low_utilization(), moves={"maxSteeredNodes": 0}))
        .held["web-0"]
        == "bad-landing"
    )
    assert (
        build_source_preferring_cluster()
        .plan_pass(build_policy(build_low_utilization()), may_taint=False)
        .held["web-0"]
        == "missing-right"
    )
    assert (
        build_source_preferring_cluster(tolerations=[{"operator": "Exists"}])
        .plan_pass(build_policy(build_low_utilization()))
        .held["web-0"]
        == "bad-landing"
    )


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"cordoned": True}, "pinned"),
        ({"ready": False}, "pinned"),
        (
            {"taints": [build_taint("DeletionCandidateOfClusterAutoscaler", effect="PreferNoSchedule")]},
            "no-better-node",
        ),
        ({"labels": {"type": "virtual-kubelet"}}, "no-better-node"),
        ({"labels": {"ignored": "yes"}}, "no-better-node"),
        ({"cpu": 1000}, "no-room"),
        ({"cpu": 2000}, "no-room"),
    ],
)
def test_an_ineligible_node_is_not_a_destination(fields, reason):
    cluster = Cluster([Node("n1"), Node("n2", **fields)], [App("web", ["n1", "n1"], 1200)])
    plan = cluster.plan_pass(build_policy(build_low_utilization(), nodeSelector="!ignored"))
    assert (plan.moved, plan.held["web-0"]) == ([], reason)


def test_a_local_volume_pins_its_pod():
    app = App("db", ["n1", "n1"], 1200, kind="StatefulSet", local_volumes=True, budgets=[{"maxUnavailable": 1}])
    assert Cluster(build_nodes(2), [app]).plan_pass(build_policy(build_low_utilization())).held == {
        "db-0": "pinned",
        "db-1": "pinned",
    }


def test_a_pending_pod_has_priority_for_free_capacity():
    apps = [App("web", ["n1", "n1"], 1200)]
    assert (
        Cluster(build_nodes(2), [*apps, App("next", [None], 1700)])
        .plan_pass(build_policy(build_low_utilization()))
        .moved
        == []
    )


def test_a_pod_is_replaced_on_its_full_node_unless_a_pending_pod_fits_or_it_would_preempt():
    def list_moved_pods(*other_apps, priority=0):
        apps = [
            App("web", ["n1", "n1"], 1900, pod_spec={"priority": priority}),
            build_unmovable_pod("n1", 100),
            *other_apps,
        ]
        return (
            Cluster(build_nodes(1), apps).plan_pass(build_policy({"PodLifeTime": {"maxPodLifeTimeSeconds": 60}})).moved
        )

    assert list_moved_pods() == ["web-0", "web-1"]
    assert list_moved_pods(App("waiting", [None], 1000)) == []
    assert list_moved_pods(priority=10) == []


def test_a_replacement_is_as_large_as_its_template_and_not_as_a_resized_pod():
    resize_patch = {"spec": {"containers": [{"name": "app", "resources": {"requests": {"cpu": "100m"}}}]}}
    cluster = Cluster(
        [Node("n1", taints=[build_taint("leave")]), Node("n2")],
        [App("web", ["n1", "n2"], 2500)],
        edits={"web-0": resize_patch},
    )
    assert cluster.plan_pass(build_policy("RemovePodsViolatingNodeTaints")).held == {"web-0": "no-room"}


@pytest.mark.parametrize(
    ("full_node_fields", "max_count", "expected"),
    [
        ({}, 50, {"n1", "full"}),
        ({}, 1, {"n1"}),
        ({"taints": [build_taint("other", effect="PreferNoSchedule")]}, 50, {"n1"}),
        ({"labels": KARPENTER}, 50, {"n1"}),
    ],
)
def test_a_previous_moves_taint_is_retained_only_if_it_has_no_side_effect(full_node_fields, max_count, expected):
    nodes = [Node("n1", labels={"disk": "ssd"}), Node("n2"), Node("full", cpu=1500, **full_node_fields)]
    cluster = Cluster(nodes, [App("web", ["n1", "n1"], 1200, pod_spec=build_node_preference_spec("disk", ssd=100))])
    move = Planner(
        cluster.build_snapshot(), Policy.model_validate(build_policy(build_low_utilization())), PassConstraints()
    ).find_next_move()
    assert move.placement_plan.select_nodes_to_taint({"n2", "full"}, max_count) == expected


@pytest.mark.parametrize(("spacing", "expected_pods"), [(30, ["web-0"]), (60, ["web-0"]), (180, [])])
def test_a_pod_is_evicted_first_only_if_its_sample_is_likely_to_have_an_acceptable_node(spacing, expected_pods):
    """The pod fits on all 180 nodes, of which 100 are scored, but stays within the target only on the large ones."""
    nodes = [Node(f"n{index:03}", cpu=2000 if index % spacing else 8000) for index in range(180)]
    plan = Cluster(nodes, [App("web", ["n001"], 1200)]).plan_pass(
        build_policy(build_low_utilization(), moves={"lastReplica": "evict", "surge": False})
    )
    assert (plan.moved, set(plan.held.values())) == (expected_pods, set() if expected_pods else {"bad-landing"})
