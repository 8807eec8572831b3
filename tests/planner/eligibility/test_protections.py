"""The protections, and each way to override them. The pods are on a node whose taint they don't tolerate."""

import re

import pytest

from rebalancer.cluster import well_known
from rebalancer.errors import InputError
from rebalancer.sandbox.objects import build_manifest
from tests.support.objects import App, Node
from tests.support.planner.clusters import Cluster, build_policy, format_time_ago
from tests.support.planner.eligibility import MOVED, NODES, OPT_IN, build_volume_fields, get_outcome


def build_claim_fields(mode, storage_class="fast"):
    spec = {"accessModes": [mode], "storageClassName": storage_class}
    metadata = {"annotations": {well_known.BIND_COMPLETED: "yes"}}
    return {
        "objects": [
            build_manifest("v1", "PersistentVolume", "disk", spec=spec),
            build_manifest(
                "v1", "PersistentVolumeClaim", "data", "default", metadata=metadata, spec=spec | {"volumeName": "disk"}
            ),
        ],
        **build_volume_fields(persistentVolumeClaim={"claimName": "data"}),
    }


def add_opt_in(fields):
    return fields | {"annotations": fields.get("annotations", {}) | OPT_IN}


def build_allow_rule(name):
    return {"allow": [name]}


@pytest.mark.parametrize(
    ("fields", "reason", "override_rules"),
    [
        ({"pod_spec": {"priority": 2_000_000_000}}, "system-critical", build_allow_rule("systemCritical")),
        ({"kind": "Job"}, "owner-kind", {"ownerKinds": ["Job"]}),
        ({"kind": "StatefulSet"}, "stateful-set", build_allow_rule("statefulSetWithoutBudget")),
        (build_volume_fields(hostPath={"path": "/data"}), "local-storage", build_allow_rule("localStorage")),
        (build_volume_fields(emptyDir={}), "local-storage", build_allow_rule("localStorage")),
        (build_volume_fields(ephemeral={}), "local-storage", build_allow_rule("localStorage")),
        ({"annotations": {well_known.PREFER_NO_EVICTION: ""}}, "annotation", build_allow_rule("preferNoEviction")),
        ({"age_seconds": 299}, "young", {"minAge": "4m"}),
    ],
)
def test_a_default_hold_is_overridden_by_the_policy_or_the_evict_annotation(fields, reason, override_rules):
    assert get_outcome(**fields) == reason
    assert get_outcome(override_rules, **fields) == MOVED
    assert get_outcome(**add_opt_in(fields)) == MOVED


@pytest.mark.parametrize(
    ("fields", "reason", "override_rules"),
    [
        ({"pod_spec": {"schedulerName": "volcano"}}, "unknown-scheduler", build_allow_rule("unknownScheduler")),
        ({"pod_spec": {"resourceClaims": [{"name": "gpu"}]}}, "device-claim", build_allow_rule("deviceClaims")),
        ({"pod_spec": {"schedulingGroup": {"podGroupName": "train"}}}, "gang", build_allow_rule("gangs")),
        ({"pod_spec": {"workloadRef": {"name": "train", "podGroup": "a"}}}, "gang", build_allow_rule("gangs")),
        ({"labels": {"scheduling.x-k8s.io/pod-group": "train"}}, "gang", build_allow_rule("gangs")),
        ({"annotations": {"gang.scheduling.koordinator.sh/name": "train"}}, "gang", build_allow_rule("gangs")),
    ],
)
def test_an_unpredictability_hold_is_overridden_only_by_the_policy(fields, reason, override_rules):
    assert get_outcome(**fields) == get_outcome(**add_opt_in(fields)) == reason
    assert get_outcome(override_rules, **fields) == MOVED


def test_a_scheduler_that_the_policy_names_is_predictable():
    assert get_outcome(pod_spec={"schedulerName": "twin"}, sections={"scheduler": {"names": ["twin"]}}) == MOVED


def test_a_volume_that_cannot_be_read_holds_its_pod_until_the_policy_allows_it():
    cluster = Cluster(
        NODES, [App("web", ["n1", "n2"], **build_volume_fields(persistentVolumeClaim={"claimName": "data"}))]
    )
    snapshot = cluster.build_snapshot()
    snapshot.missing_kinds = {kind for kind in snapshot.objects if kind.__name__.startswith("PersistentVolume")}
    taints = "RemovePodsViolatingNodeTaints"
    assert cluster.plan_pass(build_policy(taints), snapshot).held == {"web-0": "unreadable-volume"}
    assert cluster.plan_pass(build_policy(taints, pods=build_allow_rule("unreadableVolumes")), snapshot).moved == [
        "web-0"
    ]


@pytest.mark.parametrize(
    "annotations",
    [{well_known.SAFE_TO_EVICT: "false"}, *({well_known.DO_NOT_DISRUPT: value} for value in ("true", "2h"))],
)
def test_an_autoscalers_annotation_holds_a_pod_that_has_not_opted_in(annotations):
    assert get_outcome(annotations=annotations) == "annotation"
    assert get_outcome(annotations=annotations | OPT_IN) == MOVED


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"annotations": {well_known.EVICT: "False"}}, "annotation"),
        ({"annotations": OPT_IN | {well_known.MIRROR: "1"}}, "pinned"),
        ({"annotations": OPT_IN, "edits": {"web-0": {"metadata": {"ownerReferences": []}}}}, "ownerless"),
        ({"annotations": OPT_IN, "budgets": [{"maxUnavailable": 1}] * 2}, "two-budgets"),
        ({"annotations": OPT_IN, **build_claim_fields("ReadWriteOnce")}, "shared-claim"),
        ({"edits": {"web-set": {"metadata": {"deletionTimestamp": format_time_ago(1)}}}}, "ownerless"),
        ({"edits": {"web-0": {"metadata": {"deletionTimestamp": format_time_ago(1)}}}}, None),
        ({"labels": dict([well_known.REBALANCER_LABEL])}, "excluded"),
        ({"pod_spec": {"nodeName": "n1"}}, "pinned"),
    ],
)
def test_unconditional_holds_cannot_be_overridden(fields, reason):
    assert get_outcome(**fields) == reason


@pytest.mark.parametrize(
    "fields",
    [
        {"kind": "ReplicaSet"},
        {"kind": "ReplicationController"},
        {"kind": "StatefulSet", "budgets": [{"maxUnavailable": 1}]},
        {"annotations": {well_known.DO_NOT_DISRUPT: "30m"}},
        {"annotations": {well_known.SAFE_LOCAL_VOLUMES: "logs, data"}, **build_volume_fields(emptyDir={})},
        build_volume_fields("ramdisk", emptyDir={"medium": "Memory"}),
        *(build_volume_fields(name, emptyDir={}) for name in ("istio-envoy", "linkerd-identity", "workload-socket")),
        build_claim_fields("ReadWriteMany"),
    ],
)
def test_pods_without_a_risk_of_data_loss_move(fields):
    assert get_outcome(**fields) == MOVED


def test_a_daemon_sets_pod_is_replaced_only_if_the_policy_allows():
    cluster = Cluster([Node("n2"), Node("n3")], [App("agent", ["n2", "n3"], kind="DaemonSet")])
    strategies = {"PodLifeTime": {"maxPodLifeTimeSeconds": 60}}
    assert cluster.plan_pass(build_policy(strategies)).held == {"agent-0": "daemon-set", "agent-1": "daemon-set"}
    assert cluster.plan_pass(build_policy(strategies, pods=build_allow_rule("daemonSet"))).moved == [
        "agent-0",
        "agent-1",
    ]


@pytest.mark.parametrize(
    ("blocking_rules", "allowing_rules", "reason"),
    [
        ({"namespaces": {"exclude": ["default"]}}, {"namespaces": {"include": ["default"]}}, "excluded"),
        ({"labelSelector": "app=api"}, {"labelSelector": "app=web"}, "excluded"),
        ({"namespaceSelector": "env"}, {"namespaceSelector": "!env"}, "excluded"),
        ({"destinations": "tier=batch"}, {"destinations": "tier=general"}, "no-better-node"),
        ({"priorityBelow": 0}, {"priorityBelow": 1}, "priority"),
        ({"priorityBelow": "zero"}, {"priorityBelow": "high"}, "priority"),
        ({"minReplicas": 3}, {"minReplicas": 2}, "excluded"),
        ({"protect": ["withoutBudget"]}, {"protect": []}, "excluded"),
        ({"protect": ["withClaims"]}, {"protect": ["withClaims"], "protectedStorageClasses": ["slow"]}, "excluded"),
    ],
)
def test_the_policy_adds_holds(blocking_rules, allowing_rules, reason):
    fields = build_claim_fields("ReadWriteMany")
    fields["objects"] += [
        build_manifest("scheduling.k8s.io/v1", "PriorityClass", name, value=value)
        for name, value in (("zero", 0), ("high", 9))
    ]
    assert get_outcome(blocking_rules, **fields) == reason
    assert get_outcome(allowing_rules, **fields) == MOVED


def test_the_evict_annotation_does_not_override_namespace_filters():
    assert get_outcome({"namespaces": {"exclude": ["default"]}}, annotations=OPT_IN) == "excluded"
    assert get_outcome(constraints={"namespace": "other"}, annotations=OPT_IN) == "excluded"


def test_the_error_names_a_missing_priority_class():
    with pytest.raises(InputError, match="gold"):
        get_outcome({"priorityBelow": "gold"})


@pytest.mark.parametrize("name", well_known.BUILT_IN_PRIORITIES)
def test_a_built_in_priority_class_needs_no_object(name):
    assert get_outcome({"priorityBelow": name}) == MOVED
    critical = {"priority": well_known.BUILT_IN_PRIORITIES[name]}
    assert get_outcome({"priorityBelow": name, **build_allow_rule("systemCritical")}, pod_spec=critical) == "priority"


def test_a_detached_pod_is_held_even_with_the_evict_annotation():
    owner = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web", "uid": "web", "controller": True}
    for extra_annotations in ({}, OPT_IN):
        detached = {"annotations": {well_known.DETACHED: "web-set"} | extra_annotations, "ownerReferences": [owner]}
        assert get_outcome(edits={"web-0": {"metadata": detached}}) == "changed"


def test_an_extended_resource_backed_by_a_resource_claim_is_held_as_a_device_claim():
    status = {"extendedResourceClaimStatus": {"resourceClaimName": "web-0-gpu"}}
    assert get_outcome(edits={"web-0": {"status": status}}) == "device-claim"


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"budgets": [{"maxUnavailable": 1}] * 2}, r"several PodDisruptionBudgets select it \(web\S*, web\S*\)"),
        (build_claim_fields("ReadWriteOnce"), "ReadWriteOnce PersistentVolumeClaim data,"),
        (build_volume_fields(persistentVolumeClaim={"claimName": "lost"}), "PersistentVolumeClaim lost or its"),
    ],
)
def test_hold_names_the_blocking_objects(fields, expected):
    app_fields = dict(fields)
    objects = list(app_fields.pop("objects", ()))
    cluster = Cluster(NODES, [App("web", ["n1", "n2"], 100, **app_fields)], objects)
    plan = cluster.plan_pass(build_policy("RemovePodsViolatingNodeTaints"))
    assert re.search(expected, plan.details["web-0"])
