"""Whole policies: the built-in one, profiles, and converted ones."""

import json
from dataclasses import replace
from random import Random

import pytest

from rebalancer.policy.export import to_yaml
from rebalancer.policy.loading import load_policy
from tests.support.objects import App, Node
from tests.support.planner.clusters import Cluster, build_nodes, build_policy, build_unmovable_pod
from tests.support.planner.random_clusters import build_random_cluster


def build_single_replica_apps(count, cpu, **fields):
    return [App(f"app{index}", ["n1"], cpu, **fields) for index in range(count)]


def test_the_built_in_policy_moves_pods_from_a_node_far_above_the_mean():
    assert Cluster(build_nodes(2), build_single_replica_apps(4, 800)).plan_pass().moves == {
        "app0-0": "n2",
        "app1-0": "n2",
    }


def test_the_built_in_policy_skips_a_node_under_70_percent_and_reports_why():
    plan = Cluster(build_nodes(2), build_single_replica_apps(4, 490)).plan_pass()
    assert plan.moved == []
    assert "no node is over the requested target (cpu 70%" in plan.findings


def test_under_an_autoscaler_the_built_in_policy_resolves_only_overload_and_duplicates():
    karpenter_nodes = build_nodes(2, labels={"karpenter.sh/nodepool": "general"})
    assert Cluster(karpenter_nodes, build_single_replica_apps(4, 800)).plan_pass().moved == []
    assert Cluster(karpenter_nodes, build_single_replica_apps(4, 950)).plan_pass().moved == ["app0-0"]
    assert Cluster(karpenter_nodes, [App("web", ["n1", "n1"], 100)]).plan_pass().moved == ["web-0"]

    cluster = Cluster(build_nodes(2), build_single_replica_apps(4, 800))
    assert cluster.plan_pass(snapshot=replace(cluster.build_snapshot(), has_cluster_autoscaler=True)).moved == []


def test_the_built_in_policy_holds_pods_below_min_age():
    plan = Cluster(build_nodes(2), build_single_replica_apps(4, 800, age_seconds=200)).plan_pass()
    assert (plan.moved, set(plan.held.values())) == ([], {"young"})


@pytest.mark.parametrize(("app_count", "expected_count"), [(15, 10), (70, 14)])
def test_the_built_in_policy_evicts_ten_pods_or_a_tenth_of_them(app_count, expected_count):
    plan = Cluster(
        build_nodes(2, pods=200), [App(f"app{index}", ["n1", "n1"], 10) for index in range(app_count)]
    ).plan_pass()
    assert (len(plan.moved), plan.result.ending) == (expected_count, "limit")


def test_the_built_in_policy_balances_measured_memory_and_recommends_requests():
    apps = [*build_single_replica_apps(6, 10, memory=16, usage=(10, 1500)), build_unmovable_pod("n2", 10, 3000)]
    cluster = Cluster(build_nodes(2, memory=10000), apps, measured=True)
    plan = cluster.plan_pass()
    assert [(move.pod, move.to, move.method) for move in plan.result.moves] == [("app0-0", "n2", "surge")]
    assert "request 1725Mi" in plan.result.advice[0].detail
    assert plan.plan_second_pass().moved == []

    unmeasured = replace(cluster, measured=False).plan_pass()
    assert unmeasured.moved == []
    assert "measured usage is not evaluated" in unmeasured.findings


def test_each_profile_moves_pods_by_its_own_rules():
    scratch = {"volumes": [{"name": "tmp", "emptyDir": {}}]}
    apps = [App(name, ["n1", "n1"], namespace=name, pod_spec=scratch) for name in ("preview", "shop")]
    pod_rules = {"namespaces": {"include": ["preview"]}, "allow": ["localStorage"]}
    profile = {"name": "previews", "strategies": {"RemoveDuplicates": {}}, "pods": pod_rules}
    plan = Cluster([Node("n1"), Node("n2")], apps).plan_pass(build_policy("RemoveDuplicates", profiles=[profile]))
    assert plan.moved == ["preview-0"]
    assert plan.held == {"shop-0": "local-storage", "shop-1": "local-storage"}


def test_a_converted_policy_gives_the_same_plan(tmp_path):
    thresholds = {"thresholds": {"cpu": 30}, "targetThresholds": {"cpu": 50}}
    profile = {
        "name": "all",
        "pluginConfig": [
            {"name": "DefaultEvictor", "args": {"minReplicas": 2}},
            {"name": "LowNodeUtilization", "args": thresholds},
        ],
        "plugins": {"balance": {"enabled": ["LowNodeUtilization", "RemoveDuplicates"]}},
    }
    path = tmp_path / "policy.yaml"
    path.write_text(
        json.dumps({"apiVersion": "descheduler/v1alpha2", "kind": "DeschedulerPolicy", "profiles": [profile]})
    )
    upstream = load_policy(path).policy
    path.write_text(to_yaml(upstream))
    clusters = [build_random_cluster(Random(seed)) for seed in range(20)]
    plans = [cluster.plan_pass(upstream).result for cluster in clusters]
    assert any(plan.moves for plan in plans)
    assert plans == [cluster.plan_pass(load_policy(path).policy).result for cluster in clusters]
