"""The subcommands that move pods on demand, and the audit of whether they could: drain, move and audit."""

from typing import Any

import click

from rebalancer.cli import completion, options

_consent_options = options.combine_options(
    click.option(
        "--delete-emptydir-data",
        "--delete-local-data",
        is_flag=True,
        help="Also move pods with local storage, deleting its data.",
    ),
    click.option(
        "--allow-downtime", is_flag=True, help="Evict last replicas that cannot surge, which causes downtime."
    ),
    click.option(
        "--allow-pending", is_flag=True, help="Evict replicas that no other node can take. They stay Pending."
    ),
    click.option(
        "--wait-for-budgets",
        is_flag=True,
        help="Cordon, and wait up to --timeout for PodDisruptionBudgets to allow the evictions.",
    ),
    click.option(
        "--wait-for-jobs",
        is_flag=True,
        help="Let Jobs and other pods that run to completion finish, for up to --timeout.",
    ),
    click.option("--force", is_flag=True, help="Evict pods that no controller would replace."),
    click.option("--pod-selector", metavar="SELECTOR", help="Move only the pods that have these labels."),
)
_kubectl_options = options.combine_options(
    click.option("--ignore-daemonsets", is_flag=True, help="No effect: DaemonSet pods always stay."),
    click.option(
        "--grace-period",
        type=click.IntRange(max=2**31 - 1),
        metavar="SECONDS",
        help="The time for each pod to terminate. If negative, the pod's own.",
    ),
    click.option(
        "--skip-wait-for-delete-timeout",
        type=int,
        metavar="SECONDS",
        help="Do not wait for a pod whose deletionTimestamp is older than this.",
    ),
    click.option("--chunk-size", type=int, metavar="N", help="No effect: the page size of lists is fixed."),
    click.option("--disable-eviction", is_flag=True, help="Not supported: it would bypass PodDisruptionBudgets."),
)


@click.command(cls=options.Command)
@click.argument("nodes", nargs=-1, metavar="NODE...", shell_complete=completion.complete_node)
@click.option("-l", "--selector", metavar="SELECTOR", help="Drain the nodes that have these labels.")
@click.option("--partial", is_flag=True, help="If some pods cannot move, drain the others.")
@_consent_options
@click.option("--rolling", is_flag=True, help="One node at a time: drain it, wait until it is ready, and uncordon it.")
@click.option(
    "--run",
    "command",
    metavar="COMMAND",
    help="Implies --rolling, and runs for each empty node, with no shell. The node name replaces {}, or is appended.",
)
@_kubectl_options
@options.dry_run_option
@options.policy_option
@options.limit_options
@options.snapshot_option
@options.cluster_options
@options.output_option
@options.logging_options
def drain(**flags: Any) -> int:
    """Drain nodes without downtime, or list the pods that block the drain."""
    from rebalancer.cli.handlers.drain import run_drain_command

    if flags["timeout"] in ("0", "0s"):  # kubectl's default, which means no timeout.
        click.get_current_context().params["timeout"] = "365d"
    return run_drain_command(options.initialize_settings(), **flags)


@click.command(cls=options.Command)
@click.argument("subject", metavar="POD|KIND/NAME")
@click.option(
    "--to",
    "destination",
    metavar="NODE",
    shell_complete=completion.complete_node,
    help="The node to move it to. [default: any other]",
)
@click.option(
    "-n",
    "--namespace",
    metavar="NAME",
    shell_complete=completion.complete_namespace,
    help="The namespace of the pod. [default: the context's]",
)
@options.dry_run_option
@options.policy_option
@options.timing_options
@options.snapshot_option
@options.cluster_options
@options.output_option
@options.logging_options
def move(subject: str, destination: str | None, **_: Any) -> int:
    """Move a pod, or one pod of a workload (deploy/web), without downtime, or say why it cannot move."""
    from rebalancer.cli.handlers.drain import run_move_command

    return run_move_command(options.initialize_settings(), subject, destination)


@click.command(cls=options.Command)
@click.option("-l", "--selector", metavar="SELECTOR", help="Audit only the nodes that have these labels.")
@click.option(
    "-n",
    "--namespace",
    metavar="NAME",
    shell_complete=completion.complete_namespace,
    help="Audit only the workloads in this namespace.",
)
@_consent_options
@options.policy_option
@options.snapshot_option
@options.cluster_options
@options.output_option
@options.logging_options
def audit(**flags: Any) -> int:
    """List the workloads that would block a drain of their nodes, with the cause and the fix.

    It changes nothing, and exits 5 if there is a blocker. Give it the flags that you would give to `drain`.
    """
    from rebalancer.cli.handlers.drain import run_audit_command

    return run_audit_command(options.initialize_settings(), **flags)
