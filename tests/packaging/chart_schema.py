"""Derives the `build_definitions` of the chart's values.schema.json from the policy schema.

`python -m tests.packaging.chart_schema` regenerates them. The published schema describes the canonical form of each
value, for editors. This schema also accepts the other forms that the loader accepts, such as a quoted number or a full
weekday name.
"""

import json

from rebalancer.policy.export import build_json_schema
from rebalancer.policy.presets import PRESETS, read_preset
from tests.support.rendering import CHART

VALUES_SCHEMA = CHART / "values.schema.json"
# A null value is equivalent to an omitted key, so every type also accepts null.
COERCIBLE_TYPES = {"string": ["number", "boolean"], "integer": ["string"], "boolean": ["string", "integer"]}
STRING_PATTERNS = {"integer": r"^\s*[-+]?[0-9_.]+\s*$", "boolean": "^(?i:true|false|yes|no|on|off|[tfyn01])$"}


def relax_schema(schema):
    if not isinstance(schema, dict):
        return schema
    if "$ref" in schema:
        return {"$ref": schema["$ref"].replace("$defs", "definitions")}
    if "anyOf" in schema:
        choices = [relax_schema(subschema) for subschema in schema["anyOf"] if subschema != {"type": "null"}]
        return {"anyOf": choices} if len(choices) > 1 else choices[0]
    if "enum" in schema or "const" in schema:
        return {"enum": [*schema.get("enum", [schema.get("const")]), None]}
    result = {key: schema[key] for key in ("minimum", "maximum", "required") if key in schema}
    result |= {key: relax_schema(schema[key]) for key in ("items", "additionalProperties") if key in schema}
    if "properties" in schema:
        result["properties"] = {name: relax_schema(subschema) for name, subschema in schema["properties"].items()}
    if isinstance(json_type := schema.get("type"), str):
        # A string with a pattern, such as a duration, cannot be written as a number.
        result["type"] = [json_type, *([] if "pattern" in schema else COERCIBLE_TYPES.get(json_type, [])), "null"]
    elif json_type:
        result["type"] = [*json_type, "null"]
    if pattern := schema.get("pattern") or STRING_PATTERNS.get(str(json_type)):
        result["pattern"] = pattern
    return result


def build_definitions():
    published_schema = build_json_schema()
    models = {name: relax_schema(subschema) for name, subschema in published_schema["$defs"].items()}
    policy = relax_schema(published_schema)
    policy["properties"]["version"] = {"enum": [1, "1", "1.0", None]}
    models["Window"]["properties"]["days"]["items"] = {"pattern": "^(?i:mon|tue|wed|thu|fri|sat|sun)"}
    policy["allOf"], models["Profile"]["allOf"] = [], []
    for name in models["Strategies"]["properties"]:
        # Without an `anyOf`, Helm's error message names only the invalid key.
        models["Strategies"]["properties"][name] = {"$ref": f"#/definitions/{name}"}
        models[name] |= {"type": ["object", "boolean", "null"], "not": {"const": True}}
        if required := models[name].pop("required", None):
            required_arguments_rule = {"properties": {"strategies": {"properties": {name: {"required": required}}}}}
            models["Profile"]["allOf"].append(required_arguments_rule)
            # A preset that enables the strategy supplies the arguments that a policy omits.
            if enabling_presets := [preset for preset in PRESETS if name in read_preset(preset).get("strategies", {})]:
                required_arguments_rule = {
                    "if": {"required": ["extends"], "properties": {"extends": {"enum": enabling_presets}}},
                    "else": required_arguments_rule,
                }
            policy["allOf"].append(required_arguments_rule)
    return {"Policy": policy, **models}


def render_values_schema():
    """Returns the text of values.schema.json, with each generated definition on one line."""
    handwritten_prefix, _ = VALUES_SCHEMA.read_text().split('  "definitions": {')
    lines = ",\n".join(f'    "{name}": {json.dumps(definition)}' for name, definition in build_definitions().items())
    return f'{handwritten_prefix}  "definitions": {{\n{lines}\n  }}\n}}\n'


if __name__ == "__main__":
    VALUES_SCHEMA.write_text(render_values_schema())
