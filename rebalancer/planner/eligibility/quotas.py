"""ResourceQuotas, which can prevent the creation of a replacement."""

from collections import defaultdict
from collections.abc import Sequence

from msgspec.structs import replace

from rebalancer.cluster.api.core import ResourceQuota, ScopeRequirement
from rebalancer.cluster.api.meta import Resources
from rebalancer.cluster.api.pods import Container, PodSpec
from rebalancer.cluster.pod import Pod
from rebalancer.cluster.quantities import Amounts, parse_milli_value_cached, to_scheduler_units
from rebalancer.cluster.requests import compute_effective_requests
from rebalancer.cluster.selectors import Requirement
from rebalancer.cluster.snapshot import Snapshot


class Quotas:
    """Checks whether a namespace's ResourceQuotas allow more pods."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._names: defaultdict[str, list[str]] = defaultdict(list)
        for quota in snapshot.list_objects(ResourceQuota):
            self._names[quota.metadata.namespace].append(quota.metadata.name)

    def has_quota(self, namespace: str) -> bool:
        return namespace in self._names

    def find_exceeded_quota(self, pod: Pod, extra_pod_count: int, other_pods: Sequence[Pod] = ()) -> str | None:
        """Returns the quota and key that `extra_pod_count` copies of `pod` plus `other_pods` exceed, or None."""
        for name in self._names.get(pod.namespace, ()):
            quota = self._snapshot.get_object(ResourceQuota, name, pod.namespace)
            if quota and matches_quota_scopes(quota, pod):
                for key, charge in _get_quota_usage(pod).items():
                    if key in quota.status.hard:
                        used, hard = (
                            _parse_amount(key, quantities.get(key, 0))
                            for quantities in (quota.status.used, quota.status.hard)
                        )
                        used += sum(_get_quota_usage(other).get(key, 0) for other in other_pods)
                        if used + extra_pod_count * charge > hard:
                            return f"{name} ({key})"
        return None


def _parse_amount(key: str, quantity: str | int | float) -> int:
    return to_scheduler_units(key.removeprefix("requests.").removeprefix("limits."), parse_milli_value_cached(quantity))


def _get_quota_usage(pod: Pod) -> Amounts:
    requests = pod.pod_class.resources.requests
    limits = compute_effective_requests(_copy_limits_to_requests(pod.pod_class.spec))
    return {
        "count/pods": 1,
        **requests,
        **{f"requests.{name}": amount for name, amount in requests.items()},
        **{f"limits.{name}": amount for name, amount in limits.items()},
    }


def _copy_limits_to_requests(spec: PodSpec) -> PodSpec:
    def convert_containers(containers: tuple[Container, ...]) -> tuple[Container, ...]:
        return tuple(
            replace(container, resources=Resources(requests=container.resources.limits)) for container in containers
        )

    return replace(
        spec,
        containers=convert_containers(spec.containers),
        init_containers=convert_containers(spec.init_containers),
        resources=Resources(requests=spec.resources.limits),
    )


def matches_quota_scopes(quota: ResourceQuota, pod: Pod) -> bool:
    def matches_scope(scope: ScopeRequirement) -> bool:
        if scope.scope_name == "PriorityClass":
            return Requirement("", scope.operator, scope.values).matches_value(
                pod.pod_class.spec.priority_class_name or None
            )
        is_best_effort = pod.status.qos_class == "BestEffort"
        # A controller's template can't have a deadline, so its pods are never in the scope Terminating.
        return scope.scope_name in ("NotTerminating", "BestEffort" if is_best_effort else "NotBestEffort")

    named_scopes = tuple(ScopeRequirement(name, "Exists") for name in quota.spec.scopes)
    return all(map(matches_scope, named_scopes + quota.spec.scope_selector.match_expressions))
