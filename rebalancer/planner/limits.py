"""The eviction limits of a pass."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

from rebalancer.cluster.pod import Pod
from rebalancer.holds import Hold, HoldReason, Setting
from rebalancer.planner.pass_constraints import PassConstraints
from rebalancer.report.text import pluralize
from rebalancer.strategies.framework.cluster_state import ClusterState
from rebalancer.strategies.framework.start_order import INITIAL_CONCURRENCY

# A strategy may need more moves than it estimated, if its best candidates fit on no node.
_MARGIN = 1.2


@dataclass(slots=True)
class _LimitState:
    max_evictions: float | None = None
    """The total limit. `auto` depends on the pod count, so it is computed once per pass."""


class EvictionLimits:
    """Holds pods once a pass has reached an eviction limit: in total, for a node, or for a namespace."""

    def __init__(self, cluster: ClusterState, constraints: PassConstraints) -> None:
        self._cluster, self._constraints, self._config = cluster, constraints, cluster.policy.limits
        self._max_in_flight = self._config.per_wave or max(20, cluster.nodes.size // 10)
        state = cluster.record.get_state(_LimitState)
        if state.max_evictions is None:
            state.max_evictions = self._compute_total_limit()
        self._max_evictions = state.max_evictions

    def _compute_total_limit(self) -> float:
        if self._constraints.max_evictions is not None:
            return self._constraints.max_evictions
        if self._constraints.is_on_demand or self._config.total == "unlimited":
            return math.inf
        if self._config.total == "auto":
            return max(10, sum(map(len, self._cluster.placement.pods_by_node)) // 10)
        return self._config.total

    def is_at_max_concurrency(self) -> bool:
        """Returns whether the number of moves in flight has reached the concurrency limit.

        The limit starts low and rises by one with each success, so that a fault that is common to all pods affects only
        a few.
        """
        record = self._cluster.record
        return record.in_flight_count >= min(self._max_in_flight, INITIAL_CONCURRENCY + record.success_count)

    def get_remaining_count(self) -> float:
        return self._max_evictions - self._cluster.record.move_count

    def may_exceed_limit(self, estimated_move_counts: Iterable[float]) -> bool:
        """Returns whether the sum of `estimated_move_counts`, times `_MARGIN`, exceeds the lowest eviction limit."""
        lowest_limit = min(
            limit
            for limit in (self.get_remaining_count(), self._config.per_node, self._config.per_namespace)
            if limit is not None
        )
        return lowest_limit < math.inf and sum(estimated_move_counts) * _MARGIN > lowest_limit

    def find_total_limit_hold(self) -> Hold | None:
        if self.get_remaining_count() > 0:
            return None
        setting = Setting.TOTAL_LIMIT if self._constraints.max_evictions is None else None
        return _build_limit_hold(setting, int(self._max_evictions), "in a pass")

    def find_hold(self, pod: Pod) -> Hold | None:
        record, config, reviewed_counts = self._cluster.record, self._config, self._constraints.reviewed
        if reviewed_counts is not None:
            workload = self._cluster.workloads.get_workload(pod).key
            if (
                record.get_workload_record(workload).counts_by_source.get(pod.node, 0)
                >= reviewed_counts[workload, pod.node]
            ):
                return Hold(
                    HoldReason.NOT_REVIEWED,
                    "the reviewed plan does not include its move; create and review a new plan",
                )
        if not self._constraints.is_on_demand:
            if config.per_node is not None and record.by_node[pod.node] >= config.per_node:
                return _build_limit_hold(Setting.NODE_LIMIT, config.per_node, "from a node in a pass")
            if config.per_namespace is not None and record.by_namespace[pod.namespace] >= config.per_namespace:
                return _build_limit_hold(Setting.NAMESPACE_LIMIT, config.per_namespace, "from a namespace in a pass")
        return self.find_total_limit_hold()


@lru_cache(16)
def _build_limit_hold(setting: Setting | None, max_count: int, qualifier: str) -> Hold:
    """Returns the hold for a limit of `max_count` evictions, worded for both a dry run and a live pass.

    `setting` is None if --max-evictions set the limit.
    """
    # With a limit of 0, the next pass would stop at the same point.
    advice = "raise it, or run again" if max_count else "raise it"
    detail = f"{setting or '--max-evictions'} allows {pluralize(max_count, 'eviction')} {qualifier}; {advice}"
    return Hold(HoldReason.LIMIT, detail, (setting,) if setting else ())
