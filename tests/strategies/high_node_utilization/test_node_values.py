"""Packing by GPUs, capacity types and prices."""

import pytest
from pydantic import ValidationError

from rebalancer.policy.schema import Policy
from rebalancer.report.render import render_report
from rebalancer.report.wording.verdict import format_verdict
from rebalancer.service.metrics import export_pass_metrics
from tests.support.objects import App, Node
from tests.support.planner.clusters import Cluster, build_node_preference_spec, build_nodes, build_unmovable_pod
from tests.support.planner.consolidation import build_consolidation_policy, build_single_replica_apps, get_freed_nodes
from tests.support.planner.node_kinds import CAPACITY_TYPE, GPU, build_gpu_app, build_gpu_node, build_typed_nodes

INSTANCE_TYPE = "node.kubernetes.io/instance-type"
PRICES = {"currency": "EUR", "hourly": {"cheap": {"onDemand": 0.2}, "costly": {"onDemand": 1.5, "spot": 0.1}}}


def build_priced_cluster(*instance_types):
    """Returns a cluster with a one-pod node for each of `instance_types`, and a node that can take two such pods."""
    nodes = [Node(f"n{index}", labels={INSTANCE_TYPE: name}) for index, name in enumerate(instance_types, start=1)]
    apps = [App(f"app-{node.name}", [node.name], 1000) for node in nodes]
    return Cluster([*nodes, Node("n9")], [*apps, build_unmovable_pod("n9", 1000)])


@pytest.mark.parametrize("arguments", [{}, {"thresholds": {"cpu": 30}}])
def test_node_with_the_most_gpus_is_freed_first(arguments):
    nodes = [build_gpu_node("n1", 2), build_gpu_node("n2", 2), build_gpu_node("n3"), build_gpu_node("n4")]
    apps = [
        build_gpu_app("a", ["n1", "n2"]),
        build_gpu_app("b", ["n3", "n3"], cpu=200),
        build_unmovable_pod("n4", 2000),
    ]
    plan = Cluster(nodes, apps).plan_pass(build_consolidation_policy(limits={"total": 2}, **arguments))
    assert format_verdict(plan.result).startswith("2 moves free 1 node (4 cores, 16 GiB, 8 GPUs): n3")
    assert plan.result.empty[0].accelerators == {GPU: 8}


def test_on_demand_node_is_freed_before_a_spot_node():
    preference = build_node_preference_spec(CAPACITY_TYPE, spot=1)
    apps = [*build_single_replica_apps("n1", 500), *build_single_replica_apps("n2", 500, 500, pod_spec=preference)]
    plan = Cluster(build_typed_nodes(n1="spot", n2="on-demand"), apps).plan_pass(build_consolidation_policy())
    assert get_freed_nodes(plan) == ["n2"]
    assert [node.capacity_type for node in plan.result.nodes] == ["spot", "on-demand"]
    assert "ok, spot" in render_report(plan.result, "markdown")
    assert "an hour" not in format_verdict(plan.result)


def test_node_with_a_last_on_demand_replica_is_not_freed():
    plan = Cluster(build_typed_nodes(n1="on-demand", n2="spot"), [App("web", ["n1", "n2"], 500)]).plan_pass(
        build_consolidation_policy()
    )
    assert plan.moves == {"web-1": "n1"}


def test_costliest_node_is_freed_and_its_price_is_reported(tmp_path):
    policy = build_consolidation_policy(limits={"total": 1}) | {"prices": PRICES}
    result = build_priced_cluster("cheap", "costly").plan_pass(policy).result
    assert format_verdict(result).startswith("1 move frees 1 node (4 cores, 16 GiB, a saving of 1.50 EUR an hour): n2")
    export_pass_metrics(result, None, pushgateway="", text_file=tmp_path / "pass.prom")
    assert 'rebalancer_hourly_saving{currency="EUR",nodes="emptied"} 1.5' in (tmp_path / "pass.prom").read_text()


def test_spot_price_applies_to_a_spot_node():
    cluster = build_priced_cluster("cheap", "costly")
    cluster.nodes[1].labels[CAPACITY_TYPE] = "spot"
    plan = cluster.plan_pass(build_consolidation_policy(limits={"total": 1}) | {"prices": PRICES})
    assert get_freed_nodes(plan) == ["n1"]


def test_saving_excludes_nodes_without_a_price():
    plan = build_priced_cluster("cheap", "other").plan_pass(build_consolidation_policy() | {"prices": PRICES})
    assert "a saving of 0.20 EUR an hour, not counting 1 node without a price" in format_verdict(plan.result)


@pytest.mark.parametrize("price", [0, -1, "1.5", True, float("nan"), float("inf")])
def test_invalid_price_is_rejected(price):
    with pytest.raises(ValidationError, match="a number greater than 0"):
        Policy.model_validate({"prices": {"hourly": {"large": {"onDemand": price}}}})


def test_packing_taints_more_than_50_nodes_unless_the_policy_sets_a_limit():
    cluster = Cluster(build_nodes(62), [*build_single_replica_apps("n1", 100), build_unmovable_pod("n2", 2000)])
    (move,) = cluster.plan_pass(build_consolidation_policy()).result.moves
    assert len(move.steered) == 61
    assert cluster.plan_pass(build_consolidation_policy(moves={"maxSteeredNodes": 50})).moved == []
