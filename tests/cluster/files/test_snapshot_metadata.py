"""Metadata derived from a file's objects and header: autoscalers, the Kubernetes version, and kinds that older releases
omit.
"""

import json

import msgspec
import pytest

from rebalancer.cluster.api import core
from rebalancer.cluster.api.network import NetworkPolicy
from rebalancer.cluster.api.workloads import Rollout
from rebalancer.cluster.files.snapshot_file import read_snapshot_file, write_snapshot
from rebalancer.cluster.kinds import LATER_KINDS
from rebalancer.cluster.snapshot import SUPPORTED_MINOR_VERSIONS
from tests.cluster.fixtures import SNAPSHOT_V1
from tests.support.objects import App, Node
from tests.support.planner.clusters import Cluster, merge_patch

OPTIONAL_KINDS = set(LATER_KINDS)


def load_from_dump(directory, manifests):
    (directory / "dump.json").write_text(json.dumps({"kind": "List", "items": manifests}))
    return read_snapshot_file(directory / "dump.json")


def round_trip_snapshot(directory, snapshot):
    with (directory / "ours.json").open("wb") as file:
        write_snapshot(snapshot, file)
    return read_snapshot_file(directory / "ours.json")


@pytest.mark.parametrize(
    ("fields", "is_detected"),
    [
        ({"labels": {"app.kubernetes.io/name": "aws-cluster-autoscaler"}}, True),
        ({"labels": {"k8s-app": "cluster-autoscaler"}}, True),
        ({"container": {"image": "example.com:5000/autoscaling/cluster-autoscaler:v1.34.0@sha256:0"}}, True),
        ({"workload_metadata": {"labels": {"app": "cluster-autoscaler"}}}, True),
        ({"workload_metadata": {"labels": {"app": "cluster-autoscaler"}}, "replica_nodes": []}, False),
        ({"labels": {"k8s-app": "cluster-autoscaler-operator"}}, False),
        ({"container": {"image": "example.com/cluster-autoscaler/pause:1"}}, False),
        ({"container": {"image": "example.com/cluster-proportional-autoscaler:1"}}, False),
    ],
)
def test_cluster_autoscaler_is_detected_in_any_namespace(tmp_path, fields, is_detected):
    cluster = Cluster([Node("n1")], [App(**{"name": "scaler", "replica_nodes": ["n1"], "namespace": "infra"} | fields)])
    assert load_from_dump(tmp_path, cluster.build_manifests()).has_cluster_autoscaler == is_detected
    assert round_trip_snapshot(tmp_path, cluster.build_snapshot()).has_cluster_autoscaler == is_detected


@pytest.mark.parametrize("minor_version", [29, 30, 37, 38])
def test_unsupported_kubernetes_version_adds_a_note(tmp_path, minor_version):
    node = merge_patch(Node("n1").to_manifest(), {"status": {"nodeInfo": {"kubeletVersion": f"v1.{minor_version}.0"}}})
    dump = load_from_dump(tmp_path, [node])
    for snapshot in (dump, round_trip_snapshot(tmp_path, dump)):
        assert (f"this is 1.{minor_version}" in str(snapshot.notes)) == (minor_version not in SUPPORTED_MINOR_VERSIONS)


def test_only_first_release_snapshots_omit_optional_kinds_and_admission_fields(tmp_path):
    old_snapshot = read_snapshot_file(SNAPSHOT_V1)
    for snapshot in (old_snapshot, round_trip_snapshot(tmp_path, old_snapshot)):
        assert (snapshot.missing_kinds >= OPTIONAL_KINDS, snapshot.has_admission_fields) == (True, False)
    new_snapshot = round_trip_snapshot(tmp_path, Cluster([Node("n1")], []).build_snapshot())
    assert (new_snapshot.missing_kinds, new_snapshot.has_admission_fields) == (set(), True)


def test_network_policy_lists_its_pod_selector_and_peer_selectors():
    pod_selector, ingress_selector, egress_selector = (
        {"matchLabels": {"app": name}} for name in ("own", "source", "target")
    )
    spec = {
        "podSelector": pod_selector,
        "ingress": [{"from": [{"podSelector": ingress_selector}, {"ipBlock": {"cidr": "127.0.0.0/8"}}]}, {}],
        "egress": [{"to": [{"podSelector": egress_selector}]}],
    }
    assert msgspec.to_builtins(msgspec.convert({"spec": spec}, NetworkPolicy).pod_selectors) == [
        pod_selector,
        ingress_selector,
        egress_selector,
    ]


@pytest.mark.parametrize(
    ("overrides", "is_complete"),
    [
        ({}, True),
        ({"status": {"phase": "Progressing", "availableReplicas": 1}}, True),
        ({"status": {"phase": "Progressing"}}, False),
        ({"status": {"phase": "Degraded"}}, False),
        ({"status": {"currentPodHash": "next"}}, False),
        ({"status": {"observedGeneration": "6"}}, False),
        ({"status": {"abort": True}}, False),
        ({"status": {"pauseConditions": [{"reason": "CanaryPauseStep"}]}}, False),
        ({"spec": {"paused": True}}, False),
    ],
)
def test_rollout_is_complete_when_its_newest_revision_is_promoted(overrides, is_complete):
    status = {"observedGeneration": "7", "phase": "Healthy", "currentPodHash": "a", "stableRS": "a"}
    complete_rollout = {
        "metadata": {"generation": 7},
        "spec": {"replicas": 2},
        "status": status | {"availableReplicas": 2},
    }
    assert msgspec.convert(merge_patch(complete_rollout, overrides), Rollout).is_stable == is_complete


@pytest.mark.parametrize(
    ("strategy", "surge"), [({"canary": {"maxSurge": 0}}, 0), ({"canary": {}}, "25%"), ({"blueGreen": {}}, "25%")]
)
def test_rollout_max_surge_comes_from_its_canary_strategy(strategy, surge):
    assert msgspec.convert({"spec": {"strategy": strategy}}, Rollout).spec.max_surge == surge


@pytest.mark.parametrize(
    ("nodes_with_storage", "expected"), [([], ["1Pi", "1Pi"]), (["n1"], ["9Gi", None]), (["n1", "n2"], ["9Gi", "9Gi"])]
)
def test_ephemeral_storage_is_assumed_only_if_a_bound_pod_requests_it_and_no_node_lists_it(
    tmp_path, nodes_with_storage, expected
):
    container = {"resources": {"requests": {"ephemeral-storage": "1Gi"}}}
    manifests = Cluster([Node("n1"), Node("n2")], [App("web", ["n1"], container=container)]).build_manifests()
    for item in manifests:
        if item["kind"] == "Node" and item["metadata"]["name"] in nodes_with_storage:
            item["status"]["allocatable"]["ephemeral-storage"] = "9Gi"
    snapshot = load_from_dump(tmp_path, manifests)
    nodes = [snapshot.get_object(core.Node, name) for name in ("n1", "n2")]
    assert [node.status.allocatable.get("ephemeral-storage") for node in nodes] == expected
    assert any("ephemeral-storage" in note for note in snapshot.notes) == (not nodes_with_storage)
