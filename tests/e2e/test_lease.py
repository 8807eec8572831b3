"""The Lease provides mutual exclusion between passes."""

import threading

import pytest

from rebalancer.sandbox import wait_until
from rebalancer.sandbox.objects import build_manifest
from tests.support.e2e.fault_proxy import (
    ALWAYS,
    EVICTION,
    POD_READ,
    REATTACH,
    call_after,
    call_before,
    reject_with_status,
)
from tests.support.e2e.pass_harness import LEASE_PATH

LEASE_READ, RENEWAL = r"GET \S+/leases/", r"PUT \S+/leases/"


@pytest.fixture(autouse=True)
def four_replicas(harness):
    harness.create_duplicates(4)


def get_lease_holder(harness):
    return harness.api.get(LEASE_PATH)["spec"]["holderIdentity"]


def create_foreign_lease(harness, duration_seconds):
    spec = {"holderIdentity": "laptop", "leaseDurationSeconds": duration_seconds}
    harness.api.create_object(build_manifest("coordination.k8s.io/v1", "Lease", "rebalancer", "kube-system", spec=spec))


def wait_for_renewal_attempts(harness, count):
    initial_count = harness.proxy.count_requests(LEASE_READ)
    wait_until("renewals", lambda: harness.proxy.count_requests(LEASE_READ) >= initial_count + count)


def test_a_second_pass_names_the_holder_and_changes_nothing_unless_it_waits(harness):
    release, direct_kubeconfig = threading.Event(), harness.cluster.kubeconfig
    harness.proxy.add_rule(EVICTION, call_before(lambda: release.wait(60)))
    first = harness.start_command("--once", lease_seconds=8)
    wait_until("the first pass", lambda: harness.proxy.count_requests(EVICTION))
    waiting = harness.start_command("--once", "--wait", kubeconfig=direct_kubeconfig)
    harness.wait_for_log("holds the Lease")
    busy_result = harness.run_command("--once", kubeconfig=direct_kubeconfig)
    assert (busy_result.code, busy_result.stdout, harness.cluster.list_evictions()) == (3, "", [])
    assert f"{get_lease_holder(harness)} holds the Lease" in busy_result.stderr.splitlines()[-1]
    release.set()
    assert harness.wait_for_command(first).outcomes == ["landed"] * 2
    waiting_result = harness.wait_for_command(waiting)
    assert (waiting_result.code, waiting_result.outcomes, get_lease_holder(harness)) == (0, [], "")


def test_an_expired_lease_is_acquired(harness):
    create_foreign_lease(harness, duration_seconds=1)
    result = harness.run_command("--once", "--max-evictions=1")
    assert (result.code, result.outcomes) == (0, ["landed"])
    assert harness.api.get(LEASE_PATH)["spec"]["leaseTransitions"] == 1


def test_sigterm_ends_the_wait_for_the_lease(harness):
    create_foreign_lease(harness, duration_seconds=30)
    harness.proxy.add_rule(LEASE_READ, call_after(lambda: harness.command.terminate()))
    assert (
        harness.run_command("--once", "--wait").code,
        get_lease_holder(harness),
        harness.cluster.list_evictions(),
    ) == (143, "laptop", [])


def test_a_pass_that_loses_the_lease_evicts_nothing_and_does_not_reattach_its_pod(harness):
    def take_over_lease():
        harness.api.patch(LEASE_PATH, {"spec": {"holderIdentity": "laptop"}})
        has_noticed = threading.Event()
        harness.proxy.add_rule(LEASE_READ, lambda exchange: (exchange.relay_response(), has_noticed.set()))
        has_noticed.wait(30)

    # The first read of a pod is for the detach, and the second begins the check before the eviction.
    harness.proxy.add_rule(POD_READ, call_before(take_over_lease), skip_count=1)
    result = harness.run_command("--once", lease_seconds=5)
    assert (result.code, harness.cluster.list_evictions(), get_lease_holder(harness)) == (1, [], "laptop")
    assert "laptop took over the Lease" in result.json["endingDetail"]
    assert (harness.proxy.count_requests(REATTACH), len(result.json["detached"])) == (0, 1)
    assert harness.read_state("borrowed") == {"detached": result.json["detached"]}


def test_a_pass_that_cannot_renew_the_lease_stops_evicting(harness):
    def block_renewals():
        harness.proxy.add_rule(RENEWAL, reject_with_status(403), ALWAYS)
        wait_for_renewal_attempts(harness, 6)

    harness.proxy.add_rule(EVICTION, call_after(block_renewals))
    result = harness.run_command("--once", "--request-timeout=2s", lease_seconds=1)
    assert (result.code, len(harness.cluster.list_evictions())) == (1, 1)
    assert "the Lease could not be renewed" in result.json["endingDetail"]


def test_a_deleted_lease_is_recreated(harness):
    def delete_lease():
        harness.api.delete(LEASE_PATH)
        wait_until("a new Lease", lambda: get_lease_holder(harness), timeout_seconds=20)

    harness.proxy.add_rule(EVICTION, call_after(delete_lease))
    result = harness.run_command("--once", lease_seconds=5)
    assert (result.code, result.outcomes, get_lease_holder(harness)) == (0, ["landed"] * 2, "")
