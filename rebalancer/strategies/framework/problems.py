"""The protocol between a strategy and the planner: the strategy yields problems, and receives a decision on each."""

from collections.abc import Callable, Generator, Hashable, Iterable, Sequence
from enum import Enum, auto
from typing import Any, NamedTuple

from rebalancer.cluster.api.pods import SpreadConstraint
from rebalancer.cluster.pod import Pod, PodClass
from rebalancer.holds import Hold
from rebalancer.moves.move import Move
from rebalancer.scheduler.arrays import Mask
from rebalancer.strategies.framework.peers import Peers


class Candidate(NamedTuple):
    """A pod whose move would reduce a problem."""

    pod: Pod
    reason: str
    rank: Any = 0
    """While a candidate waits for moves in flight, only a candidate of the same rank may replace it."""
    hold: Hold | None = None
    """The strategy's own reason for not moving the pod."""
    pending_pod_key: str | None = None
    """The Pending pod, as `namespace/name`, for which the move frees capacity."""
    spread_constraint: SpreadConstraint | None = None
    """The topology spread constraint whose skew the move must reduce."""


class Problem(NamedTuple):
    """One violation, with the pods whose move could reduce it."""

    key: Hashable
    candidates: Iterable[Candidate]
    """The best candidate comes first. The planner moves at most one of them."""
    nodes: Iterable[int] = ()
    """The indexes of the nodes that will lose a pod once this problem stops waiting."""
    required_moves: Sequence[Candidate] = ()
    """No candidate moves unless all of these candidates could move, in order."""
    held: Sequence[tuple[Pod, Hold]] = ()
    """Pods to report as held, although no move could be evaluated for them."""
    count_moves: Callable[[], int] = lambda: 1
    """Returns the minimum number of moves that would resolve the problem.

    It is called only if a limit may be reached.
    """
    must_wait: bool = False
    """Whether it waits for moves in flight even if no candidate does."""
    is_optional: bool = False
    """Whether nothing is wrong if it remains. Its pods are then reported as held only by an eviction limit."""
    destinations_key: Hashable = None
    """Equal for optional problems that have the same destinations, so that the planner can give up on all of them."""


class Decision(Enum):
    """The planner's response to a `Problem`."""

    GRANTED = auto()
    """The move of one candidate has started, and is already in the placement."""
    WAITING = auto()
    """A candidate may move once the moves in flight allow it."""
    HELD = auto()
    """No candidate can move."""


Problems = Generator[Problem, Decision, None]
"""A generator in which `yield problem` evaluates to the planner's decision on `problem`."""


class ProblemGroup(NamedTuple):
    """Problems of about equal severity, which are computed lazily."""

    severity: float
    """On the scale of `severity.py`."""
    problems: Problems


class PlannerHandle(NamedTuple):
    """The planner's functions that a strategy may call while it reports problems."""

    peers: Peers
    find_hold: Callable[[Pod], Hold | None]
    """Returns the hold that prevents moving a pod for the strategy, now or later in the pass."""
    pending_source_nodes: frozenset[int]
    """The nodes from which a preceding strategy will move a pod, once the moves in flight allow it."""
    precheck_pod: Callable[[Pod], PodClass | Hold]
    """Returns the pod class of a pod's replacement, or the pod's hold.

    It does not simulate scheduling, so it is much faster than `find_hold`.
    """
    simulate_moves: Callable[[Sequence[Candidate]], list[Move | Hold]]
    """Returns a `Move` or `Hold` for each candidate, with the preceding moves applied. All changes are rolled back."""
    get_remaining_evictions: Callable[[], float]
    find_reachable_nodes: Callable[[Pod], Mask]
    """Returns the nodes that a pod could be steered to, if they had free capacity."""
    find_first_hold: Callable[[Sequence[Candidate]], list[tuple[Pod, Hold]]]
    """Returns the first candidate that could not move after the preceding ones have moved and their old pods have
    terminated.
    """
