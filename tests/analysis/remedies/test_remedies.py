"""The policy that a report suggests is loaded again, as a user would load it, and must resolve the node's overload."""

import json
from pathlib import Path

import pytest
import yaml

from rebalancer.analysis.dry_run import plan_dry_run
from rebalancer.analysis.remedies import policy_changes, search
from rebalancer.cluster.history import History
from rebalancer.holds import Setting
from rebalancer.planner.pass_constraints import PassConstraints
from rebalancer.policy.export import to_yaml
from rebalancer.policy.loading import load_policy
from rebalancer.policy.schema import Policy
from rebalancer.report.render import render_report
from rebalancer.report.schema.result import HeldReport
from tests.support.objects import App
from tests.support.planner.clusters import (
    NOW,
    Cluster,
    build_low_utilization,
    build_nodes,
    build_policy,
    build_unmovable_pod,
    merge_patch,
)

DATA = {
    "pod_spec": {"volumes": [{"name": "data", "emptyDir": {}}]},
    "container": {"volumeMounts": [{"name": "data", "mountPath": "/data"}]},
}
ADD_DATA_VOLUME = "Add {{namespace: default, workload: Deployment/{}, volume: data}} to pods.scratchVolumes"


def build_overloaded_cluster(*apps, **fields):
    return Cluster(build_nodes(3), [build_unmovable_pod("n1", 1800), *apps], **fields)


def build_web_app(name="web", cpu=1500, **fields):
    return App(name, ["n1"], cpu, **fields)


def plan_with_remedies(cluster, path=None):
    snapshot, loaded = cluster.build_snapshot(), load_policy(path)
    result = plan_dry_run(snapshot, loaded.policy, PassConstraints(), loaded.origin)
    if any(node.hot_after for node in result.nodes):
        search.add_remedies(result, snapshot, loaded, PassConstraints())
    return result


def list_changes(result):
    return [[entry.change for entry in remedy.changes] for remedy in result.remedies]


def resolves_overload(cluster, text, directory):
    (directory / "pasted.yaml").write_text(text)
    return not any(node.hot_after for node in plan_with_remedies(cluster, directory / "pasted.yaml").nodes)


@pytest.mark.parametrize(
    ("cluster", "expected"),
    [
        (build_overloaded_cluster(build_web_app(age_seconds=10)), ["Set pods.minAge to 0s"]),
        (
            build_overloaded_cluster(build_web_app(), history=History({"default/Deployment/web": NOW - 60})),
            ["Set moves.rest to 0s"],
        ),
        (build_overloaded_cluster(build_web_app(**DATA)), [ADD_DATA_VOLUME.format("web")]),
        (
            build_overloaded_cluster(build_web_app(pod_spec={"priority": 2_000_000_000})),
            ["Add systemCritical to pods.allow"],
        ),
        (build_overloaded_cluster(build_web_app(pod_spec={"schedulerName": "twin"})), ["Add twin to scheduler.names"]),
        (
            build_overloaded_cluster(build_web_app(kind="StatefulSet", age_seconds=10)),
            ["Set pods.minAge to 0s", "Add statefulSetWithoutBudget to pods.allow", "Set moves.lastReplica to evict"],
        ),
    ],
)
def test_the_policy_at_the_end_of_the_table_loads_and_resolves_the_overload(cluster, expected, tmp_path):
    result = plan_with_remedies(cluster)
    assert (list_changes(result), result.remedies[0].cools) == ([expected], ["n1"])
    pasted = render_report(result, "wide").rpartition("pass it to --policy:\n")[2]
    assert pasted.lstrip().startswith("extends: default\n")
    assert resolves_overload(cluster, pasted, tmp_path)


def test_remedies_without_data_loss_come_first_and_are_minimal():
    critical = build_web_app("dns", age_seconds=10, pod_spec={"priority": 2_000_000_000}, cpu=900)
    result = plan_with_remedies(
        Cluster(
            build_nodes(3),
            [
                build_unmovable_pod("n1", 1200),
                build_web_app("db", 900, **DATA),
                critical,
                build_web_app("job", 10, kind="Job"),
            ],
        )
    )
    assert list_changes(result) == [
        ["Set pods.minAge to 0s", "Add systemCritical to pods.allow"],
        [ADD_DATA_VOLUME.format("db")],
    ]
    assert result.remedies[1].changes[0].workloads == ["Deployment/db"]


def test_a_remedy_does_not_release_another_workloads_volume_of_the_same_name(tmp_path):
    (tmp_path / "pasted.yaml").write_text(
        plan_with_remedies(build_overloaded_cluster(build_web_app(**DATA))).remedies[0].policy
    )
    result = plan_with_remedies(build_overloaded_cluster(build_web_app("registry", **DATA)), tmp_path / "pasted.yaml")
    assert (result.moves, list_changes(result)) == ([], [[ADD_DATA_VOLUME.format("registry")]])
    assert len(yaml.safe_load(result.remedies[0].policy)["pods"]["scratchVolumes"]) == 2


def test_no_remedy_releases_every_pods_storage_for_one_host_path():
    host_path = {"pod_spec": {"volumes": [{"name": "data", "hostPath": {"path": "/srv"}}]}}
    result = plan_with_remedies(build_overloaded_cluster(build_web_app(**DATA | host_path)))
    assert ("local-storage" in {pod.reason for pod in result.held}, result.remedies) == (True, [])


def test_a_preset_is_extended_by_its_own_name(tmp_path):
    cluster = build_overloaded_cluster(build_web_app(cpu=2000))
    remedy = plan_with_remedies(cluster, Path("conservative")).remedies[0]
    assert remedy.policy.startswith("extends: conservative\n")
    assert resolves_overload(cluster, remedy.policy, tmp_path)


UPSTREAM = {
    "apiVersion": "descheduler/v1alpha2",
    "kind": "DeschedulerPolicy",
    "maxNoOfPodsToEvictPerNode": 0,
    "profiles": [
        {
            "name": "only",
            "pluginConfig": [
                {"name": "DefaultEvictor", "args": {"minReplicas": 2}},
                {"name": "LowNodeUtilization", "args": {"thresholds": {"cpu": 20}, "targetThresholds": {"cpu": 50}}},
            ],
            "plugins": {"balance": {"enabled": ["LowNodeUtilization"]}},
        }
    ],
}


@pytest.mark.parametrize(
    "policy",
    [
        build_policy(build_low_utilization(50), limits={"total": 0}),
        build_policy(build_low_utilization(50, evictionLimits={"node": 0})),
        build_policy(build_low_utilization(50, thresholds={"cpu": 1}, numberOfNodes=2)),
        build_policy(
            build_low_utilization(50), pods={"namespaces": {"exclude": ["default", "other"]}, "priorityBelow": -5}
        ),
        {"profiles": [{"name": "own", "strategies": build_low_utilization(50), "pods": {"minReplicas": 3}}]},
        UPSTREAM,
    ],
)
def test_the_suggested_keys_resolve_the_overload_when_merged_into_the_policy_file(policy, tmp_path):
    cluster, path = (
        build_overloaded_cluster(build_web_app(), build_unmovable_pod("n2", 200), build_unmovable_pod("n3", 200)),
        tmp_path / "policy.yaml",
    )
    path.write_text(json.dumps(policy))
    remedy = plan_with_remedies(cluster, path).remedies[0]
    keys = yaml.safe_load(remedy.policy)
    assert ("extends" in keys, "convert" in remedy.use) == (False, policy is UPSTREAM)
    base = yaml.safe_load(to_yaml(load_policy(path).policy)) if policy is UPSTREAM else policy
    assert resolves_overload(cluster, json.dumps(merge_patch(base, keys)), tmp_path)


def test_the_report_has_a_note_if_no_remedy_exists():
    result = plan_with_remedies(
        Cluster(build_nodes(2), [build_unmovable_pod("n1", 3000), build_web_app(cpu=100, age_seconds=10)])
    )
    assert not result.remedies
    assert result.notes[-1].startswith("No policy change, other than a higher target, was found to bring n1 under")


def test_a_cluster_too_large_to_replan_gets_a_safe_remedy_marked_as_unverified(monkeypatch):
    monkeypatch.setattr(search, "_MAX_COST", 0)
    result = plan_with_remedies(
        build_overloaded_cluster(build_web_app(cpu=700, age_seconds=10), build_web_app("db", 700, **DATA))
    )
    assert (list_changes(result), result.remedies[0].tried) == ([["Set pods.minAge to 0s"]], False)
    assert "Not verified" in render_report(result, "wide")


def test_a_setting_name_in_an_annotation_value_is_not_parsed_as_a_remedy(monkeypatch):
    monkeypatch.setattr(search, "_MAX_COST", 0)
    result = plan_with_remedies(
        build_overloaded_cluster(build_web_app(annotations={"karpenter.sh/do-not-disrupt": "see pods.minAge"}))
    )
    assert [held_pod.settings for held_pod in result.held if "pods.minAge" in held_pod.detail] == [()]
    assert "Set pods.minAge to 0s" not in render_report(result, "wide")


@pytest.mark.parametrize("setting", Setting)
def test_each_setting_that_a_hold_can_name_has_a_change_that_makes_a_valid_policy(setting):
    pods = build_overloaded_cluster(build_web_app(kind="Job", **DATA)).build_snapshot().pods.values()
    pod = next(pod for pod in pods if pod.name.startswith("web"))
    policy = {"version": 1, "strategies": build_low_utilization(), "pods": {"namespaces": {"exclude": [pod.namespace]}}}
    held = HeldReport(pod.namespace, pod.name, "Job/web", pod.node, "", "", "", (setting,))
    (change,) = policy_changes.iter_changes_for_hold(held, pod, Policy.model_validate(policy))
    assert change.key.startswith(setting.partition("=")[0])
    assert Policy.model_validate(policy_changes.apply_changes(policy, [change]))
