"""Drain plans for pods that no other node can take."""

import math
from random import Random

import pytest

from rebalancer.analysis.rolling_drain import plan_rolling_drain
from rebalancer.cluster.well_known import HOSTNAME, METHOD
from rebalancer.planner.pass_constraints import PassConstraints
from rebalancer.report.wording.phrases import format_predicted_node
from rebalancer.report.wording.verdict import format_verdict
from rebalancer.strategies.drain import DrainOptions
from tests.support.objects import App
from tests.support.planner.clusters import BUILT_IN, Cluster, build_anti_affinity_spec, build_nodes

NODE_NAMES = ["n1", "n2", "n3"]
ONE_UNAVAILABLE = [{"maxUnavailable": 1}]


def plan_drain(*apps, nodes=("n1",), **options):
    cluster = Cluster(build_nodes(3), list(apps))
    return cluster.plan_pass(drain=frozenset(nodes), drain_options=DrainOptions(**options))


def build_database(replica_nodes=NODE_NAMES, **fields):
    return App("db", replica_nodes, 100, kind="StatefulSet", local_volumes=True, **fields)


def build_monitors():
    """Returns three single-replica Deployments, each pinned to a node with a hostPath, under one PDB."""
    return [
        App(
            f"mon-{node}",
            [node],
            labels={"role": "mon"},
            pod_spec={"nodeSelector": {HOSTNAME: node}, "volumes": [{"name": "data", "hostPath": {"path": "/mon"}}]},
            workload_spec={"strategy": {"type": "Recreate"}},
            budgets=[{"maxUnavailable": 1, "selector": {"matchLabels": {"role": "mon"}}}] if node == "n1" else [],
        )
        for node in NODE_NAMES
    ]


@pytest.mark.parametrize(
    "apps",
    [
        [build_database()],
        [build_database(budgets=ONE_UNAVAILABLE)],
        [App("web", NODE_NAMES, pod_spec=build_anti_affinity_spec("web"))],
        [App("big", NODE_NAMES, 3000)],
        build_monitors(),
    ],
    ids=["local volume", "PDB", "anti-affinity", "no capacity", "hostPath under a shared PDB"],
)
def test_a_pod_without_a_destination_is_evicted_only_with_allow_pending(apps):
    (detail,) = plan_drain(*apps).details.values()
    assert "--allow-pending" in detail
    plan = plan_drain(*apps, allow_pending=True)
    assert ([format_predicted_node(move) for move in plan.result.moves], plan.held) == (["(Pending)"], {})
    assert format_verdict(plan.result).startswith("1 move drains n1; 1 replacement must wait for a node")


@pytest.mark.parametrize("budgets", [[], ONE_UNAVAILABLE])
def test_a_last_replica_also_needs_allow_downtime(budgets):
    database = build_database(["n1"], budgets=budgets)
    assert plan_drain(database, allow_pending=True).held == {"db-0": "last-replica"}
    (move,) = plan_drain(database, allow_pending=True, allow_downtime=True).result.moves
    assert move.outage and move.leaves_pending


def test_a_pod_that_requests_a_surge_is_not_left_pending():
    app = App("web", NODE_NAMES, pod_spec=build_anti_affinity_spec("web"), annotations={METHOD: "surge"})
    assert plan_drain(app, allow_pending=True).held == {"web-0": "annotation"}


def test_a_pod_whose_replacement_could_preempt_is_not_evicted():
    apps = App("big", ["n1", "n2"], 3000, pod_spec={"priority": 1000}), App("batch", ["n3"], 3000)
    assert plan_drain(*apps, allow_pending=True).held == {"big-0": "no-room"}


def test_pods_are_left_pending_after_all_other_moves():
    plan = plan_drain(build_database(), App("web", ["n1", "n1"], 10), allow_pending=True)
    assert plan.moved == ["web-0", "web-1", "db-0"]


def test_pending_pods_never_exceed_the_pdb_or_take_the_last_ready_pod():
    for seed in range(40):
        random = Random(seed)
        replica_nodes = random.choices(NODE_NAMES, k=random.randint(2, 6))
        max_unavailable = random.choice([None, 0, 1, 2])
        budgets = [] if max_unavailable is None else [{"maxUnavailable": max_unavailable}]
        database = build_database(replica_nodes, budgets=budgets)
        wait_for_budgets = bool(max_unavailable) and random.random() < 0.5
        plan = plan_drain(database, nodes=NODE_NAMES[:2], allow_pending=True, wait_for_budgets=wait_for_budgets)
        drained_count = len(replica_nodes) - replica_nodes.count("n3")
        expected_count = min(drained_count, len(replica_nodes) - 1, math.inf if not budgets else max_unavailable)
        assert (len(plan.moved), len(plan.held)) == (expected_count, drained_count - expected_count), f"seed {seed}"


def test_a_rolling_plan_returns_each_pending_pod_to_its_node():
    snapshot = Cluster(build_nodes(3), [build_database(budgets=ONE_UNAVAILABLE)]).build_snapshot()
    constraints = PassConstraints(drain_options=DrainOptions(allow_pending=True))
    result = plan_rolling_drain(snapshot, BUILT_IN, constraints, NODE_NAMES, "", math.inf)
    assert (result.ending, [move.pod for move in result.moves]) == ("complete", ["db-0", "db-1", "db-2"])
