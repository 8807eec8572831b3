"""Workloads: the pods of one Deployment, StatefulSet or other owner, and the state that they are in."""

import math
from bisect import bisect_left, bisect_right, insort
from dataclasses import dataclass, field
from functools import lru_cache

from rebalancer.cluster.api.meta import OwnerReference
from rebalancer.cluster.api.workloads import (
    Controller,
    Deployment,
    ReplicaSet,
    ReplicationController,
    Rollout,
    StatefulSet,
)
from rebalancer.cluster.pod import Pod, PodClass, add_or_remove_pods
from rebalancer.cluster.snapshot import Snapshot
from rebalancer.cluster.well_known import DETACHED, REVISION, TEMPLATE_HASH

_CONTROLLERS: dict[tuple[str, str], type[Controller]] = {
    ("apps", "ReplicaSet"): ReplicaSet,
    ("extensions", "ReplicaSet"): ReplicaSet,
    ("apps", "StatefulSet"): StatefulSet,
    ("v1", "ReplicationController"): ReplicationController,
}


def get_controller_type(owner: OwnerReference | None) -> type[Controller] | None:
    """Returns the built-in controller type of `owner`, or None, even for a custom resource of the same name."""
    return _look_up_controller_type(owner.api_version, owner.kind) if owner else None


@lru_cache(256)
def _look_up_controller_type(api_version: str, kind: str) -> type[Controller] | None:
    return _CONTROLLERS.get((api_version.partition("/")[0], kind))


def get_controller(snapshot: Snapshot, pod_class: PodClass) -> Controller | None:
    owner = pod_class.owner
    if not owner or not (kind := _look_up_controller_type(owner.api_version, owner.kind)):
        return None
    controller: Controller | None = snapshot.get_object(kind, owner.name, pod_class.namespace)
    return controller if controller and controller.metadata.uid in (owner.uid, "") else None


def is_replaced_immediately(pod_class: PodClass) -> bool:
    """Returns whether a pod of `pod_class` is replaced while it is still terminating."""
    return get_controller_type(pod_class.owner) in (ReplicaSet, ReplicationController)


def is_unmanaged(snapshot: Snapshot, pod_class: PodClass) -> bool:
    """Returns whether `pod_class` has no owner, or a built-in controller that is deleted or being deleted."""
    if controller := get_controller(snapshot, pod_class):
        return controller.metadata.deletion_timestamp is not None
    kind = get_controller_type(pod_class.owner)
    return not pod_class.owner or (kind is not None and kind not in snapshot.missing_kinds)


def runs_to_completion(pod_class: PodClass) -> bool:
    """Returns whether a pod of `pod_class` ends by itself, as that of a Job, a workflow or a CI runner does."""
    kind = pod_class.owner.kind if pod_class.owner else ""
    # Older snapshots have no restartPolicy. Flink's task managers have `Never`, but last as long as their Deployment.
    return kind == "Job" or (pod_class.spec.restart_policy != "Always" and kind != "Deployment")


@dataclass(eq=False, slots=True)
class Workload:
    """The live pods of one top-level owner, such as a Deployment."""

    namespace: str
    kind: str
    name: str
    pods: dict[str, Pod] = field(default_factory=dict)
    """The live pods, by UID."""
    ready_count: int = 0
    """The number of `pods` that are ready and on an existing, ready node."""
    pod_class_counts: dict[PodClass, int] = field(default_factory=dict)
    """The number of live pods in each pod class."""
    key: str = field(init=False)

    def __post_init__(self) -> None:
        self.key = f"{self.namespace}/{self.kind}/{self.name}"

    @property
    def display_name(self) -> str:
        return f"{self.kind}/{self.name}"

    @property
    def startup_seconds(self) -> float:
        """The shortest time that a pod took to become ready. Longer times may include later unreadiness."""
        return min((pod.ready_since - pod.started_at for pod in self.pods.values() if pod.ready_since), default=0)


class WorkloadIndex:
    """Groups pods into workloads, and counts the desired, ready and available pods of each."""

    def __init__(self, snapshot: Snapshot, ready_nodes: frozenset[str]) -> None:
        self._snapshot, self._ready_nodes = snapshot, ready_nodes
        self._by_name: dict[tuple[str, str, str], Workload] = {}
        self._by_pod_class: dict[PodClass, Workload] = {}
        self._ready_times: dict[Workload, dict[OwnerReference | None, tuple[Pod, list[float]]]] = {}
        """Only for workloads with minReadySeconds: by controller, any pod of it and its serving pods' sorted times."""

    def list_workloads(self) -> list[Workload]:
        return list(self._by_name.values())

    def get_workload(self, pod: Pod) -> Workload:
        """Returns the workload of `pod`. A pod without an owner is a workload of its own."""
        pod_class = pod.pod_class
        if workload := self._by_pod_class.get(pod_class):
            return workload
        key = (
            pod_class.namespace,
            *(self._get_top_level_owner(pod, pod_class.owner) if pod_class.owner else ("Pod", pod.name)),
        )
        workload = self._by_name.get(key) or self._by_name.setdefault(key, Workload(*key))
        if pod_class.owner:
            self._by_pod_class[pod_class] = workload
        return workload

    def _get_top_level_owner(self, pod: Pod, owner: OwnerReference) -> tuple[str, str]:
        pod_class = pod.pod_class
        if owner.kind == "Deployment" and DETACHED not in pod.annotations:
            # Pods that a Deployment owns directly, such as Flink's task managers, are not among its replicas.
            return owner.kind, f"{owner.name}/pods"
        controller = get_controller(self._snapshot, pod_class)
        if isinstance(controller, ReplicaSet):
            owner = controller.metadata.controller or owner
        elif owner.kind == "ReplicaSet" and owner.name.endswith(f"-{pod_class.labels.get(TEMPLATE_HASH)}"):
            return "Deployment", owner.name.rpartition("-")[0]
        return owner.kind, owner.name

    def update_counts(self, first_pod: Pod, pods: dict[str, Pod], delta: int) -> None:
        """Adds (`delta` +1) or removes (-1) the live `pods`, which share the pod class and workload of `first_pod`."""
        workload, pod_class = self.get_workload(first_pod), first_pod.pod_class
        add_or_remove_pods(workload.pods, pods, delta)
        for pod in pods.values():
            if pod.ready_since is not None and pod.node in self._ready_nodes:
                workload.ready_count += delta
        if workload in self._ready_times:
            self._update_ready_times(workload, pods, delta)
        workload.pod_class_counts[pod_class] = workload.pod_class_counts.get(pod_class, 0) + delta * len(pods)
        if not workload.pod_class_counts[pod_class]:
            del workload.pod_class_counts[pod_class]

    def _update_ready_times(self, workload: Workload, pods: dict[str, Pod], delta: int) -> None:
        for pod in pods.values():
            if pod.ready_since is not None and self.is_serving(pod):
                _, times = self._ready_times[workload].setdefault(pod.pod_class.owner, (pod, []))
                if delta > 0:
                    insort(times, pod.ready_since)
                else:
                    del times[bisect_left(times, pod.ready_since)]

    def get_deployment(self, workload: Workload) -> Deployment | None:
        owner = self.get_owner(workload)
        return owner if isinstance(owner, Deployment) else None

    def get_owner(self, workload: Workload) -> Deployment | Rollout | None:
        """Returns the Deployment or Rollout that manages the ReplicaSets of `workload`, or None."""
        if workload.kind == "Deployment":
            return self._snapshot.get_object(Deployment, workload.name, workload.namespace)
        return (
            self._snapshot.get_object(Rollout, workload.name, workload.namespace)
            if workload.kind == "Rollout"
            else None
        )

    def get_desired_count(self, pod: Pod) -> int:
        """Returns the desired replica count of the workload of `pod`."""
        workload = self.get_workload(pod)
        owner = self.get_owner(workload) or get_controller(self._snapshot, pod.pod_class)
        return owner.spec.replicas if owner else len(workload.pods)

    def is_serving(self, pod: Pod) -> bool:
        """Returns whether `pod` and its node are both ready.

        A pod is still reported as ready for some time after its node has failed.
        """
        return pod.is_ready and pod.node in self._ready_nodes

    def is_available(self, pod: Pod) -> bool:
        if pod.ready_since is None or not self.is_serving(pod):
            return False
        return pod.ready_since <= self._get_latest_ready_time(pod)

    def count_available_pods(self, pod: Pod) -> int:
        """Returns the number of available pods in the workload of `pod`."""
        workload = self.get_workload(pod)
        if not self._get_min_ready_seconds(pod):
            return workload.ready_count
        if workload not in self._ready_times:
            self._ready_times[workload] = {}
            self._update_ready_times(workload, workload.pods, 1)
        return sum(
            bisect_right(times, self._get_latest_ready_time(replica))
            for replica, times in self._ready_times[workload].values()
        )

    def _get_latest_ready_time(self, pod: Pod) -> float:
        """Returns the latest `ready_since` with which a pod of the controller of `pod` is available now."""
        min_ready_seconds = self._get_min_ready_seconds(pod)
        # Condition times are truncated to whole seconds, so the pod may have become ready up to a second later.
        return self._snapshot.now - min_ready_seconds - 1 if min_ready_seconds else math.inf

    def _get_min_ready_seconds(self, pod: Pod) -> int:
        controller = get_controller(self._snapshot, pod.pod_class)
        return controller.spec.min_ready_seconds if controller else 0

    def is_rolling_out(self, pod: Pod) -> bool:
        workload, controller = self.get_workload(pod), get_controller(self._snapshot, pod.pod_class)
        if isinstance(controller, StatefulSet):
            # A pod of an older revision would be recreated with a different spec.
            update_revision = controller.status.update_revision
            return controller.status.observed_generation < controller.metadata.generation or any(
                update_revision and pod_class.labels.get(REVISION, update_revision) != update_revision
                for pod_class in workload.pod_class_counts
            )
        if len(workload.pod_class_counts) > 1 and len({pod_class.owner for pod_class in workload.pod_class_counts}) > 1:
            return True
        owner = self.get_owner(workload)
        if not isinstance(owner, Deployment):
            return owner is not None and not owner.is_stable
        status = owner.status
        return status.observed_generation < owner.metadata.generation or status.updated_replicas < status.replicas
