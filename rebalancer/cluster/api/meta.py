"""Metadata and selectors, which every kind shares."""

from datetime import datetime
from typing import Annotated

import msgspec

from rebalancer.cluster.quantities import Quantity

Labels = dict[str, str]
Quantities = dict[str, Quantity]


class ApiStruct(msgspec.Struct, rename="camel", omit_defaults=True, frozen=True, gc=False):
    """The base class of every API type. Instances are shared between objects, so their dicts must not be mutated."""


class PresenceMarker(ApiStruct, frozen=True):
    """A field of which only the presence matters, and not the contents."""


class OwnerReference(ApiStruct, frozen=True):
    kind: Annotated[str, 1] = ""
    name: Annotated[str, 3] = ""
    uid: Annotated[str, 4] = ""
    api_version: Annotated[str, 5] = ""
    controller: Annotated[bool, 6] = False


class Metadata(ApiStruct, frozen=True):
    name: Annotated[str, 1] = ""
    namespace: Annotated[str, 3] = ""
    uid: Annotated[str, 5] = ""
    generation: Annotated[int, 7] = 0
    creation_timestamp: Annotated[datetime | None, 8] = None
    deletion_timestamp: Annotated[datetime | None, 9] = None
    labels: Annotated[Labels, 11] = {}
    annotations: Annotated[Labels, 12] = {}
    owner_references: Annotated[tuple[OwnerReference, ...], 13] = ()

    @property
    def controller(self) -> OwnerReference | None:
        for owner in self.owner_references:
            if owner.controller:
                return owner
        return None


class Object(ApiStruct, frozen=True, tag_field="kind", tag=True):
    """A top-level object. The class's name is its kind."""

    metadata: Annotated[Metadata, 1] = Metadata()


class Expression(ApiStruct, frozen=True):
    key: Annotated[str, 1] = ""
    operator: Annotated[str, 2] = ""
    values: Annotated[tuple[str, ...], 3] = ()


class LabelSelector(ApiStruct, frozen=True):
    match_labels: Annotated[Labels, 1] = {}
    match_expressions: Annotated[tuple[Expression, ...], 2] = ()


class NodeSelectorTerm(ApiStruct, frozen=True):
    match_expressions: Annotated[tuple[Expression, ...], 1] = ()
    match_fields: Annotated[tuple[Expression, ...], 2] = ()


class NodeSelector(ApiStruct, frozen=True):
    node_selector_terms: Annotated[tuple[NodeSelectorTerm, ...] | None, 1] = None


class Resources(ApiStruct, frozen=True):
    limits: Annotated[Quantities, 1] = {}
    requests: Annotated[Quantities, 2] = {}
