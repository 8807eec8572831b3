"""The subcommands that act on a cluster: snapshot, status, cleanup, pause and resume."""

from pathlib import Path
from typing import Any

import click

from rebalancer.cli import options


@click.command(cls=options.Command)
@click.argument("file", required=False, type=click.Path(dir_okay=False, readable=False, path_type=Path))
@options.policy_option
@options.snapshot_option
@options.cluster_options
@options.logging_options
def snapshot(file: Path | None, **_: Any) -> None:
    """Write a cluster snapshot to FILE or stdout, with no environment values, commands or secrets."""
    from rebalancer.cli.handlers.snapshot import export_snapshot

    export_snapshot(options.initialize_settings(), file)


@click.command(cls=options.Command)
@click.option("-o", "--output", type=click.Choice(["table", "wide", "json"]), help="[default: table]")
@options.policy_option
@options.cluster_options
@options.logging_options
def status(**_: Any) -> None:
    """Show recent passes, the Lease holder, any pause, backoffs and temporary changes."""
    from rebalancer.cli.handlers.state import print_status

    print_status(options.initialize_settings())


@click.command(cls=options.Command)
@options.dry_run_option
@options.wait_option
@click.option(
    "--pause-for",
    envvar="REBALANCER_PAUSE_FOR",
    metavar="DURATION",
    help="First pause passes for at least this long, as before an uninstall.",
)
@options.cluster_options
@options.logging_options
def cleanup(pause_for: str | None, **_: Any) -> None:
    """Remove the taints and reattach the pods that a killed pass left."""
    from rebalancer.cli.handlers.state import run_cleanup_command

    run_cleanup_command(options.initialize_settings(), pause_for)


@click.command(cls=options.Command)
@click.option(
    "--for", "duration", required=True, envvar="REBALANCER_FOR", metavar="DURATION", help="How long, such as 2h."
)
@options.cluster_options
@options.logging_options
def pause(duration: str, **_: Any) -> None:
    """Pause all passes for a duration. A running pass starts no further move."""
    from rebalancer.cli.handlers.state import pause_passes

    pause_passes(options.initialize_settings(), duration)


@click.command(cls=options.Command)
@options.cluster_options
@options.logging_options
def resume(**_: Any) -> None:
    """End a pause."""
    from rebalancer.cli.handlers.state import resume_passes

    resume_passes(options.initialize_settings())
