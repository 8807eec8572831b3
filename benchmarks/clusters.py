"""Seeded clusters with 30 pods per node, in which a tenth of the nodes have just joined."""

import heapq
import random
import time
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, count

import msgspec

from benchmarks import apps
from benchmarks.variants import VARIANTS
from rebalancer.cluster.api import core
from rebalancer.cluster.kinds import KINDS
from rebalancer.cluster.quantities import CPU, MEMORY
from rebalancer.cluster.snapshot import Snapshot
from rebalancer.cluster.usage import METRICS_API, Usage
from rebalancer.cluster.well_known import HOSTNAME, TEMPLATE_HASH, ZONE
from rebalancer.sandbox.api import Json
from rebalancer.sandbox.objects import App, Node, build_manifest, build_taint

SCENARIOS = {
    "typical": "Deployments of 1 to 40 replicas; a tenth have anti-affinity, a tenth spread, a fifth a budget",
    "apps": "pod specs like real apps', with mounts, probes and sidecars, in Deployments of mostly 1 to 3 replicas",
    "settled": "typical, but level and with no two replicas on a node, so that nothing has to move",
    "apart": "every pod has required anti-affinity",
    "spread": "every pod has hard and soft spread constraints",
    "unique": "every pod is a Deployment of its own, with requests of its own",
    "giant": "one Deployment has two replicas for each node",
    "crowded": "every workload has a budget and a Service, all in one namespace",
    "zonal": "StatefulSets with a zonal volume for each pod",
    "aged": "typical, with the ten old ReplicaSets that each Deployment keeps",
    "daemons": "typical, but a fifth of the pods belong to DaemonSets",
    "troubled": "typical, with work for each strategy: new taints and labels, restarts, Failed and Pending pods",
    "tenants": "typical, in pools of ten nodes that each have a taint of their own",
    "scaled-up": "typical, just after a scale-up that doubled the nodes",
    **{name: variant.description for name, variant in VARIANTS.items()},
}
PODS_PER_NODE = 30
CREATION_TIMESTAMP = "2025-06-01T00:00:00Z"
_MIXED_SCENARIOS = ("typical", "apps", "settled", "aged", "daemons", "troubled", "tenants", "scaled-up")
_REVISION = "7c9d5b6f4"
_REPLICA_COUNTS = [1, 2, 2, 3, 3, 5, 8, 12, 24, 40]


def generate_objects(node_count: int, scenario: str = "typical", seed: int = 1) -> Iterator[Json]:
    if variant := VARIANTS.get(scenario):
        yield from chain.from_iterable(
            map(variant.edit_object, generate_objects(node_count, variant.base_scenario, seed))
        )
        return
    rng = random.Random(seed)
    tenant_count = max(1, node_count // 10) if scenario == "tenants" else 0
    nodes = [_build_node(rng, index, tenant_count) for index in range(node_count)]
    old_nodes = nodes[: node_count - node_count // (2 if scenario == "scaled-up" else 10)]
    pod_count = PODS_PER_NODE * (len(old_nodes) if scenario == "scaled-up" else node_count)
    weights = [node.cpu * rng.uniform(1, 2) for node in old_nodes]
    slots_by_pool: dict[str, list[Node]] = {"general": [], "batch": []}
    daemon_set_count = PODS_PER_NODE // 5 if scenario == "daemons" else 0
    for node in rng.choices(old_nodes, weights, k=pod_count - node_count * daemon_set_count):
        slots_by_pool.setdefault(node.labels["pool"], []).append(node)
    namespaces = ["shared"] if scenario == "crowded" else [f"team-{index}" for index in range(80)]
    yield from (
        _add_server_metadata(build_manifest("v1", "Namespace", name, status={"phase": "Active"})) for name in namespaces
    )
    app_indexes = count()
    for pool, free_slots in slots_by_pool.items():
        load_heap = [(0.0, index) for index, node in enumerate(nodes) if node.labels["pool"] == pool]
        while free_slots:
            index = next(app_indexes)
            replica_count = (
                1
                if scenario == "unique"
                else rng.choice(apps.REPLICA_COUNTS if scenario == "apps" else _REPLICA_COUNTS)
            )
            replica_count = 2 * node_count if scenario == "giant" and not index else replica_count
            replica_nodes = [free_slots.pop() for _ in range(min(replica_count, len(free_slots)))]
            app = _build_app(rng, f"app-{index}", namespaces[index % len(namespaces)], pool, scenario)
            if scenario == "settled":
                replica_nodes = _select_least_loaded_nodes(nodes, load_heap, app, len(replica_nodes))
            elif "affinity" in app.pod_spec:
                replica_nodes = (
                    list({node.name: node for node in replica_nodes}.values()) + replica_nodes[: scenario == "troubled"]
                )
            if scenario == "apps":
                apps.add_realistic_spec(rng, app)
            app.replica_nodes = [node.name for node in replica_nodes]
            for node in replica_nodes:
                if len(node.images) < 50:
                    node.images[app.image] = 50 * (1 + index % 16)
            yield from _iter_app_objects(rng, app, replica_nodes, scenario)
    for index in range(daemon_set_count):
        yield from _iter_daemon_pods(rng, f"agent-{index}", namespaces[0], nodes)
    if scenario == "troubled":
        yield from _inject_problems(rng, old_nodes, namespaces[0])
    yield from (_add_server_metadata(node.to_manifest()) for node in nodes)


def _select_least_loaded_nodes(
    nodes: list[Node], load_heap: list[tuple[float, int]], app: App, replica_count: int
) -> list[Node]:
    """Returns up to `replica_count` of the least loaded nodes in `load_heap`, a pool's heap keyed by CPU utilization,
    and adds the load of `app` to them.

    At most half of the pool is selected, so that the pods can move.
    """
    selected = [heapq.heappop(load_heap) for _ in range(min(replica_count, max(1, len(load_heap) // 2)))]
    for load, node_index in selected:
        heapq.heappush(load_heap, (load + app.cpu / nodes[node_index].cpu, node_index))
    return [nodes[node_index] for _, node_index in selected]


def to_snapshot(objects: Iterable[Json], max_usage_ratio: float = 1.6) -> Snapshot:
    """Returns a `Snapshot` of `objects`, in which each ready pod's measured usage is between 0.4 and `max_usage_ratio`
    times its requests.
    """
    snapshot, kinds = Snapshot("benchmark", time.time()), {kind.__name__: kind for kind in KINDS}
    for item in objects:
        snapshot.put_object(msgspec.convert(item, kinds[item["kind"]]))
    usage = snapshot.usage[METRICS_API] = Usage(
        {node.metadata.name: {CPU: 0, MEMORY: 0} for node in snapshot.list_objects(core.Node)}
    )
    rng = random.Random(len(snapshot.pods))
    for pod in snapshot.pods.values():
        if pod.is_ready:
            requests, node_usage = pod.pod_class.resources.requests, usage.nodes[pod.node]
            usage.pods[pod.key] = {name: int(requests[name] * rng.uniform(0.4, max_usage_ratio)) for name in node_usage}
            node_usage |= {name: node_usage[name] + amount for name, amount in usage.pods[pod.key].items()}
    return snapshot


def _inject_problems(rng: random.Random, old_nodes: list[Node], namespace: str) -> Iterator[Json]:
    for node in old_nodes:
        node.labels["age"] = "settled"
    for node in old_nodes[::100]:
        node.taints = [*node.taints, build_taint("retired")]
    for node in old_nodes[50::100]:
        node.labels["pool"] = "renamed"
    for index in range(len(old_nodes) // 10):
        name, spec = f"large-{index}", {"nodeSelector": {"age": "settled"}}
        pending_app = App(name, [None], rng.randrange(23_000, 26_000), kind="Pod", namespace=namespace, pod_spec=spec)
        yield _add_server_metadata(pending_app.build_workload() | {"status": {"phase": "Pending"}})
        failed_app = App(
            f"job-{index}", [], kind="Pod", namespace=namespace, pod_spec={"nodeName": old_nodes[index].name}
        )
        job = _build_owner_reference(_add_server_metadata(build_manifest("batch/v1", "Job", failed_app.name)))
        failed_app.workload_metadata = {"ownerReferences": [job]}
        yield _add_server_metadata(failed_app.build_workload() | {"status": {"phase": "Failed"}})


def _build_node(rng: random.Random, index: int, tenant_count: int) -> Node:
    cores, pool = rng.choice([8, 16, 16, 32]), "batch" if index % 12 == 5 else "general"
    pool = f"tenant-{index % tenant_count}" if tenant_count else pool
    labels, taints = {"pool": pool}, [] if pool == "general" else [build_taint(pool)]
    return Node(f"node-{index:05}", cores * 1000, cores * 4096, zone="abc"[index % 3], labels=labels, taints=taints)


def _build_app(rng: random.Random, name: str, namespace: str, pool: str, scenario: str) -> App:
    cpu = rng.randrange(50, 550) if scenario == "unique" else rng.choice([50, 100, 200, 250, 500, 700])
    selector = {"matchLabels": {"app": name}}
    spec: Json = {"nodeSelector": {"pool": pool}, "priority": 0}
    spec["tolerations"] = [{"key": key, "operator": "Exists"} for key in ("node.kubernetes.io/unreachable", pool)]
    random_value = rng.random() if scenario in _MIXED_SCENARIOS else 1
    if scenario == "apart" or random_value < 0.1:
        term = {"labelSelector": selector, "topologyKey": HOSTNAME}
        spec["affinity"] = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    elif scenario == "spread" or random_value < 0.2:
        spec["topologySpreadConstraints"] = [
            {"maxSkew": skew, "topologyKey": key, "whenUnsatisfiable": action, "labelSelector": selector}
            for skew, key, action in ((2, ZONE, "DoNotSchedule"), (1, HOSTNAME, "ScheduleAnyway"))
        ]
    # Unread fields still have to be transferred and skipped, so pods have a realistic size.
    probe = {"httpGet": {"path": "/ready", "port": 8080}, "timeoutSeconds": 2}
    unread_fields = {
        "env": [{"name": f"OPTION_{index}", "value": f"{name}.{index}"} for index in range(8)],
        "readinessProbe": probe,
    }
    has_pdb = scenario in ("crowded", "zonal") or rng.random() < 0.2
    return App(
        name,
        replica_nodes=[],
        cpu=cpu,
        memory=cpu * rng.choice([1, 2, 4]),
        kind="StatefulSet" if scenario == "zonal" else "ReplicaSet",
        namespace=namespace,
        labels={TEMPLATE_HASH: _REVISION},
        container=unread_fields,
        pod_spec=spec,
        budgets=[{"maxUnavailable": 1}] if has_pdb else [],
    )


def _iter_app_objects(rng: random.Random, app: App, replica_nodes: list[Node], scenario: str) -> Iterator[Json]:
    replica_count, controller = len(replica_nodes), app.build_workload()
    status = {"observedGeneration": 1, "replicas": replica_count, "updatedReplicas": replica_count}
    if app.kind == "ReplicaSet":
        yield (deployment := _add_server_metadata(app.build_workload() | {"kind": "Deployment", "status": status}))
        controller["metadata"] |= {
            "name": f"{app.name}-{_REVISION}",
            "ownerReferences": [_build_owner_reference(deployment)],
        }
        controller["spec"]["selector"]["matchLabels"][TEMPLATE_HASH] = _REVISION
        for revision in range(10 if scenario == "aged" else 0):
            old_replica_set = replace(app, replica_nodes=[], labels={TEMPLATE_HASH: f"old{revision}"}).build_workload()
            old_replica_set["metadata"] |= {
                "name": f"{app.name}-old{revision}",
                "ownerReferences": [_build_owner_reference(deployment)],
            }
            yield _add_server_metadata(old_replica_set | {"status": {"observedGeneration": 1, "replicas": 0}})
    yield (controller := _add_server_metadata(controller | {"status": status}))
    health = {"expectedPods": replica_count, "currentHealthy": replica_count, "desiredHealthy": replica_count - 1}
    for pdb in app.build_disruption_budgets():
        yield _add_server_metadata(pdb | {"status": {"observedGeneration": 1, "disruptionsAllowed": 1, **health}})
    if scenario == "crowded":
        yield _add_server_metadata(
            build_manifest("v1", "Service", app.name, app.namespace, spec={"selector": {"app": app.name}})
        )
    for ordinal, node in enumerate(replica_nodes):
        name = f"{controller['metadata']['name']}-{ordinal}"
        if scenario == "zonal":
            yield from _iter_zonal_volume_objects(name, app.namespace, node)
        yield _build_pod(rng, app, controller, name, node, scenario)


def _iter_daemon_pods(rng: random.Random, name: str, namespace: str, nodes: list[Node]) -> Iterator[Json]:
    """Yields a pod of the DaemonSet `name` for each of `nodes`.

    Each pod has node affinity for its own node, so no two have the same spec.
    """
    app = _build_app(rng, name, namespace, "", "daemons")
    owner = _add_server_metadata(build_manifest("apps/v1", "DaemonSet", name))
    for node in nodes:
        node_term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node.name]}]}
        affinity = {
            "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [node_term]}}
        }
        app.pod_spec = {"affinity": affinity, "tolerations": [{"operator": "Exists"}], "priority": 2_000_001_000}
        yield _build_pod(rng, app, owner, f"{name}-{node.name}", node, "daemons")


def _build_pod(rng: random.Random, app: App, controller: Json, name: str, node: Node, scenario: str) -> Json:
    template = app.build_pod_template()
    token = {"sources": [{"serviceAccountToken": {"path": "token"}}, {"configMap": {"name": "kube-root-ca.crt"}}]}
    volumes: list[Json] = [{"name": f"kube-api-access-{rng.randrange(16**5):05x}", "projected": token}]
    labels = template["metadata"]["labels"]
    if scenario == "zonal":
        labels = labels | {"statefulset.kubernetes.io/pod-name": name}
        volumes.append({"name": "data", "persistentVolumeClaim": {"claimName": name}})
    spec = template["spec"] | {"nodeName": node.name, "volumes": [*template["spec"].get("volumes", ()), *volumes]}
    status = _build_running_status(app, restart_count=9 if scenario == "troubled" and rng.random() < 0.01 else 0)
    managed_fields = [
        _build_managed_fields_entry("kube-controller-manager", {"spec": spec}),
        _build_managed_fields_entry("kubelet", {"status": status}),
    ]
    metadata = {
        "labels": labels,
        "ownerReferences": [_build_owner_reference(controller)],
        "managedFields": managed_fields,
    }
    metadata |= {"annotations": app.annotations}
    pod = _add_server_metadata(
        build_manifest("v1", "Pod", name, app.namespace, metadata=metadata, spec=spec, status=status)
    )
    if scenario == "apps":
        apps.add_instance_fields(rng, pod)
    return pod


def _iter_zonal_volume_objects(name: str, namespace: str, node: Node) -> Iterator[Json]:
    node_selector = {
        "nodeSelectorTerms": [{"matchExpressions": [{"key": ZONE, "operator": "In", "values": [node.zone]}]}]
    }
    access_modes, bound_status = {"accessModes": ["ReadWriteOnce"]}, {"phase": "Bound"}
    disk = {"csi": {"driver": "disk.example", "volumeHandle": name}, "nodeAffinity": {"required": node_selector}}
    yield _add_server_metadata(
        build_manifest("v1", "PersistentVolume", name, spec=access_modes | disk, status=bound_status)
    )
    yield _add_server_metadata(
        build_manifest(
            "v1",
            "PersistentVolumeClaim",
            name,
            namespace,
            spec=access_modes | {"volumeName": name},
            status=bound_status,
        )
    )


def _build_running_status(app: App, restart_count: int) -> Json:
    condition_types = ("PodScheduled", "PodReadyToStartContainers", "Initialized", "ContainersReady", "Ready")
    container = {"name": "app", "image": app.image, "imageID": f"sha256:{'0' * 64}", "ready": True}
    return {
        "phase": "Running",
        "qosClass": "Burstable",
        "startTime": CREATION_TIMESTAMP,
        "conditions": [
            {"type": condition_type, "status": "True", "lastTransitionTime": CREATION_TIMESTAMP}
            for condition_type in condition_types
        ],
        "containerStatuses": [
            container | {"restartCount": restart_count, "state": {"running": {"startedAt": CREATION_TIMESTAMP}}}
        ],
    }


def _build_managed_fields_entry(manager: str, owned_fields: Json) -> Json:
    def build_field_set(value: object) -> Json:
        if isinstance(value, list):
            return {f"i:{index}": build_field_set(item) for index, item in enumerate(value)}
        return {f"f:{key}": build_field_set(item) for key, item in value.items()} if isinstance(value, dict) else {}

    return {
        "manager": manager,
        "operation": "Update",
        "fieldsType": "FieldsV1",
        "fieldsV1": build_field_set(owned_fields),
    }


def _add_server_metadata(item: Json) -> Json:
    """Adds the metadata that the API server sets on creation to `item`, and returns it."""
    metadata = item["metadata"]
    metadata |= {
        "uid": f"{item['kind']}-{metadata['name']}".ljust(36, "."),
        "creationTimestamp": CREATION_TIMESTAMP,
        "generation": 1,
    }
    return item


def _build_owner_reference(owner: Json) -> Json:
    metadata = owner["metadata"]
    return {
        "apiVersion": owner["apiVersion"],
        "kind": owner["kind"],
        "name": metadata["name"],
        "uid": metadata["uid"],
        "controller": True,
    }
