"""One severity scale for the problems of all strategies, so that under a limit the most severe are resolved first.

An overloaded node has the severity `OVERLOADED_NODE` plus its percentage points over the target, so the other constants
are in points too.
"""

from collections.abc import Callable, Iterable, Iterator
from heapq import heapify, heappop, heappush
from typing import TypeVar

from rebalancer.strategies.framework.problems import Decision, Problem, ProblemGroup, Problems

OVERLOADED_NODE = 1.0
UNTOLERATED_TAINT = OVERLOADED_NODE + 20
PENDING_POD = OVERLOADED_NODE + 15
VIOLATED_AFFINITY = OVERLOADED_NODE + 10
"""A required affinity or anti-affinity."""
ALL_REPLICAS_COLOCATED = OVERLOADED_NODE + 5
RESTARTING_POD = 0.9
UNMET_PREFERENCE = 0.2
FAILED_POD = 0.02
OLD_POD = 0.01

ItemT = TypeVar("ItemT")


def rate_overload(fraction: float) -> float:
    """Returns the severity of a node that exceeds its target by `fraction` of its capacity."""
    return OVERLOADED_NODE + 100 * fraction if fraction else 0


def rate_imbalance(fraction: float) -> float:
    """Returns the severity of a node that is not overloaded, but `fraction` of its capacity over a lower level."""
    return UNMET_PREFERENCE * min(fraction, 1)


def rate_skew(colocated_count: float, replica_count: float) -> float:
    """Returns the severity of `colocated_count` of `replica_count` replicas in one topology domain."""
    return ALL_REPLICAS_COLOCATED if colocated_count >= replica_count else colocated_count / replica_count


def order_by_severity(
    severities: Iterable[tuple[float, ItemT]],
    get_severity: Callable[[ItemT], float],
    build_problem: Callable[[ItemT], Problem | None],
) -> Iterator[ProblemGroup]:
    """Yields one group per move, by descending severity.

    An item whose severity a move has reduced is queued again with its new severity.
    """
    queue = [(-severity, index, item) for index, (severity, item) in enumerate(severities) if severity]
    heapify(queue)

    def iter_problem(rank: float, index: int, item: ItemT) -> Problems:
        if problem := build_problem(item):
            decision = yield problem
            if decision is Decision.GRANTED:
                heappush(queue, (rank, index, item))

    while queue:
        rank, index, item = heappop(queue)
        if (severity := get_severity(item)) >= -rank:
            yield ProblemGroup(severity, iter_problem(rank, index, item))
        elif severity:
            heappush(queue, (-severity, index, item))
