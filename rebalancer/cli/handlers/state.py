"""Implements the commands that read or change the stored state: status, cleanup, pause and resume."""

from datetime import UTC, datetime

from rebalancer.cli.output import write_lines, write_stdout
from rebalancer.cli.signals import StopEvent
from rebalancer.cluster.durations import parse_duration
from rebalancer.errors import InputError, RebalancerError
from rebalancer.kube.state import StateStore
from rebalancer.policy.loading import load_policy
from rebalancer.report.formats import as_json
from rebalancer.report.formats.status_table import iter_status_lines
from rebalancer.runner.cleanup import run_cleanup
from rebalancer.runner.connection import connect_to_cluster
from rebalancer.runner.options import build_pass_options
from rebalancer.runner.settings import Settings
from rebalancer.runner.status import read_status

_MAX_PAUSE_SECONDS = 365 * 86400


def print_status(settings: Settings) -> None:
    if settings.output not in ("table", "wide", "json"):
        raise InputError(f"status prints a table or json, not {settings.output}")
    initial_backoff_seconds = load_policy(settings.policy).policy.moves.backoff
    with connect_to_cluster(settings) as api:
        cluster_status = read_status(api, build_pass_options(settings), initial_backoff_seconds)
    if settings.output == "json":
        write_stdout(as_json.encode_document(cluster_status))
    else:
        write_lines(iter_status_lines(cluster_status))


def run_cleanup_command(settings: Settings, pause_for: str | None) -> None:
    if pause_for is not None:
        _set_pause(settings, _parse_pause_duration(pause_for, "--pause-for"), keep_longer=True)
    with connect_to_cluster(settings) as api:
        orphaned_changes, failure_messages = run_cleanup(
            api, build_pass_options(settings), StopEvent(), settings.dry_run
        )
    verb = "Would revert" if settings.dry_run else "Reverted"
    write_lines(f"{verb} {change}." for change in orphaned_changes)
    if failure_messages:
        raise RebalancerError("\n".join(failure_messages))
    write_lines([f"No {'other ' if orphaned_changes else ''}temporary changes in {api.origin}."])


def pause_passes(settings: Settings, duration: str) -> None:
    _set_pause(settings, _parse_pause_duration(duration, "--for"))


def resume_passes(settings: Settings) -> None:
    _set_pause(settings, 0)


def _parse_pause_duration(duration: str, flag: str) -> float:
    seconds = parse_duration(duration)
    if not 0 < seconds <= _MAX_PAUSE_SECONDS:
        raise InputError(f"{flag} should be more than 0, and at most 365d")
    return seconds


def _set_pause(settings: Settings, seconds: float, keep_longer: bool = False) -> None:
    """Pauses passes for `seconds`, or ends the pause if `seconds` is 0.

    If `keep_longer` is true, an existing pause is never shortened.
    """
    if settings.dry_run:
        raise InputError("pause and resume have no dry run")
    with connect_to_cluster(settings) as api:
        store, paused_until = StateStore(api, settings.lease), api.get_server_time() + seconds if seconds else 0
        previous_until = store.read_state().paused_until  # This raises for a newer release's record, before any write.
        if keep_longer:
            paused_until = max(paused_until, previous_until)
        store.write_pause(paused_until)
    state = (
        f"paused until {datetime.fromtimestamp(paused_until, UTC):%Y-%m-%d %H:%M} UTC"
        if seconds
        else "no longer paused"
    )
    write_lines([f"Passes on {api.origin} are {state}."])
