"""The `cluster` fixture, which creates nodes and apps, runs `rebalance`, and queries the results."""

import json
import os
from collections import Counter
from dataclasses import dataclass

import yaml

from rebalancer.cluster.well_known import DETACHED, PREVIOUS_DELETION_COST
from rebalancer.sandbox import populate_cluster, wait_until
from rebalancer.sandbox.api import format_timestamp, get_pod_path
from rebalancer.sandbox.metrics import Usage
from rebalancer.sandbox.pods import get_app_name, get_controller_reference, get_node_name, is_terminating
from tests.support.e2e.command import Command
from tests.support.kubelet_faults import build_started_status

SCALABLE_WORKLOAD_PATHS = ("/apis/apps/v1/deployments", "/apis/apps/v1/statefulsets")
REPLICA_SETS_PATH = "/apis/apps/v1/replicasets"
# The Lease duration is long, so that it never expires on a busy machine.
SETTINGS = {
    "REBALANCER_MIN_READY": "0s",
    "REBALANCER_USAGE_WINDOW": "0s",
    "REBALANCER_QPS": "1000",
    "REBALANCER_LEASE_DURATION": "30s",
}


@dataclass
class CommandResult:
    """A command's exit code and output. The properties read its JSON report."""

    code: int
    stdout: str
    stderr: str

    @property
    def json(self):
        assert self.stdout.lstrip().startswith(("{", "[")), f"no JSON on stdout: {self}"
        return json.loads(self.stdout)

    @property
    def outcomes(self):
        return [move["outcome"] for move in self.json["moves"]]

    @property
    def hold_reasons(self):
        return {pod["reason"] for pod in self.json["held"]}

    @property
    def notes(self):
        return " ".join(self.json["notes"])


class Cluster:
    """One test's view of the sandbox. Command output is written to `output_directory`."""

    def __init__(self, sandbox, output_directory):
        self.sandbox = sandbox
        self.api, self.control_plane = sandbox.api, sandbox.control_plane
        self.kubelet, self.metrics = sandbox.kubelet, sandbox.metrics
        self.kubeconfig = sandbox.control_plane.write_kubeconfig()
        self.output_directory = output_directory
        self.pauses_between_retries = True
        """If false, commands retry a failed request as often as usual, but without waiting."""
        self._commands = []
        self._baseline_state = {}

    def populate(self, nodes, apps=(), objects=(), *, scoring=None, metrics=False):
        """Creates `nodes`, `apps` and `objects`. Outages and unreverted changes are counted from the latest call."""
        self.sandbox.set_scoring(scoring or self.control_plane.scoring)
        if metrics:
            self.metrics.register_api()
        populate_cluster(
            self.sandbox, nodes, apps, [*objects, *(volume for app in apps for volume in app.build_volumes())]
        )
        self.metrics.usage |= {app.name: Usage(*app.usage) for app in apps if app.usage}
        self.record_baseline()

    def record_baseline(self):
        """Records the current taints, cordons and replica counts as the baseline for `list_unreverted_changes`."""
        self._baseline_state = self._read_mutable_state()

    def wait_until_stable(self):
        """Waits until the controllers have created their pods, and each pod is scheduled or marked unschedulable."""

        def is_reconciled(workload, pods_by_owner):
            metadata, status, desired_count = workload["metadata"], workload["status"], workload["spec"]["replicas"]
            is_reported = (status.get("observedGeneration"), status.get("replicas", 0)) == (
                metadata["generation"],
                desired_count,
            )
            # A Deployment's pods are counted under its ReplicaSet.
            return is_reported and ("strategy" in workload["spec"] or pods_by_owner[metadata["uid"]] == desired_count)

        def are_workloads_reconciled():
            active_pods = [pod for pod in self.list_pods() if pod["status"]["phase"] in ("Pending", "Running")]
            pods_by_owner = Counter(get_controller_reference(pod)["uid"] for pod in active_pods)
            workloads = (
                workload
                for path in (*SCALABLE_WORKLOAD_PATHS, REPLICA_SETS_PATH)
                for workload in self.api.list_items(path)
            )
            return all(is_reconciled(workload, pods_by_owner) for workload in workloads)

        wait_until("the controllers to make their pods", are_workloads_reconciled)
        self.kubelet.wait_for_sync()
        self.sandbox.wait_until_stable(quiet_seconds=0)

    def list_pods(self, app=None):
        """Returns the non-terminating pods of `app`, or of all apps if it is None, sorted by name."""
        all_pods = self.api.list_items("/api/v1/pods")
        return [pod for pod in all_pods if not is_terminating(pod) and app in (None, get_app_name(pod))]

    def count_pods_by_node(self, app=None):
        """Returns the pod count of `app` on each node. Unscheduled pods are counted under None."""
        return dict(Counter(map(get_node_name, self.list_pods(app))))

    def set_status(self, pod, **status):
        return self.api.patch(f"{get_pod_path(pod)}/status", {"status": status})

    def set_health(self, pod, fault):
        """Sets the status that a kubelet reports for `pod` with `fault`. If `fault` is None, the pod becomes ready."""
        status = build_started_status(pod, fault, format_timestamp())
        return self.set_status(pod, **status | {"startTime": pod["status"].get("startTime", status["startTime"])})

    def set_annotations(self, path, annotations):
        self.api.patch(path, {"metadata": {"annotations": annotations}})

    def set_restart_count(self, pod, count):
        containers = self.api.get(get_pod_path(pod))["status"]["containerStatuses"]
        return self.set_status(
            pod, containerStatuses=[{**container, "restartCount": count} for container in containers]
        )

    def list_requests(self):
        """Returns this test's audited requests, which exclude those from `api` and the control plane."""
        return self.control_plane.audit.read_requests()

    def list_writes(self):
        """Returns the mutating requests, including rejected ones."""
        return [request for request in self.list_requests() if request.is_write]

    def list_evictions(self):
        """Returns the names of the successfully evicted pods, in order."""
        return [request.name for request in self.list_requests() if request.is_granted_eviction]

    def get_outage_counts(self):
        """Returns how often each app's ready pod count dropped to zero. Apps without an outage are omitted."""
        self.kubelet.wait_for_sync()
        return dict(self.kubelet.availability.outages)

    def get_max_unavailable(self, app):
        """Returns the maximum number of pods of `app` that were unavailable simultaneously."""
        self.kubelet.wait_for_sync()
        return self.kubelet.availability.max_unavailable[app]

    def list_unreverted_changes(self):
        """Returns a description of each taint, cordon and replica count that differs from the baseline, and of each
        surge annotation on a pod.
        """
        current_state = self._read_mutable_state()
        changes = [
            f"{description}: {baseline_value} -> {current_state[description]}"
            for description, baseline_value in self._baseline_state.items()
            if current_state.get(description, baseline_value) != baseline_value
        ]
        return changes + [
            f"{annotation} on {pod['metadata']['name']}"
            for pod in self.list_pods()
            for annotation in (DETACHED, PREVIOUS_DELETION_COST)
            if annotation in pod["metadata"].get("annotations", {})
        ]

    def start_command(self, *args, policy=None, kubeconfig=None, env=None):
        """Starts `rebalance` with `args`, and returns the `Command`. `policy` is a dict, YAML text or a path."""
        directory = self.output_directory / f"command-{len(self._commands)}"
        directory.mkdir()
        settings = {**SETTINGS, "REBALANCER_KUBECONFIG": str(kubeconfig or self.kubeconfig)}
        if isinstance(policy, dict | str):
            text = policy if isinstance(policy, str) else yaml.safe_dump(policy)
            policy = directory / "policy.yaml"
            policy.write_text(text)
        if policy is not None:
            settings["REBALANCER_POLICY"] = str(policy)
        environment = {**os.environ, **settings, **(env or {})}
        self._commands.append(Command([*map(str, args)], environment, directory, self.pauses_between_retries))
        return self._commands[-1]

    def wait_for_command(self, command, timeout=60):
        result = CommandResult(command.wait(timeout), command.stdout.read_text(), command.stderr.read_text())
        print(
            f"$ rebalance {' '.join(command.args)}\n{result.stdout}{result.stderr}"
        )  # pytest shows it if the test fails
        assert "Traceback" not in result.stderr
        return result

    def run_command(self, *args, timeout=120, **options):
        return self.wait_for_command(self.start_command(*args, **options), timeout)

    def stop_commands(self):
        for command in self._commands:
            if command.poll() is None:
                command.kill()
                self.wait_for_command(command)

    def _read_mutable_state(self):
        state = {}
        for node in self.api.list_items("/api/v1/nodes"):
            name, taints = node["metadata"]["name"], node["spec"].get("taints", [])
            state[f"taints of {name}"] = sorted(
                f"{taint['key']}={taint.get('value', '')}:{taint['effect']}" for taint in taints
            )
            state[f"cordon of {name}"] = node["spec"].get("unschedulable", False)
        for path in SCALABLE_WORKLOAD_PATHS:
            for workload in self.api.list_items(path):
                state["replicas of {namespace}/{name}".format(**workload["metadata"])] = workload["spec"]["replicas"]
        return state
