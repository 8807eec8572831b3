"""What a rolling drain waits for after it has left pods Pending."""

from rebalancer.runner.workload_recovery import list_deficits
from tests.support.objects import App
from tests.support.planner.clusters import Cluster, build_nodes, merge_patch

READY_COUNTS = {"default/StatefulSet/db": 3}


def build_cluster(*replica_nodes):
    return Cluster(build_nodes(3), [App("db", replica_nodes, kind="StatefulSet", budgets=[{"maxUnavailable": 1}])])


def test_a_workload_must_regain_its_ready_count():
    assert list_deficits(build_cluster("n1", "n2", "n3").build_snapshot(), READY_COUNTS) == []
    assert list_deficits(build_cluster(None, "n2", "n3").build_snapshot(), READY_COUNTS) == [
        "default/StatefulSet/db has 2 of 3 pods available"
    ]


def test_a_workload_that_was_scaled_down_or_deleted_is_not_waited_for():
    assert list_deficits(build_cluster("n1").build_snapshot(), READY_COUNTS | {"default/Deployment/deleted": 2}) == []


def test_the_pdb_must_count_the_pods_again():
    cluster = build_cluster("n1", "n2", "n3")
    *manifests, budget = cluster.build_manifests()
    snapshot = cluster.build_snapshot([*manifests, merge_patch(budget, {"status": {"currentHealthy": 2}})])
    assert list_deficits(snapshot, READY_COUNTS) == [
        "the PodDisruptionBudget default/db-0 does not count all its ready pods"
    ]
