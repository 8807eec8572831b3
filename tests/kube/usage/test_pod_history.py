"""The queries of `usage: history`, on a real Prometheus with generated series."""

import math
import time
from types import SimpleNamespace

import pytest

from rebalancer.cluster.quantities import MIB
from rebalancer.kube.transport.errors import KubeError
from rebalancer.kube.usage.pod_history import HistoryQuery, read_pod_percentiles
from rebalancer.kube.usage.prometheus import Endpoint, create_query_runner
from tests.support.prometheus import build_container_series, run_prometheus

DAY_MINUTES = 1440
DAY_QUERY = HistoryQuery(95, 86400, {})
QUOTED_CLUSTER = 'east"} or {a="\\'


def build_day_series():
    start_time = time.time() - 86400

    def build_series(pod, usages, first_minute=0, **labels):
        return build_container_series(pod, start_time + 60 * first_minute, usages, **labels)

    constant, low, high = [(100, 200)] * DAY_MINUTES, (100, 200), (900, 1000)
    return [
        *build_series("nightly", [low] * 600 + [high] * 180 + [low] * 660),
        *build_series("spike", [low] * 600 + [high] * 10 + [low] * 830),
        *build_series("sidecar", constant),
        *build_series("sidecar", constant, container="proxy"),
        *build_series("scraped-twice", constant, job="kubelet"),
        *build_series("scraped-twice", constant, job="cadvisor"),
        *build_series("cgroups", constant),
        *build_series("cgroups", constant, container="", id="/kubepods/pod1"),
        *build_series("cgroups", constant, container="POD"),
        *build_series("", constant, container="", namespace="", id="/"),
        # Each restart starts a new series, while the previous one is still reported.
        *(
            series
            for minute in range(0, DAY_MINUTES - 30, 20)
            for series in build_series("restarts", [low] * 30, minute, id=f"/kubepods/{minute}")
        ),
        *build_series("deleted", [high] * 120),
        *build_series("not-a-number", [(100, math.nan)] * DAY_MINUTES),
        *build_series("federated", constant, cluster=QUOTED_CLUSTER),
        *build_series("federated", [high] * DAY_MINUTES, cluster="west"),
    ]


@pytest.fixture(scope="module")
def run_query():
    with run_prometheus(build_day_series()) as url:
        yield create_query_runner(SimpleNamespace(timeout=60), Endpoint(url))


def read_usage(run_query, query=DAY_QUERY, pod_count=1):
    """Returns the millicores and MiB by pod name."""
    percentiles = read_pod_percentiles(run_query, query, pod_count)
    return {key.partition("/")[2]: (usage["cpu"], usage["memory"] / MIB) for key, usage in percentiles.items()}


@pytest.mark.parametrize("pod_count", [1, 150_000, 1_000_000])
def test_each_pod_has_its_own_percentile_with_any_number_of_queries(run_query, pod_count):
    assert read_usage(run_query, pod_count=pod_count) == {
        "nightly": (900, 1000),
        "spike": (100, 200),
        "sidecar": (200, 400),
        "scraped-twice": (100, 200),
        "cgroups": (100, 200),
        "restarts": (100, 200),
        "deleted": (900, 1000),
        "federated": (900, 1000),
    }


def test_the_percentile_and_the_window_apply(run_query):
    assert read_usage(run_query, DAY_QUERY._replace(percentile=100))["spike"] == (900, 1000)
    recent_usage = read_usage(run_query, DAY_QUERY._replace(window_seconds=3600))
    assert recent_usage["nightly"] == (100, 200)
    assert "deleted" not in recent_usage


def test_match_labels_select_one_cluster(run_query):
    query = DAY_QUERY._replace(match_labels={"cluster": QUOTED_CLUSTER})
    assert read_usage(run_query, query) == {"federated": (100, 200)}
    with pytest.raises(KubeError, match=r"no pod has both .* check prometheus\.history\.matchLabels"):
        read_usage(run_query, DAY_QUERY._replace(match_labels={"cluster": "north"}))


def test_30000_pods_are_read_in_queries_of_bounded_size():
    endings, start_time = "bcdfghjklmnpqrstvwxz2456789", time.time() - 480
    expected = {f"app{index}-{endings[index % len(endings)] * 5}": 1 + index % 500 for index in range(30_000)}
    series = (
        series
        for pod, memory in expected.items()
        for series in build_container_series(pod, start_time, [(100, memory)] * 4, interval_seconds=120)
    )
    result_sizes = []
    with run_prometheus(series) as url:
        send_query = create_query_runner(SimpleNamespace(timeout=120), Endpoint(url))

        def run_query(query):
            result_sizes.append(len(samples := send_query(query)))
            return samples

        usage = read_usage(run_query, pod_count=len(expected))
    assert {pod: memory for pod, (_, memory) in usage.items()} == expected
    assert len(result_sizes) == 12
    assert max(result_sizes) < 6000
