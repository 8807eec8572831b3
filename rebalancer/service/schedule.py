"""Triggers for scheduled passes: an interval, or a cron expression."""

from datetime import UTC, datetime, timedelta, tzinfo
from zoneinfo import ZoneInfo

from apscheduler.triggers.base import BaseTrigger
from apscheduler.triggers.interval import IntervalTrigger

from rebalancer.cluster.durations import format_duration, parse_duration
from rebalancer.errors import InputError
from rebalancer.service.cron import CronJobTrigger

MAX_INTERVAL_SECONDS = 366 * 86400
_MAX_ROUTINE_STEP_SECONDS = 60


def create_trigger(interval_seconds: float | None, cron: str | None, time_zone: str | None) -> BaseTrigger:
    """Returns a trigger for `interval_seconds` or for the expression `cron`.

    The expression is evaluated in `time_zone`, or else in UTC, regardless of the host's time zone.
    """
    if interval_seconds is not None and cron is not None:
        raise InputError("Give --every or --schedule, not both.")
    if interval_seconds is not None:
        if time_zone:
            raise InputError("--time-zone applies to --schedule; an interval has no zone.")
        return _create_interval_trigger(interval_seconds)
    if cron is None:
        raise InputError("A service needs --every, such as 5m, or --schedule, such as '*/10 * * * *'.")
    expression, zone = cron.strip(), _load_time_zone(time_zone)
    try:
        if expression.startswith("@every "):
            return _create_interval_trigger(parse_duration(expression.removeprefix("@every ")))
        return CronJobTrigger(expression, zone)
    except InputError as error:
        raise InputError(f"--schedule {expression[:80]!r}: {error}") from None


def adjust_next_run_time(trigger: BaseTrigger, next_run_time: datetime, now: datetime, step_seconds: float) -> datetime:
    """Returns `next_run_time` adjusted for a wall clock step of `step_seconds`.

    An interval `trigger` keeps its remaining delay. A cron `trigger` follows the wall clock, and the runs that a
    forward step skips are coalesced into one pass.
    """
    if isinstance(trigger, IntervalTrigger):
        return next_run_time + timedelta(seconds=step_seconds)
    # A small backward step does not reschedule, so that a routine clock correction does not repeat a run.
    if step_seconds > -_MAX_ROUTINE_STEP_SECONDS:
        return max(next_run_time, now)
    next_fire_time: datetime = trigger.get_next_fire_time(None, now)
    return next_fire_time


def _create_interval_trigger(seconds: float) -> IntervalTrigger:
    if not 0.001 <= seconds <= MAX_INTERVAL_SECONDS:
        raise InputError(
            f"The time between passes should be above 0 and at most {format_duration(MAX_INTERVAL_SECONDS)}."
        )
    return IntervalTrigger(seconds=seconds, timezone=UTC)


def _load_time_zone(name: str | None) -> tzinfo:
    try:
        return ZoneInfo(name.strip()) if name else UTC
    except (KeyError, ValueError, OSError):
        raise InputError(f"--time-zone {name!r:.80} is unknown; give a name such as Europe/Berlin or UTC.") from None
