"""Tests the sandbox's initial placement and recording, on which the other end-to-end tests depend."""

import json
import os
import signal
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import pytest

from rebalancer.errors import InputError
from rebalancer.sandbox import Api, ApiError, Sandbox, SandboxError, wait_until
from rebalancer.sandbox.api import get_pod_path
from rebalancer.sandbox.binaries import SERVERS
from rebalancer.sandbox.metrics import ROOT_PATH as METRICS
from rebalancer.sandbox.objects import build_manifest, build_taint
from rebalancer.sandbox.pods import get_node_name, is_ready
from tests.support.e2e.admission import wait_for_policies
from tests.support.kubelet_faults import Fault
from tests.support.objects import App, Node

NODES = [Node("n1"), Node("n2")]
DEPLOYMENT_PATH = "/apis/apps/v1/namespaces/default/deployments/web"


def create_client(cluster, token=None):
    return Api(cluster.control_plane.port, cluster.control_plane.cert, token=token or cluster.control_plane.user_token)


def evict_pod(cluster, pod, query=""):
    eviction = build_manifest("policy/v1", "Eviction", pod["metadata"]["name"])
    create_client(cluster).post(f"{get_pod_path(pod)}/eviction{query}", eviction)


def get_age_seconds(timestamp):
    return (datetime.now(UTC) - datetime.fromisoformat(timestamp)).total_seconds()


def test_every_workload_kind_starts_on_its_specified_nodes(cluster):
    kinds = ("Deployment", "ReplicaSet", "ReplicationController", "StatefulSet", "Job")
    apps = [App(kind.lower(), ["n2", "n1", "n2"], kind=kind, budgets=[{"maxUnavailable": 1}]) for kind in kinds]
    ordered = {"podManagementPolicy": "OrderedReady", "minReadySeconds": 60}
    other_apps = [
        App("ordered", ["n2", "n1"], kind="StatefulSet", workload_spec=ordered, namespace="shop"),
        App("agent", ["n1"], kind="DaemonSet"),
        App("bare", ["n1"], kind="Pod"),
        App("huge", [None], cpu=9000),
    ]
    cluster.populate(NODES, apps + other_apps)

    assert [cluster.count_pods_by_node(app.name) for app in apps] == [{"n1": 1, "n2": 2}] * len(kinds)
    assert [get_node_name(pod) for pod in cluster.list_pods("ordered")] == ["n2", "n1"]
    assert cluster.count_pods_by_node("agent") == {"n1": 1, "n2": 1}
    assert cluster.count_pods_by_node("bare") == {"n1": 1}
    assert cluster.count_pods_by_node("huge") == {None: 1}
    assert all(is_ready(pod) for pod in cluster.list_pods() if get_node_name(pod))
    assert cluster.list_requests() == []


def test_initial_pods_are_backdated_and_their_replacements_are_unconstrained(cluster):
    cluster.populate(NODES, [App("web", ["n1", "n1"], cpu=500)])
    old = cluster.list_pods("web")[0]
    evict_pod(cluster, old)
    cluster.wait_until_stable()

    by_node = {get_node_name(pod): pod for pod in cluster.list_pods("web")}
    assert by_node["n2"]["spec"] == {**old["spec"], "nodeName": "n2"}
    assert get_age_seconds(by_node["n1"]["metadata"]["creationTimestamp"]) >= 3600
    assert get_age_seconds(by_node["n1"]["status"]["startTime"]) >= 3600
    assert get_age_seconds(by_node["n2"]["metadata"]["creationTimestamp"]) < 3600
    assert (cluster.get_outage_counts(), cluster.get_max_unavailable("web")) == ({}, 1)


@pytest.mark.parametrize(("scoring", "expected_node"), [("MostAllocated", "n1"), (None, "n2")])
def test_the_scheduler_uses_the_configured_scoring_strategy(cluster, scoring, expected_node):
    apps = [App("load", ["n1"], cpu=2000, memory=8192), App("new", [None], cpu=250, memory=1024)]
    cluster.populate(NODES, apps, scoring=scoring)
    assert cluster.count_pods_by_node("new") == {expected_node: 1}


def test_a_local_volume_pins_the_replacement_and_the_outage_is_recorded(cluster):
    cluster.populate(NODES, [App("db", ["n1"], kind="StatefulSet", local_volumes=True), App("load", ["n1"], cpu=3000)])
    evict_pod(cluster, cluster.list_pods("db")[0])
    cluster.wait_until_stable()

    assert cluster.count_pods_by_node("db") == {"n1": 1}
    assert cluster.get_outage_counts() == {"db": 1}


def test_only_granted_evictions_count_but_every_attempt_except_a_dry_run_is_a_write(cluster):
    cluster.populate(NODES, [App("web", ["n1"] * 3, budgets=[{"maxUnavailable": 1}])])
    cluster.kubelet.faults["web"] = Fault.NEVER_READY
    first, second, _ = cluster.list_pods("web")
    create_client(cluster).get("/api/v1/nodes")
    evict_pod(cluster, second, "?dryRun=All")
    evict_pod(cluster, first)
    with pytest.raises(ApiError, match="disruption budget"):
        evict_pod(cluster, second)
    wait_until("the audit log", lambda: len(cluster.list_requests()) == 4)

    assert cluster.list_evictions() == [first["metadata"]["name"]]
    assert [(write.resource, write.code) for write in cluster.list_writes()] == [
        ("pods/eviction", code) for code in (201, 429)
    ]


def test_faults_affect_only_new_pods_and_an_explicit_status_is_preserved(cluster):
    faults = {"pull": Fault.IMAGE_PULL, "crash": Fault.CRASH_LOOP, "unready": Fault.NEVER_READY}
    cluster.kubelet.faults |= faults
    cluster.populate(
        NODES, [App(name, ["n1"]) for name in faults] + [App("done", ["n1"], kind="Pod"), App("web", ["n1"])]
    )
    assert all(map(is_ready, cluster.list_pods()))
    cluster.set_status(cluster.list_pods("done")[0], phase="Failed")
    cluster.set_restart_count(cluster.list_pods("web")[0], 7)
    for name in faults:
        evict_pod(cluster, cluster.list_pods(name)[0])
    cluster.wait_until_stable()

    status = {name: cluster.list_pods(name)[0]["status"] for name in (*faults, "done", "web")}
    containers = {name: pod_status["containerStatuses"][0] for name, pod_status in status.items()}
    assert containers["pull"]["state"]["waiting"]["reason"] == "ImagePullBackOff"
    assert containers["crash"]["state"]["waiting"]["reason"] == "CrashLoopBackOff"
    assert ("running" in containers["unready"]["state"], containers["unready"]["ready"]) == (True, False)
    assert (status["done"]["phase"], containers["web"]["restartCount"]) == ("Failed", 7)


def test_metrics_report_usage_and_can_be_stale_partial_failing_or_absent(cluster):
    cluster.populate(NODES, [App("web", ["n1", "n1", "n2"], usage=(100, 1))], metrics=True)
    usage = {
        item["metadata"]["name"]: item["usage"]["memory"]
        for item in create_client(cluster).list_items(f"{METRICS}/nodes")
    }
    assert usage == {"n1": "2048Ki", "n2": "1024Ki"}

    cluster.metrics.stale_seconds, cluster.metrics.omitted_nodes = 600, {"n1"}
    (node,), (pod,) = (cluster.api.list_items(f"{METRICS}/{kind}") for kind in ("nodes", "pods"))
    assert (node["metadata"]["name"], pod["containers"][0]["usage"]["cpu"]) == ("n2", "100000000n")
    assert get_age_seconds(node["timestamp"]) >= 600

    cluster.metrics.is_failing = True
    with pytest.raises(ApiError, match="503"):
        cluster.api.get(f"{METRICS}/nodes")
    cluster.metrics.unregister_api()
    with pytest.raises(ApiError, match="404"):
        cluster.api.get(f"{METRICS}/nodes")


def test_unreverted_changes_include_taints_cordons_and_replica_counts(cluster):
    cluster.populate([Node("n1", taints=[build_taint("gpu")]), Node("n2")], [App("web", ["n2"])])
    assert cluster.list_unreverted_changes() == []
    cluster.api.patch("/api/v1/nodes/n2", {"spec": {"taints": [build_taint("steer")], "unschedulable": True}})
    cluster.api.patch(DEPLOYMENT_PATH, {"spec": {"replicas": 2}})

    assert cluster.list_unreverted_changes() == [
        "taints of n2: [] -> ['steer=:NoSchedule']",
        "cordon of n2: False -> True",
        "replicas of default/web: 1 -> 2",
    ]


def test_a_service_account_has_only_its_granted_permissions(cluster):
    cluster.api.create_object(build_manifest("v1", "ServiceAccount", "reader", "ops"))
    reader = create_client(cluster, cluster.control_plane.create_service_account_token("ops", "reader"))
    with pytest.raises(ApiError, match=r"403.*system:serviceaccount:ops:reader"):
        reader.get("/api/v1/pods")


def test_a_quota_blocks_an_extra_pod(cluster):
    quota = build_manifest("v1", "ResourceQuota", "one", "default", spec={"hard": {"pods": "1"}})
    cluster.populate(NODES, [App("web", ["n1"])], [quota])
    cluster.api.patch(DEPLOYMENT_PATH, {"spec": {"replicas": 2}})
    wait_until("the refusal", lambda: "exceeded quota" in json.dumps(cluster.api.get(DEPLOYMENT_PATH)["status"]))
    assert cluster.count_pods_by_node("web") == {"n1": 1}


def test_reset_deletes_all_test_objects_despite_admission_policies_and_finalizers(cluster):
    admission = "admissionregistration.k8s.io/v1"
    resource_rule = {"apiGroups": [""], "apiVersions": ["*"], "operations": ["*"], "resources": ["configmaps"]}
    deny_all_spec = {"matchConstraints": {"resourceRules": [resource_rule]}, "validations": [{"expression": "false"}]}
    state = build_manifest(
        "v1", "ConfigMap", "rebalancer-state", "kube-system", metadata={"finalizers": ["test.io/keep"]}
    )
    objects = [
        state,
        build_manifest("coordination.k8s.io/v1", "Lease", "rebalancer", "kube-system"),
        build_manifest("scheduling.k8s.io/v1", "PriorityClass", "high", value=10),
        build_manifest("rbac.authorization.k8s.io/v1", "ClusterRole", "mine"),
        build_manifest("v1", "Service", "web", "shop", spec={"ports": [{"port": 80}]}),
        build_manifest(admission, "ValidatingAdmissionPolicy", "no", spec=deny_all_spec),
        build_manifest(
            admission,
            "ValidatingAdmissionPolicyBinding",
            "no",
            spec={"policyName": "no", "validationActions": ["Deny"]},
        ),
    ]
    cluster.populate(NODES, [App("web", ["n1"], local_volumes=True)], objects, metrics=True)
    evict_pod(cluster, cluster.list_pods("web")[0])
    wait_for_policies(cluster.api)
    with pytest.raises(ApiError, match="binding 'no' denied"):
        cluster.api.create_object(state)
    cluster.sandbox.reset()

    for document in objects:
        with pytest.raises(ApiError, match="404"):
            cluster.api.get(cluster.api.get_object_path(document))
    for kind in ("nodes", "pods", "persistentvolumes", "persistentvolumeclaims"):
        assert cluster.api.list_items(f"/api/v1/{kind}") == []
    assert (cluster.list_requests(), cluster.get_outage_counts(), cluster.metrics.is_unregistered()) == ([], {}, True)
    assert cluster.api.create_object(state)["metadata"]["uid"]


def test_pods_still_move_after_the_api_server_restarts(cluster):
    cluster.populate(NODES, [App("web", ["n1", "n1"], cpu=500)])
    cluster.control_plane.stop_apiserver()
    with pytest.raises(ApiError):
        cluster.list_pods()
    cluster.control_plane.restart_apiserver()
    evict_pod(cluster, cluster.list_pods("web")[0])
    wait_until("the replacement", lambda: sum(map(is_ready, cluster.list_pods("web"))) == 2)

    assert cluster.count_pods_by_node("web") == {"n1": 1, "n2": 1}
    assert (len(cluster.list_evictions()), cluster.get_outage_counts()) == (1, {})


def write_fake_servers(directory, script):
    for name in SERVERS:
        (directory / name).write_text(f"#!/bin/sh\n{script}\n")
        (directory / name).chmod(0o755)


def is_alive(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True, text=True).stdout.strip()
    return bool(state) and not state.startswith("Z")


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_no_server_or_file_outlives_a_signal(tmp_path, signal_number):
    pid_file = tmp_path / "record"
    write_fake_servers(tmp_path, f'echo "$$ $HOME" > "{pid_file}"; exec /bin/sleep 120')
    script = (
        "import signal; from rebalancer.sandbox import Sandbox\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler); Sandbox().__enter__()"
    )
    with subprocess.Popen(
        [sys.executable, "-c", script], env={**os.environ, "REBALANCER_SANDBOX_BINARIES": str(tmp_path)}
    ) as owner:
        pid, directory = wait_until("the server", lambda: pid_file.exists() and pid_file.read_text().strip()).split(
            " ", 1
        )
        assert is_alive(pid)
        owner.send_signal(signal_number)
    assert wait_until("the clean-up", lambda: not is_alive(pid) and not Path(directory).exists())


def test_a_server_exit_is_reported_with_the_tail_of_its_log(tmp_path, monkeypatch):
    write_fake_servers(tmp_path, "echo disk full; exit 3")
    monkeypatch.setenv("REBALANCER_SANDBOX_BINARIES", str(tmp_path))
    with pytest.raises(SandboxError, match="etcd exited with code 3:\ndisk full"), Sandbox():
        pass


def test_a_directory_without_the_binaries_is_rejected(tmp_path, monkeypatch):
    monkeypatch.setenv("REBALANCER_SANDBOX_BINARIES", str(tmp_path))
    with pytest.raises(InputError, match="no executable etcd, kube-apiserver"), Sandbox():
        pass


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "cryptography", None)
    with pytest.raises(InputError, match="`sandbox` extra"), Sandbox():
        pass
