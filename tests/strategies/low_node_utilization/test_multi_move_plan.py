"""With little free capacity, LowNodeUtilization selects pods and their destinations jointly."""

from itertools import product

import numpy as np
import pytest

from rebalancer.cluster.well_known import DELETION_COST
from rebalancer.moves import events
from rebalancer.moves.events import MoveResult
from rebalancer.planner.pass_constraints import PassConstraints
from rebalancer.planner.planner import Planner
from rebalancer.policy.schema import Policy
from rebalancer.strategies.low_node_utilization.move_options import MoveOptions
from rebalancer.strategies.low_node_utilization.search import LocalSearch
from tests.support.objects import App, Node
from tests.support.planner.clusters import (
    Cluster,
    build_low_utilization,
    build_nodes,
    build_policy,
    build_unmovable_pod,
)


def build_dependent_moves_cluster(**small_app_fields):
    """Returns a cluster in which only moving `big` brings n1 under the 2000m target, and `big` fits on n2 only after
    `small_app_fields` moves to n3.
    """
    apps = [App("big", ["n1"], 800), App("small", ["n2"], 400, **small_app_fields)]
    return Cluster(
        build_nodes(3),
        [*apps, build_unmovable_pod("n1", 1900), build_unmovable_pod("n2", 1100), build_unmovable_pod("n3", 1500)],
    )


def build_fragmented_cluster(*extra_apps):
    """Returns a cluster in which the scheduler would bind `small` to the only node on which `big` fits."""
    apps = [
        App("small", ["n1"], 400),
        App("big", ["n2"], 800),
        build_unmovable_pod("n1", 2000),
        build_unmovable_pod("n2", 1400),
    ]
    cluster_nodes = [Node("n1"), Node("n2", cordoned=True), Node("n3"), Node("n4")]
    return Cluster(
        cluster_nodes, [*apps, build_unmovable_pod("n3", 1200), build_unmovable_pod("n4", 1600), *extra_apps]
    )


def test_largest_free_capacity_is_reserved_for_a_large_pod():
    plan = build_fragmented_cluster().plan_pass(build_policy(build_low_utilization()))
    assert plan.moves == {"small-0": "n4", "big-0": "n3"}
    assert "n3" in plan.result.moves[0].steered


def test_dependent_move_waits_for_the_move_that_frees_its_capacity():
    plan = build_dependent_moves_cluster().plan_pass(build_policy(build_low_utilization()))
    assert (plan.moves, plan.waves, plan.held) == ({"small-0": "n3", "big-0": "n2"}, [1, 2], {})
    assert plan.result.moves[0].reason.startswith("it frees capacity on n2, since requested cpu on n1 is 68%")
    assert plan.plan_second_pass().moved == []


def test_capacity_is_freed_even_if_the_terminating_pod_blocks_the_destination():
    apps = [
        App("big", ["n1"], 1600),
        App("small", ["n2"], 800),
        build_unmovable_pod("n1", 2400),
        build_unmovable_pod("n2", 2200),
    ]
    plan = Cluster(build_nodes(3), [*apps, build_unmovable_pod("n3", 2900)]).plan_pass(
        build_policy(build_low_utilization(95))
    )
    assert plan.moves == {"small-0": "n3", "big-0": "n2"}


@pytest.mark.parametrize(
    ("small_app_fields", "policy_fields"),
    [
        ({"budgets": [{"maxUnavailable": 0}]}, {}),
        ({"kind": "Job"}, {}),
        ({"pod_spec": {"priority": 9}}, {}),
        ({"pod_spec": {"nodeSelector": {"kubernetes.io/hostname": "n2"}}}, {}),
        ({}, {"limits": {"total": 1}}),
        ({}, {"limits": {"perNamespace": 1}}),
        ({}, {"moves": {"steering": False}}),
    ],
)
def test_no_capacity_is_freed_unless_every_move_is_allowed(small_app_fields, policy_fields):
    plan = build_dependent_moves_cluster(**small_app_fields).plan_pass(
        build_policy(build_low_utilization(), **policy_fields)
    )
    assert (plan.moved, plan.held["big-0"]) == ([], "no-room")


@pytest.mark.parametrize(("memory", "expected_moved"), [(4000, ["small-0", "big-0"]), (9000, [])])
def test_measured_profile_target_also_constrains_the_plan(memory, expected_moved):
    cluster = build_dependent_moves_cluster(usage=(400, 5000))
    cluster.measured, cluster.apps[-1].usage = True, (1500, memory)
    measured = {"LowNodeUtilization": {"usage": "measured", "targetThresholds": {"memory": 70}}}
    assert (
        cluster.plan_pass(
            build_policy(build_low_utilization(), profiles=[{"name": "measured", "strategies": measured}])
        ).moved
        == expected_moved
    )


def test_lower_priority_moves_first_and_deletion_cost_breaks_ties():
    cluster = build_dependent_moves_cluster(annotations={DELETION_COST: "5"})
    cluster.apps[0].pod_spec = {"priority": 9}
    cluster.apps += [App("tiny", ["n1"], 50), App("spare", ["n2"], 400)]
    cluster.apps[3].cpu -= 400
    assert cluster.plan_pass(build_policy(build_low_utilization())).moved == ["tiny-0", "spare-0", "big-0"]


def test_unresolvable_node_does_not_block_other_overloaded_nodes():
    cluster = build_fragmented_cluster(build_unmovable_pod("n5", 2100))
    cluster.nodes.append(Node("n5"))
    assert cluster.plan_pass(build_policy(build_low_utilization())).moves == {"small-0": "n4", "big-0": "n3"}


def rebuild_planner_after_first_move(cluster, result):
    """Returns a new `Planner`, as a live pass builds it after the first move in `cluster` ends with `result`."""
    validated_policy = Policy.model_validate(build_policy(build_low_utilization()))
    first_planner = Planner(cluster.build_snapshot(), validated_policy, PassConstraints())
    move = first_planner.find_next_move()
    first_planner.handle_event(events.PodDetached(move))
    if result is MoveResult.SUCCEEDED:
        first_planner.handle_event(events.PodEvicted(move))
        cluster.apps[1] = App("landed", [move.destination], 400, kind="Pod")
    first_planner.handle_event(events.MoveEnded(move, result, "it did"))
    return Planner(cluster.build_snapshot(), validated_policy, PassConstraints(), first_planner.record)


def test_plan_is_preserved_when_the_planner_is_rebuilt():
    moves = rebuild_planner_after_first_move(build_dependent_moves_cluster(), MoveResult.SUCCEEDED).plan_moves()
    assert [(move.pod.name, move.destination) for move in moves] == [("big-0", "n2")]


def test_dependent_move_is_dropped_if_its_prerequisite_is_rolled_back():
    assert (
        list(
            rebuild_planner_after_first_move(build_dependent_moves_cluster(), MoveResult.EVICTION_REFUSED).plan_moves()
        )
        == []
    )


@pytest.mark.parametrize("seed", range(12))
def test_local_search_move_count_matches_brute_force(seed):
    random = np.random.default_rng(seed)
    requests, source_nodes = random.integers(1, 9, (2, 7)).astype(float), random.integers(0, 3, 7)
    loads = np.array([np.bincount(source_nodes, resource_requests, minlength=3) for resource_requests in requests])
    options = MoveOptions.from_moves(np.ceil(loads.mean(axis=1, keepdims=True)) + 2 - loads, requests, source_nodes)
    all_assignments = (np.array(assignments) for assignments in product(range(3), repeat=7))
    orders = (
        options.order_moves(assignments)
        for assignments in all_assignments
        if (options.compute_free_capacity(assignments) >= 0).all()
    )
    min_move_count = min((len(order) for order in orders if order is not None), default=None)
    assignments = LocalSearch(options).find_assignments(200)
    assert (None if assignments is None else (assignments != source_nodes).sum()) == min_move_count
