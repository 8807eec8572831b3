"""Builds the scheduler model from manifests, and returns its results as node names instead of array indexes."""

import msgspec

from rebalancer.cluster.api.pods import Pod
from rebalancer.cluster.kinds import KINDS
from rebalancer.cluster.snapshot import Snapshot
from rebalancer.sandbox.objects import build_manifest
from rebalancer.scheduler.model import Scheduler
from rebalancer.scheduler.placement import Placement
from tests.support.objects import Node

KINDS_BY_NAME = {kind.__name__: kind for kind in KINDS}


def build_container(cpu=None, memory=None, **fields):
    requests = {name: amount for name, amount in {"cpu": cpu, "memory": memory}.items() if amount is not None}
    return {"name": "app", "image": "app:1", "resources": {"requests": requests}, **fields}


def build_pod(name="new", node_name="", cpu=None, memory=None, app="other", namespace="default", status=None, **spec):
    spec = {"nodeName": node_name, "containers": [build_container(cpu, memory)], **spec}
    metadata = {"uid": name, "labels": {"app": app}}
    return build_manifest("v1", "Pod", name, namespace, metadata=metadata, spec=spec, status=status or {})


def build_snapshot(objects, minor_version=34, missing_kinds=()):
    snapshot = Snapshot("test", 0, minor_version, missing_kinds=set(missing_kinds))
    for item in objects:
        document = item.to_manifest() if isinstance(item, Node) else item
        if kind := KINDS_BY_NAME.get(document["kind"]):
            snapshot.put_object(msgspec.convert(document, kind))
    return snapshot


class SchedulerFixture:
    def __init__(self, *objects, minor_version=34, most_allocated=False, missing_kinds=()):
        self.placement = Placement(build_snapshot(objects, minor_version, missing_kinds))
        self.scheduler = Scheduler(self.placement, most_allocated)

    def decode_pod(self, document):
        return self.placement.snapshot.pod_factory.build_pod(msgspec.convert(document, Pod))

    def simulate_scheduling(self, document):
        decoded_pod = self.decode_pod(document)
        return self.scheduler.simulate_scheduling(decoded_pod.pod_class, decoded_pod.uid)

    def get_node_names(self, node_indexes):
        return [self.placement.nodes.names[node_index] for node_index in node_indexes]

    def get_feasible_nodes(self, document):
        return self.get_node_names(self.simulate_scheduling(document).candidates)

    def get_possible_nodes(self, document):
        return self.get_node_names(self.simulate_scheduling(document).score_nodes().find_possible_winners())

    def get_plugin_scores(self, document):
        return {
            plugin: plugin_scores.tolist()
            for plugin, plugin_scores in self.simulate_scheduling(document).get_plugin_scores().items()
        }
