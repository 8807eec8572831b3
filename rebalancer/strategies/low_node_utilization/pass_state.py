"""The decisions of LowNodeUtilization that outlive a planner."""

from dataclasses import dataclass, field
from typing import NamedTuple

from rebalancer.cluster.pod import Pod
from rebalancer.strategies.capacity.usage_sources import UsageBaseline
from rebalancer.strategies.framework.cluster_state import ClusterState
from rebalancer.strategies.low_node_utilization.thresholds import Thresholds


class Step(NamedTuple):
    """One move of the multi-move plan: the pod's UID, and two node names."""

    uid: str
    source: str
    destination: str
    is_exact: bool = False
    """Whether capacity is being freed for the pod on `destination`, so that no other node is acceptable."""


@dataclass(slots=True)
class LowUtilizationState:
    """The pass state of one LowNodeUtilization strategy."""

    usage_baseline: UsageBaseline = field(default_factory=UsageBaseline)
    thresholds: dict[str, Thresholds] = field(default_factory=dict)
    """By pool name."""
    unresolved_nodes: list[str] = field(default_factory=list)
    """The nodes that were still overloaded when `thresholds` was last recomputed."""
    relief_keys: set[str] = field(default_factory=set)
    """The nodes that have been overloaded in this pass, in the format of `History.unfinished_relief`."""
    optional_moves: dict[str, bool] = field(default_factory=dict)
    """For the UID of each candidate of an optional move, whether that move fills an idle node."""
    steps: list[Step] = field(default_factory=list)
    rejected_steps: dict[str, list[Step]] = field(default_factory=dict)
    """The planned steps that the planner held, by workload key."""
    iteration_count: int = 0
    is_search_due: bool = True

    def list_remaining_steps(self, cluster: ClusterState) -> list[tuple[Step, Pod]]:
        """Returns the steps whose pods are still on their source nodes, including a step whose move was rolled back."""
        index, pods_by_node = cluster.nodes.index, cluster.placement.pods_by_node
        return [
            (step, pod)
            for step in self.steps
            if step.source in index
            and step.destination in index
            and (pod := pods_by_node[index[step.source]].get(step.uid))
        ]

    def get_source_nodes(self, cluster: ClusterState) -> set[int]:
        """Returns the indexes of the source nodes of the remaining steps."""
        return {cluster.nodes.index[step.source] for step, _ in self.list_remaining_steps(cluster)}

    def reject_step(self, step: Step, workload_key: str) -> None:
        self.rejected_steps.setdefault(workload_key, []).append(step)
