"""Times a service's passes over a settled cluster, beside upstream's passes from its cache if its binary is given.

The times are those that each program reports in its own metrics. The first pass fills the caches, and is left out.
"""

import re
import ssl
import statistics
import subprocess
import time
import urllib.request
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path

import click
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.clusters import generate_objects, to_snapshot
from benchmarks.control_planes import serve_metrics, serve_objects
from benchmarks.measurement import REBALANCE_COMMAND, Measurement, build_minimal_environment
from benchmarks.upstream import build_upstream_command, upstream_option, write_policy
from rebalancer.sandbox.api import LOOPBACK
from rebalancer.sandbox.control_plane import ControlPlane
from rebalancer.sandbox.metrics import ROOT_PATH
from rebalancer.sandbox.processes import find_free_ports

_POLL_SECONDS = 0.5
_PASS_DURATION_HISTOGRAM = "rebalancer_pass_duration_seconds"


def _build_url_opener(control_plane: ControlPlane) -> urllib.request.OpenerDirector:
    tls = urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=control_plane.cert))
    return urllib.request.build_opener(urllib.request.ProxyHandler({}), tls)


def _fetch_histogram_totals(url: str, histogram: str, control_plane: ControlPlane) -> tuple[float, float]:
    """Returns the number of passes and their total seconds, from the metric `histogram` at `url`."""
    with _build_url_opener(control_plane).open(url, timeout=60) as response:
        families = text_string_to_metric_families(response.read().decode())
    samples = [sample for family in families if family.name.endswith(histogram) for sample in family.samples]
    count, seconds = (
        sum(sample.value for sample in samples if sample.name.endswith(suffix)) for suffix in ("_count", "_sum")
    )
    return count, seconds


def _iter_pass_durations(
    process: subprocess.Popen[bytes], url: str, histogram: str, control_plane: ControlPlane
) -> Iterator[float]:
    """Yields the duration in seconds of each pass of `process` after the first, as it ends."""
    previous_count = previous_seconds = 0.0
    while process.poll() is None:
        time.sleep(_POLL_SECONDS)
        with suppress(OSError):  # It may not be listening yet.
            count, seconds = _fetch_histogram_totals(url, histogram, control_plane)
            if count > previous_count > 0:
                yield (seconds - previous_seconds) / (count - previous_count)
            previous_count, previous_seconds = count, seconds
    raise click.ClickException(f"exit code {process.returncode} from: {process.args!r}")


def _measure_service(
    command: list[object], url: str, histogram: str, control_plane: ControlPlane, run_count: int
) -> str:
    control_plane.audit.skip_existing_entries()
    argv, devnull = list(map(str, command)), subprocess.DEVNULL
    with subprocess.Popen(argv, env=build_minimal_environment(), stdout=devnull, stderr=devnull) as process:
        try:
            durations = list(islice(_iter_pass_durations(process, url, histogram, control_plane), run_count))
            (peak_kib,) = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
        finally:
            process.terminate()
    eviction_count = sum(request.is_granted_eviction for request in control_plane.audit.read_requests())
    if eviction_count:
        raise click.ClickException(f"the cluster was not settled: {eviction_count} evictions; try another --seed")
    measurement = Measurement(statistics.median(durations), int(peak_kib) / 1024)
    return f"{measurement} (passes: {', '.join(f'{duration:.3f}' for duration in durations)})"


def _measure_metrics_latency(control_plane: ControlPlane) -> float:
    """Returns the seconds until the first byte of the pod metrics response.

    The fake metrics-server builds its whole response first.
    """
    request = urllib.request.Request(
        f"{control_plane.url}{ROOT_PATH}/pods", headers={"Authorization": f"Bearer {control_plane.admin_token}"}
    )
    start_time = time.monotonic()
    with _build_url_opener(control_plane).open(request, timeout=60):
        return time.monotonic() - start_time


@click.command(help=__doc__)
@click.option("--size", default=1000, help="Nodes.")
@click.option("--seed", default=1)
@click.option("--runs", default=5)
@click.option("--every", default="5s", help="Between passes.")
@upstream_option
def service(size: int, seed: int, runs: int, every: str, upstream: str | None) -> None:
    with serve_objects(generate_objects(size, "settled", seed)) as control_plane:
        kubeconfig, policy, (port,) = (
            control_plane.write_kubeconfig(),
            write_policy(control_plane.directory, node_fit=False),
            find_free_ports(1),
        )
        address = f"{LOOPBACK}:{port}"
        rebalance_argv = [*REBALANCE_COMMAND, "--every", every, "--kubeconfig", kubeconfig, "--listen", address]
        measure_rebalance = partial(
            _measure_service,
            url=f"http://{address}/metrics",
            histogram=_PASS_DURATION_HISTOGRAM,
            control_plane=control_plane,
            run_count=runs,
        )
        click.echo(f"rebalance --every: {measure_rebalance([*rebalance_argv, '--policy', policy])}")
        if upstream:
            upstream_argv = [
                *build_upstream_command(upstream, kubeconfig, policy, port),
                "--descheduling-interval",
                every,
            ]
            upstream_argv += ["--tls-cert-file", control_plane.cert, "--tls-private-key-file", control_plane.key]
            summary = _measure_service(
                upstream_argv, f"https://{address}/metrics", "descheduler_loop_duration_seconds", control_plane, runs
            )
            click.echo(f"upstream with no check: {summary}")
        # A pod that used more than it requests could overload its node, and no controller runs here to complete a move.
        with serve_metrics(control_plane, to_snapshot(generate_objects(size, "settled", seed), max_usage_ratio=1)):
            click.echo(f"the built-in policy, with metrics: {measure_rebalance(rebalance_argv)}")
            click.echo(f"of which the metrics API takes: {_measure_metrics_latency(control_plane):.2f} s")


if __name__ == "__main__":
    service()
