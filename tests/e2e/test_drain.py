from pathlib import Path

import pytest

from rebalancer.sandbox import wait_until
from rebalancer.sandbox.pods import get_condition_status
from tests.support.e2e.fault_proxy import DRY_RUN_EVICTION, EVICTION, call_after
from tests.support.e2e.pass_harness import N1_PATH
from tests.support.kubelet_faults import Fault
from tests.support.objects import App, Node

THREE_NODES = [Node("n1"), Node("n2"), Node("n3")]
AFTER_MAINTENANCE = Path(__file__).parents[2] / "policies" / "after-maintenance.yaml"
CORDONED = ["cordon of n1: False -> True"]
BLOCKING_APPS = [
    App("big", ["n1", "n2"], cpu=2500),
    App("bare", ["n1"], kind="Pod"),
    App("frozen", ["n1", "n2"], budgets=[{"maxUnavailable": 0}]),
    # A surge satisfies this PDB's minAvailable.
    App("web", ["n1", "n2"], cpu=100, budgets=[{"minAvailable": 2}]),
]


def list_user_object_writes(cluster):
    """Returns the writes other than those to the pass's own Lease and state ConfigMap."""
    return [request for request in cluster.list_writes() if request.resource not in ("leases", "configmaps")]


def get_hold_reasons(report):
    return {hold["workload"]: hold["reason"] for hold in report["held"]}


def test_a_single_replica_with_a_percentage_pdb_is_drained_without_an_outage(cluster):
    apps = [App("solo", ["n1"], cpu=100, budgets=[{"minAvailable": "30%"}]), App("agent", ["n1"], kind="DaemonSet")]
    cluster.populate(THREE_NODES, apps)
    result = cluster.run_command("drain", "n1", "-o", "json")
    assert (result.code, result.json["verdict"]) == (0, "1 move drained n1")
    assert "n1" not in cluster.count_pods_by_node("solo")
    assert cluster.count_pods_by_node()["n1"] == 1
    assert cluster.get_outage_counts() == {}
    assert cluster.list_unreverted_changes() == CORDONED


def test_a_blocked_drain_lists_every_blocker_and_changes_nothing_without_partial(cluster):
    cluster.populate(THREE_NODES[:2], BLOCKING_APPS)
    expected = {"Deployment/big": "no-room", "Pod/bare": "ownerless", "Deployment/frozen": "budget"}
    refused = cluster.run_command("drain", "n1", "-o", "json")
    assert (refused.code, refused.json["ending"], get_hold_reasons(refused.json)) == (1, "blocked", expected)
    assert list_user_object_writes(cluster) == []

    partial = cluster.run_command("drain", "n1", "--partial", "-o", "json")
    assert (partial.code, get_hold_reasons(partial.json)) == (1, expected)
    assert partial.json["verdict"].startswith("The drain of n1 is blocked; 1 pod moved safely")
    assert cluster.count_pods_by_node("web") == {"n2": 2}
    assert cluster.list_unreverted_changes() == CORDONED


def test_two_single_replicas_surge_in_one_wave(cluster):
    cluster.populate(THREE_NODES, [App(name, ["n1"], cpu=100) for name in ("one", "other")])
    cluster.kubelet.faults |= dict.fromkeys(("one", "other"), Fault.NEVER_READY)
    command = cluster.start_command("drain", "n1", "-o", "json")

    def list_unready_pods():
        return [pod for pod in cluster.list_pods() if get_condition_status(pod, "Ready") == "False"]

    wait_until("both replacements to be starting", lambda: len(list_unready_pods()) == 2)
    for pod in list_unready_pods():
        cluster.set_health(pod, None)
    result = cluster.wait_for_command(command)
    assert [(move["wave"], move["outcome"]) for move in result.json["moves"]] == [(1, "landed")] * 2
    assert cluster.get_outage_counts() == {}
    assert cluster.list_unreverted_changes() == CORDONED


def test_statefulset_pods_are_evicted_one_at_a_time(cluster):
    cluster.populate(THREE_NODES, [App("db", ["n1"] * 3, cpu=100, kind="StatefulSet")])
    result = cluster.run_command("drain", "n1", "-o", "json")
    assert result.code == 0
    assert sorted(cluster.list_evictions()) == ["db-0", "db-1", "db-2"]
    assert cluster.get_max_unavailable("db") == 1
    assert "n1" not in cluster.count_pods_by_node()


def test_dry_run_before_the_subcommand_changes_nothing(cluster):
    cluster.populate(THREE_NODES, [App("web", ["n1", "n2"], cpu=100)])
    result = cluster.run_command("--dry-run", "drain", "n1", "-o", "json")
    assert (result.code, result.json["verdict"]) == (0, "1 move drains n1")
    assert list_user_object_writes(cluster) == []


def test_a_pass_moves_pods_to_an_uncordoned_node(cluster):
    cluster.populate(THREE_NODES[:2], [App("web", ["n1", "n2"], cpu=1200), App("api", ["n1", "n2"], cpu=600)])
    assert cluster.run_command("drain", "n1").code == 0
    assert cluster.count_pods_by_node() == {"n2": 4}
    cluster.api.patch("/api/v1/nodes/n1", {"spec": {"unschedulable": False}})
    assert cluster.run_command("--once", policy=AFTER_MAINTENANCE).code == 0
    assert cluster.count_pods_by_node("web") == cluster.count_pods_by_node("api") == {"n1": 1, "n2": 1}
    assert cluster.get_outage_counts() == {}
    assert cluster.list_unreverted_changes() == []


@pytest.mark.parametrize(
    "request_pattern", [DRY_RUN_EVICTION, EVICTION], ids=["before its surge", "before its eviction"]
)
def test_a_concurrently_deleted_pod_does_not_block_a_drain(harness, request_pattern):
    def delete_pod_and_relay(exchange):
        harness.api.delete(exchange.path.removesuffix("/eviction"), {"gracePeriodSeconds": 0})
        exchange.relay_response()

    harness.create_duplicates(3)
    harness.proxy.add_rule(request_pattern, delete_pod_and_relay)
    result = harness.run_command("drain", "n1")
    assert (result.code, result.outcomes, harness.count_web_pods()) == (0, ["skipped", "landed", "landed"], (0, 3))
    assert "was deleted before" in result.json["moves"][0]["detail"]
    assert harness.cluster.list_unreverted_changes() == CORDONED


def test_a_drain_completes_when_its_node_is_deleted(harness):
    harness.populate([App("web", ["n1", "n1", "n2"], cpu=100), App("other", ["n3"], cpu=100)], THREE_NODES)
    harness.proxy.add_rule(EVICTION, call_after(lambda: harness.api.delete(N1_PATH)))
    result = harness.run_command("drain", "n1")
    assert (result.code, result.json["ending"], result.json["held"]) == (0, "complete", [])
    assert {move["from"] for move in result.json["moves"]} == {"n1"}
    harness.assert_no_temporary_changes()


def test_drain_waits_for_a_job_with_wait_for_jobs(cluster):
    cluster.populate([Node("n1"), Node("n2")], [App("job", ["n1"], kind="Job")])
    timed_out_result = cluster.run_command("drain", "n1", "--wait-for-jobs", "--timeout=1s", "-o", "json")
    assert (timed_out_result.code, timed_out_result.json["ending"]) == (1, "timeout")
    command = cluster.start_command("drain", "n1", "--wait-for-jobs")
    wait_until(
        "the drain to watch pods",
        lambda: sum(request.verb == "list" and request.resource == "pods" for request in cluster.list_requests()) > 1,
    )
    cluster.set_status(cluster.list_pods("job")[0], phase="Succeeded")
    assert (cluster.wait_for_command(command).code, cluster.list_evictions()) == (0, [])
