"""Protobuf, which a pass reads, and JSON, which files hold, give the same cluster."""

from contextlib import closing
from functools import partial

import msgspec
import pytest

from rebalancer.cluster.api import core, pods
from rebalancer.cluster.api.meta import ApiStruct
from rebalancer.cluster.api.workloads import ReplicaSet
from rebalancer.cluster.kinds import BUILT_IN_KINDS
from rebalancer.cluster.snapshot import Snapshot
from rebalancer.cluster.well_known import TEMPLATE_HASH
from rebalancer.cluster.workloads import WorkloadIndex
from rebalancer.kube import reading
from rebalancer.kube.protobuf.decoding import get_decoder
from rebalancer.kube.protobuf.list_stream import ListStream
from rebalancer.kube.protobuf.messages import is_api_struct, list_struct_fields
from rebalancer.kube.transport.api import Api
from rebalancer.kube.transport.credentials import load_credentials
from rebalancer.sandbox.objects import build_manifest
from tests.support.kube.every_field import NAMESPACE, iter_objects_with_every_field
from tests.support.kube.protobuf import read_items
from tests.support.objects import App

# The sandbox's version drops these.
UNSUPPORTED_FIELDS = {
    "Container.restart_policy_rules",
    "RestartRule.action",
    "Volume.image",
    "VolumeMount.bind_mount_options",
    "PodStatus.extended_resource_claim_status",
    "PodSpec.workload_ref",
    "PodSpec.scheduling_group",
    "ImageSource.reference",
    "NodeStatus.declared_features",
    "PodStatus.allocated_resources",
    "PodStatus.resources",
    "ScalingRules.tolerance",
}


@pytest.fixture(scope="module")
def api(sandbox):
    """Yields a client, with the scheduler and controllers stopped so that no object changes between two reads."""
    sandbox.reset()
    sandbox.control_plane.stop_scheduler()
    sandbox.control_plane.processes.stop_process("kube-controller-manager")
    try:
        for item in iter_objects_with_every_field():
            sandbox.api.create_object(item)
        sandbox.api.delete(f"/api/v1/namespaces/{NAMESPACE}/pods/leaving")
        sandbox.kubelet.wait_for_sync()
        sandbox.wait_until_stable(quiet_seconds=0)
        with closing(
            Api(partial(load_credentials, sandbox.control_plane.write_kubeconfig(), None), 1000, 30)
        ) as client:
            yield client
    finally:
        sandbox.reset()
        sandbox.control_plane.restart_controllers()


@pytest.fixture(scope="module")
def json_objects(api):
    return {
        kind: msgspec.convert(api.request_json("GET", kind_info.path)["items"], list[kind])
        for kind, kind_info in BUILT_IN_KINDS.items()
    }


def iter_declared_fields(struct_type):
    for field in list_struct_fields(struct_type):
        yield f"{struct_type.__name__}.{field.name}"
        if is_api_struct(field.value_type):
            yield from iter_declared_fields(field.value_type)


def iter_populated_fields(value):
    if isinstance(value, tuple | list):
        for item in value:
            yield from iter_populated_fields(item)
    elif isinstance(value, ApiStruct):
        for name in value.__struct_fields__:
            if (field_value := getattr(value, name)) != getattr(type(value)(), name):
                yield from (f"{struct_type.__name__}.{name}" for struct_type in type(value).__mro__)
                yield from iter_populated_fields(field_value)


def test_the_objects_set_every_field_that_is_read(json_objects):
    declared = {name for kind in BUILT_IN_KINDS for name in iter_declared_fields(kind)}
    assert declared - set(iter_populated_fields(list(json_objects.values()))) == UNSUPPORTED_FIELDS


def test_every_pod_field_decodes_identically_from_protobuf_and_json(api, json_objects):
    with api.open_request("GET", BUILT_IN_KINDS[pods.Pod].path, accept=reading.PROTOBUF_CONTENT_TYPE) as response:
        assert list(map(get_decoder(pods.Pod), read_items(ListStream(response.stream(100))))) == json_objects[pods.Pod]


@pytest.mark.parametrize("page_size", [1000, 2])
def test_a_live_snapshot_equals_the_json_snapshot_for_any_page_size(api, json_objects, page_size, monkeypatch):
    monkeypatch.setattr(reading, "_PROTOBUF_PAGE_SIZE", page_size)
    expected = Snapshot("", 0)
    for items in json_objects.values():
        for item in items:
            expected.put_object(item)
    live, versions = reading.read_snapshot(api)
    assert live.objects == expected.objects
    assert msgspec.to_builtins(live.pods) == msgspec.to_builtins(expected.pods)
    assert len({id(pod.pod_class) for pod in live.pods.values() if pod.name.startswith("twin")}) == 1
    assert all(versions[kind].listed.isdecimal() for kind in BUILT_IN_KINDS)


def test_a_list_large_enough_for_the_server_to_compress_is_read(api, sandbox):
    padding = {"annotations": {"padding": "x" * 200_000}}
    sandbox.api.create_object(build_manifest("v1", "Node", "large", metadata=padding))
    with api.open_request("GET", BUILT_IN_KINDS[core.Node].path, accept=reading.PROTOBUF_CONTENT_TYPE) as response:
        assert response.headers["Content-Encoding"] == "gzip"
    assert reading.read_snapshot(api)[0].get_object(core.Node, "large")


def test_empty_replica_sets_are_skipped_and_their_failed_pods_keep_their_workload(api, sandbox):
    def create(kind, name, owner, replicas=0, **extra_fields):
        reference = {"apiVersion": "apps/v1", "kind": owner[0], "name": owner[1], "uid": "1", "controller": True}
        app = App(name, [None] * replicas, kind=kind, namespace="aged", labels={TEMPLATE_HASH: "old"})
        app.workload_metadata = {"ownerReferences": [reference]}
        sandbox.api.create_object(app.build_workload() | extra_fields)

    create("ReplicaSet", "web-old", ("Deployment", "web"))
    create("ReplicaSet", "web-emptying", ("Deployment", "web"), status={"replicas": 1})
    create("ReplicaSet", "web-new", ("Deployment", "web"), replicas=1)
    create("ReplicaSet", "canary-old", ("Rollout", "canary"))
    create("Pod", "web-old-x", ("ReplicaSet", "web-old"), status={"phase": "Failed"})
    snapshot, _ = reading.read_snapshot(api)
    retained_names = {
        replica_set.metadata.name
        for replica_set in snapshot.list_objects(ReplicaSet)
        if replica_set.metadata.namespace == "aged"
    }
    assert retained_names == {"web-emptying", "web-new", "canary-old"}
    (failed,) = (pod for pod in snapshot.pods.values() if pod.namespace == "aged")
    assert WorkloadIndex(snapshot, frozenset()).get_workload(failed).display_name == "Deployment/web"
