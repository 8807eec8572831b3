"""Steering shares a node's taint list with other writers, and may lack the RBAC permission to patch it."""

from rebalancer.sandbox.api import get_pod_path
from rebalancer.sandbox.objects import build_taint
from tests.support.e2e.account import create_restricted_kubeconfig
from tests.support.e2e.fault_proxy import ALWAYS, TAINT, UNTAINT, call_before, reject_with_status
from tests.support.e2e.pass_harness import N1_PATH, N2_PATH
from tests.support.objects import App, Node


def test_steering_a_node_takes_one_read_and_two_writes(harness):
    harness.create_duplicates_needing_steering()
    result = harness.run_command("--once")
    assert (result.code, result.outcomes) == (0, ["landed"])
    assert [harness.proxy.count_requests(f"{verb} {N1_PATH}") for verb in ("GET", "PATCH")] == [1, 2]


def test_taints_that_another_writer_adds_between_the_read_and_the_write_survive(harness):
    def add_taint(key):
        taints = [*harness.api.get(N1_PATH)["spec"].get("taints", []), build_taint(key, effect="PreferNoSchedule")]
        harness.api.patch(N1_PATH, {"spec": {"taints": taints}})

    harness.create_duplicates_needing_steering()
    harness.proxy.add_rule(TAINT, call_before(lambda: add_taint("first")))
    harness.proxy.add_rule(UNTAINT, call_before(lambda: add_taint("second")))
    result = harness.run_command("--once")
    assert (result.code, result.outcomes, harness.count_web_pods()) == (0, ["landed"], (1, 1))
    assert [node_taint["key"] for node_taint in harness.api.get(N1_PATH)["spec"]["taints"]] == ["first", "second"]


def test_a_taint_that_admission_refuses_holds_the_pod(harness):
    harness.create_duplicates_needing_steering()
    harness.proxy.add_rule(TAINT, reject_with_status(403, message="nodes are frozen"), ALWAYS)
    result = harness.run_command("--once")
    assert (result.code, result.hold_reasons) == (0, {"missing-right"})
    assert "nodes are frozen" in result.json["held"][0]["detail"]
    harness.assert_rolled_back()


def test_a_taint_that_cannot_be_removed_is_reported_and_stays_in_the_state(harness):
    harness.create_duplicates_needing_steering()
    harness.proxy.add_rule(UNTAINT, reject_with_status(403), ALWAYS)
    result = harness.run_command("--once")
    assert (result.code, harness.read_state("borrowed")) == (1, {"taints": ["n1"]})
    assert "failed to remove the steering taint from node n1" in result.json["endingDetail"]


def test_a_move_is_skipped_if_its_destination_is_deleted_during_steering(harness):
    harness.create_duplicates_needing_steering()
    harness.proxy.add_rule(TAINT, call_before(lambda: harness.api.delete(N2_PATH)))
    result = harness.run_command("--once")
    assert (result.code, result.outcomes) == (0, ["skipped"])
    harness.assert_rolled_back()


def test_a_pass_with_minimal_permissions_completes_and_reports_the_missing_ones(harness):
    harness.create_duplicates_needing_steering(other_apps=[App("plain", ["n1", "n1"], cpu=100)])
    result = harness.run_command("--once", kubeconfig=create_restricted_kubeconfig(harness.cluster))
    assert (result.code, result.outcomes, result.hold_reasons) == (0, ["landed"], {"missing-right"})
    assert harness.cluster.count_pods_by_node("plain") == {"n1": 1, "n2": 1}
    assert all(permission in result.notes for permission in ("patch nodes", "patch pods"))


def test_a_linux_pod_is_steered_away_from_the_windows_node_that_the_scheduler_prefers(cluster):
    nodes = [Node("n1"), Node("n2"), Node("windows", labels={"kubernetes.io/os": "windows"})]
    cluster.populate(nodes, [App("web", ["n1"], cpu=100), App("fixed", ["n2"], cpu=2000, kind="Pod")])
    result = cluster.run_command("drain", "n1", "-o", "json")
    assert (result.code, cluster.count_pods_by_node("web")) == (0, {"n2": 1})
    assert [move["steered"] for move in result.json["moves"]] == [["windows"]]

    # The pod has no nodeSelector, so without the steering taint the scheduler selects the empty Windows node.
    cluster.api.delete(get_pod_path(cluster.list_pods("web")[0]))
    cluster.wait_until_stable()
    assert cluster.count_pods_by_node("web") == {"windows": 1}
