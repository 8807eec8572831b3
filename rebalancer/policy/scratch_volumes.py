"""The entries of `pods.scratchVolumes`: a volume of every pod, or of one namespace or workload."""

from typing import Annotated, Self

from pydantic import BeforeValidator, Field, TypeAdapter, model_validator

from rebalancer.policy.values import Section, create_error_override

_DNS_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"


def _convert_integer_to_string(value: object) -> object:
    """Converts an integer `value` to a string, since YAML parses a name such as 2024 as an integer."""
    return str(value) if type(value) is int else value


_VolumeNameOrPath = Annotated[
    str,
    Field(pattern=rf"^(/[^*?,]*|{_DNS_LABEL})$"),
    create_error_override("a volume's name, or a mount path that starts with / and has no wildcard"),
]
_NamespaceName = Annotated[
    str,
    Field(pattern=rf"^{_DNS_LABEL}$"),
    BeforeValidator(_convert_integer_to_string),
    create_error_override("one namespace's exact name, with no wildcard"),
]
_WorkloadReference = Annotated[
    str,
    Field(pattern=r"^([A-Z][A-Za-z0-9]*/)?[a-z0-9][-a-z0-9.]*$"),
    BeforeValidator(_convert_integer_to_string),
    create_error_override(
        "one workload's kind and name as reports show them, such as Deployment/web, or its name alone"
    ),
]


class ScopedVolume(Section):
    """A volume whose contents may be lost, in one namespace or workload only."""

    namespace: _NamespaceName | None = Field(None, description="The pod's namespace. If omitted, any namespace.")
    workload: _WorkloadReference | None = Field(
        None, description="The pod's workload, such as `Deployment/web`, or its name alone. If omitted, any workload."
    )
    volume: _VolumeNameOrPath = Field(description="The volume's name, or a mount path.")

    @model_validator(mode="before")
    @classmethod
    def _reject_null_scope(cls, data: object) -> object:
        """Raises ValueError if `namespace` or `workload` is null in `data`.

        Treating null as an omitted key, as other sections do, would widen the scope when a template variable is unset.
        """
        for key in ("namespace", "workload"):
            if isinstance(data, dict) and data.get(key, "") is None:
                raise ValueError(f"{key} has no value; set it, or remove the key to match any {key}")
        return data

    @model_validator(mode="after")
    def _require_scope(self) -> Self:
        if not (self.namespace or self.workload):
            raise ValueError("needs a namespace or a workload; to match every pod, write the volume as a plain string")
        return self

    def matches_workload(self, namespace: str, kind: str, name: str) -> bool:
        return self.namespace in (None, namespace) and self.workload in (None, name, f"{kind}/{name}")


def _parse_entry(value: object) -> object:
    """Validates `value` as one member of the union, so that an error is reported once and under the entry's path."""
    if isinstance(value, dict | ScopedVolume):
        return ScopedVolume.model_validate(value)
    return TypeAdapter(_VolumeNameOrPath).validate_python(value)


ScratchVolume = Annotated[_VolumeNameOrPath | ScopedVolume, BeforeValidator(_parse_entry)]
