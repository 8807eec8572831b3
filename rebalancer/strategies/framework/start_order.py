"""The order in which to start moves: the slowest workload first, since a pass lasts until that one finishes.

Where free capacity or evictions are scarce, the order affects the result, so the strategy's own order is kept.
"""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, TypeVar

import numpy as np

from rebalancer.cluster.pod import Pod
from rebalancer.cluster.workloads import Workload
from rebalancer.moves.record import PassRecord
from rebalancer.scheduler.plugins import volume_binding
from rebalancer.strategies.framework.base import Strategy
from rebalancer.strategies.framework.peers import Peers
from rebalancer.strategies.framework.problems import PlannerHandle

ItemT = TypeVar("ItemT")
KeyT = TypeVar("KeyT", bound=Hashable)

INITIAL_CONCURRENCY = 5
"""The number of moves that may be in flight before any has succeeded."""
# After this many successes, a pass reaches a small cluster's maximum of twenty moves in flight.
_RAMP_UP_SUCCESS_COUNT = 15
# A StatefulSet's replacement waits for the old pod to terminate, which takes an unknown time.
_ASSUMED_TERMINATION_SECONDS = 10


@dataclass(slots=True)
class StartOrder:
    """The pass state that keeps a strategy's items, such as pod UIDs, in their initial order in every planner."""

    indexes: dict[Hashable, int] = field(default_factory=dict)

    def replace_keys(self, keys: Sequence[Hashable]) -> None:
        self.indexes = {key: index for index, key in enumerate(keys)}

    def sort_keys(self, keys: Sequence[KeyT]) -> list[KeyT]:
        """Returns `keys` in the stored order. New keys are appended to that order."""
        for key in keys:
            self.indexes.setdefault(key, len(self.indexes))
        return sorted(keys, key=self.indexes.__getitem__)


def estimate_duration(workload: Workload, move_count: int) -> float:
    """Returns the estimated seconds for `move_count` moves of `workload`, from its pods' start-up time."""
    termination_seconds = _ASSUMED_TERMINATION_SECONDS if workload.kind == "StatefulSet" else 0
    return (max(1, workload.startup_seconds) + termination_seconds) * move_count


def sort_slowest_first(
    strategy: Strategy[Any], handle: PlannerHandle, moves: Mapping[ItemT, Sequence[Pod]]
) -> list[ItemT]:
    """Returns the keys of `moves`, such as pods or nodes, with the slowest first.

    `moves` maps each key, in the strategy's order, to its pods to move.
    An item with a pod whose capacity other moves could use up stays in front, in the strategy's order.
    """
    get_workload = strategy.cluster.workloads.get_workload
    counts = Counter(get_workload(pod) for pods in moves.values() for pod in pods if pod.is_live)
    seconds = {workload: estimate_duration(workload, count) for workload, count in counts.items()}
    total = counts.total()
    if len(set(seconds.values())) < 2 or total > handle.get_remaining_evictions():
        return list(moves)
    fit_counter = _FitCounter(strategy, handle.peers)
    constrained_items: list[ItemT] = []
    durations: dict[ItemT, float] = {}
    for item, pods in moves.items():
        live_pods = [pod for pod in pods if pod.is_live]
        if any(fit_counter.count_copies(pod) < total for pod in live_pods):
            constrained_items.append(item)
        else:
            durations[item] = max((seconds[get_workload(pod)] for pod in live_pods), default=0)
    by_duration = sorted(durations, key=durations.__getitem__, reverse=True)
    return constrained_items + interleave_fast_items(by_duration, strategy.cluster.record)


def interleave_fast_items(by_duration: list[ItemT], record: PassRecord) -> list[ItemT]:
    """Returns `by_duration` with its slowest and fastest items alternating, while the pass is still ramping up.

    Concurrency starts low and rises with each success, which slow pods in every slot would delay.
    """
    if record.success_count >= _RAMP_UP_SUCCESS_COUNT or len(by_duration) <= INITIAL_CONCURRENCY:
        return by_duration
    pair_count = min(_RAMP_UP_SUCCESS_COUNT, len(by_duration) // 2)
    interleaved = chain.from_iterable(zip(by_duration[:pair_count], reversed(by_duration), strict=False))
    return [*interleaved, *by_duration[pair_count : len(by_duration) - pair_count]]


class _FitCounter:
    """Counts how many copies of a pod would fit on the nodes that it can use. Pods of one size share the count."""

    def __init__(self, strategy: Strategy[Any], peers: Peers) -> None:
        self._strategy, self._peers = strategy, peers
        self._counts: dict[Hashable, float] = {}

    def count_copies(self, pod: Pod) -> float:
        strategy, pod_class = self._strategy, pod.pod_class
        eligible_nodes = strategy.get_eligible_nodes(pod_class)
        if pod_class.spec.volumes:
            eligible_nodes &= volume_binding.filter_nodes(strategy.cluster.snapshot, strategy.cluster.nodes, pod_class)
        key = (*pod_class.resources.requests.items(), np.packbits(eligible_nodes).tobytes())
        if key not in self._counts:
            self._counts[key] = float(
                np.floor(self._peers.count_fitting_pods(pod, pod_class, eligible_nodes).clip(0)).sum()
            )
        return self._counts[key]
