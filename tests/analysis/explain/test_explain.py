import pytest

from rebalancer.analysis.explain.cluster import explain_pods
from rebalancer.errors import InputError
from rebalancer.planner.pass_constraints import PassConstraints
from rebalancer.policy.schema import Policy
from rebalancer.report.formats.explanation_table import render_explanation
from rebalancer.sandbox.objects import build_taint
from tests.support.objects import App, Node
from tests.support.planner.clusters import BUILT_IN, Cluster, build_nodes, build_policy, build_unmovable_pod


def run_explain(cluster, *subjects, namespace="default"):
    return explain_pods(cluster.build_snapshot(), BUILT_IN, PassConstraints(), "built-in", namespace, subjects)


def explain_one_pod(cluster, subject):
    (pod,) = run_explain(cluster, subject).pods
    return pod


def test_the_sentence_names_the_best_node_its_margin_and_the_deciding_plugin():
    app = App("web", [None], cpu=100)
    pod = explain_one_pod(Cluster([Node("n1", images={app.image: 4000}), Node("n2")], [app]), "web-0")
    assert pod.sentence == "n1 wins by 100 points, because of ImageLocality."
    assert [(node.name, node.may_win) for node in pod.nodes] == [("n1", True), ("n2", False)]
    assert all(node.total == sum(node.scores.values()) for node in pod.nodes)


def test_a_tie_is_reported_as_a_tie():
    pod = explain_one_pod(
        Cluster(build_nodes(3), [App("web", [None], cpu=100), build_unmovable_pod("n3", 2000, 8000)]), "web-0"
    )
    assert pod.sentence.startswith("n1 and n2 tie at ")
    assert "because of NodeResourcesFit" in pod.sentence


def test_a_large_cluster_reports_its_sample_size_in_a_truncated_table():
    unmovable_pods = [build_unmovable_pod(f"n{index}", index, 4 * index) for index in range(1, 2001, 2)]
    explanation = run_explain(
        Cluster(build_nodes(2000), [App("web", ["n1999", "n1997"], cpu=100), *unmovable_pods]), "web-0"
    )
    assert "scores a sample of 680 of the 2,000 feasible nodes" in explanation.pods[0].sentence
    table = render_explanation(explanation, False, 120)
    assert len(table.splitlines()) < 35
    assert "here now" in table


def test_a_pending_pod_reports_each_nodes_filter_and_a_preemption_caveat():
    high_priority_app = App("big", [None], cpu=3000, pod_spec={"priority": 10})
    pod = explain_one_pod(
        Cluster(
            [Node("n1"), Node("n2", taints=[build_taint("gpu")])], [high_priority_app, build_unmovable_pod("n1", 2000)]
        ),
        "deploy/big",
    )
    assert {node.name: node.rejected_by for node in pod.nodes} == {
        "n1": "NodeResourcesFit (cpu)",
        "n2": "TaintToleration",
    }
    assert pod.sentence.startswith("No node can take it")
    assert "may preempt" in pod.caveats[0]


@pytest.mark.parametrize(("kind", "expected_filter"), [("Deployment", "NodeResourcesFit (cpu)"), ("StatefulSet", None)])
def test_only_a_replica_sets_old_pod_still_uses_node_capacity(kind, expected_filter):
    pod = explain_one_pod(Cluster(build_nodes(3), [App("web", ["n1", "n2"], cpu=3000, kind=kind)]), "web-0")
    assert {node.name: node.rejected_by for node in pod.nodes}["n1"] == expected_filter


def test_the_decision_is_that_of_the_real_plan():
    cluster = Cluster(build_nodes(2), [App("web", ["n1", "n1"], cpu=100)])
    moved, remaining = run_explain(cluster, "deployments.apps/web").pods
    assert {moved.pod: moved.decision.move.to} == cluster.plan_pass().moves
    assert (moved.decision.action, remaining.decision.action) == ("move", "leave")


def test_the_decision_reports_actual_and_potential_holds():
    apps = [App("web", ["n1", "n1"], budgets=[{"maxUnavailable": 0}]), App("db", ["n1", "n2"], kind="StatefulSet")]
    decisions = [pod.decision for pod in run_explain(Cluster(build_nodes(2), apps), "web-0", "sts/db").pods]
    assert [(decision.action, decision.reason) for decision in decisions] == [
        ("hold", "budget"),
        *[("leave", "stateful-set")] * 2,
    ]


def test_the_decision_names_the_moves_that_free_capacity_for_a_pending_pod():
    snapshot = Cluster(
        build_nodes(2), [App("small", ["n1", "n2"], cpu=1500), App("big", [None], cpu=3000)]
    ).build_snapshot()
    pending_pod_policy = Policy.model_validate(build_policy("MakeRoomForPendingPods"))
    (pod,) = explain_pods(snapshot, pending_pod_policy, PassConstraints(), "", "default", ["big-0"]).pods
    assert pod.decision.sentence.startswith("The rebalancer would free capacity for it by moving small-")


def test_a_large_workload_is_truncated_to_its_most_relevant_pods():
    explanation = run_explain(Cluster(build_nodes(2), [App("web", ["n1", "n2"] * 5 + [None])]), "deploy/web")
    assert [pod.pod for pod in explanation.pods] == ["web-10", "web-0", "web-1"]
    assert "has 11 pods" in explanation.notes[0]


@pytest.mark.parametrize(
    ("subject", "namespace", "hint"),
    [
        ("deploy/wbe", "shop", "deployment/web -n shop"),
        ("web", "shop", "deployment/web -n shop"),
        ("web-0", "default", "pod/web-0 -n shop"),
    ],
)
def test_an_unknown_name_gets_a_suggestion(subject, namespace, hint):
    with pytest.raises(InputError, match=f"did you mean {hint}"):
        run_explain(Cluster(build_nodes(1), [App("web", ["n1"], namespace="shop")]), subject, namespace=namespace)


def test_control_characters_in_node_names_are_escaped():
    cluster = Cluster([Node("n1\x1b[2J"), Node("n2")], [App("web", [None])])
    assert "\x1b" not in render_explanation(run_explain(cluster, "web-0"), False, 120)
