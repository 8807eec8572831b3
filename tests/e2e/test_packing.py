"""Bin packing under the real scheduler, whose default scoring spreads pods."""

from collections import Counter

from tests.support.objects import App, Node
from tests.support.planner.clusters import build_anti_affinity_spec, build_unmovable_pod

NO_MIN_READY_ENV = {"REBALANCER_MIN_READY": "0s"}
# No cooldown or minimum age prevents moves in the second pass.
POLICY = {"extends": "bin-packing", "pods": {"minAge": 0}, "moves": {"rest": 0}}


def test_a_live_pass_frees_the_nodes_that_the_dry_run_named(cluster):
    cluster_nodes = [Node(f"{zone}{number}", zone=zone) for zone in "ab" for number in (1, 2, 3)]
    apps = [
        App("agent", [node.name for node in cluster_nodes], 100, kind="DaemonSet"),
        App("web", ["a1", "a2", "a3", "b1", "b2"], 500),
        App("api", ["a2", "b2"], 900, pod_spec=build_anti_affinity_spec("api")),
        App("queue", ["a3"], 700),
        build_unmovable_pod("a1", 600),
    ]
    cluster.populate(cluster_nodes, apps)
    plan = cluster.run_command("--dry-run", "-o", "json", policy=POLICY).json
    assert [node["name"] for node in plan["empty"] if node["freed"]] == ["a2", "a3", "b1"]

    live = cluster.run_command("--once", "-o", "json", policy=POLICY, env=NO_MIN_READY_ENV)
    assert live.code == 0
    assert live.json["empty"] == plan["empty"]
    assert sorted(cluster.list_evictions()) == sorted(move["pod"] for move in plan["moves"])
    assert {(move["outcome"], move["asPredicted"]) for move in live.json["moves"]} == {("landed", True)}
    assert any(move["steered"] for move in live.json["moves"])
    assert {cluster.count_pods_by_node()[node["name"]] for node in plan["empty"]} == {1}
    assert max(gauge["after"] for node in live.json["nodes"] for gauge in node["gauges"]) <= 85
    assert cluster.count_pods_by_node("web").keys() == cluster.count_pods_by_node("api").keys() == {"a1", "b2"}
    assert cluster.run_command("--once", "-o", "json", policy=POLICY, env=NO_MIN_READY_ENV).json["moves"] == []
    assert cluster.get_outage_counts() == {}
    assert cluster.list_unreverted_changes() == []


def test_packing_200_nodes_taints_each_node_once_for_the_whole_pass(cluster):
    cluster_nodes = [Node(f"n{index:03}") for index in range(200)]
    names = [node.name for node in cluster_nodes]
    retained_nodes, source_nodes = names[::8], names[1::8][:24]
    apps = [App(f"app{index}", source_nodes[index::8], 100) for index in range(8)]
    cluster.populate(cluster_nodes, [*apps, *(build_unmovable_pod(name, 1500) for name in retained_nodes)])
    policy = POLICY | {"limits": {"total": "unlimited"}}

    live = cluster.run_command("--once", "--qps", "1000", "-o", "json", policy=policy, env=NO_MIN_READY_ENV)
    assert (live.code, live.outcomes) == (0, ["landed"] * 24)
    assert [node["name"] for node in live.json["empty"] if node["freed"]] == source_nodes
    assert cluster.count_pods_by_node().keys() == set(retained_nodes)
    patch_counts = Counter(
        request.name for request in cluster.list_writes() if request.resource == "nodes" and request.code < 300
    )
    assert len(patch_counts) > 150
    assert set(patch_counts.values()) == {2}
    assert cluster.get_outage_counts() == {}
    assert cluster.list_unreverted_changes() == []
