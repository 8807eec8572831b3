import gc
import socket
import threading
import time
import tracemalloc
from functools import partialmethod
from types import SimpleNamespace

import pytest
import urllib3
from apscheduler.schedulers.background import BackgroundScheduler

from rebalancer.errors import InputError, LeaseHeldError, PolicyError, RebalancerError
from rebalancer.sandbox import wait_until
from rebalancer.sandbox.processes import find_free_ports
from rebalancer.service import loop
from rebalancer.service.endpoints import serve_routes
from rebalancer.service.loop import run_service
from rebalancer.service.schedule import create_trigger
from tests.support.exposition import parse_samples
from tests.support.results import build_cluster_result, build_result

SHORT_INTERVAL_SCHEDULE = (0.002, None, None)


class ServiceHarness:
    def __init__(self):
        self.stop_event, self.listen_address = threading.Event(), f"127.0.0.1:{find_free_ports(1)[0]}"

    def start_thread(self, run_pass, schedule=SHORT_INTERVAL_SCHEDULE, stall_seconds=60):
        options = {
            "listen_address": self.listen_address,
            "stall_timeout_seconds": stall_seconds,
            "stop": self.stop_event,
        }
        self.thread = threading.Thread(target=run_service, args=(run_pass, create_trigger(*schedule)), kwargs=options)
        self.thread.start()

    def fetch_path(self, path):
        retries = urllib3.Retry(connect=10, backoff_factor=0.02)
        return urllib3.request("GET", f"http://{self.listen_address}{path}", retries=retries)

    def wait_for_metric(self, series, min_value=1):
        wait_until(series, lambda: parse_samples(self.fetch_path("/metrics").data.decode())[series] >= min_value)
        return parse_samples(self.fetch_path("/metrics").data.decode())


@pytest.fixture
def service():
    service = ServiceHarness()
    yield service
    service.stop_event.set()
    service.thread.join()


def test_interval_schedule_runs_the_first_pass_immediately(service):
    service.start_thread(build_result, (3600, None, None))
    assert service.wait_for_metric("passes_total complete")["passes_total complete"] == 1


def test_service_is_healthy_and_ready_before_the_first_cron_trigger(service):
    passes = []
    service.start_thread(lambda: passes.append(1), (None, "0 0 29 2 *", None), stall_seconds=0.001)
    assert [service.fetch_path(path).status for path in ("/healthz", "/readyz?verbose", "/")] == [200, 200, 404]
    assert not passes


def test_service_continues_after_every_error_type(service, caplog):
    errors = [
        LeaseHeldError("b holds the Lease"),
        PolicyError("policy.yaml:3: typo"),
        RebalancerError("503"),
        KeyError("x"),
    ]
    results = [build_result(ending="failed", ending_detail="three pods stayed Pending")]

    def run_pass():
        if errors:
            raise errors.pop()
        return results.pop() if results else build_result()

    service.start_thread(run_pass)
    metric_values = service.wait_for_metric("passes_total complete")
    assert [metric_values[f"passes_total {ending}"] for ending in ("standby", "invalid-policy", "failed")] == [1, 1, 3]
    logged = [(str(record.args[0]), bool(record.exc_info)) for record in caplog.records if record.levelname == "ERROR"]
    assert logged == [
        ("'x'", True),
        ("503", False),
        ("policy.yaml:3: typo", False),
        ("three pods stayed Pending", False),
    ]
    assert service.fetch_path("/healthz").status == 200


def test_stalled_pass_fails_the_health_check_and_prevents_concurrent_passes(service):
    release_event, passes = threading.Event(), []

    def run_pass():
        passes.append(1)
        release_event.wait(60)
        return build_result()

    service.start_thread(run_pass, stall_seconds=0.2)
    wait_until("the stall", lambda: b"has been running" in service.fetch_path("/healthz").data)
    assert (service.fetch_path("/healthz").status, len(passes)) == (503, 1)
    release_event.set()
    wait_until("recovery", lambda: service.fetch_path("/healthz").status == 200)


def test_a_schedule_that_stops_firing_is_unhealthy(service, monkeypatch):
    monkeypatch.setattr(BackgroundScheduler, "start", partialmethod(BackgroundScheduler.start, paused=True))
    service.start_thread(build_result, stall_seconds=0.05)
    wait_until("the stall", lambda: service.fetch_path("/healthz").status == 503)
    assert b"overdue" in service.fetch_path("/healthz").data


def test_shutdown_waits_for_the_pass_to_roll_back(service):
    started_event, release_event, steps = threading.Event(), threading.Event(), []

    def run_pass():
        started_event.set()
        release_event.wait(60)
        steps.append("put back")
        return build_result(ending="interrupted")

    service.start_thread(run_pass)
    started_event.wait(60)
    service.stop_event.set()
    assert [service.fetch_path(path).status for path in ("/healthz", "/readyz")] == [200, 503]
    assert service.thread.is_alive()
    release_event.set()
    service.thread.join()
    assert steps == ["put back"]


def test_memory_does_not_grow_over_200_passes(service):
    traced_bytes, completed_passes = [], []

    def run_pass():
        completed_passes.append(None)
        if len(completed_passes) in (20, 220):
            gc.collect()
            traced_bytes.append(tracemalloc.get_traced_memory()[0])
        if len(completed_passes) == 220:
            service.stop_event.set()
        return build_cluster_result(10, 10, 10, is_live=True, name_template=f"node-{len(completed_passes)}-{{}}")

    tracemalloc.start()
    service.start_thread(run_pass)
    service.thread.join()
    tracemalloc.stop()
    assert traced_bytes[1] - traced_bytes[0] < 100_000


@pytest.mark.parametrize("listen", ["10258", "localhost", "127.0.0.1:99999", "http://127.0.0.1:1", "::1:80"])
def test_malformed_listen_address_is_rejected(listen):
    with pytest.raises(InputError, match="HOST:PORT"), serve_routes(listen, {}):
        pass


def test_port_in_use_error_includes_the_address():
    with socket.create_server(("127.0.0.1", 0)) as bound_socket:
        listen = f":{bound_socket.getsockname()[1]}"
        with pytest.raises(RebalancerError, match=f"{listen}: Address already in use"), serve_routes(listen, {}):
            pass


def test_pass_is_rescheduled_after_the_clock_steps_back_one_hour(service, monkeypatch):
    """Only the clock in `loop` is set back, so the pass that it reschedules one hour earlier runs immediately."""
    service.start_thread(build_result, (3600, None, None))
    service.wait_for_metric("passes_total complete", 1)
    stepped_clock = SimpleNamespace(time=lambda: time.time() - 3600, monotonic=time.monotonic, sleep=time.sleep)
    monkeypatch.setattr(loop, "time", stepped_clock)
    service.wait_for_metric("passes_total complete", 2)
    assert service.fetch_path("/healthz").status == 200
