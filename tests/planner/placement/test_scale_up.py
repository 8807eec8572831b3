"""Empty nodes join a cluster so large that the scheduler scores only a sample of the nodes."""

from collections import Counter
from dataclasses import replace

import pytest

from rebalancer.planner.pass_constraints import PassConstraints
from rebalancer.planner.planner import Planner
from rebalancer.policy.schema import Policy
from tests.support.objects import App, Node
from tests.support.planner.clusters import (
    BUILT_IN,
    Cluster,
    build_low_utilization,
    build_node_preference_spec,
    build_policy,
    format_time_ago,
)

EVICT_FIRST = build_policy(build_low_utilization(60), moves={"surge": False}, limits={"total": 1000})
SURGE = build_policy(build_low_utilization(60), limits={"total": 1000})


def build_cluster(old_count, new_count, zones="abc", has_scattered_names=True, **app_fields):
    """Returns a cluster whose old nodes have 3 pods of 25% each, and the names of its new, empty nodes."""
    numbers = [index * 7919 % 1000 if has_scattered_names else index for index in range(old_count + new_count)]
    nodes = [Node(f"node-{number:03}", zone=zones[index % len(zones)]) for index, number in enumerate(numbers)]
    edits = {
        node.name: {"metadata": {"creationTimestamp": format_time_ago(9000 - index)}}
        for index, node in enumerate(nodes)
    }
    apps = [
        App(
            f"web{index}",
            [nodes[(10 * index + replica_index) % old_count].name for replica_index in range(10)],
            1000,
            256,
            **app_fields,
        )
        for index in range(old_count * 3 // 10)
    ]
    return ScaledCluster(nodes, apps, edits=edits), {node.name for node in nodes[old_count:]}


class ScaledCluster(Cluster):
    """A cluster whose `edits` apply to nodes too."""

    def build_manifests(self):
        return [self._apply_edits(item) if item["kind"] == "Node" else item for item in super().build_manifests()]


def get_first_placement_plan(cluster, config):
    return (
        Planner(cluster.build_snapshot(), Policy.model_validate(config), PassConstraints())
        .find_next_move()
        .placement_plan
    )


@pytest.mark.parametrize(
    ("old_count", "new_count", "zones", "has_scattered_names", "config"),
    [
        (200, 50, "abc", True, BUILT_IN),
        (200, 50, [None], False, SURGE),
        (100, 10, "abc", True, SURGE),
        (280, 5, "ab", False, SURGE),
    ],
)
def test_surges_fill_every_new_node(old_count, new_count, zones, has_scattered_names, config):
    cluster, new_nodes = build_cluster(old_count, new_count, zones, has_scattered_names)
    plan = cluster.plan_pass(config, max_evictions=1000)
    assert Counter(plan.moves.values()) == dict.fromkeys(new_nodes, 2)
    assert {move.method for move in plan.result.moves} == {"surge"}
    assert "bad-landing" not in plan.held.values()


@pytest.mark.parametrize(("old_count", "new_count", "expected"), [(90, 10, 0), (100, 10, 5), (200, 50, 6)])
def test_a_surge_may_retry_wherever_the_scheduler_samples(old_count, new_count, expected):
    placement_plan = get_first_placement_plan(build_cluster(old_count, new_count)[0], SURGE)
    assert (placement_plan.max_retries, placement_plan.steered) == (expected, [])


def test_a_surge_that_can_retry_still_steers_a_node_that_would_outscore_the_new_ones():
    cluster, _ = build_cluster(200, 50, pod_spec=build_node_preference_spec("disk", ssd=100))
    cluster.nodes[199].labels["disk"] = "ssd"
    cluster.apps = [app for app in cluster.apps if cluster.nodes[199].name not in app.replica_nodes]
    cluster.apps.append(App("fixed", [cluster.nodes[199].name], 2000, kind="Pod"))
    assert get_first_placement_plan(cluster, SURGE).steered == [cluster.nodes[199].name]


@pytest.mark.parametrize("has_scattered_names", [True, False])
def test_at_110_nodes_pods_are_evicted_first_while_nearly_every_sample_has_a_new_node(has_scattered_names):
    cluster, new_nodes = build_cluster(100, 10, has_scattered_names=has_scattered_names)
    assert set(cluster.plan_pass(EVICT_FIRST).moves.values()) == new_nodes
    assert get_first_placement_plan(cluster, EVICT_FIRST).max_retries == 0


def test_at_250_nodes_the_hold_names_surge_if_that_is_off():
    plan = build_cluster(200, 50)[0].plan_pass(EVICT_FIRST)
    assert plan.moved == []
    assert {(held.reason, *held.settings) for held in plan.result.held} == {("bad-landing", "moves.surge")}


def test_each_remedy_in_the_hold_of_a_pod_that_cannot_surge_lets_it_move():
    cluster, new_nodes = build_cluster(200, 50, kind="StatefulSet", budgets=[{"maxUnavailable": 1}])
    (detail,) = set(cluster.plan_pass(SURGE).details.values())
    assert "percentageOfNodesToScore to 100" in detail
    assert "until at most 120 nodes are schedulable" in detail

    scoring_all = cluster.plan_pass(SURGE | {"scheduler": {"percentageOfNodesToScore": 100}})
    nodes = [replace(node, cordoned=index < 130) for index, node in enumerate(cluster.nodes)]
    cordoned = replace(cluster, nodes=nodes).plan_pass(SURGE)
    for plan in (scoring_all, cordoned):
        assert len(plan.moved) == len(cluster.apps)
        assert set(plan.moves.values()) <= new_nodes
