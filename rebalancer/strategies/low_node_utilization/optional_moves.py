"""Moves off nodes that are not overloaded: further relief of a node that was, and the filling of idle nodes."""

from collections.abc import Callable, Iterator

import numpy as np

from rebalancer.cluster.pod import Pod
from rebalancer.holds import Hold, HoldReason
from rebalancer.moves.record import UnfinishedRelief
from rebalancer.scheduler.arrays import ALL, FloatArray, Mask, NodeIndexer
from rebalancer.strategies.capacity.formatting import format_over_target
from rebalancer.strategies.capacity.matrix import CapacityMatrix
from rebalancer.strategies.framework import severity
from rebalancer.strategies.framework.base import NodeConstraint, ProposedMove
from rebalancer.strategies.framework.problems import Problem, ProblemGroup
from rebalancer.strategies.low_node_utilization.joint_candidates import MoveGoal
from rebalancer.strategies.low_node_utilization.pass_state import LowUtilizationState
from rebalancer.strategies.low_node_utilization.targets import Targets

# An idle node counts as filled at this fraction of its capacity under its fill level.
_FILL_TOLERANCE = 0.1
NO_RELIEF_CAPACITY = Hold(HoldReason.NO_CAPACITY, "every node that it fits on would go over its relief level")


class OptionalMoves:
    """Selects the sources of optional moves, and limits their destinations. Such a move stays within its pool."""

    def __init__(self, targets: Targets, state: LowUtilizationState) -> None:
        self._targets, self._state, self._cluster = targets, state, targets.cluster
        self._is_relieving = {name: targets.cluster.nodes.no_nodes.copy() for name in targets.target}
        """By resource, the nodes that have been overloaded on it."""
        previous_keys = set(self._cluster.snapshot.history.unfinished_relief)
        self._continued_nodes = {key.rpartition("/")[2] for key in previous_keys}
        if keys := state.relief_keys | previous_keys:
            node_range = range(self._cluster.nodes.size)
            for name, mask in self._is_relieving.items():
                mask[:] = [self._build_key(node, name) in keys for node in node_range]
        self.record_overloaded_nodes()

    def _build_key(self, node: int, resource: str) -> str:
        return f"{self._targets.arguments.usage}/{resource}/{self._cluster.nodes.names[node]}"

    def record_overloaded_nodes(self) -> None:
        """Records the nodes that are overloaded now, so that their relief continues once they no longer are."""
        targets = self._targets
        for name, limit in targets.max_usage.items() if targets.has_two_levels else ():
            is_overloaded = (targets.usage_source.get_node_usage(name) > limit) & targets.evaluated
            for node in np.flatnonzero(is_overloaded & ~self._is_relieving[name]).tolist():
                self._is_relieving[name][node] = True
                self._state.relief_keys.add(self._build_key(node, name))

    def defer_relief(self, node: int) -> None:
        """Records that an eviction limit has interrupted the relief of `node`, so that the next pass continues it."""
        keys = self._cluster.record.get_state(UnfinishedRelief).keys
        keys.update(self._build_key(node, name) for name, mask in self._is_relieving.items() if mask[node])

    def _compute_excess(self, nodes: NodeIndexer, is_fill: bool) -> FloatArray:
        """Returns, by resource, the excess of `nodes` over their fill or relief level, as a fraction of capacity."""
        targets, rows = self._targets, []
        for name, limit in (targets.max_fill_usage if is_fill else targets.max_relief_usage).items():
            excess = targets.usage_source.get_node_usage(name)[nodes] - limit[nodes]
            is_source = targets.is_fill_source if is_fill else self._is_relieving[name]
            rows.append(excess * is_source[nodes] / np.maximum(targets.usage_source.get_capacity(name)[nodes], 1))
        return np.maximum(rows, 0)

    def _find_unfilled_nodes(self) -> Mask:
        """Returns the idle nodes that are still well under their fill level."""
        targets, unfilled = self._targets, self._targets.is_fill_destination
        for name, limit in targets.max_fill_usage.items():
            margin = _FILL_TOLERANCE * targets.usage_source.get_capacity(name)
            unfilled = unfilled & (targets.usage_source.get_node_usage(name) <= np.maximum(limit - margin, limit / 2))
        return unfilled

    def _list_sources(self, is_fill: bool) -> list[tuple[float, int]]:
        """Returns the nodes that are over their fill or relief level but not overloaded, with their severities."""
        targets = self._targets
        if is_fill and not targets.is_fill_destination.any():
            return []
        excess = self._compute_excess(ALL, is_fill).max(axis=0)
        nodes = np.flatnonzero((excess > 0) & targets.evaluated & targets.is_enforced & (targets.get_overload() == 0))
        return [
            (severity.rate_imbalance(float(excess[node])), node)
            for node in nodes.tolist()
            if is_fill or self._has_relief_started(self._cluster.nodes.names[node])
        ]

    def _has_relief_started(self, node_name: str) -> bool:
        """Returns whether a pod has left `node_name`. If none has, its overload was a spike that ended by itself."""
        return self._cluster.record.by_node[node_name] > 0 or node_name in self._continued_nodes

    def estimate_move_count(self) -> float:
        """Returns an upper estimate of the number of optional moves, assuming pods of each node's mean size."""
        targets, count = self._targets, 0.0
        if not (targets.has_two_levels or targets.is_fill_destination.any()):
            return count
        is_overloaded = targets.get_overload() > 0
        for name, limit in targets.max_relief_usage.items():
            limit = np.where(is_overloaded | self._is_relieving[name], limit, np.inf)
            limit = np.where(targets.is_fill_source, np.minimum(limit, targets.max_fill_usage[name]), limit)
            usage = targets.usage_source.get_node_usage(name)
            for node in np.flatnonzero((usage > limit) & targets.evaluated).tolist():
                count += np.ceil(len(self._cluster.placement.pods_by_node[node]) * (1 - limit[node] / usage[node]))
        return count

    def rank_problems(self, build_problem: Callable[[MoveGoal], Problem]) -> Iterator[ProblemGroup]:
        """Yields a group for each move: first of relief and then of filling, each by descending excess."""
        for is_fill in (False, True) if self._targets.has_two_levels else (True,):
            yield from self._rank_sources(is_fill, build_problem)

    def _rank_sources(self, is_fill: bool, build_problem: Callable[[MoveGoal], Problem]) -> Iterator[ProblemGroup]:
        def get_severity(node: int) -> float:
            return severity.rate_imbalance(float(self._compute_excess(np.array([node]), is_fill).max()))

        def build_source_problem(node: int) -> Problem | None:
            destinations = self._targets.mask_pool(node) & self._cluster.destinations & self._targets.evaluated
            if is_fill:
                destinations &= self._find_unfilled_nodes()
            # Other strategies' moves may have removed the excess since the node was ranked.
            if not (get_severity(node) and destinations.any()):
                return None
            return build_problem(self._build_goal(node, is_fill, destinations))

        for group in severity.order_by_severity(self._list_sources(is_fill), get_severity, build_source_problem):
            if is_fill and not self._find_unfilled_nodes().any():
                return
            yield group

    def _build_goal(self, node: int, is_fill: bool, destinations: Mask) -> MoveGoal:
        targets, usage_source = self._targets, self._targets.usage_source
        max_usage = targets.max_fill_usage if is_fill else targets.max_relief_usage
        fractions = dict(zip(max_usage, self._compute_excess(np.array([node]), is_fill)[:, 0].tolist(), strict=True))
        excess = {name: part * usage_source.get_capacity(name)[node] for name, part in fractions.items() if part}
        name = max(fractions, key=fractions.__getitem__)
        percent = 100 * usage_source.get_node_usage(name)[node] / max(usage_source.get_capacity(name)[node], 1)
        level_name = "fill level" if is_fill else "relief level"
        comparison = format_over_target(percent, percent - 100 * fractions[name], level_name)
        reason = f"{usage_source.get_basis(name)} {name} on {self._cluster.nodes.names[node]} is {comparison}"
        reason += ", and its pool has an idle node" if is_fill else ""
        return MoveGoal(node, excess, reason, destinations, max_usage, is_optional=True, is_fill=is_fill)

    def register_candidate(self, pod: Pod, goal: MoveGoal) -> None:
        """Records the purpose of moving `pod`, since the usage no longer shows it when a deferred move is rechecked."""
        if goal.is_optional:
            self._state.optional_moves[pod.uid] = goal.is_fill
        else:
            self._state.optional_moves.pop(pod.uid, None)

    def get_node_constraints(self, proposal: ProposedMove, source: int) -> Iterator[NodeConstraint]:
        """Yields the constraints on `proposal`, which is one of the strategy's own moves, if it is optional."""
        targets, is_fill = self._targets, self._state.optional_moves.get(proposal.pod.uid)
        if is_fill is None or proposal.ignores_capacity:
            return
        max_usage = targets.max_fill_usage if is_fill else targets.max_relief_usage
        capacity = CapacityMatrix.from_max_usage(targets.usage_source, max_usage)
        allowed = targets.mask_pool(source) & capacity.filter_fitting_nodes(proposal.pod, proposal.pod_class)
        yield NodeConstraint(
            allowed & targets.is_fill_destination if is_fill else allowed, NO_RELIEF_CAPACITY, is_persistent=False
        )
