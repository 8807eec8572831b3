"""The interface between the planner and a method."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from typing import Any, ClassVar, NamedTuple

from msgspec.structs import replace

from rebalancer.cluster.pod import Pod, PodClass
from rebalancer.holds import Hold
from rebalancer.moves.move import Method, Move
from rebalancer.planner.eligibility.disruption_budgets import DisruptionBudgetIndex
from rebalancer.planner.eligibility.quotas import Quotas
from rebalancer.planner.eligibility.wait_state import WaitState
from rebalancer.planner.pass_constraints import PassConstraints
from rebalancer.scheduler.arrays import Mask
from rebalancer.scheduler.model import Scheduler, SchedulingSimulation
from rebalancer.strategies.framework.base import Strategy
from rebalancer.strategies.framework.cluster_state import ClusterState


class SchedulingCycle(NamedTuple):
    """The simulated scheduling cycle of a replacement."""

    simulation: SchedulingSimulation
    waits_for_termination: bool = False
    feasible_after_eviction: Mask | None = None
    """The nodes that would still pass the filters after the old pod's eviction, or None if that changes nothing."""
    can_retry: bool = False
    """Whether a replacement on an unacceptable node can be discarded, because the old pod still runs."""


class MethodPlanner(ABC):
    """The planner's side of a method. The mover has a state machine for each, in `mover/methods`."""

    method: ClassVar[Method]

    def __init__(
        self, cluster: ClusterState, constraints: PassConstraints, budgets: DisruptionBudgetIndex, quotas: Quotas
    ) -> None:
        self._cluster, self._constraints, self._budgets, self._quotas = cluster, constraints, budgets, quotas
        self._record, self._workloads, self._placement = cluster.record, cluster.workloads, cluster.placement

    @abstractmethod
    def check_preconditions(self, strategy: Strategy[Any], pod: Pod) -> Hold | None:
        """Returns the hold that prevents moving `pod` by this method, or None. The evaluator checks for outages."""

    @abstractmethod
    def must_wait(self, pod: Pod) -> bool:
        """Returns whether the move of `pod` must wait for moves in progress."""

    @abstractmethod
    def simulate_cycle(
        self, pod: Pod, pod_class: PodClass, scheduler: Scheduler
    ) -> AbstractContextManager[SchedulingCycle]:
        """Yields the scheduling cycle of the replacement of `pod`, which has `pod_class`.

        Until the block exits, `pod` is terminating or removed in the placement.
        """

    def may_restrict_placement(self, strategy: Strategy[Any], pod: Pod) -> bool:
        """Returns whether the next method could find an acceptable placement for `pod` where this one finds none."""
        return True

    def is_fallback(self, pod: Pod) -> bool:
        """Returns whether the method has a side effect for `pod`, so that any other without an outage is preferred."""
        return False

    def configure_move(self, move: Move) -> Move:
        """Returns `move` with the fields that only this method sets."""
        return move

    def _find_budget_hold(self, pod: Pod, can_surge: bool = False) -> Hold | None:
        hold = self._budgets.find_hold(pod, self._record, can_surge)
        return None if hold and pod.uid in self._record.get_state(WaitState).assumed_budget_uids else hold

    def assume_eviction(self, pod: Pod, is_terminated: bool) -> AbstractContextManager[None]:
        """Marks `pod` as terminating, or removes it if `is_terminated` is true, until the block exits."""
        return self._placement.assume_pod(
            pod.uid, None if is_terminated else replace(pod, deleted_at=self._cluster.snapshot.now)
        )
