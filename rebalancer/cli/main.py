"""The entry point. Commands import what they need when they run, so that `--help` and small jobs start quickly."""

import gc
import logging
import os
import sys
from typing import Any

import click

from rebalancer.cli import options
from rebalancer.cli.commands import cluster, drain, explain, policy, sandbox
from rebalancer.errors import RebalancerError
from rebalancer.report.text import escape_control_characters

_MODE_VARIABLES = ("ONCE", "DRY_RUN", "EVERY", "DESCHEDULING_INTERVAL", "SCHEDULE", "SNAPSHOT")
_EXIT_INTERRUPTED = 130


@click.group(
    "rebalance",
    cls=options.Group,
    invoke_without_command=True,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
    epilog="Most options are also environment variables: --max-evictions is REBALANCER_MAX_EVICTIONS.",
)
@options.mode_options
@options.policy_option
@options.scope_options
@options.limit_options
@options.balance_options
@options.snapshot_option
@options.cluster_options
@options.output_option
@options.monitoring_options
@options.logging_options
@click.version_option(package_name="kube-rebalancer")
@click.pass_context
def rebalance(context: click.Context, /, **_: Any) -> int:
    """Rebalance a Kubernetes cluster: predict where each pod will be scheduled, evict only when it helps, and verify.

    Start with `rebalance --dry-run`, or try it on a temporary local cluster with `rebalance demo`.
    """
    if context.invoked_subcommand:
        return 0
    if not options.get_explicit_flags() and not any(os.environ.get(f"REBALANCER_{mode}") for mode in _MODE_VARIABLES):
        click.echo(context.get_help())
        return 0
    from rebalancer.cli.handlers.balance import run_balance_command

    return run_balance_command(options.initialize_settings())


@rebalance.command(cls=options.Command)
def version() -> None:
    """Print the version, as --version does. No cluster is contacted."""
    from importlib import metadata

    click.echo(f"{click.get_current_context().find_root().info_name}, version {metadata.version('kube-rebalancer')}")


@rebalance.command(cls=options.Command)
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print the script that completes commands, options, contexts, namespaces, nodes and presets in a shell."""
    from click.shell_completion import get_completion_class

    if completion_class := get_completion_class(shell):
        click.echo(completion_class(rebalance, {}, "rebalance", "_REBALANCE_COMPLETE").source())


for _module in (cluster, drain, explain, policy, sandbox):
    for _command in vars(_module).values():
        if isinstance(_command, click.Command):
            rebalance.add_command(_command)


def main() -> None:
    # A snapshot is millions of objects with no reference cycles, which the garbage collector would traverse repeatedly.
    gc.disable()
    # Nothing here multiplies matrices, and numpy would start a thread for each of the node's cores to do it.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Pydantic would search every installed package for a plugin.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")
    try:
        exit_code = rebalance.main(standalone_mode=False, complete_var="_REBALANCE_COMPLETE") or 0
    except click.ClickException as error:
        error.show()
        exit_code = error.exit_code
    except click.Abort:
        exit_code = _EXIT_INTERRUPTED
    except RebalancerError as error:
        exit_code = _report_error(error)
    gc.freeze()  # This skips the garbage collector's final traversal on exit.
    sys.exit(exit_code)


def _report_error(error: RebalancerError) -> int:
    from rebalancer.cli.logs import has_json_logs

    if has_json_logs():
        logging.getLogger(__name__).error("%s", error)
    else:
        click.echo("\n".join(map(escape_control_characters, f"error: {error}".split("\n"))), err=True)
    return error.exit_code
