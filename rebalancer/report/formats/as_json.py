"""Renders the machine-readable report: the whole `Result` and its verdict, as JSON."""

import json
import re
from typing import Any

import msgspec

from rebalancer.report.schema.result import Result
from rebalancer.report.wording.verdict import format_verdict

_NON_ASCII_PATTERN = re.compile(r"[^\x00-\x7e]+")


def build_document(result: Result) -> dict[str, Any]:
    fields = {field.encode_name: getattr(result, field.name) for field in msgspec.structs.fields(result)}
    return {"version": result.version, "verdict": format_verdict(result), **fields}


def render_report(result: Result) -> str:
    return encode_document(build_document(result))


def encode_document(content: object) -> str:
    text = msgspec.json.format(msgspec.json.encode(content)).decode()
    # JSON is read in terminals too, and the encoder leaves C1 controls and bidi marks raw.
    return _NON_ASCII_PATTERN.sub(lambda match: json.dumps(match[0])[1:-1], text) + "\n"
