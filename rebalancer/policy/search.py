"""Finds the single policy in a file, at any nesting depth.

No wrapper format is special-cased. The search traverses every mapping and list, and every string that may be an
embedded file, so a ConfigMap, Helm values, a HelmRelease and an Application are all handled by the same code.
"""

import re
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from rebalancer.cluster.files.documents import MAX_DEPTH, parse_documents
from rebalancer.errors import InputError
from rebalancer.policy.diagnostics import KeyPath, format_key_path
from rebalancer.policy.other_files import describe_other_configuration, describe_policy_generator
from rebalancer.policy.schema import Policy
from rebalancer.policy.values import format_suggestion

HELM_KEY = "deschedulerPolicy"
_MAX_EMBEDDING_DEPTH = 4
_POLICY_KEYWORD_PATTERN = re.compile(
    r"""[dD]escheduler(?:Policy|Configuration)\b|(?:^|[{,])[ \t]*+["']?(?:strategies|extends)["']?:""", re.M
)
_LAST_APPLIED_ANNOTATION = "kubectl.kubernetes.io/last-applied-configuration"


class RawPolicy(NamedTuple):
    """A policy that was found in a file and has not been validated yet."""

    form: Literal["native", "upstream", "values"]
    content: Any
    key_path: KeyPath
    """The path to the policy within its document."""
    document_number: int
    helm_values: dict[str, Any] = {}
    """For Helm values, the chart's other values."""
    has_other_documents: bool = False


def find_policy(text: str, origin: str) -> RawPolicy:
    documents, finder = _parse_text(text, origin), _PolicyFinder(origin)
    raw_policies = [
        raw_policy
        for number, document in enumerate(documents, 1)
        for raw_policy in finder.walk_value(document, (), number, 0, True)
    ]
    if len(raw_policies) > 1:
        locations = [
            f"document {raw_policy.document_number}"
            + (f" at {format_key_path(raw_policy.key_path)}" if raw_policy.key_path else "")
            for raw_policy in raw_policies[:5]
        ]
        raise InputError(f"{origin} contains {len(raw_policies)} policies ({'; '.join(locations)}): keep one")
    if raw_policies:
        return raw_policies[0]._replace(has_other_documents=len(documents) > 1)
    if finder.other_descriptions:
        raise InputError(f"{origin} contains no policy, but {finder.other_descriptions[0]}")
    if finder.parse_errors:
        raise finder.parse_errors[0]
    if len(documents) == 1 and _is_malformed_native(documents[0]):
        return RawPolicy("native", documents[0], (), 1)
    if not documents:
        raise InputError(f"{origin} is empty; omit the policy to use the built-in one")
    message = (
        f"{origin} contains no policy: there is no top-level `strategies` or `extends`, no `kind: DeschedulerPolicy` "
        f"and no `{HELM_KEY}` among Helm values"
    )
    raise _build_input_error(message, text)


def _parse_text(text: str, origin: str) -> list[object]:
    try:
        return parse_documents(text, origin)
    except InputError as error:
        raise _build_input_error(str(error), text) from None


def _build_input_error(message: str, text: str) -> InputError:
    hint = describe_policy_generator(text)
    return InputError(f"{message}\n  {hint}" if hint else message)


def _is_kubernetes_object(value: dict[str, Any]) -> bool:
    return "apiVersion" in value or "kind" in value


def _is_native(value: dict[str, Any]) -> bool:
    """Returns whether `value` is a native policy.

    Other programs' settings also have `profiles` or `extends_preset`, so neither key is sufficient alone.
    """
    profiles = value.get("profiles")
    sections = [value, *profiles] if isinstance(profiles, list) else [value]
    has_strategies = any(isinstance(section, dict) and "strategies" in section for section in sections)
    extends_preset = isinstance(value.get("extends"), str) and value.keys() <= set(Policy.list_keys())
    return (has_strategies or extends_preset) and not _is_kubernetes_object(value) and HELM_KEY not in value


def _is_malformed_native(document: object) -> bool:
    """Returns whether `document` is probably a native policy whose `strategies` key is missing or misspelt.

    Any other file must not be validated as a policy, because the errors would quote its keys.
    """
    valid_keys = Policy.list_keys()
    if not isinstance(document, dict):
        return False
    if _is_kubernetes_object(document):
        return "strategies" in document
    return any(key in valid_keys or format_suggestion(key, ["strategies", "profiles"]) for key in list(document)[:50])


class _PolicyFinder:
    """Traverses a file's documents. Records parse errors and other configurations, to explain a missing policy."""

    def __init__(self, origin: str) -> None:
        self.origin = origin
        self.parse_errors: list[InputError] = []
        self.other_descriptions: list[str] = []
        """Descriptions of other objects in the file that a user may have mistaken for a policy."""
        # YAML aliases share objects, and each is searched once. Keeping a reference prevents reuse of its id.
        self._visited: dict[int, object] = {}

    def walk_value(
        self, value: object, key_path: KeyPath, document_number: int, embedding_depth: int, is_root: bool = False
    ) -> Iterator[RawPolicy]:
        if id(value) in self._visited or not isinstance(value, dict | list | str):
            return
        self._visited[id(value)] = value
        if len(key_path) > MAX_DEPTH or embedding_depth > _MAX_EMBEDDING_DEPTH:
            raise InputError(
                f"{self.origin} is nested past the limit of {MAX_DEPTH} levels or {_MAX_EMBEDDING_DEPTH} embedded files"
            )
        if isinstance(value, dict):
            yield from self._walk_mapping(value, key_path, document_number, embedding_depth, is_root)
        elif isinstance(value, list):
            for index, item in enumerate(value):
                yield from self.walk_value(item, (*key_path, index), document_number, embedding_depth)
        elif key_path and ":" in value and _POLICY_KEYWORD_PATTERN.search(value):
            for embedded_document in self._parse_embedded_text(value, key_path):
                if not isinstance(embedded_document, str):
                    yield from self.walk_value(embedded_document, key_path, document_number, embedding_depth + 1, True)

    def _walk_mapping(
        self, value: dict[str, Any], key_path: KeyPath, document_number: int, embedding_depth: int, is_root: bool
    ) -> Iterator[RawPolicy]:
        if description := describe_other_configuration(value):
            self.other_descriptions.append(description)
        elif value.get("kind") == "DeschedulerPolicy" or str(value.get("apiVersion")).startswith("descheduler/"):
            yield RawPolicy("upstream", value, key_path, document_number)
        elif is_root and _is_native(value):
            yield RawPolicy("native", value, key_path, document_number)
        else:
            for key, item in value.items():
                if key == HELM_KEY and isinstance(item, dict | None):
                    yield RawPolicy("values", item or {}, (*key_path, key), document_number, value)
                # An object's status and last-applied annotation can hold copies of the policy, even old ones.
                elif key != _LAST_APPLIED_ANNOTATION and not (key == "status" and _is_kubernetes_object(value)):
                    yield from self.walk_value(item, (*key_path, key), document_number, embedding_depth)

    def _parse_embedded_text(self, text: str, key_path: KeyPath) -> list[object]:
        try:
            return _parse_text(text, f"{self.origin}, in the text of {format_key_path(key_path)}")
        except InputError as error:
            # If `text` is a malformed policy, another policy in the file must not be used instead. Any other text may
            # be a script or prose.
            if re.search(rf"""kind["']?: *+["']?DeschedulerPolicy|{HELM_KEY}:""", text):
                raise
            self.parse_errors.append(error)
            return []
