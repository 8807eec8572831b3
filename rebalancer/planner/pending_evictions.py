"""The evictions of `drain --allow-pending`: no other node can take the pod, so its replacement stays Pending."""

from dataclasses import dataclass

from rebalancer.cluster.pod import Pod, PodClass
from rebalancer.holds import Hold, HoldReason
from rebalancer.planner.eligibility.disruption_budgets import DisruptionBudgetIndex
from rebalancer.planner.eligibility.downtime import find_outage_hold
from rebalancer.planner.eligibility.opt_outs import build_surge_only_hold, get_requested_method
from rebalancer.planner.methods.evict import EvictPlanner
from rebalancer.planner.pass_constraints import PassConstraints
from rebalancer.scheduler.arrays import Mask, has_any
from rebalancer.strategies.capacity.shortfall import filter_ignoring_resources
from rebalancer.strategies.framework.affinity_dependencies import list_dependencies
from rebalancer.strategies.framework.cluster_state import ClusterState

ALLOW_PENDING_ADVICE = "--allow-pending evicts it anyway, and its replacement stays Pending until a node can take it"


@dataclass(slots=True)
class _PendingState:
    is_requested: bool = False
    is_enabled: bool = False


class PendingEvictions:
    """Checks whether a pod without a destination may be evicted. These evictions follow all the other moves.

    Another move may yet provide a destination, and the replacement is Pending for a shorter time.
    """

    def __init__(
        self,
        cluster: ClusterState,
        constraints: PassConstraints,
        budgets: DisruptionBudgetIndex,
        evict_planner: EvictPlanner,
    ) -> None:
        self._cluster, self._constraints, self._budgets = cluster, constraints, budgets
        self._evict_planner, self._state = evict_planner, cluster.record.get_state(_PendingState)

    def would_stay_pending(self, pod: Pod, pod_class: PodClass) -> bool:
        """Returns whether the replacement of `pod`, which has `pod_class`, would neither be bound nor preempt."""
        with self._evict_planner.assume_eviction(pod, is_terminated=True):
            simulation = self._cluster.scheduler.simulate_scheduling(pod_class)
            if has_any(simulation.feasible):
                return False
            return not self._may_preempt(
                pod_class, filter_ignoring_resources(simulation, self._cluster.nodes.all_nodes)
            )

    def _may_preempt(self, pod_class: PodClass, nodes: Mask) -> bool:
        placement = self._cluster.placement
        return placement.can_preempt(pod_class) and any(
            victim.pod_class.spec.priority < pod_class.spec.priority
            for index in nodes.nonzero()[0]
            for victim in placement.pods_by_node[index].values()
        )

    def find_hold(self, pod: Pod) -> Hold | None:
        """Returns the hold that prevents evicting `pod` and leaving its replacement Pending, or None."""
        requested_method = get_requested_method(self._cluster, pod)
        if requested_method and requested_method.starts_replacement_first:
            return build_surge_only_hold(Hold(HoldReason.PINNED, "no other node can take it"))
        for dependency in list_dependencies(self._cluster.placement, pod):
            for dependent in dependency.dependents:
                if dependent.node not in self._constraints.drain:
                    return dependency.build_hold(dependent)
        return self._find_outage_hold(pod) or self._evict_planner.find_admission_hold(pod)

    def _find_outage_hold(self, pod: Pod) -> Hold | None:
        # Rook runs each Ceph monitor as its own Deployment, and one PDB keeps their quorum.
        budget = self._budgets.find_charged_budget(pod)
        if budget and budget.status.desired_healthy > 0 and budget.status.expected_pods > 1:
            return None
        return find_outage_hold(self._cluster, self._constraints, pod)

    def must_wait(self, pod: Pod) -> bool:
        """Returns whether a move in progress affects the workload or the PDB of `pod`."""
        record, workload = self._cluster.record, self._cluster.workloads.get_workload(pod)
        return record.get_workload_record(workload.key).active_count > 0 or self._budgets.is_in_use(pod, record)

    def request_eviction(self) -> bool:
        """Returns whether these evictions may start. If not, the next call of `enable_evictions` allows them."""
        self._state.is_requested = True
        return self._state.is_enabled

    def enable_evictions(self) -> bool:
        """Allows the requested evictions, and returns whether that is a change. Call it when no other move remains."""
        was_enabled, self._state.is_enabled = self._state.is_enabled, self._state.is_requested
        return self._state.is_enabled and not was_enabled
