"""Parses a cron expression with the semantics of a Kubernetes CronJob.

APScheduler's own CronTrigger differs: it numbers weekdays from Monday, requires both day fields to match, rejects
macros and large steps, and fires at a time that daylight saving skips.
"""

import re
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta, tzinfo
from typing import NamedTuple

from apscheduler.triggers.base import BaseTrigger

from rebalancer.errors import InputError

MACROS = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}
MAX_EXPRESSION_LENGTH = 1000
# The next 29 February can be eight years away.
_MAX_LOOKAHEAD = timedelta(days=8 * 366)
_MINUTE = timedelta(minutes=1)
_TERM_PATTERN = re.compile(r"(?:[*?]|(?P<first>[a-z0-9]+)(?:-(?P<last>[a-z0-9]+))?)(?:/(?P<step>[0-9]+))?")


class _CronField(NamedTuple):
    """One of the five fields of a cron expression, with its valid range and value names."""

    display_name: str
    min_value: int
    max_value: int
    names: Sequence[str] = ()

    def parse_value(self, token: str) -> int:
        if token in self.names:
            return self.min_value + self.names.index(token)
        if token.isdigit() and self.min_value <= int(token) <= self.max_value:
            return int(token)
        name_range = f", or {self.names[0]} to {self.names[-1]}" if self.names else ""
        raise InputError(
            f"the {self.display_name} {token!r} should be {self.min_value} to {self.max_value}{name_range}"
        )

    def parse_values(self, text: str) -> set[int]:
        return {value for term in text.lower().split(",") for value in self._parse_range(term)}

    def _parse_range(self, term: str) -> range:
        match = _TERM_PATTERN.fullmatch(term)
        if match is None:
            raise InputError(f"the {self.display_name} {term!r} should look like *, 5, 1-5 or */2")
        first, last, step = self.min_value, self.max_value, int(match["step"] or 1)
        if match["first"]:
            first = self.parse_value(match["first"])
            # 5/10 runs from 5 to the end.
            last = self.parse_value(match["last"]) if match["last"] else last if match["step"] else first
        if first > last:
            raise InputError(
                f"the {self.display_name} range {term!r} starts after its end; split it in two with a comma"
            )
        if step == 0:
            raise InputError(f"the step in {term!r} should be at least 1")
        return range(first, last + 1, step)


_FIELDS = (
    _CronField("minute", 0, 59),
    _CronField("hour", 0, 23),
    _CronField("day of the month", 1, 31),
    _CronField("month", 1, 12, ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")),
    _CronField("day of the week", 0, 6, ("sun", "mon", "tue", "wed", "thu", "fri", "sat")),
)


class CronJobTrigger(BaseTrigger):  # type: ignore[misc]
    """An APScheduler trigger that fires when a CronJob with this schedule and time zone would."""

    def __init__(self, expression: str, zone: tzinfo) -> None:
        fields = _split_fields(expression)
        self._zone = zone
        self._minutes, self._hours, self._days, self._months, self._weekdays = map(
            _CronField.parse_values, _FIELDS, fields
        )
        self._must_match_both_day_fields = _is_wildcard(fields[2]) or _is_wildcard(fields[4])
        if self.get_next_fire_time(None, datetime.now(UTC)) is None:
            raise InputError("it matches no date")

    def get_next_fire_time(self, previous_fire_time: datetime | None, now: datetime) -> datetime | None:
        # Iterating in UTC and converting to local time omits a skipped hour, and visits a repeated hour twice.
        candidate = (previous_fire_time or now).astimezone(UTC).replace(second=0, microsecond=0) + _MINUTE
        end = candidate + _MAX_LOOKAHEAD
        while candidate < end:
            local_time = candidate.astimezone(self._zone)
            if not (local_time.hour in self._hours and self._matches_date(local_time)):
                candidate += (60 - local_time.minute) * _MINUTE
            elif local_time.minute in self._minutes:
                return candidate
            else:
                candidate += _MINUTE
        return None

    def _matches_date(self, local_time: datetime) -> bool:
        matches = (local_time.day in self._days, local_time.isoweekday() % 7 in self._weekdays)
        return local_time.month in self._months and (all(matches) if self._must_match_both_day_fields else any(matches))


def _split_fields(expression: str) -> list[str]:
    if len(expression) > MAX_EXPRESSION_LENGTH:
        raise InputError(f"it is longer than {MAX_EXPRESSION_LENGTH} characters")
    if "TZ=" in expression:
        raise InputError("give the zone with --time-zone")
    if expression.startswith("@") and expression not in MACROS:
        raise InputError(f"the macros are {', '.join(MACROS)} and @every DURATION")
    fields = MACROS.get(expression, expression).split()
    if len(fields) != len(_FIELDS):
        raise InputError(f"it needs 5 fields, in quotes, such as '*/10 * * * *', and has {len(fields)}")
    return fields


def _is_wildcard(text: str) -> bool:
    """Returns whether the day field `text` counts as unrestricted. Unlike in Vixie cron, `*/2` does not."""
    return any(re.fullmatch(r"[*?](/0*1)?", term) for term in text.split(","))
