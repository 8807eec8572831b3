"""Selects the pods whose moves would let a Pending pod fit on a node."""

from collections.abc import Callable, Iterator
from functools import cache
from heapq import heappop, heappush
from itertools import combinations
from typing import NamedTuple

import numpy as np

from rebalancer.cluster.pod import Pod
from rebalancer.scheduler.arrays import FloatArray, Indexes
from rebalancer.scheduler.placement import Placement

MAX_COMBINED_PODS = 16


class CandidateNode(NamedTuple):
    """A node on which capacity could be freed."""

    node: int
    max_moves: int
    rank: int = 0
    """A lower rank takes precedence over a lower number of moves."""


class MoveSet(NamedTuple):
    """The pods that must leave `node`."""

    pods: tuple[Pod, ...]
    node: int
    is_verified: bool
    """Whether they can all move. Otherwise each can move only if the others stay."""


def iter_move_sets(
    placement: Placement,
    deficits: dict[str, FloatArray],
    candidates: list[CandidateNode],
    can_move_all: Callable[[tuple[Pod, ...], int], bool],
    is_held: Callable[[Pod], object],
) -> Iterator[MoveSet]:
    """Yields the movable pods that would free `deficits` on each of `candidates`, the fewest and smallest first.

    `can_move_all` and `is_held` take scheduling simulations, so only the best remaining option is checked.
    """
    options: list[tuple[int, int, tuple[int, int], int, tuple[Pod, ...]]] = []
    held_uids: set[str] = set()

    def push_option(index: int) -> None:
        node, max_moves, rank = candidates[index]
        unheld_pods = [pod for uid, pod in placement.pods_by_node[node].items() if uid not in held_uids]
        deficit = {name: amount for name, amounts in deficits.items() if (amount := amounts.item(node)) > 0}
        if deficit and (pods := _find_smallest_pod_set(unheld_pods, deficit, max_moves)):
            heappush(options, (rank, len(pods), _sum_requests(pods), index, pods))

    for index in range(len(candidates)):
        push_option(index)
    while options:
        *_, index, pods = heappop(options)
        if can_move_all(pods, candidates[index].node):
            yield MoveSet(pods, candidates[index].node, is_verified=True)
        elif held_pod := next(filter(is_held, pods), None):
            held_uids.add(held_pod.uid)
            push_option(index)
        else:
            yield MoveSet(pods, candidates[index].node, is_verified=False)


def _find_smallest_pod_set(pods: list[Pod], deficit: dict[str, float], max_count: int) -> tuple[Pod, ...]:
    """Returns the fewest `pods`, at most `max_count`, that together free `deficit`, or () if there are none.

    Ties are broken by the lowest requests.
    """
    required_amounts = list(deficit.values())
    sizes = [_sum_requests((pod,)) for pod in pods]
    freed = np.array([[pod.pod_class.resources.requests.get(name, 0) for pod in pods] for name in deficit]).T
    fractions = np.minimum(freed / required_amounts, 1).sum(axis=1).tolist() if deficit else []
    ranked = sorted(
        (-fraction, sizes[index], pods[index].key, index) for index, fraction in enumerate(fractions) if fraction
    )
    useful_indexes = np.array([index for *_, index in ranked[:MAX_COMBINED_PODS]])
    for count in range(1, min(max_count, len(useful_indexes)) + 1):
        index_sets = useful_indexes[_list_combinations(len(useful_indexes), count)]
        if len(sufficient_sets := index_sets[(freed[index_sets].sum(axis=1) >= required_amounts).all(axis=1)]):
            cpu, memory = np.array(sizes)[sufficient_sets].sum(axis=1).T
            return tuple(pods[index] for index in sufficient_sets[np.lexsort((memory, cpu))[0]])
    return ()


@cache
def _list_combinations(item_count: int, subset_size: int) -> Indexes:
    return np.array(list(combinations(range(item_count), subset_size)))


def _sum_requests(pods: tuple[Pod, ...]) -> tuple[int, int]:
    pod_resources = [pod.pod_class.resources for pod in pods]
    return sum(resources.scored_cpu for resources in pod_resources), sum(
        resources.scored_memory for resources in pod_resources
    )
