import json

import pytest

from rebalancer.cluster.files.snapshot_file import write_snapshot
from rebalancer.cluster.history import History
from rebalancer.errors import InputError
from rebalancer.sandbox.objects import build_manifest
from rebalancer.sandbox.rehearsal import check_size
from tests.support.objects import App, Node
from tests.support.planner.clusters import (
    NOW,
    Cluster,
    build_low_utilization,
    build_nodes,
    build_policy,
    build_spread_spec,
)

BUDGET = [{"maxUnavailable": 1}]


def build_service_spec(app):
    return {"selector": {"app": app}, "ports": [{"port": 80}]}


def get_move_tuples(report):
    return {(move["pod"], move["from"], move["to"], move["method"]) for move in report["moves"]}


def test_a_rehearsal_matches_its_dry_run_and_sends_no_request_to_the_cluster(cluster, tmp_path):
    revisioned = build_spread_spec(
        "web", "kubernetes.io/hostname", "ScheduleAnyway", matchLabelKeys=["pod-template-hash"]
    )
    apps = [
        App("web", ["n1"] * 2, cpu=100, namespace="shop", pod_spec={"priorityClassName": "high", **revisioned}),
        App("db", ["n1"] * 2, cpu=100, kind="StatefulSet", budgets=BUDGET),
        App("disk", ["n1"] * 2, kind="StatefulSet", budgets=BUDGET, local_volumes=True),
        App("frozen", ["n1"] * 2, budgets=[{"maxUnavailable": 0}]),
        App("young", ["n1"] * 2, age_seconds=0),
        App("hungry", ["n1"], usage=(0, 6000)),
        App("batch", ["n1"], kind="Job", usage=(0, 8500), budgets=BUDGET),
        App("agent", ["n1", "n2"], kind="DaemonSet"),
        App("huge", [None], cpu=9000),
    ]
    extra_objects = [
        build_manifest("scheduling.k8s.io/v1", "PriorityClass", "high", value=10),
        build_manifest("v1", "Service", "db", "default", spec=build_service_spec("db")),
        build_manifest("v1", "Service", "metrics-server", "kube-system", spec=build_service_spec("metrics")),
    ]
    cluster.populate([Node("n1"), Node("n2")], apps, extra_objects, metrics=True)
    file = tmp_path / "cluster.json"
    cluster.run_command("snapshot", file)
    planned = cluster.run_command("--snapshot", file, "-o", "json").json
    request_count = len(cluster.list_requests())

    result = cluster.run_command("rehearse", "--snapshot", file, "-o", "json")
    assert (result.code, result.json["job"]) == (0, "rehearsal")
    assert {move["workload"] for move in planned["moves"]} == {"Deployment/web", "StatefulSet/db", "Deployment/hungry"}
    assert get_move_tuples(result.json) == get_move_tuples(planned)
    assert result.json["verdict"].startswith("In rehearsal, 3 of 3 pods scheduled as predicted")
    assert result.json["findings"][0].startswith("The rehearsal matches the dry run")
    assert sorted(map(str, result.json["held"])) == sorted(map(str, planned["held"]))
    assert result.json["nodes"] == planned["nodes"]
    assert len(cluster.list_requests()) == request_count


def test_kubectls_nodes_and_pods_are_enough_for_a_rehearsal(cluster, tmp_path):
    cluster.populate([Node("n1"), Node("n2")], [App("web", ["n1"] * 2, cpu=100)])
    file = tmp_path / "kubectl.json"
    file.write_text("\n".join(json.dumps(cluster.api.get(f"/api/v1/{kind}")) for kind in ("nodes", "pods")))
    report = cluster.run_command("rehearse", "--snapshot", file, "-o", "json").json
    assert [(move["workload"], move["landed"]) for move in report["moves"]] == [("Deployment/web", "n2")]


def test_a_snapshot_over_the_size_limit_is_rejected():
    with pytest.raises(InputError, match="at most 1,000 nodes"):
        check_size(Cluster(build_nodes(1001), []).build_snapshot())


def test_hold_reasons_from_the_snapshot_apply_in_the_rehearsal(cluster, tmp_path):
    recreated = {"single": {"spec": {"strategy": {"type": "Recreate"}}}}
    apps = [
        App("single", ["n1"], cpu=2400),
        App("capped", ["n1"], cpu=1200, namespace="tight"),
        App("rested", ["n1"] * 2),
        App("legacy", ["n1"] * 2, kind="ReplicationController"),
        App("lax", ["n1"] * 2, kind="ReplicaSet", namespace="strict"),
        App("other", ["n1"] * 2, pod_spec={"schedulerName": "second"}),
    ]
    strict = {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}
    objects = [
        build_manifest("v1", "ResourceQuota", "one", "tight", status={"hard": {"pods": "1"}, "used": {"pods": "1"}}),
        build_manifest("v1", "Namespace", "strict", metadata=strict),
    ]
    original = Cluster(
        build_nodes(2), apps, objects, recreated, history=History(last_moved_at={"default/Deployment/rested": NOW - 60})
    )
    file = tmp_path / "cluster.json"
    with file.open("wb") as stream:
        write_snapshot(original.build_snapshot(), stream)
    policy_document = build_policy(
        {"RemoveDuplicates": {}, **build_low_utilization()}, version=1, scheduler={"names": ["second"]}
    )

    report = cluster.run_command("rehearse", "--snapshot", file, "-o", "json", policy=policy_document).json
    assert {move["pod"]: move["landed"] for move in report["moves"]} == {"legacy-0": "n2", "other-0": "n2"}
    assert {hold["pod"]: hold["reason"] for hold in report["held"]} == {
        "single-0": "last-replica",
        "lax-0": "no-replacement",
        "lax-1": "no-replacement",
        "capped-0": "quota",
        "rested-0": "resting",
        "rested-1": "resting",
    }
