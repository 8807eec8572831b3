"""Encodes protobuf fields, and splits a list stream into items."""

from rebalancer.kube.protobuf.list_stream import split_batch


def encode_varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + encode_varint(number >> 7)


def encode_field(number, data):
    return bytes([number << 3 | 2]) + encode_varint(len(data)) + data


def read_items(stream):
    return [item for batch in stream for item in split_batch(batch)]
