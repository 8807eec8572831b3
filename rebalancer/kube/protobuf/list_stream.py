"""Splits a protobuf list between its items as it arrives, so that the whole body is never in memory."""

from collections.abc import Iterable, Iterator

from rebalancer.kube.protobuf.messages import ProtoField, build_message_class
from rebalancer.kube.transport.errors import NoResponseError

ITEMS_TAG = 2
_MAGIC = b"k8s\0"
_FIELD_1_KEY, _FIELD_2_KEY = 0x0A, 0x12
_MAX_HEADER_BYTES = 11
_MAX_ITEM_BYTES = 64 * 2**20
_LIST_METADATA = build_message_class(ProtoField("resource_version", 2, str), ProtoField("next_page", 3, str))
_LIST = build_message_class(ProtoField("items", ITEMS_TAG, bytes, is_repeated=True))


def split_batch(batch: bytes) -> list[bytes]:
    items: list[bytes] = _LIST.FromString(batch).items[:]
    return items


def build_batch(item: bytes) -> bytes:
    batch: bytes = _LIST(items=[item]).SerializeToString()
    return batch


class ListStream:
    """Yields batches, each of which is a list by itself.

    After the magic comes an envelope whose field 2 is the list. The list's field 1 is its metadata, and 2 an item.
    """

    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks, self._buffer = iter(chunks), bytearray()
        self.resource_version = self.next_page = ""

    def __iter__(self) -> Iterator[bytes]:
        if self._consume_bytes(len(_MAGIC)) != _MAGIC:
            raise NoResponseError(f"malformed protobuf list: the response does not start with {_MAGIC!r}")
        start, end = self._read_field_bounds(0)
        while self._buffer[0] != _FIELD_2_KEY:
            self._consume_bytes(end)
            start, end = self._read_field_bounds(0)
        self._consume_bytes(start)
        remaining_bytes = end - start
        while remaining_bytes:
            batch = self._consume_bytes(self._measure_batch(remaining_bytes))
            remaining_bytes -= len(batch)
            yield batch
        for _ in self._chunks:  # Read to the end, so that the connection can be used again.
            pass

    def _measure_batch(self, remaining_bytes: int) -> int:
        """Returns the total size of the fields that start in the buffer, within `remaining_bytes`."""
        buffer, size, buffered_bytes = self._buffer, 0, min(len(self._buffer), remaining_bytes)
        while True:
            start, end = self._read_field_bounds(size)
            if (tag := buffer[size]) not in (_FIELD_1_KEY, _FIELD_2_KEY) or end > remaining_bytes:
                raise NoResponseError(
                    f"malformed protobuf list: field tag {tag:#x} ends at byte {end},"
                    f" with {remaining_bytes} bytes remaining"
                )
            if tag == _FIELD_1_KEY:
                self._fill_buffer(end)
                metadata = _LIST_METADATA.FromString(bytes(buffer[start:end]))
                self.resource_version, self.next_page = metadata.resource_version, metadata.next_page
            if (size := end) >= buffered_bytes:
                return size

    def _read_field_bounds(self, position: int) -> tuple[int, int]:
        """Returns the start and end offsets of the content of the field whose tag is at `position`."""
        buffer, length, shift = self._buffer, 0, 0
        for index in range(position + 1, position + _MAX_HEADER_BYTES):
            if index >= len(buffer):
                self._fill_buffer(index + 1)
            length |= (buffer[index] & 0x7F) << shift
            shift += 7
            if buffer[index] < 0x80:
                return index + 1, index + 1 + length
        raise NoResponseError(f"malformed protobuf list: the length varint at offset {position} exceeds 10 bytes")

    def _fill_buffer(self, size: int) -> None:
        if size - len(self._buffer) > _MAX_ITEM_BYTES:
            raise NoResponseError(f"malformed protobuf list: an item exceeds {_MAX_ITEM_BYTES // 2**20} MiB")
        while len(self._buffer) < size:
            if (chunk := next(self._chunks, None)) is None:
                raise NoResponseError(f"truncated protobuf list: expected {size - len(self._buffer)} more bytes")
            self._buffer += chunk

    def _consume_bytes(self, size: int) -> bytes:
        self._fill_buffer(size)
        data = bytes(memoryview(self._buffer)[:size])
        del self._buffer[:size]
        return data
