"""Compact specifications of nodes and apps, and their conversion to Kubernetes manifests.

CPU is in millicores and memory in MiB throughout.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from rebalancer.cluster.well_known import HOSTNAME, ZONE
from rebalancer.sandbox.api import Json


def build_manifest(api_version: str, kind: str, name: str, namespace: str | None = None, **fields: Any) -> Json:
    metadata = {"name": name, **({"namespace": namespace} if namespace else {}), **fields.pop("metadata", {})}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}


def build_taint(key: str, value: str = "", effect: str = "NoSchedule") -> Json:
    return {"key": key, **({"value": value} if value else {}), "effect": effect}


@dataclass
class Node:
    """A Ready node that exists only as an API object."""

    name: str
    cpu: int = 4000
    memory: int = 16384
    zone: str | None = None
    labels: dict[str, str] = field(default_factory=dict)
    taints: list[Json] = field(default_factory=list)
    images: dict[str, int] = field(default_factory=dict)
    """The size of each image that the node has pulled, by the image's name."""

    def to_manifest(self) -> Json:
        zone = {ZONE: self.zone} if self.zone else {}
        allocatable = {"cpu": f"{self.cpu}m", "memory": f"{self.memory}Mi", "pods": "110"}
        return build_manifest(
            "v1",
            "Node",
            self.name,
            metadata={"labels": {HOSTNAME: self.name, "kubernetes.io/os": "linux", **zone, **self.labels}},
            spec={"taints": list(self.taints)},
            status={
                "capacity": allocatable,
                "allocatable": allocatable,
                "conditions": [{"type": "Ready", "status": "True"}],
                "images": [{"names": [name], "sizeBytes": size << 20} for name, size in self.images.items()],
            },
        )


@dataclass
class App:
    """A workload whose pods carry the label `app: <name>`."""

    name: str
    replica_nodes: Sequence[str | None]
    """The node name of each replica. None leaves that replica to the scheduler, so it stays Pending if no node is
    feasible.

    The scheduler also schedules a DaemonSet's pod on each eligible node that is not named here.
    """
    cpu: int = 0
    memory: int = 0
    kind: str = "Deployment"
    """A kind of workload in `apps/v1`, or `Pod` for one pod with no owner."""
    namespace: str = "default"
    age_seconds: float = 3600
    """The simulated age of the pods when `populate_cluster` creates them."""
    labels: dict[str, str] = field(default_factory=dict)
    """Additional labels for the pods."""
    annotations: dict[str, str] = field(default_factory=dict)
    """The annotations of its pods."""
    container: Json = field(default_factory=dict)
    """Fields that replace those of its one container."""
    pod_spec: Json = field(default_factory=dict)
    """Fields that replace those of its pods' spec."""
    workload_metadata: Json = field(default_factory=dict)
    """Fields that replace those of the workload's metadata."""
    budgets: list[Json] = field(default_factory=list)
    """The spec of each PodDisruptionBudget that selects the pods, such as `{"maxUnavailable": 1}`."""

    @property
    def image(self) -> str:
        return f"sandbox.invalid/{self.name}:1"

    def build_pod_template(self) -> Json:
        amounts = {"cpu": self.cpu and f"{self.cpu}m", "memory": self.memory and f"{self.memory}Mi"}
        requests = {resource: amount for resource, amount in amounts.items() if amount}
        container = {"name": "app", "image": self.image, "resources": {"requests": requests}, **self.container}
        metadata = {"labels": {"app": self.name, **self.labels}, "annotations": self.annotations}
        return {"metadata": metadata, "spec": {"containers": [container]} | self.pod_spec}

    def build_workload(self) -> Json:
        template = self.build_pod_template()
        if self.kind == "Pod":
            metadata = template["metadata"] | self.workload_metadata
            return build_manifest("v1", "Pod", self.name, self.namespace, metadata=metadata, spec=template["spec"])
        spec: Json = {"selector": {"matchLabels": {"app": self.name}}, "template": template}
        if self.kind != "DaemonSet":
            spec["replicas"] = len(self.replica_nodes)
        if self.kind == "StatefulSet":
            spec |= {"serviceName": self.name, "podManagementPolicy": "Parallel"}
        return build_manifest(
            "apps/v1", self.kind, self.name, self.namespace, metadata=self.workload_metadata, spec=spec
        )

    def build_disruption_budgets(self) -> list[Json]:
        selector = {"selector": {"matchLabels": {"app": self.name}}}
        return [
            build_manifest(
                "policy/v1", "PodDisruptionBudget", f"{self.name}-{index}", self.namespace, spec=selector | spec
            )
            for index, spec in enumerate(self.budgets)
        ]
