"""Interns the values that many objects repeat, to save memory when a snapshot is read from JSON."""

from collections.abc import Hashable
from typing import Any

import msgspec
from msgspec.structs import force_setattr

from rebalancer.cluster.api import pods as api
from rebalancer.cluster.api.core import Node
from rebalancer.cluster.api.meta import ApiStruct, Object
from rebalancer.cluster.api.workloads import Deployment, ReplicaSet, TemplateSpec
from rebalancer.cluster.pod import PodClass
from rebalancer.cluster.snapshot import Snapshot

_encode = msgspec.msgpack.Encoder().encode


class Interner:
    """Adds newly decoded objects to a snapshot, replacing their fields in place with equal, interned values."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self._values: dict[Hashable, Any] = {}
        self._pod_classes: set[PodClass] = set()
        self._resources_ids: set[int] = set()
        """The `id` of each `PodResources`. Pods share one only if all their quantities are equal."""

    def put_object(self, item: Object) -> bool:
        """Adds `item` to the snapshot. Returns False if `item` is a pod with the same resources as a previous pod."""
        intern = self._values.setdefault
        if isinstance(item, api.Pod):
            pod = self.snapshot.pod_factory.build_pod(item)
            has_new_resources = False
            if pod.pod_class not in self._pod_classes:
                self._pod_classes.add(pod.pod_class)
                self._intern_spec(pod.pod_class.spec)
                has_new_resources = id(pod.pod_class.resources) not in self._resources_ids
                self._resources_ids.add(id(pod.pod_class.resources))
            pod.node = intern(pod.node, pod.node)
            pod.created_at, pod.started_at = (
                intern(pod.created_at, pod.created_at),
                intern(pod.started_at, pod.started_at),
            )
            pod.ready_since = intern(pod.ready_since, pod.ready_since)
            self.snapshot.pods[pod.uid] = pod
            return has_new_resources
        if isinstance(item, Node):
            force_setattr(item.status, "images", tuple([intern(image, image) for image in item.status.images]))
        elif isinstance(item, ReplicaSet):
            self._intern_spec(item.spec.template.spec)
            self._intern_fields(item, "status")
        elif isinstance(item, Deployment):
            self._intern_fields(item, "spec", "status")
        self.snapshot.put_object(item)
        return True

    def _intern_spec(self, spec: api.PodSpec | TemplateSpec) -> None:
        self._intern_fields(spec, "tolerations", "node_selector")
        for container in (*spec.containers, *spec.init_containers):
            self._intern_fields(container, "resources")
            if isinstance(container, api.Container):
                self._intern_fields(container, "security_context", "volume_mounts")

    def _intern_fields(self, struct: ApiStruct, *field_names: str) -> None:
        for name in field_names:
            value = getattr(struct, name)
            force_setattr(struct, name, self._values.setdefault((name, type(value).__name__, _encode(value)), value))
