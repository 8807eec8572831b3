"""Moves one pod, for `rebalance move`."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from rebalancer.cluster.pod import Pod
from rebalancer.cluster.quantities import CPU, MEMORY
from rebalancer.cluster.subjects import find_pods
from rebalancer.errors import InputError
from rebalancer.policy.arguments import Arguments
from rebalancer.policy.schema import PodRules
from rebalancer.strategies.framework.base import Strategy, StrategyContext, get_eviction_order_key
from rebalancer.strategies.framework.cluster_state import ClusterState
from rebalancer.strategies.framework.peers import Peers
from rebalancer.strategies.framework.problems import Candidate, PlannerHandle, Problem, Problems


class MoveRequest(NamedTuple):
    """The arguments of `rebalance move`."""

    subject: str
    """A pod's name, or a workload as `KIND/NAME`."""
    destination: str = ""
    """The only acceptable node. If empty, any other node is acceptable."""
    namespace: str = "default"


@dataclass(slots=True)
class _Selection:
    uids: list[str] | None = None
    """The pods of the subject when the pass began, the best candidate first."""


class MovePod(Strategy[Arguments]):
    """Moves the first pod of a subject that can move. The source node stays schedulable, so steering excludes it."""

    must_evict = True

    def __init__(
        self, request: MoveRequest, rules: PodRules, cluster: ClusterState, preceding: Sequence[Strategy[Any]]
    ) -> None:
        context = StrategyContext(cluster, rules, len(preceding), MovePod, Peers(cluster, preceding))
        super().__init__(Arguments(), context)
        self._request, selection = request, context.get_state(_Selection)
        if selection.uids is None:
            selection.uids = [pod.uid for pod in self._select_pods()]
        self._uids = selection.uids

    def _select_pods(self) -> list[Pod]:
        """Returns the running pods of the subject that are not on the destination.

        Those that share a node with the most replicas come first, and then those on the fullest node.
        """
        cluster, (subject, destination, namespace) = self.cluster, self._request
        if destination and destination not in cluster.nodes.index:
            raise InputError(f"{cluster.snapshot.origin} has no node {destination}")
        pods = [pod for pod in find_pods(cluster.snapshot, cluster.workloads, namespace, subject) if pod.is_live]
        if not pods:
            raise InputError(f"{subject} has finished or is terminating, so there is no pod to move")
        if not (pods := [pod for pod in pods if pod.node]):
            raise InputError(f"{subject} is Pending on no node; `rebalance explain {subject} -n {namespace}` says why")
        replica_counts = Counter(pod.node for pod in pods)
        return sorted(
            (pod for pod in pods if pod.node != destination),
            key=lambda pod: (-replica_counts[pod.node], -self._get_node_utilization(pod), get_eviction_order_key(pod)),
        )

    def _get_node_utilization(self, pod: Pod) -> float:
        """Returns the larger of the fractions of CPU and memory that are requested on the node of `pod`."""
        if (node := self.cluster.get_node_index(pod)) is None:
            return 0
        requested, allocatable = self.cluster.placement.requested, self.cluster.nodes.allocatable
        return max(float(requested[name][node] / max(allocatable[name][node], 1)) for name in (CPU, MEMORY))

    def get_findings(self) -> list[str]:
        return [] if self._uids else [f"{self._request.subject} is already on {self._request.destination}"]

    def find_problems(self, handle: PlannerHandle) -> Problems:
        pods = [pod for uid in self._uids if (pod := self.cluster.placement.pods.get(uid)) and pod.is_live]
        if pods and not self.cluster.record.move_count:
            yield Problem(self._request.subject, [Candidate(pod, "`rebalance move` names it") for pod in pods])
