"""The subcommands that work on a policy alone: check and convert."""

from typing import Any

import click

from rebalancer.cli import completion, options

_file_argument = click.argument("file", required=False, shell_complete=completion.complete_policy)


@click.command(cls=options.Command)
@_file_argument
@options.policy_option
def check(file: str | None, **_: Any) -> None:
    """Validate a policy offline. For a descheduler policy, list the differences in behaviour."""
    from rebalancer.cli.handlers.policy import check_policy

    check_policy(file)


@click.command(cls=options.Command)
@_file_argument
@options.policy_option
def convert(file: str | None, **_: Any) -> None:
    """Print a policy in the native form, which gives the same plan."""
    from rebalancer.cli.handlers.policy import convert_policy

    convert_policy(file)
