"""The usage of live pods and nodes, from the percentiles of present and past pods."""

import pytest
from msgspec.structs import replace

from rebalancer.cluster.usage_history import build_history_usage, get_name_pattern
from tests.support.objects import App
from tests.support.planner.clusters import NOW, Cluster, build_nodes

DAY = 86400
LIVE_POD, SIBLING = "web-7d9f8c6b54-x2x2x", "web-7d9f8c6b54-k4k4k"
DELETED_POD = "web-5c4b7d9f88-q7q7q"


def build_usage(cpu_by_name, age_seconds=2 * DAY, **pod_changes):
    """Returns the usage of a cluster in which `LIVE_POD`, of `age_seconds`, is on n1 and `SIBLING` is on n2."""
    snapshot = Cluster(build_nodes(3), [App("web", ["n1", "n2"], 50, 0)]).build_snapshot()
    pod, sibling = snapshot.pods.values()
    snapshot.pods[pod.uid] = replace(pod, name=LIVE_POD, created_at=NOW - age_seconds, **pod_changes)
    snapshot.pods[sibling.uid] = replace(sibling, name=SIBLING, created_at=NOW - 2 * DAY)
    percentiles = {f"default/{name}": {"cpu": cpu, "memory": 0} for name, cpu in cpu_by_name.items()}
    return build_history_usage(snapshot, percentiles, DAY)


def get_node_cpu(usage):
    return {node: amounts["cpu"] for node, amounts in usage.nodes.items()}


@pytest.mark.parametrize(
    ("cpu_by_name", "age_seconds", "expected"),
    [
        ({LIVE_POD: 100, DELETED_POD: 900}, 2 * DAY, 100),
        ({LIVE_POD: 100, DELETED_POD: 900}, 3600, 900),
        ({LIVE_POD: 950, DELETED_POD: 900}, 3600, 950),
        ({LIVE_POD: 950, DELETED_POD: 900}, 300, 900),
        ({LIVE_POD: 100, SIBLING: 900}, 3600, 100),
        ({DELETED_POD: 900}, 60, 900),
        ({SIBLING: 700}, 60, 700),
    ],
)
def test_a_pod_takes_its_workloads_usage_only_while_its_own_is_incomplete(cpu_by_name, age_seconds, expected):
    usage = build_usage(cpu_by_name, age_seconds)
    assert usage.pods[f"default/{LIVE_POD}"]["cpu"] == get_node_cpu(usage)["n1"] == expected


def test_a_pod_without_any_history_is_unknown_and_its_node_counts_its_requests():
    usage = build_usage({"api-7d9f8c6b54-x2x2x": 900}, age_seconds=60)
    assert (usage.pods, get_node_cpu(usage)["n1"]) == ({}, 50)


def test_a_node_that_is_not_scraped_is_unknown_and_an_empty_node_is_idle():
    assert get_node_cpu(build_usage({LIVE_POD: 100})) == {"n1": 100, "n3": 0}


def test_a_terminating_pod_is_not_counted():
    assert get_node_cpu(build_usage({LIVE_POD: 100, SIBLING: 200}, deleted_at=NOW)) == {"n1": 0, "n2": 200, "n3": 0}


def test_name_patterns_are_equal_only_within_a_workload():
    long_prefix = "a" * 58
    workloads = [
        [f"shop/{LIVE_POD}", f"shop/{DELETED_POD}"],
        [f"other/{LIVE_POD}"],
        ["shop/web-agent-x2x2x", "shop/web-agent-q7q7q"],
        ["shop/web-0", "shop/web-12"],
        ["shop/web-db-0"],
        ["shop/backup-29123400-x2x2x", "shop/backup-29123460-q7q7q"],
        [f"shop/{long_prefix}x2x2x", f"shop/{long_prefix}q7q7q"],
    ]
    patterns = [{get_name_pattern(key) for key in keys} for keys in workloads]
    assert all(len(workload_patterns) == 1 for workload_patterns in patterns)
    assert len(set.union(*patterns)) == len(workloads)
