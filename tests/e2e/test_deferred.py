"""A real StatefulSet creates its replacement only when the old pod has stopped."""

from rebalancer.sandbox import wait_until
from rebalancer.sandbox.api import get_pod_path
from tests.support.objects import App, Node


def test_drain_continues_and_reserves_capacity_while_a_statefulset_pod_terminates(cluster):
    # Only n3 has free capacity for `db`, and for `web` the scheduler scores n3 above n2 and n4.
    unmovable_apps = [App(f"ballast-{node}", [node], cpu, kind="Pod") for node, cpu in (("n3", 1000), ("n4", 2000))]
    apps = [App("db", ["n1", "n2"], 2500, kind="StatefulSet"), App("web", ["n1"], 900), *unmovable_apps]
    cluster.populate([Node(f"n{number}") for number in (1, 2, 3, 4)], apps)
    terminating_pod_path = get_pod_path(cluster.list_pods("db")[0])
    cluster.api.patch(terminating_pod_path, {"metadata": {"finalizers": ["example.com/slow"]}})
    command = cluster.start_command("drain", "n1", "--output=json")
    wait_until("both evictions", lambda: len(cluster.list_evictions()) == 2)
    assert cluster.list_evictions()[0] == "db-0"
    cluster.api.patch(terminating_pod_path, {"metadata": {"finalizers": None}})
    result = cluster.wait_for_command(command)
    assert (result.code, result.outcomes, cluster.get_outage_counts()) == (0, ["landed", "landed"], {})
    assert (cluster.count_pods_by_node("db"), cluster.count_pods_by_node("web")) == ({"n2": 1, "n3": 1}, {"n4": 1})
    assert cluster.list_unreverted_changes() == ["cordon of n1: False -> True"]
