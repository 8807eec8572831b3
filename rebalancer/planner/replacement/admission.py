"""The requests and limits that admission would give a new pod today, from LimitRanges and then a VPA."""

from collections import defaultdict
from fractions import Fraction

from msgspec.structs import replace

from rebalancer.cluster.api.autoscaling import ContainerPolicy, CpuBoost, VerticalPodAutoscaler
from rebalancer.cluster.api.core import Limit, LimitRange
from rebalancer.cluster.api.meta import Resources
from rebalancer.cluster.api.pods import Container, PodSpec
from rebalancer.cluster.owners import list_owners
from rebalancer.cluster.pod import PodClass
from rebalancer.cluster.quantities import CPU, parse_milli_value_cached
from rebalancer.cluster.requests import get_requests
from rebalancer.cluster.snapshot import Snapshot


class Admission:
    """Applies a namespace's LimitRanges and a workload's VerticalPodAutoscaler to the spec of a new pod."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._limits: defaultdict[str, list[tuple[str, Limit]]] = defaultdict(list)
        for limit_range in snapshot.list_objects(LimitRange):
            limits = [limit for limit in limit_range.spec.limits or () if limit.type == "Container"]
            self._limits[limit_range.metadata.namespace] += [(limit_range.metadata.name, limit) for limit in limits]
        self._autoscalers = {
            (
                autoscaler.metadata.namespace,
                autoscaler.spec.target_ref.kind,
                autoscaler.spec.target_ref.name,
            ): autoscaler
            # If a workload has several, the oldest takes effect, so it is inserted last.
            for autoscaler in sorted(snapshot.list_objects(VerticalPodAutoscaler), key=_get_creation_key, reverse=True)
            if autoscaler.spec.update_policy.update_mode != "Off" or autoscaler.spec.list_cpu_boosts()
        }

    def get_container_limits(self, namespace: str) -> list[tuple[str, Limit]]:
        """Returns the container limits of `namespace`, each with the name of its LimitRange."""
        return self._limits.get(namespace, [])

    def apply_admission(self, pod_class: PodClass, spec: PodSpec) -> PodSpec:
        """Returns `spec` as admission would mutate it. `spec` is that of a new pod in the workload of `pod_class`."""
        for _, limit in self.get_container_limits(pod_class.namespace):
            spec = replace(
                spec,
                containers=tuple(_apply_defaults(container, limit) for container in spec.containers),
                init_containers=tuple(_apply_defaults(container, limit) for container in spec.init_containers),
            )
        if autoscaler := self._find_autoscaler(pod_class):
            limits = [limit for _, limit in self.get_container_limits(pod_class.namespace)]
            spec = replace(
                spec,
                containers=tuple(_apply_autoscaler(container, autoscaler, limits) for container in spec.containers),
            )
        return spec

    def _find_autoscaler(self, pod_class: PodClass) -> VerticalPodAutoscaler | None:
        """Returns the VPA of `pod_class`.

        A VPA targets the topmost scalable owner, which may be an operator's resource.
        """
        if self._autoscalers:
            for owner in (
                pod_class.owner,
                *(owner_object.metadata.controller for owner_object in list_owners(self._snapshot, pod_class)),
            ):
                if owner and (autoscaler := self._autoscalers.get((pod_class.namespace, owner.kind, owner.name))):
                    return autoscaler
        return None


def _get_creation_key(autoscaler: VerticalPodAutoscaler) -> tuple[float, str]:
    created_at = autoscaler.metadata.creation_timestamp
    return created_at.timestamp() if created_at else 0, autoscaler.metadata.name


def _apply_defaults(container: Container, limit: Limit) -> Container:
    # The API server defaults a LimitRange's unset fields in this order. In one from a file they may still be unset.
    default_limits = limit.max | limit.default
    default_requests = limit.min | default_limits | limit.default_request
    resources = container.resources
    return replace(
        container, resources=Resources(default_limits | resources.limits, default_requests | get_requests(resources))
    )


def _apply_autoscaler(container: Container, autoscaler: VerticalPodAutoscaler, limit_ranges: list[Limit]) -> Container:
    policies = {
        container_policy.container_name: container_policy
        for container_policy in autoscaler.spec.resource_policy.container_policies
    }
    policy = policies.get(container.name) or policies.get("*") or ContainerPolicy()
    if policy.mode == "Off":
        return container
    if autoscaler.spec.update_policy.update_mode != "Off":
        container = _apply_recommendation(container, autoscaler, policy, limit_ranges)
    boost = policy.startup_boost or autoscaler.spec.startup_boost
    return _apply_cpu_boost(container, boost.cpu, policy) if boost else container


def _apply_cpu_boost(container: Container, boost: CpuBoost, policy: ContainerPolicy) -> Container:
    """Returns `container` with the CPU request that it is scheduled with. The VPA resizes it back once it is ready."""
    limits, requests = dict(container.resources.limits), dict(get_requests(container.resources))
    limit, request = (parse_milli_value_cached(amounts.get(CPU, 0)) for amounts in (limits, requests))
    boosted = request + parse_milli_value_cached(boost.quantity) if boost.type == "Quantity" else request * boost.factor
    if boosted <= request:
        return container
    if policy.controlled_values == "RequestsOnly":
        boosted = _clamp_amount(boosted, 0, limit)
    elif limit:
        limits[CPU] = f"{limit * boosted // request if request else max(limit, boosted)}m"
    return replace(container, resources=Resources(limits, requests | {CPU: f"{boosted}m"}))


def _apply_recommendation(
    container: Container, autoscaler: VerticalPodAutoscaler, policy: ContainerPolicy, limit_ranges: list[Limit]
) -> Container:
    targets = {
        recommendation.container_name: recommendation.target
        for recommendation in autoscaler.status.recommendation.container_recommendations
    }
    limits, requests = dict(container.resources.limits), dict(get_requests(container.resources))
    for name, recommended in targets.get(container.name, {}).items():
        if policy.controlled_resources is not None and name not in policy.controlled_resources:
            continue
        limit, request = parse_milli_value_cached(limits.get(name, 0)), parse_milli_value_cached(requests.get(name, 0))
        # A limit keeps its proportion to the request, and the VPA keeps both within the namespace's LimitRanges.
        proportion = Fraction(limit, request) if limit and request else 1
        target = parse_milli_value_cached(recommended)
        for limit_range in limit_ranges:
            target = _clamp_amount(
                target,
                parse_milli_value_cached(limit_range.min.get(name, 0)),
                parse_milli_value_cached(limit_range.max.get(name, 0)) // proportion,
            )
        target = _clamp_amount(
            target,
            parse_milli_value_cached(policy.min_allowed.get(name, 0)),
            parse_milli_value_cached(policy.max_allowed.get(name, 0)),
        )
        if policy.controlled_values == "RequestsOnly":
            target = _clamp_amount(target, 0, limit)
        elif limit:
            limits[name] = f"{int(target * proportion)}m"
        requests[name] = f"{target}m"
    return replace(container, resources=Resources(limits, requests))


def _clamp_amount(amount: int, minimum: int, maximum: int) -> int:
    """Returns `amount` clamped to `minimum` and `maximum`. A `maximum` of 0 means no upper bound."""
    return min(max(amount, minimum), maximum) if maximum else max(amount, minimum)
