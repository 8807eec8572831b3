"""HighNodeUtilization without `thresholds`."""

from dataclasses import replace

import pytest

from rebalancer.cluster.well_known import CONTROL_PLANE_LABELS, HOSTNAME, SCALE_DOWN_DISABLED
from rebalancer.errors import InputError
from rebalancer.policy.loading import load_policy
from rebalancer.report.render import render_report
from rebalancer.report.wording.verdict import format_verdict
from rebalancer.sandbox.objects import build_taint
from tests.support.objects import App, Node
from tests.support.planner.clusters import (
    Cluster,
    build_anti_affinity_spec,
    build_low_utilization,
    build_node_preference_spec,
    build_nodes,
    build_spread_spec,
    build_unmovable_pod,
)
from tests.support.planner.consolidation import (
    build_consolidation_policy,
    build_single_replica_apps,
    get_freed_nodes,
)
from tests.support.planner.random_clusters import PREFERRED


def test_preset_consolidates_uniformly_underutilized_nodes():
    plan = Cluster(build_nodes(4), [App("web", ["n1", "n2", "n3", "n4"], 800)]).plan_pass(
        load_policy("bin-packing").policy
    )
    assert len(get_freed_nodes(plan)) == len(plan.moved) == 3
    assert plan.plan_second_pass().moved == []


def test_verdict_and_every_format_report_freed_nodes():
    plan = Cluster(
        build_nodes(3), [*build_single_replica_apps("n1", 500), *build_single_replica_apps("n2", 500, 500)]
    ).plan_pass(build_consolidation_policy())
    assert format_verdict(plan.result) == (
        "1 move frees 1 node (4 cores, 16 GiB): n1;"
        " 1 node is already empty and can be removed first (4 cores, 16 GiB): n3"
    )
    for output in ("wide", "markdown", "html"):
        assert "1 node emptied by the moves" in render_report(plan.result, output)


def test_among_equal_capacity_nodes_the_one_with_fewest_pods_is_emptied():
    apps = [
        *build_single_replica_apps("n1", 100, 100, 100),
        *build_single_replica_apps("n2", 2000),
        *build_single_replica_apps("n3", 1000, 1000),
    ]
    assert get_freed_nodes(Cluster(build_nodes(3), apps).plan_pass(build_consolidation_policy())) == ["n2"]


def test_large_node_is_emptied_before_a_small_node_with_fewer_pods():
    cluster_nodes = [Node("large", cpu=8000, memory=32768), Node("small")]
    assert get_freed_nodes(
        Cluster(
            cluster_nodes,
            [*build_single_replica_apps("large", 500, 500, 500), *build_single_replica_apps("small", 500)],
        ).plan_pass(build_consolidation_policy())
    ) == ["large"]


@pytest.mark.parametrize(
    ("arguments", "cpu", "expected_move_count"), [({}, 1400, 1), ({}, 1401, 0), ({"ceiling": 100}, 2000, 1)]
)
def test_destination_utilization_never_exceeds_the_ceiling(arguments, cpu, expected_move_count):
    assert (
        len(
            Cluster(build_nodes(2), [*build_single_replica_apps("n1", cpu), build_unmovable_pod("n2", 2000)])
            .plan_pass(build_consolidation_policy(**arguments))
            .moved
        )
        == expected_move_count
    )


def test_ceiling_applies_to_measured_memory():
    cluster = Cluster(
        build_nodes(2), [App("web", ["n1"], 100, usage=(0, 3000)), build_unmovable_pod("n2", 100, usage=(0, 12000))]
    )
    assert cluster.plan_pass(build_consolidation_policy()).moved == ["web-0"]
    plan = replace(cluster, measured=True).plan_pass(build_consolidation_policy())
    assert plan.moved == []
    assert "ceiling of 85%; the closest fit, n2, lacks 1074Mi of memory" in plan.details["web-0"]


def test_gpus_are_exempt_from_the_ceiling():
    gpu = {"resources": {"requests": {"ex.com/gpu": "1"}}}
    cluster = Cluster(build_nodes(2, resources={"ex.com/gpu": "2"}), [App("train", ["n1", "n2"], container=gpu)])
    assert len(get_freed_nodes(cluster.plan_pass(build_consolidation_policy()))) == 1


def test_daemon_set_pod_needs_no_destination():
    apps = [App("agent", ["n1", "n2"], 1000, kind="DaemonSet"), App("web", ["n1", "n2"], 1200)]
    plan = Cluster(build_nodes(2), apps).plan_pass(build_consolidation_policy())
    assert len(get_freed_nodes(plan)) == len(plan.moved) == 1


def test_capacity_needed_by_large_pods_is_not_assigned_to_a_small_pod():
    """Without steering, the scheduler would bind the first pod to the node with more free capacity."""
    apps = [
        *build_single_replica_apps("n1", 600),
        *build_single_replica_apps("n2", 1000, 1000),
        build_unmovable_pod("n3", 1400),
        build_unmovable_pod("n4", 2800),
    ]
    plan = Cluster(build_nodes(4), apps).plan_pass(build_consolidation_policy())
    assert plan.moves == {"n1a-0": "n4", "n2a-0": "n3", "n2b-0": "n3"}


def test_a_workload_keeps_its_zones():
    cluster_nodes = [Node("a1", zone="a"), Node("a2", zone="a"), Node("b1", zone="b")]
    plan = Cluster(cluster_nodes, [App("web", ["a1", "a2", "b1"], 200)]).plan_pass(build_consolidation_policy())
    assert plan.moves == {"web-0": "a2"}
    assert "zone spread" in plan.details["web-2"]


def test_a_workload_in_one_zone_may_change_zones():
    cluster_nodes = [Node("a1", zone="a"), Node("b1", zone="b")]
    assert Cluster(cluster_nodes, [App("web", ["a1", "a1"], 200), build_unmovable_pod("b1")]).plan_pass(
        build_consolidation_policy()
    ).moved == ["web-0", "web-1"]


@pytest.mark.parametrize(
    ("pod_spec", "expected_freed_count"),
    [(build_anti_affinity_spec("web"), 0), (build_spread_spec("web", HOSTNAME, max_skew=2), 2)],
)
def test_required_inter_pod_constraints_are_respected(pod_spec, expected_freed_count):
    plan = Cluster(build_nodes(4), [App("web", ["n1", "n2", "n3", "n4"], 100, pod_spec=pod_spec)]).plan_pass(
        build_consolidation_policy()
    )
    assert len(get_freed_nodes(plan)) == expected_freed_count


def test_each_pool_is_consolidated_independently():
    pool_pod_spec = {"nodeSelector": {"pool": "db"}, "tolerations": [{"key": "db", "operator": "Exists"}]}
    cluster_nodes = [
        *build_nodes(2),
        *(Node(name, labels={"pool": "db"}, taints=[build_taint("db")]) for name in ("db1", "db2")),
    ]
    apps = [App("web", ["n1", "n2"], 300), App("db", ["db1", "db2"], 300, pod_spec=pool_pod_spec)]
    assert get_freed_nodes(Cluster(cluster_nodes, apps).plan_pass(build_consolidation_policy())) == ["db1", "n1"]


def test_node_that_cannot_be_emptied_has_no_evictions_and_lists_every_blocker():
    apps = [
        App("job", ["n1"], 10, kind="Job"),
        App("frozen", ["n1", "n2"], 10, budgets=[{"maxUnavailable": 0}]),
        App("pinned", ["n1"], 10, pod_spec={"nodeSelector": {HOSTNAME: "n1"}}),
        App("free", ["n1"], 10),
    ]
    plan = Cluster(build_nodes(2), apps).plan_pass(build_consolidation_policy())
    assert plan.moved == []
    assert plan.held == {"job-0": "owner-kind", "frozen-0": "budget", "frozen-1": "budget", "pinned-0": "pinned"}


def test_excluded_pod_prevents_emptying_its_node():
    cluster = Cluster(
        build_nodes(2),
        [*build_single_replica_apps("n1", 100), App("db", ["n1"], 100, namespace="db"), build_unmovable_pod("n2")],
    )
    plan = cluster.plan_pass(build_consolidation_policy(evictableNamespaces={"exclude": ["db"]}))
    assert (plan.moved, plan.held["db-0"]) == ([], "excluded")


@pytest.mark.parametrize("limit", ["total", "perNode", "perNamespace"])
def test_eviction_limit_selects_a_node_that_can_be_emptied_within_it(limit):
    cluster_nodes = [Node("large", cpu=32000, memory=131072), *build_nodes(2)]
    apps = [
        *build_single_replica_apps("large", 100, 100, 100),
        *build_single_replica_apps("n1", 100, 100),
        build_unmovable_pod("n2"),
    ]
    plan = Cluster(cluster_nodes, apps).plan_pass(build_consolidation_policy(limits={limit: 2}))
    assert (get_freed_nodes(plan), len(plan.moved), plan.result.ending) == (["n1"], 2, "limit")


@pytest.mark.parametrize(
    "metadata", [{"labels": {CONTROL_PLANE_LABELS[0]: ""}}, {"annotations": {SCALE_DOWN_DISABLED: "true"}}]
)
def test_protected_node_is_neither_emptied_nor_reported_as_removable(metadata):
    cluster = Cluster(
        build_nodes(2), [*build_single_replica_apps("n1", 100), *build_single_replica_apps("n2", 100, 100)]
    )
    manifests = cluster.build_manifests()
    for key, values in metadata.items():
        node_metadata = next(item["metadata"] for item in manifests if item["metadata"]["name"] == "n1")
        node_metadata[key] = node_metadata.get(key, {}) | values
    assert [
        node.name
        for node in cluster.plan_pass(build_consolidation_policy(), cluster.build_snapshot(manifests)).result.empty
    ] == ["n2"]


def test_empty_nodes_over_the_steering_limit_are_reported_for_removal_first():
    cluster = Cluster(build_nodes(8), [*build_single_replica_apps("n1", 100), build_unmovable_pod("n2", 2000)])
    plan = cluster.plan_pass(build_consolidation_policy(moves={"maxSteeredNodes": 3}))
    assert "6 nodes are already empty and can be removed first" in format_verdict(plan.result)
    assert "maxSteeredNodes (3); it prefers the 6 empty nodes" in plan.details["n1a-0"]
    assert replace(cluster, nodes=build_nodes(2)).plan_pass(plan.policy).moved == ["n1a-0"]


def test_node_is_skipped_if_steering_would_fail_after_evicted_pods_terminate():
    cluster_nodes = [Node("n1", labels={"disk": "ssd"}), Node("n2", memory=8192)]
    apps = [
        App("web", ["n1"] * 4, 700, 1500, pod_spec=build_node_preference_spec("disk", ssd=50)),
        build_unmovable_pod("n2", 500),
    ]
    plan = Cluster(cluster_nodes, apps).plan_pass(build_consolidation_policy())
    assert plan.moved == []
    assert "bad-landing" in plan.held.values()


def test_emptied_node_count_is_bounded_by_the_steering_limit():
    apps = [app for node_number in range(1, 13) for app in build_single_replica_apps(f"n{node_number}", 100)]
    plan = Cluster(build_nodes(12), apps).plan_pass(build_consolidation_policy(moves={"maxSteeredNodes": 5}))
    assert len(get_freed_nodes(plan)) == len(plan.moved) >= 4


def test_remove_duplicates_spreads_replicas_only_over_retained_nodes():
    plan = Cluster(build_nodes(4), [App("web", ["n1", "n2", "n3", "n4"], 300)]).plan_pass(
        build_consolidation_policy({"RemoveDuplicates": {}})
    )
    assert sorted(
        plan.build_resulting_cluster().apps[0].replica_nodes.count(node) for node in ("n1", "n2", "n3", "n4")
    ) == [0, 0, 2, 2]
    assert plan.plan_second_pass().moved == []


def test_single_node_workload_is_spread_to_an_empty_node_and_not_reconsolidated():
    plan = Cluster(build_nodes(2), [App("web", ["n1", "n1"], 300)]).plan_pass(
        build_consolidation_policy({"RemoveDuplicates": {}})
    )
    assert plan.moves == {"web-0": "n2"}
    assert plan.plan_second_pass().moved == []


def test_preferred_affinity_does_not_move_a_pod_back_to_an_emptied_node():
    affinity = {"RemovePodsViolatingNodeAffinity": {"nodeAffinityType": [PREFERRED]}}
    cluster_nodes = [Node("ssd", labels={"disk": "ssd"}), Node("n1")]
    apps = [App("web", ["ssd"], 300, pod_spec=build_node_preference_spec("disk", ssd=10)), build_unmovable_pod("n1")]
    assert Cluster(cluster_nodes, apps).plan_pass(build_consolidation_policy(affinity)).plan_second_pass().moved == []


def test_consolidation_respects_the_low_node_utilization_target():
    plan = Cluster(build_nodes(4), [App("web", ["n1", "n2", "n3", "n4"], 800)]).plan_pass(
        build_consolidation_policy(build_low_utilization(50, thresholds={"cpu": 5}))
    )
    assert len(get_freed_nodes(plan)) == 2
    assert plan.plan_second_pass().moved == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("{ceiling: 0.85}", "write 85, not 0.85"),
        ("{ceiling: 80, thresholds: {cpu: 20}}", "ceiling or thresholds, not both"),
        ("{numberOfNodes: 2}", "no effect without thresholds"),
    ],
)
def test_ineffective_arguments_are_rejected(tmp_path, arguments, message):
    (path := tmp_path / "policy.yaml").write_text(f"version: 1\nstrategies: {{HighNodeUtilization: {arguments}}}")
    with pytest.raises(InputError, match=message):
        load_policy(path)
