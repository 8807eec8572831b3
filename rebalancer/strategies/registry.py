"""Every strategy that a policy can name, by the type of its arguments."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from rebalancer.policy import arguments
from rebalancer.policy.schema import Policy
from rebalancer.strategies.anti_affinity import RemovePodsViolatingInterPodAntiAffinity
from rebalancer.strategies.failed_pods import RemoveFailedPods
from rebalancer.strategies.framework.base import DestinationFilter, Strategy, StrategyContext
from rebalancer.strategies.framework.cluster_state import ClusterState
from rebalancer.strategies.framework.peers import Peers
from rebalancer.strategies.high_node_utilization.by_threshold import HighNodeUtilization
from rebalancer.strategies.high_node_utilization.consolidation.strategy import NodeConsolidation
from rebalancer.strategies.low_node_utilization.strategy import LowNodeUtilization
from rebalancer.strategies.node_affinity import RemovePodsViolatingNodeAffinity
from rebalancer.strategies.node_taints import RemovePodsViolatingNodeTaints
from rebalancer.strategies.pending_pods.strategy import MakeRoomForPendingPods
from rebalancer.strategies.pod_life_time import PodLifeTime
from rebalancer.strategies.remove_duplicates import RemoveDuplicates
from rebalancer.strategies.too_many_restarts import RemovePodsHavingTooManyRestarts
from rebalancer.strategies.topology_spread import RemovePodsViolatingTopologySpreadConstraint

StrategyFactory = Callable[[Any, StrategyContext], Strategy[Any]]


def _create_high_node_utilization(config: arguments.HighNodeUtilization, context: StrategyContext) -> Strategy[Any]:
    return HighNodeUtilization(config, context) if config.thresholds else NodeConsolidation(config, context)


# The strategies, in the order in which they act. Those that must move a specific pod precede those that can move any
# pod, so that one move resolves both problems.
STRATEGIES: dict[type[arguments.Arguments], StrategyFactory] = {
    arguments.RemoveFailedPods: RemoveFailedPods,
    arguments.RemovePodsViolatingNodeTaints: RemovePodsViolatingNodeTaints,
    arguments.RemovePodsViolatingInterPodAntiAffinity: RemovePodsViolatingInterPodAntiAffinity,
    arguments.RemovePodsViolatingNodeAffinity: RemovePodsViolatingNodeAffinity,
    arguments.RemovePodsViolatingTopologySpreadConstraint: RemovePodsViolatingTopologySpreadConstraint,
    arguments.RemoveDuplicates: RemoveDuplicates,
    arguments.LowNodeUtilization: LowNodeUtilization,
    arguments.RemovePodsHavingTooManyRestarts: RemovePodsHavingTooManyRestarts,
    arguments.PodLifeTime: PodLifeTime,
    arguments.MakeRoomForPendingPods: MakeRoomForPendingPods,
    arguments.HighNodeUtilization: _create_high_node_utilization,
}


def create_strategies(cluster: ClusterState) -> list[Strategy[Any]]:
    """Returns the strategies that `cluster.policy` enables, in the order in which they act."""
    enabled = list(zip(cluster.policy.list_enabled_strategies(), _list_state_keys(cluster.policy), strict=True))
    strategies: list[Strategy[Any]] = []
    for arguments_type, create_strategy in STRATEGIES.items():
        for (config, rules), state_key in enabled:
            if type(config) is arguments_type:
                context = StrategyContext(cluster, rules, len(strategies), state_key, Peers(cluster, strategies))
                strategies.append(create_strategy(config, context))
    return strategies


def _list_state_keys(policy: Policy) -> list[tuple[str, type, int]]:
    """Returns the profile name and the arguments type of each enabled strategy of `policy`.

    Profile names need not be unique, so each key ends with its occurrence number.
    """
    sections = [("", policy.strategies), *((profile.name, profile.strategies) for profile in policy.profiles)]
    keys, counts = [], Counter[tuple[str, type]]()
    for name, section in sections:
        for config in section.list_enabled_strategies():
            counts[name, type(config)] += 1
            keys.append((name, type(config), counts[name, type(config)]))
    return keys


def list_destination_filters(strategies: Sequence[Strategy[Any]]) -> list[DestinationFilter]:
    """Returns the destination filters among `strategies`, in the order in which they apply.

    Each receives only the nodes that the preceding ones accept. The order is mostly the reverse of that in which they
    act. LowNodeUtilization comes early, because the others need to know which nodes have free capacity.
    """
    last = (MakeRoomForPendingPods, HighNodeUtilization)
    # Fair shares and skews are computed without the nodes that are to be removed, so those are excluded first.
    ordered = sorted(
        strategies,
        key=lambda strategy: (not isinstance(strategy, NodeConsolidation), isinstance(strategy, last), -strategy.index),
    )
    return [strategy for strategy in ordered if isinstance(strategy, DestinationFilter)]
