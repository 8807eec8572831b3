"""Each strategy under the real scheduler: which pods move, and that a second pass moves none."""

import pytest

from rebalancer.sandbox import wait_until
from rebalancer.sandbox.objects import build_taint
from rebalancer.sandbox.pods import get_app_name, get_node_name
from tests.support.objects import App, Node
from tests.support.planner.clusters import (
    build_anti_affinity_spec,
    build_low_utilization,
    build_node_preference_spec,
    build_nodes,
    build_policy,
    build_spread_spec,
    build_unmovable_pod,
)


@pytest.fixture
def pass_runner(cluster):
    """Returns a function that runs two passes, and returns each evicted pod's app, source node and destination node.

    No cooldown or minimum age prevents moves in the second pass.
    """

    def run_and_verify(strategies):
        policy_document = build_policy(strategies, pods={"minAge": 0}, moves={"rest": 0})
        before = {pod["metadata"]["name"]: (get_app_name(pod), get_node_name(pod)) for pod in cluster.list_pods()}
        first = cluster.run_command("--once", "-o", "json", policy=policy_document)
        moves = {move["pod"]: move for move in first.json["moves"]}
        assert first.code == 0
        assert {move["outcome"] for move in moves.values()} == {"landed"}
        assert cluster.run_command("--once", "-o", "json", policy=policy_document).json["moves"] == []
        assert sorted(cluster.list_evictions()) == sorted(moves)
        assert cluster.get_outage_counts() == {}
        assert cluster.list_unreverted_changes() == []
        return sorted((*before[name], move["landed"]) for name, move in moves.items())

    return run_and_verify


def test_low_node_utilization_moves_the_one_pod_that_clears_the_excess(cluster, pass_runner):
    cluster.populate(build_nodes(2), [App("big", ["n1", "n1"], 1200), App("small", ["n1", "n1"], 200)])
    assert pass_runner(build_low_utilization(50, thresholds={"cpu": 20})) == [("big", "n1", "n2")]
    assert cluster.count_pods_by_node("big") == {"n1": 1, "n2": 1}


def test_high_node_utilization_empties_a_node_under_the_default_scheduler(cluster, pass_runner):
    cluster.populate(build_nodes(3), [build_unmovable_pod("n2", 2000), App("web", ["n1", "n2"], 300)])
    assert pass_runner({"HighNodeUtilization": {"thresholds": {"cpu": 20}}}) == [("web", "n1", "n2")]
    assert cluster.count_pods_by_node() == {"n2": 3}
    assert any(request.resource == "nodes" for request in cluster.list_writes())


def test_remove_duplicates_spreads_replicas(cluster, pass_runner):
    cluster.populate(build_nodes(3), [App("web", ["n1", "n1", "n2"], 100), App("api", ["n1", "n2"], 100)])
    assert pass_runner("RemoveDuplicates") == [("web", "n1", "n3")]
    assert cluster.count_pods_by_node("web") == {"n1": 1, "n2": 1, "n3": 1}


def test_node_affinity_moves_only_as_many_pods_as_fit_on_the_preferred_node(cluster, pass_runner):
    cluster_nodes = [Node("n1"), Node("n2", cpu=1000, labels={"disk": "ssd"})]
    cluster.populate(cluster_nodes, [App("web", ["n1"] * 3, 600, pod_spec=build_node_preference_spec("disk", ssd=100))])
    arguments = {"nodeAffinityType": ["preferredDuringSchedulingIgnoredDuringExecution"]}
    assert pass_runner({"RemovePodsViolatingNodeAffinity": arguments}) == [("web", "n1", "n2")]
    assert cluster.count_pods_by_node("web") == {"n1": 2, "n2": 1}


def test_node_taints_moves_the_pod_that_does_not_tolerate_one(cluster, pass_runner):
    tolerant = App("team", ["n1", "n2"], 100, pod_spec={"tolerations": [{"key": "team", "operator": "Exists"}]})
    cluster.populate([Node("n1", taints=[build_taint("team")]), Node("n2")], [App("web", ["n1", "n2"], 100), tolerant])
    assert pass_runner("RemovePodsViolatingNodeTaints") == [("web", "n1", "n2")]


def test_anti_affinity_moves_one_of_two_conflicting_pods(cluster, pass_runner):
    cluster.populate(build_nodes(3), [App("web", ["n1", "n1", "n2"], 100, pod_spec=build_anti_affinity_spec("web"))])
    assert pass_runner("RemovePodsViolatingInterPodAntiAffinity") == [("web", "n1", "n3")]


def test_topology_spread_is_restored_in_the_fewest_moves(cluster, pass_runner):
    zones = [Node("n1", zone="a"), Node("n2", zone="b")]
    cluster.populate(zones, [App("web", ["n1"] * 5, 100, pod_spec=build_spread_spec("web"))])
    assert pass_runner("RemovePodsViolatingTopologySpreadConstraint") == [("web", "n1", "n2")] * 2
    assert cluster.count_pods_by_node("web") == {"n1": 3, "n2": 2}


def test_a_pod_with_too_many_restarts_is_replaced(cluster, pass_runner):
    cluster.populate(build_nodes(1), [App("web", ["n1", "n1"], 100)])
    restarting_pod, stable_pod = cluster.list_pods("web")
    cluster.set_restart_count(restarting_pod, 5)
    cluster.set_restart_count(stable_pod, 4)
    assert pass_runner({"RemovePodsHavingTooManyRestarts": {"podRestartThreshold": 5}}) == [("web", "n1", "n1")]
    assert cluster.list_evictions() == [restarting_pod["metadata"]["name"]]


def test_old_pods_are_replaced_one_after_the_other(cluster, pass_runner):
    cluster.populate(build_nodes(1), [App("old", ["n1", "n1"], 100, age_seconds=9000), App("new", ["n1", "n1"], 100)])
    assert pass_runner({"PodLifeTime": {"maxPodLifeTimeSeconds": 7200}}) == [("old", "n1", "n1")] * 2


def test_a_failed_pod_is_evicted(cluster, pass_runner):
    cluster.populate(build_nodes(1), [App("web", ["n1"] * 3, 100, age_seconds=9000)])
    evicted, crashed, _ = cluster.list_pods("web")
    cluster.set_status(evicted, phase="Failed", reason="Evicted")
    cluster.set_status(crashed, phase="Failed", reason="Shutdown")
    cluster.wait_until_stable()
    assert pass_runner({"RemoveFailedPods": {"reasons": ["Evicted"]}}) == [("web", "n1", None)]
    assert cluster.list_evictions() == [evicted["metadata"]["name"]]


def test_a_move_frees_capacity_for_a_pending_pod(cluster, pass_runner):
    apps = [
        build_unmovable_pod("n1", 1000),
        build_unmovable_pod("n2", 1500),
        App("web", ["n1", "n2"], 1000),
        App("big", [None], 2800),
    ]
    cluster.populate(build_nodes(2), apps)
    assert pass_runner("MakeRoomForPendingPods") == [("web", "n1", "n2")]
    wait_until("the scheduler to try the pending pod again", lambda: None not in cluster.count_pods_by_node("big"))
    assert cluster.count_pods_by_node("big") == {"n1": 1}
