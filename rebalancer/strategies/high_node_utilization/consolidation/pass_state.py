"""The decisions of consolidation that outlive a planner."""

from collections import deque
from dataclasses import dataclass, field

from rebalancer.cluster.pod import Pod
from rebalancer.holds import Hold
from rebalancer.strategies.capacity.reservations import Reservation
from rebalancer.strategies.capacity.usage_sources import UsageBaseline

Blockers = list[tuple[Pod, Hold]]


@dataclass(slots=True)
class ConsolidationState:
    """The pass state of one consolidation strategy. It identifies nodes by name."""

    usage_baseline: UsageBaseline = field(default_factory=UsageBaseline)
    closed_nodes: set[str] = field(default_factory=set)
    """The nodes that are empty, or are to be."""
    selected_nodes: deque[str] = field(default_factory=deque)
    """The nodes that the search selected, and that are not yet started."""
    started_nodes: set[str] = field(default_factory=set)
    blocked_nodes: dict[str, Blockers] = field(default_factory=dict)
    deferred_nodes: list[str] = field(default_factory=list)
    """The nodes that would be emptied without the eviction limits. A pod that arrives on one must move again."""
    queue: deque[Pod] = field(default_factory=deque)
    """The remaining pods of the started nodes. They move in this order, which is the order that was simulated."""
    predicted: dict[str, Reservation] = field(default_factory=dict)
    """The destinations that the planner predicted for the pods of the started nodes, by UID."""
    tentative: dict[str, Reservation] = field(default_factory=dict)
    """The destinations that the search assigned to the pods of all the selected nodes, by UID."""
    other_move_count_at_search: int | None = None
    """The number of other strategies' moves at the last search. None if a search is due."""
