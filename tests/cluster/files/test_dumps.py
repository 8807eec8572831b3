"""The output of kubectl with metrics, with numbers that another tool rewrote, or with only a part of the cluster."""

import json

import pytest

from rebalancer.cluster.files.coverage import PARTIAL_FILE_NOTE
from rebalancer.cluster.files.snapshot_file import read_snapshot_file
from rebalancer.cluster.quantities import MIB
from rebalancer.errors import InputError
from rebalancer.sandbox.objects import build_manifest
from tests.cluster.fixtures import build_imbalanced_cluster, build_kubectl_list

SAMPLE_TIME, STALE_TIME = "2024-03-01T12:00:00Z", "2024-03-01T11:00:00Z"


def build_node_metrics(name, cpu="100m", timestamp=SAMPLE_TIME, version="v1beta1"):
    usage = {"cpu": cpu, "memory": "1024Mi"}
    return build_manifest(f"metrics.k8s.io/{version}", "NodeMetrics", name, timestamp=timestamp, usage=usage)


def build_pod_metrics(name, namespace="default"):
    containers = [{"usage": {"cpu": "450000000n", "memory": "1024Ki"}}] * 2
    return build_manifest(
        "metrics.k8s.io/v1beta1", "PodMetrics", name, namespace, timestamp=SAMPLE_TIME, containers=containers
    )


def build_namespaces(*names):
    return [build_manifest("v1", "Namespace", name) for name in names]


@pytest.fixture
def write_dump(tmp_path):
    def write_items(items):
        (tmp_path / "dump.json").write_text(json.dumps(build_kubectl_list(items)))
        return tmp_path / "dump.json"

    return write_items


@pytest.mark.parametrize(
    ("text", "expected_priority"), [("1e+09", 10**9), ("-5.0", -5), ("1.5", None), ("1e+99", None)]
)
def test_float_is_read_as_an_integer_only_if_it_is_one(write_dump, text, expected_priority):
    items = build_imbalanced_cluster()
    items[5]["spec"]["priority"] = 123456789
    path = write_dump(items)
    path.write_text(path.read_text().replace("123456789", text))
    if expected_priority is None:
        with pytest.raises(InputError, match=r"Expected `int`.*spec\.priority"):
            read_snapshot_file(path)
    else:
        assert read_snapshot_file(path).pods["web-0"].pod_class.spec.priority == expected_priority


def test_newest_samples_become_measured_usage_and_stale_ones_are_unknown(write_dump):
    samples = [
        build_node_metrics("n1", "3900m", version="v1"),
        build_node_metrics("n1", "5m", STALE_TIME),
        build_node_metrics("n2"),
        build_node_metrics("n3", timestamp=STALE_TIME),
        build_pod_metrics("web-0"),
    ]
    snapshot = read_snapshot_file(write_dump([*samples, *build_imbalanced_cluster()]))
    usage = snapshot.get_resource_usage()
    assert {name: amounts["cpu"] for name, amounts in usage.nodes.items()} == {"n1": 3900, "n2": 100}
    assert usage.pods == {"default/web-0": {"cpu": 900, "memory": 2 * MIB}}
    assert SAMPLE_TIME in snapshot.notes[-1]


def test_measured_policy_plans_from_the_metrics_in_a_dump(write_dump, run_cli, tmp_path):
    (tmp_path / "policy").write_text("strategies: {LowNodeUtilization: {usage: measured, targetThresholds: {cpu: 90}}}")
    samples = [build_node_metrics("n1", "3900m"), build_node_metrics("n2"), build_node_metrics("n3")]
    samples += [build_pod_metrics(f"web-{index}") for index in range(4)]
    path = write_dump([*build_imbalanced_cluster(), *samples])
    report = run_cli("--snapshot", path, "--policy", tmp_path / "policy", "-o", "json").json
    assert ([move["from"] for move in report["moves"]], report["unjudged"]) == (["n1"], [])


@pytest.mark.parametrize(("cpu", "expected_message"), [("lots", "not a quantity"), ("-1", "n1 is negative")])
def test_invalid_sample_is_rejected(write_dump, cpu, expected_message):
    with pytest.raises(InputError, match=expected_message):
        read_snapshot_file(write_dump([*build_imbalanced_cluster(), build_node_metrics("n1", cpu)]))


def test_dump_without_nodes_can_be_converted_but_not_balanced(write_dump, run_cli, tmp_path):
    path, converted_path = write_dump(build_imbalanced_cluster()[3:]), tmp_path / "converted.json"
    assert run_cli("snapshot", "--snapshot", path, converted_path).code == 0
    for result in (run_cli("--snapshot", path), run_cli("--snapshot", converted_path)):
        assert (result.code, "has no Nodes" in result.stderr) == (2, True)


@pytest.mark.parametrize(
    ("other_items", "is_partial"),
    [
        (build_namespaces("default", "kube-system", "kube-public", "kube-node-lease", "unused"), False),
        (build_namespaces("default", "shop", "billing"), True),
        ([build_node_metrics("n1"), build_pod_metrics("a", "shop"), build_pod_metrics("a", "billing")], True),
    ],
)
def test_dump_that_lacks_most_namespaces_has_no_removable_node(write_dump, run_cli, tmp_path, other_items, is_partial):
    path, converted_path = write_dump([*build_imbalanced_cluster(), *other_items]), tmp_path / "converted.json"
    run_cli("snapshot", "--snapshot", path, converted_path)
    for snapshot_path in (path, converted_path):
        report = run_cli("--snapshot", snapshot_path, "--policy", "bin-packing", "-o", "json").json
        assert (len(report["empty"]), PARTIAL_FILE_NOTE in report["notes"]) == (0 if is_partial else 2, is_partial)
