"""The optional interfaces of a strategy that only the planner's clients use."""

from abc import ABC, abstractmethod

from rebalancer.scheduler.arrays import Mask


class NodeRemover(ABC):
    """A strategy that empties nodes so that they can be removed."""

    @abstractmethod
    def get_removable_nodes(self) -> Mask:
        """Returns the nodes that the report lists for removal if they end up empty."""


class SearchReporter(ABC):
    """A strategy that runs an iterative search, whose cost a client that plans repeatedly must limit."""

    @abstractmethod
    def get_search_iteration_count(self) -> int:
        """Returns the number of search iterations that it has run in this pass."""
