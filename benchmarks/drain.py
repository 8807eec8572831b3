"""Times `rebalance drain` and `kubectl drain` on the same nodes of two copies of a cluster, and counts the outages.

It passes --min-ready 0s, since kubectl does not wait for new pods at all.
"""

import shutil

import click

from benchmarks.clusters import generate_objects, to_snapshot
from benchmarks.control_planes import NO_MIN_READY_ARGUMENTS, run_live_benchmark
from benchmarks.measurement import REBALANCE_COMMAND
from rebalancer.cluster.api.core import Node
from rebalancer.sandbox.control_plane import ControlPlane


@click.command(help=__doc__)
@click.option("--size", default=100, help="Nodes in the cluster.")
@click.option("--drained", default=3, help="Nodes to drain.")
@click.option("--seed", default=1)
def drain(size: int, drained: int, seed: int) -> None:
    if not (kubectl := shutil.which("kubectl")):
        raise click.UsageError("kubectl is not on the PATH")
    snapshot = to_snapshot(generate_objects(size, "settled", seed))
    nodes = [node.metadata.name for node in snapshot.list_objects(Node)[:drained]]

    def build_rebalance_command(control_plane: ControlPlane) -> list[object]:
        return [
            *REBALANCE_COMMAND,
            "drain",
            *nodes,
            *NO_MIN_READY_ARGUMENTS,
            "--kubeconfig",
            control_plane.write_kubeconfig(),
        ]

    def build_kubectl_command(control_plane: ControlPlane) -> list[object]:
        cache_directory = control_plane.directory / "kubectl-cache"
        return [
            kubectl,
            "drain",
            *nodes,
            "--timeout=10m",
            "--kubeconfig",
            control_plane.write_kubeconfig(),
            "--cache-dir",
            cache_directory,
        ]

    click.echo(
        f"rebalance drain {' '.join(NO_MIN_READY_ARGUMENTS)}: {run_live_benchmark(snapshot, build_rebalance_command)}"
    )
    click.echo(f"kubectl drain: {run_live_benchmark(snapshot, build_kubectl_command)}")


if __name__ == "__main__":
    drain()
