from rebalancer.sandbox.api import get_pod_path
from tests.support.objects import App, Node


def test_what_if_predicts_the_placement_after_a_node_is_removed(cluster):
    apps = [App("big", ["n1", "n2", "n3"], cpu=2500), App("web", ["n1", "n2"], cpu=500)]
    cluster.populate([Node("n1"), Node("n2"), Node("n3")], apps)
    report = cluster.run_command("--dry-run", "--without-node", "n1", "-o", "json").json
    assert [pod_entry["workload"] for pod_entry in report["unplaced"]] == ["Deployment/big"]
    assert [(move["workload"], move["to"]) for move in report["moves"]] == [("Deployment/web", "n3")]
    replaced = cluster.run_command("--dry-run", "--without-node", "n1", "--with-node", "n1", "-o", "json").json
    assert replaced["verdict"].startswith("Without n1 and with 1 new node, all pods fit")
    assert cluster.list_unreverted_changes() == cluster.list_evictions() == []

    cluster.api.patch("/api/v1/nodes/n1", {"spec": {"unschedulable": True}})
    for pod in cluster.list_pods():
        if pod["spec"].get("nodeName") == "n1":
            cluster.api.delete(get_pod_path(pod))
    cluster.wait_until_stable()
    assert cluster.count_pods_by_node("big") == {"n2": 1, "n3": 1, None: 1}
    assert cluster.count_pods_by_node("web") == {"n2": 1, "n3": 1}
