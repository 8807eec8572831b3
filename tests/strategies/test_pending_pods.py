"""MakeRoomForPendingPods with GPUs, and with several Pending pods."""

from tests.support.objects import App
from tests.support.planner.clusters import Cluster, build_nodes, build_policy, build_unmovable_pod
from tests.support.planner.node_kinds import build_gpu_app, build_gpu_node

GPU_NODES = [build_gpu_node(name) for name in ("n1", "n2", "n3")]


def build_make_room_policy(max_moves, **other_strategies):
    return build_policy({"MakeRoomForPendingPods": {"maxMovesPerPod": max_moves}, **other_strategies})


def build_fragmented_cluster():
    return Cluster(GPU_NODES, [build_gpu_app("serve", ["n1", "n2", "n3"] * 4), build_gpu_app("train", [None], 8)])


def test_pending_gpu_pod_takes_precedence_over_remove_duplicates():
    plan = build_fragmented_cluster().plan_pass(build_make_room_policy(8, RemoveDuplicates={}))
    assert [move.source for move in plan.result.moves] == ["n1"] * 4
    assert sorted(plan.moves.values()) == ["n2", "n2", "n3", "n3"]
    assert (plan.result.pending, plan.held) == (0, {})


def test_hold_names_max_moves_per_pod_if_raising_it_would_help():
    plan = build_fragmented_cluster().plan_pass(build_make_room_policy(3))
    assert plan.moved == []
    assert plan.details["train-0"].endswith("freeing n1 for it takes 4 moves; raise maxMovesPerPod from 3 to 4")


def test_hold_says_to_add_capacity_if_the_pods_have_no_destination():
    apps = [build_gpu_app("serve", ["n1", "n2", "n3"] * 6), build_gpu_app("train", [None], 8)]
    plan = Cluster(GPU_NODES, apps).plan_pass(build_make_room_policy(3))
    assert "add capacity" in plan.details["train-0"]


def test_smaller_pod_is_scheduled_before_capacity_is_freed_for_a_larger_one():
    nodes = [*GPU_NODES, build_gpu_node("n4")]
    apps = [
        build_gpu_app("serve", ["n1", "n2", "n3", "n4"] * 3),
        build_gpu_app("large", [None], 8, age_seconds=7200),
        build_gpu_app("small", [None], 6),
    ]
    plan = Cluster(nodes, apps).plan_pass(build_make_room_policy(8))
    assert [move.pending_pod for move in plan.result.moves] == ["default/small-0"] + ["default/large-0"] * 3
    assert (plan.result.pending, plan.held) == (0, {})


def test_larger_pod_is_listed_as_held_if_only_the_smaller_one_can_fit():
    apps = [
        App("web", ["n1", "n2"], 1500),
        build_unmovable_pod("n2", 500),
        App("large", [None], 3900),
        App("small", [None], 3000, age_seconds=7200),
    ]
    plan = Cluster(build_nodes(2), apps).plan_pass(build_make_room_policy(3))
    assert [move.pending_pod for move in plan.result.moves] == ["default/small-0"]
    assert plan.held == {"large-0": "no-room"}


def test_only_node_that_fits_a_pod_is_not_given_to_a_pod_that_fits_elsewhere():
    nodes = [build_gpu_node("big", cpu=16000), *GPU_NODES]
    apps = [
        build_gpu_app("serve", ["big", "n1", "n2", "n3"] * 2),
        build_gpu_app("small", [None], 8, age_seconds=7200),
        build_gpu_app("large", [None], 8, cpu=12000),
    ]
    plan = Cluster(nodes, apps).plan_pass(build_make_room_policy(8))
    assert [move.source for move in plan.result.moves] == ["big", "n2", "n2", "big"]
    assert (plan.result.pending, plan.held) == (0, {})
