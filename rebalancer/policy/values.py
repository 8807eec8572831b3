"""The value types of a policy, and their parsers."""

import re
from collections.abc import Callable, Iterable
from typing import Annotated, Any, Literal, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WithJsonSchema,
    WrapValidator,
    model_validator,
)
from pydantic.alias_generators import to_camel

from rebalancer.cluster import selectors
from rebalancer.cluster.durations import format_duration, parse_duration
from rebalancer.errors import InputError

T = TypeVar("T")


class Section(BaseModel):
    """The base class of every policy section. Its keys are in camel case, and an unknown key is an error."""

    model_config = ConfigDict(
        alias_generator=to_camel, extra="forbid", frozen=True, defer_build=True, hide_input_in_errors=True
    )

    @classmethod
    def list_keys(cls) -> list[str]:
        return [field.alias or name for name, field in cls.model_fields.items()]

    @model_validator(mode="before")
    @classmethod
    def _normalize_nulls(cls, data: Any) -> Any:
        """Removes the declared keys whose value is null from `data`.

        As in Kubernetes, a null is equivalent to an omitted key.
        """
        if isinstance(data, dict) and None in data.values():
            valid_keys = cls.list_keys()
            return {key: value for key, value in data.items() if value is not None or key not in valid_keys}
        return data


def format_suggestion(word: str, valid_words: Iterable[str], cutoff: float = 0.65) -> str:
    """Returns `; did you mean X?` if a member X of `valid_words` is similar to `word`, or else an empty string."""
    from difflib import get_close_matches

    by_lowercase = {name.lower(): name for name in valid_words}
    matches = get_close_matches(word[:100].lower(), by_lowercase, n=1, cutoff=cutoff)
    return f"; did you mean {by_lowercase[matches[0]]}?" if matches else ""


def create_error_override(description: str) -> WrapValidator:
    """Returns a validator that replaces a union's errors with one message: should be `description`."""

    def validate_value(value: object, handler: ValidatorFunctionWrapHandler) -> Any:
        try:
            return handler(value)
        except ValidationError:
            raise ValueError(f"should be {description}") from None

    return WrapValidator(validate_value)


def _call_parser(parse: Callable[[str], T], text: str) -> T:
    try:
        return parse(text)
    except InputError as error:
        raise ValueError(str(error)) from None


def _reject_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("should be a number, not true or false")
    return value


def _parse_percent(value: object) -> float:
    match = re.fullmatch(r"\+?([0-9]++\.?[0-9]*+(?:e[-+]?[0-9]+)?|\.[0-9]+)\s*%?", str(value).strip())
    if not match or float(match[1]) > 100:
        raise ValueError("should be a percentage from 0 to 100, such as 20, 20.5 or 20%")
    return float(match[1])


def _parse_seconds(value: object) -> float:
    if not isinstance(value, str | int | float):
        raise ValueError("should be a duration, such as 90s, 5m or 1h30m")
    return round(_call_parser(parse_duration, str(value)), 3)


def _parse_name(value: object) -> object:
    """Returns `value` as a name, converting one that YAML parsed as an integer.

    Raises ValueError for a wildcard pattern or a comma-separated list, which would match nothing.
    """
    name = str(value) if type(value) is int else value
    if isinstance(name, str) and not re.fullmatch(r"[A-Za-z0-9][\w.:/-]{0,252}", name, re.A):
        raise ValueError("should be one exact name, with no spaces, commas or wildcards")
    return name


def _parse_label_value(value: object) -> object:
    if isinstance(value, float):
        raise ValueError("put this label value in quotes: as a number, 1.30 and 1.3 are the same")
    return str(value).lower() if isinstance(value, int) else "" if value is None else value


Integer = Annotated[int, BeforeValidator(_reject_boolean)]
Count = Annotated[int, Field(ge=0), BeforeValidator(_reject_boolean)]
PositiveCount = Annotated[int, Field(ge=1), BeforeValidator(_reject_boolean)]
Name = Annotated[str, BeforeValidator(_parse_name)]
Percent = Annotated[
    float,
    PlainValidator(_parse_percent),
    WithJsonSchema({"type": ["number", "string"], "minimum": 0, "maximum": 100, "pattern": r"^[0-9.]+ ?%?$"}),
]
Seconds = Annotated[
    float,
    PlainValidator(_parse_seconds),
    PlainSerializer(format_duration),
    WithJsonSchema({"anyOf": [{"type": "string", "pattern": r"^(0|([0-9.]+(ms|us|ns|[dhms]) ?)+)$"}, {"const": 0}]}),
]
_LabelValue = Annotated[str, BeforeValidator(_parse_label_value)]


class LabelExpression(Section):
    key: str
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    values: tuple[_LabelValue, ...] = ()


class LabelSelector(Section):
    """A Kubernetes LabelSelector."""

    match_labels: dict[str, _LabelValue] = {}
    match_expressions: tuple[LabelExpression, ...] = ()


def _parse_selector(value: object) -> selectors.Selector:
    if isinstance(value, str):
        return _call_parser(selectors.parse_selector, value)
    if not isinstance(value, dict) or (value and all(isinstance(item, str | int) for item in value.values())):
        raise ValueError("should be text such as pool=general, or a mapping with matchLabels or matchExpressions")
    label_selector = LabelSelector.model_validate(value)
    selector = selectors.from_labels(label_selector.match_labels) + tuple(
        selectors.Requirement(item.key, item.operator, item.values) for item in label_selector.match_expressions
    )
    for requirement in selector:
        if error_message := requirement.find_validation_error():
            raise ValueError(error_message)
    return selector


Selector = Annotated[
    selectors.Selector,
    PlainValidator(_parse_selector, json_schema_input_type=str | LabelSelector),
    PlainSerializer(selectors.format_selector),
]


class Names(Section):
    """Matches the names in `include`, or all if it is empty, except those in `exclude`."""

    include: tuple[Name, ...] = ()
    exclude: tuple[Name, ...] = ()

    def includes_name(self, name: str) -> bool:
        return name not in self.exclude and (not self.include or name in self.include)
