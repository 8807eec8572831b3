"""How a translated policy runs differently here than upstream, whatever its arguments."""

from rebalancer.policy import arguments
from rebalancer.policy.schema import Policy

_COMMON_DIFFERENCES = [
    "Every workload keeps a ready pod, even without a PodDisruptionBudget: few pods are evicted at once, "
    "and one per StatefulSet and pass.",
    "Where a workload can run an extra pod, the old pod is detached from its ReplicaSet, and evicted only once its "
    "replacement is available. An only replica that cannot surge is not moved.",
    "Running pods of Jobs and other owners than ReplicaSets, ReplicationControllers and StatefulSets are not "
    "moved, nor are StatefulSet pods without a PodDisruptionBudget.",
    'Pods annotated evict: "false", safe-to-evict: "false" or "on-completion", or do-not-disrupt are not moved.',
    "A workload that is degraded or rolling out is skipped, unless the move may fix it.",
]
_PLACEMENT_DIFFERENCE = (
    "A pod moves only if its replacement is predicted to be scheduled on a better node. "
    "Where the scheduler would select an unacceptable node, that node gets a temporary PreferNoSchedule taint."
)
_NODE_INDEPENDENT_STRATEGIES = (
    arguments.PodLifeTime,
    arguments.RemoveFailedPods,
    arguments.RemovePodsHavingTooManyRestarts,
)
_DIFFERENCES_BY_STRATEGY: dict[type[arguments.Arguments], str] = {
    arguments.LowNodeUtilization: "any node that stays within the target may take a pod, not only idle ones, "
    "and a pod that frees none of the overutilized resource is not moved.",
    arguments.HighNodeUtilization: "a node is emptied only if all its movable pods fit elsewhere, "
    "and no MostAllocated scheduler is needed. If yours is one, convert the policy and set scheduler.scoring.",
    arguments.RemoveDuplicates: "the fair share counts only nodes with free capacity for the pod.",
    arguments.RemovePodsViolatingNodeAffinity: "only as many pods move as the better nodes can take.",
    arguments.RemovePodsViolatingTopologySpreadConstraint: "minDomains counts; upstream ignores it. "
    "Pods that a constraint selects, but that do not have it themselves, are counted and never moved.",
    arguments.RemoveFailedPods: "a Failed pod is deleted even if it fits no other node; nodeFit keeps it upstream.",
}


def list_behavior_differences(policy: Policy) -> list[str]:
    enabled = [strategy for strategy, _ in policy.list_enabled_strategies()]
    strategy_types = {type(strategy) for strategy in enabled}
    differences = [] if strategy_types == {arguments.RemoveFailedPods} else list(_COMMON_DIFFERENCES)
    if strategy_types.difference(_NODE_INDEPENDENT_STRATEGIES):
        differences.insert(0, _PLACEMENT_DIFFERENCE)
    differences += [
        f"{strategy_type.__name__}: {text}"
        for strategy_type, text in _DIFFERENCES_BY_STRATEGY.items()
        if strategy_type in strategy_types
    ]
    if {arguments.LowNodeUtilization, arguments.HighNodeUtilization} <= strategy_types:
        differences.append("LowNodeUtilization and HighNodeUtilization share one plan, so neither undoes the other.")
    if arguments.LowNodeUtilization in strategy_types and len(strategy_types - {arguments.RemoveFailedPods}) > 1:
        differences.append("Spreading replicas takes no node over LowNodeUtilization's target.")
    for strategy in enabled:
        if isinstance(strategy, arguments.RemoveDuplicates) and "Deployment" in strategy.exclude_owner_kinds:
            differences.append("RemoveDuplicates: excluding Deployment works; upstream sees only the ReplicaSet.")
        if isinstance(strategy, arguments.LowNodeUtilization) and strategy.usage != "requested":
            differences.append(
                "LowNodeUtilization: missing or stale usage holds only the pods and nodes that it concerns."
            )
        if (
            isinstance(strategy, arguments.LowNodeUtilization)
            and strategy.query
            and (strategy.eviction_limits.node or 0) > 1
        ):
            differences.append(
                "LowNodeUtilization: with a query, a pass moves one pod per node, regardless of evictionLimits."
            )
        if isinstance(strategy, arguments.LowNodeUtilization) and strategy.use_deviation_thresholds:
            differences.append("LowNodeUtilization: means exclude nodes that are cordoned, being removed or virtual.")
    return differences
