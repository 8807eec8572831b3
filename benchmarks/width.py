"""Times each command, strategy and cluster shape from snapshot files, and prints a Markdown table.

Each case also runs at a tenth of the size. The growth is the ratio of the two CPU times, without start-up, so 10 is
linear.
"""

import json
import tempfile
from collections.abc import Iterator
from pathlib import Path

import click

from benchmarks.clusters import SCENARIOS, generate_objects, to_snapshot
from benchmarks.measurement import REBALANCE_COMMAND, measure_command
from benchmarks.upstream import BALANCE_STRATEGIES
from rebalancer.cluster.files.snapshot_file import write_snapshot
from rebalancer.sandbox import Json

# A shorter time is mostly noise, so no growth is computed from it.
_MIN_SECONDS = 0.1
_STRATEGIES: Json = {
    **BALANCE_STRATEGIES,
    "HighNodeUtilization": {"thresholds": {"cpu": 45, "memory": 45}},
    "RemovePodsViolatingNodeAffinity": {},
    "RemovePodsViolatingNodeTaints": {},
    "RemovePodsViolatingInterPodAntiAffinity": {},
    "RemovePodsViolatingTopologySpreadConstraint": {"constraints": ["DoNotSchedule", "ScheduleAnyway"]},
    "RemovePodsHavingTooManyRestarts": {"podRestartThreshold": 5},
    "PodLifeTime": {"maxPodLifeTimeSeconds": 86400},
    "RemoveFailedPods": {},
    "MakeRoomForPendingPods": {},
}


def _iter_cases(output_directory: Path) -> Iterator[tuple[str, str | None, list[object]]]:
    """Yields the name, cluster scenario and command-line arguments of each case.

    Policy files are written to `output_directory`.
    """

    def write_native_policy(
        strategies: Json, total: str = "unlimited", scoring: str = "LeastAllocated"
    ) -> list[object]:
        path = output_directory / f"{'-'.join(strategies)}-{total}-{scoring}.yaml"
        sections = {"strategies": strategies, "limits": {"total": total}, "scheduler": {"scoring": scoring}}
        path.write_text(json.dumps({"version": 1, **sections}))
        return ["--policy", path]

    balance_arguments = write_native_policy(BALANCE_STRATEGIES)
    yield "`--help`", None, ["--help"]
    yield "`check`", None, ["check", *balance_arguments]
    yield "built-in policy", "typical", ["--dry-run"]
    for scenario in ("apps", "tainted", "tenants", "autoscaled", "gpus", "scaled-up"):
        yield f"built-in policy on `{scenario}`", scenario, ["--dry-run"]
    for scenario in SCENARIOS:
        yield f"shape `{scenario}`", scenario, ["--dry-run", *balance_arguments]
    for name, arguments in _STRATEGIES.items():
        scoring = "MostAllocated" if name == "HighNodeUtilization" else "LeastAllocated"
        yield name, "troubled", ["--dry-run", *write_native_policy({name: arguments}, "auto", scoring)]
    yield "the `bin-packing` preset", "typical", ["--dry-run", "--policy", "bin-packing"]
    yield "the `bin-packing` preset on `gpus`", "gpus", ["--dry-run", "--policy", "bin-packing"]
    for output in ("json", "yaml", "markdown", "html"):
        yield f"`-o {output}`", "typical", ["--dry-run", *balance_arguments, "-o", output]
    yield "`snapshot`", "typical", ["snapshot"]
    yield "`explain`", "typical", ["explain", "deploy/app-0", "-n", "team-0", *balance_arguments]
    five_nodes = [f"node-{index:05}" for index in range(5)]
    yield "`drain` of 5 nodes", "typical", ["drain", "--dry-run", *five_nodes]
    yield "`drain --rolling` of 5 nodes", "typical", ["drain", "--rolling", "--dry-run", *five_nodes]
    yield "what-if without a zone", "typical", ["--dry-run", "--without-node", "topology.kubernetes.io/zone=a"]
    yield "what-if with 20 nodes", "typical", ["--dry-run", *balance_arguments, "--with-node", "node-00000=20"]


def _write_cluster(output_directory: Path, size: int, scenario: str, seed: int) -> Path:
    """Writes a snapshot file to `output_directory`, unless it is there already, and returns its path."""
    path = output_directory / f"{scenario}-{size}-{seed}.json"
    if not path.exists():
        with path.open("wb") as file:
            write_snapshot(to_snapshot(generate_objects(size, scenario, seed)), file)
    return path


@click.command(help=__doc__)
@click.option("--size", "full_size", type=click.IntRange(min=100), default=5000, help="Nodes.")
@click.option("--seed", default=2)
@click.option("--only", default="", help="Run the cases that have this in their name.")
@click.option("--keep", type=click.Path(file_okay=False, path_type=Path), help="Keep and reuse the snapshots here.")
def width(full_size: int, seed: int, only: str, keep: Path | None) -> None:
    sizes = (full_size // 10, full_size)
    with tempfile.TemporaryDirectory() as temporary_directory:
        output_directory = keep or Path(temporary_directory)
        output_directory.mkdir(exist_ok=True)
        click.echo(f"| Case | {sizes[0]:,} nodes | {sizes[1]:,} nodes | Growth |\n|---|---|---|---|")
        minimal_command = [
            *REBALANCE_COMMAND,
            "--dry-run",
            "--snapshot",
            _write_cluster(output_directory, 3, "typical", seed),
        ]
        startup_seconds = min(measure_command(minimal_command).cpu_seconds for _ in range(3))
        for name, scenario, arguments in _iter_cases(output_directory):
            if only not in name:
                continue
            # A blocked drain exits 1, and is as much work.
            allowed_exit_codes = (0, 1) if "drain" in arguments else (0,)
            measurements = []
            for size in sizes:
                source = ["--snapshot", _write_cluster(output_directory, size, scenario, seed)] if scenario else []
                measurements.append(measure_command([*REBALANCE_COMMAND, *arguments, *source], allowed_exit_codes))
            small_seconds, full_seconds = (measurement.cpu_seconds - startup_seconds for measurement in measurements)
            growth = f"{full_seconds / small_seconds:.0f}x" if scenario and small_seconds > _MIN_SECONDS else ""
            click.echo(f"| {name} | {' | '.join(map(str, measurements))} | {growth} |")


if __name__ == "__main__":
    width()
