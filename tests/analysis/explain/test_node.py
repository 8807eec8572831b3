import pytest

from rebalancer.analysis.explain.cluster import explain_pods
from rebalancer.cluster.selectors import parse_selector
from rebalancer.errors import InputError
from rebalancer.planner.pass_constraints import PassConstraints
from rebalancer.policy.schema import Policy
from rebalancer.report.formats.explanation_table import render_explanation
from tests.support.objects import App, Node
from tests.support.planner.clusters import Cluster, build_low_utilization, build_policy, build_unmovable_pod

CLUSTER = Cluster(
    [Node("n1"), Node("n2"), Node("n3", cordoned=True)],
    [App("web", ["n1"], cpu=400, namespace="shop"), build_unmovable_pod("n1", 2400)],
)


def run_explain(*subjects, namespace="default", selector=""):
    policy = Policy.model_validate(build_policy(build_low_utilization(50)))
    return explain_pods(
        CLUSTER.build_snapshot(), policy, PassConstraints(), "", namespace, subjects, parse_selector(selector)
    )


def test_node_explanation_has_its_state_moves_and_held_pods():
    explanation = run_explain("node/n1", "nodes/n2", "no/n3")
    assert [node.sentence for node in explanation.nodes] == [
        "It is hot: cpu requested is 70%, over the target of 50%."
        " A pass would move 1 pod off it, and it would stay hot. 1 pod on it is held.",
        "It is within its targets. A pass would move 1 pod onto it.",
        "It is cordoned, so it is no destination. A pass would move no pod off or onto it.",
    ]
    text = render_explanation(explanation, False, 120)
    assert all(part in text for part in ("shop/web-0 → n2", "shop/web-0 from n1", "no ownerReference"))


@pytest.mark.parametrize(
    ("subject", "expected_hint"), [("node/n11", "did you mean node/n1"), ("n1", "explain node/n1")]
)
def test_unknown_subject_suggests_the_node(subject, expected_hint):
    with pytest.raises(InputError, match=expected_hint):
        run_explain(subject)


def test_pods_are_found_in_all_namespaces_and_by_selector():
    for explanation in (run_explain("deploy/web", namespace=None), run_explain(namespace="shop", selector="app=web")):
        assert [(pod.namespace, pod.pod) for pod in explanation.pods] == [("shop", "web-0")]
    with pytest.raises(InputError, match="no pod that matches the selector app=web in the namespace default"):
        run_explain(selector="app=web")
