import pytest
from hypothesis import given
from hypothesis import strategies as st

from rebalancer.cluster.quantities import MIB, format_amount, parse_amounts, parse_milli_value_cached
from rebalancer.errors import InputError
from tests.support.texts import any_text

SUFFIX_MULTIPLIERS = {"": 1, "k": 10**3, "M": 10**6, "G": 10**9, "T": 10**12, "P": 10**15, "E": 10**18}
SUFFIX_MULTIPLIERS |= {
    "Ki": 2**10,
    "Mi": 2**20,
    "Gi": 2**30,
    "Ti": 2**40,
    "Pi": 2**50,
    "Ei": 2**60,
    "e3": 1000,
    "E+2": 100,
}
counts = st.integers(0, 10**15)


@given(counts, st.sampled_from(list(SUFFIX_MULTIPLIERS)))
def test_a_suffix_scales_a_quantity_exactly(count, suffix):
    assert parse_milli_value_cached(f"{count}{suffix}") == count * SUFFIX_MULTIPLIERS[suffix] * 1000


@given(counts)
def test_equivalent_notations_parse_to_the_same_value(milli_value):
    notations = [
        f"{milli_value}m",
        f"+{milli_value}000u",
        f"{milli_value}000000n",
        f"{milli_value}e-3",
        f"{milli_value // 1000}.{milli_value % 1000:03}",
    ]
    assert {parse_milli_value_cached(notation) for notation in notations} == {milli_value}


@given(st.integers(0, 10**9))
def test_float_quantity_has_no_rounding_error(milli_value):
    assert parse_milli_value_cached(milli_value / 1000) == milli_value


@given(counts)
def test_fractional_scheduler_units_round_up(count):
    parsed = parse_amounts({"cpu": f"{count}n", "memory": f"{count}m"})
    assert 0 <= parsed["cpu"] * 10**6 - count < 10**6
    assert 0 <= parsed["memory"] * 1000 - count < 1000


@given(counts, st.sampled_from(list(SUFFIX_MULTIPLIERS)), st.sampled_from(["cpu", "memory"]))
def test_scoring_any_amount_does_not_overflow_int64(count, suffix, resource):
    assert parse_amounts({resource: f"{count}{suffix}"})[resource] * 100 < 2**63


@given(counts, st.sampled_from(["cpu", "memory", "nvidia.com/gpu"]))
def test_formatted_amount_rounds_up_by_less_than_one_unit(amount, resource):
    parsed = parse_amounts({resource: format_amount(resource, amount)})[resource]
    assert 0 <= parsed - amount < (MIB if resource == "memory" else 1)


@given(st.text("0123456789.eE+-mKiG ", max_size=10) | any_text(max_size=10) | st.floats())
def test_arbitrary_value_parses_or_raises_input_error(quantity):
    try:
        assert isinstance(parse_milli_value_cached(quantity), int)
    except InputError as error:
        assert "not a quantity" in str(error)


@pytest.mark.parametrize("text", ["", "Gi", "1GB", "1K", "1 Gi", "1,5", "1e999999", "1e3Mi", "\u0663"])
def test_malformed_quantity_is_rejected(text):
    with pytest.raises(InputError):
        parse_milli_value_cached(text)
