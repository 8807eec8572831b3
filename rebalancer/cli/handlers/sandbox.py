"""Implements `rebalance demo` and `rebalance rehearse`."""

from collections.abc import Callable
from functools import cache

from rebalancer.cli.output import get_exit_code, print_report
from rebalancer.cli.progress import show_progress
from rebalancer.cli.signals import StopEvent
from rebalancer.report.schema.result import Result
from rebalancer.runner.settings import Settings
from rebalancer.sandbox.runs import StopEventFactory, run_demo, run_rehearsal


def run_demo_command(settings: Settings) -> int:
    return _run_and_report(run_demo, settings)


def run_rehearse_command(settings: Settings) -> int:
    return _run_and_report(run_rehearsal, settings)


def _run_and_report(run_in_sandbox: Callable[[Settings, StopEventFactory], Result], settings: Settings) -> int:
    # The signal handlers are installed only when the pass starts, so that Ctrl-C interrupts the sandbox's setup.
    get_stop_event = cache(StopEvent)
    with show_progress(allow_display=settings.log_format == "text"):
        result = run_in_sandbox(settings, get_stop_event)
    print_report(result, settings)
    return get_stop_event().exit_code or get_exit_code(result, settings)
