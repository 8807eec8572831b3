import pytest

from rebalancer.cluster.api.storage import PersistentVolumeClaim
from rebalancer.cluster.well_known import HOSTNAME, SELECTED_NODE, ZONE
from rebalancer.sandbox.objects import build_manifest
from tests.support.objects import Node
from tests.support.scheduler import random_clusters
from tests.support.scheduler.scheduler_fixture import SchedulerFixture, build_pod

NODES = Node("a", zone="z1"), Node("b", zone="z2"), Node("c", zone="z2")


def build_pod_with_claims(*claims, name="new", node_name=""):
    volumes = [{"name": claim, "persistentVolumeClaim": {"claimName": claim}} for claim in claims]
    return build_pod(name, node_name, namespace=random_clusters.CLAIM_NAMESPACE, volumes=volumes)


def build_storage_class(provisioner="kubernetes.io/no-provisioner", mode="WaitForFirstConsumer", **fields):
    return build_manifest(
        random_clusters.STORAGE_API_VERSION,
        "StorageClass",
        "late",
        provisioner=provisioner,
        volumeBindingMode=mode,
        **fields,
    )


def build_unbound_claim(name="data", size="2Gi", **metadata):
    spec = {"accessModes": ["ReadWriteOnce"], "storageClassName": "late", "resources": {"requests": {"storage": size}}}
    return build_manifest(
        "v1", "PersistentVolumeClaim", name, random_clusters.CLAIM_NAMESPACE, metadata=metadata, spec=spec
    )


def build_available_volume(node, size="2Gi", metadata=None, **spec):
    term = {"matchExpressions": [{"key": HOSTNAME, "operator": "In", "values": [node]}]}
    spec = {
        "accessModes": ["ReadWriteOnce"],
        "storageClassName": "late",
        "capacity": {"storage": size},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
        **spec,
    }
    fields = {"metadata": metadata or {}, "spec": spec, "status": {"phase": "Available"}}
    return build_manifest("v1", "PersistentVolume", f"{node}-{size}", **fields)


@pytest.mark.parametrize(
    "mismatched_fields",
    [
        {"size": "1Gi"},
        {"storageClassName": "other"},
        {"volumeMode": "Block"},
        {"accessModes": ["ReadOnlyMany"]},
        {"claimRef": {"namespace": random_clusters.CLAIM_NAMESPACE, "name": "other"}},
        {"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}},
    ],
)
def test_unbound_claim_requires_a_matching_available_volume(mismatched_fields):
    fixture = SchedulerFixture(
        *NODES,
        build_storage_class(),
        build_unbound_claim(),
        build_available_volume("a"),
        build_available_volume("b", **mismatched_fields),
    )
    assert fixture.get_feasible_nodes(build_pod_with_claims("data")) == ["a"]


def test_two_unbound_claims_cannot_share_an_available_volume():
    volumes = build_available_volume("a", "5Gi"), build_available_volume("b", "5Gi"), build_available_volume("b", "2Gi")
    fixture = SchedulerFixture(
        *NODES, build_storage_class(), build_unbound_claim("large", "5Gi"), build_unbound_claim("small"), *volumes
    )
    assert fixture.get_feasible_nodes(build_pod_with_claims("large", "small")) == ["b"]


def test_claim_binds_only_to_its_prebound_volume():
    reserved = build_available_volume("b", claimRef={"namespace": random_clusters.CLAIM_NAMESPACE, "name": "data"})
    assert SchedulerFixture(
        *NODES, build_storage_class(), build_unbound_claim(), build_available_volume("a"), reserved
    ).get_feasible_nodes(build_pod_with_claims("data")) == ["b"]


def test_provisioning_is_restricted_to_allowed_topologies():
    allowed = [{"matchLabelExpressions": [{"key": ZONE, "values": ["z2"]}]}]
    fixture = SchedulerFixture(
        *NODES, build_storage_class(random_clusters.DRIVER, allowedTopologies=allowed), build_unbound_claim()
    )
    assert fixture.get_feasible_nodes(build_pod_with_claims("data")) == ["b", "c"]


def test_provisioning_requires_sufficient_csi_storage_capacity():
    capacities = [
        build_manifest(
            random_clusters.STORAGE_API_VERSION, "CSIStorageCapacity", zone, storageClassName="late", capacity=size
        )
        | {"nodeTopology": {"matchLabels": {ZONE: zone}}}
        for zone, size in (("z1", "2Gi"), ("z2", "1Gi"))
    ]
    assert SchedulerFixture(
        *NODES, build_storage_class(random_clusters.DRIVER), build_unbound_claim(), *capacities
    ).get_feasible_nodes(build_pod_with_claims("data")) == ["a"]


def test_a_claim_that_is_being_provisioned_keeps_its_selected_node():
    fixture = SchedulerFixture(
        *NODES, build_storage_class(random_clusters.DRIVER), build_unbound_claim(annotations={SELECTED_NODE: "c"})
    )
    assert fixture.get_feasible_nodes(build_pod_with_claims("data")) == ["c"]


def test_an_unbound_immediate_claim_fails_every_node():
    assert (
        SchedulerFixture(
            *NODES, build_storage_class(random_clusters.DRIVER, "Immediate"), build_unbound_claim()
        ).get_feasible_nodes(build_pod_with_claims("data"))
        == []
    )


def test_missing_claim_or_volume_fails_every_node_unless_the_snapshot_omits_the_kind():
    assert SchedulerFixture(*NODES).get_feasible_nodes(build_pod_with_claims("data")) == []
    assert (
        SchedulerFixture(*NODES, random_clusters.build_claim("data", volume_name="gone")).get_feasible_nodes(
            build_pod_with_claims("data")
        )
        == []
    )
    assert SchedulerFixture(*NODES, missing_kinds=[PersistentVolumeClaim]).get_feasible_nodes(
        build_pod_with_claims("data")
    ) == ["a", "b", "c"]


def build_fixture_at_attachment_limit(*pods, minor_version=34):
    limit = {"drivers": [{"name": random_clusters.DRIVER, "allocatable": {"count": 1}}]}
    attachment = {"attacher": random_clusters.DRIVER, "nodeName": "a", "source": {"persistentVolumeName": "held"}}
    objects = [
        build_manifest(random_clusters.STORAGE_API_VERSION, "CSINode", "a", spec=limit),
        build_manifest(random_clusters.STORAGE_API_VERSION, "VolumeAttachment", "held", spec=attachment),
    ]
    return SchedulerFixture(
        Node("a"),
        *random_clusters.build_csi_volume("held"),
        *random_clusters.build_csi_volume("data"),
        *objects,
        *pods,
        minor_version=minor_version,
    )


@pytest.mark.parametrize(("minor_version", "expected_nodes"), [(31, ["a"]), (32, [])])
def test_attachments_count_against_the_limit_from_1_32(minor_version, expected_nodes):
    assert (
        build_fixture_at_attachment_limit(minor_version=minor_version).get_feasible_nodes(build_pod_with_claims("data"))
        == expected_nodes
    )


def test_an_attached_volume_counts_as_new_unless_a_pod_on_the_node_uses_it():
    assert build_fixture_at_attachment_limit().get_feasible_nodes(build_pod_with_claims("held")) == []
    assert build_fixture_at_attachment_limit(
        build_pod_with_claims("held", name="old", node_name="a")
    ).get_feasible_nodes(build_pod_with_claims("held")) == ["a"]
