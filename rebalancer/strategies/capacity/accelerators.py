"""GPUs and the other extended resources that make a node scarce. All of them are called accelerators here."""

import re

import numpy as np

from rebalancer.cluster.pod import Pod, PodClass
from rebalancer.cluster.pod_states import is_node_bound
from rebalancer.scheduler.arrays import FloatArray, Mask
from rebalancer.scheduler.placement import Placement
from rebalancer.strategies.capacity.pending import fits_empty_node

_ACCELERATOR_PATTERN = re.compile(r"gpu|^nvidia\.com/|[/-][tnx]pu|neuron|gaudi|ascend|fpga", re.I)
_INFRASTRUCTURE_PATTERN = re.compile(r"^(vpc\.amazonaws\.com|networking\.gke\.io|devices\.kubevirt\.io)|fuse")
"""Extended resources for network addresses and host devices, which ordinary nodes have."""
_FRACTION_PATTERN = re.compile(r"/.*(mem|core|ratio|milli)", re.I)
"""Extended resources that measure a part of a device, such as nvidia.com/gpumem."""
_MAX_DEVICES_PER_NODE = 16
"""A larger amount counts time slices or partitions, and not devices."""


def _is_accelerator(name: str, allocatable: FloatArray, is_requested: bool) -> bool:
    """Returns whether the resource `name` is a known accelerator, or another extended resource that pods request and
    that only some nodes have.
    """
    domain, separator, _ = name.partition("/")
    if not separator or domain.endswith("kubernetes.io") or not allocatable.any():
        return False
    if _ACCELERATOR_PATTERN.search(name):
        return True
    return is_requested and not allocatable.all() and not _INFRASTRUCTURE_PATTERN.search(name)


class Accelerators:
    """The accelerators of each node, and the nodes on which they are unused."""

    def __init__(self, placement: Placement) -> None:
        self._placement, self._nodes = placement, placement.nodes
        requested = placement.requested_without_terminating
        self.names = sorted(
            name
            for name, allocatable in self._nodes.allocatable.items()
            if _is_accelerator(name, allocatable, name in requested and bool(requested[name].any()))
        )
        self.device_names = [name for name in self.names if not _FRACTION_PATTERN.search(name)] or self.names
        """The `names` whose amounts count devices."""
        self.device_counts: FloatArray = self._nodes.create_zeros()
        for name in self.device_names:
            amounts = np.minimum(self._nodes.allocatable[name], _MAX_DEVICES_PER_NODE)
            self.device_counts = np.maximum(self.device_counts, amounts)
        self._empty_nodes: Mask | None = None
        self._applied_change_count = 0

    def list_requested_names(self, pod_class: PodClass) -> list[str]:
        return [name for name in self.names if pod_class.resources.requests.get(name)]

    def count_requested_devices(self, pod_class: PodClass) -> int:
        return max((pod_class.resources.requests.get(name, 0) for name in self.device_names), default=0)

    def find_unused_nodes(self, pod_class: PodClass) -> Mask:
        """Returns the nodes whose accelerators a pod of `pod_class` would be the first to use or to obstruct.

        If it requests accelerators, those are the nodes on which none is requested. Otherwise they are the empty nodes.
        """
        if not self.list_requested_names(pod_class):
            return self._get_empty_nodes().copy()
        unused: Mask = self.device_counts > 0
        for name in self.names:
            if (requested := self._placement.requested_without_terminating.get(name)) is not None:
                unused &= requested == 0
        return unused

    def _get_empty_nodes(self) -> Mask:
        """Returns the nodes that have accelerators, and only DaemonSet and mirror pods."""
        changed_nodes = self._placement.changed_nodes
        stale_nodes = (
            range(self._nodes.size) if self._empty_nodes is None else changed_nodes[self._applied_change_count :]
        )
        if self._empty_nodes is None:
            self._empty_nodes = self._nodes.no_nodes.copy()
        for node in set(stale_nodes):
            if self.device_counts[node]:
                self._empty_nodes[node] = all(map(is_node_bound, self._placement.pods_by_node[node].values()))
        self._applied_change_count = len(changed_nodes)
        return self._empty_nodes

    def find_fragmented_pod(self, pod_class: PodClass) -> Pod | None:
        """Returns a Pending pod that needs several of an accelerator that `pod_class` requests, and that would fit on
        one of the nodes if it were empty.
        """
        names = [name for name in self.list_requested_names(pod_class) if name in self.device_names]
        pods = (
            pod
            for pod in (self._placement.pending.values() if names else ())
            if any(pod.pod_class.resources.requests.get(name, 0) > 1 for name in names)
        )
        return min((pod for pod in pods if fits_empty_node(self._nodes, pod)), key=lambda pod: pod.key, default=None)
