"""The reasons why a workload can't run a detached pod and its replacement concurrently.

Each reason is worded to follow "it can't surge because".
"""

from functools import cached_property

from rebalancer.cluster.api.core import Service
from rebalancer.cluster.api.network import NetworkPolicy
from rebalancer.cluster.api.pods import Volume
from rebalancer.cluster.api.storage import PersistentVolumeClaim
from rebalancer.cluster.api.workloads import (
    Deployment,
    IntOrPercent,
    PodDisruptionBudget,
    ReplicaSet,
    Rollout,
    TrafficRouting,
)
from rebalancer.cluster.detachment import HASH_LABELS, get_hash_label
from rebalancer.cluster.fixed_addresses import extract_fixed_addresses
from rebalancer.cluster.pod import Pod, PodClass
from rebalancer.cluster.selectors import Selector, from_label_selector, from_labels, matches_selector
from rebalancer.cluster.workloads import get_controller
from rebalancer.planner.eligibility.disruption_budgets import (
    DisruptionBudgetIndex,
    blocks_rollout_surge,
    resolve_int_or_percent,
)
from rebalancer.scheduler.volumes import get_claims
from rebalancer.strategies.framework.cluster_state import ClusterState

_MULTI_NODE_ACCESS_MODES = {"ReadWriteMany", "ReadOnlyMany"}
_HASH_KEYS = frozenset(HASH_LABELS.values())


class SurgePreconditions:
    """Finds what blocks a surge, in a workload's spec and in the objects that select its pods."""

    def __init__(self, cluster: ClusterState, budgets: DisruptionBudgetIndex) -> None:
        self._snapshot, self._workloads, self._budgets = cluster.snapshot, cluster.workloads, budgets

    def find_definite_blocker(self, pod: Pod) -> str | None:
        """Returns a reason why `pod` can't surge that no annotation overrides, or None."""
        pod_class, label = pod.pod_class, self.get_hash_label(pod.pod_class)
        workload = self._workloads.get_workload(pod)
        if workload.kind == "StatefulSet":
            return "a StatefulSet never runs two pods with the same name"
        if not ((owner := self._workloads.get_owner(workload)) and label):
            return "only the pods of a Deployment or an Argo Rollout can, and neither is known to own it"
        if not self.get_max_surge(pod):
            return f"its {type(owner).__name__}'s strategy allows no extra pod"
        if pod_class.spec.volumes:
            claims = get_claims(self._snapshot, pod_class)
            is_exclusive = any(_MULTI_NODE_ACCESS_MODES.isdisjoint(claim.spec.access_modes) for claim in claims)
            if (
                is_exclusive
                or len(claims) < len(pod_class.claim_names)
                or any(volume.is_inline_disk for volume in pod_class.spec.volumes)
            ):
                return "it mounts a volume that only one node can attach, such as a ReadWriteOnce PersistentVolumeClaim"
        for display_name, selector in self._hash_selectors:
            if _depends_on_label(selector, pod_class, label):
                return f"the {display_name} selects on its label {label}"
        return self._find_rollout_blocker(pod, owner) if isinstance(owner, Rollout) else None

    def find_inferred_blocker(self, pod: Pod) -> str | None:
        """Returns a reason why `pod` can't surge that is inferred, so an annotation can override it, or None."""
        pod_class = pod.pod_class
        if pod_class.spec.volumes and self._workloads.get_desired_count(pod) < 2:
            for volume in pod_class.spec.volumes:
                if self._is_shared_and_writable(volume, pod_class) and not _is_mounted_read_only(volume, pod_class):
                    return f"it writes to the shared volume {volume.name}, which a second copy could corrupt"
        controller = get_controller(self._snapshot, pod_class)
        for annotations in (pod.annotations, controller.spec.template.metadata.annotations if controller else {}):
            if annotations and (keys := extract_fixed_addresses(annotations)):
                return f"the annotation {min(keys)} gives it a fixed address, which two pods can't hold at once"
        if self._get_traffic_routing(pod):
            return "its Rollout has trafficRouting, which may send no traffic to a detached pod"
        return None

    def get_hash_label(self, pod_class: PodClass) -> str | None:
        """Returns the label whose removal makes the ReplicaSet release a pod of `pod_class`."""
        controller = get_controller(self._snapshot, pod_class)
        if not isinstance(controller, ReplicaSet) or not (owner := controller.metadata.controller):
            return None
        label, selector = get_hash_label(owner), controller.spec.selector
        return label if selector and label in selector.match_labels and label in pod_class.labels else None

    def get_max_surge(self, pod: Pod) -> int:
        owner = self._workloads.get_owner(self._workloads.get_workload(pod))
        max_surge: IntOrPercent = 0
        if isinstance(owner, Deployment):
            strategy = owner.spec.strategy
            max_surge = strategy.rolling_update.max_surge if strategy.type == "RollingUpdate" else 0
        elif owner:
            max_surge = owner.spec.max_surge
        return resolve_int_or_percent(max_surge, self._workloads.get_desired_count(pod))

    def _find_rollout_blocker(self, pod: Pod, rollout: Rollout) -> str | None:
        if (routing := self._get_traffic_routing(pod)) and routing.istio.destination_rule:
            return "its Rollout's trafficRouting uses Istio subsets, which a detached pod would leave"
        for budget in self._budgets.find_budgets(pod.pod_class):
            if blocks_rollout_surge(budget, rollout.spec.replicas):
                return (
                    f"the PodDisruptionBudget {budget.metadata.name} would count its Rollout's replicas twice"
                    " while a pod is detached (an integer minAvailable would not)"
                )
        return None

    def _get_traffic_routing(self, pod: Pod) -> TrafficRouting | None:
        owner = self._workloads.get_owner(self._workloads.get_workload(pod))
        return owner.spec.strategy.canary.traffic_routing if isinstance(owner, Rollout) else None

    def _is_shared_and_writable(self, volume: Volume, pod_class: PodClass) -> bool:
        if source := volume.persistent_volume_claim:
            claim = self._snapshot.get_object(PersistentVolumeClaim, source.claim_name, pod_class.namespace)
            return claim is not None and "ReadWriteMany" in claim.spec.access_modes and not source.read_only
        if volume.nfs:
            return not volume.nfs.read_only
        return volume.is_inline_share and not volume.git_repo  # Each pod has its own clone of a gitRepo.

    @cached_property
    def _hash_selectors(self) -> list[tuple[str, Selector]]:
        """The selectors that name a hash label. Their namespaces are ignored, since a hash is almost always unique."""
        snapshot = self._snapshot
        selectors = [
            *((service, from_labels(service.spec.selector)) for service in snapshot.list_objects(Service)),
            *(
                (budget, from_label_selector(budget.spec.selector))
                for budget in snapshot.list_objects(PodDisruptionBudget)
            ),
            *(
                (network_policy, from_label_selector(pod_selector))
                for network_policy in snapshot.list_objects(NetworkPolicy)
                for pod_selector in network_policy.pod_selectors
            ),
        ]
        return [
            (f"{type(item).__name__} {item.metadata.namespace}/{item.metadata.name}", selector)
            for item, selector in selectors
            if any(requirement.key in _HASH_KEYS for requirement in selector)
        ]


def _is_mounted_read_only(volume: Volume, pod_class: PodClass) -> bool:
    """Returns False if `volume` has no mount: it is then a raw block device, or the snapshot records no mounts."""
    containers = pod_class.spec.containers + pod_class.spec.init_containers
    mounts = [mount for container in containers for mount in container.volume_mounts if mount.name == volume.name]
    return bool(mounts) and all(mount.read_only for mount in mounts)


def _depends_on_label(selector: Selector, pod_class: PodClass, label: str) -> bool:
    other_labels = {key: value for key, value in pod_class.labels.items() if key != label}
    return matches_selector(selector, pod_class.labels) != matches_selector(selector, other_labels)
