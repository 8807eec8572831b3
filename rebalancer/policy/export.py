"""Serializes a policy in the short native form, and generates the format's JSON Schema.

`python -m rebalancer.policy.export > policies/schema.json` regenerates the published schema.
"""

import json
from typing import Any

import yaml
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from rebalancer.cluster.files.documents import parse_plain_scalar
from rebalancer.policy.schema import Policy


class _Dumper(yaml.SafeDumper):
    def represent_string(self, text: str) -> yaml.ScalarNode:
        # PyYAML quotes the strings that YAML 1.1 would parse as another type. This project's parser also reads 1e3 as a
        # number.
        return self.represent_scalar("tag:yaml.org,2002:str", text, None if parse_plain_scalar(text) == text else "'")

    def represent_number(self, number: float) -> yaml.ScalarNode:
        return self.represent_int(int(number)) if number.is_integer() else self.represent_float(number)

    def represent_items(self, items: list[object]) -> yaml.SequenceNode:
        is_short = len(str(items)) < 70 and not any(isinstance(item, dict) for item in items)
        return self.represent_sequence("tag:yaml.org,2002:seq", items, flow_style=is_short)


_Dumper.add_representer(str, _Dumper.represent_string)
_Dumper.add_representer(float, _Dumper.represent_number)
_Dumper.add_representer(list, _Dumper.represent_items)


def to_yaml(policy: Policy) -> str:
    """Returns the non-default fields of `policy` as YAML. Loading the result gives an equal policy."""
    content = {"version": policy.version, **policy.model_dump(mode="json", by_alias=True, exclude_defaults=True)}
    return yaml.dump(content, Dumper=_Dumper, sort_keys=False, width=120)


class _SchemaGenerator(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        """Returns the JSON Schema for `schema`, with its default in serialized form: `5m`, not 300.

        A section's default is omitted, since each of its keys has one.
        """
        result = super().default_schema(schema)
        serializer: Any = schema["schema"].get("serialization", {})
        if serializer.get("type") == "function-plain":
            result["default"] = serializer["function"](schema["default"])
        if isinstance(result.get("default"), dict | None):
            result.pop("default", None)
        return result


def build_json_schema() -> dict[str, Any]:
    schema = Policy.model_json_schema(schema_generator=_SchemaGenerator)
    # A strategy that is set to false is removed before model validation.
    for strategy in schema["$defs"]["Strategies"]["properties"].values():
        strategy["anyOf"].append({"const": False})
    return {"$schema": _SchemaGenerator.schema_dialect, **schema}


if __name__ == "__main__":
    print(json.dumps(build_json_schema(), indent=2))
