"""A pass with another --lease must distinguish a running pass's taints and detached pods from a killed pass's."""

import signal

from rebalancer.sandbox import wait_until
from tests.support.e2e.fault_proxy import ALWAYS, DETACH, reject_with_status

OTHER_LEASE = "--lease=kube-system/other"
DEFAULT_LEASE_READ = r"GET \S+/leases/rebalancer "


def start_pass_and_hang_at_detach(harness, lease_seconds):
    def forward_and_hang(exchange):
        exchange.fetch_response()
        exchange.hang_connection()

    harness.create_duplicates_needing_steering()
    harness.proxy.add_rule(DETACH, forward_and_hang)
    command = harness.start_command("--once", lease_seconds=lease_seconds)
    wait_until("the pod to be detached", lambda: len(harness.cluster.list_unreverted_changes()) == 2)
    return command


def test_temporary_changes_of_another_pass_are_rolled_back_only_after_it_is_killed(harness):
    running = start_pass_and_hang_at_detach(harness, lease_seconds=3)
    result, cleanup = (
        harness.run_command("--once", "--max-evictions=0", OTHER_LEASE),
        harness.run_command("cleanup", OTHER_LEASE),
    )
    assert (result.code, cleanup.code, len(harness.cluster.list_unreverted_changes())) == (0, 1, 2)
    assert all(
        "the Lease kube-system/rebalancer seems to be running" in output for output in (result.notes, cleanup.stderr)
    )
    running.send_signal(signal.SIGKILL)
    harness.wait_for_command(running)
    assert "rolled back" in harness.run_command("--once", "--max-evictions=0", OTHER_LEASE).notes
    assert harness.cluster.list_unreverted_changes() == []


def test_changes_with_an_unreadable_lease_are_rolled_back_after_the_pass_timeout(harness):
    killed = start_pass_and_hang_at_detach(harness, lease_seconds=30)
    killed.send_signal(signal.SIGKILL)
    harness.wait_for_command(killed)
    harness.proxy.add_rule(DEFAULT_LEASE_READ, reject_with_status(403), ALWAYS)
    assert "were not rolled back" in harness.run_command("--once", "--max-evictions=0", OTHER_LEASE).notes
    assert len(harness.cluster.list_unreverted_changes()) == 2

    def try_rollback():
        harness.run_command("--once", "--max-evictions=0", "--timeout=1s", OTHER_LEASE)
        return not harness.cluster.list_unreverted_changes()

    wait_until("a later pass to put them back", try_rollback)
