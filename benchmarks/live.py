"""Times one live pass under real controllers and a real scheduler, and counts its requests.

It passes --min-ready 0s, since upstream does not wait to see that a new pod stays ready either.
"""

from functools import partial

import click

from benchmarks.clusters import generate_objects, to_snapshot
from benchmarks.control_planes import NO_MIN_READY_ARGUMENTS, run_live_benchmark
from benchmarks.measurement import REBALANCE_COMMAND
from benchmarks.upstream import build_upstream_command, upstream_option, write_policy
from rebalancer.sandbox.control_plane import ControlPlane


def _build_rebalance_command(control_plane: ControlPlane) -> list[object]:
    policy = write_policy(control_plane.directory)
    return [
        *REBALANCE_COMMAND,
        "--once",
        *NO_MIN_READY_ARGUMENTS,
        "--kubeconfig",
        control_plane.write_kubeconfig(),
        "--policy",
        policy,
    ]


def _build_upstream_live_command(binary: str, control_plane: ControlPlane) -> list[object]:
    return build_upstream_command(binary, control_plane.write_kubeconfig(), write_policy(control_plane.directory))


@click.command(help=__doc__)
@click.option("--size", default=160, help="Nodes.")
@click.option("--seed", default=1)
@upstream_option
def live(size: int, seed: int, upstream: str | None) -> None:
    snapshot = to_snapshot(generate_objects(size, seed=seed))
    click.echo(
        f"rebalance --once {' '.join(NO_MIN_READY_ARGUMENTS)}: {run_live_benchmark(snapshot, _build_rebalance_command)}"
    )
    if upstream:
        click.echo(
            f"upstream with nodeFit: {run_live_benchmark(snapshot, partial(_build_upstream_live_command, upstream))}"
        )


if __name__ == "__main__":
    live()
