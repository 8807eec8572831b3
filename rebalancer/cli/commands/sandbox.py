"""The subcommands that run in a temporary cluster: demo and rehearse."""

from typing import Any

import click

from rebalancer.cli import options


@click.command(cls=options.Command)
@options.output_option
@options.logging_options
def demo(**_: Any) -> int:
    """Build an imbalanced cluster in a local sandbox, and run a live pass on it. No other cluster is contacted."""
    from rebalancer.cli.handlers.sandbox import run_demo_command

    return run_demo_command(options.initialize_settings())


@click.command(cls=options.Command)
@click.option("--snapshot", type=click.Path(readable=False), metavar="FILE", help="A snapshot, or kubectl's output.")
@options.policy_option
@options.scope_options
@click.option("--max-evictions", metavar="N", help="Maximum evictions; overrides the policy's total.")
@click.option("--timeout", metavar="DURATION", help="How long the pass may take. [default: 10m]")
@options.output_option
@options.logging_options
def rehearse(**_: Any) -> int:
    """Run a pass on a copy of a snapshot in a sandbox, and compare the real scheduler with the prediction."""
    from rebalancer.cli.handlers.sandbox import run_rehearse_command

    return run_rehearse_command(options.initialize_settings())
