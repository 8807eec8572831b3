"""Runs one pass and exits, or runs as a service."""

import logging
import threading

import msgspec

from rebalancer.cli.output import get_exit_code, print_report
from rebalancer.cli.progress import show_progress
from rebalancer.cli.signals import StopEvent
from rebalancer.errors import InputError, LeaseHeldError
from rebalancer.report.schema.result import Result
from rebalancer.report.wording.summaries import summarize_result
from rebalancer.runner.run_pass import DrainRequest, is_dry_run, run_pass
from rebalancer.runner.settings import Settings
from rebalancer.strategies.move_pod import MoveRequest


def run_balance_command(settings: Settings) -> int:
    is_service = settings.every is not None or settings.schedule is not None
    if (settings.without_node or settings.with_node) and (not is_dry_run(settings) or settings.plan or is_service):
        raise InputError(
            "--without-node and --with-node require --dry-run or --snapshot, and exclude --plan, --every and --schedule"
        )
    if settings.time_zone and not settings.schedule:
        raise InputError("--time-zone requires --schedule")
    if is_service and settings.once:
        raise InputError("give --once or a schedule (--every, --schedule), not both")
    if is_service:
        return _run_as_service(settings)
    if not (settings.once or is_dry_run(settings)):
        raise InputError("a mode is required: --dry-run, --once, --every or --schedule")
    return run_single_pass(settings)


def run_single_pass(settings: Settings, drain: DrainRequest | None = None, move: MoveRequest | None = None) -> int:
    # A dry run makes no temporary change, so a signal may terminate it directly.
    stop = threading.Event() if is_dry_run(settings) else StopEvent()
    try:
        with show_progress(allow_display=settings.log_format == "text"):
            result = run_pass(settings, stop, drain, move=move)
    except Exception as error:
        _export_metrics(settings, None, error)
        if isinstance(error, LeaseHeldError) and isinstance(stop, StopEvent):
            error.exit_code = stop.exit_code or error.exit_code
        raise
    _export_metrics(settings, result, None)
    _report_result(result, settings)
    return (
        stop.exit_code
        if isinstance(stop, StopEvent) and result.ending == "interrupted"
        else get_exit_code(result, settings)
    )


def _report_result(result: Result, settings: Settings) -> None:
    print_report(result, settings)
    if settings.log_format == "json":
        summary = summarize_result(result)
        fields = {"dryRun": result.dry_run, **msgspec.to_builtins(summary)}
        logging.getLogger(__name__).info("%s", summary.verdict, extra={"fields": {"result": fields}})


def _export_metrics(settings: Settings, result: Result | None, error: Exception | None) -> None:
    if settings.pushgateway or settings.metrics_file:
        from rebalancer.service.metrics import export_pass_metrics

        export_pass_metrics(result, error, pushgateway=settings.pushgateway, text_file=settings.metrics_file)


def _run_as_service(settings: Settings) -> int:
    from rebalancer.service.passes import run_scheduled_passes

    if settings.snapshot or settings.plan:
        raise InputError("--snapshot and --plan are for one pass, not for --every or --schedule")
    with show_progress(allow_display=False):
        run_scheduled_passes(settings, StopEvent(), lambda result: _report_result(result, settings))
    return 0
