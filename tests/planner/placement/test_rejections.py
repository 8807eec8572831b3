"""The hold of a pod that no other node can take names the cause and a remedy."""

import pytest

from rebalancer.planner.placement import rejections
from rebalancer.sandbox.objects import build_taint
from rebalancer.scheduler import filter_keys
from tests.support.objects import App, Node
from tests.support.planner.clusters import (
    ZONE,
    Cluster,
    build_anti_affinity_spec,
    build_nodes,
    build_spread_spec,
)

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
BATCH_NODE = Node("n1", labels={"pool": "batch"})
BATCH_SELECTOR = {"nodeSelector": {"pool": "batch", "kubernetes.io/os": "linux"}}
BATCH_TERM = {"matchExpressions": [{"key": "pool", "operator": "In", "values": ["batch", "spot"]}]}
BATCH_AFFINITY = {"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [BATCH_TERM]}}}}
ZONAL_NODES = [Node("n1", labels={ZONE: "a"}), Node("n2", labels={ZONE: "b"})]


def plan_drain(cluster, manifests=None):
    return cluster.plan_pass(snapshot=cluster.build_snapshot(manifests), drain=frozenset(["n1"]))


@pytest.mark.parametrize(
    ("nodes", "apps", "expected_reason", "expected_phrases"),
    [
        (
            [BATCH_NODE, Node("n2", cordoned=True), Node("n3", taints=[build_taint("gpu")])],
            [App("web", ["n1"], pod_spec=BATCH_SELECTOR)],
            "pinned",
            ["no other node can take it: its nodeSelector pool=batch excludes 2 nodes; add or label a node"],
        ),
        (
            [BATCH_NODE, Node("n2")],
            [App("web", ["n1"], pod_spec=BATCH_AFFINITY)],
            "pinned",
            ["required nodeAffinity pool in (batch,spot)"],
        ),
        (
            [Node("n1"), Node("n2", taints=[{"key": "dedicated", "value": "gpu", "effect": "NoSchedule"}])],
            [App("web", ["n1"])],
            "pinned",
            ["taint dedicated=gpu:NoSchedule", "add a toleration"],
        ),
        ([Node("n1"), Node("n2", ready=False)], [App("web", ["n1"])], "pinned", ["not-ready", "repair"]),
        ([Node("n1"), Node("n2", cordoned=True)], [App("web", ["n1"])], "pinned", ["uncordon"]),
        (
            build_nodes(2),
            [App("web", ["n1", "n2"], pod_spec=build_anti_affinity_spec("web"))],
            "pinned",
            ["it: its required podAntiAffinity (app=web per kubernetes.io/hostname) excludes 1 node"],
        ),
        (
            build_nodes(2),
            [App("web", ["n1"]), App("db", ["n2"], pod_spec=build_anti_affinity_spec("web"))],
            "pinned",
            ["another pod's required podAntiAffinity (app=web"],
        ),
        (
            build_nodes(2),
            [App("web", ["n1", "n2"], container={"ports": [{"hostPort": 80}]})],
            "pinned",
            ["hostPort 80/TCP"],
        ),
        (
            ZONAL_NODES,
            [App("web", ["n1", "n2"], pod_spec=build_spread_spec("web"))],
            "pinned",
            [f"maxSkew 1 over {ZONE}", "nodeTaintsPolicy: Honor"],
        ),
        (
            build_nodes(2),
            [App("web", ["n1", "n2"], kind="StatefulSet", local_volumes=True)],
            "pinned",
            ["PersistentVolumeClaim data-web-0, which is at kubernetes.io/hostname=n1", "network storage"],
        ),
        (
            [BATCH_NODE, Node("n2", labels={"pool": "batch"}), Node("n3")],
            [App("web", ["n1", "n2"], 2500, pod_spec=BATCH_SELECTOR)],
            "no-room",
            ["pool=batch excludes 1 node, and its request for cpu", "the closest fit, n2, lacks 1", "add capacity"],
        ),
    ],
)
def test_a_blocker_names_its_cause_and_a_remedy(nodes, apps, expected_reason, expected_phrases):
    plan = plan_drain(Cluster(nodes, apps))
    assert plan.held == {"web-0": expected_reason}
    assert [phrase for phrase in expected_phrases if phrase not in plan.details["web-0"]] == []


@pytest.mark.parametrize("is_labelled", [True, False])
def test_a_zonal_volume_is_named_with_its_zone(is_labelled):
    cluster = Cluster(ZONAL_NODES, [App("db", ["n1", "n2"], kind="StatefulSet", local_volumes=True)])
    manifests = cluster.build_manifests()
    volume = next(item for item in manifests if item["metadata"]["name"] == "default-data-db-0")
    if is_labelled:
        volume["metadata"]["labels"], volume["spec"]["nodeAffinity"] = {ZONE: "a"}, {}
    else:
        term = {"matchExpressions": [{"key": ZONE, "operator": "In", "values": ["a"]}]}
        volume["spec"]["nodeAffinity"] = {"required": {"nodeSelectorTerms": [term]}}
    assert f"; add a node with {ZONE}=a" in plan_drain(cluster, manifests).details["db-0"]


def test_the_remedy_for_a_spread_constraint_works():
    app = App("web", ["n1", "n2"], pod_spec=build_spread_spec("web", nodeTaintsPolicy="Honor"))
    assert plan_drain(Cluster(ZONAL_NODES, [app])).moves == {"web-0": "n2"}


def test_every_filter_has_a_description():
    keys = {value for value in vars(filter_keys).values() if isinstance(value, filter_keys.FilterKey)}
    assert keys == rejections._DESCRIBERS.keys()
