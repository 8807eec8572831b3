from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from rebalancer.errors import InputError
from rebalancer.service.schedule import adjust_next_run_time, create_trigger


def get_fire_times(cron_expression, start, count, zone=None):
    schedule, now, previous_fire_time, fire_times = (
        create_trigger(None, cron_expression, zone),
        datetime.fromisoformat(start),
        None,
        [],
    )
    for _ in range(count):
        previous_fire_time = schedule.get_next_fire_time(previous_fire_time, now)
        fire_times.append(previous_fire_time.astimezone(ZoneInfo(zone or "UTC")))
    return fire_times


@pytest.mark.parametrize(
    ("cron_expression", "expected"),
    [
        ("0 9 * * 1-5", ["Mon 02 09:00", "Tue 03 09:00", "Wed 04 09:00"]),
        ("0 9 * * 0", ["Sun 01 09:00", "Sun 08 09:00"]),
        ("0 9 ? * SUN-mon", ["Sun 01 09:00", "Mon 02 09:00", "Sun 08 09:00"]),
        ("0 0 10 * fri", ["Fri 06 00:00", "Tue 10 00:00", "Fri 13 00:00"]),
        ("0 0 */10 * fri", ["Fri 06 00:00", "Wed 11 00:00", "Fri 13 00:00"]),
        ("0 0 */1 * fri", ["Fri 06 00:00", "Fri 13 00:00"]),
        ("0 0 * * */3", ["Wed 04 00:00", "Sat 07 00:00", "Sun 08 00:00"]),
        ("*/90 * * * *", ["Sun 01 01:00", "Sun 01 02:00"]),
        ("40/10 3,5 * mar *", ["Sun 01 03:40", "Sun 01 03:50", "Sun 01 05:40"]),
        (" 0\t9  * * *\r\n", ["Sun 01 09:00", "Mon 02 09:00"]),
        ("@weekly", ["Sun 08 00:00", "Sun 15 00:00"]),
        ("0 0 29 2 *", ["Tue 29 00:00", "Sun 29 00:00"]),
    ],
)
def test_cron_expression_matches_cronjob_semantics(cron_expression, expected):
    assert [
        f"{fire_time:%a %d %H:%M}"
        for fire_time in get_fire_times(cron_expression, "2026-03-01T00:00:30Z", len(expected))
    ] == expected


def test_a_time_that_daylight_saving_skips_is_skipped():
    fire_times = get_fire_times("30 2 * * *", "2026-03-28T00:00Z", 2, "Europe/Berlin")
    assert [fire_time.isoformat() for fire_time in fire_times] == [
        "2026-03-28T02:30:00+01:00",
        "2026-03-30T02:30:00+02:00",
    ]


def test_a_time_that_daylight_saving_repeats_fires_twice():
    fire_times = get_fire_times("30 2 * * *", "2026-10-24T12:00Z", 2, "Europe/Berlin")
    assert [fire_time.isoformat() for fire_time in fire_times] == [
        "2026-10-25T02:30:00+02:00",
        "2026-10-25T02:30:00+01:00",
    ]


def test_time_zone_with_a_fractional_hour_offset_is_supported():
    assert (
        get_fire_times("@daily", "2026-03-01T00:00Z", 1, "Asia/Kathmandu")[0].isoformat() == "2026-03-02T00:00:00+05:45"
    )


def test_the_every_macro_is_an_interval():
    assert create_trigger(None, "@every 1h30m", None).interval == create_trigger(5400, None, None).interval


@pytest.mark.parametrize(
    ("interval_seconds", "cron_expression", "zone", "expected_message"),
    [
        (None, "* * * *", None, "needs 5 fields"),
        (None, "0 * * * * *", None, "has 6"),
        (None, "", None, "has 0"),
        (None, "60 * * * *", None, "minute '60' should be 0 to 59"),
        (None, "0 0 * * 7", None, "0 to 6, or sun to sat"),
        (None, "0 22-2 * * *", None, "starts after its end"),
        (None, "*/0 * * * *", None, "at least 1"),
        (None, "0 0 * * 5#2", None, "should look like"),
        (None, "0 0 30 2 *", None, "matches no date"),
        (None, "@reboot", None, "@hourly"),
        (None, "@every 5", None, "with a unit"),
        (None, "CRON_TZ=UTC 0 * * * *", None, "--time-zone"),
        (None, "1," * 1000, None, "longer than"),
        (None, "@daily", "Berlin", "Europe/Berlin"),
        (None, "@daily", "Europe", "unknown"),
        (0, None, None, "above 0"),
        (1e15, None, None, "at most 366d"),
        (60, "@daily", None, "not both"),
        (60, None, "UTC", "applies to --schedule"),
        (None, None, None, "needs --every"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_invalid_schedule_is_rejected_with_a_specific_message(
    interval_seconds, cron_expression, zone, expected_message
):
    with pytest.raises(InputError, match=expected_message):
        create_trigger(interval_seconds, cron_expression, zone)


@pytest.mark.parametrize(
    ("interval_seconds", "cron_expression", "step", "now", "expected"),
    [
        (300, None, -3600, "11:02:00", "11:05:00"),
        (300, None, 3600, "13:02:00", "13:05:00"),
        (None, "*/5 * * * *", -3600, "11:02:00", "11:05:00"),
        (None, "*/5 * * * *", 3600, "13:02:00", "13:02:00"),
        (None, "*/5 * * * *", -20, "11:59:50", "12:05:00"),
    ],
)
def test_next_pass_is_rescheduled_after_a_clock_step(interval_seconds, cron_expression, step, now, expected):
    def parse_time(time_text):
        return datetime.fromisoformat(f"2027-01-05T{time_text}Z")

    assert adjust_next_run_time(
        create_trigger(interval_seconds, cron_expression, None), parse_time("12:05:00"), parse_time(now), step
    ) == parse_time(expected)
