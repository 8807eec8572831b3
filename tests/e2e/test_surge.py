"""Successful surges, and the conditions that prevent one."""

import time

import pytest

from rebalancer.cluster.well_known import ROLLOUT_HASH
from rebalancer.sandbox import wait_until
from rebalancer.sandbox.objects import build_manifest
from rebalancer.sandbox.pods import get_controller_reference
from tests.support.e2e.account import create_restricted_kubeconfig
from tests.support.e2e.cluster import Cluster
from tests.support.e2e.fault_proxy import (
    ALWAYS,
    DETACH,
    DRY_RUN_EVICTION,
    EVICTION,
    call_before,
    deny_admission,
    drop_response,
    reject_with_status,
)
from tests.support.e2e.pass_harness import DEPLOYMENT_PATH, PassHarness
from tests.support.e2e.reusable_sandbox import RestartableControlPlane, ReusableSandbox
from tests.support.objects import App

# Without a surge, only this app can move off the overloaded node.
REPLICATED_APP = App("covered", ["n1", "n1"], cpu=100)


def list_move_methods(result):
    return [(move["workload"], move["method"], move["outcome"]) for move in result.json["moves"]]


def test_a_surge_writes_nothing_to_the_deployment_and_never_lowers_the_ready_count(harness):
    def get_generation_and_managers():
        metadata = harness.api.get(DEPLOYMENT_PATH)["metadata"]
        return metadata["generation"], [entry for entry in metadata["managedFields"] if "subresource" not in entry]

    harness.create_overloaded_singleton(budgets=[{"maxUnavailable": 1}])
    before_pass = get_generation_and_managers()
    result = harness.run_command("--once")
    assert (result.code, list_move_methods(result), harness.count_web_pods()) == (
        0,
        [("Deployment/web", "surge", "landed")],
        (0, 1),
    )
    assert (get_generation_and_managers(), harness.cluster.get_max_unavailable("web")) == (before_pass, 0)
    written = {request.resource for request in harness.cluster.list_writes()}
    assert written == {"pods", "pods/eviction", "events", "leases", "configmaps"}
    harness.assert_no_temporary_changes()


def test_the_old_pod_is_evicted_only_after_min_ready(harness):
    harness.create_overloaded_singleton()
    timestamps = []
    for request in (DETACH, EVICTION):
        harness.proxy.add_rule(request, call_before(lambda: timestamps.append(time.monotonic())))
    assert harness.run_command("--once", "--min-ready=1s").outcomes == ["landed"]
    assert timestamps[1] - timestamps[0] >= 1


def test_a_detach_whose_response_is_lost_is_not_repeated(harness):
    harness.create_overloaded_singleton()
    harness.proxy.add_rule(DETACH, drop_response)
    result = harness.run_command("--once")
    assert (result.code, result.outcomes, harness.proxy.count_requests(DETACH), harness.count_web_pods()) == (
        0,
        ["landed"],
        1,
        (0, 1),
    )


def test_a_pod_whose_eviction_admission_would_refuse_is_never_detached(harness):
    harness.create_overloaded_singleton()
    harness.proxy.add_rule(DRY_RUN_EVICTION, deny_admission("keep it"))
    result = harness.run_command("--once")
    assert (result.code, result.outcomes, harness.proxy.count_requests(DETACH)) == (0, ["refused"], 0)
    assert "keep it" in result.json["moves"][0]["detail"]


def test_a_state_write_failure_fails_the_pass_and_is_not_reported_as_a_denied_detach(harness):
    harness.create_duplicates()
    harness.proxy.add_rule(r"PATCH \S+/configmaps/", reject_with_status(403, message="the record is frozen"), ALWAYS)
    result = harness.run_command("--once")
    assert (result.code, result.json["detached"], harness.proxy.count_requests(DETACH)) == (1, [], 0)
    assert "the record is frozen" in result.json["endingDetail"]
    harness.assert_rolled_back()


def test_an_argo_rollout_s_pod_is_detached_to_the_rollout(harness):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    version = {"name": "v1alpha1", "served": True, "storage": True, "schema": schema, "subresources": {"status": {}}}
    names = {"plural": "rollouts", "kind": "Rollout"}
    definition = {"group": "argoproj.io", "scope": "Namespaced", "names": names, "versions": [version]}
    harness.api.create_object(
        build_manifest("apiextensions.k8s.io/v1", "CustomResourceDefinition", "rollouts.argoproj.io", spec=definition)
    )
    status = {"observedGeneration": "1", "phase": "Healthy", "currentPodHash": "abc", "stableRS": "abc"}
    rollout = build_manifest("argoproj.io/v1alpha1", "Rollout", "shop", "default", spec={"replicas": 1}, status=status)
    uid = wait_until("the kind to be served", lambda: harness.api.create_object(rollout))["metadata"]["uid"]
    owner = {"apiVersion": "argoproj.io/v1alpha1", "kind": "Rollout", "name": "shop", "uid": uid, "controller": True}
    harness.create_overloaded_singleton(
        kind="ReplicaSet",
        labels={ROLLOUT_HASH: "abc"},
        workload_spec={"selector": {"matchLabels": {"app": "web", ROLLOUT_HASH: "abc"}}},
        workload_metadata={"ownerReferences": [owner]},
    )
    controllers = []
    harness.proxy.add_rule(
        EVICTION,
        call_before(lambda: controllers.extend(map(get_controller_reference, harness.cluster.list_pods("web")))),
    )
    result = harness.run_command("--once")
    assert (result.code, list_move_methods(result), harness.count_web_pods()) == (
        0,
        [("Rollout/shop", "surge", "landed")],
        (0, 1),
    )
    assert sorted(controller["kind"] for controller in controllers) == ["ReplicaSet", "Rollout"]
    assert [event["regarding"]["kind"] for event in harness.list_events()] == ["Rollout"]


def assert_falls_back(harness, kubeconfig, expected_reason):
    harness.create_overloaded_singleton(other_apps=[REPLICATED_APP])
    result = harness.run_command("--once", kubeconfig=kubeconfig)
    assert (result.code, set(list_move_methods(result))) == (0, {("Deployment/covered", "evict", "landed")})
    (held,) = (pod for pod in result.json["held"] if pod["workload"] == "Deployment/web")
    assert (held["reason"], expected_reason in held["detail"], expected_reason in result.notes) == (
        "missing-right",
        True,
        True,
    )
    harness.assert_no_temporary_changes()


def test_without_permission_to_patch_pods_a_pass_evicts_first_and_reports_the_reason(harness):
    assert_falls_back(harness, create_restricted_kubeconfig(harness.cluster, "nodes"), "permission to patch pods")


class OwnerEnforcingControlPlane(RestartableControlPlane):
    def start(self):
        self.extra_flags["kube-apiserver"]["enable-admission-plugins"] = "OwnerReferencesPermissionEnforcement"
        super().start()


class OwnerEnforcingSandbox(ReusableSandbox):
    control_plane_class = OwnerEnforcingControlPlane


@pytest.mark.control_plane
def test_with_owner_reference_enforcement_a_pass_evicts_first_and_reports_the_reason(tmp_path):
    with OwnerEnforcingSandbox() as sandbox:
        cluster = Cluster(sandbox, tmp_path)
        kubeconfig = create_restricted_kubeconfig(cluster, "nodes", "pods")
        assert_falls_back(PassHarness(cluster, proxy=None), kubeconfig, "cannot set an ownerRef")
