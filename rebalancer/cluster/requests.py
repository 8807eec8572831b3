"""A pod's effective requests, by the scheduler's rule."""

from collections.abc import Mapping

from rebalancer.cluster.api.meta import Quantities, Resources
from rebalancer.cluster.api.pods import Container, ContainerStatus, PodSpec, PodStatus
from rebalancer.cluster.quantities import CPU, MEMORY, MIB, Amounts, parse_milli_value_cached, to_scheduler_units

# Sums are exact in milli-values, and rounded up only at the end.
_MilliAmounts = dict[str, int]

SCORING_DEFAULTS: _MilliAmounts = {CPU: 100, MEMORY: 200 * MIB * 1000}


def is_sidecar(container: Container) -> bool:
    return container.restart_policy == "Always"


def is_resize_infeasible(status: PodStatus) -> bool:
    return ("PodResizePending", "Infeasible") in [(condition.type, condition.reason) for condition in status.conditions]


def get_requests(resources: Resources) -> Quantities:
    """Returns the requests in `resources`, each defaulting to its limit.

    The API server applies that default to pods, but not to templates.
    """
    return resources.limits | resources.requests


def compute_effective_requests(
    spec: PodSpec, status: PodStatus | None = None, defaults: Mapping[str, int] = {}
) -> Amounts:
    """Returns the requests that the scheduler counts for a pod with `spec`.

    If `status` is given, an in-place resize is included. `defaults` apply to requests that a container omits.
    """
    statuses: dict[str, ContainerStatus] = {}
    if status:
        statuses = {
            container_status.name: container_status
            for container_status in status.container_statuses + status.init_container_statuses
        }
    is_infeasible = status is not None and is_resize_infeasible(status)

    def apply_resize(desired: Quantities, actual: ContainerStatus | PodStatus | None) -> _MilliAmounts:
        if actual is None or actual.resources is None:
            return _to_milli_amounts(desired)
        reserved = _to_milli_amounts({} if is_infeasible else desired)
        _update_maximums(reserved, _to_milli_amounts(actual.resources.requests))
        _update_maximums(reserved, _to_milli_amounts(actual.allocated_resources))
        return reserved

    def get_container_requests(container: Container, is_resizable: bool) -> _MilliAmounts:
        actual = statuses.get(container.name) if is_resizable else None
        return {**defaults, **apply_resize(get_requests(container.resources), actual)}

    total: _MilliAmounts = {}
    sidecars: _MilliAmounts = {}
    init_peak: _MilliAmounts = {}
    for container in spec.containers:
        _add_amounts(total, get_container_requests(container, is_resizable=True))
    for container in spec.init_containers:
        container_requests = get_container_requests(container, is_resizable=is_sidecar(container))
        if is_sidecar(container):
            _add_amounts(sidecars, container_requests)
        else:
            _add_amounts(container_requests, sidecars)
            _update_maximums(init_peak, container_requests)
    _add_amounts(total, sidecars)
    _update_maximums(total, init_peak)
    if spec.resources.requests:
        for name, amount in apply_resize(spec.resources.requests, status).items():
            if name in spec.resources.requests and (name in (CPU, MEMORY) or name.startswith("hugepages-")):
                total[name] = amount
    _add_amounts(total, _to_milli_amounts(spec.overhead))
    return {name: to_scheduler_units(name, amount) for name, amount in total.items()}


def compute_legacy_scoring_requests(spec: PodSpec) -> Amounts:
    """Returns what a bound pod with `spec` adds to its node's fit score up to Kubernetes 1.31.

    In those versions, sidecars count only towards the init containers' peak.
    """
    total: _MilliAmounts = {}
    sidecars: _MilliAmounts = {}
    for container in spec.containers:
        _add_amounts(total, SCORING_DEFAULTS | _to_milli_amounts(get_requests(container.resources)))
    for container in spec.init_containers:
        container_requests = _to_milli_amounts(get_requests(container.resources))
        _add_amounts(container_requests, sidecars)
        sidecars = container_requests if is_sidecar(container) else sidecars
        _update_maximums(total, SCORING_DEFAULTS | container_requests)
    _add_amounts(total, _to_milli_amounts(spec.overhead))
    return {name: to_scheduler_units(name, total[name]) for name in SCORING_DEFAULTS}


def _to_milli_amounts(quantities: Quantities) -> _MilliAmounts:
    return {name: parse_milli_value_cached(quantity) for name, quantity in quantities.items()}


def _add_amounts(total: _MilliAmounts, addend: _MilliAmounts) -> None:
    for name, amount in addend.items():
        total[name] = total.get(name, 0) + amount


def _update_maximums(peak: _MilliAmounts, other: _MilliAmounts) -> None:
    for name, amount in other.items():
        peak[name] = max(peak.get(name, 0), amount)
