import pytest
import yaml

from rebalancer.cluster.durations import parse_duration
from rebalancer.cluster.kinds import KINDS
from rebalancer.cluster.well_known import REBALANCER_LABEL, STEERING_TAINT
from rebalancer.policy.loading import load_policy
from tests.support.rendering import (
    CHART,
    IMAGE_FLAG,
    MANIFESTS,
    PROJECT,
    ROOT,
    WORKLOAD_KINDS,
    filter_by_kind,
    get_container,
    get_environment,
    get_workload_spec,
    load_rendered_policy,
    render_chart,
    render_kustomization,
    run_program,
    write_overlay,
)

READ_PERMISSIONS = {
    *(
        f"{verb} {kind.api_version.rpartition('/')[0]}/{kind.plural}"
        for kind in KINDS.values()
        for verb in ("list", "watch")
    ),
    *("get /pods", "get /nodes", "get apps/deployments", "list metrics.k8s.io/nodes", "list metrics.k8s.io/pods"),
    "get /configmaps rebalancer-state in kube-system",
    "get /configmaps cluster-autoscaler-status",
}
EVICT_PERMISSIONS = {
    "create /pods/eviction",
    "create events.k8s.io/events",
    "create /configmaps in kube-system",
    "patch /configmaps rebalancer-state in kube-system",
    "create coordination.k8s.io/leases in kube-system",
    "get coordination.k8s.io/leases rebalancer in kube-system",
    "update coordination.k8s.io/leases rebalancer in kube-system",
    "get coordination.k8s.io/leases rebalancer-service in kube-system",
    "update coordination.k8s.io/leases rebalancer-service in kube-system",
}
PATCH_PERMISSIONS = {"patch /nodes", "patch /pods"}


def collect_permissions(objects):
    return {
        " ".join(filter(None, [verb, f"{group}/{resource}", name, namespace and f"in {namespace}"]))
        for role in filter_by_kind(objects, "Role", "ClusterRole")
        for namespace in [role["metadata"].get("namespace")]
        for rule in role["rules"]
        for group in rule["apiGroups"]
        for resource in rule["resources"]
        for verb in rule["verbs"]
        for name in rule.get("resourceNames", [""])
    }


@pytest.mark.parametrize(
    ("permission_level", "expected"),
    [
        ("full", READ_PERMISSIONS | EVICT_PERMISSIONS | PATCH_PERMISSIONS),
        ("evict-only", READ_PERMISSIONS | EVICT_PERMISSIONS),
        ("dry-run-only", READ_PERMISSIONS),
    ],
)
def test_service_account_has_exactly_the_required_permissions(permission_level, expected, tmp_path):
    kustomize_objects, chart_objects = (
        render_kustomization(write_overlay(tmp_path, component=permission_level)),
        render_chart(rights=permission_level),
    )
    assert collect_permissions(kustomize_objects) == collect_permissions(chart_objects) == expected
    dry_run_flags = (
        "REBALANCER_DRY_RUN" in get_environment(kustomize_objects),
        "--dry-run" in get_container(chart_objects)["args"],
    )
    assert dry_run_flags == (permission_level == "dry-run-only",) * 2


@pytest.mark.parametrize("kind", WORKLOAD_KINDS)
def test_each_workload_is_hardened_and_has_a_grace_period_for_rollback(kind):
    kustomize_objects, chart_objects = render_kustomization(MANIFESTS / kind.lower()), render_chart(kind=kind)
    timeout = parse_duration(get_environment(kustomize_objects)["REBALANCER_TIMEOUT"])
    assert f"--timeout={timeout:g}s" in get_container(chart_objects)["args"]
    for objects in (kustomize_objects, chart_objects):
        job, container = get_workload_spec(objects), get_container(objects)
        grace_period_seconds = job["template"]["spec"]["terminationGracePeriodSeconds"]
        assert REBALANCER_LABEL in job["template"]["metadata"]["labels"].items()
        assert container["securityContext"]["readOnlyRootFilesystem"]
        assert container["image"] == f"kube-rebalancer:{PROJECT['version']}"
        assert grace_period_seconds > 45
        assert kind == "Deployment" or job["activeDeadlineSeconds"] > timeout + grace_period_seconds
        assert all(item["spec"]["concurrencyPolicy"] == "Forbid" for item in filter_by_kind(objects, "CronJob"))
    shared_keys = ("resources", "securityContext", "startupProbe", "livenessProbe", "readinessProbe", "ports")
    assert [get_container(kustomize_objects).get(key) for key in shared_keys] == [
        get_container(chart_objects).get(key) for key in shared_keys
    ]


def test_shipped_config_map_contains_the_default_policy(tmp_path):
    assert (
        load_rendered_policy(render_kustomization(MANIFESTS / "cronjob"), tmp_path).policy == load_policy(None).policy
    )


def test_admission_policies_match_the_service_account_after_a_namespace_overlay(tmp_path):
    objects = render_kustomization(write_overlay(tmp_path, namespace="ops"))
    admission_policies = {
        item["metadata"]["name"]: item["spec"] for item in filter_by_kind(objects, "ValidatingAdmissionPolicy")
    }
    (binding,) = [
        item for item in filter_by_kind(objects, "ClusterRoleBinding") if "borrow" in item["metadata"]["name"]
    ]
    for admission_policy in admission_policies.values():
        assert f"'{binding['subjects'][0]['name']}'" in admission_policy["matchConditions"][0]["expression"]
    assert STEERING_TAINT in str(admission_policies["rebalancer"]["variables"])


def test_chart_bindings_and_admission_policies_reference_the_pod_service_account():
    objects = render_chart("tidy", "ops", serviceAccount={"name": "mover"})
    account = {"kind": "ServiceAccount", "name": get_workload_spec(objects)["template"]["spec"]["serviceAccountName"]}
    bindings = filter_by_kind(objects, "RoleBinding", "ClusterRoleBinding")
    assert [item["subjects"] for item in bindings] == [[{**account, "namespace": "ops"}]] * 5
    roles = {(item["kind"], item["metadata"]["name"]) for item in filter_by_kind(objects, "Role", "ClusterRole")}
    assert {(item["roleRef"]["kind"], item["roleRef"]["name"]) for item in bindings} == roles
    admission_policies = {
        item["metadata"]["name"]: item["spec"] for item in filter_by_kind(objects, "ValidatingAdmissionPolicy")
    }
    bound_policy_names = {
        item["spec"]["policyName"] for item in filter_by_kind(objects, "ValidatingAdmissionPolicyBinding")
    }
    assert bound_policy_names == set(admission_policies) == {"tidy", "tidy-pods"}
    for admission_policy in admission_policies.values():
        assert "'system:serviceaccount:ops:mover'" in admission_policy["matchConditions"][0]["expression"]


@pytest.mark.parametrize("permission_level", ["full", "dry-run-only"])
def test_lease_namespace_removes_every_kube_system_reference(permission_level):
    default_objects, relocated_objects = (
        render_chart("tidy", "ops", rights=permission_level),
        render_chart("tidy", "ops", rights=permission_level, leaseNamespace="ops"),
    )
    assert {item["metadata"]["namespace"] for item in filter_by_kind(default_objects, "Role", "RoleBinding")} == {
        "kube-system"
    }
    assert collect_permissions(relocated_objects) == {
        permission.replace("kube-system", "ops") for permission in collect_permissions(default_objects)
    }
    assert "kube-system" not in str(relocated_objects)
    assert set(get_container(relocated_objects)["args"]) - set(get_container(default_objects)["args"]) == {
        "--lease=ops/rebalancer"
    }


def test_reused_values_without_newer_keys_render_the_same_objects():
    assert render_chart(leaseNamespace=None, grafanaDashboard=None) == render_chart()


def test_chart_accepts_native_and_upstream_policies(tmp_path):
    native = yaml.safe_load((ROOT / "policies/conservative.yaml").read_text())
    assert (
        load_rendered_policy(render_chart(policy=native), tmp_path).policy
        == load_policy(ROOT / "policies/conservative.yaml").policy
    )
    profile = {
        "name": "default",
        "pluginConfig": [{"name": "RemoveDuplicates"}],
        "plugins": {"balance": {"enabled": ["RemoveDuplicates"]}},
    }
    objects = render_chart(deschedulerPolicy={"profiles": [profile]})
    assert load_rendered_policy(objects, tmp_path).is_upstream
    assert "--policy=/etc/rebalancer/policy.yaml" in get_container(objects)["args"]


def test_service_monitor_selects_the_pods_and_prometheus_rule_contains_the_alerts():
    objects = render_chart(kind="Deployment", serviceMonitor={"enabled": True}, prometheusRule={"enabled": True})
    (monitor,), (service,), (rule,) = (
        filter_by_kind(objects, kind) for kind in ("ServiceMonitor", "Service", "PrometheusRule")
    )
    assert monitor["spec"]["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    assert service["spec"]["selector"].items() <= get_workload_spec(objects)["template"]["metadata"]["labels"].items()
    assert monitor["spec"]["endpoints"] == [{"port": service["spec"]["ports"][0]["name"]}]
    assert rule["spec"] == yaml.safe_load((CHART / "alerts.yaml").read_text())


@pytest.mark.parametrize(
    ("setting", "expected_message"),
    [
        ("kind=DaemonSet", "kind"),
        ("shedule=@daily", "shedule"),
        ("rights=none", "dry-run-only"),
        ("admissionPolicy.create=false", "rights: full needs admissionPolicy.create"),
        ("image.repository=", "Set image.repository"),
        ("cmdOptions.timeout=1h", "Set timeoutSeconds"),
        ("cmdOptions.dryrun=true,cmdOptions.tls-cert-file=a", "does not take: dryrun, tls-cert-file"),
        ("cmdOptions.dry-run=maybe", "true or false"),
        ("cmdOptions.pushgateway=", "needs a value"),
        ("cmdOptions.every=5m", "need kind: Deployment"),
        ("leaseNamespace=ops,cmdOptions.lease=a/b", "not both"),
        ("leaseNamespace=ops/rebalancer", "leaseNamespace"),
        ("serviceMonitor.enabled=true", "needs kind: Deployment"),
        ("policy.version=1,deschedulerPolicy.nodeSelector=a", "not both"),
    ],
)
def test_chart_rejects_invalid_values(setting, expected_message):
    completed_process = run_program("helm", "template", CHART, IMAGE_FLAG, "--set", setting, check=False)
    assert completed_process.returncode != 0
    assert expected_message in completed_process.stderr
