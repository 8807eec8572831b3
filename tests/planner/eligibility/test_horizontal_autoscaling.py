"""Predicting a HorizontalPodAutoscaler's response to a surge, and reading one from a file."""

import json
import math
import random

import msgspec
import pytest

from rebalancer.cluster.api.horizontal_autoscaling import HorizontalPodAutoscaler
from rebalancer.cluster.files.snapshot_file import read_snapshot_file, write_snapshot
from rebalancer.errors import InputError
from rebalancer.kube.object_changes import affects_scores, invalidates_plan
from rebalancer.moves.record import PassRecord
from rebalancer.planner.eligibility.horizontal_autoscaling import HorizontalAutoscalers
from rebalancer.sandbox.objects import build_manifest
from rebalancer.strategies.framework.cluster_state import ClusterState
from tests.support.autoscalers import METRICS, TARGET, build_autoscaler
from tests.support.objects import App
from tests.support.planner.clusters import BUILT_IN, Cluster, build_nodes, format_time_ago, merge_patch


def build_cluster(autoscaler, replica_count=2, memory_usage=None, **fields):
    app = App("web", ["n1"] * replica_count, 10, 100, usage=(1, memory_usage or 0))
    return Cluster(build_nodes(1), [app], [autoscaler], measured=memory_usage is not None, **fields)


def predict_from_snapshot(snapshot, extra_pod_count=1):
    autoscalers = HorizontalAutoscalers(ClusterState(snapshot, BUILT_IN, PassRecord()))
    return autoscalers.predict_scale_up(snapshot.pods["web-0"], extra_pod_count)


def predict_scale_up(*arguments, **fields):
    return predict_from_snapshot(build_cluster(*arguments, **fields).build_snapshot())


def read_cluster_file(directory, cluster):
    path = directory / "objects.json"
    path.write_text(json.dumps(cluster.build_manifests()))
    return read_snapshot_file(path)


def test_the_reason_names_the_autoscaler_the_metric_and_the_replica_counts():
    assert predict_scale_up(build_autoscaler("memory", 85)) == (
        "the HorizontalPodAutoscaler default/scaler would count the extra pod and could scale from 2 to 3 replicas, "
        "with memory usage at 85% of its target"
    )


@pytest.mark.parametrize(
    ("metric", "percent", "replica_count", "expected"),
    [
        *((metric, 70, 2, not metric.endswith(("average", "cpu"))) for metric in METRICS),
        *((metric, 66, 2, False) for metric in METRICS),
        ("memory", 50, 1, False),
        ("memory", 51, 1, True),
        # Within the tolerance, until the new pod's first, lower sample moves the average outside it.
        ("memory", 95, 1, True),
        ("external-value", 95, 1, False),
        ("memory", 100, 9, False),
        ("memory", 115, 20, True),
        ("cpu", 105, 2, True),
        ("external-average", 105, 2, False),
    ],
)
def test_each_metric_type_is_predicted(metric, percent, replica_count, expected):
    assert bool(predict_scale_up(build_autoscaler(metric, percent), replica_count)) == expected


@pytest.mark.parametrize(
    "spec",
    [
        {"maxReplicas": 2},
        {"behavior": {"scaleUp": {"selectPolicy": "Disabled"}}},
        {"behavior": {"scaleDown": {"tolerance": "400m"}}},
        {"scaleTargetRef": TARGET | {"name": "other"}},
        {"scaleTargetRef": TARGET | {"kind": "StatefulSet"}},
    ],
)
def test_a_spec_can_prevent_a_scale_up(spec):
    assert predict_scale_up(build_autoscaler("memory", 85, **spec)) is None


def test_a_narrow_tolerance_and_concurrent_surges_each_cause_a_scale_up():
    assert predict_scale_up(build_autoscaler("memory", 105, behavior={"scaleUp": {"tolerance": 0.01}}), 20)
    snapshot = build_cluster(build_autoscaler("memory", 60)).build_snapshot()
    assert [bool(predict_from_snapshot(snapshot, count)) for count in (1, 2)] == [False, True]


@pytest.mark.parametrize(("metric", "expected"), [("external-value", True), ("memory", False)])
def test_only_a_value_target_counts_a_ready_terminating_pod(metric, expected):
    edits = {"web-2": {"metadata": {"deletionTimestamp": format_time_ago(1)}}, "web": {"spec": {"replicas": 2}}}
    assert bool(predict_scale_up(build_autoscaler(metric, 60), 3, edits=edits)) == expected


def test_without_a_current_value_measured_usage_decides():
    assert "at 85% of its target" in predict_scale_up(build_autoscaler(), memory_usage=85)
    assert predict_scale_up(build_autoscaler(), memory_usage=40) is None
    assert "reports no value for memory usage" in predict_scale_up(build_autoscaler())
    failed_status = {"currentMetrics": None, "conditions": [{"type": "ScalingActive", "status": "False"}]}
    assert predict_scale_up(build_autoscaler() | {"status": failed_status}) is None


@pytest.mark.parametrize(("owned_name", "kind"), [("web-set", "Rollout"), ("web", "Collector")])
def test_the_target_can_be_a_rollout_or_the_owner_of_the_deployment(owned_name, kind):
    owner = {"apiVersion": "argoproj.io/v1alpha1", "kind": kind, "name": "parent"}
    edits = {owned_name: {"metadata": {"ownerReferences": [owner | {"controller": True}]}}}
    assert predict_scale_up(build_autoscaler("memory", 85, scaleTargetRef=owner), edits=edits)


def test_no_memory_sample_of_a_new_pod_causes_an_unpredicted_scale_up():
    generator, safe_count = random.Random(1), 0
    for _ in range(150):
        replica_count, percent = generator.randint(1, 12), generator.randint(30, 120)
        if predict_scale_up(build_autoscaler("memory", percent), replica_count) is None:
            safe_count += 1
            for new_pod_percent in range(percent + 1):
                utilization = (percent * replica_count + new_pod_percent) // (replica_count + 1)
                assert 90 <= utilization <= 110 or math.ceil(utilization * (replica_count + 1) / 100) <= replica_count
    assert 50 < safe_count < 140


def test_a_status_update_is_used_without_rebuilding_the_planner():
    snapshot = build_cluster(build_autoscaler("memory", 40)).build_snapshot()
    autoscalers, pod = HorizontalAutoscalers(ClusterState(snapshot, BUILT_IN, PassRecord())), snapshot.pods["web-0"]
    assert (autoscalers.is_autoscaled(pod), autoscalers.predict_scale_up(pod)) == (True, None)
    (before,) = snapshot.list_objects(HorizontalPodAutoscaler)
    snapshot.put_object(after := msgspec.convert(build_autoscaler("memory", 85), HorizontalPodAutoscaler))
    assert autoscalers.predict_scale_up(pod)
    assert not (invalidates_plan(before, after) or affects_scores(HorizontalPodAutoscaler, before, after))
    retargeted = msgspec.convert(build_autoscaler(scaleTargetRef={"name": "other"}), HorizontalPodAutoscaler)
    assert all(affects_scores(HorizontalPodAutoscaler, before, changed) for changed in (retargeted, None))


LEGACY_MEMORY = {
    "metrics": [{"type": "Resource", "resource": {"name": "memory", "targetAverageValue": "100Mi"}}],
    "current-metrics": [{"type": "Resource", "resource": {"name": "memory", "currentAverageValue": "85Mi"}}],
}
LEGACY_OBJECT = {
    "metrics": [{"type": "Object", "object": {"metricName": "queue", "target": TARGET, "targetValue": "10"}}],
    "current-metrics": [{"type": "Object", "object": {"metricName": "queue", "currentValue": "8"}}, {"type": ""}],
}
LEGACY_DISABLED = {"behavior": {"ScaleUp": {"SelectPolicy": "Disabled", "Tolerance": None}, "ScaleDown": None}}


@pytest.mark.parametrize(
    ("cpu_percent", "annotations", "expected"),
    [
        (45, {}, "cpu usage at 90%"),
        (5, {"metrics": "malformed"}, None),
        (5, LEGACY_MEMORY, "memory usage at 85%"),
        (5, LEGACY_OBJECT, "the metric queue at 80%"),
        (5, LEGACY_MEMORY | LEGACY_DISABLED, None),
        (None, {"conditions": [{"type": "ScalingActive", "status": "False"}]}, None),
    ],
)
def test_an_autoscaling_v1_object_is_converted_and_survives_a_snapshot(tmp_path, cpu_percent, annotations, expected):
    encoded = {f"autoscaling.alpha.kubernetes.io/{name}": json.dumps(value) for name, value in annotations.items()}
    fields = {
        "metadata": {"annotations": encoded},
        "spec": {"scaleTargetRef": TARGET, "maxReplicas": 5, "targetCPUUtilizationPercentage": 50},
        "status": {"currentCPUUtilizationPercentage": cpu_percent},
    }
    autoscaler = build_manifest("autoscaling/v1", "HorizontalPodAutoscaler", "scaler", "default", **fields)
    with (path := tmp_path / "snapshot.json").open("wb") as file:
        write_snapshot(read_cluster_file(tmp_path, build_cluster(autoscaler)), file)
    reason = predict_from_snapshot(read_snapshot_file(path))
    assert expected in reason if expected else reason is None


def test_a_malformed_quantity_in_a_file_names_its_object(tmp_path):
    autoscaler = merge_patch(build_autoscaler(), {"spec": {"behavior": {"scaleUp": {"tolerance": "5%"}}}})
    with pytest.raises(InputError, match=r"\(scaler\): '5%' is not a quantity"):
        read_cluster_file(tmp_path, build_cluster(autoscaler))
