"""The built-in policy on the metrics API."""

from tests.support.objects import App
from tests.support.planner.clusters import build_nodes, build_unmovable_pod

# Memory usage is 90% on one node and 30% on the other, which the requests do not reflect.
APPS = [
    App("cache", ["n1"], 10, 16, usage=(10, 3000)),
    build_unmovable_pod("n1", 10, 16, usage=(10, 6000)),
    build_unmovable_pod("n2", 500, 1000, usage=(10, 3000)),
]


def test_measured_memory_overload_causes_one_move_and_usage_transfers_with_the_pod(cluster):
    cluster.populate(build_nodes(2, memory=10000), APPS, metrics=True)
    (move,) = cluster.run_command("--once", "-o", "json").json["moves"]
    assert (move["workload"], move["method"], move["landed"]) == ("Deployment/cache", "surge", "n2")
    assert cluster.get_outage_counts() == {}
    assert cluster.list_unreverted_changes() == []

    cluster.metrics.usage["cache"] = cluster.metrics.usage["cache"]._replace(memory=50)
    cluster.wait_until_stable()
    cluster.metrics.stale_seconds = -2  # Samples are dated in whole seconds, and must be later than the move.
    second = cluster.run_command("--dry-run", "-o", "json").json
    gauges = [gauge for node in second["nodes"] for gauge in node["gauges"]]
    measured = [gauge["before"] for gauge in gauges if (gauge["basis"], gauge["resource"]) == ("measured", "memory")]
    assert (second["moves"], measured) == ([], [60, 60])


def test_absent_stale_or_partial_metrics_move_nothing_and_report_the_reason(cluster):
    def get_findings():
        report = cluster.run_command("--dry-run", "-o", "json").json
        assert report["moves"] == []
        return " ".join(report["findings"])

    cluster.populate(build_nodes(2, memory=10000), APPS)
    assert "metrics.k8s.io is not installed" in get_findings()
    cluster.metrics.register_api()
    cluster.metrics.omitted_nodes = {"n2"}
    assert "1 node skipped for lack of fresh metrics" in get_findings()
    cluster.metrics.omitted_nodes, cluster.metrics.stale_seconds = set(), 600
    assert "no sample from the last 5 minutes" in get_findings()
