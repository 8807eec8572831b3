from rebalancer.sandbox.api import get_pod_path
from rebalancer.sandbox.objects import build_manifest
from tests.support.objects import App, Node


def test_the_replacement_is_scheduled_on_the_node_that_explain_predicts(cluster, tmp_path):
    app = App("model", ["n1", "n1"], namespace="ml")
    cluster.populate([Node("n1", images={app.image: 4000}), Node("n2"), Node("n3", cordoned=True)], [app])
    live = cluster.run_command("explain", "deploy/model", "-n", "ml", "-o", "json").json["pods"]
    assert live[0]["sentence"].startswith("n1 wins by ")
    assert live[0]["sentence"].endswith("because of ImageLocality.")
    assert live[0]["nodes"][-1]["rejectedBy"] == "NodeUnschedulable"
    assert live[0]["decision"]["move"]["steered"] == ["n1"]

    cluster.run_command("snapshot", tmp_path / "cluster.json")
    offline = cluster.run_command("explain", live[0]["pod"], "-n", "ml", "--snapshot", tmp_path / "cluster.json")
    assert live[0]["sentence"] in offline.stdout
    assert cluster.list_evictions() == []

    cluster.api.delete(get_pod_path({"metadata": {"namespace": "ml", "name": live[0]["pod"]}}))
    cluster.wait_until_stable()
    assert cluster.count_pods_by_node("model") == {"n1": 2}


def test_explain_with_namespace_permissions_reports_partial_results_and_missing_permissions(cluster):
    rbac = "rbac.authorization.k8s.io"
    binding = {
        "roleRef": {"apiGroup": rbac, "kind": "ClusterRole", "name": "view"},
        "subjects": [{"kind": "ServiceAccount", "name": "owner", "namespace": "default"}],
    }
    objects = [
        build_manifest("v1", "ServiceAccount", "owner", "default"),
        build_manifest(f"{rbac}/v1", "RoleBinding", "owner", "default", **binding),
    ]
    apps = [
        App("web", ["n1"], budgets=[{"maxUnavailable": 1}]),
        App("old", ["n1"], workload_spec={"strategy": {"type": "Recreate"}}),
    ]
    cluster.populate([Node("n1")], apps, objects)
    kubeconfig = cluster.control_plane.write_kubeconfig(
        cluster.control_plane.create_service_account_token("default", "owner")
    )

    result = cluster.run_command(
        "explain", "deploy/web", "deploy/old", "-n", "default", "-o", "json", kubeconfig=kubeconfig
    )
    web, old = result.json["pods"]
    assert ("start first" in web["decision"]["sentence"], old["decision"]["reason"]) == (True, "last-replica")
    assert "allows 1 disruption" in web["caveats"][0]
    assert "list nodes" in result.json["notes"][-1]
    assert (
        "select another with -n"
        in cluster.run_command("explain", "deploy/web", "-n", "kube-system", kubeconfig=kubeconfig).stderr
    )
