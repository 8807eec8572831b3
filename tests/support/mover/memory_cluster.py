"""An in-memory cluster with a simulated clock: workload controllers, a scheduler, kubelets and PDBs."""

import heapq
import itertools
from collections import defaultdict
from dataclasses import dataclass
from datetime import UTC, datetime

import msgspec

from rebalancer.cluster.well_known import DELETION_COST, STEERING_TAINT, TEMPLATE_HASH
from rebalancer.sandbox.objects import build_manifest
from tests.support.kubelet_faults import Fault, build_started_status
from tests.support.planner.clusters import NOW, merge_patch

CRASH_AFTER_READY, CRASH_SECONDS = "crashes soon after it is ready", 1.5


@dataclass
class Delays:
    """How many seconds each part of the cluster takes to react."""

    controller: float
    budget: float
    start: float
    stop: float
    pod_watch: float
    other_watches: float


def get_name(item):
    return item["metadata"]["name"]


def get_app_name(pod):
    return pod["metadata"]["labels"]["app"]


def get_node_name(pod):
    return pod["spec"].get("nodeName", "")


def get_annotations(pod):
    return pod["metadata"].get("annotations", {})


def is_ready(item):
    return any(
        condition["type"] == "Ready" and condition["status"] == "True"
        for condition in item["status"].get("conditions", ())
    )


def is_tainted(node):
    return any(taint["key"] == STEERING_TAINT for taint in node["spec"].get("taints", ()))


def apply_merge_patch(base, patch):
    """Returns `base` with the JSON merge patch `patch` applied, in which null removes a key."""
    if not isinstance(patch, dict):
        return patch
    changed = (base or {}) | {key: apply_merge_patch((base or {}).get(key), value) for key, value in patch.items()}
    return {key: value for key, value in changed.items() if value is not None}


class MemoryCluster:
    """Objects are plain JSON, by kind and name. A write makes a new object, and a pod's UID is its name,
    except for a StatefulSet's replacement."""

    def __init__(self, manifests, delays, random):
        self.now, self.delays, self._random = float(NOW), delays, random
        self.objects = defaultdict(dict)
        self.changes = []
        """Each write, as its timestamp, its kind, and the line that a watch would send."""
        self.faults = {}
        """By app, how its new pods fail to start."""
        self.refused_apps = set()
        """Admission refuses the new pods of these apps."""
        self.misplaced_apps = set()
        """The scheduler puts the new pods of these apps on a random node."""
        self.created_at, self.bindings = {}, set()
        self.scaled_at = {}
        """By app, when the replica count of one of its ReplicaSets last changed."""
        self.on_scale_down = lambda pod: None
        self._timers, self._sequence, self._scheduled_jobs, self.ready_at = [], itertools.count(1), set(), {}
        for item in manifests:
            self.put_object(item)

    def call_later(self, seconds, job, *arguments):
        heapq.heappush(self._timers, (self.now + seconds, next(self._sequence), job, arguments))

    def sleep(self, seconds):
        end_time = self.now + seconds
        while self._timers and self._timers[0][0] <= end_time:
            self.now, _, job, arguments = heapq.heappop(self._timers)
            job(*arguments)
        self.now = end_time

    def format_timestamp(self):
        return datetime.fromtimestamp(int(self.now), UTC).isoformat()

    def put_object(self, item):
        item = merge_patch(item, {"metadata": {"uid": item["metadata"].get("uid", get_name(item))}})
        item["metadata"]["resourceVersion"] = str(next(self._sequence))
        self.objects[item["kind"]][get_name(item)] = item
        self._emit_watch_event("MODIFIED", item)

    def patch_object(self, kind, name, patch):
        if (before := self.objects[kind].get(name)) and (after := apply_merge_patch(before, patch)) != before:
            if kind == "ReplicaSet" and "spec" in patch:
                self.scaled_at[_get_owner_name(before)] = self.now
            self.put_object(after)
        return self.objects[kind].get(name)

    def remove_object(self, kind, name):
        if item := self.objects[kind].pop(name, None):
            self._emit_watch_event("DELETED", item)

    def _emit_watch_event(self, event_type, item):
        self.changes.append((self.now, item["kind"], msgspec.json.encode({"type": event_type, "object": item}) + b"\n"))
        self.schedule_controllers()

    def schedule_controllers(self):
        for delay, job in ((self.delays.controller, self._reconcile_workloads), (self.delays.budget, self._sync_pdbs)):
            if job not in self._scheduled_jobs:
                self._scheduled_jobs.add(job)
                self.call_later(delay, self._run_job, job)

    def _run_job(self, job):
        self._scheduled_jobs.discard(job)
        job()

    def list_pods(self, app=None):
        """Returns the pods that are not terminating, of `app` or of all apps."""
        live = (pod for pod in self.objects["Pod"].values() if "deletionTimestamp" not in pod["metadata"])
        return [pod for pod in live if app in (None, get_app_name(pod))]

    def is_serving(self, pod):
        node = self.objects["Node"].get(get_node_name(pod))
        return bool(node) and is_ready(node) and is_ready(pod)

    def list_serving_pods(self, app):
        return [get_name(pod) for pod in self.list_pods(app) if self.is_serving(pod)]

    def delete_pod(self, name):
        if (pod := self.objects["Pod"].get(name)) and "deletionTimestamp" not in pod["metadata"]:
            self.patch_object("Pod", name, {"metadata": {"deletionTimestamp": self.format_timestamp()}})
            self.call_later(self.get_stop_seconds(pod), self.remove_object, "Pod", name)

    def get_stop_seconds(self, pod):
        return self.delays.stop

    def _get_applicable_pdb(self, pod):
        return self.objects["PodDisruptionBudget"].get(f"{get_app_name(pod)}-0") if is_ready(pod) else None

    def is_eviction_allowed(self, pod):
        budget = self._get_applicable_pdb(pod)
        return not budget or budget["status"]["disruptionsAllowed"] > 0

    def evict_pod(self, pod):
        if budget := self._get_applicable_pdb(pod):
            status = {"disruptionsAllowed": budget["status"]["disruptionsAllowed"] - 1}
            self.patch_object("PodDisruptionBudget", get_name(budget), {"status": status})
        self.delete_pod(get_name(pod))

    def get_replica_count(self, app):
        return (self.objects["Deployment"].get(app) or self.objects["StatefulSet"][app])["spec"]["replicas"]

    def crash_pod(self, name):
        if pod := self.objects["Pod"].get(name):
            self.patch_object(
                "Pod", name, {"status": build_started_status(pod, Fault.CRASH_LOOP, self.format_timestamp())}
            )

    def start_rollout(self, app):
        old = self._list_replica_sets(app)[-1]
        revision = f"v{next(self._sequence)}"
        labels = {TEMPLATE_HASH: revision}
        spec = {"replicas": 0, "selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}}}
        self.update_deployment(app, {})
        name = f"{app}-{revision}"
        metadata = {"name": name, "uid": name, "creationTimestamp": self.format_timestamp()}
        self.put_object(merge_patch(old, {"metadata": metadata, "spec": spec}))

    def update_deployment(self, app, spec):
        generation = self.objects["Deployment"][app]["metadata"]["generation"] + 1
        self.patch_object("Deployment", app, {"metadata": {"generation": generation}, "spec": spec})

    def _list_replica_sets(self, app):
        """Returns the ReplicaSets of `app`, oldest first."""
        return [
            replica_set for replica_set in self.objects["ReplicaSet"].values() if _get_owner_name(replica_set) == app
        ]

    def _list_members(self, replica_set):
        return [pod for pod in self.list_pods() if _get_owner_name(pod) == get_name(replica_set)]

    def _reconcile_workloads(self):
        for app, deployment in list(self.objects["Deployment"].items()):
            self._sync_deployment(app, deployment)
            for replica_set in self._list_replica_sets(app):
                self._sync_replica_set(app, replica_set)
        for app, stateful_set in list(self.objects["StatefulSet"].items()):
            self._sync_stateful_set(app, stateful_set)
        for pod in self.list_pods():
            if not get_node_name(pod):
                self._schedule_pod(pod)

    def _sync_deployment(self, app, deployment):
        """Scales the ReplicaSets of `deployment`. During a rollout, one old pod is removed for each ready new pod."""
        *older, newest = self._list_replica_sets(app)
        desired_count, updated = deployment["spec"]["replicas"], self._list_members(newest)
        self.patch_object("ReplicaSet", get_name(newest), {"spec": {"replicas": desired_count}})
        deficit = max(0, desired_count - sum(map(is_ready, updated)))
        for replica_set in older:
            self.patch_object(
                "ReplicaSet",
                get_name(replica_set),
                {"spec": {"replicas": min(replica_set["spec"]["replicas"], deficit)}},
            )
        total_count = len(updated) + sum(len(self._list_members(replica_set)) for replica_set in older)
        status = {"observedGeneration": deployment["metadata"]["generation"], "updatedReplicas": len(updated)}
        self.patch_object("Deployment", app, {"status": status | {"replicas": total_count}})

    def _sync_replica_set(self, app, replica_set):
        members = self._list_members(replica_set)
        excess = len(members) - replica_set["spec"]["replicas"]
        is_refused = excess < 0 and app in self.refused_apps
        conditions = [{"type": "ReplicaFailure", "status": "True"}] if is_refused else []
        self.patch_object("ReplicaSet", get_name(replica_set), {"status": {"conditions": conditions}})
        for _ in range(0 if is_refused else -excess):
            self._create_pod(replica_set, f"{get_name(replica_set)}-{next(self._sequence)}")
        for pod in sorted(members, key=self._get_scale_down_rank)[:excess] if excess > 0 else ():
            self.on_scale_down(pod)
            self.delete_pod(get_name(pod))

    def _sync_stateful_set(self, app, stateful_set):
        """Recreates each deleted pod of `stateful_set` under its previous name."""
        for name in (f"{app}-{ordinal}" for ordinal in range(stateful_set["spec"]["replicas"])):
            if name not in self.objects["Pod"] and app not in self.refused_apps:
                self._create_pod(stateful_set, name)

    def _get_scale_down_rank(self, pod):
        """Returns the sort key of `pod` in the real ReplicaSet controller's deletion order, which compares ages by
        their base-2 logarithm.
        """
        colocated_count = sum(
            get_node_name(sibling) == get_node_name(pod) and _get_owner_name(sibling) != get_app_name(pod)
            for sibling in self.list_pods(get_app_name(pod))
        )
        ready_age_rank = int((self.now - self.ready_at.get(get_name(pod), NOW - 3600)) * 1e9).bit_length()
        state = bool(get_node_name(pod)), pod["status"]["phase"] == "Running", is_ready(pod)
        return *state, int(get_annotations(pod).get(DELETION_COST, 0)), -colocated_count, ready_age_rank, get_name(pod)

    def _create_pod(self, controller, name):
        template, uid = controller["spec"]["template"], name
        if controller["kind"] == "StatefulSet":
            uid = f"{name}-{next(self._sequence)}"
        owner = {"apiVersion": "apps/v1", "kind": controller["kind"], "name": get_name(controller), "controller": True}
        metadata = template["metadata"] | {"uid": uid, "creationTimestamp": self.format_timestamp()}
        metadata["ownerReferences"] = [owner | {"uid": controller["metadata"]["uid"]}]
        self.created_at[name] = self.now
        status = {"phase": "Pending"}
        self.put_object(
            build_manifest("v1", "Pod", name, "default", metadata=metadata, spec=template["spec"], status=status)
        )

    def _schedule_pod(self, pod):
        """Binds `pod`.

        Prefers nodes without a steering taint, then nodes with fewer of its siblings, then the lowest CPU requests.
        """

        def rank_node(node):
            node_pods = [
                other_pod for other_pod in self.objects["Pod"].values() if get_node_name(other_pod) == get_name(node)
            ]
            sibling_count = sum(
                _get_owner_name(other_pod) == _get_owner_name(pod) and "deletionTimestamp" not in other_pod["metadata"]
                for other_pod in node_pods
            )
            return is_tainted(node), sibling_count, sum(map(_get_cpu_request, node_pods))

        nodes = [node for node in self.objects["Node"].values() if is_ready(node) and not node["spec"]["unschedulable"]]
        nodes = [
            node
            for node in nodes
            if rank_node(node)[2] + _get_cpu_request(pod) <= int(node["status"]["allocatable"]["cpu"][:-1])
        ]
        if not nodes:
            condition = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
            self.patch_object("Pod", get_name(pod), {"status": {"conditions": [condition]}})
            return
        node = get_name(
            self._random.choice(nodes) if get_app_name(pod) in self.misplaced_apps else min(nodes, key=rank_node)
        )
        self.bindings.add((get_app_name(pod), node))
        self.patch_object("Pod", get_name(pod), {"spec": {"nodeName": node}, "status": {"conditions": []}})
        self.call_later(self.delays.start * self._random.uniform(0.5, 2), self._start_pod, get_name(pod))

    def _start_pod(self, name):
        pod = self.objects["Pod"].get(name)
        node = pod and self.objects["Node"].get(get_node_name(pod))
        if not (node and is_ready(node)):
            return
        fault = self.faults.get(get_app_name(pod))
        if fault == CRASH_AFTER_READY:
            self.call_later(CRASH_SECONDS, self.crash_pod, name)
        self.ready_at[name] = self.now
        status = build_started_status(pod, None if fault == CRASH_AFTER_READY else fault, self.format_timestamp())
        self.patch_object("Pod", name, {"status": status})

    def _sync_pdbs(self):
        for name, budget in list(self.objects["PodDisruptionBudget"].items()):
            app = budget["spec"]["selector"]["matchLabels"]["app"]
            expected_count, healthy_count = self.get_replica_count(app), sum(map(is_ready, self.list_pods(app)))
            required_count = budget["spec"].get("minAvailable") or max(
                0, expected_count - budget["spec"]["maxUnavailable"]
            )
            status = {"expectedPods": expected_count, "currentHealthy": healthy_count, "desiredHealthy": required_count}
            allowed_count = max(0, healthy_count - required_count) if expected_count else 0
            self.patch_object("PodDisruptionBudget", name, {"status": status | {"disruptionsAllowed": allowed_count}})


def _get_owner_name(item):
    return next((reference["name"] for reference in item["metadata"].get("ownerReferences", ())), None)


def _get_cpu_request(pod):
    return int(pod["spec"]["containers"][0]["resources"]["requests"]["cpu"][:-1])
