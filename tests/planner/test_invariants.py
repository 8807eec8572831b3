"""The design's invariants, on random clusters under random sets of strategies."""

import io
import math
import os
import subprocess
import sys
from collections import Counter
from itertools import groupby
from pathlib import Path
from random import Random
from statistics import mean

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rebalancer.cluster.files.snapshot_file import write_snapshot
from tests.support.objects import App
from tests.support.planner import random_clusters as names
from tests.support.planner.random_clusters import build_crowded_cluster, build_random_case, build_random_plan
from tests.support.planner.replay import Replay

seeds = st.integers(0, 2**32)


def plan_crowded_case(seed):
    random = Random(seed)
    return build_crowded_cluster(random).plan_pass(names.build_random_policy(random))


def plan_for_pending_pod(seed):
    """Returns a plan with an unschedulable pod for which a move could free capacity, which `build_random_plan` rarely
    has.
    """
    cluster = build_crowded_cluster(Random(seed), fill_probability=0)
    cluster.apps.append(App("pending", [None], 3900))
    return cluster.plan_pass({"strategies": {names.PENDING_PODS: {}}, "limits": {"total": "unlimited"}})


@pytest.fixture(scope="module")
def plans():
    """The plans of many seeds. Every invariant that needs no specific policy is checked on all of them."""
    seed_ranges = {
        build_random_plan: range(400),
        plan_for_pending_pod: range(400, 420),
        plan_crowded_case: range(420, 520),
    }
    return [build_plan(seed) for build_plan, seed_range in seed_ranges.items() for seed in seed_range]


def check_every_plan(check):
    """Returns a test that runs `check` on each plan."""

    def test(plans):
        for seed, plan in enumerate(plans):
            try:
                check(plan)
            except AssertionError as error:
                error.add_note(f"in the plan of seed {seed}")
                raise

    return test


def get_absolute_target(plan):
    low_arguments = plan.policy["strategies"].get(names.LOW)
    return (
        low_arguments["targetThresholds"]["cpu"]
        if low_arguments and "useDeviationThresholds" not in low_arguments
        else None
    )


@check_every_plan
def test_each_destination_is_feasible(plan):
    replay = Replay(plan.cluster)
    for move, app in replay.iter_moves(plan.result.moves):
        assert max(replay.get_utilization_with_pod(app, move.to).values()) <= 100
        assert not replay.nodes[move.to].cordoned
        assert replay.tolerates_node(app, move.to)
        assert replay.selects_node(app, move.to)
        assert replay.satisfies_spread(app, move.to)
        assert not replay.has_anti_affinity_conflict(app, move.to)


@check_every_plan
def test_every_move_reduces_its_strategys_problem(plan):
    replay, target = Replay(plan.cluster), get_absolute_target(plan)
    for move, app in replay.iter_moves(plan.result.moves):
        source, destination = move.source, move.to
        assert destination != source or move.strategy == names.RESTARTS
        match move.strategy:
            case names.LOW if target and "pending-0" not in replay.assignments:
                load = replay.get_utilization_with_pod(app, source)
                is_overloaded = any(getattr(app, name) and percent > target for name, percent in load.items())
                assert is_overloaded or any(
                    later_move.to == source for later_move in plan.result.moves[plan.moved.index(move.pod) :]
                )
                assert max(replay.get_utilization_with_pod(app, destination).values()) <= target
            case names.HIGH:
                assert max(replay.get_utilization_with_pod(app, source).values()) <= 20
                assert not any(source in final_app.replica_nodes for final_app in plan.build_resulting_cluster().apps)
            case names.DUPLICATES:
                assert replay.list_apps_on_node(destination).count(app) < replay.list_apps_on_node(source).count(app)
            case names.TAINTS:
                assert not replay.tolerates_node(app, source)
            case names.AFFINITY:
                assert not replay.selects_node(app, source) or replay.prefers_node(
                    app, destination
                ) > replay.prefers_node(app, source)
            case names.ANTI_AFFINITY:
                assert replay.has_anti_affinity_conflict(app, source)
            case names.SPREAD:
                counts = replay.count_pods_by_domain(app)
                assert counts[replay.get_domain(app, destination)] < counts[replay.get_domain(app, source)]
            case names.RESTARTS:
                assert move.pod in plan.cluster.edits
            case names.PENDING_PODS:
                final_state = Replay(plan.build_resulting_cluster())
                assert max(final_state.get_utilization_with_pod(final_state.apps["pending-0"], source).values()) <= 100


def test_the_random_plans_exercise_every_strategy_and_method(plans):
    """The checks on `plans` would all pass if the plans were empty."""
    moves = [move for plan in plans for move in plan.result.moves]
    strategy_counts = Counter(move.strategy for move in moves)
    assert strategy_counts.keys() == {name for plan in plans for name in plan.policy["strategies"]}
    assert min(Counter(move.method for move in moves)[method] for method in ("surge", "evict")) >= 20
    assert sum(bool(plan.moved) for plan in plans) >= len(plans) // 3


def test_no_move_raises_a_node_above_the_low_node_utilization_target():
    move_count = 0
    for seed in range(1000, 1100):
        cluster, policy = build_random_case(seed)
        policy["strategies"][names.LOW] = {"targetThresholds": {"cpu": 60, "memory": 60}}
        replay = Replay(cluster)
        for move, app in replay.iter_moves(cluster.plan_pass(policy).result.moves):
            was_overloaded = replay.get_max_utilization(move.to) > 60 and move.strategy in (
                names.DUPLICATES,
                names.SPREAD,
            )
            is_within_target = max(replay.get_utilization_with_pod(app, move.to).values()) <= 60
            assert move.to == move.source or was_overloaded or is_within_target, f"seed {seed}"
            move_count += 1
    assert move_count >= 100


def test_low_node_utilization_colocates_no_replicas_and_spreading_overloads_no_node():
    move_counts = Counter()
    for seed in range(2000, 2102):
        cluster, policy = build_random_case(seed)
        cluster.apps = [app for app in cluster.apps if None not in app.replica_nodes]
        target, low_thresholds = (15, 30, 60)[seed % 3], {"thresholds": {"cpu": 5, "memory": 5}} if seed % 2 else {}
        low_arguments = {"targetThresholds": {"cpu": target, "memory": target}, **low_thresholds}
        policy["strategies"] |= {names.LOW: low_arguments, names.DUPLICATES: {}}
        replay = Replay(cluster)
        for move, app in replay.iter_moves(cluster.plan_pass(policy).result.moves):
            move_counts[move.strategy] += 1
            after = max(replay.get_utilization_with_pod(app, move.to).values())
            if move.strategy == names.LOW:
                assert replay.list_apps_on_node(move.to).count(app) <= replay.list_apps_on_node(move.source).count(
                    app
                ), f"seed {seed}"
            elif move.strategy in (names.DUPLICATES, names.SPREAD) and after > target:
                other_nodes = replay.get_eligible_nodes(app) - {move.source}
                assert all(replay.get_max_utilization(node) > target for node in other_nodes), f"seed {seed}"
                assert after <= max(replay.get_utilization_with_pod(app, move.source).values()), f"seed {seed}"
    assert min(move_counts[names.LOW], move_counts[names.DUPLICATES]) >= 20


def test_under_deviation_thresholds_load_moves_from_above_the_target_to_below_it():
    """The nodes are equal, so no move changes their mean."""
    move_count = 0
    for seed in range(80):
        cluster, deviation = build_crowded_cluster(Random(seed), fill_probability=0), (5, 10, 20)[seed % 3]
        low_arguments = {"targetThresholds": {"cpu": deviation}, "useDeviationThresholds": True, "pools": "none"}
        plan = cluster.plan_pass({"strategies": {names.LOW: low_arguments}, "limits": {"total": "unlimited"}})
        replay, moves = Replay(cluster), plan.result.moves
        target = mean(map(replay.get_max_utilization, replay.nodes)) + deviation
        for index, (move, app) in enumerate(replay.iter_moves(moves)):
            assert replay.get_utilization_with_pod(app, move.to)["cpu"] <= target + 1e-9, f"seed {seed}"
            frees_capacity = any(later.to == move.source for later in moves[index:])
            assert replay.get_utilization_with_pod(app, move.source)["cpu"] > target - 1e-9 or frees_capacity, (
                f"seed {seed}"
            )
        overloaded_nodes = {node for node in replay.nodes if replay.get_max_utilization(node) > target + 1e-9}
        assert overloaded_nodes <= {hold.node for hold in plan.result.held}, f"seed {seed}"
        move_count += len(moves)
    assert move_count >= 80


@given(seeds)
def test_an_unresolved_problem_is_reported_as_held(seed):
    cluster, policy = build_random_case(seed)
    spread_arguments = {"constraints": ["DoNotSchedule", "ScheduleAnyway"]}
    plan = cluster.plan_pass(policy | {"strategies": {names.SPREAD: spread_arguments}})
    assert bool(plan.moved or plan.held) != ("no constraint" in plan.findings)


@check_every_plan
def test_a_wave_leaves_each_workload_serving_and_within_its_budget(plan):
    replay = Replay(plan.cluster)
    for _, wave in groupby(plan.result.moves, lambda move: move.wave):
        moves = list(wave)
        for app in plan.cluster.apps:
            ready = {pod for pod, pod_app in replay.apps.items() if pod_app is app} - replay.unready
            app_moves = [move for move in moves if replay.apps[move.pod] is app]
            evicted_pods = {move.pod for move in app_moves if move.method == "evict"} & ready
            assert len(app_moves) <= math.ceil(len(app.replica_nodes) / 4)  # The default maxSurge is 25%.
            assert len(evicted_pods) <= max(1, len(app.replica_nodes) // 10)
            if evicted_pods:
                assert len(evicted_pods) < len(ready) == len(app.replica_nodes)
                assert all(len(evicted_pods) <= budget["maxUnavailable"] for budget in app.budgets)
        replay.unready -= {move.pod for move in moves}
    stateful = Counter(move.workload for move in plan.result.moves if move.workload.startswith("StatefulSet/"))
    assert set(stateful.values()) <= {1}


def test_limits_are_never_exceeded():
    limited_plan_count = 0
    for seed in range(3000, 3100):
        (cluster, policy), random = build_random_case(seed), Random(-seed)
        maximums = {"total": 6, "perNode": 3, "perNamespace": 4, "perWave": 3}
        limits = {key: random.randint(0 if key == "total" else 1, maximum) for key, maximum in maximums.items()}
        plan = cluster.plan_pass(policy | {"limits": limits})
        assert len(plan.moved) <= limits["total"], f"seed {seed}"
        for field, key in (("source", "perNode"), ("namespace", "perNamespace"), ("wave", "perWave")):
            counts = Counter(getattr(move, field) for move in plan.result.moves)
            assert max(counts.values(), default=0) <= limits[key], f"seed {seed}"
        limited_plan_count += bool(plan.moved) and "limit" in plan.held.values()
    assert limited_plan_count >= 10


@check_every_plan
def test_a_plan_terminates_and_moves_no_pod_twice(plan):
    assert len(set(plan.moved)) == len(plan.moved)
    assert set(plan.moved) <= Replay(plan.cluster).apps.keys() - plan.held.keys()


def has_unreported_moves(plan):
    """Returns whether a second pass has moves, although `plan` reports no hold that expires with the pass.

    Such holds exist because a StatefulSet moves one pod per pass, and no workload returns to a source node.
    """
    return {"stateful-set", "resting"}.isdisjoint(plan.held.values()) and bool(
        plan.moved and plan.plan_second_pass().moved
    )


@given(seeds)
def test_a_second_pass_of_one_strategy_moves_nothing(seed):
    cluster, policy = build_random_case(seed)
    cluster.apps = [app for app in cluster.apps if None not in app.replica_nodes]  # A plan omits Pending pods' nodes.
    for name, arguments in policy["strategies"].items():
        # A pod is not moved twice in a pass, although a later change of the mean can overload its new node.
        if "useDeviationThresholds" not in arguments:
            assert not has_unreported_moves(cluster.plan_pass(policy | {"strategies": {name: arguments}}))


def test_a_second_pass_of_several_strategies_rarely_has_moves(plans):
    """A pod is not moved again in the same pass, even if a later move frees a better node for it."""
    assert sum(map(has_unreported_moves, plans)) <= 4


def test_strategies_converge_over_repeated_passes(plans):
    # With this seed, RemoveDuplicates overloads nodes until the source is underutilized, and LowNodeUtilization moves
    # the pods back.
    for seed, plan in [*enumerate(plans), (2680, build_random_plan(2680))]:
        # A StatefulSet takes a pass for each pod.
        extra_pass_count = sum(len(app.replica_nodes) for app in plan.cluster.apps if app.kind == "StatefulSet")
        for _ in range(4 + extra_pass_count):
            plan = plan.plan_second_pass() if plan.moved else plan
        assert plan.moved == [], f"seed {seed}"


@given(seeds)
def test_the_order_of_objects_does_not_matter_and_the_snapshot_is_not_changed(seed):
    def serialize_snapshot():
        write_snapshot(snapshot, file := io.BytesIO())
        return file.getvalue()

    cluster, policy = build_random_case(seed)
    cluster.measured = True
    policy["profiles"] = [
        {"name": "m", "strategies": {names.LOW: {"usage": "measured", "targetThresholds": {"memory": 60}}}}
    ]
    manifests = cluster.build_manifests()
    Random(seed).shuffle(manifests)
    snapshot = cluster.build_snapshot(manifests)
    before = serialize_snapshot()
    assert cluster.plan_pass(policy, snapshot).result == cluster.plan_pass(policy).result
    assert serialize_snapshot() == before


def test_the_hash_seed_does_not_matter(plans):
    code = (
        "from tests.support.planner.random_clusters import build_random_plan;"
        "print([build_random_plan(seed).result for seed in range(60)])"
    )
    other_seed = {"PYTHONHASHSEED": "2" if os.environ.get("PYTHONHASHSEED") == "1" else "1"}
    options = {"env": os.environ | other_seed, "cwd": Path(__file__).parents[2], "text": True}
    assert (
        subprocess.check_output([sys.executable, "-c", code], **options) == f"{[plan.result for plan in plans[:60]]}\n"
    )
