"""Loads the version 1 fixtures, and compares JSON documents in a way that allows added fields."""

import json
from pathlib import Path

import msgspec

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures/v1"


def read_fixture(name):
    return (FIXTURE_DIRECTORY / name).read_text()


def load_json_fixture(name):
    return json.loads(read_fixture(name))


def decode_and_encode(document, struct_type):
    """Returns the JSON document after a round trip through `struct_type`."""
    return json.loads(msgspec.json.encode(msgspec.convert(document, struct_type)))


def assert_contains(actual, expected, path="$"):
    """Asserts that `actual` equals `expected`, except that its objects may have additional keys."""
    if isinstance(expected, dict) and isinstance(actual, dict):
        for key, value in expected.items():
            assert key in actual, f"{path}.{key} is missing"
            assert_contains(actual[key], value, f"{path}.{key}")
    elif isinstance(expected, list) and isinstance(actual, list):
        assert len(actual) == len(expected), f"{path} has {len(actual)} items, expected {len(expected)}"
        for index, item in enumerate(expected):
            assert_contains(actual[index], item, f"{path}[{index}]")
    else:
        assert actual == expected, f"{path} is {actual!r}, expected {expected!r}"


def assert_has_fields(actual, expected):
    """Asserts that `actual` has each field of `expected`, with the same JSON type. Values are not compared."""
    missing_fields = set(_list_fields(expected)) - set(_list_fields(actual))
    assert not missing_fields, f"missing fields: {sorted(missing_fields)}"


def _list_fields(value, path="$"):
    yield path
    if value is not None:
        yield f"{path}: {'number' if type(value) in (int, float) else type(value).__name__}"
    if isinstance(value, dict):
        for key, child in value.items():
            yield from _list_fields(child, f"{path}.{key}")
    elif isinstance(value, list):
        for child in value:
            yield from _list_fields(child, f"{path}[]")
