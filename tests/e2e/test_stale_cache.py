"""A live pass lists large kinds from the API server's watch cache, and must make no decision from a stale one."""

import pytest

from rebalancer.cluster.well_known import DETACHED
from rebalancer.kube.reading import _PROBE_PAGE_SIZE, PROTOBUF_CONTENT_TYPE
from rebalancer.sandbox import wait_until
from rebalancer.sandbox.objects import build_manifest
from tests.support.e2e.fault_proxy import Exchange
from tests.support.e2e.pass_harness import LONG_MIN_READY, STATE_PATH

CACHED_LIST = r"GET /api/v1/{}\?limit=\d+&resourceVersion=0"
FULL_CONSISTENT_LIST = r"GET /api/v1/{}\?limit=25000 "


def shrink_probe(exchange):
    exchange.path = exchange.path.replace(f"limit={_PROBE_PAGE_SIZE}", "limit=1")
    exchange.relay_response()


def freeze_cache(harness, plural):
    """Makes `plural` count as a large kind, and makes its next cached list return the objects as they are now."""
    connection, token = harness.proxy.connect_upstream(), harness.cluster.control_plane.user_token
    headers = {"Accept": PROTOBUF_CONTENT_TYPE, "Authorization": f"Bearer {token}"}
    connection.request("GET", f"/api/v1/{plural}", headers=headers)
    body = connection.getresponse().read()
    connection.close()

    def send_frozen_list(exchange):
        exchange.start_response(200, {})
        exchange.write_chunk(body)
        exchange.write_chunk(b"")

    return [
        (rf"GET /api/v1/{plural}\?limit={_PROBE_PAGE_SIZE} ", shrink_probe),
        (CACHED_LIST.format(plural), send_frozen_list),
    ]


def stall_watch(exchange):
    exchange.start_response(200, {})
    exchange.hang_connection()


def add_rules(harness, rules):
    for pattern, action in rules:
        harness.proxy.add_rule(pattern, action)


@pytest.mark.parametrize("watch_action", [Exchange.relay_response, stall_watch])
def test_a_stale_list_causes_no_move_to_a_node_that_has_been_cordoned(harness, watch_action):
    harness.create_duplicates()
    add_rules(harness, [*freeze_cache(harness, "nodes"), (r"GET /api/v1/nodes\?watch", watch_action)])
    harness.api.patch("/api/v1/nodes/n2", {"spec": {"unschedulable": True}})
    result = harness.run_command("--once")
    assert (result.json["moves"], harness.get_pod_names()) == ([], harness.old_pods)
    assert harness.proxy.count_requests(r"(PATCH|POST) \S+/(pods|nodes)/(?!\S*dryRun)") == 0


def test_only_a_pass_that_moves_a_pod_reads_a_large_kind_from_etcd(harness):
    harness.create_duplicates()
    rules = freeze_cache(harness, "pods")
    harness.api.create_object(build_manifest("v1", "ConfigMap", "later-revision", "default"))
    add_rules(harness, rules)
    assert harness.run_command("--once", "--max-evictions=0").json["held"]
    assert harness.proxy.count_requests(FULL_CONSISTENT_LIST.format("pods")) == 0
    add_rules(harness, rules)
    result = harness.run_command("--once")
    assert harness.count_web_pods() == (1, 1) and "stale" not in result.stderr
    assert harness.proxy.count_requests(FULL_CONSISTENT_LIST.format("pods")) == 1


@pytest.mark.parametrize("is_record_lost", [False, True])
def test_a_stale_list_does_not_hide_the_detached_pod_of_a_killed_pass(harness, is_record_lost):
    def count_detached_pods():
        return sum(DETACHED in pod["metadata"].get("annotations", {}) for pod in harness.cluster.list_pods("web"))

    harness.create_duplicates()
    rules = freeze_cache(harness, "pods")
    killed_command = harness.start_command("--once", LONG_MIN_READY, lease_seconds=2)
    harness.wait_for_replacement()
    killed_command.kill()
    harness.prepare_rollback()
    assert count_detached_pods() == 1
    if is_record_lost:
        harness.api.delete(STATE_PATH)
    add_rules(harness, rules)
    harness.run_command("--once", "--max-evictions=1" if is_record_lost else "--max-evictions=0")
    if not is_record_lost:
        harness.proxy.rules.clear()  # A pass that finds a record lists consistently, so these rules match nothing.
    wait_until("the surplus pod to be deleted", lambda: len(harness.get_pod_names()) == 2)
    assert count_detached_pods() == 0
    harness.assert_no_temporary_changes()
