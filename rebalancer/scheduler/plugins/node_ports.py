"""NodePorts keeps a pod off nodes where another pod has one of its host ports."""

from collections.abc import Iterator

from rebalancer.cluster.api.pods import PodSpec
from rebalancer.cluster.requests import is_sidecar
from rebalancer.scheduler.arrays import Mask
from rebalancer.scheduler.nodes import NodeTable
from rebalancer.scheduler.pod_counts import PodCountIndex
from rebalancer.scheduler.reservations import IndexKey, Reservation, filter_conflict_free_nodes

_ANY_ADDRESS = "0.0.0.0"


def filter_nodes(nodes: NodeTable, pod_counts: PodCountIndex, spec: PodSpec, minor: int) -> Mask:
    return filter_conflict_free_nodes(nodes, pod_counts, iter_host_ports(spec, minor))


def iter_host_ports(spec: PodSpec, minor: int) -> Iterator[Reservation]:
    sidecars = filter(is_sidecar, spec.init_containers) if minor >= 34 else ()
    for container in (*spec.containers, *sidecars):
        for port in container.ports:
            number = port.host_port or (port.container_port if spec.host_network else 0)
            if number > 0:
                port_key: IndexKey = ("port", port.protocol or "TCP", number)
                address = port.host_ip or _ANY_ADDRESS
                conflicting_keys = (
                    [port_key] if address == _ANY_ADDRESS else [(*port_key, address), (*port_key, _ANY_ADDRESS)]
                )
                yield Reservation([port_key, (*port_key, address)], conflicting_keys)
