"""Implements `rebalance snapshot`."""

import logging
from pathlib import Path

import click

from rebalancer.cluster.files.snapshot_file import write_snapshot
from rebalancer.errors import InputError
from rebalancer.policy.loading import load_policy
from rebalancer.report.text import pluralize
from rebalancer.runner.inputs.sources import read_plan_inputs
from rebalancer.runner.settings import Settings


def export_snapshot(settings: Settings, file: Path | None) -> None:
    """Writes the snapshot to `file`, or to stdout if it is None."""
    cluster_snapshot = read_plan_inputs(settings, load_policy(settings.policy).policy, needs_nodes=False).snapshot
    try:
        with click.open_file(file or "-", "wb", atomic=bool(file and (file.is_file() or not file.exists()))) as stream:
            write_snapshot(cluster_snapshot, stream)
            stream.flush()
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(f"cannot write {file or 'the snapshot'}: {error.strerror}") from None
    logging.getLogger(__name__).info(
        "Wrote a snapshot of %s: %s", cluster_snapshot.origin, pluralize(len(cluster_snapshot.pods), "pod")
    )
