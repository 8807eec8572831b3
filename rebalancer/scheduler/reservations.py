"""Resources that only one pod per node can use, such as a host port or a disk. Two plugins check these."""

from collections.abc import Iterable
from typing import NamedTuple

from rebalancer.scheduler.arrays import Mask
from rebalancer.scheduler.nodes import NodeTable
from rebalancer.scheduler.pod_counts import PodCountIndex

IndexKey = tuple[str | int, ...]


class Reservation(NamedTuple):
    """One host port or disk that a pod uses, as keys of the `PodCountIndex`."""

    keys: list[IndexKey]
    """The keys that the pod adds to its node."""
    conflicting_keys: list[IndexKey]
    """The keys that make a node infeasible for the pod."""


def filter_conflict_free_nodes(
    nodes: NodeTable, pod_counts: PodCountIndex, reservations: Iterable[Reservation]
) -> Mask:
    mask = nodes.all_nodes
    for reservation in reservations:
        for key in reservation.conflicting_keys:
            mask = mask & (pod_counts.get_by_key(key).count_all_pods() == 0)
    return mask
