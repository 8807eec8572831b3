"""Durations as Kubernetes writes them (`90s`, `1h30m`), with days added."""

import re
from datetime import UTC, datetime
from functools import lru_cache

from rebalancer.errors import InputError

_SECONDS_PER_UNIT = {"d": 86400, "h": 3600, "m": 60, "s": 1, "ms": 1e-3, "us": 1e-6, "µs": 1e-6, "ns": 1e-9}
_COMPONENT_PATTERN = re.compile(r"([0-9]{1,12}(?:\.[0-9]{0,12})?|\.[0-9]{1,12}) ?(ms|us|µs|ns|[dhms]) *")


def parse_duration(text: str) -> float:
    """Returns the duration `text` in seconds. Any number except 0 needs a unit, since `5` is ambiguous."""
    stripped = text.strip()
    if stripped != "0" and (not stripped or _COMPONENT_PATTERN.sub("", stripped)):
        raise InputError(f"{text[:40]!r} is not a duration: give a number with a unit, such as 90s, 5m or 1h30m")
    return sum(float(number) * _SECONDS_PER_UNIT[unit] for number, unit in _COMPONENT_PATTERN.findall(stripped))


@lru_cache(64)
def format_duration(seconds: float) -> str:
    """Returns the shortest string that `parse_duration` parses as `seconds`, to the millisecond."""
    remaining_milliseconds, parts = round(seconds * 1000), []
    for unit in ("d", "h", "m", "s", "ms"):
        count, remaining_milliseconds = divmod(remaining_milliseconds, round(_SECONDS_PER_UNIT[unit] * 1000))
        if count:
            parts.append(f"{count}{unit}")
    return "".join(parts) or "0s"


def format_time(seconds: float) -> str:
    """Returns the Unix time `seconds` in RFC 3339 format."""
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
