"""No move exceeds a node's memory or cpu by measured usage, even if the node has free capacity by requests."""

import pytest
from msgspec.structs import replace

from rebalancer.cluster.api import core
from rebalancer.cluster.history import History, UsageAdjustment
from rebalancer.cluster.quantities import MIB
from rebalancer.cluster.usage import METRICS_API
from rebalancer.sandbox.objects import build_taint
from tests.support.objects import App, Node
from tests.support.planner.clusters import NOW, Cluster, build_nodes, build_policy, build_unmovable_pod

DRAIN = {"drain": frozenset(["n1"])}


def build_high_usage_app(name, replica_nodes, memory=2048):
    return App(name, replica_nodes, 100, 64, usage=(10, memory))


def build_memory_load(node, memory):
    return build_unmovable_pod(node, 2000, 64, usage=(10, memory))


@pytest.mark.parametrize(
    ("policy", "constraints"),
    [
        (build_policy("RemoveDuplicates"), {}),
        (build_policy("RemovePodsViolatingNodeTaints"), {}),
        (build_policy({"HighNodeUtilization": {"thresholds": {"cpu": 20}}}), {}),
        (build_policy("RemoveDuplicates"), DRAIN),
    ],
)
def test_a_pod_is_held_if_it_would_exceed_the_memory_of_the_only_other_node(policy, constraints):
    apps = [build_high_usage_app("web", ["n1", "n1"]), build_memory_load("n2", 14800)]
    plan = Cluster([Node("n1", taints=[build_taint("leave")]), Node("n2")], apps, measured=True).plan_pass(
        policy, **constraints
    )
    assert (plan.moved, plan.held["web-0"]) == ([], "no-room")
    assert "lacks 464Mi" in plan.details["web-0"]


def test_a_drain_counts_the_usage_already_moved_to_a_node():
    plan = Cluster(
        build_nodes(2),
        [*(build_high_usage_app(name, ["n1"]) for name in "abc"), build_memory_load("n2", 11000)],
        measured=True,
    ).plan_pass(**DRAIN)
    assert (len(plan.moved), plan.result.ending) == (2, "blocked")


def test_a_node_with_a_memory_margin_is_preferred_to_one_that_would_be_nearly_full():
    apps = [
        build_high_usage_app("web", ["n1"]),
        build_unmovable_pod("n2", usage=(10, 13500)),
        build_memory_load("n3", 1000),
    ]
    assert Cluster(build_nodes(3), apps, measured=True).plan_pass(build_policy("RemoveDuplicates"), **DRAIN).moves == {
        "web-0": "n3"
    }


def test_a_sample_that_predates_the_last_drain_is_adjusted_for_moved_pods():
    cluster = Cluster(
        build_nodes(2),
        [build_high_usage_app("web", ["n1"]), build_high_usage_app("new", ["n2"], 0), build_memory_load("n2", 9000)],
        measured=True,
    )
    snapshot = cluster.build_snapshot()
    history = History(usage_adjustments=[UsageAdjustment(NOW - 5, "default/new-0", "n3", "n2", {"memory": 6000 * MIB})])
    history.adjust_usage(snapshot.usage[METRICS_API], {"n1": NOW, "n2": NOW - 30}, NOW, snapshot.pods.values())
    assert cluster.plan_pass(snapshot=snapshot, **DRAIN).held == {"web-0": "no-room"}


def build_cpu_cluster(*other_usages, source_usage=0):
    """Returns two replicas on n1, and a node with each of `other_usages`. Earlier nodes have lower requests."""
    loads = [
        build_unmovable_pod(f"n{index}", 300 * index, usage=(usage, 0))
        for index, usage in enumerate((source_usage, *other_usages), 1)
    ]
    return Cluster(build_nodes(len(loads)), [App("web", ["n1", "n1"], 100, usage=(200, 0)), *loads], measured=True)


def test_a_node_with_saturated_cpu_is_shown_and_is_no_destination_under_any_policy():
    plan = build_cpu_cluster(3900, 100).plan_pass(build_policy("RemoveDuplicates"))
    assert list(plan.moves.values()) == ["n3"]
    assert ("cpu", "measured", 97.5) in [
        (gauge.resource, gauge.basis, gauge.before) for gauge in plan.result.nodes[1].gauges
    ]


@pytest.mark.parametrize(
    ("source_usage", "constraints", "expected_count"), [(0, {}, 0), (3300, {}, 0), (3500, {}, 1), (0, DRAIN, 2)]
)
def test_the_cpu_limit_yields_only_to_a_drain_or_a_busier_source(source_usage, constraints, expected_count):
    plan = build_cpu_cluster(3600, source_usage=source_usage).plan_pass(build_policy("RemoveDuplicates"), **constraints)
    assert len(plan.moved) == expected_count


@pytest.mark.parametrize(("system_usage", "expected_moves"), [(1600, {"web-0": "n2"}), (4000, {})])
def test_system_usage_counts_only_beyond_its_reservation(system_usage, expected_moves):
    apps = [build_high_usage_app("web", ["n1"], 1200), build_memory_load("n2", 3000)]
    cluster = Cluster(build_nodes(2, memory=5632), apps, measured=True)
    snapshot = cluster.build_snapshot()
    for node in snapshot.list_objects(core.Node):
        snapshot.put_object(
            replace(node, status=replace(node.status, capacity=node.status.capacity | {"memory": "8Gi"}))
        )
        snapshot.usage[METRICS_API].nodes[node.metadata.name]["memory"] += system_usage * MIB
    assert cluster.plan_pass(snapshot=snapshot, **DRAIN).moves == expected_moves


def test_a_terminating_pod_makes_no_node_hot_but_still_holds_its_memory():
    apps = [build_high_usage_app("old", ["n2"], 13000), build_high_usage_app("new", ["n2"], 2000)]
    cluster = Cluster(build_nodes(2), [*apps, build_high_usage_app("web", ["n1"])], measured=True)
    snapshot = cluster.build_snapshot()
    snapshot.pods["old-0"] = replace(snapshot.pods["old-0"], deleted_at=NOW)
    plan = cluster.plan_pass({"extends": "default"}, snapshot=snapshot)
    assert (plan.moved, [node.hot_before for node in plan.result.nodes]) == ([], [False, False])
    assert cluster.plan_pass(snapshot=snapshot, **DRAIN).held == {"web-0": "no-room"}
