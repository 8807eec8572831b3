"""Seeded nodes, controllers and volumes, as manifests. Labels have few values, so selectors often match."""

from rebalancer.cluster.well_known import BETA_ZONE, BIND_COMPLETED, REGION, ZONE
from rebalancer.sandbox.objects import build_manifest, build_taint
from tests.support.objects import Node, build_local_volume

NAMESPACES = {"red": {"team": "a"}, "green": {"team": "a", "stage": "live"}, "blue": {}}
APPS = ("web", "api", "db", "cache", "batch", "solo")
CONTROLLERS = {"web": "ReplicaSet", "db": "StatefulSet", "cache": "ReplicationController"}
ZONES, RACKS, DISKS = ("z1", "z2", "z3"), ("r1", "r2", "r3", "r4", "r5"), ("ssd", "hdd")
IMAGES = {"example.test/big:1": 1900, "example.test/mid:2": 600, "example.test/bare:latest": 900, "small:1": 30}
TAINTS = (
    build_taint("pool", "gpu"),
    build_taint("pool", "spot"),
    build_taint("draining", effect="NoExecute"),
    build_taint("old", "yes", "PreferNoSchedule"),
    build_taint("slow", effect="PreferNoSchedule"),
)
GPU, DRIVER, STORAGE_API_VERSION = "example.test/gpu", "disk.example.test", "storage.k8s.io/v1"
CLAIMS = ("local-0", "local-1", "zonal-0", "zonal-1", "labelled", "beta", "single", *(f"csi-{n}" for n in range(5)))
UNUSABLE_CLAIMS = ("missing", "unbound", "dangling")
CLAIM_NAMESPACE = "red"


def include_randomly(rng, probability, **fields):
    return fields if rng.random() < probability else {}


def generate_node(rng, name, rarity_factor):
    labels = {
        **include_randomly(rng, 0.85, **{ZONE: rng.choice(ZONES), REGION: "north"}),
        **include_randomly(rng, 0.9, rack=rng.choice(RACKS)),
        **include_randomly(rng, 0.8, disk=rng.choice(DISKS)),
        **include_randomly(rng, 0.8, generation=rng.choice(("1", "2", "3", "10", "new"))),
    }
    taints = {
        (node_taint["key"], node_taint["effect"]): node_taint
        for node_taint in TAINTS
        if rng.random() < 0.12 / rarity_factor
    }
    return Node(
        name,
        cpu=rng.choice((1930, 3920, 4000, 7910, 16000)),
        memory=rng.choice((3500, 7800, 15000, 31000)),
        pods=rng.choice((5, 30, 110, 110)),
        labels=labels,
        taints=list(taints.values()),
        images={image: size for image, size in IMAGES.items() if rng.random() < 0.35},
        resources={
            "ephemeral-storage": rng.choice(("10Gi", "100G")),
            **include_randomly(rng, 0.4, **{GPU: str(rng.randint(1, 4))}),
            **include_randomly(rng, 0.4, **{"hugepages-2Mi": "256Mi"}),
        },
        cordoned=rng.random() < 0.1 / rarity_factor,
    ).to_manifest()


def iter_controllers(namespace):
    """Yields controllers with zero replicas in `namespace`.

    A finalizer retains each one after deletion, when it no longer manages pods.
    """
    for app, kind in CONTROLLERS.items():
        labels, is_replication_controller = {"app": app}, kind == "ReplicationController"
        template = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "app", "image": "small:1"}]}}
        spec = {
            "replicas": 0,
            "selector": labels if is_replication_controller else {"matchLabels": labels},
            "template": template,
        }
        metadata = {"finalizers": ["example.test/keep"]}
        yield build_manifest(
            "v1" if is_replication_controller else "apps/v1", kind, app, namespace, metadata=metadata, spec=spec
        )


def generate_services(rng, namespace):
    for index, selector in enumerate(({"app": "api"}, {"tier": "front"}, {"app": "web", "version": "v1"}, {})):
        if rng.random() < 0.7:
            yield build_manifest(
                "v1", "Service", f"s{index}", namespace, spec={"clusterIP": "None", "selector": selector}
            )


def build_claim(name, access_modes=("ReadWriteOnce",), volume_name=None):
    spec = {"accessModes": list(access_modes), "storageClassName": "", "resources": {"requests": {"storage": "1Gi"}}}
    bound_fields = (
        {"metadata": {"annotations": {BIND_COMPLETED: "yes"}}, "status": {"phase": "Bound"}} if volume_name else {}
    )
    spec |= {"volumeName": volume_name} if volume_name else {}
    return build_manifest("v1", "PersistentVolumeClaim", name, CLAIM_NAMESPACE, spec=spec, **bound_fields)


def build_csi_volume(name, access_modes=("ReadWriteOnce",), labels=None, zone=None):
    spec = {
        "accessModes": list(access_modes),
        "capacity": {"storage": "1Gi"},
        "csi": {"driver": DRIVER, "volumeHandle": name},
    }
    if zone:
        term = {"matchExpressions": [{"key": ZONE, "operator": "In", "values": [zone]}]}
        spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": [term]}}
    volume = build_manifest("v1", "PersistentVolume", name, metadata={"labels": labels or {}}, spec=spec)
    return [volume, build_claim(name, access_modes, name)]


def generate_storage_objects(rng, node_names):
    for index in range(2):
        yield from build_local_volume(f"local-{index}", CLAIM_NAMESPACE, rng.choice(node_names))
        yield from build_csi_volume(f"zonal-{index}", zone=rng.choice(ZONES))
    yield from build_csi_volume("labelled", labels={ZONE: "__".join(rng.sample(ZONES, 2))})
    yield from build_csi_volume("beta", labels={BETA_ZONE: rng.choice(ZONES)})
    yield from build_csi_volume("single", access_modes=["ReadWriteOncePod"])
    yield from (build_claim("unbound"), build_claim("dangling", volume_name="gone"))
    for index in range(5):
        yield from build_csi_volume(f"csi-{index}")
    for name in node_names[:20]:
        driver = {
            "name": DRIVER,
            "nodeID": name,
            **include_randomly(rng, 0.8, allocatable={"count": rng.randint(1, 3)}),
        }
        yield build_manifest(STORAGE_API_VERSION, "CSINode", name, spec={"drivers": [driver]})
        if rng.random() < 0.5:
            source = {"persistentVolumeName": f"csi-{rng.randrange(5)}"}
            spec = {"attacher": DRIVER, "nodeName": name, "source": source}
            yield build_manifest(STORAGE_API_VERSION, "VolumeAttachment", name, spec=spec)


def generate_cluster_manifests(rng, node_count):
    """Returns the manifests of a random cluster with `node_count` nodes.

    Large clusters have fewer taints, so that more nodes are feasible than the scheduler scores.
    """
    node_names = [f"n{index:03}" for index in range(node_count)]
    manifests = [generate_node(rng, name, rarity_factor=1 if node_count < 100 else 3) for name in node_names]
    for namespace, labels in NAMESPACES.items():
        manifests.append(build_manifest("v1", "Namespace", namespace, metadata={"labels": labels}))
        manifests += [*iter_controllers(namespace), *generate_services(rng, namespace)]
    overhead = {"podFixed": {"cpu": "130m", "memory": "90Mi"}}
    manifests.append(build_manifest("node.k8s.io/v1", "RuntimeClass", "boxed", handler="boxed", overhead=overhead))
    return [*manifests, *generate_storage_objects(rng, node_names)]
