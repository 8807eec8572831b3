"""The base class of strategies that evaluate each pod independently."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, ClassVar

from rebalancer.cluster.pod import Pod
from rebalancer.cluster.workloads import is_replaced_immediately
from rebalancer.holds import Hold, HoldReason
from rebalancer.report.text import pluralize
from rebalancer.strategies.capacity.shortfall import explain_pending_pod
from rebalancer.strategies.framework.base import ArgumentsT, Strategy, StrategyContext, get_eviction_order_key
from rebalancer.strategies.framework.peers import CandidateSharer, Peers
from rebalancer.strategies.framework.problems import Candidate, PlannerHandle, Problem, ProblemGroup, Problems
from rebalancer.strategies.framework.start_order import StartOrder, sort_slowest_first

_NODE_IS_DOWN = Hold(
    HoldReason.DEGRADED,
    "its node is not ready or was deleted, so no kubelet can terminate it; repair or delete the node",
)


class PerPodStrategy(Strategy[ArgumentsT], CandidateSharer):
    """A strategy that only implements `describe_violation` for one pod."""

    checks_individual_pods = True
    violation_summary: ClassVar[str]
    """Completes both "3 pods ..." and "no pod ...", so it must suit the singular and the plural."""

    def __init__(self, strategy_arguments: ArgumentsT, context: StrategyContext) -> None:
        super().__init__(strategy_arguments, context)
        self._stored_order = context.get_state(StartOrder)
        self._start_order: list[str] | None = None

    @abstractmethod
    def describe_violation(self, pod: Pod) -> str | None:
        """Returns the current violation of `pod`, or None if it has none."""

    def list_candidates(self) -> Iterable[Pod]:
        """Returns the pods to check for a violation."""
        pods = self.cluster.placement.pods.values()
        return (
            pod
            for pod in pods
            if (pod.is_live or self.replaces_pods)
            and not pod.is_terminating
            and (self.cluster.is_on_source(pod) or (self.replaces_pods and self._lacks_ready_node(pod)))
        )

    def _lacks_ready_node(self, pod: Pod) -> bool:
        """Returns whether `pod` is live, and is unbound or on a deleted or unready node."""
        node = self.cluster.get_node_index(pod)
        return pod.is_live and (node is None or bool(self.cluster.selected[node] and not self.cluster.ready[node]))

    def _build_problem(self, pod: Pod, reason: str) -> Problem:
        node = self.cluster.get_node_index(pod)
        if not pod.node:
            return Problem(pod.uid, [], held=[(pod, explain_pending_pod(self.cluster, pod))])
        # A pod that never started has no running container, and a ReplicaSet does not wait for it to terminate.
        can_leave = pod.status.phase == "Pending" and is_replaced_immediately(pod.pod_class)
        hold = _NODE_IS_DOWN if self._lacks_ready_node(pod) and not can_leave else None
        return Problem(pod.uid, [Candidate(pod, reason, hold=hold)], nodes=[] if node is None else [node])

    def get_severity(self, pod: Pod) -> float:
        return self.severity

    def get_sort_key(self, pod: Pod) -> Any:
        return get_eviction_order_key(pod)

    def is_order_significant(self) -> bool:
        """Returns whether one pod's move can make another's unnecessary or impossible, regardless of capacity."""
        return False

    @cached_property
    def _violations(self) -> dict[str, float]:
        """The severity of each pod that has a violation, by UID."""
        pods = [pod for pod in self.list_candidates() if self.describe_violation(pod) and self.selects_pod(pod)]
        arrived_uids = self.cluster.record.arrived_uids
        return {
            pod.uid: self.get_severity(pod)
            for pod in sorted(pods, key=self.get_sort_key)
            if pod.uid not in arrived_uids
        }

    def get_findings(self) -> list[str]:
        return [f"{pluralize(len(self._violations), 'pod') if self._violations else 'no pod'} {self.violation_summary}"]

    def find_problems(self, handle: PlannerHandle) -> Problems:
        if self._start_order is None:
            pods = self.cluster.placement.pods
            moves = {uid: [pods[uid]] if uid in pods else [] for uid in self._violations}
            uids = list(moves) if self.is_order_significant() else sort_slowest_first(self, handle, moves)
            self._start_order = self._stored_order.sort_keys(uids)
        return self._iter_problems([uid for uid in self._start_order if uid in self._violations])

    def rank_problems(self, handle: PlannerHandle) -> Iterator[ProblemGroup]:
        for severity in sorted(set(self._violations.values()), reverse=True):
            yield ProblemGroup(
                severity,
                self._iter_problems(
                    [uid for uid, pod_severity in self._violations.items() if pod_severity == severity]
                ),
            )

    def estimate_move_count(self, handle: PlannerHandle) -> float:
        return len(self._violations)

    def list_candidate_uids(self, node: int, peers: Peers) -> Iterable[str]:
        return self.cluster.placement.pods_by_node[node].keys() & self._violations.keys()

    def _iter_problems(self, uids: list[str]) -> Problems:
        for uid in uids:
            pod = self.cluster.placement.pods.get(uid)
            if pod and not pod.is_terminating and (reason := self.describe_violation(pod)):
                yield self._build_problem(pod, reason)
            else:
                del self._violations[uid]
