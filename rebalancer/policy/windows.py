"""The times of the week at which pods may be evicted."""

import re
from datetime import UTC, datetime, tzinfo
from typing import Annotated, Literal, Self, get_args

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from rebalancer.policy.values import Section

Day = Literal["mon", "tue", "wed", "thu", "fri", "sat", "sun"]
_DAYS = get_args(Day)
_FULL_DAY_NAMES = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")


def _normalize_day(value: object) -> object:
    name = str(value).lower()
    return name[:3] if name in _FULL_DAY_NAMES else name


def _parse_time_of_day(value: object) -> str:
    """Validates `value` as HH:MM, and returns it zero-padded so that times compare as strings."""
    if not isinstance(value, str) or not re.fullmatch(r"(?:[01]?[0-9]|2[0-3]):[0-5][0-9]|24:00", value):
        raise ValueError('should be a time from "00:00" to "24:00", in quotes: some tools turn 22:00 into 1320')
    return value.zfill(5)


def _load_time_zone(name: str) -> tzinfo:
    if name == "UTC":
        return UTC
    from zoneinfo import ZoneInfo

    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError("unknown time zone; give a name such as Europe/Berlin or UTC") from None


_TimeOfDay = Annotated[str, BeforeValidator(_parse_time_of_day)]


class Window(Section):
    """From `start` on each of `days`, until `end`, which may be past midnight."""

    days: tuple[Annotated[Day, BeforeValidator(_normalize_day)], ...] = Field(
        (), description="The days on which the window opens. If omitted, every day."
    )
    start: _TimeOfDay = Field("00:00", description="When it opens, as HH:MM.")
    end: _TimeOfDay = Field("24:00", description="When it closes. A time before `start` is on the next day.")
    time_zone: Annotated[str, AfterValidator(lambda name: str(_load_time_zone(name)))] = Field(
        "UTC", description="An IANA name, such as `Europe/Berlin`."
    )

    @model_validator(mode="after")
    def _check_duration(self) -> Self:
        if self.start in (self.end, "24:00"):
            raise ValueError("start must differ from end, and be before 24:00; for the whole day, leave both out")
        return self

    def contains_timestamp(self, now: float) -> bool:
        local_time = datetime.fromtimestamp(now, _load_time_zone(self.time_zone))
        time_of_day, weekday = f"{local_time:%H:%M}", local_time.weekday()
        if self.start < self.end:
            return self._includes_weekday(weekday) and self.start <= time_of_day < self.end
        return (self._includes_weekday(weekday) and time_of_day >= self.start) or (
            self._includes_weekday(weekday - 1) and time_of_day < self.end
        )

    def _includes_weekday(self, weekday: int) -> bool:
        return not self.days or _DAYS[weekday] in self.days
