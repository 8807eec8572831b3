"""Operators' pods, pods that run to completion, and PodDisruptionBudgets that fail to sync."""

import pytest

from rebalancer.cluster.api.workloads import PodDisruptionBudget
from rebalancer.planner.pass_constraints import PassConstraints
from rebalancer.planner.planner import Planner
from rebalancer.strategies.drain import DrainOptions
from tests.support.objects import App
from tests.support.planner.clusters import BUILT_IN, Cluster, build_nodes, build_policy

DRAIN = {"drain": frozenset(["n1"])}
BUDGET = [{"minAvailable": 1}]


def build_owned_cluster(app, api_version="db.example.com/v1", kind="Cluster"):
    owner = {"apiVersion": api_version, "kind": kind, "name": app.name, "uid": "owner", "controller": True}
    edits = {f"{app.name}-{index}": {"metadata": {"ownerReferences": [owner]}} for index in range(3)}
    return Cluster(build_nodes(3), [app], edits=edits)


def test_a_drain_evicts_an_operators_pod_only_if_a_budget_selects_it():
    plan = build_owned_cluster(App("db", ["n1", "n2"], kind="Pod", budgets=BUDGET)).plan_pass(**DRAIN)
    assert [(move.pod, move.method, move.outage) for move in plan.result.moves] == [("db-0", "evict", False)]
    plan = build_owned_cluster(App("db", ["n1", "n2"], kind="Pod")).plan_pass(**DRAIN)
    assert plan.held == {"db-0": "owner-kind"}
    assert "no PodDisruptionBudget" in plan.details["db-0"]


def test_a_routine_pass_holds_an_operators_pod_despite_its_budget():
    cluster = build_owned_cluster(App("db", ["n1", "n1"], kind="Pod", budgets=BUDGET))
    assert set(cluster.plan_pass(build_policy("RemoveDuplicates")).held.values()) == {"owner-kind"}


def test_a_budget_that_is_deleted_during_the_drain_still_releases_the_pod():
    snapshot = build_owned_cluster(App("db", ["n1", "n2"], kind="Pod", budgets=[{"minAvailable": 2}])).build_snapshot()
    first_planner = Planner(snapshot, BUILT_IN, PassConstraints(**DRAIN))
    snapshot.objects[PodDisruptionBudget] = {}
    planner = Planner(snapshot, BUILT_IN, first_planner.constraints, first_planner.record)
    assert [move.pod.name for move in planner.plan_moves()] == ["db-0"]


@pytest.mark.parametrize(
    ("entry", "is_allowed"),
    [
        ("Cluster", True),
        ("db.example.com", True),
        ("Cluster.db.example.com", True),
        ("db.example.com/Cluster", True),
        ("example.com", False),
        ("Cluster.other.example.com", False),
        ("Backup.db.example.com", False),
    ],
)
def test_owner_kinds_names_a_kind_an_api_group_or_both(entry, is_allowed):
    cluster = build_owned_cluster(App("db", ["n1", "n1"], kind="Pod"))
    assert bool(cluster.plan_pass(build_policy("RemoveDuplicates", pods={"ownerKinds": [entry]})).moved) == is_allowed


@pytest.mark.parametrize("restart_policy", ["Never", "OnFailure"])
@pytest.mark.parametrize("has_owner", [True, False])
def test_wait_for_jobs_covers_every_pod_that_runs_to_completion(restart_policy, has_owner):
    app = App("runner", ["n1"], kind="Pod", pod_spec={"restartPolicy": restart_policy})
    cluster = build_owned_cluster(app, kind="EphemeralRunner") if has_owner else Cluster(build_nodes(2), [app])
    assert "--wait-for-jobs" in cluster.plan_pass(**DRAIN).details["runner-0"]
    plan = cluster.plan_pass(**DRAIN, drain_options=DrainOptions(wait_for_jobs=True))
    assert (plan.moved, plan.held, "default/runner-0" in plan.findings) == ([], {}, True)


def test_wait_for_jobs_does_not_wait_for_a_pod_that_a_deployment_owns_directly():
    app = App("tasks", ["n1", "n2"], kind="Pod", pod_spec={"restartPolicy": "Never"}, budgets=BUDGET)
    cluster = build_owned_cluster(app, "apps/v1", "Deployment")
    assert cluster.plan_pass(**DRAIN, drain_options=DrainOptions(wait_for_jobs=True)).moved == ["tasks-0"]


def test_a_budget_in_sync_failed_blocks_a_surge_and_names_the_error():
    cluster = Cluster(build_nodes(3), [App("web", ["n1", "n2"], budgets=[{"maxUnavailable": 1}])])
    manifests = cluster.build_manifests()
    condition = {"type": "DisruptionAllowed", "reason": "SyncFailed", "message": "found no controllers for pod"}
    manifests[-1]["status"] |= {"disruptionsAllowed": 0, "conditions": [condition]}
    plan = cluster.plan_pass(snapshot=cluster.build_snapshot(manifests), **DRAIN)
    assert plan.held == {"web-0": "budget"}
    assert "SyncFailed" in plan.details["web-0"]
    assert "found no controllers for pod" in plan.details["web-0"]
