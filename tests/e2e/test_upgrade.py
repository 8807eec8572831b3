"""One command drains every node of a cluster that has databases, operators, slow starters and a rollout in progress."""

import contextlib
import signal
import time

from rebalancer.cluster.well_known import DETACHED, HOSTNAME, REBALANCER_LABEL, REPLACEMENT_TIMEOUT
from rebalancer.sandbox import wait_until
from rebalancer.sandbox.api import ApiError, get_pod_path
from rebalancer.sandbox.objects import build_manifest
from rebalancer.sandbox.pods import get_app_name, get_condition_status, get_node_name, is_ready, is_terminating
from tests.support.kubelet_faults import Fault
from tests.support.objects import App, Node
from tests.support.planner.clusters import build_anti_affinity_spec

NODE_NAMES = ["n1", "n2", "n3"]
BUDGETS_PATH = "/apis/policy/v1/poddisruptionbudgets"
INSTANCE_ROLES = {"pg-1": "primary", "pg-2": "replica", "pg-3": "replica"}
OPERATOR = {"apiVersion": "db.example/v1", "kind": "Cluster", "name": "pg", "uid": "pg", "controller": True}
# --replacement-timeout is this short to test the slow starter, so the other apps override it.
DEFAULT_TIMEOUT_SECONDS, LONG_TIMEOUT = 1, {REPLACEMENT_TIMEOUT: "1m"}
STARTUP_PROBE = {"startupProbe": {"tcpSocket": {"port": 80}, "failureThreshold": 6}}


def build_database():
    return App("db", NODE_NAMES, kind="StatefulSet", local_volumes=True, budgets=[{"maxUnavailable": 1}])


def build_instance(name, role):
    """Returns the manifest of one of the operator's pods, which never share a node."""
    spec, metadata = build_anti_affinity_spec("pg"), {"ownerReferences": [OPERATOR]}
    app = App(name, [], kind="Pod", labels={"app": "pg", "role": role}, pod_spec=spec, workload_metadata=metadata)
    return app.build_workload()


def build_role_budget(role):
    spec = {"selector": {"matchLabels": {"role": role}}, "minAvailable": 1}
    return build_manifest("policy/v1", "PodDisruptionBudget", role, "default", spec=spec)


class Actors:
    """The operator, and the processes in the containers of the Job, the lock holder, the JVM and the rollout."""

    def __init__(self, cluster, log_path):
        """The operator and the rollout proceed only when `log_path` shows that the drain waits for them."""
        self._cluster, self._log_path = cluster, log_path
        self._start_times, self._switchover_count = {}, 0

    def reconcile(self):
        nodes, pods = self._cluster.api.list_items("/api/v1/nodes"), self._cluster.api.list_items("/api/v1/pods")
        cordoned = {node["metadata"]["name"] for node in nodes if node["spec"].get("unschedulable")}
        self._reconcile_instances([pod for pod in pods if get_app_name(pod) == "pg"], cordoned)
        ready_apps = {get_app_name(pod) for pod in pods if is_ready(pod) and not is_terminating(pod)}
        for pod in (pod for pod in pods if not is_terminating(pod)):
            app = get_app_name(pod)
            if app == "job" and get_node_name(pod) in cordoned and pod["status"]["phase"] == "Running":
                self._cluster.set_status(pod, phase="Succeeded")
            elif get_condition_status(pod, "Ready") == "False":
                age = time.monotonic() - self._start_times.setdefault(pod["metadata"]["uid"], time.monotonic())
                is_started = {"leader": app not in ready_apps, "jvm": age > 2 * DEFAULT_TIMEOUT_SECONDS}
                if is_started.get(app, "Waiting for the rollout" in self._log_path.read_text()):
                    self._cluster.set_health(pod, None)

    def _reconcile_instances(self, instances, cordoned):
        for name in INSTANCE_ROLES.keys() - {pod["metadata"]["name"] for pod in instances}:
            self._cluster.api.create_object(build_instance(name, "replica"))
        primaries = [pod for pod in instances if pod["metadata"]["labels"]["role"] == "primary"]
        candidates = [pod for pod in instances if is_ready(pod) and get_node_name(pod) not in cordoned]
        wait_count = self._log_path.read_text().count("Waiting for the PodDisruptionBudget default/primary")
        if wait_count > self._switchover_count and get_node_name(primaries[0]) in cordoned and candidates:
            self._switchover_count += 1
            for pod, role in ((candidates[0], "primary"), (primaries[0], "replica")):
                self._cluster.api.patch(get_pod_path(pod), {"metadata": {"labels": {"role": role}}})


def test_one_rolling_drain_finishes_with_no_outage_but_the_accepted_one(cluster):
    apps = [
        build_database(),
        App("web", ["n1"], annotations=LONG_TIMEOUT),
        App("rebalancer", ["n2"], labels=dict([REBALANCER_LABEL]), annotations=LONG_TIMEOUT),
        App("job", ["n2"], kind="Job"),
        App("jvm", ["n3"], container=STARTUP_PROBE),
        App("leader", ["n3"], annotations={REPLACEMENT_TIMEOUT: "4s"}),
    ]
    cluster.populate(list(map(Node, NODE_NAMES)), apps, list(map(build_role_budget, ["primary", "replica"])))
    for name, role in INSTANCE_ROLES.items():
        cluster.api.create_object(build_instance(name, role))
    wait_until(
        "the PDBs to count the instances",
        lambda: sum(budget["status"]["currentHealthy"] for budget in cluster.api.list_items(BUDGETS_PATH)) == 6,
    )
    cluster.kubelet.wait_for_sync()
    cluster.kubelet.start_recording()
    original_uids = {pod["metadata"]["uid"] for pod in cluster.list_pods() if get_app_name(pod) != "job"}
    cluster.kubelet.faults |= dict.fromkeys(("web", "jvm", "leader"), Fault.NEVER_READY)
    # The new revision avoids n1, so that the drain has only the old pod to wait for.
    term = {"matchExpressions": [{"key": HOSTNAME, "operator": "NotIn", "values": ["n1"]}]}
    affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}}
    new_version = {"spec": {"template": {"spec": {"affinity": affinity}}}}
    cluster.api.patch("/apis/apps/v1/namespaces/default/deployments/web", new_version)

    flags = "--rolling --wait-for-budgets --wait-for-jobs --allow-pending --allow-downtime --timeout=1m -o json"
    command = cluster.start_command(
        "drain", *NODE_NAMES, *flags.split(), f"--replacement-timeout={DEFAULT_TIMEOUT_SECONDS}s"
    )
    actors = Actors(cluster, command.stderr)
    while command.poll() is None:
        with contextlib.suppress(ApiError):
            actors.reconcile()
        time.sleep(0.2)
    result = cluster.wait_for_command(command)

    assert (result.code, result.json["ending"], result.json["held"]) == (0, "complete", [])
    for awaited in ("the rollout of Deployment/web", "the PodDisruptionBudget default/primary"):
        assert f"Waiting for {awaited}" in result.stderr
    remaining_pods = [pod for pod in cluster.list_pods() if get_app_name(pod) != "job"]
    assert len(remaining_pods) == len(original_uids) and all(map(is_ready, remaining_pods))
    assert original_uids.isdisjoint(pod["metadata"]["uid"] for pod in remaining_pods)
    assert {app: count for app, count in cluster.get_outage_counts().items() if app != "job"} == {"leader": 1}
    assert (cluster.get_max_unavailable("db"), cluster.get_max_unavailable("pg")) == (1, 1)
    assert cluster.list_unreverted_changes() == []


def test_a_killed_rolling_drain_resumes_despite_its_detached_and_pending_pods(cluster):
    def count_detached_pods():
        return sum(DETACHED in pod["metadata"].get("annotations", {}) for pod in cluster.list_pods())

    def kill_drain_when(description, condition):
        command = cluster.start_command(*arguments, env=short_lease)
        wait_until(description, condition)
        command.kill()
        assert cluster.wait_for_command(command).code == -signal.SIGKILL

    arguments, short_lease = ("drain", "n1", "n2", "--rolling", "--allow-pending"), {"REBALANCER_LEASE_DURATION": "3s"}
    cluster.populate(list(map(Node, NODE_NAMES)), [build_database(), App("web", ["n1"])])
    cluster.kubelet.faults |= dict.fromkeys(("web", "db"), Fault.NEVER_READY)
    kill_drain_when("web to be detached", count_detached_pods)
    del cluster.kubelet.faults["web"]

    def find_starting_replica():
        return next((pod for pod in cluster.list_pods("db") if get_condition_status(pod, "Ready") == "False"), None)

    kill_drain_when("db-0 to be back on its node", find_starting_replica)
    cluster.kubelet.faults.clear()
    command = cluster.start_command(*arguments)
    wait_until(
        "the drain to wait",
        lambda: "Waiting for default/StatefulSet/db" in command.stderr.read_text() or command.poll() is not None,
    )
    assert "db-1" not in cluster.list_evictions()
    if replica := find_starting_replica():
        cluster.set_health(replica, None)
    assert cluster.wait_for_command(command).code == 0
    assert (cluster.get_max_unavailable("db"), cluster.get_outage_counts(), cluster.list_unreverted_changes()) == (
        1,
        {},
        [],
    )
