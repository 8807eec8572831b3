"""Cluster scenarios that differ from another only by an edit of its manifests."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from rebalancer.sandbox.api import Json
from rebalancer.sandbox.objects import build_manifest, build_taint

_GPU = "nvidia.com/gpu"


class Variant(NamedTuple):
    base_scenario: str
    description: str
    edit_object: Callable[[Json], Iterator[Json]]
    """Yields the objects that replace one object of `base_scenario`."""


def _get_pod_spec(item: Json) -> Json:
    """Returns the spec of the pod `item` or of its pod template, or an empty dict if it has neither."""
    spec: Json = item.get("spec", {})
    return spec if item["kind"] == "Pod" else spec.get("template", {}).get("spec", {})


def _set_min_ready_seconds(item: Json) -> Iterator[Json]:
    if item["kind"] in ("Deployment", "ReplicaSet"):
        item["spec"]["minReadySeconds"] = 10
    yield item


def _add_distinct_taint(item: Json) -> Iterator[Json]:
    if item["kind"] == "Node":
        item["spec"]["taints"].append(build_taint("host", item["metadata"]["name"]))
    elif spec := _get_pod_spec(item):
        spec["tolerations"] = [*spec["tolerations"], {"key": "host", "operator": "Exists"}]
    yield item


def _add_autoscaler(item: Json) -> Iterator[Json]:
    yield item
    if item["kind"] == "Deployment":
        name, namespace = item["metadata"]["name"], item["metadata"]["namespace"]
        resource = {"name": "cpu", "target": {"type": "Utilization", "averageUtilization": 120}}
        spec = {
            "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": name},
            "maxReplicas": 2 * item["spec"]["replicas"],
            "metrics": [{"type": "Resource", "resource": resource}],
        }
        yield build_manifest("autoscaling/v2", "HorizontalPodAutoscaler", name, namespace, spec=spec)


def _add_gpus(item: Json) -> Iterator[Json]:
    if item["kind"] == "Node" and item["metadata"]["labels"]["pool"] == "batch":
        item["status"]["allocatable"][_GPU] = str(int(item["status"]["allocatable"]["cpu"].removesuffix("m")) // 250)
    elif (spec := _get_pod_spec(item)) and spec["nodeSelector"]["pool"] == "batch":
        spec["containers"][0]["resources"]["requests"][_GPU] = "1"
    yield item


VARIANTS = {
    "min-ready": Variant("giant", "giant, and every Deployment has minReadySeconds", _set_min_ready_seconds),
    "tainted": Variant("typical", "typical, and each node has a distinct, tolerated taint", _add_distinct_taint),
    "autoscaled": Variant("typical", "typical, and each Deployment has a HorizontalPodAutoscaler", _add_autoscaler),
    "gpus": Variant("typical", "typical, and each pod of the batch pool requests a time-sliced GPU", _add_gpus),
}
