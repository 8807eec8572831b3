"""Ranks the pods of a node by the cost of each pod's best move."""

from collections.abc import Callable, Iterator
from heapq import heapify, heappop, heappush
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from rebalancer.cluster.pod import Pod
from rebalancer.cluster.quantities import CPU
from rebalancer.holds import Hold, HoldReason
from rebalancer.scheduler.arrays import FloatArray, Indexes, Mask
from rebalancer.strategies.framework.base import Strategy, get_tie_breakers
from rebalancer.strategies.framework.problems import Candidate, PlannerHandle
from rebalancer.strategies.low_node_utilization.candidates import NO_POD_METRICS, SharedCandidates
from rebalancer.strategies.low_node_utilization.move_costs import MoveCosts
from rebalancer.strategies.low_node_utilization.targets import Targets

# An optional move of a pod that is smaller than this fraction of its node's mean pod is not worth an eviction.
_MIN_OPTIONAL_POD_SIZE = 0.5
_MIN_EXCESS_FRACTION = 0.25
_COST_DECIMALS = 9
_TOO_SMALL = Hold(
    HoldReason.NO_CAPACITY,
    "it would remove under a quarter of its node's excess cpu, and the larger pods can't move; see their holds",
)


class MoveGoal(NamedTuple):
    """The excess that a move off `node` should reduce, and the limits on its destination."""

    node: int
    excess: dict[str, float]
    reason: str
    destinations: Mask
    max_usage: dict[str, FloatArray]
    is_optional: bool
    """Whether the node is not overloaded. Only pods whose move clearly lowers the cost are then candidates."""
    is_fill: bool = False


def iter_joint_candidates(
    strategy: Strategy[Any],
    targets: Targets,
    handle: PlannerHandle,
    goal: MoveGoal,
    shared: SharedCandidates,
    hold: Hold | None,
) -> Iterator[Candidate]:
    """Yields the pods that would reduce `goal.excess`, by priority and then by cost. `hold` applies to each."""
    cluster, usage_source = targets.cluster, targets.usage_source
    pods, unmeasured_pods = list[Pod](), list[Pod]()
    for pod in cluster.placement.pods_by_node[goal.node].values():
        (pods if targets.falls_back_to_requests or usage_source.has_pod_metrics(pod) else unmeasured_pods).append(pod)
    if pods:
        for candidate in _rank_pods(strategy, targets, handle, goal, shared, pods):
            yield candidate._replace(hold=hold) if hold else candidate
    yield from (Candidate(pod, goal.reason, None, NO_POD_METRICS) for pod in unmeasured_pods)


def _rank_pods(
    strategy: Strategy[Any],
    targets: Targets,
    handle: PlannerHandle,
    goal: MoveGoal,
    shared: SharedCandidates,
    pods: list[Pod],
) -> Iterator[Candidate]:
    """Yields a candidate for each of `pods` that would reduce `goal.excess`, the best first."""
    costs = MoveCosts(targets)
    demands = costs.get_demands(pods)
    destinations = costs.select_destinations(goal.node, goal.destinations)
    move_costs = costs.compute_move_costs(goal.node, pods, demands, destinations, goal.max_usage).round(_COST_DECIMALS)
    lower_bounds = move_costs.min(axis=1, initial=np.inf)
    useful_demands = demands[[name in goal.excess for name in targets.target]]
    is_useful = useful_demands > 0
    if goal.is_optional:
        is_useful &= useful_demands >= _MIN_OPTIONAL_POD_SIZE * useful_demands.mean(axis=1, keepdims=True)
        is_useful &= lower_bounds < 0

    def compute_cost(index: int) -> float:
        return float(move_costs[index, _filter_feasible(strategy, pods[index], destinations)].min(initial=np.inf))

    def can_move(index: int) -> bool:
        result = handle.precheck_pod(pods[index])
        return (not isinstance(result, Hold) or result.code is HoldReason.LIMIT) and compute_cost(index) < np.inf

    is_too_small = _find_too_small_pods(goal, useful_demands[0], can_move) & np.isfinite(lower_bounds)
    sizes = (useful_demands / np.maximum(useful_demands.sum(axis=1, keepdims=True), 1)).sum(axis=0).tolist()

    def build_entry(index: int, cost: float, is_exact: bool) -> tuple[Any, str, int, bool]:
        pod = pods[index]
        is_shared = pod.uid in shared.uids
        rank = (
            pod.pod_class.spec.priority,
            not (is_shared and shared.has_precedence),
            cost,
            -sizes[index],
            not is_shared,
            get_tie_breakers(pod),
            len(targets.cluster.workloads.get_workload(pod).pods) == 1,
        )
        return rank, pod.key, index, is_exact

    # Checking a pod's destinations is slow and can only raise its cost, so it is done when the pod is first in line.
    bounds = lower_bounds.tolist()
    queue = [build_entry(index, bounds[index], False) for index in np.flatnonzero(is_useful.any(axis=0)).tolist()]
    heapify(queue)
    while queue:
        rank, _, index, is_exact = heappop(queue)
        if is_exact:
            yield Candidate(pods[index], goal.reason, rank, _TOO_SMALL if is_too_small[index] else None)
            continue
        cost = compute_cost(index)
        if cost < 0 or not goal.is_optional:
            heappush(queue, build_entry(index, cost, True))


def _find_too_small_pods(goal: MoveGoal, demands: FloatArray, can_move: Callable[[int], bool]) -> Mask:
    """Returns the pods whose move would barely reduce a cpu overload that the movable pods can't resolve.

    An excess of memory is always reduced, since it can get pods killed.
    """
    if goal.is_optional or list(goal.excess) != [CPU]:
        return np.zeros(len(demands), bool)
    excess, largest_first = goal.excess[CPU], np.argsort(-demands, kind="stable").tolist()
    movable_totals = accumulate(demands[index] for index in largest_first if can_move(index))
    return (demands < _MIN_EXCESS_FRACTION * excess) & all(total < excess for total in movable_totals)


def _filter_feasible(strategy: Strategy[Any], pod: Pod, nodes: Indexes) -> Mask:
    """Returns, for each of `nodes`, whether `pod` is eligible for it and its requests fit."""
    placement, is_feasible = strategy.cluster.placement, strategy.get_eligible_nodes(pod.pod_class)[nodes]
    for name, amount in pod.pod_class.resources.requests.items():
        is_feasible &= placement.requested[name][nodes] + amount <= placement.nodes.allocatable[name][nodes]
    return is_feasible
