"""`rebalance move`, `rebalance audit` and kubectl's drain flags, on the real control plane."""

from tests.support.kubelet_faults import Fault
from tests.support.objects import App, Node

THREE_NODES = [Node("n1"), Node("n2"), Node("n3")]


def test_a_single_replica_moves_to_the_named_node_without_an_outage_or_a_cordon(cluster):
    apps = [App("solo", ["n1"], cpu=100, budgets=[{"minAvailable": 1}]), App("big", ["n3"], cpu=3000)]
    cluster.populate(THREE_NODES, apps)
    arguments = "move", "deploy/solo", "--to", "n3", "-o", "json"
    planned = cluster.run_command(*arguments, "--dry-run=client")
    assert (planned.code, cluster.count_pods_by_node("solo")) == (0, {"n1": 1})
    result = cluster.run_command(*arguments)
    assert (result.code, [(move["method"], move["landed"]) for move in result.json["moves"]]) == (0, [("surge", "n3")])
    assert cluster.count_pods_by_node("solo") == {"n3": 1}
    assert (cluster.get_outage_counts(), cluster.list_unreverted_changes()) == ({}, [])


def test_one_pod_of_a_stateful_set_moves(cluster):
    cluster.populate(THREE_NODES, [App("db", ["n1", "n2"], cpu=100, kind="StatefulSet")])
    result = cluster.run_command("move", "db-0", "-o", "json")
    assert (result.code, result.json["verdict"]) == (0, "The pod default/db-0 moved from n1 to n3")
    assert (cluster.count_pods_by_node("db"), cluster.get_outage_counts()) == ({"n2": 1, "n3": 1}, {})


def test_a_move_whose_replacement_never_starts_is_rolled_back_and_exits_1(cluster):
    cluster.populate(THREE_NODES, [App("solo", ["n1"], cpu=100)])
    cluster.kubelet.faults["solo"] = Fault.NEVER_READY
    result = cluster.run_command("move", "deploy/solo", "--replacement-timeout", "2s", "-o", "json")
    assert (result.code, [move["undone"] for move in result.json["moves"]]) == (1, [True])
    cluster.wait_until_stable()
    assert (cluster.count_pods_by_node("solo"), cluster.list_unreverted_changes()) == ({"n1": 1}, [])


def test_a_forced_drain_evicts_the_bare_pod_that_the_audit_reports(cluster):
    apps = [App("bare", ["n1"], kind="Pod"), App("kept", ["n1"], cpu=100), App("web", ["n1"], cpu=100)]
    cluster.populate(THREE_NODES, apps)
    audit = cluster.run_command("audit", "-o", "json")
    assert (audit.code, [finding["workload"] for finding in audit.json["findings"]]) == (5, ["Pod/bare"])
    flags = "--force", "--ignore-daemonsets", "--grace-period=1", "--pod-selector=app!=kept"
    result = cluster.run_command("drain", "n1", *flags, "-o", "json")
    assert (result.code, [move["outcome"] for move in result.json["moves"]]) == (0, ["landed", "landed"])
    assert (cluster.count_pods_by_node()["n1"], cluster.count_pods_by_node("kept")) == (1, {"n1": 1})
