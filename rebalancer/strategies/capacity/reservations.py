"""Capacity that is reserved on a node for a pod that has yet to be scheduled there."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from rebalancer.cluster.api.meta import OwnerReference
from rebalancer.cluster.pod import Pod, PodClass
from rebalancer.scheduler.arrays import FloatArray, Mask
from rebalancer.scheduler.nodes import NodeTable
from rebalancer.strategies.capacity.matrix import CapacityMatrix
from rebalancer.strategies.framework.cluster_state import ClusterState


class Reservation(NamedTuple):
    """Capacity for `pod`, as a pod of `pod_class`. `node` is a name, so it stays valid when the planner is rebuilt."""

    pod: Pod
    pod_class: PodClass
    node: str


def mask_reserved_nodes(nodes: NodeTable, reservations: Iterable[Reservation]) -> Mask:
    return nodes.mask_names(reservation.node for reservation in reservations)


def sum_reservations(nodes: NodeTable, capacity: CapacityMatrix, reservations: Sequence[Reservation]) -> FloatArray:
    """Returns the capacity that `reservations` take, with a row for each limit and a column for each of `nodes`."""
    total = np.zeros((len(capacity.limits), nodes.size))
    for row, limit in zip(total, capacity.limits, strict=True):
        demands = [limit.get_demand(pod, pod_class) for pod, pod_class, _ in reservations]
        row += np.bincount([nodes.index[node] for _, _, node in reservations], demands, nodes.size)
    return total


class ReservationIndex:
    """Keeps the sum of many reservations up to date. One is not counted while its pod is moving or has moved."""

    def __init__(self, cluster: ClusterState, capacity: CapacityMatrix, by_uid: dict[str, Reservation]) -> None:
        """Indexes `by_uid`, which is pass state and is updated in place. Reservations on deleted nodes are dropped."""
        self._nodes, self._record, self._capacity, self._by_uid = cluster.nodes, cluster.record, capacity, by_uid
        self._counted: defaultdict[OwnerReference | None, dict[str, Reservation]] = defaultdict(dict)
        """The reservations that `_total` includes, by the pod's controller and UID."""
        self._total = sum_reservations(cluster.nodes, capacity, [])
        self._applied_transfer_count = len(cluster.record.usage_transfers)
        for uid, reservation in list(by_uid.items()):
            if reservation.node in cluster.nodes.index:
                self._set_counted(reservation, uid not in cluster.record.departing_uids)
            else:
                del by_uid[uid]

    def __len__(self) -> int:
        return len(self._by_uid)

    def add_reservation(self, reservation: Reservation) -> None:
        uid = reservation.pod.uid
        self.cancel_reservation(uid)
        self._by_uid[uid] = reservation
        self._set_counted(reservation, uid not in self._record.departing_uids)

    def cancel_reservation(self, uid: str) -> None:
        if reservation := self._by_uid.pop(uid, None):
            self._set_counted(reservation, False)

    def get_reserved_for_others(self, pod: Pod) -> FloatArray:
        """Returns the capacity that is reserved for all pods except `pod`, by limit and node."""
        self._sync_with_record()
        total = self._total.copy()
        if own_reservation := self._counted[pod.pod_class.owner].get(pod.uid):
            total[:, self._nodes.index[own_reservation.node]] -= self._capacity.get_demand(
                own_reservation.pod, own_reservation.pod_class
            )
        return total

    def mask_sibling_nodes(self, pod: Pod) -> Mask:
        """Returns the nodes that are reserved for other pods of the controller of `pod`, and not for `pod` itself."""
        self._sync_with_record()
        own_reservation, siblings = self._by_uid.get(pod.uid), self._counted[pod.pod_class.owner].values()
        return mask_reserved_nodes(
            self._nodes, (other for other in siblings if not own_reservation or other.node != own_reservation.node)
        )

    def _sync_with_record(self) -> None:
        transfers = self._record.usage_transfers
        for pod, _, _ in transfers[self._applied_transfer_count :]:
            if reservation := self._by_uid.get(pod.uid):
                self._set_counted(reservation, pod.uid not in self._record.departing_uids)
        self._applied_transfer_count = len(transfers)

    def _set_counted(self, reservation: Reservation, is_counted: bool) -> None:
        pod, pod_class, node = reservation
        counted = self._counted[pod.pod_class.owner]
        if sign := is_counted - (pod.uid in counted):
            self._total[:, self._nodes.index[node]] += sign * self._capacity.get_demand(pod, pod_class)
            if is_counted:
                counted[pod.uid] = reservation
            else:
                del counted[pod.uid]
