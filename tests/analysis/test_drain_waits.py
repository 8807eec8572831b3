"""Drain plans with rollouts, exhausted PodDisruptionBudgets, and the rebalancer's own pods."""

import pytest

from rebalancer.cluster.well_known import DETACHED, REBALANCER_LABEL, REVISION, TEMPLATE_HASH
from rebalancer.strategies.drain import DrainOptions
from tests.support.objects import App
from tests.support.planner.clusters import UNREADY, Cluster, build_nodes, format_time_ago

WEB = App("web", ["n1", "n1"], 100)
ROLLING_OUT = {"status": {"updatedReplicas": 1}}
STALLED = {"status": {"updatedReplicas": 1, "conditions": [{"type": "Progressing", "status": "False"}]}}
DEPLOYMENT_OWNER = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web", "uid": "web", "controller": True}


def plan_drain(*apps, edits=None, own_pod_name="", **options):
    return Cluster(build_nodes(3), list(apps), edits=edits or {}).plan_pass(
        drain=frozenset(["n1"]), drain_options=DrainOptions(**options), own_pod_name=own_pod_name
    )


def test_an_exhausted_pdb_blocks_the_drain_unless_it_is_waited_for():
    apps = App("db", ["n1", "n2"], 100, kind="StatefulSet", budgets=[{"minAvailable": 2}]), WEB
    assert "--wait-for-budgets" in plan_drain(*apps).details["db-0"]
    plan = plan_drain(*apps, wait_for_budgets=True)
    assert (plan.result.ending, plan.moved) == ("complete", ["web-0", "web-1", "db-0"])
    assert "waits for the PodDisruptionBudget default/db-0" in plan.findings
    assert not plan.result.advice


def test_a_blocker_behind_an_awaited_pdb_is_found_before_the_cordon():
    database = App("db", ["n1", "n2"], kind="StatefulSet", local_volumes=True, budgets=[{"minAvailable": 2}])
    assert plan_drain(database, wait_for_budgets=True).held == {"db-0": "pinned"}


def test_a_rollout_in_progress_is_waited_for():
    plan = plan_drain(WEB, edits={"web": ROLLING_OUT})
    assert (plan.result.ending, len(plan.moved)) == ("complete", 2)
    assert "waits for the rollout of Deployment/web" in plan.findings


@pytest.mark.parametrize(
    ("edit", "remedy"), [(STALLED, "rollout undo"), (ROLLING_OUT | {"spec": {"paused": True}}, "rollout resume")]
)
def test_a_stalled_rollout_is_drained_at_once_and_a_routine_pass_names_its_remedy(edit, remedy):
    plan = plan_drain(WEB, edits={"web": edit})
    assert (len(plan.moved), plan.held, plan.findings) == (2, {}, "")
    detail = Cluster(build_nodes(3), [WEB], edits={"web": edit}).plan_pass().details["web-0"]
    assert remedy in detail and "run again" not in detail


@pytest.mark.parametrize(
    ("strategy", "expected_held"),
    [({"type": "OnDelete"}, {"db-0": "rolling-out"}), ({"rollingUpdate": {"partition": 1}}, {})],
)
def test_a_statefulset_that_does_not_update_by_itself_is_not_waited_for(strategy, expected_held):
    database = App("db", ["n1", "n2"], kind="StatefulSet", labels={REVISION: "old"})
    edits = {
        "db": {"spec": {"updateStrategy": strategy}, "status": {"updateRevision": "new"}},
        "db-1": {"metadata": {"labels": {REVISION: "new"}}},
    }
    plan = plan_drain(database, edits=edits)
    assert (plan.held, plan.findings) == (expected_held, "")
    assert all("delete its outdated pods" in detail for detail in plan.details.values())


@pytest.mark.parametrize("budgets", [[], [{"maxUnavailable": 1}]])
@pytest.mark.parametrize(("age_seconds", "expected_ending"), [(10, "complete"), (3600, "blocked")])
def test_an_unready_sibling_is_waited_for_only_while_it_is_starting(budgets, age_seconds, expected_ending):
    edits = {"db-1": {"metadata": {"creationTimestamp": format_time_ago(age_seconds)}, "status": UNREADY}}
    database = App("db", ["n1", "n2", "n3"], kind="StatefulSet", budgets=budgets)
    assert plan_drain(database, edits=edits).result.ending == expected_ending


def test_a_deployment_that_directly_owns_other_pods_is_not_rolling_out():
    worker = App("worker", ["n2"], kind="Pod", workload_metadata={"ownerReferences": [DEPLOYMENT_OWNER]})
    edits = {"worker-0": {"metadata": {"ownerReferences": [DEPLOYMENT_OWNER]}}}
    plan = plan_drain(WEB, worker, edits=edits)
    assert (len(plan.moved), plan.held, plan.findings) == (2, {}, "")


def test_a_pod_that_a_killed_drain_left_detached_is_no_blocker():
    annotations = {DETACHED: f"web-set/web-set/{TEMPLATE_HASH}=set"}
    edits = {"web-0": {"metadata": {"annotations": annotations, "ownerReferences": [DEPLOYMENT_OWNER]}}}
    result = plan_drain(WEB, edits=edits).result
    assert (result.ending, result.detached) == ("complete", ["default/web-0"])


def test_the_rebalancers_pod_blocks_only_a_drain_that_runs_in_it():
    service = App("rebalancer", ["n1"], labels=dict([REBALANCER_LABEL]))
    assert plan_drain(service).moved == ["rebalancer-0"]
    assert plan_drain(service, own_pod_name="rebalancer-0").held == {"rebalancer-0": "excluded"}
