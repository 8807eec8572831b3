"""Free capacity and reservations under a list of limits."""

import numpy as np
import pytest

from rebalancer.moves.record import PassRecord, UsageTransfer
from rebalancer.policy.schema import Policy
from rebalancer.strategies.capacity.matrix import CapacityLimit, CapacityMatrix
from rebalancer.strategies.capacity.reservations import Reservation, ReservationIndex, sum_reservations
from rebalancer.strategies.capacity.usage_sources import UsageSource
from rebalancer.strategies.framework.cluster_state import ClusterState
from tests.support.planner.clusters import App, Cluster, build_low_utilization, build_nodes, build_policy


@pytest.fixture
def cluster():
    snapshot = Cluster(build_nodes(3), [App("web", ["n1", "n1", "n2"], 500)]).build_snapshot()
    return ClusterState(snapshot, Policy.model_validate(build_policy(build_low_utilization())), PassRecord())


@pytest.fixture
def capacity(cluster):
    return CapacityMatrix.from_max_usage(UsageSource(cluster), {"cpu": np.array([750.0, 1000.0, 1250.0])})


def build_reservation(cluster, uid, node):
    pod = cluster.placement.pods[uid]
    return Reservation(pod, pod.pod_class, node)


def test_pod_fits_up_to_exactly_the_limit(cluster, capacity):
    pod = cluster.placement.pods["web-0"]
    assert capacity.get_free_capacity().tolist() == [[-250, 500, 1250]]
    assert capacity.compute_deficits(pod, pod.pod_class).tolist() == [[750, 0, -750]]
    assert capacity.filter_fitting_nodes(pod, pod.pod_class).tolist() == [False, True, True]
    assert capacity.count_fitting_pods(pod, pod.pod_class).tolist() == [-0.5, 1, 2.5]


def test_free_capacity_follows_the_placement(cluster, capacity):
    with cluster.placement.assume_pod("web-0", None):
        assert capacity.get_free_capacity().tolist() == [[250, 500, 1250]]


def test_stricter_of_two_limits_on_one_resource_applies(cluster, capacity):
    capacity.limits.append(CapacityLimit(UsageSource(cluster), "cpu", np.array([2000.0, 2000.0, 400.0])))
    pod = cluster.placement.pods["web-0"]
    assert capacity.filter_fitting_nodes(pod, pod.pod_class).tolist() == [False, True, False]
    assert capacity.group_by_resource(capacity.compute_deficits(pod, pod.pod_class))["cpu"].tolist() == [750, 0, 100]


def test_reservations_on_one_node_are_summed(cluster, capacity):
    reservations = [build_reservation(cluster, uid, "n3") for uid in ("web-0", "web-1")]
    assert sum_reservations(cluster.nodes, capacity, reservations).tolist() == [[0, 0, 1000]]


def test_reservation_is_not_counted_while_its_pod_is_moving(cluster, capacity):
    moving, other = build_reservation(cluster, "web-0", "n3"), build_reservation(cluster, "web-1", "n2")
    index, record = ReservationIndex(cluster, capacity, {"web-0": moving, "web-1": other}), cluster.record

    record.departing_uids.add("web-0")
    record.usage_transfers.append(UsageTransfer(moving.pod, "n1", "n3"))
    assert index.get_reserved_for_others(other.pod).tolist() == [[0, 0, 0]]

    record.departing_uids.remove("web-0")
    record.usage_transfers.append(UsageTransfer(moving.pod, "n3", "n1"))
    assert index.get_reserved_for_others(other.pod).tolist() == [[0, 0, 500]]
    assert index.mask_sibling_nodes(other.pod).tolist() == [False, False, True]


def test_reservation_on_a_deleted_node_is_dropped_from_the_pass_state(cluster, capacity):
    by_uid = {"web-0": build_reservation(cluster, "web-0", "n9"), "web-1": build_reservation(cluster, "web-1", "n2")}
    index = ReservationIndex(cluster, capacity, by_uid)
    assert list(by_uid) == ["web-1"]
    assert index.get_reserved_for_others(cluster.placement.pods["web-2"]).tolist() == [[0, 500, 0]]
