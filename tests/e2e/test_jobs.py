"""The shipped Jobs beside the real Job controller. A test runs a pod's command itself, and reports its exit code."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from rebalancer.sandbox import wait_until
from tests.support.e2e.account import Account
from tests.support.e2e.pass_harness import LONG_MIN_READY
from tests.support.kubelet_faults import Fault
from tests.support.rendering import CHART, IMAGE_FLAG, MANIFESTS, run_program

JOB_PATH = "/apis/batch/v1/namespaces/kube-system/jobs/rebalancer"


def wait_for_job_pod(cluster, job_name):
    path = f"/api/v1/pods?labelSelector=job-name={job_name}&fieldSelector=status.phase=Running"
    return wait_until(f"a pod of the Job {job_name}", lambda: cluster.api.list_items(path))[0]


def report_exit_code(cluster, pod, exit_code):
    (container,) = pod["status"]["containerStatuses"]
    # The Job controller counts its backoff from finishedAt, so a time in the past skips that.
    state = {"terminated": {"exitCode": exit_code, "finishedAt": "2020-01-01T00:00:00Z"}}
    statuses = [container | {"ready": False, "state": state}]
    cluster.set_status(pod, phase="Failed" if exit_code else "Succeeded", containerStatuses=statuses)


@pytest.fixture
def linux_harness(harness):
    harness.create_overloaded_singleton()
    harness.api.patch("/api/v1/nodes/n2", {"metadata": {"labels": {"kubernetes.io/os": "linux"}}})
    return harness


def test_a_job_is_retried_after_sigkill_and_fails_after_exit_code_1(linux_harness):
    def list_failure_reasons():
        return [condition["reason"] for condition in cluster.api.get(JOB_PATH)["status"].get("conditions", ())]

    cluster = linux_harness.cluster
    run_program("kubectl", "--kubeconfig", cluster.control_plane.admin_kubeconfig, "apply", "-k", MANIFESTS / "job")
    report_exit_code(cluster, wait_for_job_pod(cluster, "rebalancer"), 137)
    report_exit_code(cluster, wait_for_job_pod(cluster, "rebalancer"), 1)
    assert set(wait_until("the Job to fail", list_failure_reasons)) == {"PodFailurePolicy"}


def test_helm_uninstall_reverts_a_killed_pass_and_pauses_later_ones(linux_harness):
    harness, cluster = linux_harness, linux_harness.cluster
    helm = ("helm", "--kubeconfig", cluster.control_plane.admin_kubeconfig, "--namespace", "ops")
    run_program(*helm, "install", "--create-namespace", "tidy", CHART, IMAGE_FLAG, "--set=suspend=true")
    account = Account(cluster, "ops", "tidy")
    cluster.kubelet.faults["web"] = Fault.NEVER_READY
    harness.start_command("--once", LONG_MIN_READY, kubeconfig=account.kubeconfig, lease_seconds=2)
    harness.wait_for_replacement()
    cluster.stop_commands()
    assert cluster.list_unreverted_changes()
    with ThreadPoolExecutor(1) as pool:
        uninstall = pool.submit(run_program, *helm, "uninstall", "tidy", "--timeout=60s")
        pod = wait_for_job_pod(cluster, "tidy-cleanup")
        completed = cluster.run_command(*pod["spec"]["containers"][0]["args"], kubeconfig=account.kubeconfig)
        report_exit_code(cluster, pod, completed.code)
        uninstall.result()
    harness.assert_rolled_back()
    assert cluster.api.list_items("/apis/batch/v1/cronjobs") == []
    assert cluster.run_command("--once", "-o", "json").json["ending"] == "stood-down"


def test_cleanup_ends_a_running_pass_by_pausing_it(harness):
    harness.create_duplicates(4)
    harness.policy["limits"] = {"perWave": 1}
    running_pass = harness.start_command("--once", "--min-ready=3s")
    harness.wait_for_replacement()
    assert harness.run_command("cleanup", "--wait", "--pause-for=5m").code == 0
    assert harness.wait_for_command(running_pass).json["ending"] == "stood-down"
    harness.assert_no_temporary_changes()


def test_cleanup_does_not_shorten_a_pause(cluster):
    pause_message = cluster.run_command("pause", "--for=24h").stdout
    assert pause_message in cluster.run_command("cleanup", "--pause-for=5m").stdout
