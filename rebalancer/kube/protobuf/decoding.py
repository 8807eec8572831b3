"""Decodes protobuf into the same objects that JSON is decoded into."""

import typing
from collections.abc import Callable
from datetime import UTC, datetime
from functools import cache, lru_cache
from typing import Any, TypeVar

from rebalancer.cluster.api.meta import ApiStruct
from rebalancer.cluster.api.workloads import IntOrPercent
from rebalancer.cluster.quantities import Quantity
from rebalancer.kube.protobuf.messages import (
    TIME_MESSAGE,
    ProtoField,
    StructField,
    build_message_class,
    build_struct_message,
    get_scalar_or_bytes_type,
    is_api_struct,
    list_struct_fields,
)

P = TypeVar("P", bound=ApiStruct)
Decoder = Callable[[bytes], Any]

_STRING_WRAPPER = build_message_class(ProtoField("value", 1, str))
_INT_OR_STRING = build_message_class(
    ProtoField("is_text", 1, int), ProtoField("number", 2, int), ProtoField("text", 3, str)
)
MAP_ENTRY = build_message_class(ProtoField("key", 1, str), ProtoField("value", 2, bytes))
_MAX_CACHE_ENTRIES, _MAX_CACHED_BYTES = 16384, 400
_intern_string = lru_cache(1024)(str)
"""Returns a recently seen equal string, such as a namespace or a kind."""


def _decode_time(data: bytes) -> datetime | None:
    return datetime.fromtimestamp(TIME_MESSAGE.FromString(data).seconds, UTC) if data else None


def _decode_int_or_string(data: bytes) -> IntOrPercent:
    message = _INT_OR_STRING.FromString(data)
    value: IntOrPercent = message.text if message.is_text else message.number
    return value


_VALUE_DECODERS: dict[Any, Decoder] = {
    datetime: _decode_time,
    IntOrPercent: _decode_int_or_string,
    Quantity: lambda data: _STRING_WRAPPER.FromString(data).value,
    str: bytes.decode,
}


class _DecodeCache(dict[Any, Any]):
    """Memoizes a decoder. Small values recur throughout a cluster, so each is decoded once and then shared."""

    def __init__(self, decode: Callable[[Any], Any], get_size: Callable[[Any], int] = len) -> None:
        self._decode, self._get_size = decode, get_size
        _caches.append(self)

    def __missing__(self, data: Any) -> Any:
        value = self._decode(data)
        if self._get_size(data) <= _MAX_CACHED_BYTES:
            if len(self) >= _MAX_CACHE_ENTRIES:
                self.clear()
            self[data] = value
        return value


_caches: list[_DecodeCache] = []


decode_seconds_cached: Callable[[bytes], int] = _DecodeCache(
    lambda data: TIME_MESSAGE.FromString(data).seconds
).__getitem__
"""Returns an encoded time as Unix seconds, or 0 if it is not set."""


def clear_decode_caches() -> None:
    """Clears the caches of decoded values, which are needed only while a cluster is being read."""
    for decode_cache in _caches:
        decode_cache.clear()


@cache
def get_cached_decoder(value_type: Any) -> Decoder:
    """Returns a decoder for `value_type` (a struct, a scalar or a map's entry) that interns its results."""
    if is_api_struct(value_type):
        return _DecodeCache(get_decoder(value_type)).__getitem__
    if typing.get_origin(value_type) is not dict:
        return _DecodeCache(_VALUE_DECODERS[value_type]).__getitem__
    decode_value = _VALUE_DECODERS[typing.get_args(value_type)[1]]

    def decode_entry(data: bytes) -> tuple[str, Any]:
        entry = MAP_ENTRY.FromString(data)
        return entry.key, decode_value(entry.value)

    return _DecodeCache(decode_entry).__getitem__


@cache
def _get_cached_map_decoder(map_type: Any) -> Callable[[tuple[bytes, ...]], Any]:
    """Returns a function that builds an interned `map_type` dict from encoded entries.

    Even a small dict takes more memory than most structs.
    """
    decode = get_cached_decoder(map_type)
    return _DecodeCache(lambda entries: dict(map(decode, entries)), lambda entries: sum(map(len, entries))).__getitem__


def _build_converter(field: StructField) -> Callable[[Any], Any] | None:
    if get_scalar_or_bytes_type(field) is not bytes:
        if field.is_repeated:
            return tuple
        return _intern_string if field.value_type is str and field.name != "uid" else None
    decode = get_cached_decoder(field.value_type)
    # Slicing is the fastest way to iterate over a protobuf container.
    if typing.get_origin(field.value_type) is dict:
        decode_map = _get_cached_map_decoder(field.value_type)
        return lambda entries: decode_map(tuple(entries[:]))
    return (lambda items: tuple(map(decode, items[:]))) if field.is_repeated else decode


@cache
def get_decoder(struct_type: type[P]) -> Callable[[bytes], P]:
    fields = list_struct_fields(struct_type)
    message_class = build_struct_message(fields, get_scalar_or_bytes_type)
    parse, descriptors = message_class.FromString, dict(message_class.DESCRIPTOR.fields_by_name)
    if inline := descriptors.get("inline"):
        descriptors.update(inline.message_type.fields_by_name)
    converters = {descriptors[field.name]: (field.name, _build_converter(field)) for field in fields}

    def decode_struct(data: bytes) -> P:
        values, present_fields = {}, parse(data).ListFields()
        for descriptor, value in present_fields:
            if descriptor is inline:
                present_fields += value.ListFields()
                continue
            name, convert = converters[descriptor]
            values[name] = convert(value) if convert else value
        return struct_type(**values)

    return decode_struct
