"""The planner's representation of pods. Replicas share one `PodClass`, so derived values are computed once."""

from collections.abc import Collection
from datetime import datetime
from hashlib import sha256
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from rebalancer.cluster.api import pods as api
from rebalancer.cluster.api.meta import Labels, OwnerReference
from rebalancer.cluster.quantities import CPU, MEMORY, PODS, Amounts
from rebalancer.cluster.requests import SCORING_DEFAULTS, compute_effective_requests, is_resize_infeasible
from rebalancer.cluster.well_known import filter_annotations


class PodResources(NamedTuple):
    """The node resources that a pod reserves."""

    requests: Amounts
    """Only positive requests. The pod itself counts as one unit of the resource `pods`."""
    scored_cpu: int
    scored_memory: int
    """These two include the defaults that NodeResourcesFit scores for a container with no request."""


_encode = msgspec.msgpack.Encoder().encode
_MAX_CACHED_RESOURCES = 4096
_resources_cache: dict[bytes, PodResources] = {}
"""Keyed by `_build_resources_key`. Even pods that differ in everything else have few distinct sizes."""


def get_pod_resources(spec: api.PodSpec, status: api.PodStatus | None = None) -> PodResources:
    """Returns the cached `PodResources` for `spec`. `status` is given only for a pod that is bound to a node."""
    key = _build_resources_key(spec, status)
    if cached := _resources_cache.get(key):
        return cached
    if len(_resources_cache) >= _MAX_CACHED_RESOURCES:
        _resources_cache.clear()
    return _resources_cache.setdefault(key, _compute_pod_resources(spec, status))


def _build_resources_key(spec: api.PodSpec, status: api.PodStatus | None) -> bytes:
    """Returns the encoded fields of `spec` and `status` that determine `PodResources`, without container names."""
    actual_resources, pod_level_resources = {}, None
    if status:
        statuses = status.container_statuses + status.init_container_statuses
        actual_resources = {
            container_status.name: (container_status.resources, container_status.allocated_resources)
            for container_status in statuses
        }
        pod_level_resources = status.resources, status.allocated_resources, is_resize_infeasible(status)
    containers = spec.containers + spec.init_containers
    sizes = [
        (container.resources, container.restart_policy, actual_resources.get(container.name))
        for container in containers
    ]
    return _encode((sizes, len(spec.containers), spec.resources, spec.overhead, pod_level_resources))


def _compute_pod_resources(spec: api.PodSpec, status: api.PodStatus | None) -> PodResources:
    requests = compute_effective_requests(spec, status)
    containers = spec.containers + spec.init_containers
    default_requests = {
        name: amount
        for name, amount in SCORING_DEFAULTS.items()
        if any(name not in container.resources.requests for container in containers)
        and not (spec.resources.requests and name in requests)
    }
    scored_requests = compute_effective_requests(spec, status, default_requests) if default_requests else requests
    positive_requests = {name: amount for name, amount in requests.items() if amount > 0}
    return PodResources(positive_requests | {PODS: 1}, scored_requests.get(CPU, 0), scored_requests.get(MEMORY, 0))


class PodClass(msgspec.Struct, eq=False, gc=False):
    """An equivalence class of pods: the fields that replicas have in common. Compared by identity."""

    namespace: str
    labels: Labels
    owner: OwnerReference | None
    spec: api.PodSpec
    resources: PodResources

    @property
    def claim_names(self) -> list[str]:
        return [
            volume.persistent_volume_claim.claim_name for volume in self.spec.volumes if volume.persistent_volume_claim
        ]


class Pod(msgspec.Struct, eq=False, gc=False):
    """One version of a pod; a change creates a new `Pod` with the same UID. Times are Unix seconds."""

    name: str
    uid: str
    node: str
    pod_class: PodClass
    status: api.PodStatus
    annotations: Labels
    created_at: float
    started_at: float
    ready_since: float | None
    deleted_at: float | None = None

    @property
    def namespace(self) -> str:
        return self.pod_class.namespace

    @property
    def key(self) -> str:
        return f"{self.pod_class.namespace}/{self.name}"

    @property
    def is_terminating(self) -> bool:
        return self.deleted_at is not None

    @property
    def is_finished(self) -> bool:
        return self.status.phase in ("Succeeded", "Failed")

    @property
    def is_live(self) -> bool:
        return self.deleted_at is None and self.status.phase not in ("Succeeded", "Failed")

    @property
    def is_ready(self) -> bool:
        return self.ready_since is not None and self.is_live


def add_or_remove_pods(pods_by_uid: dict[str, Pod], pods: dict[str, Pod], delta: int) -> None:
    """Adds `pods` to `pods_by_uid` if `delta` is +1, and removes them if it is -1."""
    if delta > 0:
        pods_by_uid |= pods
    else:
        for uid in pods:
            del pods_by_uid[uid]


def _to_unix_seconds(timestamp: datetime | None, default: float = 0) -> float:
    return timestamp.timestamp() if timestamp else default


def is_ready_condition(condition: api.PodCondition) -> bool:
    return condition.type == "Ready" and condition.status == "True"


def _normalize_spec(spec: api.PodSpec) -> api.PodSpec:
    """Returns `spec` without its node name and without volumes, such as tokens, that affect no decision.

    Both differ between replicas.
    """
    volumes = tuple([volume for volume in spec.volumes if volume != api.Volume(volume.name)])
    if len(volumes) == len(spec.volumes):
        return replace(spec, node_name="")
    volume_names = [volume.name for volume in volumes]
    return replace(
        spec,
        node_name="",
        volumes=volumes,
        containers=tuple([_filter_mounts(volume_names, container) for container in spec.containers]),
        init_containers=tuple([_filter_mounts(volume_names, container) for container in spec.init_containers]),
    )


def _filter_mounts(volume_names: list[str], container: api.Container) -> api.Container:
    """Returns `container` with only the mounts that are in `volume_names` or have bind mount options.

    Those options affect scheduling, since not every node supports them.
    """
    mounts = tuple(
        [mount for mount in container.volume_mounts if mount.name in volume_names or mount.bind_mount_options]
    )
    return replace(container, volume_mounts=mounts)


class PodFactory:
    """Builds pods from API objects, interning their pod classes and statuses."""

    def __init__(self) -> None:
        self._pod_classes: dict[bytes, PodClass] = {}
        self._statuses: dict[bytes, api.PodStatus] = {}
        self._size_after_pruning = 0

    def prune_unused(self, pods: Collection[Pod]) -> None:
        """Removes cached pod classes and statuses that none of `pods` uses, if the caches have grown by 25%."""
        if len(self._pod_classes) + len(self._statuses) > 1.25 * self._size_after_pruning:
            used_ids = {id(part) for pod in pods for part in (pod.pod_class, pod.status)}
            # The dicts are copied first, since a list request on another thread may add to them.
            pod_classes, statuses = self._pod_classes.copy(), self._statuses.copy()
            self._pod_classes = {key: pod_class for key, pod_class in pod_classes.items() if id(pod_class) in used_ids}
            self._statuses = {key: status for key, status in statuses.items() if id(status) in used_ids}
            self._size_after_pruning = len(self._pod_classes) + len(self._statuses)

    def build_pod(self, pod: api.Pod) -> Pod:
        meta, status = pod.metadata, pod.status
        created_at, deletion_timestamp = _to_unix_seconds(meta.creation_timestamp), meta.deletion_timestamp
        ready_condition = next(filter(is_ready_condition, status.conditions), None)
        if ready_condition:
            # Without their times, the statuses of healthy pods are nearly all the same.
            conditions = tuple([replace(condition, last_transition_time=None) for condition in status.conditions])
            status = replace(status, conditions=conditions, start_time=None)
            status = self._statuses.setdefault(_encode(status), status)
        return Pod(
            name=meta.name,
            uid=meta.uid or f"{meta.namespace}/{meta.name}",
            node=pod.spec.node_name,
            pod_class=self._get_pod_class(pod),
            status=status,
            annotations=filter_annotations(meta.annotations),
            created_at=created_at,
            started_at=_to_unix_seconds(pod.status.start_time, created_at),
            ready_since=_to_unix_seconds(ready_condition.last_transition_time, created_at) if ready_condition else None,
            deleted_at=deletion_timestamp.timestamp() if deletion_timestamp else None,
        )

    def _get_pod_class(self, pod: api.Pod) -> PodClass:
        meta, status = pod.metadata, pod.status
        spec = _normalize_spec(pod.spec)
        statuses: tuple[api.PodStatus | api.ContainerStatus, ...]
        statuses = (status, *status.container_statuses, *status.init_container_statuses)
        actual_resources = [(source.resources, source.allocated_resources) for source in statuses if source.resources]
        resize_pending_reasons = [
            condition.reason for condition in status.conditions if condition.type == "PodResizePending"
        ]
        owner = meta.controller
        key = sha256(
            _encode((meta.namespace, meta.labels, owner, spec, actual_resources, resize_pending_reasons))
        ).digest()
        if key not in self._pod_classes:
            self._pod_classes[key] = PodClass(
                meta.namespace or "default", meta.labels, owner, spec, get_pod_resources(spec, status)
            )
        return self._pod_classes[key]
