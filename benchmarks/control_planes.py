"""The control planes for benchmarks: one that only serves static objects, and one with running controllers."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager

from benchmarks.measurement import measure_command
from rebalancer.cluster.snapshot import Snapshot
from rebalancer.cluster.usage import METRICS_API
from rebalancer.policy.schema import Policy
from rebalancer.sandbox import Json, wait_until
from rebalancer.sandbox.binaries import get_binary_directory
from rebalancer.sandbox.control_plane import ControlPlane, ControlPlaneConfig
from rebalancer.sandbox.kubelet import Kubelet
from rebalancer.sandbox.metrics import MetricsServer
from rebalancer.sandbox.processes import ProcessGroup
from rebalancer.sandbox.rehearsal import run_snapshot_copy

NO_MIN_READY_ARGUMENTS = ["--min-ready", "0s"]
"""By default a workload's first new pod must stay ready for `--min-ready`, which would dominate the time of a live run.
"""


@contextmanager
def serve_objects(objects: Iterable[Json]) -> Iterator[ControlPlane]:
    with closing(ProcessGroup(get_binary_directory())) as processes:
        # No controller may modify the objects, which are written directly to etcd.
        control_plane = ControlPlane(processes, ControlPlaneConfig(objects, controllers=["clusterrole-aggregation"]))
        control_plane.start()
        cached_list_path = "/api/v1/namespaces/default/pods?resourceVersion=0"
        wait_until("the API server's cache", lambda: control_plane.api.get(cached_list_path), 600)
        yield control_plane


@contextmanager
def serve_metrics(control_plane: ControlPlane, snapshot: Snapshot) -> Iterator[None]:
    """Serves the usage in `snapshot` as the metrics API of `control_plane` for the duration of the block."""
    with closing(MetricsServer(control_plane, Kubelet(control_plane.api))) as metrics:
        metrics.recorded_usage = snapshot.usage[METRICS_API]
        metrics.register_api()
        yield


def run_live_benchmark(snapshot: Snapshot, build_command: Callable[[ControlPlane], list[object]]) -> str:
    """Runs the command from `build_command` on a new sandbox copy of `snapshot`, under real controllers and a real
    scheduler.

    Returns a summary of its time, memory, evictions, outages and requests.
    """
    with run_snapshot_copy(snapshot, Policy()) as snapshot_copy:
        control_plane, kubelet = snapshot_copy.sandbox.control_plane, snapshot_copy.sandbox.kubelet
        command = build_command(control_plane)
        kubelet.start_recording()
        measurement, end_time = measure_command(command), time.monotonic()
        snapshot_copy.sandbox.wait_until_stable()
        requests, outage_count = control_plane.audit.read_requests(), kubelet.availability.outages.total()
        stabilization_seconds = max(0, kubelet.changed_at - end_time)
    eviction_count = sum(request.is_granted_eviction for request in requests)
    request_counts = Counter(
        request.verb if request.verb in ("list", "watch") else request.resource or request.uri for request in requests
    )
    counts = ", ".join(f"{count} {kind}" for kind, count in request_counts.most_common())
    return (
        f"{measurement}, and {stabilization_seconds:.1f} s more until pods were stable;"
        f" {eviction_count} evictions, {outage_count} outages;"
        f" {len(requests) / max(eviction_count, 1):.1f} requests for each eviction: {counts}"
    )
