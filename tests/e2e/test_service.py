"""`rebalance --every`, as the Deployment runs it."""

import json
import mmap
import signal
import sys
from collections import Counter
from pathlib import Path

import pytest
import urllib3

from rebalancer.sandbox import wait_until
from rebalancer.sandbox.processes import find_free_ports
from tests.support.e2e.fault_proxy import EVICTION, Exchange
from tests.support.e2e.pass_harness import LEASE_PATH
from tests.support.exposition import parse_samples


class Service:
    def __init__(self, harness, interval, *args, **options):
        self._harness, self._address = harness, f"127.0.0.1:{find_free_ports(1)[0]}"
        self.command = harness.start_command(f"--every={interval}", f"--listen={self._address}", *args, **options)

    def fetch_metrics(self):
        try:
            return Counter(
                parse_samples(urllib3.request("GET", f"http://{self._address}/metrics", retries=False).data.decode())
            )
        except urllib3.exceptions.HTTPError:
            return Counter()

    def wait_for_sample(self, sample, count=1, timeout_seconds=60):
        wait_until(f"{count} of {sample}", lambda: self.fetch_metrics()[sample] >= count, timeout_seconds)

    def stop(self, signal_number=signal.SIGTERM):
        self.command.send_signal(signal_number)
        return self._harness.wait_for_command(self.command)


def test_the_service_survives_an_invalid_policy_and_applies_the_corrected_one(harness, tmp_path):
    harness.create_duplicates()
    policy, valid_policy = tmp_path / "policy.yaml", tmp_path / "mended.yaml"
    policy.write_text("strategies: {RemoveDuplicate: {}}")
    valid_policy.write_text("strategies: {RemoveDuplicates: {}}")
    service = Service(harness, "200ms", "--log-format=json", policy=policy)
    service.wait_for_sample("passes_total invalid-policy", 2)
    assert harness.cluster.list_evictions() == []
    valid_policy.replace(policy)
    service.wait_for_sample("moves_total landed RemoveDuplicates")
    result = service.stop()
    assert (result.code, harness.count_web_pods()) == (0, (1, 1))
    logs = [json.loads(line) for line in result.stderr.splitlines()]
    assert any(entry["level"] == "error" and "RemoveDuplicate" in entry["message"] for entry in logs)
    assert {entry["pod"] for entry in logs if "pod" in entry} == {f"default/{harness.cluster.list_evictions()[0]}"}


def test_a_standby_takes_over_from_a_service_that_is_killed_during_a_move(harness):
    harness.create_duplicates_needing_steering()
    harness.proxy.add_rule(EVICTION, Exchange.hang_connection)
    leader = Service(harness, "1s", lease_seconds=10)
    wait_until("the leader's move", lambda: harness.proxy.count_requests(EVICTION))
    standby = Service(harness, "200ms", kubeconfig=harness.cluster.kubeconfig)
    standby.wait_for_sample("passes_total standby")
    assert (harness.cluster.list_evictions(), harness.count_web_pods()) == ([], (2, 1))
    leader.stop(signal.SIGKILL)
    # Shorter Lease durations reduce the wait for their expiry.
    for lease in (LEASE_PATH, f"{LEASE_PATH}-service"):
        harness.api.patch(lease, {"spec": {"leaseDurationSeconds": 1}})
    standby.wait_for_sample("moves_total landed RemoveDuplicates")
    assert (standby.stop().code, harness.count_web_pods(), harness.cluster.list_unreverted_changes()) == (0, (1, 1), [])


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_threads_and_sockets_do_not_grow_over_80_passes(harness):
    def measure_min_usage(pass_count):
        """Returns the minimum MiB, thread count and open file count over the ten passes up to `pass_count`.

        The minimum excludes what a running pass allocates.
        """
        usage_samples = []

        def record_sample():
            pages = int((process / "statm").read_text().split()[1])
            usage_samples.append(
                (
                    pages * mmap.PAGESIZE >> 20,
                    *(len(list((process / subdirectory).iterdir())) for subdirectory in ("task", "fd")),
                )
            )
            return service.fetch_metrics()["passes_total complete"] >= pass_count

        service.wait_for_sample("passes_total complete", pass_count - 10, timeout_seconds=200)
        wait_until(f"{pass_count} passes", record_sample)
        return [min(values) for values in zip(*usage_samples, strict=True)]

    harness.create_duplicates(1)
    service = Service(harness, "10ms", "--qps=10000", kubeconfig=harness.cluster.kubeconfig)
    process = Path(f"/proc/{service.command.pid}")
    early, late = measure_min_usage(20), measure_min_usage(80)
    assert (service.fetch_metrics()["passes_total failed"], service.stop().code) == (0, 0)
    print(f"MiB, threads and open files: {early} after 20 passes, {late} after 80")
    assert all(after <= before + tolerance for before, after, tolerance in zip(early, late, (5, 20, 20), strict=True))
