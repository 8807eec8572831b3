"""A StatefulSet's replacement is created only after its old pod terminates.

Other moves continue, and it is still scheduled on an acceptable node.
"""

import os
from collections import Counter
from random import Random

from rebalancer.cluster.well_known import HOSTNAME
from rebalancer.planner.pass_constraints import NodeSelection, PassConstraints
from rebalancer.policy.schema import Policy
from tests.support.mover.invariant_checker import InvariantChecker
from tests.support.mover.memory_api import MemoryApi, run_pass
from tests.support.mover.memory_cluster import Delays, get_app_name, get_node_name, is_tainted
from tests.support.mover.scenarios import OPTIONS
from tests.support.mover.stateful_cluster import StatefulCluster
from tests.support.objects import App, Node
from tests.support.planner.clusters import (
    NOW,
    Cluster,
    build_anti_affinity_spec,
    build_low_utilization,
    build_node_preference_spec,
    build_nodes,
    build_unmovable_pod,
)

SEEDS = range(int(os.environ.get("MOVER_SEEDS", 80)) // 8)
STOP_SECONDS = 20
DELAYS = Delays(0.02, 0.05, 0.3, 1, 0, 0)
DRAIN = NodeSelection(("n1",))
POLICY = Policy.model_validate(
    {
        "strategies": {"RemoveDuplicates": {}, **build_low_utilization(60, thresholds={"cpu": 40})},
        "pods": {"allow": ["statefulSetWithoutBudget"]},
        "limits": {"total": "unlimited"},
    }
)


def build_cluster(cluster_nodes, apps):
    stop_seconds = {app.name: STOP_SECONDS for app in apps if app.kind == "StatefulSet"}
    return StatefulCluster(Cluster(cluster_nodes, apps).build_manifests(), DELAYS, Random(0), stop_seconds)


def run_successful_pass(cluster, drain=DRAIN):
    """Runs a pass, asserts that every move succeeds and no pod is unschedulable, and returns the `Result`."""
    checker = InvariantChecker(cluster)
    result = run_pass(MemoryApi(cluster, checker), POLICY, OPTIONS._replace(min_ready=1), PassConstraints(), drain)
    assert checker.violations == []
    assert (result.ending, cluster.unschedulable) == ("complete", [])
    assert [move for move in result.moves if move.outcome != "landed"] == []
    assert not any(map(is_tainted, cluster.objects["Node"].values()))
    return result


def build_stateful_app(name, cpu, replica_nodes=("n1", "n2"), **fields):
    return App(name, list(replica_nodes), cpu, kind="StatefulSet", **fields)


def test_other_moves_continue_while_statefulset_pods_terminate():
    apps = [
        build_stateful_app("db", 500),
        build_stateful_app("queue", 400),
        *(App(f"web{index}", ["n1"], 100) for index in range(6)),
    ]
    cluster = build_cluster(build_nodes(4), apps)
    result = run_successful_pass(cluster)
    assert len(cluster.evicted_at) == 8 and max(cluster.evicted_at.values()) < NOW + STOP_SECONDS / 2
    assert all(move.as_predicted for move in result.moves)


def test_later_move_does_not_use_capacity_reserved_for_deferred_replacement():
    # The scheduler would bind `web` to n3, which has the lowest utilization.
    apps = [
        build_stateful_app("db", 2500),
        App("web", ["n1"], 900),
        build_unmovable_pod("n3", 1000),
        build_unmovable_pod("n4", 2000),
    ]
    cluster = build_cluster(build_nodes(4), apps)
    assert {move.pod: move.landed for move in run_successful_pass(cluster).moves} == {"db-0": "n3", "web-0": "n4"}
    assert cluster.evicted_at["web-0"] < NOW + STOP_SECONDS


def test_deferred_replacement_stays_steered_during_other_moves():
    app_with_affinity = build_stateful_app("db", 1000, pod_spec=build_node_preference_spec(HOSTNAME, n1=100))
    apps = [app_with_affinity, build_unmovable_pod("n1", 2000), App("web", ["n2"] * 3, 100)]
    cluster = build_cluster(build_nodes(4), apps)
    moves = run_successful_pass(cluster, drain=None).moves
    assert [move.pod for move in moves if "n1" in move.steered and move.method == "evict"] == ["db-0"]
    assert "n1" not in map(get_node_name, cluster.list_pods("db"))
    assert len(moves) == 3 and max(cluster.evicted_at.values()) < NOW + STOP_SECONDS


def test_deferred_replacement_is_replanned_when_nodes_are_added_or_cordoned():
    def change_nodes():
        cluster.put_object(Node("n0", cpu=600).to_manifest())
        cluster.patch_object("Node", "n4", {"spec": {"unschedulable": True}})

    apps = [
        build_stateful_app("db", 500, pod_spec=build_node_preference_spec(HOSTNAME, n0=100)),
        build_unmovable_pod("n3", 1000),
    ]
    cluster = build_cluster(build_nodes(4), apps)
    cluster.call_later(STOP_SECONDS / 2, change_nodes)
    (move,) = run_successful_pass(cluster).moves
    assert (move.landed, move.steered, move.as_predicted) == ("n3", ["n0"], True)


def test_sigterm_removes_the_taints_of_a_deferred_replacement():
    apps = [
        build_stateful_app("db", 1000, pod_spec=build_node_preference_spec(HOSTNAME, n1=100)),
        build_unmovable_pod("n1", 2000),
    ]
    cluster = build_cluster(build_nodes(4), apps)
    checker = InvariantChecker(cluster)
    api = MemoryApi(cluster, checker)
    cluster.call_later(STOP_SECONDS / 2, api.stop_event.set)
    result = run_pass(api, POLICY, OPTIONS, PassConstraints())
    assert checker.violations == []
    assert (result.ending, [(move.outcome, move.steered) for move in result.moves]) == (
        "interrupted",
        [("unverified", ["n1"])],
    )
    assert not any(map(is_tainted, cluster.objects["Node"].values()))


def test_pod_that_never_terminates_fails_only_its_own_move():
    apps = [build_stateful_app("db", 500), App("web", ["n1"] * 2, 100)]
    cluster = StatefulCluster(Cluster(build_nodes(4), apps).build_manifests(), DELAYS, Random(0), {"db": 10**6})
    checker = InvariantChecker(cluster)
    result = run_pass(MemoryApi(cluster, checker), POLICY, OPTIONS._replace(timeout=120), PassConstraints(), DRAIN)
    assert checker.violations == []
    assert {move.pod: move.outcome for move in result.moves} == {"db-0": "failed", "web-0": "landed", "web-1": "landed"}


def build_unbalanced_cluster(random):
    """Returns a random cluster in which half the apps are StatefulSets, with termination times of 0.2 to 5 seconds."""
    cluster_nodes = build_nodes(random.randint(4, 8))
    load, apps = Counter(dict.fromkeys((node.name for node in cluster_nodes), 0)), []
    while load.total() < 2000 * len(cluster_nodes):
        name, cpu, replica_nodes = f"app{len(apps)}", random.choice([250, 400, 700]), []
        for _ in range(2):
            node = random.choice(["n1", random.choice(cluster_nodes).name])
            replica_nodes.append(node if load[node] + cpu < 3800 else min(load, key=load.get))
            load[replica_nodes[-1]] += cpu
        affinities = [
            {},
            {},
            build_node_preference_spec(HOSTNAME, n1=100),
            build_anti_affinity_spec(name) if len(set(replica_nodes)) == 2 else {},
        ]
        kind = random.choice(["StatefulSet", "Deployment"])
        apps.append(App(name, replica_nodes, cpu, kind=kind, pod_spec=random.choice(affinities)))
    stop_seconds = {app.name: random.choice([0.2, 1, 1, 5]) for app in apps if app.kind == "StatefulSet"}
    delays = Delays(random.choice([0.02, 0.3]), 0.05, 0.3, random.choice([1, 3]), random.choice([0, 0.3]), 0)
    return StatefulCluster(Cluster(cluster_nodes, apps).build_manifests(), delays, random, stop_seconds)


def test_every_move_succeeds_for_any_termination_order():
    stateful_move_count = 0
    for seed in SEEDS:
        print("seed", seed)
        cluster = build_unbalanced_cluster(Random(seed))
        initial_counts = Counter(map(get_app_name, cluster.list_pods()))
        result = run_successful_pass(cluster, DRAIN if seed % 2 else None)
        assert Counter(get_app_name(pod) for pod in cluster.list_pods() if cluster.is_serving(pod)) == initial_counts
        stateful_move_count += sum(move.workload.startswith("StatefulSet") for move in result.moves)
    assert stateful_move_count > len(SEEDS)
