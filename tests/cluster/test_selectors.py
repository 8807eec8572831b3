import pytest
from hypothesis import given
from hypothesis import strategies as st

from rebalancer.cluster.api.meta import LabelSelector
from rebalancer.cluster.selectors import (
    SelectorIndex,
    format_selector,
    from_label_selector,
    matches_selector,
    parse_selector,
)
from rebalancer.errors import InputError
from tests.support.selectors import keys, selectors, value_lists, values

labels = st.dictionaries(keys, values)


@given(selectors)
def test_formatted_selector_round_trips(selector):
    assert parse_selector(format_selector(selector)) == selector


@given(keys, value_lists, labels)
def test_negative_operator_is_the_complement_of_its_positive_operator(key, value_list, labels):
    for positive, negative in [
        (key, f"!{key}"),
        (f"{key} in ({','.join(value_list)})", f"{key} notin ({', '.join(value_list)})"),
    ]:
        assert matches_selector(parse_selector(positive), labels) != matches_selector(parse_selector(negative), labels)


@given(st.lists(st.tuples(st.sampled_from([None, "a", "b"]), selectors), max_size=10), labels)
def test_the_index_finds_each_matching_selector_once(entries, labels):
    index = SelectorIndex()
    for entry_index, (scope, selector) in enumerate(entries):
        index.add_selector(scope, selector, entry_index)
    expected = [
        entry_index
        for entry_index, (scope, selector) in enumerate(entries)
        if scope != "b" and matches_selector(selector, labels)
    ]
    assert sorted(index.find_matches("a", labels)) == expected


@given(labels)
def test_an_empty_selector_matches_everything_and_a_missing_one_nothing(labels):
    assert matches_selector(from_label_selector(LabelSelector()), labels)
    assert not matches_selector(from_label_selector(None), labels)


@given(st.lists(st.sampled_from(["a", "1", " ", ",", "=", "!", "<", "(", ")", " in ", "/", "-"])).map("".join))
def test_arbitrary_text_round_trips_or_raises_input_error(text):
    try:
        selector = parse_selector(text)
    except InputError as error:
        assert "not a label selector" in str(error)
    else:
        assert parse_selector(format_selector(selector)) == selector


@pytest.mark.parametrize(("value", "expected"), [("10", True), ("9", False), ("2", False), ("ten", False)])
def test_greater_than_compares_numerically(value, expected):
    assert matches_selector(parse_selector("cores > 9"), {"cores": value}) is expected


@pytest.mark.parametrize("text", ["a: b", "a=b,", "a=b c=d", "a in (b c)", "a>x", "a/b/c", "a=-b", "a=" + "b" * 64])
def test_invalid_kubernetes_selector_is_rejected(text):
    with pytest.raises(InputError, match="not a label selector"):
        parse_selector(text)
