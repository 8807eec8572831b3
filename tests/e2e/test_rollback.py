"""In a rollback, a ready pod is removed only through the Eviction API, and no sibling is deleted."""

import signal

import pytest

from rebalancer.cluster.well_known import DETACHED, DO_NOT_DISRUPT
from rebalancer.sandbox import wait_until
from rebalancer.sandbox.api import get_pod_path
from rebalancer.sandbox.pods import is_ready
from tests.support.e2e.fault_proxy import ALWAYS, EVICTION, deny_admission
from tests.support.e2e.pass_harness import LEASE_PATH, LONG_MIN_READY, get_pod_name
from tests.support.kubelet_faults import Fault

RECOVERY_PASS = ["--once", "--max-evictions=0"]


def start_surge(harness):
    """Returns the detached pod and its replacement, once both are ready."""
    harness.prepare_rollback()
    harness.start_command("--once", LONG_MIN_READY)
    harness.wait_for_log("its replacement is available")
    (old_pod,) = (pod for pod in harness.cluster.list_pods("web") if DETACHED in pod["metadata"].get("annotations", {}))
    return old_pod, harness.wait_for_replacement()


def kill_pass(harness):
    harness.command.kill()
    harness.wait_for_command()
    harness.api.delete(LEASE_PATH)


@pytest.mark.parametrize("command", [None, ["cleanup"], RECOVERY_PASS], ids=["SIGTERM", "cleanup", "pass"])
def test_a_ready_replacement_is_evicted_and_an_unready_sibling_stays(harness, command):
    harness.create_duplicates(budgets=[{"minAvailable": 1}])
    old_pod, replacement = start_surge(harness)
    (sibling,) = (
        pod
        for pod in harness.cluster.list_pods("web")
        if get_pod_name(pod) in harness.old_pods - {get_pod_name(old_pod)}
    )
    harness.cluster.set_health(sibling, Fault.NEVER_READY)
    # The ReplicaSet deletes the replacement's successor only while that is Pending, so it must not start on a timer.
    harness.cluster.kubelet.start_seconds = 3600
    if command:
        kill_pass(harness)
        assert harness.run_command(*command).code == 0
    else:
        harness.command.send_signal(signal.SIGTERM)
        assert harness.wait_for_command().code == 143
    harness.assert_rolled_back()
    assert harness.cluster.list_evictions() == [get_pod_name(replacement)]


def test_both_pods_stay_while_evictions_are_refused(harness):
    harness.create_duplicates()
    old_pod, replacement = start_surge(harness)
    denial_rule = harness.proxy.add_rule(EVICTION, deny_admission("keep it"), ALWAYS)
    harness.command.terminate()
    result = harness.wait_for_command().json
    assert result["detached"] == [f"default/{get_pod_name(old_pod)}"] and "keep it" in result["endingDetail"]
    assert harness.get_pod_names() == harness.old_pods | {get_pod_name(replacement)}
    denial_rule.max_hits = 0
    assert harness.run_command("cleanup").code == 0
    harness.assert_rolled_back()


def test_the_old_pod_is_evicted_if_its_replacement_has_opted_out(harness):
    harness.create_duplicates()
    old_pod, replacement = start_surge(harness)
    harness.cluster.set_annotations(get_pod_path(replacement), {DO_NOT_DISRUPT: "true"})
    kill_pass(harness)
    assert harness.run_command("cleanup").code == 0
    assert (
        harness.cluster.list_evictions() == [get_pod_name(old_pod)]
        and get_pod_name(replacement) in harness.get_pod_names()
    )
    harness.assert_no_temporary_changes()


@pytest.mark.parametrize("command", [["cleanup"], RECOVERY_PASS], ids=["cleanup", "pass"])
def test_after_a_rollout_a_detached_pod_is_evicted_only_once_another_is_ready(harness, command):
    def find_updated_pod():
        pods = [pod for pod in harness.cluster.list_pods("web") if get_pod_name(pod) != get_pod_name(old_pod)]
        return len(pods) == 1 and pods[0]["spec"]["containers"][0]["image"].endswith(":2") and pods[0]

    harness.create_overloaded_singleton()
    old_pod, _ = start_surge(harness)
    kill_pass(harness)
    harness.start_rollout()
    updated = wait_until("the rollout", find_updated_pod, 30)
    harness.cluster.set_health(updated, Fault.NEVER_READY)
    refused = harness.run_command(*command)
    assert "the only ready pod" in refused.stdout + refused.stderr
    assert (
        refused.code == 1
        if command == ["cleanup"]
        else refused.json["detached"] == [f"default/{get_pod_name(old_pod)}"]
    )
    assert [get_pod_name(pod) for pod in harness.cluster.list_pods("web") if is_ready(pod)] == [get_pod_name(old_pod)]
    harness.cluster.set_health(updated, None)
    assert harness.run_command(*command).code == 0
    assert (harness.cluster.list_evictions(), harness.get_pod_names()) == (
        [get_pod_name(old_pod)],
        {get_pod_name(updated)},
    )
    harness.assert_no_temporary_changes()
