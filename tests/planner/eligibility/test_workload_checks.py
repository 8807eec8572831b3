"""Waves, PodDisruptionBudgets, ResourceQuotas and limits. Every pod on n1 is a candidate."""

import pytest

from rebalancer.cluster.history import Backoff, History, build_namespace_key
from tests.support.objects import App, Node
from tests.support.planner.clusters import NOW, UNREADY, Cluster, build_policy, format_time_ago
from tests.support.planner.workloads import NO_SURGE, NODES, TAINTS, build_quota, build_web_app, plan_apps


def test_a_small_workload_moves_one_pod_per_wave():
    assert plan_apps(build_web_app(3)).waves == [1, 2, 3]


def test_a_large_workload_moves_one_pod_first_and_then_ten_percent_per_wave():
    assert plan_apps(build_web_app(30), moves=NO_SURGE).waves[:8] == [1, 2, 2, 2, 3, 3, 3, 4]


def test_waves_start_at_five_and_double_up_to_the_limit():
    apps = [App(f"app{index}", ["n1", "n2"]) for index in range(30)]
    assert plan_apps(*apps, limits={"total": 99, "perWave": 12}).waves == [1] * 5 + [2] * 10 + [3] * 12 + [4] * 3


def test_a_stateful_set_moves_one_pod_per_pass():
    plan = plan_apps(build_web_app(3, kind="StatefulSet", budgets=[{"maxUnavailable": 2}]))
    assert (plan.moved, plan.held) == (["web-0"], {"web-1": "stateful-set", "web-2": "stateful-set"})


@pytest.mark.parametrize(
    ("edits", "reason"),
    [
        ({"web": {"spec": {"replicas": 3}}}, "degraded"),
        ({"web-set": {"spec": {"minReadySeconds": 7200}}}, "degraded"),
        ({"web": {"status": {"updatedReplicas": 1}}}, "rolling-out"),
        ({"web": {"metadata": {"generation": 2}}}, "rolling-out"),
        ({"web": {"spec": {"replicas": 1}}}, "rolling-out"),
    ],
)
def test_a_degraded_or_rolling_out_workload_is_held(edits, reason):
    plan = plan_apps(build_web_app(2), edits=edits)
    assert (plan.moved, plan.held) == ([], {"web-0": reason, "web-1": reason})


def test_a_pod_that_is_not_ready_is_evicted_first_since_its_node_may_be_the_cause():
    plan = plan_apps(build_web_app(2), edits={"web-1": {"status": UNREADY}})
    assert [(move.pod, move.method) for move in plan.result.moves] == [("web-1", "evict"), ("web-0", "surge")]


@pytest.mark.parametrize("sibling_node", ["deleted", "down"])
def test_a_pod_on_a_deleted_or_unready_node_is_not_counted_as_available(sibling_node):
    cluster = Cluster([*NODES, Node("down", ready=False)], [App("web", ["n1", sibling_node], 100)])
    assert cluster.plan_pass(build_policy(TAINTS, moves=NO_SURGE)).held == {"web-0": "degraded"}


def test_a_namespace_backs_off_after_a_refused_replacement():
    history = History(backoffs={build_namespace_key("default"): Backoff(NOW - 60, 1, "refused")})
    plan = plan_apps(build_web_app(1), App("api", ["n1"], namespace="other"), history=history)
    assert (plan.moved, plan.held) == (["api-0"], {"web-0": "backing-off"})


def test_a_workload_has_a_cooldown_after_a_move_and_a_backoff_after_a_misplacement():
    key = "default/Deployment/web"
    assert plan_apps(build_web_app(2), history=History({key: NOW - 1700})).held["web-0"] == "resting"
    assert plan_apps(build_web_app(2), history=History({key: NOW - 1900})).held == {}
    assert plan_apps(build_web_app(2), history=History(backoffs={key: Backoff(NOW - 4000, 1, "bounced")})).held == {}
    assert (
        plan_apps(build_web_app(2), history=History(backoffs={key: Backoff(NOW - 4000, 2, "bounced")})).held["web-0"]
        == "backing-off"
    )


@pytest.mark.parametrize("budget", [{"maxUnavailable": 0}, {"minAvailable": 2}, {"minAvailable": "51%"}])
def test_a_pdb_that_allows_no_disruption_holds_its_pods_and_produces_advice(budget):
    plan = plan_apps(build_web_app(2, budgets=[budget]))
    assert plan.held == {"web-0": "budget", "web-1": "budget"}
    assert [item.kind for item in plan.result.advice] == ["frozen-budget"]


def test_a_pdb_recovers_between_waves():
    assert plan_apps(build_web_app(20, budgets=[{"maxUnavailable": 1}]), moves=NO_SURGE).waves == list(range(1, 21))


def test_workloads_that_share_a_pdb_move_sequentially():
    shared_budget = {"maxUnavailable": 1, "selector": {"matchLabels": {"team": "a"}}}
    api_app = App("api", ["n1", "n2"], labels={"team": "a"}, budgets=[shared_budget])
    plan = plan_apps(api_app, App("web", ["n1", "n2"], labels={"team": "a"}), moves=NO_SURGE)
    assert (plan.moved, plan.waves) == (["api-0", "web-0"], [1, 2])


def test_a_full_quota_allows_a_replacement_but_an_exceeded_one_does_not():
    assert plan_apps(build_web_app(2), objects=[build_quota({"pods": "2"}, {"pods": "2"})]).moved == ["web-0", "web-1"]
    assert (
        plan_apps(build_web_app(2), objects=[build_quota({"requests.cpu": "100m"}, {"requests.cpu": "200m"})]).held[
            "web-0"
        ]
        == "quota"
    )


@pytest.mark.parametrize("limits", [{"total": 2}, {"perNode": 2}, {"perNamespace": 2}])
def test_a_limit_ends_the_pass_and_is_named(limits):
    plan = plan_apps(build_web_app(3), limits=limits)
    assert (plan.moved, plan.held, plan.result.ending) == (["web-0", "web-1"], {"web-2": "limit"}, "limit")
    assert f"limits.{next(iter(limits))}" in plan.result.ending_detail


def test_the_command_lines_limit_replaces_the_policys():
    assert len(plan_apps(build_web_app(5), limits={"total": 1}, constraints={"max_evictions": 3}).moved) == 3


def test_a_terminating_replica_is_not_counted_as_serving():
    assert plan_apps(
        build_web_app(2), edits={"web-1": {"metadata": {"deletionTimestamp": format_time_ago(1)}}}
    ).held == {"web-0": "degraded"}
