"""Managed clusters refuse changes to taints and writes in kube-system, and KubeVirt intercepts evictions."""

import pytest

from rebalancer.sandbox.api import get_pod_path
from rebalancer.sandbox.objects import build_manifest
from tests.support.e2e.account import create_restricted_kubeconfig
from tests.support.e2e.admission import wait_for_policies
from tests.support.e2e.fault_proxy import ALWAYS, DRY_RUN_EVICTION, EVICTION, TAINT, reject_with_status
from tests.support.objects import App, Node

ADMISSION_VERSION = "admissionregistration.k8s.io/v1"
EVACUATION = reject_with_status(
    429, message='admission webhook "kubevirt.io" denied the request: Eviction triggered evacuation of VMI "default/vm"'
)


def deny_node_updates(api, allowed_expression="false"):
    """Denies updates of nodes unless `allowed_expression` is true, and returns the path of the policy's binding."""
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["nodes"]}
    validation = {"expression": f"request.userInfo.username == 'admin' || {allowed_expression}", "message": "managed"}
    policy_spec = {"matchConstraints": {"resourceRules": [rule]}, "validations": [validation]}
    binding_spec = {"policyName": "nodes", "validationActions": ["Deny"]}
    api.create_object(build_manifest(ADMISSION_VERSION, "ValidatingAdmissionPolicy", "nodes", spec=policy_spec))
    binding = build_manifest(ADMISSION_VERSION, "ValidatingAdmissionPolicyBinding", "nodes", spec=binding_spec)
    binding_path = api.get_object_path(api.create_object(binding))
    wait_for_policies(api)
    return binding_path


def test_refused_steering_is_detected_remembered_and_forgotten_when_it_is_allowed(harness, tmp_path):
    def assert_planned_without_steering(result):
        assert (result.code, result.outcomes, result.hold_reasons) == (0, [], {"missing-right"})
        assert "admission control refuses" in result.json["held"][0]["detail"]
        assert "denied request: managed" in result.notes

    harness.create_duplicates_needing_steering()
    binding_path = deny_node_updates(harness.api)
    assert_planned_without_steering(harness.run_command("--dry-run"))
    assert_planned_without_steering(harness.run_command("--once"))
    assert harness.proxy.count_requests(TAINT) == 0
    # This account may not patch nodes, so its snapshot has the refusal that the live pass stored.
    harness.run_command("snapshot", tmp_path / "snapshot", kubeconfig=create_restricted_kubeconfig(harness.cluster))
    assert_planned_without_steering(harness.run_command("--snapshot", tmp_path / "snapshot"))

    harness.api.delete(binding_path)
    wait_for_policies(harness.api)
    assert harness.run_command("--once").outcomes == ["landed"]
    assert "steeringRefusal" not in harness.read_state("history")


def test_one_protected_node_does_not_disable_steering(harness):
    harness.create_duplicates_needing_steering()
    binding_path = deny_node_updates(harness.api, "object.metadata.name != 'n2'")
    assert [move["steered"] for move in harness.run_command("--dry-run").json["moves"]] == [["n1"]]
    harness.assert_no_temporary_changes()
    harness.api.delete(binding_path)
    wait_for_policies(harness.api)


def test_refused_write_in_kube_system_names_the_flag_that_avoids_it(harness):
    harness.create_duplicates()
    refusal = reject_with_status(403, message='the namespace "kube-system" is managed')
    harness.proxy.add_rule(r"(POST|PUT|PATCH) \S+/kube-system/", refusal, ALWAYS)
    for arguments in (["--once"], ["pause", "--for=1h"]):
        result = harness.run_command(*arguments)
        assert (result.code, "--lease NAMESPACE/rebalancer" in result.stderr) == (1, True)
    assert harness.run_command("--once", "--lease=default/rebalancer").outcomes == ["landed"]


@pytest.fixture
def launcher_pod(cluster):
    """Returns the pod on n1 of a virtual machine that has the evict annotation."""
    cluster.populate([Node("n1"), Node("n2")], [App("vm", ["n1"], cpu=100, kind="Pod")])
    owner = {"apiVersion": "kubevirt.io/v1", "kind": "VirtualMachineInstance", "name": "vm", "uid": "vm"}
    metadata = {
        "ownerReferences": [owner | {"controller": True}],
        "annotations": {"descheduler.alpha.kubernetes.io/evict": "true"},
    }
    return cluster.api.patch(get_pod_path(cluster.list_pods("vm")[0]), {"metadata": metadata})


def test_drain_follows_the_live_migration_of_a_virtual_machine(harness, launcher_pod):
    def start_migration(exchange):
        EVACUATION(exchange)
        metadata = {key: launcher_pod["metadata"][key] for key in ("labels", "ownerReferences")}
        spec = launcher_pod["spec"] | {"nodeName": ""}
        harness.api.create_object(build_manifest("v1", "Pod", "target", "default", metadata=metadata, spec=spec))
        harness.api.patch(f"{get_pod_path(launcher_pod)}/status", {"status": {"phase": "Succeeded"}})

    harness.proxy.add_rule(DRY_RUN_EVICTION, EVACUATION, ALWAYS)
    harness.proxy.add_rule(EVICTION, start_migration)
    harness.start_command("drain", "n1")
    result = harness.cluster.wait_for_command(harness.command, timeout=40)
    assert (result.code, result.outcomes, harness.proxy.count_requests(EVICTION)) == (0, ["landed"], 1)
    assert [(move["landed"], move["outage"]) for move in result.json["moves"]] == [("n2", False)]


def test_virtual_machine_that_would_shut_down_is_not_evicted(harness, launcher_pod):
    result = harness.run_command("drain", "n1")
    assert (result.outcomes, harness.proxy.count_requests(EVICTION)) == (["refused"], 0)
    assert "evictionStrategy" in result.json["held"][0]["detail"]
