"""Nodes, and the smaller kinds that affect scheduling."""

from datetime import datetime
from typing import Annotated

from rebalancer.cluster.api.meta import ApiStruct, Labels, Object, Quantities


class Taint(ApiStruct, frozen=True):
    key: Annotated[str, 1] = ""
    value: Annotated[str, 2] = ""
    effect: Annotated[str, 3] = ""
    time_added: Annotated[datetime | None, 4] = None

    @property
    def key_and_value(self) -> str:
        return f"{self.key}={self.value}" if self.value else self.key


class NodeSpec(ApiStruct, frozen=True):
    unschedulable: Annotated[bool, 4] = False
    taints: Annotated[tuple[Taint, ...], 5] = ()

    def has_taint(self, key: str) -> bool:
        return any(taint.key == key for taint in self.taints)


class Condition(ApiStruct, frozen=True):
    type: Annotated[str, 1] = ""
    status: Annotated[str, 2] = ""


class Image(ApiStruct, frozen=True):
    names: Annotated[tuple[str, ...] | None, 1] = None
    size_bytes: Annotated[int, 2] = 0


class NodeInfo(ApiStruct, frozen=True):
    kubelet_version: Annotated[str, 7] = ""


class NodeStatus(ApiStruct, frozen=True):
    capacity: Annotated[Quantities, 1] = {}
    allocatable: Annotated[Quantities, 2] = {}
    conditions: Annotated[tuple[Condition, ...], 4] = ()
    node_info: Annotated[NodeInfo, 7] = NodeInfo()
    images: Annotated[tuple[Image, ...], 8] = ()
    declared_features: Annotated[tuple[str, ...], 14] = ()


class Node(Object, frozen=True):
    spec: Annotated[NodeSpec, 2] = NodeSpec()
    status: Annotated[NodeStatus, 3] = NodeStatus()


class Namespace(Object, frozen=True):
    pass


class ServiceSpec(ApiStruct, frozen=True):
    selector: Annotated[Labels, 2] = {}


class Service(Object, frozen=True):
    spec: Annotated[ServiceSpec, 2] = ServiceSpec()


class PriorityClass(Object, frozen=True):
    value: Annotated[int, 2] = 0


class ScopeRequirement(ApiStruct, frozen=True):
    scope_name: Annotated[str, 1] = ""
    operator: Annotated[str, 2] = ""
    values: Annotated[tuple[str, ...], 3] = ()


class ScopeSelector(ApiStruct, frozen=True):
    match_expressions: Annotated[tuple[ScopeRequirement, ...], 1] = ()


class QuotaSpec(ApiStruct, frozen=True):
    scopes: Annotated[tuple[str, ...], 2] = ()
    scope_selector: Annotated[ScopeSelector, 3] = ScopeSelector()


class QuotaStatus(ApiStruct, frozen=True):
    hard: Annotated[Quantities, 1] = {}
    used: Annotated[Quantities, 2] = {}


class ResourceQuota(Object, frozen=True):
    spec: Annotated[QuotaSpec, 2] = QuotaSpec()
    status: Annotated[QuotaStatus, 3] = QuotaStatus()


class Limit(ApiStruct, frozen=True):
    type: Annotated[str, 1] = ""
    max: Annotated[Quantities, 2] = {}
    min: Annotated[Quantities, 3] = {}
    default: Annotated[Quantities, 4] = {}
    default_request: Annotated[Quantities, 5] = {}


class LimitRangeSpec(ApiStruct, frozen=True):
    limits: Annotated[tuple[Limit, ...] | None, 1] = None


class LimitRange(Object, frozen=True):
    spec: Annotated[LimitRangeSpec, 2] = LimitRangeSpec()
