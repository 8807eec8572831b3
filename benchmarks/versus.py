"""Times a dry run, and a live pass with a limit of 0, on a real API server, beside upstream if its binary is given."""

import json

import click

from benchmarks.clusters import SCENARIOS, generate_objects, to_snapshot
from benchmarks.control_planes import serve_metrics, serve_objects
from benchmarks.measurement import REBALANCE_COMMAND, Measurement, capture_output, compute_median, measure_command
from benchmarks.upstream import build_upstream_command, upstream_option, write_policy


def _measure_in_turn(commands: dict[str, list[object]], runs: int) -> dict[str, tuple[Measurement, ...]]:
    """Runs `commands` in turn, `runs` times, so that a change in the machine's speed affects them all alike."""
    rounds = [[measure_command(command) for command in commands.values()] for _ in range(runs)]
    return dict(zip(commands, zip(*rounds, strict=True), strict=True))


@click.command(help=__doc__)
@click.option("--size", default=1000, help="Nodes.")
@click.option("--shape", type=click.Choice(list(SCENARIOS)), default="typical")
@click.option("--seed", default=1)
@click.option("--runs", default=3)
@upstream_option
def versus(size: int, shape: str, seed: int, runs: int, upstream: str | None) -> None:
    with serve_objects(generate_objects(size, shape, seed)) as control_plane:
        kubeconfig, no_eviction_policy = (
            control_plane.write_kubeconfig(),
            write_policy(control_plane.directory, disable_evictions=True),
        )
        rebalance_argv = [*REBALANCE_COMMAND, "--kubeconfig", kubeconfig]
        dry_run_argv = [*rebalance_argv, "--dry-run", "--policy", write_policy(control_plane.directory)]
        commands = {
            "rebalance --dry-run": dry_run_argv,
            "rebalance --once, with a limit of 0": [*rebalance_argv, "--once", "--policy", no_eviction_policy],
            "rebalance snapshot": [*rebalance_argv, "snapshot"],
        }
        if upstream:
            # Upstream's dry run may read an empty cache. With a limit of 0, a live run does the same work and evicts
            # nothing.
            no_node_fit_policy = write_policy(control_plane.directory, node_fit=False, disable_evictions=True)
            commands["upstream with nodeFit"] = build_upstream_command(upstream, kubeconfig, no_eviction_policy)
            commands["upstream with no check"] = build_upstream_command(upstream, kubeconfig, no_node_fit_policy)
        results = _measure_in_turn(commands, runs)
        click.echo(json.loads(capture_output([*dry_run_argv, "-o", "json"]))["verdict"])
        with serve_metrics(control_plane, to_snapshot(generate_objects(size, shape, seed))):
            built_in_commands = {
                "rebalance --dry-run, built-in policy with metrics": [*rebalance_argv, "--dry-run"],
                "rebalance --once, with a limit of 0, built-in policy with metrics": [
                    *rebalance_argv,
                    "--once",
                    "--max-evictions=0",
                ],
            }
            results |= _measure_in_turn(built_in_commands, runs)
    for name, measurements in results.items():
        median = compute_median(measurements)
        click.echo(
            f"{name}: {median}, {median.cpu_seconds:.2f} s of CPU"
            f" (runs: {', '.join(f'{measurement.seconds:.2f}' for measurement in measurements)})"
        )


if __name__ == "__main__":
    versus()
