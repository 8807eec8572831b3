"""API server faults. Two pods should move sequentially, and the limit allows no third eviction."""

import threading
import time

import pytest

from rebalancer.sandbox import wait_until
from tests.support.e2e.fault_proxy import (
    ALWAYS,
    DETACH,
    DRY_RUN_EVICTION,
    EVICTION,
    POD_LIST,
    POD_WATCH,
    Exchange,
    call_after,
    call_before,
    drop_response,
    expire_watch,
    reject_with_status,
    throttle_request,
    truncate_response,
)

PASS_ARGUMENTS = ("--once", "--max-evictions=2")
WRITES = [DRY_RUN_EVICTION, DETACH, EVICTION, r"POST \S+/leases", r"POST \S+/configmaps"]
ALL_REQUEST_PATTERNS = [POD_LIST, POD_WATCH, *WRITES, r"POST \S+accessreviews"]


def forward_and_return_500(exchange):
    exchange.fetch_response().read()
    reject_with_status(500)(exchange)


# Each fault is injected once for each of its request patterns.
TRANSIENT_FAULTS = {
    "500": (reject_with_status(500), ALL_REQUEST_PATTERNS),
    "503": (reject_with_status(503), ALL_REQUEST_PATTERNS),
    "500 for a write that was carried out": (forward_and_return_500, [DETACH, EVICTION]),
    "a reset in the middle of a list": (truncate_response, [POD_LIST, r"GET /api/v1/nodes\?limit"]),
    "410 on a list or a watch": (reject_with_status(410), [POD_LIST, POD_WATCH]),
    "410 within a watch": (expire_watch, [POD_WATCH, r"GET /api/v1/nodes\?watch"]),
    "lost replies": (drop_response, WRITES),
}


@pytest.fixture
def proxy_has_tls():
    return True


@pytest.fixture(autouse=True)
def four_replicas(harness):
    harness.create_duplicates(4)
    harness.cluster.pauses_between_retries = False


def assert_balanced(harness, result):
    assert (result.code, result.json["ending"], result.outcomes) == (0, "complete", ["landed"] * 2)
    assert harness.cluster.list_evictions() == [move["pod"] for move in result.json["moves"]]
    assert (harness.count_web_pods(), harness.cluster.get_max_unavailable("web")) == ((2, 2), 0)
    harness.assert_no_temporary_changes()


def assert_failed(harness, result, expected_reason, eviction_count=0):
    assert (result.code, len(harness.list_evicted_old_pods())) == (1, eviction_count)
    assert expected_reason in result.stdout + result.stderr


@pytest.mark.parametrize(("action", "requests"), TRANSIENT_FAULTS.values(), ids=TRANSIENT_FAULTS)
def test_a_transient_fault_does_not_change_the_outcome(harness, action, requests):
    for request in requests:
        harness.proxy.add_rule(request, action)
    assert_balanced(harness, harness.run_command(*PASS_ARGUMENTS))


def test_a_throttled_request_honors_retry_after(harness):
    harness.cluster.pauses_between_retries, timestamps = True, []
    harness.proxy.add_rule(POD_WATCH, throttle_request)
    harness.proxy.add_rule(EVICTION, lambda exchange: (timestamps.append(time.monotonic()), throttle_request(exchange)))
    harness.proxy.add_rule(EVICTION, call_before(lambda: timestamps.append(time.monotonic())))
    assert_balanced(harness, harness.run_command(*PASS_ARGUMENTS))
    assert timestamps[1] - timestamps[0] >= 1


@pytest.mark.parametrize("request_pattern", [POD_LIST, EVICTION], ids=["list", "eviction"])
def test_a_hanging_request_times_out_and_is_retried(harness, request_pattern):
    # On a busy machine other requests may time out too, and are retried in the same way.
    harness.proxy.add_rule(request_pattern, Exchange.hang_connection)
    assert_balanced(harness, harness.run_command(*PASS_ARGUMENTS, "--request-timeout=2s"))


def test_an_always_truncated_list_fails_the_pass_before_planning(harness):
    harness.proxy.add_rule(POD_LIST, truncate_response, ALWAYS)
    result = harness.run_command(*PASS_ARGUMENTS)
    assert_failed(harness, result, "/api/v1/pods")
    assert result.stdout == ""


def test_nothing_is_evicted_without_a_watch(harness):
    harness.proxy.add_rule(POD_WATCH, reject_with_status(403), ALWAYS)
    assert_failed(harness, harness.run_command(*PASS_ARGUMENTS), "failed to watch pods")


def test_an_eviction_that_always_fails_is_known_not_to_have_happened_and_cleanup_undoes_its_surge(harness):
    harness.prepare_rollback()
    failures = harness.proxy.add_rule(EVICTION, reject_with_status(500), ALWAYS)
    result = harness.run_command(*PASS_ARGUMENTS)
    assert_failed(harness, result, "returned HTTP 500")
    # The ready replacement can't be evicted either.
    assert (result.outcomes, len(result.json["detached"])) == (["skipped"], 1)
    failures.max_hits = 0
    assert harness.run_command("cleanup").code == 0
    harness.assert_rolled_back()


def test_a_403_after_a_connection_reset_is_retried(harness):
    for request in (POD_WATCH, DETACH, EVICTION):
        harness.proxy.add_rule(request, Exchange.reset_connection)
        harness.proxy.add_rule(request, reject_with_status(403))
    assert_balanced(harness, harness.run_command(*PASS_ARGUMENTS))


def test_a_permanently_expired_token_fails_the_pass(harness):
    harness.proxy.add_rule(
        EVICTION,
        call_after(lambda: harness.proxy.add_rule("", reject_with_status(401, message="Unauthorized"), ALWAYS)),
    )
    assert_failed(harness, harness.run_command(*PASS_ARGUMENTS), "401: Unauthorized", eviction_count=1)


def test_an_expired_token_is_replaced_by_the_one_now_in_the_kubeconfig(harness):
    def reject_expired_token(exchange):
        is_old = exchange.headers["Authorization"] == "Bearer old"
        if is_old and harness.proxy.count_requests(EVICTION):
            kubeconfig.write_text(valid_config)
            reject_with_status(401)(exchange)
        else:
            exchange.headers.replace_header("Authorization", f"Bearer {token}")
            exchange.relay_response()

    kubeconfig, token = harness.proxy.kubeconfig, harness.cluster.control_plane.user_token
    valid_config = kubeconfig.read_text()
    kubeconfig.write_text(valid_config.replace(token, "old"))
    harness.proxy.add_rule("", reject_expired_token, ALWAYS)
    assert_balanced(harness, harness.run_command(*PASS_ARGUMENTS))


def test_reloading_an_expired_token_never_switches_clusters(harness):
    def switch_context(exchange):
        harness.proxy.kubeconfig.write_text(harness.cluster.kubeconfig.read_text())
        reject_with_status(401)(exchange)

    harness.proxy.add_rule(EVICTION, switch_context)
    assert_failed(harness, harness.run_command(*PASS_ARGUMENTS), "now names another cluster")


def test_an_unavailable_metrics_api_is_reported_and_the_other_strategies_run(harness):
    measured = {"usage": "measured", "thresholds": {"memory": 20}, "targetThresholds": {"memory": 50}}
    harness.policy["strategies"]["LowNodeUtilization"] = measured
    harness.proxy.add_rule("GET /apis/metrics", reject_with_status(503), ALWAYS)
    result = harness.run_command(*PASS_ARGUMENTS)
    assert_balanced(harness, result)
    assert "metrics.k8s.io is unavailable" in result.stdout


def test_a_pass_survives_an_api_server_restart(harness):
    is_evicted = threading.Event()

    def stop_apiserver():
        harness.cluster.control_plane.stop_apiserver()
        is_evicted.set()

    harness.cluster.pauses_between_retries = True
    harness.proxy.add_rule(EVICTION, call_after(stop_apiserver))
    harness.start_command(*PASS_ARGUMENTS)
    wait_until("the first eviction", is_evicted.is_set)
    harness.cluster.control_plane.restart_apiserver()
    result = harness.wait_for_command()
    assert (result.code, result.outcomes) == (0, ["landed"] * 2)
    assert (harness.count_web_pods(), harness.cluster.get_max_unavailable("web")) == ((2, 2), 0)


def test_a_throttled_eviction_is_not_repeated_if_its_destination_is_cordoned_meanwhile(harness):
    def cordon_and_throttle(exchange):
        harness.api.patch("/api/v1/nodes/n2", {"spec": {"unschedulable": True}})
        throttle_request(exchange)

    harness.disable_surge()
    harness.cluster.pauses_between_retries = True
    harness.proxy.add_rule(EVICTION, cordon_and_throttle)
    result = harness.run_command("--once")
    assert (result.code, result.outcomes, harness.cluster.list_evictions()) == (0, ["skipped"], [])
