"""Each value of the descheduler's chart takes effect here, or is ignored where that is harmless."""

import pytest
import yaml

from tests.support.rendering import (
    CHART,
    IMAGE_FLAG,
    filter_by_kind,
    get_container,
    get_workload_spec,
    render_chart,
    render_hooks,
    run_program,
)

IGNORED_VALUES = {
    "command": ["/bin/descheduler"],
    "cronJobApiVersion": "batch/v1beta1",
    "leaderElection": {"enabled": True, "leaseDuration": "15s", "resourceName": "other", "resourceLock": "leases"},
    "livenessProbe": {"httpGet": {"path": "/healthz", "port": 10258, "scheme": "HTTPS"}},
    "ports": [{"containerPort": 10258, "protocol": "TCP"}],
    "serviceMonitor": {"insecureSkipVerify": True, "serverName": None},
    "podDisruptionBudget": {"enabled": False, "minAvailable": 1, "maxUnavailable": ""},
    "serviceAccount": {"name": None},
    "imagePullSecrets": None,
}


@pytest.mark.parametrize("kind", ["CronJob", "Deployment"])
def test_values_without_a_meaning_here_change_nothing(kind):
    assert render_chart(kind=kind, **IGNORED_VALUES) == render_chart(kind=kind)


def test_pod_values_reach_the_workload_and_the_cleanup_job():
    pod_values = {
        "schedulerName": "packing",
        "runtimeClassName": "gvisor",
        "hostUsers": False,
        "automountServiceAccountToken": False,
        "dnsConfig": {"searches": ["corp.example"]},
    }
    volume, mount = {"name": "token", "projected": {"sources": []}}, {"name": "token", "mountPath": "/token"}
    values = pod_values | {
        "policy": {"extends": "default"},
        "command": ["tini", "--", "rebalance"],
        "initContainers": [{"name": "check", "volumeMounts": [{"name": "policy-volume", "mountPath": "/policy"}]}],
        "extraServiceAccountVolumes": [volume],
        "extraServiceAccountVolumeMounts": [mount],
        "serviceAccount": {"automountServiceAccountToken": False},
    }
    for objects in (render_chart(**values), render_hooks(**values)):
        spec, container = get_workload_spec(objects)["template"]["spec"], get_container(objects)
        assert spec.items() >= pod_values.items()
        assert (spec["volumes"][1], container["volumeMounts"][1]) == (volume, mount)
        assert spec["initContainers"][0]["volumeMounts"][0]["name"] == spec["volumes"][0]["name"]
        assert container["command"] == values["command"]
    assert filter_by_kind(render_chart(**values), "ServiceAccount")[0]["automountServiceAccountToken"] is False


def test_name_and_namespace_overrides_also_apply_to_rbac_and_admission_policies():
    values = {"kind": "Deployment", "serviceMonitor": {"enabled": True}, "policy": {"extends": "default"}}
    overridden = render_chart("a", "unused", nameOverride="b", namespaceOverride="ops", **values)
    assert overridden == render_chart("a", "ops", fullnameOverride="a-b", **values)
    assert render_chart("a-b", nameOverride="b") == render_chart("a-b")


def test_leader_election_namespace_holds_the_lease():
    election = {"enabled": True, "resourceNamespace": "ops"}
    assert render_chart(leaderElection=election) == render_chart(leaseNamespace="ops")
    assert render_chart(leaderElection=election, leaseNamespace="other") == render_chart(leaseNamespace="other")


@pytest.mark.parametrize(("deadline", "expected_timeout"), [(60, 30), (500, 320), (2_000_000, 600)])
def test_job_values_are_applied_and_the_pass_ends_before_the_deadline(deadline, expected_timeout):
    metadata = {key: {key: "x"} for key in ("cronJobLabels", "cronJobAnnotations", "jobLabels", "jobAnnotations")}
    objects = render_chart(activeDeadlineSeconds=deadline, ttlSecondsAfterFinished=600, **metadata)
    (cron_job,), spec = filter_by_kind(objects, "CronJob"), get_workload_spec(objects)
    assert (spec["activeDeadlineSeconds"], spec["ttlSecondsAfterFinished"]) == (deadline, 600)
    assert f"--timeout={expected_timeout}s" in get_container(objects)["args"]
    assert "cronJobLabels" in cron_job["metadata"]["labels"]
    assert cron_job["metadata"]["annotations"] == metadata["cronJobAnnotations"]
    job_metadata = cron_job["spec"]["jobTemplate"]["metadata"]
    assert job_metadata == {"labels": metadata["jobLabels"], "annotations": metadata["jobAnnotations"]}


def test_deployment_values_are_applied():
    ports = [{"name": "http-metrics", "containerPort": 10258}, {"containerPort": 9000}]
    objects = render_chart(
        kind="Deployment",
        revisionHistoryLimit=0,
        deploymentAnnotations={"a": "b"},
        ports=ports,
        livenessProbe={"periodSeconds": 7},
        service={"ipFamilies": ["IPv6"], "ipFamilyPolicy": "SingleStack"},
        serviceMonitor={"enabled": True, "honorLabels": True, "apiVersion": "azmonitoring.coreos.com/v1"},
    )
    deployment, service, monitor = (
        filter_by_kind(objects, kind)[0] for kind in ("Deployment", "Service", "ServiceMonitor")
    )
    container = get_container(objects)
    assert (deployment["spec"]["revisionHistoryLimit"], deployment["metadata"]["annotations"]) == (0, {"a": "b"})
    assert (container["ports"], container["livenessProbe"]["periodSeconds"]) == (ports, 7)
    assert container["livenessProbe"]["httpGet"]["port"] == service["spec"]["ports"][0]["targetPort"] == "http-metrics"
    assert (service["spec"]["ipFamilies"], service["spec"]["ipFamilyPolicy"]) == (["IPv6"], "SingleStack")
    assert "--listen=[::]:10258" in container["args"]
    assert monitor["apiVersion"] == "azmonitoring.coreos.com/v1"
    assert monitor["spec"]["endpoints"][0]["honorLabels"]


@pytest.mark.parametrize("limit", [{"minAvailable": "50%"}, {"maxUnavailable": 0}])
def test_disruption_budget_has_one_limit_and_selects_the_deployment(limit):
    objects = render_chart(kind="Deployment", podDisruptionBudget={"enabled": True, **limit})
    (budget,) = filter_by_kind(objects, "PodDisruptionBudget")
    assert budget["spec"] == limit | {"selector": get_workload_spec(objects)["selector"]}


@pytest.mark.parametrize(
    ("flag", "values", "expected_message"),
    [
        ("--set=image.repository=registry.k8s.io/descheduler/descheduler", {}, "the descheduler's image"),
        (IMAGE_FLAG, {"command": ["/bin/descheduler", "--dry-run"]}, "move its flags to cmdOptions"),
    ],
)
def test_values_that_would_run_the_descheduler_are_rejected(flag, values, expected_message):
    completed_process = run_program(
        "helm", "template", CHART, flag, "-f", "-", input=yaml.safe_dump(values), check=False
    )
    assert completed_process.returncode != 0
    assert expected_message in completed_process.stderr
