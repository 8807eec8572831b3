"""`rebalance audit`, and its agreement with the drain of each node."""

import json
import os
import random

import pytest
import yaml

from rebalancer.analysis.audit import nodes as audit_module
from rebalancer.analysis.audit.nodes import audit_nodes
from rebalancer.cluster.well_known import ALLOW_DOWNTIME, HOSTNAME
from rebalancer.planner.evaluator import CandidateEvaluator
from rebalancer.planner.pass_constraints import PassConstraints
from rebalancer.report.formats.audit_report import render_audit
from rebalancer.strategies.drain import DrainOptions
from tests.support.objects import App, Node
from tests.support.planner.clusters import (
    BUILT_IN,
    ZONE,
    Cluster,
    build_anti_affinity_spec,
    build_nodes,
    build_spread_spec,
)


def run_audit(cluster, namespace=None, **options):
    nodes = frozenset(node.name for node in cluster.nodes)
    constraints = PassConstraints(namespace, drain=nodes, drain_options=DrainOptions(**options))
    return audit_nodes(cluster.build_snapshot(), BUILT_IN, constraints)


def list_rows(audit):
    return [(item.namespace, item.workload, item.effect, item.reason) for item in audit.findings]


def build_mixed_cluster():
    apps = [
        App("web", ["n1", "n2"]),
        App("agent", ["n1", "n2", "n3"], kind="DaemonSet"),
        App("db", ["n1"], kind="StatefulSet", namespace="shop"),
        App("cron", ["n2"], kind="Job", namespace="batch"),
        App("accepted", ["n3"], kind="StatefulSet", namespace="shop", annotations={ALLOW_DOWNTIME: "true"}),
    ]
    return Cluster(build_nodes(3), apps)


def test_findings_are_sorted_by_namespace_and_accepted_outages_block_no_node():
    audit = run_audit(build_mixed_cluster())
    assert list_rows(audit) == [
        ("batch", "Job/cron", "blocked", "owner-kind"),
        ("shop", "StatefulSet/db", "blocked", "last-replica"),
        ("shop", "StatefulSet/accepted", "outage", ""),
    ]
    assert (audit.blocked_nodes, audit.workload_count) == (["n1", "n2"], 4)
    assert run_audit(build_mixed_cluster(), "batch").blocked_nodes == ["n2"]
    assert run_audit(build_mixed_cluster(), allow_downtime=True, wait_for_jobs=True).blocked_nodes == []


def test_accepted_waits_and_pending_replicas_are_listed_with_their_cause():
    apps = [
        App("quorum", ["n1", "n2"], pod_spec=build_anti_affinity_spec("quorum")),
        App("primary", ["n1", "n2"], budgets=[{"maxUnavailable": 0}]),
    ]
    audit = run_audit(Cluster(build_nodes(2), apps), allow_pending=True, wait_for_budgets=True)
    pending, wait = audit.findings
    assert (audit.blocked_nodes, pending.effect, wait.effect) == ([], "pending", "wait")
    assert "podAntiAffinity (app=quorum" in pending.detail
    assert "PodDisruptionBudget default/primary-0" in wait.detail


def test_pods_that_fit_one_by_one_but_not_together_block_their_node():
    apps = [App("one", ["n1"], 1500), App("two", ["n1"], 1500), App("three", ["n2"], 1000), App("four", ["n2"], 1000)]
    audit = run_audit(Cluster(build_nodes(2), apps))
    assert audit.blocked_nodes == ["n1", "n2"]
    assert {item.reason for item in audit.findings} == {"no-room"}


def test_a_pod_that_another_nodes_pod_affinity_depends_on_blocks_its_node():
    nodes = [Node(f"n{index}", labels={ZONE: zone}) for index, zone in enumerate("aabbb", 1)]
    term = {"topologyKey": ZONE, "labelSelector": {"matchLabels": {"app": "cache"}}}
    affinity = {"affinity": {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}
    cluster = Cluster(nodes, [App("cache", ["n1"], 2500), App("web", ["n2"], 2500, pod_spec=affinity)])
    assert ("default", "Deployment/cache", "blocked", "pinned") in list_rows(run_audit(cluster))


def test_a_spread_constraint_that_honors_taints_does_not_count_the_audited_node():
    app = App("web", ["n1", "n2"], pod_spec=build_spread_spec("web", HOSTNAME, nodeTaintsPolicy="Honor"))
    audit = run_audit(Cluster(build_nodes(2), [app]))
    assert (audit.workload_count, audit.findings) == (1, [])


def test_nodes_beyond_the_limit_of_full_plans_are_named(monkeypatch):
    monkeypatch.setattr(audit_module, "MAX_INDEXED_PODS", 1)
    (note,) = run_audit(Cluster(build_nodes(2), [App(name, ["n1", "n2"]) for name in "ab"])).notes
    assert "1 node were checked only one by one" in note


def test_a_workload_is_evaluated_once_if_there_are_many_destinations(monkeypatch):
    evaluated_pods, evaluate_candidate = [], CandidateEvaluator.evaluate_candidate

    def record_evaluation(self, strategy, candidate, is_immediate):
        evaluated_pods.append(candidate.pod)
        return evaluate_candidate(self, strategy, candidate, is_immediate)

    monkeypatch.setattr(CandidateEvaluator, "evaluate_candidate", record_evaluation)
    names = [f"n{index}" for index in range(1, 41)]
    apps = [App("web", names, 100), App("db", names[:20], 100, pod_spec=build_anti_affinity_spec("db"))]
    assert (run_audit(Cluster(build_nodes(60), apps)).findings, len(evaluated_pods)) == ([], 2)


def generate_cluster(rng):
    node_count = rng.choice([3, 6, 14])
    nodes = [
        Node(f"n{index}", labels={ZONE: rng.choice("aab" * 3 + "c"), "pool": "batch" if index < 2 else "main"})
        for index in range(node_count)
    ]
    free_cpu, apps = {node.name: 4000 for node in nodes}, []
    for name in (f"app{index}" for index in range(node_count + 2)):
        cpu = rng.choice([100, 500, 1200, 2500])
        affinity_term = {"topologyKey": rng.choice([HOSTNAME, ZONE]), "labelSelector": {"matchLabels": {"app": "app0"}}}
        fields = rng.choice(
            [
                {},
                {},
                {"kind": "StatefulSet"},
                {"kind": "StatefulSet", "local_volumes": True},
                {"kind": "Job"},
                {"budgets": [{"maxUnavailable": rng.choice([0, 1])}]},
                {"pod_spec": {"nodeSelector": {"pool": "batch"}}},
                {"pod_spec": build_anti_affinity_spec(name, rng.choice([HOSTNAME, ZONE]))},
                {"pod_spec": build_spread_spec(name, nodeTaintsPolicy=rng.choice(["Honor", "Ignore"]))},
                {
                    "pod_spec": {
                        "affinity": {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [affinity_term]}}
                    }
                },
            ]
        )
        replica_nodes = []
        for node in rng.choices(list(free_cpu), k=rng.randint(1, 3)):
            if free_cpu[node] >= cpu:
                free_cpu[node] -= cpu
                replica_nodes.append(node)
        if replica_nodes:
            apps.append(App(name, replica_nodes, cpu, **fields))
    return Cluster(nodes, apps)


@pytest.mark.parametrize("seed", range(int(os.environ.get("AUDIT_SEEDS", 20))))
def test_the_audit_lists_the_pods_that_block_the_drain_of_each_node(seed):
    rng = random.Random(seed)
    cluster = generate_cluster(rng)
    options = {
        name: rng.random() < 0.3 for name in ("allow_downtime", "allow_pending", "wait_for_budgets", "wait_for_jobs")
    }
    snapshot = cluster.build_snapshot()
    plans = [
        cluster.plan_pass(snapshot=snapshot, drain=frozenset([node.name]), drain_options=DrainOptions(**options))
        for node in cluster.nodes
    ]
    assert any(plan.moved or plan.held for plan in plans)
    findings = run_audit(cluster, **options).findings
    assert {pod for item in findings if item.effect == "blocked" for pod in item.pods} == {
        pod for plan in plans for pod in plan.held
    }
    assert {pod for item in findings if item.effect == "outage" for pod in item.pods} == {
        move.pod for plan in plans for move in plan.result.moves if move.outage
    }


@pytest.mark.parametrize("format", ["table", "markdown", "html", "json", "yaml"])
def test_every_format_has_the_verdict_and_each_finding_as_text(format):
    audit = run_audit(build_mixed_cluster())
    audit.findings[0].detail = "<script>\x1b"
    report = render_audit(audit, format)
    for expected in ("2 workloads block the drain of 2 of 3 nodes", "StatefulSet/db", "--allow-downtime", "batch"):
        assert expected in report
    assert "\x1b" not in report
    if format in ("markdown", "html"):
        assert "<script>" not in report
    if format == "yaml":
        assert yaml.safe_load(report) == json.loads(render_audit(audit, "json"))
