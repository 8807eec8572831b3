"""No outage occurs unless downtime is allowed, on random clusters with full nodes and constrained single replicas."""

from collections import Counter
from itertools import groupby
from random import Random

import pytest

from tests.support.planner import random_clusters as names
from tests.support.planner.random_clusters import build_crowded_cluster
from tests.support.planner.replay import Replay

SEED_COUNT = 60
LOW_TARGET = {"targetThresholds": {"cpu": 70}, "pools": "none"}
PASSES = {
    "relief": ({names.LOW: LOW_TARGET, names.DUPLICATES: {}}, {}),
    "placement rules": ({names.TAINTS: {}, names.SPREAD: {}, names.ANTI_AFFINITY: {}}, {}),
    "PodLifeTime": ({"PodLifeTime": {"maxPodLifeTimeSeconds": 60}}, {}),
    "drain": ({names.DUPLICATES: {}}, {"drain": frozenset(["n0"])}),
}


def list_outages(plan):
    """Returns the moves that evict a pod first while no other pod of its app is ready."""
    replay, outages = Replay(plan.cluster), []
    for _, wave in groupby(plan.result.moves, lambda move: move.wave):
        moves, unavailable_pods = list(wave), set(replay.unready)
        for move in moves:
            if move.method != "surge" and move.pod not in unavailable_pods:
                unavailable_pods.add(move.pod)
                if {pod for pod, app in replay.apps.items() if app is replay.apps[move.pod]} <= unavailable_pods:
                    outages.append(move)
        replay.unready -= {move.pod for move in moves}
    return outages


def generate_plans(pass_name, **settings):
    strategies, constraints = PASSES[pass_name]
    policy = {"strategies": strategies, "limits": {"total": "unlimited"}, **settings}
    for seed in range(SEED_COUNT):
        yield seed, build_crowded_cluster(Random(seed)).plan_pass(policy, **constraints)


@pytest.mark.parametrize("pass_name", PASSES)
def test_no_app_loses_its_last_ready_pod_unless_downtime_is_allowed(pass_name):
    method_counts, fallback_count = Counter(), 0
    for seed, plan in generate_plans(pass_name):
        assert list_outages(plan) == [], f"seed {seed}"
        assert not any(move.outage for move in plan.result.moves), f"seed {seed}"
        method_counts.update(move.method for move in plan.result.moves)
        fallback_count += sum("no destination while it runs" in detail for detail in plan.details.values())
    assert min(method_counts["surge"], method_counts["evict"]) >= 5
    assert fallback_count > 0, "no last replica was tested whose surge has no destination"


@pytest.mark.parametrize("pass_name", PASSES)
def test_with_downtime_allowed_exactly_the_outages_are_reported_as_outages(pass_name):
    outage_count = 0
    for seed, plan in generate_plans(pass_name, moves={"lastReplica": "evict"}):
        outages = list_outages(plan)
        assert outages == [move for move in plan.result.moves if move.outage], f"seed {seed}"
        assert all(len(Replay(plan.cluster).apps[move.pod].replica_nodes) == 1 for move in outages), f"seed {seed}"
        outage_count += len(outages)
    assert outage_count >= 5
