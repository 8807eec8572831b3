"""An Argo Rollout beside the real disruption controller. No Argo controller runs."""

from rebalancer.cluster.api.workloads import Rollout
from rebalancer.cluster.well_known import ROLLOUT_HASH
from rebalancer.sandbox.custom_resources import create_crd
from rebalancer.sandbox.objects import build_manifest
from tests.support.objects import App, Node


def test_a_drain_completes_although_the_pdb_would_count_a_detached_pods_rollout_twice(cluster):
    create_crd(cluster.api, Rollout)
    identity = {"apiVersion": "argoproj.io/v1alpha1", "kind": "Rollout", "name": "web"}
    status = {"observedGeneration": "1", "phase": "Healthy", "currentPodHash": "a", "stableRS": "a"}
    rollout = build_manifest(*identity.values(), "default", spec={"replicas": 3}, status=status)
    cluster.api.create_object(rollout)
    uid = cluster.api.get(cluster.api.get_object_path(rollout))["metadata"]["uid"]
    labels = {ROLLOUT_HASH: "a"}
    app = App(
        "web",
        ["n1", "n2", "n2"],
        kind="ReplicaSet",
        labels=labels,
        workload_metadata={"ownerReferences": [identity | {"uid": uid, "controller": True}]},
        workload_spec={"selector": {"matchLabels": {"app": "web", **labels}}},
        budgets=[{"maxUnavailable": 1}],
    )
    cluster.populate([Node("n1"), Node("n2")], [app])
    result = cluster.run_command("drain", "n1", "-o", "json")
    assert (result.code, [(move["workload"], move["method"]) for move in result.json["moves"]]) == (
        0,
        [("Rollout/web", "evict")],
    )
    assert (cluster.count_pods_by_node("web"), cluster.get_outage_counts()) == ({"n2": 3}, {})
