"""The predicted replacement of `web-0`, and the conditions that would block its creation or scheduling."""

import pytest

from rebalancer.cluster.quantities import MIB
from rebalancer.cluster.well_known import LIMIT_RANGER
from rebalancer.moves.record import PassRecord
from rebalancer.planner.replacement.checks import ReplacementChecks
from rebalancer.planner.replacement.pod_security import ENFORCE
from rebalancer.planner.replacement.template import ReplacementPredictor
from rebalancer.policy.schema import Policy
from rebalancer.sandbox.objects import build_manifest, build_taint
from rebalancer.strategies.framework.cluster_state import ClusterState
from tests.support.objects import App, Node
from tests.support.planner.clusters import Cluster

NODES = [Node("n1"), Node("n2", labels={"tier": "a"}), Node("n3", taints=[build_taint("gpu")])]
TOLERATES_GPU = {"tolerations": [{"key": "gpu", "operator": "Exists"}]}
LIMITED = {"resources": {"requests": {"cpu": "100m"}, "limits": {"cpu": "200m"}}}


def build_state(objects=(), edits=None, nodes=NODES, is_old=False, **fields):
    snapshot = Cluster(nodes, [App("web", ["n1", "n2"], 100, **fields)], list(objects), edits or {}).build_snapshot()
    snapshot.has_admission_fields = not is_old
    return ClusterState(snapshot, Policy(), PassRecord()), snapshot.pods["web-0"]


def get_hold_detail(*objects, **fields):
    cluster, pod = build_state(objects, **fields)
    hold = ReplacementChecks(cluster).find_hold(pod)
    assert hold is None or hold.code == "no-replacement"
    return hold.detail if hold else ""


def predict_requests(*objects, **fields):
    cluster, pod = build_state(objects, **fields)
    return ReplacementPredictor(cluster).get_pod_class(pod).resources.requests


def build_template_edits(spec):
    return {"web-set": {"spec": {"template": {"spec": spec}}}}


def build_pod_edits(spec, names=("web-0", "web-1")):
    return {name: {"spec": spec} for name in names}


def build_quota(key, **spec):
    return build_manifest("v1", "ResourceQuota", "team", "default", spec=spec, status={"hard": {key: "99"}})


def build_limit_range(**limit):
    return build_manifest("v1", "LimitRange", "sizes", "default", spec={"limits": [{"type": "Container", **limit}]})


def build_autoscaler(cpu="700m", mode="Initial", target="web", **policy):
    spec = {
        "targetRef": {"kind": "Deployment", "name": target},
        "updatePolicy": {"updateMode": mode},
        "resourcePolicy": {"containerPolicies": [{"containerName": "*", **policy}]},
    }
    recommended = [{"containerName": CONTAINER, "target": {"cpu": cpu, "memory": "300Mi"}}]
    status = {"recommendation": {"containerRecommendations": recommended}}
    return build_manifest("autoscaling.k8s.io/v1", "VerticalPodAutoscaler", "web", "default", spec=spec, status=status)


CONTAINER = App("web", []).build_pod_template()["spec"]["containers"][0]["name"]


def test_a_priority_class_that_the_template_names_must_exist():
    gold = {"priorityClassName": "gold"}
    assert "PriorityClass gold does not exist" in get_hold_detail(pod_spec=gold)
    assert not get_hold_detail(build_manifest("scheduling.k8s.io/v1", "PriorityClass", "gold", value=1), pod_spec=gold)
    assert not get_hold_detail(pod_spec={"priorityClassName": "system-node-critical"})
    assert not get_hold_detail(edits=build_pod_edits(gold))


def test_a_quota_requires_its_resources_unless_a_limit_range_defaults_them():
    assert "has no cpu limit" in get_hold_detail(build_quota("limits.cpu"))
    assert "has no memory request" in get_hold_detail(build_quota("memory"))
    assert not get_hold_detail(build_quota("requests.cpu"))
    assert not get_hold_detail(build_quota("limits.cpu"), container=LIMITED)
    assert not get_hold_detail(build_quota("limits.cpu"), build_limit_range(default={"cpu": "1"}))
    assert not get_hold_detail(build_quota("limits.cpu", scopes=["Terminating"]))
    assert not get_hold_detail(build_quota("limits.cpu"), is_old=True)


def test_limits_from_a_webhook_recur_but_those_from_a_deleted_limit_range_do_not():
    edits = build_pod_edits({"containers": [{"name": CONTAINER, **LIMITED}]})
    assert not get_hold_detail(build_quota("limits.cpu"), edits=edits)
    assert "has no cpu limit" in get_hold_detail(
        build_quota("limits.cpu"), edits=edits, annotations={LIMIT_RANGER: "set"}
    )


@pytest.mark.parametrize("limit", [{"max": {"cpu": "150m"}}, {"min": {"cpu": "150m"}}])
def test_a_limit_range_refuses_a_container_outside_it(limit):
    assert "the LimitRange sizes" in get_hold_detail(build_limit_range(**limit), container=LIMITED)
    assert not get_hold_detail(build_limit_range(min={"cpu": "100m"}, max={"cpu": "200m"}), container=LIMITED)


def test_pod_security_is_checked_only_in_snapshots_that_have_security_contexts():
    namespace = build_manifest("v1", "Namespace", "default", metadata={"labels": {ENFORCE: "restricted"}})
    assert "Pod Security (restricted) would reject" in get_hold_detail(namespace)
    assert not get_hold_detail(namespace, is_old=True)


def test_a_template_that_selects_other_nodes_holds_the_pod_but_a_selector_from_admission_does_not():
    term = {"matchExpressions": [{"key": "tier", "operator": "Exists"}]}
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    for spec in ({"nodeSelector": {"tier": "b"}}, {"affinity": {"nodeAffinity": required}}):
        assert "nodeSelector or node affinity differs" in get_hold_detail(edits=build_template_edits(spec))
        assert not get_hold_detail(edits=build_pod_edits(spec))
        assert not get_hold_detail(pod_spec=spec)


def test_tolerations_hold_a_pod_only_where_its_replacement_would_get_other_nodes():
    assert "tolerations differ" in get_hold_detail(edits=build_template_edits(TOLERATES_GPU))
    assert "tolerations differ" in get_hold_detail(edits=build_pod_edits(TOLERATES_GPU, ["web-0"]))
    assert not get_hold_detail(edits=build_pod_edits(TOLERATES_GPU, ["web-0"]), nodes=NODES[:2])
    assert not get_hold_detail(pod_spec=TOLERATES_GPU)


def test_a_toleration_of_all_replicas_is_assumed_unless_no_node_is_feasible_without_it():
    tainted = [Node(name, taints=[build_taint("gpu")]) for name in ("n1", "n2")]
    assert not get_hold_detail(edits=build_pod_edits(TOLERATES_GPU))
    assert "tolerations differ" in get_hold_detail(edits=build_pod_edits(TOLERATES_GPU), nodes=tainted)
    assert not get_hold_detail(edits=build_pod_edits(TOLERATES_GPU), nodes=tainted, is_old=True)
    assert not get_hold_detail(
        edits=build_pod_edits(TOLERATES_GPU), nodes=tainted, pod_spec={"runtimeClassName": "gpu"}
    )


def test_default_tolerations_cause_no_hold_when_a_node_is_unreachable():
    key = "node.kubernetes.io/unreachable"
    nodes = [*NODES, Node("n4", taints=[{"key": key, "effect": "NoExecute"}])]
    assert not get_hold_detail(
        edits=build_pod_edits({"tolerations": [{"key": key, "operator": "Exists"}]}, ["web-0"]), nodes=nodes
    )


@pytest.mark.parametrize(
    ("options", "cpu"),
    [
        ({}, 700),
        ({"cpu": "50m", "mode": "Recreate"}, 50),
        ({"mode": "Off"}, 100),
        ({"target": "other"}, 100),
        ({"containerName": "other", "maxAllowed": {"cpu": "1m"}}, 700),
        ({"maxAllowed": {"cpu": "500m"}}, 500),
        ({"minAllowed": {"cpu": 1}}, 1000),
        ({"controlledResources": ["memory"]}, 100),
        ({"controlledValues": "RequestsOnly"}, 200),
    ],
)
def test_a_vpa_gives_the_replacement_its_recommendation(options, cpu):
    assert predict_requests(build_autoscaler(**options), container=LIMITED)["cpu"] == cpu


@pytest.mark.parametrize(
    ("options", "expected_cpu"),
    [
        ({}, 2100),
        ({"mode": "Off"}, 300),
        ({"maxAllowed": {"cpu": "500m"}}, 1500),
        ({"startupBoost": {"cpu": {"type": "Quantity", "quantity": "2"}}}, 2700),
        ({"startupBoost": {"cpu": {"factor": 1}}}, 700),
        ({"mode": "Off", "controlledValues": "RequestsOnly"}, 200),
    ],
)
def test_a_startup_boost_raises_the_cpu_request_of_the_replacement(options, expected_cpu):
    autoscaler = build_autoscaler(**options)
    autoscaler["spec"]["startupBoost"] = {"cpu": {"type": "Factor", "factor": 3}}
    assert predict_requests(autoscaler, container=LIMITED)["cpu"] == expected_cpu


@pytest.mark.parametrize(("factor", "expected_move_count"), [(3, 1), (5, 0)])
def test_a_pod_moves_only_to_a_node_that_fits_its_startup_boost(factor, expected_move_count):
    autoscaler = build_autoscaler(mode="Off", startupBoost={"cpu": {"factor": factor}})
    cluster = Cluster([Node("n1"), Node("n2")], [App("web", ["n1"], cpu=900)], [autoscaler])
    assert len(cluster.plan_pass(drain=frozenset(["n1"])).result.moves) == expected_move_count


def test_a_vpa_skips_a_container_whose_mode_is_off():
    autoscaler = build_autoscaler()
    autoscaler["spec"]["resourcePolicy"]["containerPolicies"].append({"containerName": CONTAINER, "mode": "Off"})
    assert predict_requests(autoscaler) == {"cpu": 100, "pods": 1}


def test_a_vpa_keeps_the_limit_within_a_limit_range():
    objects = (build_autoscaler(), build_limit_range(max={"cpu": "1"}))
    assert predict_requests(*objects, container=LIMITED)["cpu"] == 500
    assert not get_hold_detail(*objects, container=LIMITED)


def test_a_new_limit_range_gives_the_replacement_the_requests_that_it_lacks():
    requests = predict_requests(build_limit_range(defaultRequest={"cpu": "1", "memory": "64Mi"}))
    assert (requests["cpu"], requests["memory"]) == (100, 64 * MIB)
