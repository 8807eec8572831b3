"""Reads YAML or JSON into plain documents, within limits. Errors give lines, never the file's values.

Documents are built from libyaml's events, not by PyYAML's loader, which recurses without bound, expands aliases
without bound, keeps the last of two equal keys, and reads `22:00` as 1320 and `no` as false.
"""

import json
import math
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from rebalancer.errors import InputError

MAX_DEPTH = 100
MAX_ALIASED_VALUES = 100_000

_KEYWORD_VALUES: dict[str, bool | None] = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
# A leading zero is octal to some parsers and decimal to others, so such a number remains a string.
_NUMBER = re.compile(r"[-+]?(?:0|[1-9][0-9]{0,29})(\.[0-9]*)?([eE][-+]?[0-9]+)?")
_STANDARD_TAG = "tag:yaml.org,2002:"
_SUPPORTED_TAGS = {None, "!", *(_STANDARD_TAG + name for name in ("str", "int", "float", "bool", "null", "map", "seq"))}
_PRINTABLE_KEY = re.compile(r"[A-Za-z./-]{1,64}")
_ESCAPED_SURROGATE_PAIR = re.compile(r"\\\\|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}", re.I)
_MERGE_KEY = "<<"
_MAX_DEPTH_MESSAGE = f"nesting is deeper than the limit of {MAX_DEPTH} levels"


def read_documents(path: Path, max_bytes: int) -> list[object]:
    return parse_documents(read_text(path, max_bytes), str(path))


def read_text(path: Path, max_bytes: int) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(max_bytes + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if len(data) > max_bytes:
        raise InputError(f"{path} is larger than the limit of {max_bytes:,} bytes")
    return decode_text(data, str(path))


def decode_text(data: bytes | bytearray, origin: str) -> str:
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeError:
        raise InputError(f"{origin} is not UTF-8 or UTF-16 text: save it as UTF-8") from None


def parse_documents(data: bytes | str, origin: str) -> list[object]:
    """Returns the non-empty documents in `data`. Keys are always strings. An alias shares its anchor's object."""
    text = data if isinstance(data, str) else decode_text(data, origin)
    try:
        if text.lstrip().startswith(("{", "[")):
            text = _convert_json_to_yaml(text)
        return _build_documents(text)
    except UnicodeError:
        raise InputError(f"{origin} is not UTF-8 or UTF-16 text: save it as UTF-8") from None
    except yaml.MarkedYAMLError as error:
        raise InputError(f"{origin}, {_format_yaml_error(error, text)}") from None
    except yaml.YAMLError:
        raise InputError(f"{origin} contains control characters, so it is not YAML or JSON text") from None


def parse_plain_scalar(text: str) -> object:
    """Returns the None, bool, number or string that the unquoted scalar `text` denotes."""
    if text in _KEYWORD_VALUES:
        return _KEYWORD_VALUES[text]
    number = _NUMBER.fullmatch(text)
    if not number:
        return text
    if not number.lastindex:
        return int(text)
    # kubectl leaves a hash such as 12345e7890 unquoted, since no float can hold it.
    return float(text) if math.isfinite(float(text)) else text


def remove_nulls(value: object) -> object:
    if isinstance(value, dict):
        return {key: remove_nulls(item) for key, item in value.items() if item is not None}
    return list(map(remove_nulls, value)) if isinstance(value, list) else value


def _convert_json_to_yaml(text: str) -> str:
    """Returns JSON `text` as valid YAML: strips tabs outside the outermost brackets and decodes surrogate pairs."""
    joined = _ESCAPED_SURROGATE_PAIR.sub(
        lambda match: match[0] if len(match[0]) == 2 else json.loads(f'"{match[0]}"'), text
    )
    return joined.strip("\t ").rstrip()


class _RejectedYamlError(yaml.MarkedYAMLError):
    def __init__(self, problem: str, event: Any) -> None:
        super().__init__(problem=problem, problem_mark=event.start_mark)


@dataclass(slots=True)
class _OpenCollection:
    """A mapping or sequence whose end event has not been parsed yet."""

    value: Any
    anchor: str | None = None
    size: int = 1
    height: int = 0
    key: str | None = None
    is_merge_key: bool = False
    key_lines: dict[str, int] = field(default_factory=dict)

    def add_value(self, value: object, event: Any) -> None:
        if type(self.value) is list:
            self.value.append(value)
        elif self.key is None:
            self._start_entry(value, event)
        else:
            if self.is_merge_key:
                self._merge_mappings(value, event)
            else:
                self.value[self.key] = value
            self.key = None

    def _start_entry(self, value: object, event: Any) -> None:
        if isinstance(value, dict | list):
            raise _RejectedYamlError("a key must be text", event)
        self.key = key = getattr(event, "value", None) or str(value)
        self.is_merge_key = key == _MERGE_KEY and not getattr(event, "style", None)  # A quoted key is a plain string.
        if key in self.key_lines and not self.is_merge_key:
            name = f" '{key}'" if _PRINTABLE_KEY.fullmatch(key) else ""
            raise _RejectedYamlError(f"duplicate key{name}, first given on line {self.key_lines[key]}", event)
        self.key_lines[key] = event.start_mark.line + 1

    def _merge_mappings(self, value: object, event: Any) -> None:
        for source in value if isinstance(value, list) else [value]:
            if not isinstance(source, dict):
                raise _RejectedYamlError("<< can only merge mappings", event)
            for key, item in source.items():
                self.value.setdefault(key, item)


def _build_documents(text: str) -> list[object]:
    stack = [_OpenCollection([])]
    anchors: dict[str, tuple[object, int, int]] = {}
    aliased_value_count = 0
    value: object
    event: Any
    for event in yaml.parse(text, Loader=yaml.CSafeLoader):
        event_type = type(event)
        if getattr(event, "tag", None) not in _SUPPORTED_TAGS:
            raise _RejectedYamlError("a tag (a word starting with !) is not supported: put the value in quotes", event)
        if event_type is yaml.ScalarEvent:
            is_typed = event.implicit[0] if event.tag is None else event.tag not in ("!", _STANDARD_TAG + "str")
            value = parse_plain_scalar(event.value) if is_typed else event.value
            anchor, size, height = event.anchor, 1 + len(event.value) // 100, 0
        elif event_type is yaml.MappingStartEvent or event_type is yaml.SequenceStartEvent:
            _check_depth(len(stack), event)
            stack.append(_OpenCollection({} if event_type is yaml.MappingStartEvent else [], event.anchor))
            continue
        elif event_type is yaml.MappingEndEvent or event_type is yaml.SequenceEndEvent:
            closed = stack.pop()
            value, anchor, size, height = closed.value, closed.anchor, closed.size, closed.height + 1
        elif event_type is yaml.AliasEvent:
            if event.anchor not in anchors:
                raise _RejectedYamlError("an alias (a word starting with *) has no finished anchor before it", event)
            anchor, (value, size, height) = None, anchors[event.anchor]
            _check_depth(len(stack) - 1 + height, event)
            aliased_value_count += size
            if aliased_value_count > MAX_ALIASED_VALUES:
                raise _RejectedYamlError(f"aliases expand past the limit of {MAX_ALIASED_VALUES:,} values", event)
        else:
            anchors.clear()
            continue
        if anchor:
            anchors[anchor] = value, size, height
        parent = stack[-1]
        parent.size += size
        if height > parent.height:
            parent.height = height
        parent.add_value(value, event)
    return [document for document in stack[0].value if document is not None]


def _check_depth(depth: int, event: Any) -> None:
    if depth > MAX_DEPTH:
        raise _RejectedYamlError(_MAX_DEPTH_MESSAGE, event)


def _format_yaml_error(error: yaml.MarkedYAMLError, text: str) -> str:
    """Returns the message for `error`. libyaml's messages are fixed phrases, so they disclose nothing from `text`."""
    mark, problem = error.problem_mark or error.context_mark, error.problem or ""
    assert mark is not None
    location = f"line {mark.line + 1}"
    if isinstance(error, _RejectedYamlError):
        return f"{location}: {problem}"
    # libyaml looks ahead, and may reach its own nesting limit before `MAX_DEPTH` is checked.
    if "nesting" in problem:
        return f"{location}: {_MAX_DEPTH_MESSAGE}"
    if mark.index >= len(text.rstrip()):
        return (
            f"{location}: the file ends in the middle of a value; it is truncated, or a quote or bracket is not closed"
        )
    context_mark = error.context_mark
    context = (
        f", {error.context} from line {context_mark.line + 1}"
        if context_mark and context_mark.line != mark.line
        else ""
    )
    return f"{location}, column {mark.column + 1}: not valid YAML or JSON: {problem}{context}"
