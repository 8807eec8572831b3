"""Pods that must not surge, and the annotation that selects a method. Every pod on n1 is a candidate."""

import io
import json
from dataclasses import replace

import pytest

from rebalancer.cluster.files.snapshot_file import read_snapshot_file, write_snapshot
from rebalancer.cluster.history import History
from rebalancer.cluster.well_known import BIND_COMPLETED, EVICT, METHOD, ROLLOUT_HASH
from rebalancer.moves.move import Method
from rebalancer.planner.pass_constraints import PassConstraints
from rebalancer.planner.planner import Planner
from rebalancer.policy.schema import Policy
from rebalancer.sandbox.objects import build_manifest
from tests.support.planner.clusters import NOW, UNREADY, Cluster, build_policy
from tests.support.planner.workloads import NODES, RECREATE, TAINTS, build_web_app

POLICY = build_policy(TAINTS, limits={"total": "unlimited"})
DRAIN = {"drain": frozenset(["n1"])}
SURGE_REQUEST, EVICT_REQUEST = {METHOD: "surge"}, {METHOD: "evict"}
MULTUS = "k8s.v1.cni.cncf.io/networks"
CLAIM = {"persistentVolumeClaim": {"claimName": "data"}}
NFS = {"nfs": {"server": "files.invalid", "path": "/"}}


def build_cluster(replica_count=1, objects=(), edits=None, **fields):
    return Cluster(NODES, [build_web_app(replica_count, **fields)], list(objects), edits or {})


def get_decision(cluster, config=POLICY, snapshot=None, **constraints):
    """Returns the method of web-0's move, or the code of its hold, and the hold's detail."""
    plan = cluster.plan_pass(config, snapshot, **constraints)
    methods = {move.pod: move.method for move in plan.result.moves}
    return methods.get("web-0") or plan.held["web-0"], plan.details.get("web-0", "")


def plan_moves(cluster, **constraints):
    return list(
        Planner(cluster.build_snapshot(), Policy.model_validate(POLICY), PassConstraints(**constraints)).plan_moves()
    )


def build_shared_volume_cluster(source, replica_count=1, access_mode="ReadWriteMany", mount=None, **fields):
    bound = {"status": {"phase": "Bound"}}
    spec = {"accessModes": [access_mode], "volumeName": "data"}
    metadata = {"annotations": {BIND_COMPLETED: "yes"}}
    objects = [
        build_manifest("v1", "PersistentVolumeClaim", "data", "default", metadata=metadata, spec=spec, **bound),
        build_manifest("v1", "PersistentVolume", "data", spec={"accessModes": [access_mode]}, **bound),
    ]
    container = {"volumeMounts": [{"name": "files", "mountPath": "/srv", **(mount or {})}]}
    pod_spec = {"volumes": [{"name": "files", **source}]}
    return build_cluster(replica_count, objects, container=container, pod_spec=pod_spec, **fields)


@pytest.mark.parametrize("source", [CLAIM, NFS])
def test_a_sole_replica_that_writes_to_a_shared_volume_is_held(source):
    code, detail = get_decision(build_shared_volume_cluster(source))
    assert (code, "shared volume files" in detail, f"{METHOD}: surge" in detail) == ("last-replica", True, True)


@pytest.mark.parametrize(
    ("source", "options"),
    [
        (CLAIM, {"replica_count": 2}),
        (CLAIM, {"access_mode": "ReadOnlyMany"}),
        (CLAIM, {"mount": {"readOnly": True}}),
        (CLAIM, {"annotations": SURGE_REQUEST}),
        ({"persistentVolumeClaim": {"claimName": "data", "readOnly": True}}, {}),
        ({"nfs": {"readOnly": True}}, {}),
        ({"gitRepo": {"repository": "site"}}, {}),
    ],
)
def test_a_shared_volume_allows_a_surge_if_a_second_replica_is_safe(source, options):
    assert get_decision(build_shared_volume_cluster(source, **options))[0] == "surge"


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("cni.projectcalico.org/ipAddrs", '["10.9.8.7"]'),
        ("ipam.antrea.io/pod-ips", "10.9.8.7"),
        (MULTUS, '[{"name": "lan", "ips": [ "10.9.8.7/24" ], "cni-args": {"token": "hunter2"}}]'),
        (MULTUS, '[{"name": "lan", "mac": "02:00:00:00:00:01"}]'),
        ("ovn.kubernetes.io/ip_pool", "10.9.8.7,10.9.8.8"),
        ("lan.default.kubernetes.io/ip_address", "10.9.8.7"),
    ],
)
def test_a_fixed_address_prevents_a_surge_and_is_redacted_in_a_snapshot_file(key, value, tmp_path):
    cluster = build_cluster(annotations={key: value, "example.test/password": "hunter2"})
    write_snapshot(cluster.build_snapshot(), output := io.BytesIO())
    assert not any(secret in output.getvalue() for secret in (b"hunter2", b"10.9.8.7", b"02:00:00"))
    (path := tmp_path / "snapshot.json").write_bytes(output.getvalue())
    code, detail = get_decision(cluster, snapshot=read_snapshot_file(path))
    assert (code, key in detail) == ("last-replica", True)
    assert get_decision(build_cluster(annotations={key: value} | SURGE_REQUEST))[0] == "surge"


def test_a_fixed_address_that_a_webhook_added_to_the_pod_prevents_a_surge():
    edits = {"web-0": {"metadata": {"annotations": {"cni.projectcalico.org/ipAddrs": '["10.9.8.7"]'}}}}
    assert get_decision(build_cluster(2, edits=edits))[0] == "evict"


@pytest.mark.parametrize(
    "options",
    [
        {"annotations": {MULTUS: "lan, mac"}},
        {"annotations": {MULTUS: json.dumps([{"name": "mac", "ips": []}])}},
        {"annotations": {"ovn.kubernetes.io/ip_pool": "pool-1"}},
        {"edits": {"web-0": {"metadata": {"annotations": {"ovn.kubernetes.io/ip_address": "10.9.8.7"}}}}},
    ],
)
def test_a_dynamically_assigned_address_allows_a_surge(options):
    assert get_decision(build_cluster(**options))[0] == "surge"


def build_rollout_cluster(replica_count, canary=None, **fields):
    labels, owner = {ROLLOUT_HASH: "set"}, {"apiVersion": "argoproj.io/v1alpha1", "kind": "Rollout", "name": "web"}
    status = {"phase": "Healthy", "currentPodHash": "set", "stableRS": "set", "observedGeneration": "1"}
    spec = {"replicas": replica_count, "strategy": {"canary": canary or {}}}
    rollout = build_manifest(*owner.values(), "default", metadata={"generation": 1}, spec=spec, status=status)
    replica_set = {
        "metadata": {"ownerReferences": [owner | {"controller": True}]},
        "spec": {"selector": {"matchLabels": labels}},
    }
    return build_cluster(replica_count, [rollout], {"web-set": replica_set}, labels=labels, **fields)


@pytest.mark.parametrize(
    ("routing", "expected_with_annotation"),
    [({"nginx": {"stableIngress": "web"}}, "surge"), ({"istio": {"destinationRule": {"name": "web"}}}, "annotation")],
)
def test_a_rollout_with_traffic_routing_is_not_detached(routing, expected_with_annotation):
    canary = {"trafficRouting": routing}
    code, detail = get_decision(build_rollout_cluster(1, canary))
    assert (code, "trafficRouting" in detail) == ("last-replica", True)
    assert get_decision(build_rollout_cluster(2, canary))[0] == "evict"
    assert get_decision(build_rollout_cluster(1, canary, annotations=SURGE_REQUEST))[0] == expected_with_annotation


@pytest.mark.parametrize(
    ("replica_count", "budget", "expected"),
    [
        (4, {"minAvailable": 3}, "surge"),
        (4, {"minAvailable": "50%"}, "surge"),
        (4, {"minAvailable": "51%"}, "evict"),
        (4, {"maxUnavailable": 3}, "evict"),
        (4, {"maxUnavailable": "25%"}, "evict"),
        (4, {"maxUnavailable": "50%"}, "surge"),
        (1, {"maxUnavailable": 1}, "surge"),
        (1, {"minAvailable": "100%"}, "last-replica"),
    ],
)
def test_a_rollout_surges_only_if_its_budget_allows_the_eviction_at_twice_the_replicas(replica_count, budget, expected):
    assert get_decision(build_rollout_cluster(replica_count, budgets=[budget]), **DRAIN)[0] == expected


def test_a_rollout_does_not_surge_under_a_budget_that_it_shares():
    team = {"team": "a"}
    cluster = build_rollout_cluster(2, budgets=[{"maxUnavailable": 2, "selector": {"matchLabels": team}}])
    cluster.apps[0].labels |= team
    cluster.apps.append(replace(build_web_app(1, labels=team), name="api", replica_nodes=["n2"]))
    assert get_decision(cluster)[0] == "evict"


@pytest.mark.parametrize("replica_count", [1, 3])
@pytest.mark.parametrize("zero", [0, "0%"])
def test_a_drain_does_not_surge_past_max_unavailable_zero(replica_count, zero):
    code, detail = get_decision(build_cluster(replica_count, budgets=[{"maxUnavailable": zero}]), **DRAIN)
    assert (code, f"maxUnavailable: {zero}" in detail) == ("budget", True)


@pytest.mark.parametrize("target", ["pod", "workload"])
@pytest.mark.parametrize(
    ("value", "options", "expected"),
    [
        ("evict", {"replica_count": 2}, "evict"),
        ("evict", {}, "last-replica"),
        (" Surge", {"replica_count": 2}, "surge"),
        ("surge", {"replica_count": 2, **RECREATE}, "annotation"),
        ("surge", {"replica_count": 2, "edits": {"web-0": {"status": UNREADY}}}, "evict"),
        ("restart", {"replica_count": 2}, "annotation"),
        ("", {}, "annotation"),
    ],
)
def test_the_method_annotation_chooses_the_method(target, value, options, expected):
    metadata = {"annotations": {METHOD: value}}
    fields = metadata if target == "pod" else {"workload_metadata": metadata}
    assert get_decision(build_cluster(**options, **fields))[0] == expected


def test_the_pods_method_annotation_overrides_its_workloads():
    cluster = build_cluster(2, annotations=EVICT_REQUEST, workload_metadata={"annotations": SURGE_REQUEST})
    assert get_decision(cluster)[0] == "evict"


def test_the_surge_annotation_overrides_a_policy_that_allows_an_outage():
    outage_policy = POLICY | {"moves": {"lastReplica": "evict"}}
    code, detail = get_decision(build_cluster(annotations=SURGE_REQUEST, **RECREATE), outage_policy)
    assert (code, "allows no extra pod" in detail) == ("annotation", True)


def test_an_invalid_method_is_reported_even_with_the_evict_annotation():
    assert '"restart"' in get_decision(build_cluster(annotations={METHOD: "restart", EVICT: "true"}))[1]


PROBE = {"tcpSocket": {"port": 80}}
SIDECAR = {"spec": {"containers": [{"name": "app"}, {"name": "proxy", "readinessProbe": PROBE}]}}
PROBED_EXPORTER = [
    {"name": "app", "image": "app:1", "ports": [{"containerPort": 80}]},
    {"name": "exporter", "image": "exporter:1", "readinessProbe": PROBE},
]


@pytest.mark.parametrize(
    ("service_app", "options", "expected"),
    [
        ("web", {}, True),
        ("web", {"edits": {"web-0": SIDECAR}}, True),
        ("web", {"pod_spec": {"containers": PROBED_EXPORTER}}, True),
        ("web", {"container": {"readinessProbe": PROBE}}, False),
        ("web", {"container": {"startupProbe": PROBE}}, False),
        ("web", {"replica_count": 2}, False),
        ("other", {}, False),
    ],
)
def test_a_last_replica_behind_a_service_is_flagged_if_nothing_probes_the_app(service_app, options, expected):
    service = build_manifest("v1", "Service", "web", "default", spec={"selector": {"app": service_app}})
    moves = plan_moves(build_cluster(objects=[service], **options))
    assert {move.lacks_readiness_probe for move in moves} == {expected}


def build_autoscaled_cluster(replica_count, memory_percent, **fields):
    def build_metrics(field, percent):
        return [{"type": "Resource", "resource": {"name": "memory", field: {"averageUtilization": percent}}}]

    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}
    spec = {"scaleTargetRef": target, "maxReplicas": 20, "metrics": build_metrics("target", 100)}
    status = {"currentMetrics": build_metrics("current", memory_percent)}
    autoscaler = build_manifest("autoscaling/v2", "HorizontalPodAutoscaler", "web", "default", spec=spec, status=status)
    return build_cluster(replica_count, [autoscaler], **fields)


@pytest.mark.parametrize(
    ("replica_count", "memory_percent", "fields", "constraints", "expected"),
    [
        (1, 30, {}, {}, (Method.SURGE, True, False)),
        (3, 85, {}, {}, (Method.EVICT, False, False)),
        (3, 85, {}, DRAIN, (Method.EVICT, False, False)),
        (3, 85, {"budgets": [{"minAvailable": 3}]}, DRAIN, (Method.SURGE, True, True)),
        (1, 85, {}, DRAIN, (Method.SURGE, True, True)),
        (1, 85, {"annotations": SURGE_REQUEST}, {}, (Method.SURGE, True, True)),
    ],
)
def test_a_surge_that_would_trigger_an_autoscaler_is_only_a_fallback(
    replica_count, memory_percent, fields, constraints, expected
):
    moves = plan_moves(build_autoscaled_cluster(replica_count, memory_percent, **fields), **constraints)
    assert [(move.method, move.is_autoscaled, move.evicts_on_ready) for move in moves] == [expected] * replica_count


def test_a_routine_pass_holds_a_last_replica_whose_autoscaler_would_scale_up():
    code, detail = get_decision(build_autoscaled_cluster(1, 85))
    assert (code, "HorizontalPodAutoscaler default/web" in detail) == ("last-replica", True)


@pytest.mark.parametrize("constraints", [{}, DRAIN])
@pytest.mark.parametrize(("replica_count", "expected"), [(1, "last-replica"), (2, "evict")])
def test_a_workload_that_was_scaled_up_during_a_surge_does_not_surge_again(replica_count, expected, constraints):
    history = History(autoscaled_at={"default/Deployment/web": NOW - 86400})
    cluster = replace(build_autoscaled_cluster(replica_count, 30), history=history)
    assert get_decision(cluster, **constraints)[0] == expected
    assert get_decision(replace(cluster, objects=[]), **constraints)[0] == "surge"


@pytest.mark.parametrize(("memory_percent", "expected_waves"), [(30, [1, 2, 2, 2]), (70, [1, 2, 3, 4])])
def test_concurrent_surges_wait_if_together_they_would_trigger_a_scale_up(memory_percent, expected_waves):
    cluster = build_autoscaled_cluster(
        4, memory_percent, workload_spec={"strategy": {"rollingUpdate": {"maxSurge": 3}}}
    )
    assert [(move.method, move.wave) for move in plan_moves(cluster)] == [("surge", wave) for wave in expected_waves]
