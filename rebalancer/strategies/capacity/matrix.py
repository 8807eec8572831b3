"""The capacity model of all strategies: limits on each node's usage, and the free capacity under them."""

from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from typing import NamedTuple, Self

import numpy as np

from rebalancer.cluster.pod import Pod, PodClass
from rebalancer.scheduler.arrays import FloatArray, Mask
from rebalancer.strategies.capacity.usage_sources import UsageSource


class CapacityLimit(NamedTuple):
    """The maximum usage of one resource on each node, as `usage_source` measures it."""

    usage_source: UsageSource
    resource: str
    max_usage: FloatArray

    def get_free_capacity(self) -> FloatArray:
        """Returns each node's free capacity, which is negative where the node exceeds `max_usage`."""
        return self.max_usage - self.usage_source.get_node_usage(self.resource)

    def get_demand(self, pod: Pod, pod_class: PodClass) -> int:
        """Returns the capacity that `pod` needs, as a pod of `pod_class`."""
        return self.usage_source.get_pod_usage(pod, pod_class).get(self.resource, 0)


class CapacityMatrix:
    """A list of limits, evaluated against the current placement. Each result matrix has a row for each limit."""

    def __init__(self, limits: Iterable[CapacityLimit]) -> None:
        self.limits = list(limits)

    @classmethod
    def from_max_usage(cls, usage_source: UsageSource, max_usage: Mapping[str, FloatArray]) -> Self:
        """Returns the matrix with a limit for each resource in `max_usage`."""
        return cls(CapacityLimit(usage_source, name, amounts) for name, amounts in max_usage.items())

    @classmethod
    def from_allocatable(cls, usage_source: UsageSource, resources: Iterable[str]) -> Self:
        """Returns the matrix that limits each of `resources` to the nodes' allocatable amounts."""
        return cls(CapacityLimit(usage_source, name, usage_source.get_capacity(name)) for name in resources)

    def get_free_capacity(self) -> FloatArray:
        """Returns the free capacity, with a column for each node."""
        return np.array([limit.get_free_capacity() for limit in self.limits])

    def get_demand(self, pod: Pod, pod_class: PodClass) -> FloatArray:
        """Returns the capacity that `pod` needs under each limit, as a pod of `pod_class`."""
        return np.array([limit.get_demand(pod, pod_class) for limit in self.limits], float)

    def get_demands(self, pods: Sequence[Pod]) -> FloatArray:
        """Returns the capacity that `pods` need, with a column for each pod."""
        usage_by_source = {
            usage_source: [usage_source.get_pod_usage(pod, pod.pod_class) for pod in pods]
            for usage_source in {limit.usage_source for limit in self.limits}
        }
        rows = [[usage.get(name, 0) for usage in usage_by_source[source]] for source, name, _ in self.limits]
        return np.array(rows, float)

    def compute_deficits(self, pod: Pod, pod_class: PodClass) -> FloatArray:
        """Returns the capacity that each node lacks for `pod`, with a column for each node; at most 0 if it fits."""
        return self.get_demand(pod, pod_class)[:, None] - self.get_free_capacity()

    # The next two methods run for every move, so they work row by row instead of allocating a matrix.
    def filter_fitting_nodes(self, pod: Pod, pod_class: PodClass) -> Mask:
        """Returns the nodes that stay within every limit if `pod` is added. There must be at least one limit."""
        fits = [limit.get_free_capacity() >= limit.get_demand(pod, pod_class) for limit in self.limits]
        return reduce(np.logical_and, fits)

    def count_fitting_pods(self, pod: Pod, pod_class: PodClass) -> FloatArray:
        """Returns how many copies of `pod` fit on each node: not rounded, and at most 0 where a limit is exceeded."""
        counts = []
        for limit in self.limits:
            free_capacity, demand = limit.get_free_capacity(), limit.get_demand(pod, pod_class)
            counts.append(free_capacity / demand if demand else np.where(free_capacity >= 0, np.inf, 0))
        return reduce(np.minimum, counts)

    def group_by_resource(self, deficits: FloatArray) -> dict[str, FloatArray]:
        """Returns each node's largest deficit of each resource, given `deficits` with a row for each limit."""
        by_resource: dict[str, FloatArray] = {}
        for limit, amounts in zip(self.limits, deficits, strict=True):
            by_resource[limit.resource] = np.maximum(by_resource.get(limit.resource, amounts), amounts)
        return by_resource
