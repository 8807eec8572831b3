"""Decodes pods from protobuf quickly. Of equivalent replicas, only the first is decoded in full.

The others copy that prototype, and decode only their per-pod fields, such as the name and the node.
"""

import re
from functools import cache
from itertools import accumulate
from typing import Any, NamedTuple

from rebalancer.cluster.api import pods as api
from rebalancer.cluster.api.meta import ApiStruct, Metadata
from rebalancer.cluster.pod import Pod, PodFactory, is_ready_condition
from rebalancer.cluster.well_known import POD_ANNOTATIONS
from rebalancer.kube.protobuf.decoding import MAP_ENTRY, decode_seconds_cached, get_cached_decoder, get_decoder
from rebalancer.kube.protobuf.list_stream import ITEMS_TAG, build_batch, split_batch
from rebalancer.kube.protobuf.messages import (
    ProtoField,
    StructField,
    build_columnar_message,
    build_message_class,
    build_struct_message,
    build_view_message,
    get_scalar_or_bytes_type,
    list_struct_fields,
)

_PER_POD_FIELDS: dict[type[ApiStruct], set[str]] = {
    Metadata: {"name", "uid", "creation_timestamp", "annotations"},
    api.PodSpec: {"node_name"},
    api.PodStatus: {"start_time"},
    api.PodCondition: {"last_transition_time"},
}
# These contain fields that differ between replicas, directly or nested. Other structs are compared as bytes.
_VARYING_TYPES: set[type[ApiStruct]] = {
    *_PER_POD_FIELDS,
    *(api.Volume, api.Container, api.ContainerStatus, api.ContainerState, api.ContainerStateTerminated),
}
# Admission generates a name for the token volume of each pod. This matches that name, with its length, as the first
# field of a volume or mount. Substituting a constant name of equal length is far faster than decoding each.
_TOKEN_NAME, _TOKEN_NAME_PLACEHOLDER = (
    re.compile(rb"\n\x15kube-api-access-[a-z0-9]{5}(?=[\x10\x12\x1a])"),
    b"\n\x15kube-api-access-xxxxx",
)
_RETAINED_ANNOTATION_PREFIXES = tuple(MAP_ENTRY(key=key).SerializeToString() for key in POD_ANNOTATIONS)
_POD_SECTIONS_MESSAGE = build_struct_message(list_struct_fields(api.Pod), get_scalar_or_bytes_type)
# A list is sorted by name, so replicas are adjacent.
_MAX_PROTOTYPES = 4096


class _Views(NamedTuple):
    """The message classes that each decode a subset of a batch's fields."""

    per_pod: Any
    """The per-pod fields, as columns."""
    shared: Any
    """The fields that a pod may share with other replicas."""
    annotations: Any


@cache
def _get_views() -> _Views:
    def is_per_pod_field(struct_type: type[ApiStruct], field: StructField) -> bool:
        return field.name in _PER_POD_FIELDS.get(struct_type, ())

    per_pod = build_columnar_message(
        api.Pod,
        lambda struct_type, field: is_per_pod_field(struct_type, field) or field.value_type in _PER_POD_FIELDS,
        _PER_POD_FIELDS,
    )
    shared = build_view_message(
        api.Pod, lambda struct_type, field: not is_per_pod_field(struct_type, field), _VARYING_TYPES
    )
    annotations = build_view_message(
        api.Pod, lambda struct_type, field: field.name in ("metadata", "annotations"), [Metadata]
    )
    return _Views(
        build_message_class(ProtoField("items", ITEMS_TAG, per_pod)),
        build_message_class(ProtoField("items", ITEMS_TAG, shared, is_repeated=True)),
        build_message_class(ProtoField("items", ITEMS_TAG, annotations, is_repeated=True)),
    )


class _Prototype(NamedTuple):
    """The first of a set of ready pods that differ only in their per-pod fields."""

    pod: Pod
    ready_condition_index: int
    """The index of Ready in `pod.status.conditions`."""


class PodDecoder:
    """Decodes the batches of one list."""

    def __init__(self, factory: PodFactory) -> None:
        self._factory = factory
        self._prototypes: dict[bytes, _Prototype] = {}
        self._node_names: dict[str, str] = {}

    def decode_batch(self, batch: bytes) -> list[Pod]:
        columns = _get_views().per_pod.FromString(batch).items
        has_retained_annotations = any(
            entry.startswith(_RETAINED_ANNOTATION_PREFIXES) for entry in columns.metadata.annotations[:]
        )
        prototypes = self._find_prototypes(batch, has_retained_annotations)
        if all(prototypes) and (pods := self._clone_prototypes(list(filter(None, prototypes)), columns)):
            return pods
        return [
            self._decode_item(item, prototype) for item, prototype in zip(split_batch(batch), prototypes, strict=True)
        ]

    def _decode_item(self, item: bytes, prototype: _Prototype | None) -> Pod:
        if prototype and (
            copies := self._clone_prototypes([prototype], _get_views().per_pod.FromString(build_batch(item)).items)
        ):
            return copies[0]
        return self._factory.build_pod(get_decoder(api.Pod)(item))

    def _find_prototypes(self, batch: bytes, has_retained_annotations: bool) -> list[_Prototype | None]:
        shared = _get_views().shared.FromString(batch)
        shared.DiscardUnknownFields()
        keys = fingerprints = split_batch(_TOKEN_NAME.sub(_TOKEN_NAME_PLACEHOLDER, shared.SerializeToString()))
        if has_retained_annotations:
            keys = [
                fingerprint
                + b"".join(
                    [entry for entry in pod.metadata.annotations[:] if entry.startswith(_RETAINED_ANNOTATION_PREFIXES)]
                )
                for fingerprint, pod in zip(
                    fingerprints, _get_views().annotations.FromString(batch).items[:], strict=True
                )
            ]
        if all(prototypes := list(map(self._prototypes.get, keys))):
            return prototypes
        return [
            self._prototypes.get(key) or self._create_prototype(key, fingerprint, item)
            for key, fingerprint, item in zip(keys, fingerprints, split_batch(batch), strict=True)
        ]

    def _clone_prototypes(self, prototypes: list[_Prototype], columns: Any) -> list[Pod]:
        """Returns a pod for each of `prototypes`, with its per-pod fields from `columns`.

        Returns an empty list if a pod omits a per-pod field, since the columns are then misaligned.
        """
        meta, status = columns.metadata, columns.status
        fields = (meta.name, meta.uid, columns.spec.node_name, meta.creation_timestamp, status.start_time)
        transitions = status.conditions.last_transition_time
        *condition_offsets, condition_count = accumulate(
            [len(prototype.pod.status.conditions) for prototype in prototypes], initial=0
        )
        if len(transitions) != condition_count or any(len(column) != len(prototypes) for column in fields):
            return []
        rows = zip(prototypes, condition_offsets, *[column[:] for column in fields], strict=True)
        return [
            Pod(
                name,
                uid,
                self._node_names.setdefault(node, node),
                prototype.pod_class,
                prototype.status,
                prototype.annotations,
                created_at := decode_seconds_cached(creation_timestamp),
                decode_seconds_cached(start_time) or created_at,
                decode_seconds_cached(transitions[condition_offset + ready_condition_index]) or created_at,
                prototype.deleted_at,
            )
            for (
                prototype,
                ready_condition_index,
            ), condition_offset, name, uid, node, creation_timestamp, start_time in rows
        ]

    def _create_prototype(self, key: bytes, fingerprint: bytes, item: bytes) -> _Prototype | None:
        """Decodes the pod `item` in full, and caches it as the prototype for `key`.

        Returns None if the pod is not ready, since its condition times are then significant.
        """
        # Without the per-pod fields, the status and the spec's structs are most likely cached already.
        shared = _POD_SECTIONS_MESSAGE.FromString(fingerprint)
        status = get_cached_decoder(api.PodStatus)(shared.status)
        readiness = list(map(is_ready_condition, status.conditions))
        if not any(readiness):
            return None
        metadata = get_decoder(Metadata)(_POD_SECTIONS_MESSAGE.FromString(item).metadata)
        pod = self._factory.build_pod(api.Pod(metadata, get_decoder(api.PodSpec)(shared.spec), status))
        if len(self._prototypes) >= _MAX_PROTOTYPES:
            self._prototypes.clear()
        prototype = self._prototypes[key] = _Prototype(pod, readiness.index(True))
        return prototype
