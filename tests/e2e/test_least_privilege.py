"""The shipped account, with its own token, against the real authoriser and admission chain."""

import shutil
import signal

import pytest
import urllib3

from rebalancer.cluster.well_known import STEERING_TAINT
from rebalancer.sandbox import wait_until
from rebalancer.sandbox.api import get_pod_path
from rebalancer.sandbox.objects import build_manifest, build_taint
from rebalancer.sandbox.processes import find_free_ports
from tests.support.e2e.account import Account
from tests.support.e2e.fault_proxy import ALWAYS, reject_with_status
from tests.support.exposition import parse_samples
from tests.support.objects import App, Node
from tests.support.rendering import (
    CHART,
    IMAGE_FLAG,
    get_container,
    get_environment,
    render_chart,
    render_kustomization,
    run_program,
    write_overlay,
)

ACCOUNT = "system:serviceaccount:kube-system:rebalancer"
DUPLICATES_POLICY = {"strategies": {"RemoveDuplicates": {}}}
UTILIZATION_POLICY = {
    "strategies": {"LowNodeUtilization": {"thresholds": {"cpu": 20}, "targetThresholds": {"cpu": 50}}}
}
OWN_TAINT = build_taint(STEERING_TAINT, effect="PreferNoSchedule")
FOREIGN_TAINT = build_taint("dedicated", "db")
CONFIG_MAPS = "/api/v1/namespaces/kube-system/configmaps"
LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases"


@pytest.fixture
def account_installer(cluster, tmp_path):
    def install_account(level="full", kind="CronJob"):
        run_program(
            "kubectl",
            "--kubeconfig",
            cluster.control_plane.admin_kubeconfig,
            "apply",
            "-k",
            write_overlay(tmp_path, kind, level),
        )
        cluster.api.patch(
            f"/apis/{'batch/v1' if kind == 'CronJob' else 'apps/v1'}/namespaces/kube-system/{kind.lower()}s/rebalancer",
            {"spec": {"suspend": True} if kind == "CronJob" else {"replicas": 0}},
        )
        account = Account(cluster)
        objects = render_kustomization(tmp_path)
        account.args, account.env = get_container(objects)["args"], get_environment(objects)
        del account.env["REBALANCER_POLICY"]
        return account

    return install_account


def run_as_account(account, cluster, policy):
    """Runs `rebalance` as `account` with `policy`, using the shipped arguments and environment."""
    return cluster.run_command(
        *account.args, "-o", "json", policy=policy, kubeconfig=account.kubeconfig, env=account.env
    )


def create_duplicates_needing_steering(cluster):
    web = App("web", ["n1", "n1"])
    cluster.populate([Node("n1", images={web.image: 2000}), Node("n2")], [web])


def create_overloaded_singleton(cluster):
    apps = [App("solo", ["n1"], cpu=1200), App("fixed", ["n1"], cpu=1800, kind="Pod")]
    cluster.populate([Node("n1"), Node("n2")], apps)


def list_forbidden_requests(cluster):
    return [
        (request.verb, request.resource)
        for request in cluster.list_requests()
        if request.code == 403 and "dryRun" not in request.uri and request.uri != "/api/v1/nodes"
    ]


def build_scale_request(name, replicas):
    body = build_manifest("autoscaling/v1", "Scale", name, "default", spec={"replicas": replicas})
    return "PUT", f"/apis/apps/v1/namespaces/default/deployments/{name}/scale", body


def build_node_patch(**changes):
    return "PATCH", "/api/v1/nodes/n1", changes


def build_taint_patch(*desired_taints):
    return build_node_patch(spec={"taints": desired_taints})


def test_a_steered_move_works(cluster, account_installer):
    account = account_installer()
    create_duplicates_needing_steering(cluster)
    result = run_as_account(account, cluster, DUPLICATES_POLICY)
    assert (result.code, result.json["notes"]) == (0, [])
    assert [(move["steered"], move["outcome"]) for move in result.json["moves"]] == [(["n1"], "landed")]
    assert cluster.count_pods_by_node("web") == {"n1": 1, "n2": 1}
    assert (cluster.list_unreverted_changes(), list_forbidden_requests(cluster)) == ([], [])
    assert ("events", ACCOUNT, 201) in {
        (request.resource, request.user, request.code) for request in cluster.list_writes()
    }


def test_a_surge_works(cluster, account_installer):
    account = account_installer()
    create_overloaded_singleton(cluster)
    result = run_as_account(account, cluster, UTILIZATION_POLICY)
    assert (result.code, [(move["method"], move["outcome"]) for move in result.json["moves"]]) == (
        0,
        [("surge", "landed")],
    )
    cluster.wait_until_stable()
    assert cluster.count_pods_by_node("solo") == {"n2": 1}
    assert [request for request in cluster.list_writes() if request.resource == "deployments"] == []
    assert (cluster.get_outage_counts(), cluster.list_unreverted_changes(), list_forbidden_requests(cluster)) == (
        {},
        [],
        [],
    )


def test_the_account_is_allowed_only_the_required_requests(cluster, account_installer):
    account = account_installer()
    cluster.populate(
        [Node("n1", taints=[FOREIGN_TAINT]), Node("n2", taints=[OWN_TAINT], cordoned=True)], [App("one", ["n2"])]
    )
    pod = get_pod_path(cluster.list_pods("one")[0])
    owner = {"apiVersion": "v1", "kind": "Node", "name": "gone", "uid": "0"}
    allowed = {
        "taint": build_taint_patch(FOREIGN_TAINT, OWN_TAINT),
        "untaint": ("PATCH", "/api/v1/nodes/n2", {"spec": {"taints": None}}),
        "state": ("POST", CONFIG_MAPS, build_manifest("v1", "ConfigMap", "rebalancer-state")),
        "lease": ("POST", LEASES, build_manifest("coordination.k8s.io/v1", "Lease", "rebalancer")),
    }
    refused = {
        "nothing on a node but": [
            build_node_patch(metadata={"labels": {"team": "a"}}),
            build_node_patch(metadata={"labels": None}),
            build_node_patch(metadata={"annotations": {"a": "b"}}),
            build_node_patch(metadata={"finalizers": ["example.com/stay"]}),
            build_node_patch(metadata={"ownerReferences": [owner]}),
            build_node_patch(spec={"unschedulable": True}),
            build_node_patch(spec={"providerID": "other://n1"}),
            ("PATCH", "/api/v1/nodes/n2", {"spec": {"unschedulable": False}}),
        ],
        "no taint but": [
            build_taint_patch(FOREIGN_TAINT, build_taint(STEERING_TAINT)),
            build_taint_patch(FOREIGN_TAINT, build_taint(STEERING_TAINT, effect="NoExecute")),
            build_taint_patch(FOREIGN_TAINT, build_taint("other", effect="PreferNoSchedule")),
            build_taint_patch(OWN_TAINT),
        ],
        "may only detach": [("PATCH", pod, {"metadata": {"labels": {"a": "b"}}})],
        "may create only": [
            ("POST", CONFIG_MAPS, build_manifest("v1", "ConfigMap", "coredns-custom")),
            ("POST", CONFIG_MAPS, {"metadata": {"generateName": "rebalancer-state"}}),
            ("POST", LEASES, build_manifest("coordination.k8s.io/v1", "Lease", "kube-scheduler")),
        ],
        "cannot": [
            ("DELETE", pod),
            *(("PATCH", f"{pod}/{subresource}", {}) for subresource in ("status", "ephemeralcontainers")),
            build_scale_request("one", 2),
            ("DELETE", "/api/v1/nodes/n1"),
            ("PATCH", "/api/v1/nodes/n1/status", {}),
            ("GET", "/api/v1/secrets"),
            ("GET", CONFIG_MAPS),
            ("PATCH", f"{CONFIG_MAPS}/rebalancer-policy", {}),
            ("PATCH", "/apis/apps/v1/namespaces/default/deployments/one", {"spec": {"replicas": 2}}),
        ],
    }
    assert {name: account.get_denial_message(*request) for name, request in allowed.items()} == dict.fromkeys(
        allowed, ""
    )
    for expected_message, requests in refused.items():
        for request in requests:
            assert expected_message in account.get_denial_message(*request), request
    assert cluster.api.patch("/api/v1/nodes/n1", {"spec": {"unschedulable": True}})["spec"]["unschedulable"]


def install_chart(cluster, *flags):
    """Installs the chart as the release `tidy` in the namespace `ops`, with the additional Helm `flags`."""
    helm = ("helm", "--kubeconfig", cluster.control_plane.admin_kubeconfig)
    return run_program(*helm, "install", "--create-namespace", "-n", "ops", "tidy", CHART, IMAGE_FLAG, *flags)


def test_admission_policies_also_restrict_the_chart_account(cluster):
    install_chart(cluster)
    account = Account(cluster, "ops", "tidy")
    cluster.api.create_object(Node("n1").to_manifest())
    assert account.get_denial_message(*build_taint_patch(OWN_TAINT)) == ""
    assert "nothing on a node but" in account.get_denial_message(*build_node_patch(spec={"unschedulable": True}))


def test_the_chart_can_keep_its_lease_and_state_outside_kube_system(cluster):
    installed = install_chart(cluster, "--set=leaseNamespace=ops,suspend=true,cmdOptions.v=3")
    assert "REBALANCER_LEASE=ops/rebalancer" in installed.stdout
    account = Account(cluster, "ops", "tidy")
    account.args, account.env = get_container(render_chart("tidy", "ops", leaseNamespace="ops"))["args"], {}
    create_duplicates_needing_steering(cluster)
    result = run_as_account(account, cluster, DUPLICATES_POLICY)
    assert (result.code, cluster.count_pods_by_node("web"), list_forbidden_requests(cluster)) == (
        0,
        {"n1": 1, "n2": 1},
        [],
    )
    assert cluster.api.get("/api/v1/namespaces/ops/configmaps/rebalancer-state")["data"]
    assert [request for request in cluster.list_writes() if "kube-system" in request.uri] == []


@pytest.mark.parametrize(
    ("populate", "policy"),
    [(create_duplicates_needing_steering, DUPLICATES_POLICY), (create_overloaded_singleton, UTILIZATION_POLICY)],
    ids=["steering", "surge"],
)
def test_evict_only_permissions_hold_pods_that_need_steering_or_a_surge(cluster, account_installer, populate, policy):
    account = account_installer("evict-only")
    populate(cluster)
    result = run_as_account(account, cluster, policy)
    assert (result.code, result.json["moves"], cluster.list_evictions()) == (0, [], [])
    assert "missing-right" in {pod["reason"] for pod in result.json["held"]}


def test_evict_only_permissions_allow_a_plain_move(cluster, account_installer):
    account = account_installer("evict-only")
    cluster.populate([Node("n1"), Node("n2")], [App("web", ["n1", "n1"], cpu=1000)])
    assert run_as_account(account, cluster, DUPLICATES_POLICY).code == 0
    assert cluster.count_pods_by_node("web") == {"n1": 1, "n2": 1}


def test_dry_run_only_permissions_deny_writes_and_still_show_the_full_plan(cluster, account_installer):
    account_installer()
    account = account_installer("dry-run-only")
    create_duplicates_needing_steering(cluster)
    pod = cluster.list_pods("web")[0]
    eviction = build_manifest("policy/v1", "Eviction", pod["metadata"]["name"], "default")
    assert "cannot create" in account.get_denial_message("POST", f"{get_pod_path(pod)}/eviction", eviction)
    cluster.control_plane.audit.skip_existing_entries()
    result = run_as_account(account, cluster, DUPLICATES_POLICY)
    assert (result.code, cluster.list_writes(), list_forbidden_requests(cluster)) == (0, [], [])
    assert [(move["steered"], move["outcome"]) for move in result.json["moves"]] == [(["n1"], "planned")]


@pytest.mark.parametrize("proxy_has_tls", [True], ids=["TLS"])
def test_the_in_cluster_service_reloads_a_rotated_token(cluster, harness, account_installer, tmp_path):
    def refuse_the_first_token(exchange):
        is_first = exchange.headers["Authorization"].endswith(first_token)
        reject_with_status(401, message="Unauthorized")(exchange) if is_first else exchange.relay_response()

    account = account_installer(kind="Deployment")
    cluster.populate([Node("n1"), Node("n2")])
    first_token = cluster.control_plane.create_service_account_token("kube-system", "rebalancer")
    assert first_token != account.token
    (tmp_path / "token").write_text(first_token)
    shutil.copy(cluster.control_plane.cert, tmp_path / "ca.crt")
    listen_address = f"127.0.0.1:{find_free_ports(1)[0]}"
    env = {
        **account.env,
        "REBALANCER_KUBECONFIG": "",
        "REBALANCER_SERVICE_ACCOUNT_DIR": str(tmp_path),
        "KUBERNETES_SERVICE_HOST": "127.0.0.1",
        "KUBERNETES_SERVICE_PORT": str(harness.proxy.server_port),
    }
    service = cluster.start_command(
        *account.args, "--every=1s", f"--listen={listen_address}", policy=DUPLICATES_POLICY, env=env
    )

    def fetch_metrics():
        retries = urllib3.Retry(connect=8, backoff_factor=0.1)
        return parse_samples(urllib3.request("GET", f"http://{listen_address}/metrics", retries=retries).data.decode())

    wait_until("a pass", lambda: fetch_metrics()["passes_total complete"])
    (tmp_path / "next").write_text(account.token)
    (tmp_path / "next").replace(tmp_path / "token")
    # The API server would go on accepting a revoked token for ten seconds, from its cache.
    harness.proxy.add_rule("", refuse_the_first_token, ALWAYS)
    cluster.populate([], [App("web", ["n1", "n1"], cpu=1000)])
    wait_until("a move", lambda: fetch_metrics().get("moves_total landed RemoveDuplicates"))
    assert fetch_metrics()["passes_total failed"] == 0
    assert {request.user for request in cluster.list_writes() if request.code < 300} == {ACCOUNT}
    service.send_signal(signal.SIGTERM)
    result = cluster.wait_for_command(service)
    assert result.code == 0
    assert first_token not in result.stdout + result.stderr
