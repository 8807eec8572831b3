"""Snapshots built from the sandbox's nodes and apps, with no control plane. Replica 0 of `web` is the pod `web-0`."""

import math
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

from rebalancer.analysis.dry_run import plan_dry_run
from rebalancer.cluster.history import History
from rebalancer.cluster.quantities import MIB
from rebalancer.cluster.usage import METRICS_API, Usage
from rebalancer.cluster.well_known import HOSTNAME, TEMPLATE_HASH
from rebalancer.planner.pass_constraints import PassConstraints
from rebalancer.policy.loading import load_policy
from rebalancer.policy.schema import Policy
from rebalancer.sandbox.objects import build_manifest
from tests.support.kubelet_faults import build_started_status
from tests.support.objects import App, Node
from tests.support.scheduler.scheduler_fixture import build_snapshot

NOW = 1_800_000_000
BUILT_IN = load_policy(None).policy
ZONE = "topology.kubernetes.io/zone"
_HASH = {TEMPLATE_HASH: "set"}
UNREADY = {"conditions": [{"type": "Ready", "status": "False"}]}


def format_time_ago(seconds):
    return datetime.fromtimestamp(NOW - seconds, UTC).isoformat()


def build_nodes(count, **fields):
    return [Node(f"n{index}", **fields) for index in range(1, count + 1)]


def build_unmovable_pod(node, cpu=0, memory=0, **fields):
    """Returns a pod without an owner, which adds load to `node` and is never moved."""
    return App(f"ballast-{node}", [node], cpu, memory, kind="Pod", **fields)


def build_policy(strategies, **sections):
    return {"strategies": {strategies: {}} if isinstance(strategies, str) else strategies, **sections}


def build_low_utilization(target=50, **arguments):
    """Returns the LowNodeUtilization configuration with a CPU target of `target` percent."""
    return {"LowNodeUtilization": {"targetThresholds": {"cpu": target}, **arguments}}


def build_spread_spec(app, key=ZONE, when="DoNotSchedule", max_skew=1, **fields):
    constraint = {"maxSkew": max_skew, "topologyKey": key, "whenUnsatisfiable": when, **fields}
    return {"topologySpreadConstraints": [{**constraint, "labelSelector": {"matchLabels": {"app": app}}}]}


def build_anti_affinity_spec(app, key=HOSTNAME):
    terms = [{"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}}]
    return {"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}}


def build_node_preference_spec(key, **weights):
    terms = [
        {"weight": weight, "preference": {"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]}}
        for value, weight in weights.items()
    ]
    return {"affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": terms}}}


def merge_patch(base, patch):
    if not (isinstance(base, dict) and isinstance(patch, dict)):
        return patch
    return base | {key: merge_patch(base.get(key), value) for key, value in patch.items()}


def _build_owner_metadata(owner):
    meta = owner["metadata"]
    reference = {"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": meta["name"], "uid": meta["uid"]}
    return {"ownerReferences": [{**reference, "controller": True}]}


def _build_controllers(app):
    """Returns the workload of `app` and, for a Deployment, its ReplicaSet. The last object owns the pods."""
    if app.kind == "Pod":
        return []
    status = {"observedGeneration": 1, "replicas": len(app.replica_nodes), "updatedReplicas": len(app.replica_nodes)}
    workload = merge_patch(app.build_workload(), {"metadata": {"uid": app.name, "generation": 1}, "status": status})
    if app.kind != "Deployment":
        return [workload]
    metadata = {"uid": f"{app.name}-set", **_build_owner_metadata(workload)}
    hash_patch = {"selector": {"matchLabels": _HASH}, "template": {"metadata": {"labels": _HASH}}}
    return [
        workload,
        build_manifest(
            "apps/v1",
            "ReplicaSet",
            f"{app.name}-set",
            app.namespace,
            metadata=metadata,
            spec=merge_patch(workload["spec"], hash_patch),
        ),
    ]


def _build_pods(app, owners):
    created_at = format_time_ago(app.age_seconds)
    for replica_index, node in enumerate(app.replica_nodes):
        name, template = f"{app.name}-{replica_index}", app.build_pod_template()
        metadata = {**template["metadata"], "uid": name, "creationTimestamp": created_at}
        spec = {**template["spec"], "nodeName": node or ""}
        if app.local_volumes and app.kind == "StatefulSet":
            spec["volumes"] = [{"name": "data", "persistentVolumeClaim": {"claimName": f"data-{name}"}}]
        status = build_started_status(template, None, created_at) if node else {"phase": "Pending"}
        status["qosClass"] = "Burstable" if app.cpu or app.memory else "BestEffort"
        metadata["labels"] |= _HASH if app.kind == "Deployment" else {}
        metadata |= _build_owner_metadata(owners[-1]) if owners else {}
        yield build_manifest("v1", "Pod", name, app.namespace, metadata=metadata, spec=spec, status=status)


def _add_budget_status(budget, pods):
    """Returns `budget` with the status that the disruption controller would compute from `pods`."""

    def resolve_pod_count(value):
        return value if isinstance(value, int) else math.ceil(int(value[:-1]) * len(pods) / 100)

    spec, required_labels = budget["spec"], budget["spec"]["selector"]["matchLabels"].items()
    pods = [pod for pod in pods if required_labels <= pod["metadata"]["labels"].items()]
    conditions = [
        (condition["type"], condition["status"]) for pod in pods for condition in pod["status"].get("conditions", ())
    ]
    healthy_count = conditions.count(("Ready", "True"))
    desired_healthy_count = (
        resolve_pod_count(spec["minAvailable"])
        if "minAvailable" in spec
        else len(pods) - resolve_pod_count(spec["maxUnavailable"])
    )
    status = {
        "currentHealthy": healthy_count,
        "desiredHealthy": desired_healthy_count,
        "disruptionsAllowed": max(0, healthy_count - desired_healthy_count),
    }
    return {**budget, "status": {**status, "expectedPods": len(pods)}}


@dataclass
class Cluster:
    """A description of a cluster, from which its manifests, its snapshot or the plan of a dry run are built."""

    nodes: list[Node]
    apps: list[App]
    objects: list[dict] = field(default_factory=list)
    edits: dict[str, dict] = field(default_factory=dict)
    """Each patch is merged into the pod or controller of that name."""
    measured: bool = False
    """Whether the snapshot has usage from the metrics API."""
    history: History = field(default_factory=History)

    def build_manifests(self):
        controllers, pods, other_objects = [], [], [*self.objects, *(node.to_manifest() for node in self.nodes)]
        for app in self.apps:
            owners = _build_controllers(app)
            controllers += map(self._apply_edits, owners)
            pods += map(self._apply_edits, _build_pods(app, owners))
            other_objects += app.build_volumes()
        other_objects += [
            build_manifest("v1", "Namespace", name) for name in sorted({app.namespace for app in self.apps})
        ]
        budgets = [_add_budget_status(budget, pods) for app in self.apps for budget in app.build_disruption_budgets()]
        return [*reversed(other_objects), *controllers, *pods, *budgets]

    def _apply_edits(self, item):
        return merge_patch(item, self.edits.get(item["metadata"]["name"], {}))

    def build_snapshot(self, manifests=None):
        snapshot = build_snapshot(manifests or self.build_manifests())
        snapshot.now, snapshot.history = NOW, self.history
        if self.measured:
            snapshot.usage[METRICS_API] = self.build_usage()
        return snapshot

    def build_usage(self):
        usage = Usage({node.name: {"cpu": 0, "memory": 0} for node in self.nodes}, {})
        for app in self.apps:
            cpu, memory = app.usage or (app.cpu, app.memory)
            for replica_index, node in enumerate(app.replica_nodes):
                if node:
                    usage.pods[f"{app.namespace}/{app.name}-{replica_index}"] = {"cpu": cpu, "memory": memory * MIB}
                    usage.nodes[node]["cpu"] += cpu
                    usage.nodes[node]["memory"] += memory * MIB
        return usage

    def plan_pass(self, policy=BUILT_IN, snapshot=None, **constraints):
        result = plan_dry_run(
            snapshot or self.build_snapshot(), Policy.model_validate(policy), PassConstraints(**constraints)
        )
        return Plan(self, policy, result)


class Plan:
    """A dry run's result, indexed by pod name for short assertions."""

    def __init__(self, cluster, policy, result):
        self.cluster, self.policy, self.result = cluster, policy, result
        self.moves = {move.pod: move.to for move in result.moves}
        self.moved = [move.pod for move in result.moves]
        self.waves = [move.wave for move in result.moves]
        self.held = {held_pod.pod: held_pod.reason for held_pod in result.held}
        self.details = {held_pod.pod: held_pod.detail for held_pod in result.held}
        self.findings = " | ".join(result.findings)
        self._second_pass = None

    def build_resulting_cluster(self):
        """Returns the cluster long after the moves.

        Each replacement is on its likeliest node, and has the old pod's name.
        """
        apps = [
            replace(
                app,
                replica_nodes=[
                    self.moves.get(f"{app.name}-{replica_index}") or node
                    for replica_index, node in enumerate(app.replica_nodes)
                ],
            )
            for app in self.cluster.apps
        ]
        edits = {name: edit for name, edit in self.cluster.edits.items() if not self.moves.get(name)}
        return replace(self.cluster, apps=apps, edits=edits)

    def plan_second_pass(self):
        """Returns the plan of a second pass, which is cached."""
        self._second_pass = self._second_pass or self.build_resulting_cluster().plan_pass(self.policy)
        return self._second_pass
