"""With little free capacity or a low eviction limit, a live pass under the real scheduler matches its dry run."""

import pytest

from tests.support.objects import App, Node
from tests.support.planner.clusters import build_low_utilization, build_nodes, build_policy, build_unmovable_pod


@pytest.fixture
def pass_runner(cluster):
    """Returns a function that runs a pass, and returns each move's app, source node and destination node, and the
    report.
    """

    def run_and_verify(strategies, **options):
        def run_pass(*flags):
            result = cluster.run_command(
                "--once", "-o", "json", *flags, policy=policy_document, env={"REBALANCER_MIN_READY": "0s"}
            )
            assert result.code == 0
            return result.json

        policy_document = build_policy(strategies, pods={"minAge": 0}, moves={"rest": 0}, **options)
        planned, live = run_pass("--dry-run"), run_pass()
        assert {move["outcome"] for move in live["moves"]} == {"landed"}
        assert sorted(cluster.list_evictions()) == sorted(move["pod"] for move in planned["moves"])
        assert cluster.get_outage_counts() == {}
        assert cluster.list_unreverted_changes() == []
        return sorted((move["pod"].split("-")[0], move["from"], move["landed"]) for move in live["moves"]), live

    return run_and_verify


def test_chained_moves_free_capacity_for_each_other(cluster, pass_runner):
    """`large` fits on n2 only after `medium` has terminated there, and `medium` fits on n3 only after `small` has moved
    to n4.
    """
    apps = [App("large", ["n1"], 1600), App("medium", ["n2"], 800), App("small", ["n3"], 400)]
    cpu_by_node = {"n1": 2400, "n2": 2200, "n3": 3000, "n4": 3400}
    cluster.populate(
        build_nodes(4), [*apps, *(build_unmovable_pod(*node_and_cpu) for node_and_cpu in cpu_by_node.items())]
    )
    moves, report = pass_runner(build_low_utilization(95))
    assert moves == [("large", "n1", "n2"), ("medium", "n2", "n3"), ("small", "n3", "n4")]
    assert report["held"] == []


def test_a_small_pod_is_steered_away_from_capacity_that_a_large_pod_needs(cluster, pass_runner):
    apps = [App("small", ["n1"], 400), App("large", ["n2"], 800)]
    cpu_by_node = {"n1": 2000, "n2": 900, "n3": 1200, "n4": 1600}
    cluster_nodes = [Node("n1"), Node("n2", cpu=2000), Node("n3"), Node("n4")]
    cluster.populate(
        cluster_nodes, [*apps, *(build_unmovable_pod(*node_and_cpu) for node_and_cpu in cpu_by_node.items())]
    )
    assert pass_runner(build_low_utilization(50))[0] == [("large", "n2", "n3"), ("small", "n1", "n4")]


def test_under_a_limit_overload_and_colocated_replicas_take_priority_over_a_small_skew(cluster, pass_runner):
    apps = [
        App("many", ["n2"] * 5 + ["n3", "n4", "n4"], 10),
        App("pair", ["n3"] * 2, 10),
        App("web", ["n1"] * 2 + ["n2"], 500),
    ]
    cluster.populate(build_nodes(4), [*apps, build_unmovable_pod("n1", 2760)])
    moves, report = pass_runner(build_low_utilization(70) | {"RemoveDuplicates": {}}, limits={"total": 3})
    assert [move[:2] for move in moves] == [("pair", "n3"), ("web", "n1"), ("web", "n1")]
    assert {(hold["workload"], hold["reason"]) for hold in report["held"]} == {("Deployment/many", "limit")}
