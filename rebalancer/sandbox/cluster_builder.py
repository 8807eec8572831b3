"""Builds a cluster with a specified initial placement.

The real controllers create the pods while scheduling is paused, and each pod is then bound to its node. No template
names a node, so the scheduler can select any node for a replacement.
"""

from collections import Counter
from collections.abc import Sequence
from functools import partial

from rebalancer.sandbox.api import Json, wait_until
from rebalancer.sandbox.metrics import Usage
from rebalancer.sandbox.objects import App, Node
from rebalancer.sandbox.pods import get_app_name, get_controller_reference, is_ready, is_terminating
from rebalancer.sandbox.session import Sandbox


def populate_cluster(
    sandbox: Sandbox, nodes: Sequence[Node], apps: Sequence[App] = (), objects: Sequence[Json] = ()
) -> None:
    """Creates `nodes`, `objects` and `apps` in `sandbox`, and waits until the pods are ready and their controllers'
    statuses are current.

    `objects` are additional manifests, created before `apps`. Outages are counted from the time that this returns.
    """
    api = sandbox.api
    with sandbox.pause_scheduling():
        for manifest in (*(node.to_manifest() for node in nodes), *objects):
            api.create_object(manifest)
        workloads = [_create_app(sandbox, app) for app in apps]
        for app, workload in zip(apps, workloads, strict=True):
            _bind_app_pods(sandbox, app, workload)
        sandbox.kubelet.wait_for_sync()
    sandbox.wait_until_stable(quiet_seconds=0)
    for app, workload in zip(apps, workloads, strict=True):
        wait_until(
            f"the status of {app.name} and its PodDisruptionBudgets",
            partial(_is_status_current, sandbox, app, workload),
        )
    sandbox.kubelet.start_recording()


def _create_app(sandbox: Sandbox, app: App) -> Json:
    sandbox.metrics.usage[app.name] = Usage(app.cpu, app.memory)
    for pdb in app.build_disruption_budgets():
        sandbox.api.create_object(pdb)
    return sandbox.api.create_object(app.build_workload())


def _find_controller_uid(sandbox: Sandbox, workload: Json) -> str | None:
    """Returns the UID of the controller of the pods of `workload`, or None if it does not exist yet.

    A name could also match a deleted workload's pods.
    """
    uid: str = workload["metadata"]["uid"]
    if workload["kind"] != "Deployment":
        return uid
    namespace, name = workload["metadata"]["namespace"], workload["metadata"]["name"]
    replica_sets = sandbox.api.list_items(
        f"/apis/apps/v1/namespaces/{namespace}/replicasets?resourceVersion=0&labelSelector=app={name}"
    )
    return next(
        (
            replica_set["metadata"]["uid"]
            for replica_set in replica_sets
            if get_controller_reference(replica_set)["uid"] == uid
        ),
        None,
    )


def _bind_app_pods(sandbox: Sandbox, app: App, workload: Json) -> None:
    """Binds each pod of `app` when it is created, since an ordered StatefulSet creates a pod only when the previous one
    is ready.
    """
    controller_uid = wait_until(f"the ReplicaSet of {app.name}", lambda: _find_controller_uid(sandbox, workload))
    unassigned_nodes, seen_uids = dict(enumerate(app.replica_nodes)), set()

    def bind_new_pods() -> bool:
        for pod in sandbox.kubelet.list_pods():
            if get_controller_reference(pod)["uid"] == controller_uid and pod["metadata"]["uid"] not in seen_uids:
                seen_uids.add(pod["metadata"]["uid"])
                if (replica_index := _find_replica_index(app, pod, unassigned_nodes)) in unassigned_nodes:
                    sandbox.bind_pod(pod, unassigned_nodes.pop(replica_index), app.age_seconds)
        return not unassigned_nodes

    wait_until(
        f"the {len(app.replica_nodes)} pods of {app.name} to be created", bind_new_pods, 30 + len(app.replica_nodes)
    )


def _find_replica_index(app: App, pod: Json, unassigned_nodes: dict[int, str | None]) -> int:
    """Returns the index into `app.replica_nodes` that corresponds to `pod`, or -1."""
    if app.kind == "StatefulSet":
        return int(pod["metadata"]["name"].rpartition("-")[2])
    if app.kind == "DaemonSet":
        required = pod["spec"]["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
        (target_node,) = required["nodeSelectorTerms"][0]["matchFields"][0]["values"]
        return next((replica_index for replica_index, node in unassigned_nodes.items() if node == target_node), -1)
    return next(iter(unassigned_nodes), -1)


def _is_status_current(sandbox: Sandbox, app: App, workload: Json) -> bool:
    """Returns whether the statuses of `workload` and of the PDBs of `app` match the current pods."""
    api = sandbox.api
    counts_by_readiness = Counter(
        is_ready(pod)
        for pod in sandbox.kubelet.list_pods()
        if (pod["metadata"]["namespace"], get_app_name(pod)) == (app.namespace, app.name) and not is_terminating(pod)
    )
    if app.kind != "Pod":
        status = api.get(api.get_object_path(workload))["status"]
        ready_count = status.get({"Job": "ready", "DaemonSet": "numberReady"}.get(app.kind, "readyReplicas"), 0)
        if ready_count != counts_by_readiness[True] or status.get("replicas", counts_by_readiness.total()) not in (
            counts_by_readiness.total(),
            len(app.replica_nodes),
        ):
            return False
        if app.kind != "Job" and "observedGeneration" not in status:
            return False
    for spec, pdb in zip(app.budgets, app.build_disruption_budgets(), strict=True):
        status = api.get(api.get_object_path(pdb))["status"]
        if not status.get("conditions"):
            return False
        # The disruption controller can't count the pods of a kind that has no scale subresource.
        has_failed = app.kind in ("Job", "DaemonSet", "Pod") and status["conditions"][0]["reason"] == "SyncFailed"
        # A PDB with a custom selector may match other pods too, so its count cannot be checked here.
        if not has_failed and "selector" not in spec and status["currentHealthy"] != counts_by_readiness[True]:
            return False
    return True
