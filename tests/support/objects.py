"""Extends the sandbox's `Node` and `App` with the additional kinds and fields that tests need."""

from dataclasses import dataclass, field

from rebalancer.cluster.well_known import BIND_COMPLETED, HOSTNAME
from rebalancer.sandbox import objects
from rebalancer.sandbox.objects import build_manifest, build_taint

LOCAL_DISK = {"accessModes": ["ReadWriteOnce"], "storageClassName": "local"}
LOCAL_CLAIM = {**LOCAL_DISK, "resources": {"requests": {"storage": "1Gi"}}}


@dataclass(kw_only=True)
class Node(objects.Node):
    pods: int = 110
    resources: dict[str, str] = field(default_factory=dict)
    """Additional allocatable quantities, such as GPUs."""
    annotations: dict[str, str] = field(default_factory=dict)
    cordoned: bool = False
    ready: bool = True

    def to_manifest(self):
        node = super().to_manifest()
        node["metadata"]["annotations"] = self.annotations
        node["spec"]["unschedulable"] = self.cordoned
        for status_field in ("capacity", "allocatable"):
            node["status"][status_field] |= {"pods": str(self.pods), **self.resources}
        if not self.ready:
            node["status"]["conditions"] = [{"type": "Ready", "status": "False"}]
            # The node controller would add this taint. The scheduler reads it, and not the conditions.
            node["spec"]["taints"].append(build_taint("node.kubernetes.io/not-ready"))
        return node


@dataclass(kw_only=True)
class App(objects.App):
    """An app whose `kind` can also be Job or ReplicationController."""

    usage: tuple[int, int] | None = None
    """The measured CPU and memory usage of each pod. Defaults to the pod's requests."""
    workload_spec: dict = field(default_factory=dict)
    """Fields that override those of the workload's spec."""
    local_volumes: bool = False
    """Whether the pods have local volumes: one per pod in a StatefulSet, otherwise a shared one on the first node."""

    def build_pod_template(self):
        template, defaults = super().build_pod_template(), {}
        if self.kind == "Job":
            defaults["restartPolicy"] = "Never"
        if self.local_volumes and self.kind != "StatefulSet":
            defaults["volumes"] = [{"name": "data", "persistentVolumeClaim": {"claimName": f"data-{self.name}"}}]
        return template | {"spec": defaults | template["spec"]}

    def build_workload(self):
        workload = super().build_workload()
        spec = workload["spec"]
        if self.kind == "Job":
            workload |= {
                "apiVersion": "batch/v1",
                "spec": {"parallelism": len(self.replica_nodes), "template": spec["template"]},
            }
        elif self.kind == "ReplicationController":
            workload["apiVersion"], spec["selector"] = "v1", spec["selector"]["matchLabels"]
        elif self.kind == "StatefulSet" and self.local_volumes:
            spec["volumeClaimTemplates"] = [{"metadata": {"name": "data"}, "spec": LOCAL_CLAIM}]
        workload["spec"] |= self.workload_spec
        return workload

    def build_volumes(self):
        if not self.local_volumes:
            return []
        nodes_by_claim = {f"data-{self.name}": self.replica_nodes[0]}
        if self.kind == "StatefulSet":
            nodes_by_claim = {f"data-{self.name}-{ordinal}": node for ordinal, node in enumerate(self.replica_nodes)}
        return [
            item
            for claim, node in nodes_by_claim.items()
            if node
            for item in build_local_volume(claim, self.namespace, node)
        ]


def build_local_volume(claim_name, namespace, node_name):
    """Returns a local PersistentVolume on `node_name`, and the PVC `claim_name` that is bound to it."""
    name, bound_status = f"{namespace}-{claim_name}", {"phase": "Bound"}
    node_selector_term = {"matchExpressions": [{"key": HOSTNAME, "operator": "In", "values": [node_name]}]}
    volume_spec = {
        **LOCAL_DISK,
        "capacity": {"storage": "1Gi"},
        "local": {"path": f"/mnt/{name}"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [node_selector_term]}},
        "claimRef": {"namespace": namespace, "name": claim_name},
    }
    return [
        build_manifest("v1", "PersistentVolume", name, spec=volume_spec, status=bound_status),
        build_manifest(
            "v1",
            "PersistentVolumeClaim",
            claim_name,
            namespace,
            metadata={"annotations": {BIND_COMPLETED: "yes"}},
            spec={**LOCAL_CLAIM, "volumeName": name},
            status=bound_status,
        ),
    ]
