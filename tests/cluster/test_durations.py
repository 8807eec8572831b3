import pytest
from hypothesis import given
from hypothesis import strategies as st

from rebalancer.cluster.durations import format_duration, parse_duration
from rebalancer.errors import InputError
from tests.support.texts import any_text

UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1, "ms": 0.001}


@given(st.lists(st.tuples(st.integers(0, 10**6), st.sampled_from(list(UNITS))), min_size=1), st.sampled_from(["", " "]))
def test_a_duration_is_the_sum_of_its_parts(parts, separator):
    text = separator.join(f"{count}{unit}" for count, unit in parts)
    assert parse_duration(text) == pytest.approx(sum(count * UNITS[unit] for count, unit in parts))


@given(st.integers(0, 10**12))
def test_formatted_duration_round_trips_with_millisecond_precision(milliseconds):
    assert round(parse_duration(format_duration(milliseconds / 1000)) * 1000) == milliseconds


@given(st.text("0123456789.dhmsn -+e", max_size=12) | any_text(max_size=12))
def test_arbitrary_text_parses_or_raises_input_error(text):
    try:
        assert parse_duration(text) >= 0
    except InputError as error:
        assert "not a duration" in str(error)


@pytest.mark.parametrize(("text", "seconds"), [("0", 0), ("1.5h", 5400), (".5m", 30), (" 5 m ", 300), ("1h0m0s", 3600)])
def test_parse_duration_accepts_go_syntax_and_whitespace(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "5", "-5m", "5M", "1h30", "1,5h", "1 5m", "5min", "1" * 13 + "s"])
def test_ambiguous_duration_is_rejected(text):
    with pytest.raises(InputError, match="with a unit"):
        parse_duration(text)
