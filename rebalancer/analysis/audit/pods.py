"""Applies the checks of a drain to single pods, or to all the pods of one node."""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from rebalancer.analysis.drain_plan import DrainPlan
from rebalancer.analysis.dry_run import copy_with_cordons
from rebalancer.cluster.pod import Pod
from rebalancer.cluster.well_known import DETACHED
from rebalancer.holds import Hold, HoldReason
from rebalancer.moves.move import Move
from rebalancer.planner.evaluator import CandidateEvaluator
from rebalancer.planner.limits import EvictionLimits
from rebalancer.planner.methods.registry import LAST_RESORT_METHOD
from rebalancer.planner.planner import Planner
from rebalancer.report.schema.audit import Effect
from rebalancer.report.schema.result import Result
from rebalancer.scheduler.plugins.pod_topology_spread import HARD
from rebalancer.strategies.drain import Drain
from rebalancer.strategies.framework.affinity_dependencies import list_dependencies
from rebalancer.strategies.framework.cluster_state import ClusterState
from rebalancer.strategies.framework.problems import Candidate

# After this many equivalent pods have been evaluated, the rest get the last result.
_MAX_EVALUATIONS_PER_KEY = 30
_INTERDEPENDENT_MARGIN = 0.5
_PLACEMENT_REASONS = (HoldReason.NO_CAPACITY, HoldReason.PINNED, HoldReason.NO_BETTER_NODE, HoldReason.BAD_PLACEMENT)


class PodFinding(NamedTuple):
    effect: Effect
    reason: str
    detail: str


class Evaluation(NamedTuple):
    finding: PodFinding | None
    destination_count: float = math.inf
    """The number of nodes that could take the replacement. It is infinite if the pod needs none, or is held."""

    @property
    def depends_on_source(self) -> bool:
        """Whether an equivalent pod on another node could have another result."""
        return self.destination_count < 2 or bool(self.finding and self.finding.reason in _PLACEMENT_REASONS)


class PodAuditor:
    """Applies a drain's checks to single pods, and reuses the result for equivalent pods."""

    def __init__(self, planner: Planner) -> None:
        self.cluster, self._constraints = cluster, constraints = planner.cluster, planner.constraints
        # The policy's strategies only choose among a drain's destinations, so they are omitted for speed.
        self._drain = Drain(constraints.drain, constraints.drain_options, cluster)
        self._evaluator = CandidateEvaluator(cluster, [self._drain], constraints, EvictionLimits(cluster, constraints))
        self._evaluations: defaultdict[Hashable, list[Evaluation]] = defaultdict(list)
        planner.schedule_pending_pods()

    def list_pods_by_node(self) -> dict[str, list[Pod]]:
        """Returns the pods that a drain would have to move, without those that it would only wait for."""
        awaited_uids, pods_by_node = {pod.uid for pod in self._drain.list_awaited_pods()}, defaultdict(list)
        for pod in self._drain.list_remaining_pods():
            # A Pending pod that the planner has placed is not scheduled on a cordoned node.
            is_arrived = pod.uid in self.cluster.record.arrived_uids
            # A drain first rolls back the surge of a detached pod, whose replacement is audited here.
            if not (pod.uid in awaited_uids or is_arrived or DETACHED in pod.annotations):
                pods_by_node[pod.node].append(pod)
        return pods_by_node

    def evaluate_pod(self, pod: Pod) -> Evaluation:
        previous = self._evaluations[self._build_equivalence_key(pod)]
        if not previous or (previous[-1].depends_on_source and len(previous) < _MAX_EVALUATIONS_PER_KEY):
            previous.append(self._evaluate_uncached(pod))
        return previous[-1]

    def _build_equivalence_key(self, pod: Pod) -> Hashable:
        """Returns a key that is equal for pods that differ only in their node, within the same topology domains."""
        nodes, spec = self.cluster.nodes, pod.pod_class.spec
        topology_keys = _list_spread_keys(pod)
        topology_keys += [term.topology_key for term in spec.affinity.pod_anti_affinity.required]
        # A domain of one node is equivalent to any other.
        all_domains = (domains for domains in map(nodes.get_domains, topology_keys) if domains.size <= nodes.size)
        return (
            pod.pod_class if pod.pod_class.owner else pod.uid,
            pod.status.phase,
            self.cluster.workloads.is_serving(pod),
            *pod.annotations.items(),
            *(int(domains.codes[nodes.index[pod.node]]) for domains in all_domains),
        )

    def _evaluate_uncached(self, pod: Pod) -> Evaluation:
        evaluator, wait_finding = self._evaluator, None
        with _assume_cordon(self.cluster, pod.node):
            result = evaluator.evaluate_candidate(self._drain, Candidate(pod, ""), is_immediate=False)
            while isinstance(result, Hold) and (wait := evaluator.drain_waits.find_wait(pod, result.code)):
                wait_finding = PodFinding("wait", "", f"a drain waits, for up to --timeout, for {wait.description}")
                if not evaluator.drain_waits.assume_waits_over([wait]):
                    return Evaluation(wait_finding)
                result = evaluator.evaluate_candidate(self._drain, Candidate(pod, ""), is_immediate=False)
        assert result is not None, "evaluate_candidate returns None only if is_immediate is true"
        if isinstance(result, Hold):
            return Evaluation(PodFinding("blocked", result.code.value, result.detail))
        return Evaluation(self._describe_accepted_effect(result) or wait_finding, _count_destinations(result))

    def plan_node_drain(self, node_name: str) -> dict[str, PodFinding | None]:
        """Returns the findings of a full plan of the drain of `node_name`, by pod key."""
        constraints = dataclasses.replace(self._constraints, drain=frozenset([node_name]))
        planner = Planner(copy_with_cordons(self.cluster.snapshot, constraints.drain), self.cluster.policy, constraints)
        drain_plan = DrainPlan(planner, Result(cluster="", policy="", dry_run=True, started_at=""))
        findings = {move.pod.key: self._describe_accepted_effect(move) for move in drain_plan.plan_moves()}
        return findings | {
            f"{held.namespace}/{held.pod}": PodFinding("blocked", held.reason, held.detail)
            for held in drain_plan.list_blockers()
        }

    def _describe_accepted_effect(self, move: Move) -> PodFinding | None:
        evaluator, pod = self._evaluator, move.pod
        if move.leaves_pending:
            with _assume_cordon(self.cluster, pod.node):
                evict_planner = evaluator.methods[LAST_RESORT_METHOD]
                hold = evaluator.destination_selector.plan_placement(self._drain, pod, evict_planner, None)
            cause = (
                hold.detail if isinstance(hold, Hold) else "other pods of its node take its destinations; add a node"
            )
            effect: Effect = "outage" if move.is_outage else "pending"
            return PodFinding(effect, "", f"it stays Pending until its node returns, since {cause}")
        if not move.is_outage:
            return None
        if not move.placement_plan:
            return PodFinding("outage", "", "--force evicts it, and nothing replaces it; give it a controller")
        safest_method = next(iter(evaluator.methods.values()))
        surge_hold = safest_method.check_preconditions(self._drain, pod)
        cause = surge_hold.detail if surge_hold else "its replacement has no destination while it runs"
        return PodFinding("outage", "", f"it is the last ready replica, and can't surge because {cause}; add a replica")

    def compute_margin(self, pods: Sequence[Pod], evaluations: dict[str, Evaluation]) -> float:
        """Returns a value below 1 if the `pods` of one node could affect each other's moves. Lower is more likely.

        A pod that has a destination for each of `pods` has one left, wherever the others are scheduled.
        """
        if not (results := [(pod, evaluations[pod.uid]) for pod in pods if pod.uid in evaluations]):
            return math.inf
        margin = min(result.destination_count for _, result in results) / len(pods) if len(pods) > 1 else math.inf
        # The pod that a held pod's podAffinity requires may move first.
        may_follow = any(
            result.finding and pod.pod_class.spec.affinity.pod_affinity.required for pod, result in results
        )
        return min(margin, _INTERDEPENDENT_MARGIN) if may_follow or self._are_interdependent(pods) else margin

    def _are_interdependent(self, pods: Sequence[Pod]) -> bool:
        """Returns whether a required podAffinity depends on one of `pods`, or a spread constraint relates two."""
        # Each replica that leaves a domain of one node lowers the minimum from which the next one's skew is measured.
        spread_workloads = [
            self.cluster.workloads.get_workload(pod)
            for pod in pods
            if any(self._is_sole_node(pod.node, key) for key in _list_spread_keys(pod))
        ]
        return len(set(spread_workloads)) < len(spread_workloads) or any(
            list_dependencies(self.cluster.placement, pod) for pod in pods
        )

    def _is_sole_node(self, node_name: str, topology_key: str) -> bool:
        codes = self.cluster.nodes.get_domains(topology_key).codes
        return int(np.count_nonzero(codes == codes[self.cluster.nodes.index[node_name]])) == 1


def _count_destinations(move: Move) -> float:
    if not (plan := move.placement_plan):
        return 0 if move.leaves_pending else math.inf
    return int(np.count_nonzero(~plan.nodes.mask_names(plan.forbidden_nodes or ())[plan.node_scores.candidates]))


def _list_spread_keys(pod: Pod) -> list[str]:
    constraints = pod.pod_class.spec.topology_spread_constraints
    return [constraint.topology_key for constraint in constraints if constraint.when_unsatisfiable == HARD]


@contextmanager
def _assume_cordon(cluster: ClusterState, node_name: str) -> Iterator[None]:
    """Treats `node_name` as cordoned until the block exits."""
    schedulable, destinations = cluster.schedulable, cluster.destinations
    with cluster.nodes.assume_cordon(node_name):
        cluster.schedulable = schedulable & cluster.nodes.uncordoned
        cluster.destinations = destinations & cluster.nodes.uncordoned
        cluster.scheduler.spread.clear_cache()
        try:
            yield
        finally:
            cluster.schedulable, cluster.destinations = schedulable, destinations
            cluster.scheduler.spread.clear_cache()
