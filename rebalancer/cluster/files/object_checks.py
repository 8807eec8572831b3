"""Applies the API server's defaults and validation to objects that are read from a file."""

import re
from collections.abc import Iterable
from itertools import chain
from typing import TypeVar

import msgspec
from msgspec.structs import astuple, replace

from rebalancer.cluster.api import autoscaling, core, pods, storage
from rebalancer.cluster.api.horizontal_autoscaling import HorizontalPodAutoscaler
from rebalancer.cluster.api.meta import Object
from rebalancer.cluster.files.documents import remove_nulls
from rebalancer.cluster.history import History
from rebalancer.cluster.kinds import CLUSTER_SCOPED
from rebalancer.cluster.quantities import Quantity, parse_milli_value_cached
from rebalancer.cluster.usage import Usage
from rebalancer.errors import InputError

MAX_TIMESTAMP = 1e11
"""The latest plausible time, in Unix seconds. A timestamp in milliseconds is larger."""
# A larger amount would overflow 64 bits when converted to a percentage.
_MAX_USAGE = 2**63 // 100
_NAMESPACE_PATTERN = re.compile(r"[-a-z0-9]*")

_StructT = TypeVar("_StructT", bound=msgspec.Struct)


def decode_object(data: bytes | msgspec.Raw, kind: type[_StructT]) -> _StructT:
    try:
        return msgspec.json.decode(data, type=kind)
    except msgspec.ValidationError:
        # To Kubernetes a null is an absent field. Few objects have one, so nulls are removed only after a failure.
        return msgspec.convert(remove_nulls(_decode_with_integers(data)), kind)


def _parse_number(text: str) -> int | float:
    """Returns the JSON number `text`, as an int if it is one. Tools that hold numbers as floats write 1e+09."""
    value = float(text)
    return int(value) if value.is_integer() and abs(value) < 2**63 else value


_decode_with_integers = msgspec.json.Decoder(float_hook=_parse_number).decode


def validate_object(item: Object) -> Object:
    kind, meta = type(item), item.metadata
    if not meta.name or (isinstance(item, pods.Pod) and not item.spec.containers):
        raise InputError(
            f"a {kind.__name__} has no {'containers' if meta.name else 'name'}; was the file truncated or edited?"
        )
    if not _NAMESPACE_PATTERN.fullmatch(meta.namespace):
        raise InputError(f"{meta.namespace[:63]!r} is not the name of a namespace")
    namespace = "" if kind in CLUSTER_SCOPED else meta.namespace or "default"
    return item if namespace == meta.namespace else replace(item, metadata=replace(meta, namespace=namespace))


def validate_history_and_usage(history: History, usage: dict[str, Usage], origin: str) -> None:
    """Raises `InputError`, naming `origin`, if a timestamp or an amount in `history` or `usage` is out of range."""
    timestamps = [
        *history.last_moved_at.items(),
        *((workload, backoff.timestamp) for workload, backoff in history.backoffs.items()),
        *((move.pod, move.timestamp) for move in history.usage_adjustments),
    ]
    for name, seconds in timestamps:
        if not 0 <= seconds <= MAX_TIMESTAMP:
            raise InputError(f"{origin}: the history of {name[:320]} has {seconds:g}, which is not a Unix timestamp")
    named_amounts = chain(
        ((move.pod, move.usage) for move in history.usage_adjustments),
        *(group.items() for source in usage.values() for group in (source.nodes, source.pods)),
    )
    for name, amounts in named_amounts:
        for amount in amounts.values():
            if not 0 <= amount <= _MAX_USAGE:
                raise InputError(f"{origin}: the usage of {name[:320]} is {'negative' if amount < 0 else 'too large'}")


def check_quantities(item: Object) -> None:
    for quantity in _list_quantities(item):
        if parse_milli_value_cached(quantity) < 0:
            raise InputError(f"the quantity {quantity} is negative")


def _list_quantities(item: Object) -> Iterable[Quantity]:
    match item:
        case pods.Pod(spec=spec):
            requirements = [
                spec.resources,
                *(container.resources for container in spec.containers + spec.init_containers),
            ]
            groups = [
                spec.overhead,
                *(requirement.requests for requirement in requirements),
                *(requirement.limits for requirement in requirements),
            ]
        case core.Node():
            groups = [item.status.allocatable, item.status.capacity]
        case core.ResourceQuota():
            groups = [item.status.hard, item.status.used]
        case core.LimitRange():
            limits = item.spec.limits or ()
            groups = [
                group for limit in limits for group in (limit.min, limit.max, limit.default, limit.default_request)
            ]
        case autoscaling.VerticalPodAutoscaler():
            policies = item.spec.resource_policy.container_policies
            groups = [recommendation.target for recommendation in item.status.recommendation.container_recommendations]
            groups += [group for policy in policies for group in (policy.min_allowed, policy.max_allowed)]
            groups += [{"cpu": boost.quantity} for boost in item.spec.list_cpu_boosts()]
        case HorizontalPodAutoscaler(spec=autoscaler_spec):
            # The status is not checked, since the current value of an external metric can be negative.
            sources = (source for metric in autoscaler_spec.metrics for source in astuple(metric) if source)
            values = [value for source in sources for value in (source.target.value, source.target.average_value)]
            values += [rules.tolerance for rules in astuple(autoscaler_spec.behavior)]
            return [value for value in values if value is not None]
        case storage.PersistentVolume():
            groups = [item.spec.capacity]
        case storage.PersistentVolumeClaim():
            groups = [item.spec.resources.requests]
        case storage.CSIStorageCapacity():
            return [item.capacity or 0, item.maximum_volume_size or 0]
        case _:
            groups = []
    return [quantity for group in groups for quantity in group.values()]
