"""The rules for spot nodes, empty GPU nodes and GPU pods."""

import pytest

from rebalancer.cluster.capacity_types import get_capacity_type
from tests.support.objects import App, Node
from tests.support.planner.clusters import (
    Cluster,
    build_low_utilization,
    build_node_preference_spec,
    build_policy,
    build_unmovable_pod,
)
from tests.support.planner.node_kinds import CAPACITY_TYPE, GPU, build_gpu_app, build_gpu_node, build_typed_nodes

RELIEF = build_policy(build_low_utilization())
DUPLICATES = build_policy("RemoveDuplicates")


def build_allowing_policy(policy, exemption):
    return policy | {"pods": {"allow": [exemption]}}


@pytest.mark.parametrize(
    ("labels", "expected_type"),
    [
        ({"karpenter.sh/capacity-type": "reserved"}, "reserved"),
        ({"eks.amazonaws.com/capacityType": "SPOT"}, "spot"),
        ({"eks.amazonaws.com/capacityType": "ON_DEMAND"}, "on-demand"),
        ({"cloud.google.com/gke-spot": "true"}, "spot"),
        ({"cloud.google.com/gke-preemptible": "true"}, "spot"),
        ({"cloud.google.com/gke-spot": "false", "cloud.google.com/gke-provisioning": "standard"}, "on-demand"),
        ({"kubernetes.azure.com/scalesetpriority": "spot"}, "spot"),
        ({"kubernetes.azure.com/priority": "regular"}, "on-demand"),
        ({"spot": "true"}, None),
    ],
)
def test_capacity_type_is_read_from_provider_labels(labels, expected_type):
    assert get_capacity_type(labels) == expected_type


@pytest.mark.parametrize("policy", [RELIEF, DUPLICATES])
def test_on_demand_workload_is_held_if_only_spot_nodes_have_capacity(policy):
    cluster = Cluster(build_typed_nodes(n1="on-demand", n2="spot"), [App("web", ["n1", "n1"], 1200)])
    plan = cluster.plan_pass(policy)
    assert plan.held == {"web-0": "spot", "web-1": "spot"}
    assert "does not run on spot" in plan.details["web-0"]
    assert cluster.plan_pass(build_allowing_policy(policy, "spotNodes")).moves == {"web-0": "n2"}


def test_fair_share_counts_only_on_demand_nodes():
    nodes = build_typed_nodes(n1="on-demand", n2="on-demand", n3="spot", n4="spot")
    plan = Cluster(nodes, [App("web", ["n1"] * 4, 100)]).plan_pass(DUPLICATES)
    assert (list(plan.moves.values()), plan.held) == (["n2", "n2"], {})


def test_workload_that_runs_on_spot_keeps_one_on_demand_replica():
    nodes = build_typed_nodes(n1="on-demand", n2="spot", n3="spot", n4="spot")
    apps = [App("web", ["n1", "n1", "n2"], 1200), build_unmovable_pod("n1", 1500)]
    plan = Cluster(nodes, apps).plan_pass(RELIEF)
    assert plan.moved == ["web-0"]
    assert "last on-demand replica" in plan.details["web-1"]


def test_last_replica_moves_to_spot_if_it_prefers_spot():
    web = App("web", ["n1"], 1200, pod_spec=build_node_preference_spec(CAPACITY_TYPE, spot=50))
    cluster = Cluster(build_typed_nodes(n1="on-demand", n2="spot"), [web, build_unmovable_pod("n1", 1500)])
    assert cluster.plan_pass(RELIEF).moves == {"web-0": "n2"}


@pytest.mark.parametrize(("own_type", "other_type"), [("on-demand", "spot"), ("spot", "on-demand")])
def test_drain_prefers_the_same_capacity_type(own_type, other_type):
    nodes = build_typed_nodes(n1=own_type, n2=other_type, n3=own_type)
    nodes[0].cordoned = True
    for used_cpu, expected_node in ((1000, "n3"), (3950, "n2")):
        cluster = Cluster(nodes, [App("web", ["n1"], 100), build_unmovable_pod("n3", used_cpu)])
        assert cluster.plan_pass(drain=frozenset({"n1"})).moves == {"web-0": expected_node}


@pytest.mark.parametrize("policy", [RELIEF, DUPLICATES])
def test_empty_gpu_node_receives_no_pod(policy):
    apps = [App("web", ["n1", "n1"], 1200), App("agent", ["n1", "n2"], 10, kind="DaemonSet")]
    cluster = Cluster([Node("n1"), build_gpu_node("n2")], apps)
    plan = cluster.plan_pass(policy)
    assert (plan.moved, plan.held["web-0"]) == ([], "gpu")
    assert cluster.plan_pass(build_allowing_policy(policy, "emptyGpuNodes")).moves == {"web-0": "n2"}


@pytest.mark.parametrize("resource", ["vpc.amazonaws.com/pod-eni", "hugepages-2Mi", "example.com/unused"])
def test_other_resources_do_not_protect_an_empty_node(resource):
    cluster = Cluster([Node("n1"), build_gpu_node("n2", resource=resource)], [App("web", ["n1", "n1"], 1200)])
    assert cluster.plan_pass(RELIEF).moves == {"web-0": "n2"}


@pytest.mark.parametrize("resource", [GPU, "google.com/tpu", "example.com/encoder"])
def test_gpu_replicas_spread_only_to_nodes_whose_gpus_are_in_use(resource):
    nodes = [*(build_gpu_node(name, resource=resource) for name in ("n1", "n2", "n3")), Node("n4")]
    apps = [
        build_gpu_app("serve", ["n1", "n1"], resource=resource),
        build_gpu_app("other", ["n3"], cpu=2000, resource=resource),
        build_unmovable_pod("n2", 100),
    ]
    assert Cluster(nodes, apps).plan_pass(DUPLICATES).moves == {"serve-0": "n3"}


def test_gpu_pod_is_not_moved_to_balance_cpu_requests():
    apps = [build_gpu_app("serve", ["n1", "n1"], 3, cpu=1200), build_gpu_app("other", ["n2"])]
    cluster = Cluster([build_gpu_node("n1"), build_gpu_node("n2")], apps)
    assert cluster.plan_pass(RELIEF).held == {"serve-0": "gpu", "serve-1": "gpu"}
    assert cluster.plan_pass(build_allowing_policy(RELIEF, "gpuPods")).moves == {"serve-0": "n2"}


def test_gpu_threshold_moves_gpu_pods_to_an_empty_node():
    cluster = Cluster([build_gpu_node("n1"), build_gpu_node("n2")], [build_gpu_app("serve", ["n1", "n1"], 3)])
    policy = build_policy({"LowNodeUtilization": {"targetThresholds": {GPU: 50}}})
    assert cluster.plan_pass(policy).moves == {"serve-0": "n2"}


def test_gpu_replicas_are_not_spread_while_a_pending_pod_needs_a_whole_node():
    nodes, apps = [build_gpu_node("n1"), build_gpu_node("n2")], [build_gpu_app("serve", ["n1", "n1", "n1", "n2"])]
    assert len(Cluster(nodes, [*apps, build_gpu_app("train", [None], 16)]).plan_pass(DUPLICATES).moved) == 1
    plan = Cluster(nodes, [*apps, build_gpu_app("train", [None], 8)]).plan_pass(DUPLICATES)
    assert plan.moved == []
    assert "default/train-0 needs on one node; enable MakeRoomForPendingPods" in plan.details["serve-0"]
