"""Handles the differences between the output of `kubectl cluster-info dump` and other object lists."""

import re
from pathlib import Path

from rebalancer.errors import InputError

# At the start of a line, this can be part of no object: JSON escapes a string's line breaks, and YAML indents them.
_LOG_START = re.compile(rb"\n==== START (logs for container \S+ of pod \S+ ====)")
_CLOSING_LINE = re.compile(rb"(?<=\n)Cluster info dumped to standard output\s*\Z")


def strip_logs(data: bytearray, path: Path) -> bytearray:
    """Returns `data` with each container log replaced by as many empty lines, which preserves line numbers."""
    stripped, position = bytearray(), 0
    while start_match := _LOG_START.search(data, position):
        # A log may contain other containers' markers, and its last line may have no newline before the end marker.
        end_marker = b"==== END " + start_match[1]
        end = data.find(end_marker, start_match.end())
        if end < 0:
            line_number = data.count(b"\n", 0, start_match.end()) + 1
            raise InputError(f"{path}, line {line_number}: the log that starts here has no end; the file is truncated")
        stripped += memoryview(data)[position : start_match.start()]
        stripped += b"\n" * data.count(b"\n", start_match.start(), end)
        position = end + len(end_marker)
    if position:
        stripped += memoryview(data)[position:]
        data = stripped
    # Older releases of kubectl end the dump with a line of text.
    if closing_match := _CLOSING_LINE.search(data, max(0, len(data) - 100)):
        del data[closing_match.start() :]
    return data
