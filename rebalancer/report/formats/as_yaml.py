"""The JSON report, written as YAML."""

import re

import msgspec
import yaml

from rebalancer.report.formats.as_json import build_document
from rebalancer.report.schema.result import Result


class _Dumper(yaml.CSafeDumper):
    pass


# PyYAML leaves names such as `12e4` and `n` unquoted, which the Go parsers of kubectl and yq read as a number or a
# boolean.
_Dumper.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"(?:[yYnN]|0o[0-7]+|[0-9.]+(?:[eE][-+]?[0-9]+)?)$"), list("yYnN0123456789")
)


def render_report(result: Result) -> str:
    return encode_document(build_document(result))


def encode_document(content: object) -> str:
    return yaml.dump(msgspec.to_builtins(content), Dumper=_Dumper, sort_keys=False, width=120)
