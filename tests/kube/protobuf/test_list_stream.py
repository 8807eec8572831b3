from contextlib import suppress
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rebalancer.kube.protobuf.list_stream import ListStream
from rebalancer.kube.transport.errors import NoResponseError
from tests.support.kube.protobuf import encode_field, encode_varint, read_items

# Items whose length varints take one, two and three bytes.
ITEMS = st.lists(st.binary(max_size=20) | st.sampled_from([127, 128, 16384]).map(bytes), max_size=6)
TRAILER = b"\x1a\x00\x22\x00"


def encode_envelope(encoded_list):
    return (
        b"k8s\0" + encode_field(1, encode_field(1, b"v1") + encode_field(2, b"PodList")) + encode_field(2, encoded_list)
    )


def encode_list_body(items):
    return encode_envelope(
        encode_field(1, encode_field(2, b"42") + encode_field(3, b"next"))
        + b"".join(encode_field(2, item) for item in items)
    )


@given(ITEMS, st.data())
def test_any_chunking_yields_the_same_items_and_consumes_the_stream(items, data):
    payload = encode_list_body(items) + TRAILER
    split_offsets = sorted(data.draw(st.lists(st.integers(0, len(payload)))))
    chunks = (payload[start:end] for start, end in pairwise([0, *split_offsets, len(payload)]))
    stream = ListStream(chunks)
    assert read_items(stream) == items
    assert (stream.resource_version, stream.next_page, next(chunks, None)) == ("42", "next", None)


@given(ITEMS, st.data())
def test_truncated_list_raises(items, data):
    payload = encode_list_body(items)
    with pytest.raises(NoResponseError):
        list(ListStream([payload[: data.draw(st.integers(0, len(payload) - 1))]]))


@given(st.binary().filter(lambda data: not data.startswith(b"k8s\0")))
def test_non_protobuf_body_raises(invalid_body):
    with pytest.raises(NoResponseError):
        list(ListStream([invalid_body]))


def test_oversized_item_is_rejected_before_reading():
    def iter_chunks():
        yield b"k8s\0\x12" + encode_varint(2**41) + b"\x12" + encode_varint(2**40) + bytes(20)
        pytest.fail("it read on")

    with pytest.raises(NoResponseError, match="exceeds 64 MiB"):
        list(ListStream(iter_chunks()))


@given(st.lists(st.just(b"item"), min_size=1, max_size=4), st.data())
def test_corrupt_item_tag_never_silently_truncates_the_list(items, data):
    payload = bytearray(encode_list_body(items) + TRAILER)
    payload[payload.rindex(b"\x12\x04item")] = data.draw(st.integers(0, 255).filter(lambda tag: tag != 0x0A))
    with suppress(NoResponseError):
        assert read_items(ListStream([bytes(payload)])) == items
