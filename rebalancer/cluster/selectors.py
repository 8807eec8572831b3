"""Label selectors, and an index that finds the selectors that match a pod without trying them all."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Generic, NamedTuple, TypeVar

from rebalancer.cluster.api.meta import Expression, LabelSelector
from rebalancer.errors import InputError

T = TypeVar("T")

_INTEGER = re.compile(r"[+-]?[0-9]{1,19}")
_LABEL_VALUE = re.compile(r"[A-Za-z0-9](?:[\w.-]{0,61}[A-Za-z0-9])?", re.A)
_DNS_LABEL = r"[a-z0-9]++(?:-++[a-z0-9]++)*+"
_LABEL_KEY = re.compile(rf"(?:{_DNS_LABEL}(?:\.{_DNS_LABEL})*+/)?{_LABEL_VALUE.pattern}", re.A)


class Requirement(NamedTuple):
    """One clause of a selector, such as `zone in (a,b)`."""

    key: str
    operator: str
    values: tuple[str, ...] = ()

    def matches_value(self, value: str | None) -> bool:
        """Returns whether the label value `value`, which is None for a missing label, meets the requirement."""
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
            case "Gt" | "Lt" if len(self.values) == 1 and value is not None:
                if _INTEGER.fullmatch(value) and _INTEGER.fullmatch(self.values[0]):
                    difference = int(value) - int(self.values[0])
                    return difference > 0 if self.operator == "Gt" else difference < 0
        return False

    def find_validation_error(self) -> str | None:
        """Returns the reason why Kubernetes would reject the requirement in a label selector, or None."""
        if len(self.key.rpartition("/")[0]) > 253 or not _LABEL_KEY.fullmatch(self.key):
            return f"{self.key[:80]!r} is not a label key"
        if bool(self.values) == (self.operator in ("Exists", "DoesNotExist")):
            return f"{self.operator} on {self.key} {'takes no values' if self.values else 'needs values'}"
        for value in self.values:
            if value and not _LABEL_VALUE.fullmatch(value):
                return f"{value[:80]!r} is not a label value"
            if self.operator in ("Gt", "Lt") and not _INTEGER.fullmatch(value):
                return f"{self.key} can only be compared with a whole number"
        return None


Selector = tuple[Requirement, ...]
"""All of its requirements must hold, so the empty selector matches everything."""

MATCH_NOTHING: Selector = (Requirement("", "In"),)


def matches_selector(selector: Selector, labels: Mapping[str, str]) -> bool:
    for requirement in selector:  # noqa: SIM110  # `all` takes twice as long.
        if not requirement.matches_value(labels.get(requirement.key)):
            return False
    return True


def from_labels(labels: Mapping[str, str]) -> Selector:
    return tuple([Requirement(key, "In", (value,)) for key, value in labels.items()])


def from_expressions(expressions: tuple[Expression, ...]) -> Selector:
    return tuple([Requirement(item.key, item.operator, item.values) for item in expressions])


def from_label_selector(selector: LabelSelector | None) -> Selector:
    if selector is None:
        return MATCH_NOTHING
    return from_labels(selector.match_labels) + from_expressions(selector.match_expressions)


_KEY, _VALUE = r"[A-Za-z0-9][\w./-]*", r"[\w.-]*"
_CLAUSE = re.compile(
    rf"(?:!\s*(?P<absent>{_KEY})|(?P<key>{_KEY})"
    rf"(?:\s*(?P<sign>==|!=|[=<>])\s*+(?P<value>{_VALUE})|\s+(?P<set>in|notin)\s*\((?P<values>[\w.,\s-]*)\))?)"
    r"\s*(?:,\s*(?=\S)|\Z)",
    re.A,
)
_OPERATORS = {"=": "In", "==": "In", "!=": "NotIn", ">": "Gt", "<": "Lt", "in": "In", "notin": "NotIn", None: "Exists"}


def parse_selector(text: str) -> Selector:
    """Parses `text` in the syntax of `kubectl -l`. Raises `InputError` if it is invalid."""
    text, position, requirements = text.strip(), 0, []
    while position < len(text):
        clause = _CLAUSE.match(text, position)
        if not clause:
            raise InputError(f"{text[:80]!r} is not a label selector such as pool=general or zone in (a,b)")
        if clause["absent"]:
            requirements.append(Requirement(clause["absent"], "DoesNotExist"))
        else:
            values_text = clause["values"] if clause["set"] else clause["value"]
            values = () if values_text is None else tuple(value.strip() for value in values_text.split(","))
            requirements.append(Requirement(clause["key"], _OPERATORS[clause["sign"] or clause["set"]], values))
        if validation_error := requirements[-1].find_validation_error():
            raise InputError(f"{text[:80]!r} is not a label selector: {validation_error}")
        position = clause.end()
    return tuple(requirements)


def format_selector(selector: Selector) -> str:
    def format_clause(key: str, operator: str, values: tuple[str, ...]) -> str:
        if operator in ("Exists", "DoesNotExist"):
            return key if operator == "Exists" else f"!{key}"
        if len(values) == 1:
            return key + {"In": "=", "NotIn": "!=", "Gt": ">", "Lt": "<"}.get(operator, operator) + values[0]
        return f"{key} {operator.lower()} ({','.join(values)})"

    return ",".join(format_clause(*requirement) for requirement in selector)


_Buckets = dict[tuple[str, str] | None, list[tuple[Selector, T]]]
"""Selectors and their values, keyed by a label that each requires, or by None if it requires none."""


class SelectorIndex(Generic[T]):
    """Stores values under selectors, and finds those whose selector matches a pod's labels.

    A selector's scope is a namespace, or None for all namespaces.
    """

    def __init__(self) -> None:
        self._buckets: defaultdict[str | None, _Buckets[T]] = defaultdict(dict)

    def add_selector(self, scope: str | None, selector: Selector, value: T) -> None:
        """Stores `value` in `scope`, under the label required by `selector` that has the fewest entries."""
        buckets, min_entry_count = self._buckets[scope], math.inf
        selected_labels: list[tuple[str, str] | None] = [None]
        for key, operator, values in selector:
            if operator == "In":
                labels: list[tuple[str, str] | None] = [(key, label_value) for label_value in set(values)]
                if (entry_count := sum([len(buckets.get(label, ())) for label in labels])) < min_entry_count:
                    selected_labels, min_entry_count = labels, entry_count
        for label in selected_labels:
            buckets.setdefault(label, []).append((selector, value))

    def find_matches(self, namespace: str, labels: Mapping[str, str]) -> list[T]:
        return [
            value
            for scope in (namespace, None)
            if (buckets := self._buckets.get(scope))
            for label in (None, *labels.items())
            for selector, value in buckets.get(label, ())
            if matches_selector(selector, labels)
        ]
