"""Protobuf message classes, made at run time from the fields that `cluster.api` declares."""

import itertools
import operator
import types
import typing
from collections.abc import Callable, Container
from datetime import datetime
from functools import cache, reduce
from typing import Any, NamedTuple

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from rebalancer.cluster.api.meta import ApiStruct

_FieldDescriptorProto = descriptor_pb2.FieldDescriptorProto
_SCALARS = {
    str: _FieldDescriptorProto.TYPE_STRING,
    int: _FieldDescriptorProto.TYPE_INT64,
    bool: _FieldDescriptorProto.TYPE_BOOL,
    bytes: _FieldDescriptorProto.TYPE_BYTES,
}
_pool = descriptor_pool.DescriptorPool()
_message_ids = itertools.count()


class ProtoField(NamedTuple):
    """A field of a protobuf message. `value_type` is a scalar type, or another message class."""

    name: str
    tag: int
    value_type: Any
    is_repeated: bool = False
    has_implicit_presence: bool = False
    """Go serializes empty strings and zeros. If true, the parser drops them before Python code sees them."""


def build_message_class(*fields: ProtoField) -> Any:
    name = f"M{next(_message_ids)}"
    file = descriptor_pb2.FileDescriptorProto(name=name, syntax="editions", edition=descriptor_pb2.EDITION_2023)
    file.options.features.utf8_validation = descriptor_pb2.FeatureSet.NONE
    message = file.message_type.add(name=name)
    for proto_field in fields:
        label = (
            _FieldDescriptorProto.LABEL_REPEATED if proto_field.is_repeated else _FieldDescriptorProto.LABEL_OPTIONAL
        )
        type_code = _SCALARS.get(proto_field.value_type, _FieldDescriptorProto.TYPE_MESSAGE)
        field = message.field.add(name=proto_field.name, number=proto_field.tag, label=label, type=type_code)
        if proto_field.has_implicit_presence:
            field.options.features.field_presence = descriptor_pb2.FeatureSet.IMPLICIT
        if type_code == _FieldDescriptorProto.TYPE_MESSAGE:
            field.type_name = proto_field.value_type.DESCRIPTOR.name
            if field.type_name not in file.dependency:
                file.dependency.append(field.type_name)
    _pool.Add(file)
    return message_factory.GetMessageClass(_pool.FindMessageTypeByName(name))


TIME_MESSAGE = build_message_class(ProtoField("seconds", 1, int))


class StructField(NamedTuple):
    """A field of an `ApiStruct`. `value_type` is its type without None, or the type of its items."""

    name: str
    tags: tuple[int, ...]
    value_type: Any
    is_repeated: bool
    has_implicit_presence: bool


@cache
def list_struct_fields(struct_type: type[ApiStruct]) -> list[StructField]:
    fields, default_instance = [], struct_type()
    for name, hint in typing.get_type_hints(struct_type, include_extras=True).items():
        if typing.get_origin(hint) is typing.Annotated:
            value_type, tags = typing.get_args(hint)
            if isinstance(value_type, types.UnionType):
                value_type = reduce(
                    operator.or_,
                    (member_type for member_type in typing.get_args(value_type) if member_type is not types.NoneType),
                )
            origin = typing.get_origin(value_type)
            item_type = typing.get_args(value_type)[0] if origin is tuple else value_type
            # JSON leaves empty strings out, so they mean the default, whatever that is.
            has_implicit_presence = value_type is str or (
                value_type in (int, bool) and getattr(default_instance, name) == 0
            )
            tags = tags if isinstance(tags, tuple) else (tags,)
            fields.append(StructField(name, tags, item_type, origin in (tuple, dict), has_implicit_presence))
    return fields


def is_api_struct(value_type: Any) -> bool:
    return isinstance(value_type, type) and issubclass(value_type, ApiStruct)


def build_struct_message(fields: list[StructField], get_proto_type: Callable[[StructField], Any]) -> Any:
    """Returns a message class with `fields`, typed by `get_proto_type`. Fields with two tags are nested in `inline`."""
    proto_fields = [
        ProtoField(field.name, field.tags[0], get_proto_type(field), field.is_repeated, field.has_implicit_presence)
        for field in fields
        if len(field.tags) == 1
    ]
    if nested_fields := [field for field in fields if len(field.tags) > 1]:
        inline_message = build_struct_message(
            [field._replace(tags=field.tags[1:]) for field in nested_fields], get_proto_type
        )
        proto_fields.append(ProtoField("inline", nested_fields[0].tags[0], inline_message))
    return build_message_class(*proto_fields)


def get_scalar_or_bytes_type(field: StructField) -> Any:
    return field.value_type if field.value_type in _SCALARS else bytes


def build_view_message(
    struct_type: type[ApiStruct],
    should_include: Callable[[type[ApiStruct], StructField], bool],
    expanded_types: Container[type[ApiStruct]],
) -> Any:
    """Returns a message class with the fields of `struct_type` that satisfy `should_include`.

    Structs that are not in `expanded_types` remain bytes.
    """

    def get_proto_type(field: StructField) -> Any:
        if field.value_type in expanded_types:
            return build_view_message(field.value_type, should_include, expanded_types)
        return TIME_MESSAGE if field.value_type is datetime else get_scalar_or_bytes_type(field)

    return build_struct_message(
        [field for field in list_struct_fields(struct_type) if should_include(struct_type, field)], get_proto_type
    )


def build_columnar_message(
    struct_type: type[ApiStruct],
    should_include: Callable[[type[ApiStruct], StructField], bool],
    expanded_types: Container[type[ApiStruct]],
) -> Any:
    """Returns a view that parses a sequence of `struct_type` as one message, with a list of values per field.

    Protobuf merges the occurrences of a message that is not declared as repeated, and concatenates their repeated
    fields.
    """

    def build_column(field: StructField) -> ProtoField:
        if field.value_type in expanded_types:
            return ProtoField(
                field.name, field.tags[0], build_columnar_message(field.value_type, should_include, expanded_types)
            )
        return ProtoField(field.name, field.tags[0], get_scalar_or_bytes_type(field), is_repeated=True)

    return build_message_class(
        *(build_column(field) for field in list_struct_fields(struct_type) if should_include(struct_type, field))
    )
