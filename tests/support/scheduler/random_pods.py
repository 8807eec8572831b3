"""Seeded pods for `generate_cluster_manifests`, which together exercise every rule of the scheduler model."""

from rebalancer.cluster.well_known import CORDON_TAINT, HOSTNAME, ZONE
from rebalancer.sandbox.objects import build_manifest
from tests.support.scheduler import random_clusters
from tests.support.scheduler.random_clusters import include_randomly

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
TOPOLOGY_KEYS = (HOSTNAME, ZONE, "rack")
TOLERATIONS = (
    {"operator": "Exists"},
    {"operator": "Exists", "effect": "PreferNoSchedule"},
    {"key": "pool", "operator": "Exists"},
    {"key": "pool", "value": "gpu", "effect": "NoSchedule"},
    {"key": "pool", "value": "spot", "effect": "NoExecute"},
    {"key": "draining", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 5},
    {"key": "old", "operator": "Equal", "value": "yes"},
    {"key": CORDON_TAINT, "operator": "Exists", "effect": "NoSchedule"},
)
INLINE_DISKS = (
    {"iscsi": {"targetPortal": "disks.invalid", "iqn": "iqn.2001-04.test.example:a", "lun": 0}},
    {"iscsi": {"targetPortal": "disks.invalid", "iqn": "iqn.2001-04.test.example:a", "lun": 0, "readOnly": True}},
    {"gcePersistentDisk": {"pdName": "shared", "readOnly": True}},
    {"gcePersistentDisk": {"pdName": "shared"}},
    {"emptyDir": {}},
)


def generate_expression(rng, key, values):
    operator = rng.choice(("In", "In", "NotIn", "Exists", "DoesNotExist"))
    values_field = (
        {"values": rng.sample(values, rng.randint(1, min(2, len(values))))} if operator.endswith("In") else {}
    )
    return {"key": key, "operator": operator, **values_field}


class PodGenerator:
    def __init__(self, rng, objects, minor_version):
        """Reads nodes and controllers from the cluster manifests in `objects`, including any UIDs."""
        self.rng, self.minor_version = rng, minor_version
        self.node_names = [item["metadata"]["name"] for item in objects if item["kind"] == "Node"]
        self.owners = {
            (item["metadata"]["namespace"], item["metadata"]["name"]): item
            for item in objects
            if item["kind"] in random_clusters.CONTROLLERS.values()
        }

    def include_fields(self, probability, **fields):
        return include_randomly(self.rng, probability, **fields)

    def generate_list(self, factory, max_count=2):
        return [factory() for _ in range(self.rng.randint(1, max_count))]

    def generate_pod(self, name):
        rng, include = self.rng, self.include_fields
        namespace, app = rng.choice(("red", "red", "red", "green", "blue")), rng.choice(random_clusters.APPS)
        labels = {"app": app, **include(0.4, tier="front"), **include(0.8, version=rng.choice(("v1", "v2")))}
        metadata = {"labels": labels}
        if owner := self.owners.get((namespace, app)):
            reference = {"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": app, "controller": True}
            metadata["ownerReferences"] = [{**reference, "uid": owner["metadata"].get("uid", "")}]
        affinity = {
            **include(0.35, nodeAffinity=self.generate_node_affinity()),
            **include(0.2, podAffinity=self.generate_pod_affinity(app)),
            **include(0.2, podAntiAffinity=self.generate_pod_affinity(app)),
        }
        spec = {
            **self.generate_containers(),
            "affinity": affinity,
            **include(0.1, runtimeClassName="boxed"),
            **include(0.1, nodeSelector=rng.choice(({"disk": "ssd"}, {ZONE: "z1"}, {"disk": "hdd", ZONE: "z2"}))),
            **include(0.5, tolerations=rng.sample(TOLERATIONS, rng.randint(1, 3))),
            **include(0.35, topologySpreadConstraints=self.generate_spread_constraints(app)),
            **include(0.3 * (namespace == random_clusters.CLAIM_NAMESPACE), volumes=self.generate_volumes()),
        }
        return build_manifest("v1", "Pod", name, namespace, metadata=metadata, spec=spec)

    def generate_containers(self):
        rng, include = self.rng, self.include_fields
        ports = rng.sample((80, 443, 9000), 3)
        spec = {"containers": [self.generate_container(f"c{index}", ports) for index in range(rng.choice((1, 1, 2)))]}
        if rng.random() < 0.3:
            spec["initContainers"] = [
                self.generate_container(f"i{index}", ports) | include(0.5, restartPolicy="Always")
                for index in range(rng.randint(1, 3))
            ]
        if self.minor_version >= 34 and rng.random() < 0.12:
            # The API server requires pod-level requests to be at least the sum of the container requests.
            for container in spec["containers"] + spec.get("initContainers", []):
                container["resources"] = {"requests": include(0.4, cpu="20m") | include(0.4, memory="30Mi")}
            requests = rng.choice(({"cpu": "700m"}, {"memory": "1Gi"}, {"cpu": "300m", "memory": "1500M"}))
            spec["resources"] = {"requests": requests}
        return spec

    def generate_container(self, name, free_ports):
        rng, include = self.rng, self.include_fields
        requests = {
            **include(0.8, cpu=rng.choice(("0", "10m", "55m", "0.1", "250m", "333m", "600m", "1500m"))),
            **include(0.8, memory=rng.choice(("0", "64Mi", "0.1Gi", "300M", "512Mi", "1Gi", "3e9"))),
            **include(0.08, **{"ephemeral-storage": "6Gi"}),
        }
        limits = include(0.05, **{random_clusters.GPU: "1"}) | include(
            0.04, **{"hugepages-2Mi": "128Mi", "memory": "3Gi"}
        )
        image = rng.choice((*random_clusters.IMAGES, "example.test/bare", "example.test/absent:1"))
        container = {"name": name, "image": image, "resources": {"requests": requests, "limits": limits}}
        if free_ports and rng.random() < 0.15:
            port = {"containerPort": 8080, "hostPort": free_ports.pop(), **include(0.2, protocol="UDP")}
            container["ports"] = [port | include(0.5, hostIP=rng.choice(("127.0.0.1", "127.0.0.2", "0.0.0.0")))]
        return container

    def generate_node_expression(self):
        rng = self.rng
        if rng.random() < 0.25:
            return {"key": "generation", "operator": rng.choice(("Gt", "Lt")), "values": [rng.choice("23")]}
        return generate_expression(
            rng,
            *rng.choice(
                ((ZONE, random_clusters.ZONES), ("rack", random_clusters.RACKS), ("disk", random_clusters.DISKS))
            ),
        )

    def generate_node_term(self):
        rng = self.rng
        field = {
            "key": "metadata.name",
            "operator": rng.choice(("In", "NotIn")),
            "values": [rng.choice(self.node_names)],
        }
        return self.include_fields(
            0.9, matchExpressions=self.generate_list(self.generate_node_expression)
        ) | self.include_fields(0.15, matchFields=[field])

    def generate_node_affinity(self):
        required = {REQUIRED: {"nodeSelectorTerms": self.generate_list(self.generate_node_term, 3)}}
        preferred = self.generate_list(
            lambda: {"weight": self.rng.randint(1, 100), "preference": self.generate_node_term()}, 3
        )
        return self.include_fields(0.5, **required) | self.include_fields(0.7, **{PREFERRED: preferred})

    def generate_selector(self, app):
        rng = self.rng
        choices = (
            {"matchLabels": {"app": app}},
            {"matchLabels": {"app": rng.choice(random_clusters.APPS)}},
            {
                "matchExpressions": [
                    generate_expression(rng, "app", random_clusters.APPS),
                    generate_expression(rng, "tier", ("front",)),
                ]
            },
            {},
        )
        return rng.choices(choices, (10, 5, 4, 1))[0]

    def generate_pod_term(self, app):
        rng, include = self.rng, self.include_fields
        namespaces = (
            {},
            {"matchLabels": {"team": "a"}},
            {"matchExpressions": [generate_expression(rng, "stage", ("live",))]},
        )
        term = {
            "topologyKey": rng.choice(TOPOLOGY_KEYS),
            **include(0.25, namespaces=rng.sample(list(random_clusters.NAMESPACES), 2)),
            **include(0.35, namespaceSelector=rng.choice(namespaces)),
        }
        keys = include(0.2, **{rng.choice(("matchLabelKeys", "mismatchLabelKeys")): ["version"]})
        return term | include(0.96, labelSelector=self.generate_selector(app), **keys)

    def generate_pod_affinity(self, app):
        required = self.generate_list(lambda: self.generate_pod_term(app), self.rng.choice((1, 2)))
        preferred = self.generate_list(
            lambda: {"weight": self.rng.randint(1, 100), "podAffinityTerm": self.generate_pod_term(app)}
        )
        return self.include_fields(0.4, **{REQUIRED: required}) | self.include_fields(0.7, **{PREFERRED: preferred})

    def generate_spread_constraints(self, app):
        rng, include = self.rng, self.include_fields
        choices = [(key, action) for key in TOPOLOGY_KEYS for action in ("DoNotSchedule", "ScheduleAnyway")]
        return [
            {
                "maxSkew": rng.choice((1, 1, 2, 4)),
                "topologyKey": key,
                "whenUnsatisfiable": action,
                **include(0.96, labelSelector=self.generate_selector(app), **include(0.3, matchLabelKeys=["version"])),
                **include(0.3 * (action == "DoNotSchedule"), minDomains=rng.randint(2, 5)),
                **include(0.4, nodeAffinityPolicy=rng.choice(("Honor", "Ignore"))),
                **include(0.4, nodeTaintsPolicy=rng.choice(("Honor", "Honor", "Ignore"))),
            }
            for key, action in rng.sample(choices, rng.randint(1, 3))
        ]

    def generate_volumes(self):
        rng = self.rng
        names = rng.sample(random_clusters.CLAIMS, rng.choice((0, 1, 1, 2)))
        names += ["single"] * (rng.random() < 0.1) + [rng.choice(random_clusters.UNUSABLE_CLAIMS)] * (
            rng.random() < 0.08
        )
        sources = [{"persistentVolumeClaim": {"claimName": name}} for name in dict.fromkeys(names)]
        sources += [rng.choice(INLINE_DISKS)] * (rng.random() < 0.4)
        return [{"name": f"v{index}", **source} for index, source in enumerate(sources)]
