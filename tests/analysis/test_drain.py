"""Drain plans: allowed outages, Jobs, and rolling drains."""

import math

import pytest

from rebalancer.analysis.rolling_drain import get_drain_order, plan_rolling_drain
from rebalancer.cluster.selectors import parse_selector
from rebalancer.cluster.well_known import ALLOW_DOWNTIME
from rebalancer.planner.pass_constraints import NodeSelection, PassConstraints
from rebalancer.planner.planner import Planner
from rebalancer.report.wording.phrases import format_method, sort_by_severity
from rebalancer.report.wording.verdict import format_verdict
from rebalancer.strategies.drain import DrainOptions
from tests.support.objects import App
from tests.support.planner.clusters import BUILT_IN, UNREADY, Cluster, build_nodes, build_policy, format_time_ago

RECREATE = {"workload_spec": {"strategy": {"type": "Recreate"}}}
DOWNTIME_ANNOTATIONS = {ALLOW_DOWNTIME: "true"}


def plan_drain(*apps, policy=BUILT_IN, **options):
    return Cluster(build_nodes(2), list(apps)).plan_pass(
        policy, drain=frozenset(["n1"]), drain_options=DrainOptions(**options)
    )


@pytest.mark.parametrize("policy", [BUILT_IN, build_policy("RemoveDuplicates", moves={"lastReplica": "hold"})])
def test_allowing_downtime_evicts_only_the_last_replicas_that_cannot_surge_and_lists_them_first(policy):
    apps = App("big", ["n1"], 900), App("db", ["n1"], kind="StatefulSet"), App("old", ["n1"], **RECREATE)
    result = plan_drain(*apps, policy=policy, allow_downtime=True).result
    rows = [(move.pod, format_method(move)) for move in sort_by_severity(result.moves)]
    assert rows == [("db-0", "OUTAGE, evict"), ("old-0", "OUTAGE, evict"), ("big-0", "surge")]
    assert format_verdict(result) == "3 moves drain n1; 2 moves are outages"


@pytest.mark.parametrize(
    "fields", [{"annotations": DOWNTIME_ANNOTATIONS}, {"workload_metadata": {"annotations": DOWNTIME_ANNOTATIONS}}]
)
def test_the_downtime_annotation_allows_an_outage_only_in_a_drain(fields):
    app = App("old", ["n1"], 3900, **RECREATE, **fields)
    assert plan_drain(app).moved == ["old-0"]
    assert (
        Cluster(build_nodes(2, cpu=8000), [app, App("more", ["n1"], 3900, kind="Pod")]).plan_pass().held["old-0"]
        == "last-replica"
    )


def test_a_hold_names_the_flag_that_overrides_it():
    data = {"pod_spec": {"volumes": [{"name": "data", "emptyDir": {}}]}}
    plan = plan_drain(
        App("db", ["n1"], kind="StatefulSet"), App("job", ["n1"], kind="Job"), App("cache", ["n1"], **data)
    )
    assert "StatefulSet never runs two" in plan.details["db-0"]
    for pod, flag in (
        ("db-0", "--allow-downtime"),
        ("job-0", "--wait-for-jobs"),
        ("cache-0", "--delete-emptydir-data"),
    ):
        assert flag in plan.details[pod]


def test_a_job_that_is_waited_for_is_neither_moved_nor_a_blocker():
    plan = plan_drain(App("job", ["n1"], kind="Job"), App("web", ["n1"]), wait_for_jobs=True)
    assert (plan.moved, plan.held, "default/job-0" in plan.findings) == (["web-0"], {}, True)


def run_rolling_drain_plan(cluster, selection):
    snapshot, constraints = cluster.build_snapshot(), PassConstraints(drain_options=DrainOptions(allow_downtime=True))
    return plan_rolling_drain(
        snapshot, BUILT_IN, constraints, get_drain_order(snapshot, BUILT_IN, constraints, selection), "", math.inf
    )


def test_a_rolling_drain_causes_one_outage_per_app_if_one_node_needs_no_outage():
    apps = [App(f"old{index}", [f"n{index % 3 + 1}"], 100, **RECREATE) for index in range(9)]
    result = run_rolling_drain_plan(
        Cluster(build_nodes(4), [*apps, App("web", ["n4"], 100)]),
        NodeSelection(selector=parse_selector("kubernetes.io/os")),
    )
    assert (result.ending, result.subjects) == ("complete", ["n4", "n1", "n2", "n3"])
    assert sorted(move.pod for move in result.moves if move.outage) == [f"{app.name}-0" for app in apps]


def test_a_rolling_drain_is_blocked_by_a_node_late_in_its_order():
    result = run_rolling_drain_plan(
        Cluster(build_nodes(3), [App("web", ["n1"]), App("bare", ["n3"], kind="Pod")]),
        NodeSelection(("n1", "n2", "n3")),
    )
    assert (result.ending, [held_pod.pod for held_pod in result.held]) == ("blocked", ["bare-0"])


def test_force_does_not_override_a_budget():
    plan = plan_drain(App("bare", ["n1"], kind="Pod", budgets=[{"minAvailable": 1}]), force=True)
    assert plan.held == {"bare-0": "budget"}


@pytest.mark.parametrize(("skip_wait_seconds", "expected_count"), [(0, 1), (60, 0), (600, 1)])
def test_a_pod_that_has_been_terminating_for_long_is_not_waited_for(skip_wait_seconds, expected_count):
    edits = {"web-0": {"metadata": {"deletionTimestamp": format_time_ago(300)}}}
    snapshot = Cluster(build_nodes(2), [App("web", ["n1"])], edits=edits).build_snapshot()
    constraints = PassConstraints(
        drain=frozenset(["n1"]), drain_options=DrainOptions(skip_wait_seconds=skip_wait_seconds)
    )
    (drain,) = Planner(snapshot, BUILT_IN, constraints).active_strategies
    assert len(drain.list_awaited_pods()) == expected_count


def test_a_degraded_blocker_names_the_unavailable_pod():
    cluster = Cluster(
        build_nodes(3), [App("db", ["n1", "n2"], kind="StatefulSet")], edits={"db-1": {"status": UNREADY}}
    )
    assert "(db-1 is not ready)" in cluster.plan_pass(drain=frozenset(["n1"])).details["db-0"]
