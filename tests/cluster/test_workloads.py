import random
from unittest.mock import patch

from msgspec.structs import replace

from benchmarks.clusters import generate_objects, to_snapshot
from rebalancer.cluster import workloads
from rebalancer.scheduler.placement import Placement


def build_placement():
    """Returns a placement, and the 20 pods of a Deployment in it that has a minReadySeconds of 10."""
    placement = Placement(to_snapshot(generate_objects(10, "min-ready")))
    return placement, [pod for pod in placement.pods.values() if pod.pod_class.labels["app"] == "app-0"]


def test_the_available_count_follows_changes_to_the_pods_and_the_time():
    (placement, pods), rng, counts = build_placement(), random.Random(1), set()
    index, snapshot = placement.workloads, placement.snapshot
    snapshot.now = int(snapshot.now)
    for _ in range(200):
        ready_since = rng.choice([None, *range(snapshot.now - 15, snapshot.now)])
        pod = replace(rng.choice(pods), ready_since=ready_since, deleted_at=rng.choice([None, None, snapshot.now]))
        placement.put_pod(pod)
        snapshot.now += rng.randrange(2)
        expected_count = sum(
            replica.is_ready and replica.ready_since + 11 <= snapshot.now
            for replica in index.get_workload(pod).pods.values()
        )
        assert index.count_available_pods(pod) == expected_count
        counts.add(expected_count)
    assert len(counts) > 5


def test_counting_available_pods_does_not_examine_each_replica():
    placement, pods = build_placement()
    with patch.object(workloads, "get_controller", wraps=workloads.get_controller) as get_controller:
        assert placement.workloads.count_available_pods(pods[0]) == len(pods) == 20
    assert get_controller.call_count == 2
