"""The subcommand that shows a scheduling decision."""

from typing import Any

import click

from rebalancer.cli import completion, options


@click.command(cls=options.Command)
@click.argument("subjects", nargs=-1, metavar="POD|KIND/NAME|node/NAME...", shell_complete=completion.complete_subject)
@click.option(
    "-n",
    "--namespace",
    metavar="NAME",
    shell_complete=completion.complete_namespace,
    help="The namespace of the pods. [default: the context's]",
)
@click.option("-A", "--all-namespaces", is_flag=True, help="Find the pods in all namespaces.")
@click.option("-l", "--selector", "label_selector", metavar="SELECTOR", help="Explain the pods that have these labels.")
@click.option("-o", "--output", type=click.Choice(["table", "wide", "json"]), help="[default: table]")
@options.policy_option
@options.snapshot_option
@options.cluster_options
@options.logging_options
def explain(subjects: tuple[str, ...], **_: Any) -> None:
    """Show why a pod or workload (deploy/web) would move or stay, or what a pass would do to a node (node/n1)."""
    from rebalancer.cli.handlers.explain import print_explanation

    print_explanation(options.initialize_settings(), subjects)
