"""Writes the report to stdout, and computes the corresponding exit code."""

import os
import shutil
import sys
from collections.abc import Iterable

import click

from rebalancer.errors import RebalancerError
from rebalancer.report.render import render_report
from rebalancer.report.schema.result import Result
from rebalancer.report.text import escape_control_characters
from rebalancer.report.wording.balance_clauses import list_successful_moves
from rebalancer.runner.settings import Settings

EXIT_FAILED, EXIT_MOVES_PLANNED, EXIT_DOES_NOT_FIT = 1, 4, 5
_DEFAULT_TERMINAL_SIZE = (120, 24)


def write_stdout(text: str) -> None:
    """Writes `text` to stdout. A broken pipe, such as from `head`, is ignored and does not affect the exit code."""
    try:
        click.echo(text.encode(errors="replace"), nl=False)
    except OSError as error:
        # Python would otherwise retry the unwritten bytes when it flushes stdout on exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):
            raise RebalancerError(f"cannot write the output: {error.strerror}") from None


def write_lines(lines: Iterable[str]) -> None:
    write_stdout("".join(f"{escape_control_characters(line)}\n" for line in lines))


def get_terminal_width() -> int:
    return shutil.get_terminal_size(_DEFAULT_TERMINAL_SIZE).columns


def should_use_colour() -> bool:
    return os.isatty(1) and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def print_report(result: Result, settings: Settings) -> None:
    width, height = shutil.get_terminal_size(_DEFAULT_TERMINAL_SIZE)
    write_stdout(render_report(result, settings.output, colour=should_use_colour(), width=width, height=height))


def get_exit_code(result: Result, settings: Settings) -> int:
    if result.ending == "failed" or (result.is_on_demand and result.ending != "complete"):
        return EXIT_FAILED
    if result.job == "move" and result.moves and not list_successful_moves(result):
        return EXIT_FAILED
    if settings.detailed_exit_code and result.job == "what-if":
        # A what-if that timed out must not exit with success.
        return {True: 0, False: EXIT_DOES_NOT_FIT, None: EXIT_FAILED}[result.fits]
    return EXIT_MOVES_PLANNED if settings.detailed_exit_code and result.dry_run and result.moves else 0
