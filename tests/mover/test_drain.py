"""Live drains of an in-memory cluster, with rollouts, locks, slow starters and an unpredictable scheduler."""

from random import Random

import pytest

from rebalancer.cluster.well_known import REPLACEMENT_TIMEOUT
from rebalancer.planner.pass_constraints import NodeSelection, PassConstraints
from rebalancer.strategies.drain import DrainOptions
from tests.support.kubelet_faults import Fault
from tests.support.mover.invariant_checker import InvariantChecker
from tests.support.mover.memory_api import MemoryApi, run_pass
from tests.support.mover.memory_cluster import Delays, MemoryCluster, get_node_name
from tests.support.mover.scenarios import OPTIONS, POLICY
from tests.support.objects import App
from tests.support.planner.clusters import Cluster, build_nodes, format_time_ago

DRAINED_NODES = NodeSelection(("n1",))
STARTUP_PROBE = {"startupProbe": {"periodSeconds": 10, "failureThreshold": 6}}


def build_cluster(*apps, start_seconds=0.3, edits=None, seed=0):
    manifests = Cluster(build_nodes(4), list(apps), edits=edits or {}).build_manifests()
    return MemoryCluster(manifests, Delays(0.02, 0.05, start_seconds, 1, 0, 0), Random(seed))


def run_drain(cluster, timeout=300, nodes=DRAINED_NODES, **options):
    """Returns the `Result` and the invariant violations. With `nodes=None`, it runs a routine pass instead."""
    checker, constraints = InvariantChecker(cluster), PassConstraints(drain_options=DrainOptions(**options))
    pass_options = OPTIONS._replace(timeout=timeout, partial=False)
    return run_pass(MemoryApi(cluster, checker), POLICY, pass_options, constraints, nodes), checker.violations


def is_drained(cluster, result):
    return result.ending == "complete" and "n1" not in map(get_node_name, cluster.objects["Pod"].values())


@pytest.mark.parametrize("rollout_delay", [0, 1, 8, 14])
def test_a_drain_outlasts_a_rollout(rollout_delay):
    app = App("web", ["n1"] * 5, 100, workload_spec={"strategy": {"rollingUpdate": {"maxSurge": 4}}})
    cluster = build_cluster(app, start_seconds=5)
    if rollout_delay:
        cluster.call_later(rollout_delay, cluster.start_rollout, "web")
    else:
        cluster.start_rollout("web")
    result, _ = run_drain(cluster)
    assert is_drained(cluster, result)


def test_a_drain_moves_the_pods_of_a_rollout_that_has_exceeded_its_progress_deadline():
    cluster = build_cluster(App("web", ["n1", "n1"], 100, workload_spec={"progressDeadlineSeconds": 60}))
    cluster.faults["web"] = Fault.IMAGE_PULL
    cluster.start_rollout("web")
    cluster.sleep(5)
    del cluster.faults["web"]  # The old revision's pods still start.
    result, violations = run_drain(cluster)
    assert (is_drained(cluster, result), violations, len(cluster.list_serving_pods("web"))) == (True, [], 2)
    assert [move.method for move in result.moves if move.pod in ("web-0", "web-1")] == ["surge", "surge"]


@pytest.mark.parametrize("is_released", [True, False])
def test_a_drain_moves_the_other_pods_while_it_waits_for_a_pdb(is_released):
    database = App("db", ["n1", "n2"], 100, kind="StatefulSet", budgets=[{"minAvailable": 2}])
    cluster = build_cluster(database, App("web", ["n1"], 100))
    if is_released:
        cluster.call_later(20, cluster.remove_object, "PodDisruptionBudget", "db-0")
    result, violations = run_drain(cluster, timeout=40, wait_for_budgets=True)
    assert ([move.pod for move in result.moves], violations) == (["web-0", "db-0"][: 1 + is_released], [])
    assert is_drained(cluster, result) == is_released
    assert is_released or (result.ending, result.held[0].pod) == ("timeout", "db-0")
    assert is_released or "still waiting for the PodDisruptionBudget default/db-0" in result.ending_detail


@pytest.mark.parametrize(
    ("fault", "allow_downtime", "expected_methods"),
    [
        (Fault.NEVER_READY, True, ["surge", "evict"]),
        (Fault.CRASH_LOOP, True, ["surge", "evict"]),
        (Fault.IMAGE_PULL, True, ["surge"]),
        (Fault.NEVER_READY, False, ["surge"]),
    ],
)
def test_a_replacement_that_may_need_a_lock_is_retried_after_an_eviction(fault, allow_downtime, expected_methods):
    def release_lock_after_eviction():
        if cluster.list_serving_pods("leader"):
            cluster.call_later(0.05, release_lock_after_eviction)
        else:
            del cluster.faults["leader"]

    cluster = build_cluster(App("leader", ["n1"], 100))
    cluster.faults["leader"] = fault
    release_lock_after_eviction()
    result, _ = run_drain(cluster, allow_downtime=allow_downtime)
    assert [move.method for move in result.moves] == expected_methods
    assert is_drained(cluster, result) == ("evict" in expected_methods)
    assert allow_downtime or "--allow-downtime" in result.held[0].detail


@pytest.mark.parametrize("nodes", [DRAINED_NODES, None], ids=["drain", "routine pass"])
@pytest.mark.parametrize(
    ("fields", "last_start_seconds", "expected_outcome"),
    [
        ({}, 0, "failed"),
        ({"container": STARTUP_PROBE}, 0, "landed"),
        ({"container": {"readinessProbe": {"initialDelaySeconds": 60}}}, 0, "landed"),
        ({}, 40, "landed"),
        ({"workload_metadata": {"annotations": {REPLACEMENT_TIMEOUT: "2m"}}}, 0, "landed"),
        ({"container": STARTUP_PROBE, "annotations": {REPLACEMENT_TIMEOUT: "5s"}}, 0, "failed"),
    ],
)
def test_a_slow_starter_gets_its_own_timeout(nodes, fields, last_start_seconds, expected_outcome):
    edit = {"status": {"startTime": format_time_ago(3600 + last_start_seconds)}}
    app = App("jvm", ["n1"] if nodes else ["n1", "n1"], 100, **fields)
    cluster = build_cluster(app, start_seconds=32, edits={"jvm-0": edit, "jvm-1": edit})
    result, _ = run_drain(cluster, nodes=nodes)
    assert [move.outcome for move in result.moves] == [expected_outcome]


@pytest.mark.parametrize("value", ["600", "soon", "0s", ""])
def test_an_invalid_timeout_annotation_holds_the_pod(value):
    result, _ = run_drain(build_cluster(App("jvm", ["n1"], 100, annotations={REPLACEMENT_TIMEOUT: value})))
    assert [(pod.reason, "such as 10m" in pod.detail) for pod in result.held] == [("annotation", True)]


def test_a_drain_keeps_a_replacement_on_any_node_that_fits():
    missed_count = 0
    for seed in range(4):
        cluster = build_cluster(App("web", ["n1", "n1", "n2"], 100), App("big", ["n3"], 3000), seed=seed)
        cluster.misplaced_apps.add("web")
        result, violations = run_drain(cluster)
        assert ([move.outcome for move in result.moves], violations) == (["landed", "landed"], [])
        missed_count += sum(not move.as_predicted for move in result.moves)
    assert missed_count
