"""Sends a signal immediately after each request that advances a steered surge or its rollback."""

import signal
from typing import NamedTuple

import pytest

from rebalancer.sandbox import wait_until
from tests.support.e2e.fault_proxy import (
    ALWAYS,
    DETACH,
    EVICTION,
    LOWER_COST,
    POD_READ,
    REATTACH,
    TAINT,
    UNTAINT,
    call_after,
    deny_admission,
    reject_with_status,
)
from tests.support.e2e.pass_harness import LEASE_PATH, LONG_MIN_READY, STATE_PATH
from tests.support.kubelet_faults import Fault


class Step(NamedTuple):
    request: str
    skip_count: int = 0
    """The number of matching requests that precede this step."""
    options: tuple[str, ...] = ()
    is_in_rollback: bool = False


STEPS = {
    "taint recorded": Step(r"POST \S+/configmaps .*taints"),
    "node tainted": Step(TAINT),
    "detach recorded": Step(r"PATCH \S+/configmaps/.*detached"),
    "pod detached": Step(DETACH),
    "taint removed": Step(UNTAINT, options=(LONG_MIN_READY,)),
    "last check": Step(POD_READ, skip_count=1),
    "pod evicted": Step(EVICTION),
    "replacement evicted": Step(EVICTION, is_in_rollback=True),
    "cost lowered": Step(LOWER_COST),
    "pod put back": Step(REATTACH, is_in_rollback=True),
}
parametrize_recovery_command = pytest.mark.parametrize(
    "command", [["cleanup"], ["--once", "--max-evictions=0"]], ids=["cleanup", "pass"]
)


@pytest.fixture(autouse=True)
def slow_pod_startup(harness):
    harness.prepare_rollback()


def signal_after_step(harness, step, signal_number):
    def send_signal():
        if step.request == DETACH:
            # A ReplicaSet that has two ready pods to choose from is the hard case.
            harness.wait_for_replacement()
        harness.command.send_signal(signal_number)
        if signal_number == signal.SIGKILL:
            harness.command.wait()

    harness.create_duplicates_needing_steering()
    if step.is_in_rollback:
        harness.proxy.add_rule(EVICTION, deny_admission("keep it"))
    if step.request == LOWER_COST:
        harness.cluster.kubelet.faults["web"] = Fault.IMAGE_PULL
    harness.proxy.add_rule(step.request, call_after(send_signal), skip_count=step.skip_count)
    return harness.run_command("--once", *step.options)


def kill_after_step(harness, step):
    assert signal_after_step(harness, step, signal.SIGKILL).code == -signal.SIGKILL
    harness.api.delete(LEASE_PATH)  # Avoids waiting for its expiry.


def assert_completed_or_rolled_back(harness, step):
    if step.request == EVICTION and not step.is_in_rollback:
        harness.assert_no_temporary_changes()
        assert (harness.count_web_pods(), len(harness.cluster.list_evictions())) == ((1, 1), 1)
    else:
        harness.assert_rolled_back()
    assert harness.cluster.get_max_unavailable("web") == 0


@pytest.mark.parametrize("step", STEPS.values(), ids=STEPS)
def test_sigterm_leaves_no_temporary_changes(harness, step):
    result = signal_after_step(harness, step, signal.SIGTERM)
    assert (result.code, result.json["ending"]) == (143, "interrupted")
    assert sum(move["evicted"] for move in result.json["moves"]) == len(harness.list_evicted_old_pods())
    assert harness.api.get(LEASE_PATH)["spec"]["holderIdentity"] == ""
    assert_completed_or_rolled_back(harness, step)


@pytest.mark.parametrize("step", STEPS.values(), ids=STEPS)
def test_after_sigkill_the_next_pass_rolls_back_all_changes(harness, step):
    kill_after_step(harness, step)
    result = harness.run_command("--once", "--max-evictions=0")
    assert (result.code, "rolled back" in result.notes) == (0, True)
    assert_completed_or_rolled_back(harness, step)


def test_after_sigkill_a_paused_pass_rolls_back_all_changes(harness):
    kill_after_step(harness, STEPS["pod detached"])
    assert harness.run_command("pause", "--for=1h").code == 0
    result = harness.run_command("--once")
    assert (result.code, result.json["ending"]) == (0, "stood-down")
    harness.assert_rolled_back()


def test_after_sigkill_a_pass_with_an_invalid_policy_rolls_back_all_changes(harness):
    kill_after_step(harness, STEPS["pod detached"])
    result = harness.run_command("--once", policy="strategies: {RemoveDuplicate: {}}")
    assert (result.code, "RemoveDuplicates" in result.stderr, "Reverted" in result.stderr) == (2, True, True)
    harness.assert_rolled_back()


def test_the_next_pass_finds_temporary_changes_without_the_state_configmap(harness):
    kill_after_step(harness, STEPS["pod detached"])
    harness.api.delete(STATE_PATH)
    assert harness.run_command("--once", "--max-evictions=0").code == 0
    harness.assert_rolled_back()


def test_cleanup_finds_temporary_changes_without_the_state_configmap(harness):
    kill_after_step(harness, STEPS["pod detached"])
    harness.api.delete(STATE_PATH)
    assert len(harness.run_command("--dry-run").json["detached"]) == 1
    dry_run_result = harness.run_command("cleanup", "--dry-run")
    assert (
        dry_run_result.code,
        dry_run_result.stdout.count("Would revert"),
        len(harness.cluster.list_unreverted_changes()),
    ) == (0, 2, 2)
    result = harness.run_command("cleanup")
    assert (result.code, "taint on node n1" in result.stdout, "detachment of pod default/web-" in result.stdout) == (
        0,
        True,
        True,
    )
    harness.assert_rolled_back()


@parametrize_recovery_command
def test_a_taint_that_cannot_be_removed_does_not_keep_a_pod_detached(harness, command):
    kill_after_step(harness, STEPS["pod detached"])
    harness.cluster.pauses_between_retries = False
    harness.proxy.add_rule(UNTAINT, reject_with_status(403), ALWAYS)
    result = harness.run_command(*command)
    assert (result.code, "failed to remove the steering taint from node n1" in result.stdout + result.stderr) == (
        1,
        True,
    )
    assert (len(harness.cluster.list_unreverted_changes()), harness.read_state("borrowed")) == (1, {"taints": ["n1"]})


@parametrize_recovery_command
def test_a_detached_pod_that_a_rollout_has_superseded_is_removed(harness, command):
    def list_image_versions():
        return sorted(pod["spec"]["containers"][0]["image"][-1] for pod in harness.cluster.list_pods("web"))

    kill_after_step(harness, STEPS["pod detached"])
    harness.start_rollout()
    wait_until("the rollout", lambda: list_image_versions() == ["1", "2", "2"], 30)
    assert harness.run_command(*command).code == 0
    harness.assert_no_temporary_changes()
    wait_until("the old version to go", lambda: list_image_versions() == ["2", "2"], 30)
