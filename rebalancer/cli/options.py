"""The options that commands share.

They have no defaults here: `Settings` defines the defaults, and validates the values.
"""

import logging
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import click

from rebalancer.cli import completion
from rebalancer.cli.kubectl_syntax import SERVER_DRY_RUN, normalize_flags

if TYPE_CHECKING:
    from rebalancer.runner.settings import Settings

F = TypeVar("F", bound=Callable[..., Any])


_HELP_SECTIONS = {
    "When to run": "once dry_run every descheduling_interval schedule time_zone wait ignore_pause ignore_disturbance",
    "What may move": "policy namespace all_namespaces label_selector"
    " max_evictions plan timeout replacement_timeout min_ready usage_window",
    "As in kubectl drain": "ignore_daemonsets pod_selector grace_period skip_wait_for_delete_timeout chunk_size"
    " disable_eviction",
    "What if": "without_node with_node",
    "Which cluster": "kubeconfig context as_user as_group as_uid snapshot lease qps request_timeout",
    "Report, logs and metrics": "output detailed_exit_code log_format verbose listen pushgateway metrics_file",
}
_SECTION_BY_OPTION = {name: title for title, names in _HELP_SECTIONS.items() for name in names.split()}
# A shell alias may put these before any subcommand. A subcommand that has no use for them can safely ignore them.
_IGNORABLE_OPTIONS = {
    "dry_run",
    "policy",
    "kubeconfig",
    "context",
    "as_user",
    "as_group",
    "as_uid",
    "lease",
    "qps",
    "request_timeout",
    "log_format",
    "verbose",
}


class Command(click.Command):
    """A command that accepts kubectl's `--flag=VALUE`, and whose help lists its options under headings."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        return super().parse_args(ctx, normalize_flags(ctx, self.params, args))

    def get_short_help_str(self, limit: int = 45) -> str:
        """Returns the first paragraph of the help. It ignores `limit`, since the list of commands wraps it."""
        return " ".join((self.help or "").partition("\n\n")[0].split())

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {title: [] for title in ("Options", *_HELP_SECTIONS)}
        for param in self.get_params(ctx):
            if isinstance(param, click.Option) and (row := param.get_help_record(ctx)):
                sections[_SECTION_BY_OPTION.get(param.name or "", "Options")].append(row)
        for title, rows in sections.items():
            if rows:
                with formatter.section(title):
                    formatter.write_dl(rows)


class Group(Command, click.Group):
    """The main command, whose help lists the subcommands before the options."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        self.format_commands(ctx, formatter)
        super().format_options(ctx, formatter)


def combine_options(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    def apply_options(command: F) -> F:
        for option in reversed(options):
            command = option(command)
        return command

    return apply_options


def _create_flag_option(*names: str, help: str) -> Callable[[Any], Any]:
    return click.option(*names, is_flag=True, help=help)


def _create_file_option(*names: str, help: str) -> Callable[[Any], Any]:
    return click.option(*names, type=click.Path(readable=False), metavar="FILE", help=help)


dry_run_option = combine_options(_create_flag_option("--dry-run", help="Show the plan, and change nothing."))
policy_option = combine_options(
    click.option(
        "--policy",
        "--policy-config-file",
        "policy",
        metavar="FILE",
        shell_complete=completion.complete_policy,
        help=f"A policy file, or a preset: {', '.join(completion.list_preset_names())}. [default: built-in]",
    )
)
snapshot_option = combine_options(
    _create_file_option("--snapshot", help="Plan from a snapshot or from kubectl's output, not from a cluster.")
)
scope_options = combine_options(
    click.option(
        "-n",
        "--namespace",
        metavar="NAME",
        shell_complete=completion.complete_namespace,
        help="Evict only in this namespace. All pods count towards usage.",
    ),
    _create_flag_option("-A", "--all-namespaces", help="Evict in all namespaces, which is the default."),
    click.option(
        "-l", "--selector", "label_selector", metavar="SELECTOR", help="Evict only the pods that have these labels."
    ),
)
output_option = combine_options(
    click.option(
        "-o",
        "--output",
        type=click.Choice(["table", "wide", "json", "yaml", "markdown", "html"], case_sensitive=False),
        metavar="FORMAT",
        help="table (one screen), wide (the detail), json, yaml, markdown or html. [default: table]",
    )
)
wait_option = combine_options(_create_flag_option("--wait", help="If another pass is running, wait for it."))

mode_options = combine_options(
    _create_flag_option("--once", help="Run one pass."),
    dry_run_option,
    click.option("--every", metavar="DURATION", help="Run as a service, such as every 5m."),
    click.option(
        "--descheduling-interval", metavar="DURATION", help="The descheduler's name for --every; 0 is --once."
    ),
    click.option("--schedule", metavar="CRON", help="Run as a service, on a CronJob's schedule."),
    click.option("--time-zone", metavar="ZONE", help="The time zone of --schedule. [default: UTC]"),
)
timing_options = combine_options(
    click.option("--timeout", metavar="DURATION", help="How long a pass may take. [default: 10m]"),
    click.option(
        "--replacement-timeout",
        metavar="DURATION",
        help="How long a new pod may take to be available, unless its probes or last start need more. [default: 3m]",
    ),
    click.option(
        "--min-ready", metavar="DURATION", help="A workload's first new pod must stay ready this long. [default: 15s]"
    ),
    wait_option,
)
limit_options = combine_options(
    click.option("--max-evictions", metavar="N", help="Maximum evictions per pass; overrides the policy's total."),
    timing_options,
)
balance_options = combine_options(
    click.option(
        "--usage-window", metavar="DURATION", help="Measured usage must last this long to cause a move. [default: 45s]"
    ),
    _create_file_option("--plan", help="Make only the moves in this JSON report of a dry run."),
    click.option(
        "--without-node",
        multiple=True,
        metavar="NAME|SELECTOR",
        shell_complete=completion.complete_node,
        help="Simulate removing these nodes.",
    ),
    click.option(
        "--with-node",
        multiple=True,
        metavar="LIKE[=COUNT]",
        shell_complete=completion.complete_node,
        help="Simulate adding copies of this node.",
    ),
    _create_flag_option("--ignore-pause", help="Run even if passes are paused."),
    _create_flag_option("--ignore-disturbance", help="Run even if many nodes are unready or newly cordoned."),
)
cluster_options = combine_options(
    _create_file_option("--kubeconfig", help="[default: as kubectl, then in-cluster]"),
    click.option(
        "--context", metavar="NAME", shell_complete=completion.complete_context, help="The kubeconfig's context to use."
    ),
    click.option("--as", "as_user", metavar="USER", help="The user or service account to impersonate."),
    click.option("--as-group", multiple=True, metavar="GROUP", help="A group to impersonate. It can be repeated."),
    click.option("--as-uid", metavar="UID", help="The UID to impersonate."),
    click.option(
        "--lease", metavar="NAMESPACE/NAME", help="The Lease that a live pass holds. [default: kube-system/rebalancer]"
    ),
    click.option("--qps", metavar="N", help="Maximum API requests per second. [default: 50]"),
    click.option(
        "--request-timeout", metavar="DURATION", help="Timeout of an API request, including its retries. [default: 30s]"
    ),
)
monitoring_options = combine_options(
    _create_flag_option(
        "--detailed-exit-code", help="Exit 4 if a dry run plans any move, and 5 if a what-if does not fit."
    ),
    click.option(
        "--listen",
        metavar="HOST:PORT",
        help="Where a service serves its health and metrics. [default: 127.0.0.1:10258]",
    ),
    click.option("--pushgateway", metavar="URL", help="Push the metrics of a single pass."),
    _create_file_option("--metrics-file", help="Write the metrics of a single pass."),
)
logging_options = combine_options(
    click.option("--log-format", type=click.Choice(["text", "json"]), help="[default: text]"),
    _create_flag_option("-v", "--verbose", help="Log retries too."),
)


def get_explicit_flags() -> dict[str, Any]:
    """Returns the flags on the command line, including those before the subcommand's name.

    `rebalance --dry-run drain n1` must be a dry run.
    """
    context = click.get_current_context()
    parent_flags = _get_explicit_params(context.parent) if context.parent else {}
    if unsupported_names := parent_flags.keys() - context.params.keys() - _IGNORABLE_OPTIONS:
        name = min(unsupported_names)
        flag = "--selector for pods" if name == "label_selector" else f"--{name.replace('_', '-')}"
        raise click.UsageError(f"{context.info_name} takes no {flag}")
    return parent_flags | _get_explicit_params(context)


def _get_explicit_params(context: click.Context) -> dict[str, Any]:
    return {name: value for name, value in context.params.items() if value is not False and value not in (None, ())}


def initialize_settings() -> "Settings":
    """Returns the `Settings` of the running command, after configuring logging from them."""
    from rebalancer.cli.logs import configure_logging
    from rebalancer.runner.settings import load_settings

    settings = load_settings(get_explicit_flags())
    configure_logging(settings.log_format == "json", settings.verbose)
    if click.get_current_context().meta.get(SERVER_DRY_RUN):
        logging.getLogger(__name__).warning(
            "--dry-run=server is the same as --dry-run: PodDisruptionBudgets are checked, but no eviction is sent to"
            " admission webhooks, since most moves depend on earlier ones"
        )
    return settings
