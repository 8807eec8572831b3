"""Whole live passes: what they evict, what they report, and how they end."""

import threading
import time

import pytest

from rebalancer.sandbox import wait_until
from rebalancer.sandbox.objects import build_manifest
from tests.support.e2e.fault_proxy import ALWAYS, DETACH, EVICTION, Exchange, call_before, reject_with_status
from tests.support.e2e.pass_harness import N1_PATH, N2_PATH
from tests.support.kubelet_faults import Fault
from tests.support.objects import App, Node

EVENT = r"POST \S+/events"
PDB_REJECTION = reject_with_status(429, details={"causes": [{"reason": "DisruptionBudget"}]})
parametrize_surge = pytest.mark.parametrize("surge", [True, False], ids=["surge", "evict"])


def build_two_replica_apps(count, **fields):
    return [App(f"app{number}", ["n1", "n1"], cpu=100, **fields) for number in range(count)]


def test_the_first_wave_matches_the_dry_run_and_a_second_pass_moves_nothing(cluster):
    budget = [{"maxUnavailable": 1}]
    apps = [App(f"web{index}", ["n1", "n2", "n3"], 200 + 100 * (index % 3), 512, budgets=budget) for index in range(11)]
    cluster.populate([Node(f"n{index}") for index in range(1, 6)], apps)
    arguments = {"thresholds": {"cpu": 30, "memory": 30}, "targetThresholds": {"cpu": 60, "memory": 60}}
    policy = {
        "strategies": {"LowNodeUtilization": arguments, "RemoveDuplicates": {}},
        "pods": {"minAge": 0},
        "moves": {"rest": 0},
    }

    dry_run_result = cluster.run_command("--dry-run", "-o", "json", policy=policy)
    assert (dry_run_result.code, cluster.list_writes()) == (0, [])
    cluster.control_plane.audit.skip_existing_entries()
    live = cluster.run_command("--once", "-o", "json", policy=policy)
    moves, requests = live.json["moves"], cluster.list_requests()
    assert (live.code, set(live.outcomes)) == (0, {"landed"})
    # Later moves depend on which replacement is ready first.
    first_wave = [move["pod"] for move in dry_run_result.json["moves"] if move["wave"] == 1]
    assert len(first_wave) > 1
    assert [move["pod"] for move in moves[: len(first_wave)]] == first_wave
    assert sorted(cluster.list_evictions()) == sorted(move["pod"] for move in moves)
    assert max(move["wave"] for move in moves) > 1
    assert not any(node["hotAfter"] for node in live.json["nodes"])
    assert ([cluster.get_max_unavailable(app.name) for app in apps], cluster.list_unreverted_changes()) == (
        [0] * len(apps),
        [],
    )

    lists = [request.uri.partition("?")[0] for request in requests if request.verb == "list"]
    assert len(lists) == len(set(lists))
    other_requests = [
        request for request in requests if request.verb not in ("list", "watch") and request.resource != "leases"
    ]
    # A surge takes nine requests, and each wave two more.
    assert len(other_requests) <= 15 + sum(11 + 6 * len(move["steered"]) for move in moves)

    second_result = cluster.run_command("--once", "-o", "json", policy=policy)
    assert (second_result.code, second_result.json["moves"], len(cluster.list_evictions())) == (0, [], len(moves))


@parametrize_surge
def test_a_recovering_pdb_allows_several_moves_of_one_workload_in_a_pass(harness, surge):
    harness.create_duplicates(6, budgets=[{"maxUnavailable": 1}])
    harness.policy["moves"] = {"surge": surge}
    result = harness.run_command("--once")
    assert (result.code, result.outcomes, harness.count_web_pods()) == (0, ["landed"] * 3, (3, 3))
    assert harness.cluster.get_max_unavailable("web") == (0 if surge else 1)
    events = harness.list_events()
    assert [(event["regarding"]["kind"], event["reason"]) for event in events] == [("Deployment", "Rebalanced")] * 3
    assert all(any(pod in event["note"] for event in events) for pod in harness.cluster.list_evictions())


def test_an_eviction_that_a_pdb_rejects_once_is_retried_even_after_a_500(harness):
    harness.create_duplicates()
    harness.disable_surge()
    harness.proxy.add_rule(EVICTION, reject_with_status(500))
    harness.proxy.add_rule(EVICTION, PDB_REJECTION)
    result = harness.run_command("--once")
    assert (result.code, result.outcomes, harness.count_web_pods()) == (0, ["refused", "landed"], (1, 1))


def test_a_persistent_pdb_rejection_is_a_hold_and_not_an_error(harness):
    harness.create_duplicates()
    harness.disable_surge()
    harness.proxy.add_rule(EVICTION, PDB_REJECTION, ALWAYS)
    result = harness.run_command("--once")
    assert (result.code, result.outcomes, result.hold_reasons) == (0, ["refused"] * 3, {"budget"})
    harness.assert_rolled_back()


def test_an_image_pull_failure_fails_the_pass_after_one_eviction(harness):
    harness.create_duplicates(4)
    harness.disable_surge()
    harness.cluster.kubelet.faults["web"] = Fault.IMAGE_PULL
    result = harness.run_command("--once")
    assert (result.code, result.outcomes, len(harness.cluster.list_evictions())) == (1, ["failed"], 1)
    assert "ImagePullBackOff" in result.json["endingDetail"]
    (event,) = harness.list_events()
    assert (event["type"], event["reason"]) == ("Warning", "RebalanceFailed")
    assert event["note"].lower().count("its replacement") == 1


def test_three_failures_end_the_pass(harness):
    harness.populate(apps := build_two_replica_apps(8))
    harness.cluster.kubelet.faults.update({app.name: Fault.CRASH_LOOP for app in apps})
    result = harness.run_command("--once")
    assert (result.code, set(result.outcomes), harness.cluster.list_evictions()) == (1, {"failed"}, [])
    assert 3 <= len(result.outcomes) < len(apps)
    assert "moves failed or bounced" in result.json["endingDetail"]
    harness.assert_no_temporary_changes()


def test_a_pass_timeout_rolls_back_a_surge_and_exits_with_0(harness):
    harness.create_duplicates()
    harness.cluster.kubelet.faults["web"] = Fault.NEVER_READY
    result = harness.run_command("--once", "--timeout=2s")
    assert (result.code, result.json["ending"]) == (0, "timeout")
    harness.assert_rolled_back()


def test_a_timeout_before_the_watches_start_is_not_an_api_server_error(harness):
    harness.create_duplicates()
    result = harness.run_command("--once", "--timeout=1ms")
    assert (result.code, result.json["ending"], result.outcomes) == (0, "timeout", [])


def test_the_next_pod_is_evicted_only_when_the_previous_replacement_is_available(harness):
    harness.create_duplicates(4, workload_spec={"minReadySeconds": 1})
    harness.disable_surge()
    timestamps = []
    harness.proxy.add_rule(EVICTION, call_before(lambda: timestamps.append(time.monotonic())), ALWAYS)
    assert harness.run_command("--once").outcomes == ["landed"] * 2
    assert timestamps[1] - timestamps[0] >= 1


def test_a_statefulset_has_one_pod_evicted_per_pass(harness):
    harness.create_duplicates(4, kind="StatefulSet", budgets=[{"maxUnavailable": 2}])
    result = harness.run_command("--once")
    assert (result.code, result.outcomes, harness.count_web_pods(), result.hold_reasons) == (
        0,
        ["landed"],
        (3, 1),
        {"stateful-set"},
    )
    assert [event["regarding"]["kind"] for event in harness.list_events()] == ["StatefulSet"]


def test_an_event_that_fails_never_fails_the_pass(harness):
    harness.create_duplicates(4)
    harness.proxy.add_rule(EVENT, reject_with_status(403))
    harness.proxy.add_rule(EVENT, Exchange.reset_connection)
    result = harness.run_command("--once")
    assert (result.code, result.outcomes, result.stderr.count("could not post an Event")) == (0, ["landed"] * 2, 2)


def test_a_replacement_that_stays_pending_fails_the_pass(harness):
    def cordon_nodes():
        for node in (N1_PATH, N2_PATH):
            harness.api.patch(node, {"spec": {"unschedulable": True}})

    harness.create_duplicates(4)
    harness.disable_surge()
    harness.proxy.add_rule(EVICTION, call_before(cordon_nodes))
    result = harness.run_command("--once", "--replacement-timeout=1s", "--ignore-disturbance")
    assert (result.code, result.outcomes, len(harness.cluster.list_evictions())) == (1, ["failed"], 1)


def test_a_workload_outage_later_in_the_pass_is_reported(harness):
    harness.create_duplicates(other_apps=[App("slow", ["n1", "n1"], cpu=100)])
    cluster, harness.expected_outages = harness.cluster, {"web": 1}
    cluster.kubelet.faults["slow"] = Fault.NEVER_READY
    harness.start_command("--once")
    wait_until("the move of web to end", harness.list_events)
    for pod in cluster.list_pods("web"):
        cluster.set_health(pod, Fault.CRASH_LOOP)
    harness.wait_for_log("lost its last ready pod")
    wait_until("the other replacement", lambda: cluster.count_pods_by_node("slow").get("n2"))
    for pod in cluster.list_pods("slow"):
        cluster.set_health(pod, None)
    result = harness.wait_for_command()
    outcomes = {move["workload"]: move["outcome"] for move in result.json["moves"]}
    assert (result.code, outcomes) == (1, {"Deployment/web": "failed", "Deployment/slow": "landed"})
    assert "web lost its last ready pod" in result.json["endingDetail"]
    assert list(harness.read_state("history")["backoffs"]) == ["default/Deployment/web"]


@parametrize_surge
def test_a_slow_pod_blocks_only_its_own_workload(harness, surge):
    harness.create_duplicates(6, other_apps=[App("slow", ["n1", "n1"], cpu=100)])
    harness.policy |= {"moves": {"surge": surge}, "limits": {"perWave": 2}}
    cluster = harness.cluster
    cluster.kubelet.faults["slow"] = Fault.NEVER_READY
    harness.start_command("--once")
    wait_until("three moves of web, one after the other", lambda: len(harness.list_events()) == 3, 30)
    assert (harness.count_web_pods(), cluster.count_pods_by_node("slow").get("n2")) == ((3, 3), 1)
    for pod in cluster.list_pods("slow"):
        cluster.set_health(pod, None)
    assert harness.wait_for_command().outcomes == ["landed"] * 4


@parametrize_surge
def test_a_rejected_replacement_removes_the_taints_and_backs_off_the_namespace(harness, surge):
    def forbid_new_pods():
        quota = build_manifest("v1", "ResourceQuota", "none", "default", spec={"hard": {"count/pods": "0"}})
        path = harness.api.get_object_path(harness.api.create_object(quota))
        wait_until("the quota's status", lambda: harness.api.get(path)["status"].get("used"))

    apps = [App(name, ["n1", "n1"]) for name in ("web", "api")]
    harness.populate(apps, [Node("n1", images={app.image: 100_000 for app in apps}), Node("n2")])
    harness.policy["moves"] = {"surge": surge}
    harness.proxy.add_rule(DETACH if surge else EVICTION, call_before(forbid_new_pods))
    result = harness.run_command("--once")
    assert (result.code, result.outcomes) == (0 if surge else 1, ["failed"])
    assert (result.json["moves"][0]["steered"], len(harness.cluster.list_evictions())) == (["n1"], 0 if surge else 1)
    harness.assert_no_temporary_changes()

    harness.api.delete("/api/v1/namespaces/default/resourcequotas/none")
    second_result = harness.run_command("--once")
    assert (second_result.outcomes, second_result.hold_reasons) == ([], {"backing-off"})
    assert any("in its namespace" in pod["detail"] for pod in second_result.json["held"])


def test_taints_are_removed_while_the_pass_waits_for_an_unscheduled_replacement(harness):
    harness.create_duplicates_needing_steering()
    harness.cluster.control_plane.stop_scheduler()
    harness.start_command("--once")
    harness.wait_for_log("starting its replacement")
    wait_until("the taint to come off", lambda: not harness.api.get(N1_PATH)["spec"].get("taints"), 30)
    assert harness.command.poll() is None
    harness.command.terminate()
    assert harness.wait_for_command().outcomes == ["skipped"]
    harness.assert_rolled_back()


def test_evictions_that_kubevirt_takes_over_count_toward_the_limits(harness):
    harness.populate(build_two_replica_apps(4))
    harness.disable_surge()
    webhook = 'admission webhook "virt-launcher-eviction-interceptor.kubevirt.io"'
    message = f'{webhook} denied the request: Eviction triggered evacuation of VMI "default/vm"'
    evacuations = harness.proxy.add_rule(EVICTION, reject_with_status(429, message=message), ALWAYS)
    result = harness.run_command("--once", "--max-evictions=2")
    assert (result.code, result.outcomes, evacuations.hit_count) == (0, ["refused"] * 2, 2)


@pytest.mark.parametrize("label", ["heartbeat", "pool"], ids=["that no pod reads", "that pods select on"])
def test_twenty_label_changes_a_second_do_not_starve_a_pass(harness, label):
    selector = {"matchExpressions": [{"key": "pool", "operator": "Exists"}]}
    affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [selector]}}}
    web = App("web", ["n1", "n1"], pod_spec={"affinity": affinity})
    harness.populate(
        [web], [Node("n1", labels={"pool": "a"}, images={web.image: 100_000}), Node("n2", labels={"pool": "a"})]
    )
    has_ended = threading.Event()

    def update_labels():
        while not has_ended.wait(0.1):
            for node in (N1_PATH, N2_PATH):
                harness.api.patch(node, {"metadata": {"labels": {label: str(time.monotonic_ns())}}})

    label_thread = threading.Thread(target=update_labels)
    label_thread.start()
    try:
        result = harness.run_command("--once", "--min-ready=500ms")
    finally:
        has_ended.set()
        label_thread.join()
    assert (result.code, result.outcomes, harness.count_web_pods()) == (0, ["landed"], (1, 1))
    assert (
        len(
            [
                request
                for request in harness.cluster.list_writes()
                if request.resource == "nodes" and request.code == 200
            ]
        )
        == 2
    )
