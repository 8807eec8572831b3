"""Holds the pods of Jobs, operators and other controllers whose handling of an eviction is unknown."""

from collections.abc import Collection
from dataclasses import dataclass, field

from rebalancer.cluster.api.meta import OwnerReference
from rebalancer.cluster.pod import Pod
from rebalancer.cluster.workloads import get_controller_type, runs_to_completion
from rebalancer.holds import Hold, HoldReason, Setting
from rebalancer.planner.eligibility.disruption_budgets import DisruptionBudgetIndex
from rebalancer.strategies.framework.cluster_state import ClusterState


@dataclass(slots=True)
class _BudgetedPods:
    uids: set[str] = field(default_factory=set)
    """The pods on drained nodes that a PodDisruptionBudget has selected during the pass."""


class OwnerKindChecks:
    """Allows the owners in `pods.ownerKinds` and, if the pod must leave its node, any owner that has a PDB."""

    def __init__(self, cluster: ClusterState, budgets: DisruptionBudgetIndex, drained_nodes: frozenset[str]) -> None:
        self._budgets, self._budgeted_uids = budgets, cluster.record.get_state(_BudgetedPods).uids
        # An operator such as Longhorn deletes the PDB after the cordon, to signal that the pod may be evicted.
        for node in cluster.nodes.mask_names(drained_nodes).nonzero()[0]:
            self._budgeted_uids.update(
                pod.uid
                for pod in cluster.placement.pods_by_node[node].values()
                if _get_custom_owner(pod) and budgets.find_budgets(pod.pod_class)
            )

    def was_budgeted(self, pod: Pod) -> bool:
        """Returns whether `pod` has a custom owner, is on a drained node, and has had a PDB during the pass."""
        return pod.uid in self._budgeted_uids

    def find_hold(self, pod: Pod, allowed_kinds: Collection[str], must_evict: bool) -> Hold | None:
        owner = _get_custom_owner(pod)
        if not owner or matches_owner_kind(owner, allowed_kinds):
            return None
        if must_evict and (self.was_budgeted(pod) or self._budgets.find_budgets(pod.pod_class)):
            return None
        detail = f"a {owner.kind}'s pod may lose work; add {owner.kind} to pods.ownerKinds to move it"
        if must_evict and not runs_to_completion(pod.pod_class):
            detail = (
                f"no PodDisruptionBudget states how many pods its {owner.kind} can lose; create one, or add"
                f" {owner.kind} to pods.ownerKinds"
            )
        return Hold(HoldReason.OWNER_KIND, detail, (Setting.OWNER_KINDS,))


def matches_owner_kind(owner: OwnerReference, entries: Collection[str]) -> bool:
    """Returns whether `entries` has the kind of `owner`, its API group, `KIND.GROUP` or `GROUP/KIND`."""
    group = owner.api_version.rpartition("/")[0]
    names = (owner.kind, group, f"{owner.kind}.{group}", f"{group}/{owner.kind}") if group else (owner.kind,)
    return any(name in entries for name in names)


def _get_custom_owner(pod: Pod) -> OwnerReference | None:
    """Returns the owner of `pod`, unless it is a ReplicaSet, ReplicationController, StatefulSet or DaemonSet."""
    owner = pod.pod_class.owner
    return owner if owner and not get_controller_type(owner) and owner.kind != "DaemonSet" else None
