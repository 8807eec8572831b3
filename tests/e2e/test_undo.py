"""After any surge failure, the old pod is reattached and the new pod is removed."""

import pytest

from rebalancer.cluster.well_known import DELETION_COST, EVICT
from rebalancer.sandbox import wait_until
from rebalancer.sandbox.api import get_pod_path
from rebalancer.sandbox.objects import build_taint
from tests.support.e2e.fault_proxy import (
    ALWAYS,
    DETACH,
    EVICTION,
    POD_READ,
    POD_WATCH,
    REATTACH,
    Exchange,
    call_before,
    deny_admission,
    reject_with_status,
)
from tests.support.e2e.pass_harness import DEPLOYMENT_PATH, LONG_MIN_READY, N2_PATH, get_pod_name
from tests.support.kubelet_faults import Fault

NODE_FAULTS = {
    "was deleted": lambda api: api.delete(N2_PATH),
    "is not ready": lambda api: api.patch(
        f"{N2_PATH}/status", {"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}
    ),
    "is cordoned": lambda api: api.patch(N2_PATH, {"spec": {"unschedulable": True}}),
    "is departing": lambda api: api.patch(
        N2_PATH, {"spec": {"taints": [build_taint("ToBeDeletedByClusterAutoscaler")]}}
    ),
}


@pytest.fixture(autouse=True)
def slow_pod_startup(harness):
    harness.prepare_rollback()


def assert_move_aborted(result, outcome, expected_reason):
    assert (result.code, result.outcomes) == (0, [outcome])
    assert expected_reason in result.json["moves"][0]["detail"]


def list_deletion_costs(harness):
    return [pod["metadata"].get("annotations", {}).get(DELETION_COST) for pod in harness.cluster.list_pods("web")]


def stall_watch_at_detach(harness):
    """Stops relaying pod watch events once the pass has sent its detach request."""

    def relay_until_detached(exchange):
        response = exchange.fetch_response()
        exchange.start_response(response.status, {})
        while (chunk := response.read1()) and not harness.proxy.count_requests(DETACH):
            exchange.write_chunk(chunk)
        exchange.hang_connection()

    harness.proxy.add_rule(POD_WATCH, relay_until_detached)


@pytest.mark.parametrize("cost", [None, "-1000"], ids=["beside siblings", "with a low cost too"])
def test_rollback_removes_the_new_pod_although_the_replica_set_would_delete_an_old_one(harness, cost):
    harness.create_duplicates(3)
    for pod in harness.cluster.list_pods("web"):
        harness.cluster.set_annotations(get_pod_path(pod), {DELETION_COST: cost})
    harness.proxy.add_rule(EVICTION, deny_admission("keep it"))
    assert_move_aborted(harness.run_command("--once"), "refused", "keep it")
    harness.assert_rolled_back()
    assert list_deletion_costs(harness) == [cost] * 3


def test_rollback_removes_a_new_pod_that_the_watch_has_not_delivered(harness):
    harness.create_duplicates()
    stall_watch_at_detach(harness)
    harness.start_command("--once")
    harness.wait_for_replacement()
    harness.command.terminate()
    assert harness.wait_for_command().outcomes == ["skipped"]
    harness.assert_rolled_back()


@pytest.mark.parametrize("node_fault", NODE_FAULTS)
def test_the_old_pod_is_kept_if_the_destination_becomes_unavailable_before_the_eviction(harness, node_fault):
    def inject_node_fault():
        NODE_FAULTS[node_fault](harness.api)
        harness.cluster.record_baseline()

    harness.create_overloaded_singleton()
    # The first read of a pod is for the detach, and the second begins the check before the eviction.
    harness.proxy.add_rule(POD_READ, call_before(inject_node_fault), skip_count=1)
    result = harness.run_command("--once")
    assert (result.code, len(result.outcomes)) == (0, 1)
    assert f"n2 {node_fault}" in result.json["moves"][0]["detail"]
    harness.assert_rolled_back()


@pytest.mark.parametrize("annotated_kind", ["pod", "Deployment", "namespace"])
def test_the_old_pod_is_kept_if_an_opt_out_annotation_is_added_during_the_move(harness, annotated_kind):
    harness.create_overloaded_singleton(namespace="shop")
    (old_pod,) = harness.cluster.list_pods("web")
    paths = {"pod": get_pod_path(old_pod), "Deployment": DEPLOYMENT_PATH.replace("default", "shop")}
    harness.cluster.kubelet.faults["web"] = Fault.NEVER_READY
    harness.start_command("--once")
    new_pod = harness.wait_for_replacement()
    harness.cluster.set_annotations(paths.get(annotated_kind, "/api/v1/namespaces/shop"), {EVICT: "false"})
    harness.cluster.set_health(new_pod, None)
    result = harness.wait_for_command()
    assert (result.code, result.outcomes, result.hold_reasons - {"ownerless"}) == (0, ["skipped"], {"annotation"})
    harness.assert_rolled_back()


def test_a_replacement_that_crashes_after_becoming_ready_causes_no_eviction(harness):
    harness.create_overloaded_singleton()
    harness.start_command("--once", LONG_MIN_READY)
    harness.wait_for_log("its replacement is available")
    harness.cluster.set_health(harness.wait_for_replacement(), Fault.CRASH_LOOP)
    assert_move_aborted(harness.wait_for_command(), "failed", "can't keep running")
    harness.assert_rolled_back()
    assert "backing-off" in harness.run_command("--once").hold_reasons


def test_a_rollout_during_a_move_reattaches_the_old_pod(harness):
    harness.create_overloaded_singleton()
    harness.start_command("--once", LONG_MIN_READY)
    harness.wait_for_log("its replacement is available")
    harness.cluster.kubelet.faults["web"] = Fault.NEVER_READY
    harness.start_rollout()
    assert_move_aborted(harness.wait_for_command(), "skipped", "began to roll out")
    harness.assert_no_temporary_changes()
    assert (harness.old_pods <= harness.get_pod_names(), harness.list_evicted_old_pods()) == (True, [])


@pytest.mark.parametrize("replicas", [1, 3])
def test_a_replica_count_that_is_changed_during_a_move_is_preserved(harness, replicas):
    harness.create_duplicates()
    harness.start_command("--once", LONG_MIN_READY)
    harness.wait_for_log("its replacement is available")
    # The third pod may be scheduled on n1 too. The pause prevents a second move, which would wait for --min-ready.
    harness.cluster.run_command("pause", "--for=1h")
    harness.scale_deployment(replicas)
    result = harness.wait_for_command()
    assert (result.code, len(result.outcomes)) == (0, 1)
    # After a scale-down, reattaching the old pod may exceed the replica count, so it is evicted.
    assert len(harness.list_evicted_old_pods()) == result.json["moves"][0]["evicted"] <= (replicas == 1)
    assert harness.cluster.list_unreverted_changes() == [f"replicas of default/web: 2 -> {replicas}"]
    wait_until("the count", lambda: len(harness.get_pod_names()) == replicas, 30)


def test_the_deletion_cost_of_a_new_pod_that_survives_a_rollback_is_restored_immediately(harness):
    def scale_up():
        harness.scale_deployment(2)
        wait_until("a third pod", lambda: len(harness.get_pod_names()) == 3)

    harness.create_overloaded_singleton(annotations={DELETION_COST: "7"})
    harness.cluster.kubelet.faults["web"] = Fault.IMAGE_PULL
    harness.proxy.add_rule(REATTACH, call_before(scale_up))
    assert harness.run_command("--once").code == 0
    assert list_deletion_costs(harness) == ["7", "7"] and harness.old_pods < harness.get_pod_names()
    assert harness.cluster.list_unreverted_changes() == ["replicas of default/web: 1 -> 2"]
    assert harness.proxy.count_requests(POD_READ) < 50


def test_deleting_the_old_pod_during_a_move_leaves_its_replacement_running(harness):
    harness.create_overloaded_singleton()
    (old_pod,) = harness.cluster.list_pods("web")
    harness.start_command("--once", LONG_MIN_READY)
    new_pod = harness.wait_for_replacement()
    harness.api.delete(get_pod_path(old_pod))
    assert_move_aborted(harness.wait_for_command(), "skipped", "was deleted before")
    assert harness.get_pod_names() == {get_pod_name(new_pod)}
    harness.assert_no_temporary_changes()


def test_a_failed_reattach_is_reported_and_retried_by_the_next_pass(harness):
    harness.create_overloaded_singleton()
    harness.proxy.add_rule(EVICTION, deny_admission("keep it"))
    denial_rule = harness.proxy.add_rule(REATTACH, reject_with_status(403), ALWAYS)
    result, (old_pod,) = harness.run_command("--once"), harness.old_pods
    assert (result.code, result.json["detached"]) == (1, [f"default/{old_pod}"])
    assert result.json["endingDetail"].count(f"failed to reattach pod default/{old_pod}") == 1
    denial_rule.max_hits = 0
    assert harness.run_command("--once", "--max-evictions=0").code == 0
    harness.assert_rolled_back()


def test_an_unverified_eviction_leaves_both_pods_to_the_next_pass(harness):
    harness.create_overloaded_singleton()
    reset_rule = harness.proxy.add_rule(EVICTION, Exchange.reset_connection, ALWAYS)
    harness.cluster.pauses_between_retries = False
    result = harness.run_command("--once")
    assert (result.code, result.outcomes, harness.count_web_pods()) == (1, ["unverified"], (1, 1))
    assert "stays detached" in result.json["endingDetail"]
    reset_rule.max_hits = 0
    assert harness.run_command("--once", "--max-evictions=0").code == 0
    harness.assert_rolled_back()
