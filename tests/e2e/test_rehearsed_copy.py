import threading

import msgspec
import pytest

from rebalancer.cluster.api.horizontal_autoscaling import HorizontalPodAutoscaler
from rebalancer.cluster.api.workloads import Rollout
from rebalancer.cluster.files.snapshot_file import write_snapshot
from rebalancer.cluster.kinds import KINDS
from rebalancer.cluster.well_known import ROLLOUT_HASH
from rebalancer.policy.schema import Policy
from rebalancer.runner.settings import Settings
from rebalancer.sandbox.api import get_pod_path
from rebalancer.sandbox.rehearsal import run_snapshot_copy
from rebalancer.sandbox.runs import run_rehearsal
from tests.support.autoscalers import build_autoscaler
from tests.support.objects import App, Node
from tests.support.planner.clusters import Cluster
from tests.support.rollouts import build_rollout


@pytest.mark.control_plane
def test_the_snapshot_copy_has_custom_resources_and_valid_pods_and_templates():
    sources = ("nfs", "cinder", "ephemeral", "emptyDir", "configMap")
    seccomp_context = {"seccompProfile": {"type": "Localhost", "localhostProfile": "own.json"}}
    app = App(
        "web",
        ["n1"],
        pod_spec={
            "volumes": [{"name": source.lower(), source: {}} for source in sources],
            "securityContext": seccomp_context | {"sysctls": [{"name": "net.core.somaxconn", "value": "1"}]},
        },
        container={
            "volumeMounts": [{"name": source.lower(), "mountPath": f"/{source}"} for source in sources],
            "securityContext": {"privileged": True},
        },
    )
    snapshot = Cluster([Node("n1")], [app], [build_rollout("canary"), build_autoscaler("memory", 85)]).build_snapshot()
    with run_snapshot_copy(snapshot, Policy()) as snapshot_copy:
        api = snapshot_copy.sandbox.api
        (autoscaler,) = msgspec.convert(
            api.list_items(KINDS[HorizontalPodAutoscaler].path), list[HorizontalPodAutoscaler]
        )
        (expected,) = snapshot.list_objects(HorizontalPodAutoscaler)
        assert (autoscaler.spec, autoscaler.status) == (expected.spec, expected.status)
        assert [item["status"]["observedGeneration"] for item in api.list_items(KINDS[Rollout].path)] == ["1"]
        (pod,) = api.list_items("/api/v1/pods")
        assert api.patch(get_pod_path(pod), {"metadata": {"annotations": {"a": "b"}}})["metadata"]["annotations"]["a"]
        (deployment,) = api.list_items("/apis/apps/v1/deployments")
        copy = deployment["spec"]["template"] | {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "again"}}
        assert len(api.post("/api/v1/namespaces/default/pods?dryRun=All", copy)["spec"]["volumes"]) == 4


@pytest.mark.control_plane
def test_a_rehearsed_rollout_surge_passes_a_max_unavailable_pdb(tmp_path):
    rollout = build_rollout("web")
    rollout["metadata"]["uid"], rollout["spec"]["replicas"] = "rollout-uid", 2
    owner = {key: rollout[key] for key in ("apiVersion", "kind")} | {"name": "web", "uid": "rollout-uid"}
    labels = {ROLLOUT_HASH: "a"}
    app = App(
        "web",
        ["n1", "n1"],
        kind="ReplicaSet",
        labels=labels,
        workload_metadata={"ownerReferences": [owner | {"controller": True}]},
        workload_spec={"selector": {"matchLabels": {"app": "web", **labels}}},
        budgets=[{"maxUnavailable": 2}],
    )
    path = tmp_path / "snapshot.json"
    with path.open("wb") as file:
        write_snapshot(Cluster([Node("n1"), Node("n2")], [app], [rollout]).build_snapshot(), file)
    result = run_rehearsal(Settings(snapshot=path, timeout="20s"), threading.Event)
    assert [(move.workload, move.method, move.outcome) for move in result.moves] == [("Rollout/web", "surge", "landed")]
