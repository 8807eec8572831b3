"""The policy that both tools are given, and how upstream is run."""

import json
import tempfile
from pathlib import Path

import click

from rebalancer.sandbox import Json

_LOW_NODE_UTILIZATION_ARGUMENTS = {
    "thresholds": {"cpu": 30, "memory": 30},
    "targetThresholds": {"cpu": 65, "memory": 65},
}
BALANCE_STRATEGIES: Json = {"LowNodeUtilization": _LOW_NODE_UTILIZATION_ARGUMENTS, "RemoveDuplicates": {}}

upstream_option = click.option(
    "--upstream", type=click.Path(exists=True, dir_okay=False, resolve_path=True), help="A descheduler binary."
)


def write_policy(output_directory: Path, node_fit: bool = True, disable_evictions: bool = False) -> Path:
    """Writes an upstream policy to `output_directory`, and returns its path.

    If `disable_evictions` is true, its eviction limit is 0.
    """
    arguments = {"DefaultEvictor": {"nodeFit": node_fit}, **BALANCE_STRATEGIES}
    profile = {
        "name": "benchmark",
        "pluginConfig": [{"name": name, "args": args} for name, args in arguments.items()],
        "plugins": {"balance": {"enabled": list(BALANCE_STRATEGIES)}},
    }
    policy = {"apiVersion": "descheduler/v1alpha2", "kind": "DeschedulerPolicy", "profiles": [profile]}
    with tempfile.NamedTemporaryFile("w", suffix=".yaml", dir=output_directory, delete=False) as file:
        json.dump(policy | ({"maxNoOfPodsToEvictTotal": 0} if disable_evictions else {}), file)
    return Path(file.name)


def build_upstream_command(binary: str, kubeconfig: Path, policy: Path, port: int = 0) -> list[object]:
    """Returns the command line that runs upstream's `binary` on loopback, since by default it listens on every
    interface.

    With `port` 0 it does not listen.
    """
    listen_arguments = ["--bind-address=127.0.0.1", f"--secure-port={port}"]
    return [binary, "--kubeconfig", kubeconfig, "--policy-config-file", policy, *listen_arguments]
