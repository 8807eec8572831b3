"""Tests the mover's invariants with real passes over an in-memory cluster. `MOVER_SEEDS=5000` runs more scenarios."""

import dataclasses
import json
import os
from collections import Counter
from random import Random

import pytest

from rebalancer.cluster import detachment
from rebalancer.cluster.well_known import DETACHED, DO_NOT_DISRUPT, PREVIOUS_DELETION_COST
from rebalancer.mover.methods.registry import STATE_MACHINES
from rebalancer.mover.methods.surge import SurgeStateMachine
from rebalancer.mover.rollback import surge_rollback
from rebalancer.mover.rollback.steps import RollbackStep
from rebalancer.moves.move import Method
from rebalancer.planner.pass_constraints import NodeSelection, PassConstraints
from rebalancer.sandbox.objects import build_manifest
from tests.support.mover.invariant_checker import InvariantChecker
from tests.support.mover.memory_api import MemoryApi, build_status_error, run_pass
from tests.support.mover.memory_cluster import Delays, MemoryCluster, get_annotations, get_name, get_node_name
from tests.support.mover.scenarios import OPTIONS, POLICY, Scenario
from tests.support.objects import App
from tests.support.planner.clusters import Cluster, build_nodes

SEEDS = range(int(os.environ.get("MOVER_SEEDS", 80)))


def test_invariants_hold_under_random_faults():
    outcomes = Counter()
    for seed in SEEDS:
        scenario = Scenario(seed)
        assert not scenario.run_passes(), f"seed {seed}"
        outcomes.update((move.method, move.outcome) for result in scenario.results if result for move in result.moves)
    assert outcomes["surge", "landed"] > len(SEEDS) / 2
    assert (
        all(outcomes["surge", outcome] for outcome in ("bounced", "failed", "skipped")) and outcomes["evict", "landed"]
    )


def test_invariants_hold_when_surges_are_retried(monkeypatch):
    def create_machine(move, timeouts):
        return SurgeStateMachine(
            move._replace(placement_plan=dataclasses.replace(move.placement_plan, max_retries=2)), timeouts
        )

    monkeypatch.setitem(STATE_MACHINES, Method.SURGE, create_machine)
    outcomes = Counter()
    for seed in SEEDS[::4]:
        scenario = Scenario(seed)
        scenario.cluster.misplaced_apps.update(scenario.apps)
        scenario.drain = None  # A drain accepts any node that fits.
        assert not scenario.run_passes(), f"seed {seed}"
        moves = (move for result in scenario.results if result for move in result.moves)
        outcomes.update((move.retries, move.outcome) for move in moves)
    assert outcomes[1, "landed"] and outcomes[2, "bounced"] and max(outcomes)[0] == 2


@pytest.mark.parametrize(
    ("owner", "name", "mutation", "violation"),
    [
        (SurgeStateMachine, "needs_rollback", False, "a pod was left detached"),
        (surge_rollback, "list_steps", lambda *_: [RollbackStep.REATTACH], "a ready pod was deleted without eviction"),
        (surge_rollback.Rollback, "_is_protected", lambda *_: False, "a protected pod was evicted"),
    ],
)
def test_checker_detects_mutated_mover(monkeypatch, owner, name, mutation, violation):
    monkeypatch.setattr(owner, name, mutation)
    assert any(violation in message for seed in range(500) for message in Scenario(seed).run_passes())


class DrainHarness:
    """A drain of n1, where all of `web` runs."""

    def __init__(self, replicas, controller_delay=0.02, watch_delay=0):
        app = App("web", ["n1"] * replicas, 100, workload_spec={"strategy": {"rollingUpdate": {"maxSurge": 3}}})
        self.cluster = MemoryCluster(
            Cluster(build_nodes(4), [app]).build_manifests(),
            Delays(controller_delay, 0.05, 0.3, 1, watch_delay, 0),
            Random(0),
        )
        self.checker = InvariantChecker(self.cluster)

    def run_drain(self, condition=lambda: False, callback=None):
        """Runs the drain and returns its `Result`.

        Calls `callback` with the API the first time that `condition` is true.
        """
        api = MemoryApi(self.cluster, self.checker)

        def poll_condition():
            callback(api) if condition() else self.cluster.call_later(0.01, poll_condition)

        poll_condition()
        result = run_pass(api, POLICY, OPTIONS, PassConstraints(), NodeSelection(("n1",)))
        self.cluster.sleep(10)
        return result

    def list_annotated_pods(self, annotation):
        return [get_name(pod) for pod in self.cluster.list_pods() if annotation in get_annotations(pod)]


def test_rollback_removes_replacement_not_yet_in_watch_cache():
    harness = DrainHarness(2, watch_delay=3)
    harness.run_drain(lambda: len(harness.cluster.list_serving_pods("web")) == 3, lambda api: api.stop_event.set())
    assert harness.cluster.list_serving_pods("web") == ["web-0", "web-1"]


def test_rollback_removes_replacement_that_started_during_throttling():
    def interrupt_pass(api):
        def throttle_request(_serve):
            harness.cluster.sleep(2)
            raise build_status_error(429)

        api.stop_event.set()
        api.request_faults[api.request_count + 2] = throttle_request

    harness = DrainHarness(2, controller_delay=0.5)
    harness.run_drain(lambda: harness.list_annotated_pods(DETACHED), interrupt_pass)
    assert len(harness.cluster.created_at) == 1 and harness.cluster.list_serving_pods("web") == ["web-0", "web-1"]


def test_opt_out_not_yet_in_watch_cache_prevents_eviction():
    def protect_pod():
        harness.cluster.patch_object("Pod", "web-0", {"metadata": {"annotations": {DO_NOT_DISRUPT: "true"}}})

    harness = DrainHarness(1, watch_delay=3)
    result = harness.run_drain(
        lambda: len(harness.cluster.list_serving_pods("web")) == 2, lambda _: harness.cluster.call_later(6, protect_pod)
    )
    assert harness.cluster.list_serving_pods("web") == ["web-0"]
    assert DO_NOT_DISRUPT in result.moves[0].detail


def test_unobserved_pod_deletion_does_not_block_drain_of_siblings():
    harness = DrainHarness(5, watch_delay=3)
    result = harness.run_drain(
        lambda: harness.checker.evicted_pods,
        lambda _: harness.cluster.call_later(1, harness.cluster.delete_pod, "web-1"),
    )
    assert not harness.checker.violations and not result.held
    assert "n1" not in map(get_node_name, harness.cluster.list_pods())
    assert [move.outcome for move in result.moves if move.pod == "web-1"] == ["skipped"]


def test_resumed_rollback_keeps_replacement_if_old_pods_node_has_failed():
    harness = DrainHarness(1)
    cluster = harness.cluster
    harness.run_drain(lambda: len(cluster.list_serving_pods("web")) == 2, lambda api: setattr(api, "is_killed", True))
    old_pod, replacement = cluster.list_pods()
    cluster.patch_object(
        "Pod", get_name(replacement), {"metadata": detachment.build_lower_cost_patch(replacement["metadata"])}
    )
    cluster.patch_object("Node", get_node_name(old_pod), {"status": {"conditions": []}})
    # The ReplicaSet reconciles each patch before the next is sent.
    api = MemoryApi(cluster, harness.checker)
    api.request_faults = dict.fromkeys(range(50), lambda serve: (cluster.sleep(0.1), serve())[1])
    run_pass(api, POLICY, OPTIONS, PassConstraints(max_evictions=0))
    assert cluster.list_serving_pods("web") == [get_name(replacement)]
    assert not harness.list_annotated_pods(DETACHED) + harness.list_annotated_pods(PREVIOUS_DELETION_COST)


def test_a_surge_that_the_autoscaler_scales_up_is_finished_and_recorded():
    harness = DrainHarness(1)
    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}
    spec = {"scaleTargetRef": target, "maxReplicas": 5}
    harness.cluster.put_object(build_manifest("autoscaling/v2", "HorizontalPodAutoscaler", "web", "default", spec=spec))
    result = harness.run_drain(
        lambda: harness.list_annotated_pods(DETACHED),
        lambda _: harness.cluster.update_deployment("web", {"replicas": 2}),
    )
    assert [(move.outcome, move.evicted) for move in result.moves] == [("landed", True)]
    assert any("no later move of that workload will surge" in note for note in result.notes)
    history = json.loads(harness.cluster.objects["ConfigMap"]["test-state"]["data"]["history"])
    assert list(history["autoscaled"]) == ["default/Deployment/web"] and not harness.checker.violations
