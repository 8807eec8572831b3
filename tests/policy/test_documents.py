import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rebalancer.cluster.files.documents import MAX_DEPTH, parse_documents, read_documents
from rebalancer.errors import InputError
from tests.support.texts import any_text

scalars = st.none() | st.booleans() | st.integers(-(2**63), 2**63) | st.floats(allow_nan=False, allow_infinity=False)
values = st.recursive(
    scalars | any_text(), lambda children: st.lists(children) | st.dictionaries(any_text(max_size=9), children)
)


@given(st.lists(values, max_size=3), st.sampled_from([None, 2, "\t"]))
def test_json_document_round_trips(document, indent):
    assert parse_documents(json.dumps(document, indent=indent) + "\n\t\n", "f") == [document]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_encoding_and_line_endings_do_not_affect_parsing(encoding, newline):
    text = "# café\n---\na: |\n  é\n  b\n---\n---\nb: [1]\n".replace("\n", newline)
    assert parse_documents(text.encode(encoding), "f") == [{"a": "é\nb\n"}, {"b": [1]}]


def test_times_dates_hashes_and_country_codes_parse_as_strings():
    literals = ["22:00", "2027-01-02T03:04:05Z", "no", "on", "010", "12345e7890", "=", "1_000"]
    assert parse_documents("".join(f"- {literal}\n" for literal in literals), "f") == [literals]


def test_keys_parse_as_literal_strings():
    assert parse_documents("{1: a, 1.0: b, true: c, null: d}", "f") == [
        {"1": "a", "1.0": "b", "true": "c", "null": "d"}
    ]


def test_quoted_merge_key_is_a_plain_string():
    assert parse_documents('{"<<": null}', "f") == [{"<<": None}]


def test_explicit_keys_override_merged_keys_and_earlier_merges_take_precedence():
    (document,) = parse_documents("a: &a {x: 1, y: 1, z: 1}\nb: &b {z: 2, w: 2}\nc: {x: 3, <<: [*a, *b], y: 3}", "f")
    assert document["c"] == {"x": 3, "y": 3, "z": 1, "w": 2}


EXPONENTIAL_ALIASES = "a0: &a0 [x, x]\n" + "".join(
    f"a{index}: &a{index} [*a{index - 1}, *a{index - 1}]\n" for index in range(1, 60)
)
NESTED_ALIASES = "a0: &a0 [x]\n" + "".join(f"a{index}: &a{index} [*a{index - 1}]\n" for index in range(1, 200))
INVALID_CONTENT_BY_MESSAGE = {
    "line 3: duplicate key 'cpu', first given on line 1": "cpu: 1\nb: 2\ncpu: 3",
    "line 2: duplicate key 'a'": '{"a": 1,\n"a": 2}',
    "aliases expand past the limit": EXPONENTIAL_ALIASES,
    "line 1: nesting is deeper": "[" * 1_000_000,
    f"line {MAX_DEPTH}: nesting is deeper": NESTED_ALIASES,
    "no finished anchor": "a: &a [*a]",
    "truncated": '{"items": [{"a": "b',
    "line 2, column 1: not valid YAML or JSON": "a:\n\tb: 1",
    "while scanning a simple key from line 2": "a: 1\nb\nc: 2",
    "line 1: the file ends": '{"command": "echo ${HOME}", "a": "b',
    "a tag": "a: !!python/object/apply:os.getcwd []",
    "only merge mappings": "<<: 1",
    "not UTF-8": b"a: caf\xe9",
    "control characters": b"abcd\x01\x02",
}


@pytest.mark.parametrize("expected_message", INVALID_CONTENT_BY_MESSAGE)
def test_invalid_file_is_rejected_with_a_specific_message(expected_message):
    with pytest.raises(InputError) as exc_info:
        parse_documents(INVALID_CONTENT_BY_MESSAGE[expected_message], "f")
    assert expected_message in str(exc_info.value)


@pytest.mark.parametrize("template", ['a: "{}', "a: *{}", "a: !{} b", "a: b: {}", "{0}: 1\n{0}: 2", "a: [${{T:-{}}}"])
def test_errors_do_not_leak_values(template):
    with pytest.raises(InputError) as exc_info:
        parse_documents(template.format("hunter2"), "f")
    assert "hunter2" not in str(exc_info.value)


@given(st.text("ab:-[]{},&*!|>'\"#%?<\n\r\t ", max_size=30) | st.binary(max_size=30))
def test_arbitrary_input_parses_or_raises_input_error(data):
    try:
        assert None not in parse_documents(data, "origin")
    except InputError as error:
        assert str(error).startswith("origin")


def test_file_size_limit_is_inclusive(tmp_path):
    path = tmp_path / "f.yaml"
    path.write_text("a: 1")
    assert read_documents(path, 4) == [{"a": 1}]
    with pytest.raises(InputError, match="larger than the limit of 3 bytes"):
        read_documents(path, 3)


@pytest.mark.parametrize(("name", "expected_message"), [("absent", "No such file"), (".", "Is a directory")])
def test_unreadable_path_error_includes_the_os_error(tmp_path, name, expected_message):
    with pytest.raises(InputError, match=f"cannot read .*{expected_message}"):
        read_documents(tmp_path / name, 10)
