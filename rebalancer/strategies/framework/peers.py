"""The optional interfaces through which strategies query each other.

They are abstract base classes, and `Peers` groups their implementers once, so no query needs a type check.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import ClassVar, NamedTuple, Protocol

import numpy as np

from rebalancer.cluster.pod import Pod, PodClass
from rebalancer.report.schema.result import Basis
from rebalancer.scheduler.arrays import ALL, FloatArray, Mask, NodeIndexer
from rebalancer.strategies.capacity.matrix import CapacityLimit, CapacityMatrix
from rebalancer.strategies.capacity.usage_sources import UsageSource
from rebalancer.strategies.framework.cluster_state import ClusterState


class UtilizationSeries(NamedTuple):
    """One resource of every node, in percent. NaN is unknown, or no threshold."""

    resource: str
    basis: Basis
    percent: FloatArray
    idle: FloatArray | None = None
    target: FloatArray | None = None
    source_key: str = ""
    """The `source_key` of the usage source."""


class CapacityLimiter(ABC):
    """A strategy that limits how many pods a node may receive."""

    @abstractmethod
    def get_remaining_pod_counts(self, pod: Pod, pod_class: PodClass, eligible_nodes: Mask) -> FloatArray | None:
        """Returns, per node, the fractional number of pods of `pod_class` that fit, or None if there is no limit.

        `eligible_nodes` masks the nodes that the pod's selectors and tolerations allow.
        """


class TargetEnforcer(ABC):
    """A strategy that moves pods off the nodes that exceed a target utilization."""

    @abstractmethod
    def get_capacity_limits(self) -> list[CapacityLimit]:
        """Returns the targets as absolute amounts, one for each resource."""

    @abstractmethod
    def get_overload(self, nodes: NodeIndexer = ALL) -> FloatArray:
        """Returns the excess of each of `nodes` over its target, as a fraction of its capacity."""


class UtilizationReporter(ABC):
    """A strategy that compares node utilization with thresholds."""

    @abstractmethod
    def get_utilization_series(self) -> list[UtilizationSeries]:
        """Returns one series for each resource that has a threshold."""


class CandidateSharer(ABC):
    """A strategy that publishes its candidates, so that another strategy's move can resolve both problems."""

    @abstractmethod
    def list_candidate_uids(self, node: int, peers: "Peers") -> Iterable[str]:
        """Returns the UIDs of the pods on `node` that it would move."""


class Peer(Protocol):
    """The members of `Strategy` that other strategies may use."""

    spreads_replicas: ClassVar[bool]
    separates_replicas: ClassVar[bool]

    def selects_pod(self, pod: Pod) -> bool: ...


class Peers:
    """The strategies of one planner, grouped by interface.

    A strategy receives it as an argument. Storing an instance that contains the strategy creates a reference cycle.
    """

    def __init__(self, cluster: ClusterState, strategies: Sequence[Peer]) -> None:
        self._requested_usage, self.strategy_count = UsageSource(cluster), len(strategies)
        self.target_enforcers = [peer for peer in strategies if isinstance(peer, TargetEnforcer)]
        self.utilization_reporters = [peer for peer in strategies if isinstance(peer, UtilizationReporter)]
        self._capacity_limiters = [peer for peer in strategies if isinstance(peer, CapacityLimiter)]
        self._candidate_sharers = [peer for peer in strategies if isinstance(peer, CandidateSharer)]
        self._spreaders = [peer for peer in strategies if peer.spreads_replicas]
        self._separators = [peer for peer in strategies if peer.separates_replicas]

    def should_spread_replicas(self, pod: Pod) -> bool:
        """Returns whether a strategy with `spreads_replicas` selects `pod`."""
        return any(peer.selects_pod(pod) for peer in self._spreaders)

    def should_separate_replicas(self, pod: Pod) -> bool:
        """Returns whether a strategy with `separates_replicas` selects `pod`."""
        return any(peer.selects_pod(pod) for peer in self._separators)

    def get_candidate_uids(self, node: int) -> set[str]:
        """Returns the UIDs of the pods on `node` that any `CandidateSharer` would move."""
        return {uid for peer in self._candidate_sharers for uid in peer.list_candidate_uids(node, self)}

    def count_fitting_pods(self, pod: Pod, pod_class: PodClass, eligible_nodes: Mask) -> FloatArray:
        """Returns how many more pods of `pod_class` fit on each of `eligible_nodes`.

        Both the allocatable resources and the limits of every `CapacityLimiter` apply.
        """
        capacity = CapacityMatrix.from_allocatable(self._requested_usage, pod_class.resources.requests)
        counts = np.minimum(np.where(eligible_nodes, np.inf, 0), capacity.count_fitting_pods(pod, pod_class))
        for peer in self._capacity_limiters:
            if (allowed := peer.get_remaining_pod_counts(pod, pod_class, eligible_nodes)) is not None:
                np.minimum(counts, allowed, out=counts)
        return counts
