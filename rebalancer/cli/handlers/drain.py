"""Implements `rebalance drain`, `move` and `audit`."""

import shlex
import shutil
from typing import Any

from rebalancer.cli.handlers.balance import run_single_pass
from rebalancer.cli.output import EXIT_DOES_NOT_FIT, get_terminal_width, should_use_colour, write_stdout
from rebalancer.cluster.selectors import parse_selector
from rebalancer.errors import InputError
from rebalancer.planner.pass_constraints import NodeSelection
from rebalancer.runner.run_pass import DrainRequest
from rebalancer.runner.settings import Settings
from rebalancer.strategies.drain import DrainOptions
from rebalancer.strategies.move_pod import MoveRequest


def run_drain_command(
    settings: Settings,
    *,
    nodes: tuple[str, ...],
    selector: str | None,
    rolling: bool,
    command: str | None,
    grace_period: int | None,
    disable_eviction: bool,
    **flags: Any,
) -> int:
    """Validates the flags of the same names, runs the drain, and returns the exit code."""
    node_selection = NodeSelection(tuple(name.removeprefix("node/") for name in nodes), parse_selector(selector or ""))
    if bool(node_selection.names) == bool(node_selection.selector):
        raise InputError("name the nodes to drain, or give -l SELECTOR, but not both")
    if settings.plan or settings.without_node or settings.with_node:
        raise InputError("drain takes no --plan, --without-node or --with-node")
    if disable_eviction:
        raise InputError(
            "--disable-eviction is not supported, since it bypasses PodDisruptionBudgets; a drain without it surges"
            " past most budgets, and lists the others, which --wait-for-budgets waits for"
        )
    argv = [] if command is None else _parse_command(command)
    is_rolling = rolling or bool(argv)
    if is_rolling and settings.partial:
        raise InputError("a rolling drain must empty each node completely, so it takes no --partial")
    request = DrainRequest(node_selection, _build_drain_options(flags), is_rolling, argv, grace_period)
    return run_single_pass(settings, request)


def run_move_command(settings: Settings, subject: str, destination: str | None) -> int:
    if settings.plan or settings.without_node or settings.with_node:
        raise InputError("move takes no --plan, --without-node or --with-node")
    node_name = (destination or "").removeprefix("node/")
    if destination is not None and not node_name:
        raise InputError("--to needs the name of a node")
    return run_single_pass(settings, move=MoveRequest(subject, node_name))


def run_audit_command(settings: Settings, *, selector: str | None, **flags: Any) -> int:
    from rebalancer.report.formats.audit_report import render_audit
    from rebalancer.runner.audit import run_audit

    audit = run_audit(settings, parse_selector(selector or ""), _build_drain_options(flags))
    write_stdout(render_audit(audit, settings.output, should_use_colour(), get_terminal_width()))
    return EXIT_DOES_NOT_FIT if audit.blocked_nodes else 0


def _build_drain_options(flags: dict[str, Any]) -> DrainOptions:
    return DrainOptions(
        delete_local_data=flags["delete_emptydir_data"],
        allow_downtime=flags["allow_downtime"],
        allow_pending=flags["allow_pending"],
        wait_for_budgets=flags["wait_for_budgets"],
        wait_for_jobs=flags["wait_for_jobs"],
        force=flags["force"],
        pod_selector=parse_selector(flags["pod_selector"] or ""),
        skip_wait_seconds=max(0, flags.get("skip_wait_for_delete_timeout") or 0),
    )


def _parse_command(command: str) -> list[str]:
    try:
        argv = shlex.split(command)
    except ValueError as error:
        raise InputError(f"--run: {str(error).lower()}") from None
    if not argv:
        raise InputError("--run needs a command")
    if not shutil.which(argv[0]):
        raise InputError(f"--run: there is no program {argv[0]}, or it is not executable")
    if operator := next((argument for argument in argv if argument in ("&&", "||", "|", ";", ">", "<")), None):
        raise InputError(f"--run uses no shell, so {operator} would be an argument; put the commands in a script")
    return argv
