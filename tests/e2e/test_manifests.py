import json

import pytest

from rebalancer.errors import InputError
from rebalancer.sandbox import ApiError
from rebalancer.sandbox.objects import build_manifest
from rebalancer.service.schedule import create_trigger
from tests.support.rendering import (
    CHART,
    IMAGE_FLAG,
    MANIFESTS,
    WORKLOAD_KINDS,
    get_workload_spec,
    render_chart,
    render_kustomization,
    run_program,
)

RESTRICTED = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
KUBE_SYSTEM = "/api/v1/namespaces/kube-system"


@pytest.fixture
def restricted_cluster(cluster):
    """Yields a cluster in which kube-system and ops enforce restricted Pod Security."""
    cluster.api.create_object(build_manifest("v1", "Namespace", "ops", metadata={"labels": RESTRICTED}))
    cluster.api.patch(KUBE_SYSTEM, {"metadata": {"labels": RESTRICTED}})
    yield cluster
    cluster.api.patch(KUBE_SYSTEM, {"metadata": {"labels": dict.fromkeys(RESTRICTED)}})


def admit_pod(cluster, namespace, spec):
    pod = build_manifest("v1", "Pod", "trial", namespace, spec=spec)
    return cluster.api.post(f"/api/v1/namespaces/{namespace}/pods?dryRun=All", pod)


@pytest.mark.parametrize("kind", WORKLOAD_KINDS)
def test_the_manifests_apply_with_no_warning_under_restricted_pod_security(restricted_cluster, kind):
    directory = MANIFESTS / kind.lower()
    result = run_program(
        "kubectl", "--kubeconfig", restricted_cluster.kubeconfig, "apply", "--warnings-as-errors", "-k", directory
    )
    assert result.stderr == ""
    spec = get_workload_spec(render_kustomization(directory))["template"]["spec"]
    assert admit_pod(restricted_cluster, "kube-system", spec)["spec"]["serviceAccountName"] == "rebalancer"
    with pytest.raises(ApiError, match="violates PodSecurity"):
        admit_pod(restricted_cluster, "kube-system", {**spec, "securityContext": {}})


@pytest.mark.parametrize("kind", WORKLOAD_KINDS)
def test_the_chart_installs_with_no_warning_under_restricted_pod_security(restricted_cluster, kind):
    values = {"kind": kind, "policy": {"strategies": {"RemoveDuplicates": {}}}, "service": {"enabled": True}}
    helm = ("helm", "--kubeconfig", restricted_cluster.kubeconfig, "--namespace", "ops")
    assert run_program(*helm, "install", "tidy", CHART, IMAGE_FLAG, "-f", "-", input=json.dumps(values)).stderr == ""
    spec = get_workload_spec(render_chart("tidy", "ops", **values))["template"]["spec"]
    assert admit_pod(restricted_cluster, "ops", spec)["spec"]["serviceAccountName"] == "tidy"


def test_the_service_accepts_the_same_cron_expressions_as_a_cronjob(cluster):
    lines = ["0 0 * * 7", "0 0 * * 0-6", "*/90 * * * *", "? ? ? JAN sun", "5/2 * * * *", "0 0 * * fri-mon", "@DAILY"]
    lines += ["@midnight", "@every 90m", "0 0 L * *", "0 0 0 * *", "0 0 * * monday", "TZ=UTC 0 * * * *", "* * * *"]
    (cronjob,) = [document for document in render_chart() if document["kind"] == "CronJob"]

    def is_accepted(action, *args):
        try:
            action(*args)
        except (ApiError, InputError):
            return False
        return True

    def create_cronjob(line):
        cronjob["spec"]["schedule"] = line
        cluster.api.post("/apis/batch/v1/namespaces/kube-system/cronjobs?dryRun=All", cronjob)

    accepted_lines = [line for line in lines if is_accepted(create_cronjob, line)]
    assert "@midnight" in accepted_lines
    assert [line for line in lines if is_accepted(create_trigger, None, line, None)] == accepted_lines
