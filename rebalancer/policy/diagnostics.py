"""Collects the errors and notes about a policy file, each with its key path in that file."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar, get_args

from pydantic import ValidationError

from rebalancer.errors import InputError
from rebalancer.policy.schema import Policy
from rebalancer.policy.values import LabelSelector, Section, format_suggestion

S = TypeVar("S", bound=Section)
KeyPath = tuple[str | int, ...]

_MAX_DISPLAYED_ERRORS = 50
_MESSAGES_BY_ERROR_TYPE = {
    "missing": "is required",
    "tuple_type": "should be a list, such as [a, b]",
    "dict_type": "should be a mapping of keys to values",
    "model_type": "should be a mapping of keys to values",
    "string_type": "should be text; put it in quotes",
    **dict.fromkeys(("bool_type", "bool_parsing"), "should be true or false"),
    **dict.fromkeys(("int_type", "int_parsing", "int_from_float"), "should be a whole number"),
}
_ENABLEMENT_HINT = "a strategy is on when it is named and off when its value is false"
_UPSTREAM_KEYS = ("pluginConfig", "plugins", "enabled", "params")


def format_key_path(key_path: KeyPath) -> str:
    """Returns `key_path` as a string such as `profiles[0].name`, with unusual keys escaped and truncated."""
    text = ""
    for segment in key_path:
        if isinstance(segment, int):
            text += f"[{segment}]"
        else:
            text += f".{segment}" if re.fullmatch(r"[\w/-]{1,80}", segment, re.A) else f"[{segment[:80]!a}]"
    return text.removeprefix(".")


@dataclass
class Diagnostics:
    """The errors that make a policy invalid, the ways it runs differently from upstream, and other notes."""

    errors: list[tuple[KeyPath, str]] = field(default_factory=list)
    differences: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def add_error(self, key_path: KeyPath, message: str) -> None:
        self.errors.append((key_path, message))

    def add_unknown_key_error(self, key_path: KeyPath, valid_keys: list[str]) -> None:
        self.add_error(
            key_path,
            _describe_unknown_key(str(key_path[-1]), valid_keys) if len(self.errors) < _MAX_DISPLAYED_ERRORS else "",
        )

    def add_note(self, key_path: KeyPath, message: str) -> None:
        self.notes.append(f"{format_key_path(key_path)}: {message}" if key_path else message)

    def add_difference(self, key_path: KeyPath, message: str) -> None:
        self.differences.append(f"{format_key_path(key_path)}: {message}" if key_path else message)

    def validate_section(
        self, model: type[S], data: object, base_path: KeyPath, path_overrides: Mapping[str, KeyPath] | None = None
    ) -> S | None:
        """Returns `data` validated as `model`, or records the errors under `base_path` and returns None.

        `path_overrides` maps each key that the file stores outside `base_path` to its actual path.
        """
        try:
            return model.model_validate(data)
        except ValidationError as validation_error:
            for error in validation_error.errors(include_url=False):
                relative_path = tuple(segment for segment in error["loc"] if segment != "[key]")
                override_path = path_overrides.get(str(relative_path[0])) if path_overrides and relative_path else None
                # Errors beyond `_MAX_DISPLAYED_ERRORS` are only counted, since suggestions are slow to compute.
                message = _describe_validation_error(model, error) if len(self.errors) < _MAX_DISPLAYED_ERRORS else ""
                self.add_error(
                    (*override_path, *relative_path[1:]) if override_path else (*base_path, *relative_path), message
                )
            return None

    def validate_leniently(self, model: type[S], data: object, base_path: KeyPath) -> S:
        """Records the errors in `data`, and returns it validated without the invalid keys.

        `model` must have no required field.
        """
        previous_error_count = len(self.errors)
        if section := self.validate_section(model, data, base_path):
            return section
        invalid_keys = {key_path[len(base_path) :][:1] for key_path, _ in self.errors[previous_error_count:]}
        items = data.items() if isinstance(data, dict) and () not in invalid_keys else ()
        return model.model_validate({key: value for key, value in items if (key,) not in invalid_keys})

    def raise_errors(self, origin: str) -> None:
        if not self.errors:
            return
        lines = [
            f"{format_key_path(key_path)}: {message}" if key_path else message
            for key_path, message in self.errors[:_MAX_DISPLAYED_ERRORS]
        ]
        if len(self.errors) > _MAX_DISPLAYED_ERRORS:
            lines.append(f"and {len(self.errors) - _MAX_DISPLAYED_ERRORS} more")
        raise InputError("\n  ".join([f"{origin} is not a valid policy:", *dict.fromkeys(lines)]))


def _describe_validation_error(model: type[Section], error: Mapping[str, Any]) -> str:
    if error["type"] == "extra_forbidden":
        *parents, key = error["loc"]
        if key in _UPSTREAM_KEYS and model is Policy:
            hint = f"{_ENABLEMENT_HINT}, and " if key == "enabled" else ""
            return f"unknown key; {hint}upstream's format needs its apiVersion and kind: DeschedulerPolicy at the top"
        return _describe_unknown_key(key, _find_section_by_path(model, parents).list_keys())
    pydantic_message: str = error["msg"].removeprefix("Value error, ").removeprefix("Input ")
    message = _MESSAGES_BY_ERROR_TYPE.get(error["type"], pydantic_message)
    if error["type"] == "model_type" and error["loc"][-2:-1] == ("strategies",):
        message += f"; {_ENABLEMENT_HINT}"
    if error["type"] == "literal_error" and isinstance(error["input"], str):
        message += format_suggestion(error["input"], re.findall(r"'([\w-]+)'", message))
    return message


def _describe_unknown_key(key: str, valid_keys: list[str]) -> str:
    return "unknown key" + (format_suggestion(key, valid_keys) or f"; the keys here are {', '.join(valid_keys)}")


def _find_section_by_path(model: type[Section], key_path: list[str | int]) -> type[Section]:
    for segment in key_path:
        for field_info in model.model_fields.values():
            if field_info.alias == segment:
                # A selector is the only field whose mapping form is absent from its type annotation.
                model = _find_section_in_annotation(field_info.annotation) or LabelSelector
                break
    return model


def _find_section_in_annotation(annotation: object) -> type[Section] | None:
    if isinstance(annotation, type) and issubclass(annotation, Section):
        return annotation
    return next(filter(None, map(_find_section_in_annotation, get_args(annotation))), None)
