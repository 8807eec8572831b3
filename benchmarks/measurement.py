"""Measures the wall time and peak memory of whole processes."""

import math
import os
import statistics
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

REBALANCE_COMMAND = [sys.executable, "-m", "rebalancer"]
_STOPWATCH_COMMAND = [sys.executable, "-I", "-S", Path(__file__).with_name("stopwatch.py")]


class Measurement(NamedTuple):
    seconds: float
    mebibytes: float
    cpu_seconds: float = math.nan

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.mebibytes:,.0f} MiB"


def build_minimal_environment() -> dict[str, str]:
    """Returns an environment in which a command has no kubeconfig or setting other than those in its arguments."""
    return {"PATH": os.environ["PATH"], "KUBECONFIG": os.devnull}


def capture_output(command: Sequence[object]) -> bytes:
    return subprocess.run(
        list(map(str, command)), env=build_minimal_environment(), stdout=subprocess.PIPE, check=True
    ).stdout


def measure_command(command: Sequence[object], allowed_exit_codes: Sequence[int] = (0,)) -> Measurement:
    exit_code, seconds, kibibytes, cpu_seconds = map(float, capture_output([*_STOPWATCH_COMMAND, *command]).split())
    if exit_code not in allowed_exit_codes:
        sys.exit(f"exit code {exit_code:.0f} from: {' '.join(map(str, command))}")
    return Measurement(seconds, kibibytes / 1024, cpu_seconds)


def compute_median(measurements: Sequence[Measurement]) -> Measurement:
    return Measurement(*map(statistics.median, zip(*measurements, strict=True)))
