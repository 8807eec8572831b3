"""Ranks the pods whose move would reduce the utilization of an overloaded node."""

from collections.abc import Iterator, Set
from typing import Any, NamedTuple

from rebalancer.cluster.pod import Pod
from rebalancer.holds import Hold, HoldReason, Setting
from rebalancer.strategies.framework.base import Strategy, get_tie_breakers
from rebalancer.strategies.framework.peers import Peers
from rebalancer.strategies.framework.problems import Candidate, PlannerHandle
from rebalancer.strategies.framework.soft_constraints import find_preserving_nodes, has_soft_constraints
from rebalancer.strategies.low_node_utilization.targets import Targets

_MAX_ALTERNATIVE_MOVES = 3
"""The maximum number of evictions that may replace one eviction that would violate a soft constraint."""
NO_POD_METRICS = Hold(
    HoldReason.MISSING_METRICS,
    "its usage is not known; wait for metrics, or add missingMetrics to pods.allow to use requests",
    (Setting.MISSING_METRICS,),
)


class SharedCandidates(NamedTuple):
    """The pods that another strategy would move too, so that one eviction resolves both problems."""

    uids: Set[str]
    has_precedence: bool
    """Whether they precede pods that remove more excess. Otherwise they only win ties."""


NO_SHARED_CANDIDATES = SharedCandidates(frozenset(), has_precedence=False)


def iter_candidates(
    targets: Targets, node: int, excess: dict[str, float], shared: SharedCandidates, hold: Hold | None
) -> Iterator[Candidate]:
    """Yields the pods of `node` that would reduce `excess`, the best first. `hold`, if any, applies to each."""
    usage_source, workloads = targets.usage_source, targets.cluster.workloads
    reason = targets.describe_violation(node, excess)
    overloaded_resources = [
        (name, excess_amount, float(usage_source.get_capacity(name)[node])) for name, excess_amount in excess.items()
    ]
    pods, unmeasured_pods = targets.cluster.placement.pods_by_node[node], []
    preferred_uids = shared.uids if shared.has_precedence else frozenset()
    other_pods = [pod for uid, pod in pods.items() if uid not in preferred_uids] if preferred_uids else pods.values()
    groups_by_rank: dict[tuple[int, int, float], list[tuple[float, list[Pod]]]] = {}
    for tier, tier_pods in enumerate(([pods[uid] for uid in sorted(preferred_uids)], other_pods)):
        for pod_usage, group in usage_source.group_by_usage(tier_pods):
            if not (targets.falls_back_to_requests or usage_source.has_pod_metrics(group[0])):
                unmeasured_pods += group
                continue
            reduction = size = 0.0
            for name, excess_amount, capacity in overloaded_resources:
                amount = pod_usage.get(name, 0)
                reduction += (amount if amount < excess_amount else excess_amount) / capacity
                size += amount / capacity
            if reduction:
                groups_by_rank.setdefault((group[0].pod_class.spec.priority, tier, -reduction), []).append(
                    (size, group)
                )
    for group_rank in sorted(groups_by_rank):
        # Among pods that remove the same excess, prefer one that needs no surge, and then the smallest.
        ranked: list[tuple[Any, str, Pod]] = [
            (
                (
                    group_rank,
                    pod.uid not in shared.uids,
                    get_tie_breakers(pod),
                    len(workloads.get_workload(pod).pods) == 1,
                    size,
                ),
                pod.key,
                pod,
            )
            for size, group in groups_by_rank[group_rank]
            for pod in group
        ]
        yield from (Candidate(pod, reason, rank, hold) for rank, _, pod in sorted(ranked, key=lambda entry: entry[:2]))
    yield from (Candidate(pod, reason, None, NO_POD_METRICS) for pod in unmeasured_pods)


def defer_soft_constraint_violations(
    strategy: Strategy[Any], targets: Targets, handle: PlannerHandle, node: int, ranked: Iterator[Candidate]
) -> Iterator[Candidate]:
    """Yields `ranked`, but defers a pod whose move would violate a soft constraint until after its alternatives."""
    for candidate in ranked:
        if (
            candidate.hold
            or handle.get_remaining_evictions() <= 0
            or not _violates_soft_constraint(strategy, targets, handle.peers, node, candidate.pod)
            or isinstance(handle.precheck_pod(candidate.pod), Hold)
        ):
            yield candidate
        else:
            remaining = list(ranked)
            alternatives = _find_alternatives(strategy, targets, handle, node, candidate.pod, remaining)
            yield from alternatives
            # With a rank of its own, it does not replace an alternative that waits for moves in flight.
            yield candidate._replace(rank=(candidate.rank, "deferred"))
            yielded_uids = {alternative.pod.uid for alternative in alternatives}
            yield from (other for other in remaining if other.pod.uid not in yielded_uids)


def _violates_soft_constraint(strategy: Strategy[Any], targets: Targets, peers: Peers, node: int, pod: Pod) -> bool:
    """Returns whether no node that has capacity for `pod` under its target keeps all its soft constraints."""
    if not has_soft_constraints(pod.pod_class):
        return False
    destinations = strategy.get_eligible_nodes(pod.pod_class)
    destinations[node] = False
    for preserving in find_preserving_nodes(targets.cluster, pod, pod.pod_class):
        destinations &= preserving
    destinations &= targets.capacity.filter_fitting_nodes(pod, pod.pod_class)
    return not (destinations.any() and (peers.count_fitting_pods(pod, pod.pod_class, destinations) >= 1).any())


def _find_alternatives(
    strategy: Strategy[Any],
    targets: Targets,
    handle: PlannerHandle,
    node: int,
    pod: Pod,
    other_candidates: list[Candidate],
) -> list[Candidate]:
    """Returns the `other_candidates` that keep their soft constraints, if at most `_MAX_ALTERNATIVE_MOVES` of them
    remove as much excess as `pod`.
    """
    pod_usage = targets.usage_source.get_pod_usage(pod, pod.pod_class)
    required_reduction = {
        name: min(excess_amount, pod_usage[name])
        for name, excess_amount in targets.get_excess(node).items()
        if pod_usage.get(name)
    }
    alternatives = [
        other
        for other in other_candidates
        if not other.hold
        and other.pod.pod_class.spec.priority <= pod.pod_class.spec.priority
        and not isinstance(handle.precheck_pod(other.pod), Hold)
        and not _violates_soft_constraint(strategy, targets, handle.peers, node, other.pod)
    ]
    for alternative in alternatives[:_MAX_ALTERNATIVE_MOVES]:
        required_reduction = _subtract_pod_usage(targets, required_reduction, alternative.pod)
    return [] if required_reduction else alternatives[:_MAX_ALTERNATIVE_MOVES]


def count_required_moves(targets: Targets, node: int, handle: PlannerHandle) -> int:
    """Returns the number of pods that must move to bring `node` within its target, assuming that each has a
    destination.
    """
    excess, move_count = targets.get_excess(node), 0
    for candidate in iter_candidates(targets, node, excess, NO_SHARED_CANDIDATES, None):
        precheck_result = candidate.hold or handle.precheck_pod(candidate.pod)
        if not isinstance(precheck_result, Hold) or precheck_result.code is HoldReason.LIMIT:
            move_count += 1
            if not (excess := _subtract_pod_usage(targets, excess, candidate.pod)):
                break
    return max(move_count, 1)


def predict_selected_pods(targets: Targets, node: int, handle: PlannerHandle) -> list[Pod]:
    """Returns the pods that will probably be selected on `node`.

    Each move reduces the excess, which changes the ranking of the rest.
    """
    excess, selected = targets.get_excess(node), list[Pod]()
    while excess:
        ranked = (
            candidate
            for candidate in iter_candidates(targets, node, excess, NO_SHARED_CANDIDATES, None)
            if candidate.pod not in selected
        )
        movable_pods = (
            candidate.pod
            for candidate in ranked
            if not isinstance(candidate.hold or handle.precheck_pod(candidate.pod), Hold)
        )
        pod = next(movable_pods, None)
        if pod is None:
            break
        selected.append(pod)
        excess = _subtract_pod_usage(targets, excess, pod)
    return selected


def _subtract_pod_usage(targets: Targets, excess: dict[str, float], pod: Pod) -> dict[str, float]:
    pod_usage = targets.usage_source.get_pod_usage(pod, pod.pod_class)
    return {name: remaining for name in excess if (remaining := excess[name] - pod_usage.get(name, 0)) > 0}
