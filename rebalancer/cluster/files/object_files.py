"""Splits a JSON or YAML file of Kubernetes objects into the JSON of each document. Rejects a truncated file."""

import json
import os
import re
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import IO

import msgspec

from rebalancer.cluster.files.cluster_info_dump import strip_logs
from rebalancer.cluster.files.documents import parse_documents
from rebalancer.errors import InputError

MAX_JSON_BYTES, MAX_YAML_BYTES = 4 * 2**30, 512 * 2**20

_CHUNK_BYTES = 2**20
# A snapshot's first line holds the usage of every pod.
_MAX_LINE_BYTES = 64 * 2**20
_SNAPSHOT_START, _LIST_START = b'{"rebalancerSnapshot":', b'{"items":['
_JSON_START = re.compile(r'\s*(\[\s*)?\{\s*["}]')
# Matches where one command's output follows another's. It can't match inside a string, because no letter follows a
# closing quote.
_JSON_BOUNDARY = re.compile(rb'\}\s*+(?=\{\s*+"[A-Za-z])')
# In YAML a List's last two lines mark that boundary. A two-line separator replaces them, preserving line numbers.
_YAML_BOUNDARY = re.compile(rb'\nmetadata:\r?\n  resourceVersion: ""\r?\n(?=apiVersion:)')
_LIST_KEYS = {"apiVersion", "items", "kind"}
_JSON_ERROR_PATTERN = re.compile(r"JSON is malformed: (.*) \(byte (\d+)\)")


def iter_json_documents(path: Path) -> Iterator[msgspec.Raw | bytes]:
    """Yields each document of the file at `path`, or of the standard input if `path` is `-`.

    A top-level array is yielded as the `items` of a list, and a large snapshot as several lists.
    """
    try:
        with os.fdopen(0, "rb", closefd=False) if str(path) == "-" else path.open("rb") as file:
            yield from _iter_documents(file, path)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def _iter_documents(file: IO[bytes], path: Path) -> Iterator[msgspec.Raw | bytes]:
    first_chunk = file.read(_CHUNK_BYTES)
    if first_chunk.startswith(b"\x1f\x8b"):
        raise InputError(f"{path} is compressed: pipe it through gunzip, and give - as the file")
    encoding = json.detect_encoding(first_chunk)
    is_json = bool(_JSON_START.match(first_chunk[:4096].decode(encoding, "replace")))
    data, line_offset, is_streaming = bytearray(first_chunk), 0, first_chunk.startswith(_SNAPSHOT_START)
    for chunk in _iter_chunks(file, path, len(first_chunk), is_json):
        data += chunk
        # A rebalancer snapshot has one object per line, so it can be parsed incrementally.
        if is_streaming and (partial_list := _close_partial_list(data)):
            yield partial_list
            line_offset += data.count(b"\n")
            data = bytearray(_LIST_START)
        else:
            is_streaming = False
    if encoding != "utf-8":
        # A log in a dump may contain any bytes. Elsewhere, the parsers reject bytes that are not text.
        data = bytearray(data.decode(encoding, "surrogateescape"), "utf-8", "surrogateescape")
    data = strip_logs(data, path)
    yield from _split_json(data, path, line_offset) if is_json else _split_yaml(data, path)


def _iter_chunks(file: IO[bytes], path: Path, read_byte_count: int, is_json: bool) -> Iterator[bytes]:
    """Yields the rest of `file` in whole lines, counting bytes against the size limit, since a pipe has no size."""
    max_bytes, file_size = MAX_JSON_BYTES if is_json else MAX_YAML_BYTES, os.fstat(file.fileno()).st_size
    while max(file_size, read_byte_count) <= max_bytes:
        if not (chunk := file.read(_CHUNK_BYTES) + file.readline(_MAX_LINE_BYTES)):
            return
        read_byte_count += len(chunk)
        yield chunk
    raise InputError(
        f"{path} is larger than the limit of {max_bytes:,} bytes{'' if is_json else ' for YAML; use -o json'}"
    )


def _close_partial_list(data: bytearray) -> msgspec.Raw | None:
    """Returns the partial list in `data` with closing brackets, or None unless `data` ends between two items."""
    text = data.rstrip()
    if not text.endswith((b"},", b'"items":[')):
        return None
    try:
        return msgspec.json.decode(text.removesuffix(b",") + b"]}", type=msgspec.Raw)
    except msgspec.DecodeError:
        return None


def _split_json(data: bytearray, path: Path, line_offset: int) -> Iterator[msgspec.Raw | bytes]:
    for start, end in pairwise([0, *(boundary.end() for boundary in _JSON_BOUNDARY.finditer(data)), len(data)]):
        try:
            document = msgspec.json.decode(memoryview(data)[start:end], type=msgspec.Raw)
        except msgspec.DecodeError as error:
            error_match = _JSON_ERROR_PATTERN.match(str(error))
            line_number = line_offset + data.count(b"\n", 0, start + int(error_match[2]) if error_match else end) + 1
            problem = (
                f"not valid JSON: {error_match[1]}" if error_match else "unexpected end of JSON; the file is truncated"
            )
            raise InputError(f"{path}, line {line_number}: {problem}") from None
        yield b'{"items":%b}' % document if memoryview(document)[0] == ord("[") else document


def _split_yaml(data: bytearray, path: Path) -> Iterator[bytes]:
    for document in parse_documents(_YAML_BOUNDARY.sub(b"\n\n---\n", data), str(path)):
        # kubectl sorts keys, so a List's `kind` follows its items and is missing from a truncated file.
        fields = document if isinstance(document, dict) else {}
        if "apiVersion" in fields and fields.keys() <= _LIST_KEYS and not str(fields.get("kind")).endswith("List"):
            raise InputError(f"{path} is truncated: it ends before `kind: List`, which follows kubectl's last item")
        yield msgspec.json.encode({"items": document} if isinstance(document, list) else document)
