"""The design's invariants when free capacity or evictions are scarce, since different code plans those moves."""

from functools import cache

import pytest

from tests.support.planner import random_clusters as names
from tests.support.planner.random_clusters import build_low_capacity_case, build_random_case
from tests.support.planner.replay import Replay

LOW_CAPACITY_SEEDS, LIMITED_SEEDS = range(30), range(60)


@cache
def plan_low_capacity_case(seed):
    cluster, policy = build_low_capacity_case(seed, is_unconstrained=seed % 3 == 0)
    return cluster.plan_pass(policy)


@cache
def plan_limited_case(seed):
    cluster, policy = build_random_case(seed)
    # These two move pods only in groups, which may exceed the limit.
    policy["strategies"] = {names.DUPLICATES: {}} | policy["strategies"]
    policy["strategies"] = {
        name: arguments
        for name, arguments in policy["strategies"].items()
        if name not in (names.HIGH, names.PENDING_PODS)
    }
    return cluster.plan_pass(policy | {"limits": {"total": 2}})


def test_the_plans_have_moves_to_check():
    assert sum(bool(plan_low_capacity_case(seed).moved) for seed in LOW_CAPACITY_SEEDS) >= len(LOW_CAPACITY_SEEDS) // 2
    assert sum("limit" in plan_limited_case(seed).held.values() for seed in LIMITED_SEEDS) >= 10


@pytest.mark.parametrize("seed", LOW_CAPACITY_SEEDS)
def test_at_low_capacity_each_move_is_feasible_and_reduces_overload_or_frees_capacity(seed):
    plan = plan_low_capacity_case(seed)
    policy, replay = plan.policy, Replay(plan.cluster)
    target, moves = policy["strategies"][names.LOW]["targetThresholds"]["cpu"], plan.result.moves
    for index, (move, app) in enumerate(replay.iter_moves(moves)):
        assert replay.tolerates_node(app, move.to)
        assert replay.selects_node(app, move.to)
        assert replay.satisfies_spread(app, move.to)
        assert not replay.has_anti_affinity_conflict(app, move.to)
        if move.strategy == names.LOW:
            assert max(replay.get_utilization_with_pod(app, move.to).values()) <= target
            was_overloaded = max(replay.get_utilization_with_pod(app, move.source).values()) > target
            assert was_overloaded or any(later.to == move.source and later.wave > move.wave for later in moves[index:])
        if names.DUPLICATES in policy["strategies"]:
            assert replay.list_apps_on_node(move.to).count(app) <= replay.list_apps_on_node(move.source).count(app)
    assert len(set(plan.moved)) == len(moves)
    assert {"stateful-set", "resting"} & set(plan.held.values()) or plan.plan_second_pass().moved == []


@pytest.mark.parametrize("seed", LIMITED_SEEDS)
def test_moves_continue_until_the_limit_and_the_remaining_pods_are_held_by_it(seed):
    plan = plan_limited_case(seed)
    if "limit" in plan.held.values():
        assert len(plan.moved) == 2
    else:
        assert {"stateful-set", "resting"} & set(plan.held.values()) or plan.plan_second_pass().moved == []
