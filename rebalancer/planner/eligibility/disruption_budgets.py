"""PodDisruptionBudgets, evaluated as the API server evaluates them."""

import math

from rebalancer.cluster.api.workloads import IntOrPercent, PodDisruptionBudget
from rebalancer.cluster.pod import Pod, PodClass
from rebalancer.cluster.selectors import SelectorIndex, from_label_selector
from rebalancer.cluster.snapshot import Snapshot
from rebalancer.cluster.virtual_machines import allows_live_migration
from rebalancer.holds import Hold, HoldReason
from rebalancer.moves.move import ChargedBudget, Method
from rebalancer.moves.record import PassRecord

_MAX_MESSAGE_LENGTH = 200


def resolve_int_or_percent(value: IntOrPercent, total: int) -> int:
    """Returns the IntOrString `value` as a pod count. A percentage is of `total`, and is rounded up."""
    if isinstance(value, int):
        return value
    digits = value.removesuffix("%")
    return math.ceil(int(digits) * total / 100) if digits.isdecimal() and len(digits) < 10 else 0


class DisruptionBudgetIndex:
    """Finds a pod's PodDisruptionBudget, and checks if it allows an eviction now or after the moves in progress."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._index: SelectorIndex[str] = SelectorIndex()
        self._names: dict[PodClass, list[str]] = {}
        for budget in snapshot.list_objects(PodDisruptionBudget):
            self._index.add_selector(
                budget.metadata.namespace, from_label_selector(budget.spec.selector), budget.metadata.name
            )

    def find_budgets(self, pod_class: PodClass) -> list[PodDisruptionBudget]:
        """Returns the PodDisruptionBudgets that select pods of `pod_class`, with their current status."""
        if pod_class not in self._names:
            self._names[pod_class] = self._index.find_matches(pod_class.namespace, pod_class.labels)
        if not (names := self._names[pod_class]):
            return []
        budgets = (self._snapshot.get_object(PodDisruptionBudget, name, pod_class.namespace) for name in names)
        return [budget for budget in budgets if budget]

    def find_charged_budget(self, pod: Pod) -> PodDisruptionBudget | None:
        """Returns the PodDisruptionBudget that the eviction of `pod` would count against, or None."""
        budget = next(iter(self.find_budgets(pod.pod_class)), None)
        if budget is None or not pod.is_live or pod.status.phase == "Pending":
            return None
        # KubeVirt's own PDB only prevents the pod's deletion. Its webhook starts the migration before that is checked.
        if allows_live_migration(pod) and budget.metadata.controller == pod.pod_class.owner:
            return None
        is_healthy = budget.status.current_healthy >= budget.status.desired_healthy > 0
        is_exempt = not pod.is_ready and (is_healthy or budget.spec.unhealthy_pod_eviction_policy == "AlwaysAllow")
        return None if is_exempt else budget

    def find_hold(self, pod: Pod, record: PassRecord, can_surge: bool = False) -> Hold | None:
        """Returns a hold if the PodDisruptionBudget of `pod` allows no eviction.

        A PDB that the moves in progress in `record` have exhausted will recover, so it causes no hold.
        """
        budget = self.find_charged_budget(pod)
        if budget is None or get_disruptions_allowed(budget) > 0 or _list_active_charges(budget, record):
            return None
        status = budget.status
        is_healthy = status.expected_pods and status.current_healthy >= status.desired_healthy
        if can_surge and is_healthy and not (_forbids_all_disruption(budget) or status.sync_failure):
            return None
        return build_budget_hold(budget, pod)

    def is_in_use(self, pod: Pod, record: PassRecord) -> bool:
        """Returns whether evictions in progress have exhausted the PDB of `pod`.

        Surges do not count, since each adds a pod first.
        """
        budget = self.find_charged_budget(pod)
        if budget is None or not (charges := _list_active_charges(budget, record)):
            return False
        eviction_count = sum(not method.starts_replacement_first for method, _ in charges)
        # A live status soon includes those evictions, so compare with the highest `disruptionsAllowed` before them.
        return eviction_count > 0 and (
            eviction_count >= max(charge.disruptions_allowed for _, charge in charges)
            or not get_disruptions_allowed(budget)
        )


def _list_active_charges(budget: PodDisruptionBudget, record: PassRecord) -> list[tuple[Method, ChargedBudget]]:
    moves = (active_move.move for active_move in record.list_active_moves(budget.metadata.namespace))
    return [(move.method, move.budget) for move in moves if move.budget and move.budget.name == budget.metadata.name]


def get_disruptions_allowed(budget: PodDisruptionBudget) -> int:
    is_current = budget.status.observed_generation >= budget.metadata.generation
    return budget.status.disruptions_allowed if is_current else 0


def blocks_rollout_surge(budget: PodDisruptionBudget, replica_count: int) -> bool:
    """Returns whether `budget` could refuse to evict the detached pod of a Rollout with `replica_count` replicas.

    The disruption controller sums replicas by controller: the ReplicaSet's, and the Rollout's for a detached pod.
    """
    spec, expected_count = budget.spec, 2 * replica_count
    if spec.max_unavailable is not None:
        required_count = expected_count - resolve_int_or_percent(spec.max_unavailable, expected_count)
    elif isinstance(spec.min_available, str):
        required_count = resolve_int_or_percent(spec.min_available, expected_count)
    else:
        return False  # An integer minAvailable does not depend on replica counts.
    # If it selects other workloads too, the inflated count would block their moves.
    return budget.status.expected_pods != replica_count or required_count > replica_count


def _forbids_all_disruption(budget: PodDisruptionBudget) -> bool:
    """Returns whether `budget` has `maxUnavailable: 0`, the documented way to require approval for each eviction."""
    return budget.spec.max_unavailable is not None and resolve_int_or_percent(budget.spec.max_unavailable, 100) == 0


def build_budget_hold(budget: PodDisruptionBudget, pod: Pod) -> Hold:
    status = budget.status
    if failure := status.sync_failure:
        return Hold(
            HoldReason.DISRUPTION_BUDGET,
            f"the PodDisruptionBudget {budget.metadata.name} is in SyncFailed, so it allows no disruption"
            f" ({failure.message[:_MAX_MESSAGE_LENGTH] or 'the disruption controller gave no message'});"
            " give it an integer minAvailable, or select only pods whose controller has a scale subresource",
        )
    if not pod.is_ready:
        remediation = "set its unhealthyPodEvictionPolicy to AlwaysAllow, so that unready pods can be evicted"
    elif _forbids_all_disruption(budget):
        remediation = f"it has maxUnavailable: {budget.spec.max_unavailable}, so ask its owner to raise that"
    elif status.current_healthy < status.expected_pods:
        remediation = "fix the unready pods, or change minAvailable or maxUnavailable"
    else:
        remediation = "add a replica, or change minAvailable or maxUnavailable"
    return Hold(
        HoldReason.DISRUPTION_BUDGET,
        f"the PodDisruptionBudget {budget.metadata.name} allows no disruption"
        f" (currentHealthy={status.current_healthy}, expectedPods={status.expected_pods}); {remediation}",
    )
