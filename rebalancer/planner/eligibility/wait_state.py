"""The state of a drain's waits, which the checks that cause them read."""

from dataclasses import dataclass, field


@dataclass(slots=True)
class WaitState:
    """The `PassRecord` state of `DrainWaits`."""

    awaited_workloads: set[str] = field(default_factory=set)
    """The keys of the workloads that the drain has waited for."""
    assumed_rollout_uids: set[str] = field(default_factory=set)
    """The pods that a dry run plans as if their workload's rollout had finished."""
    assumed_budget_uids: set[str] = field(default_factory=set)
    """The pods that a dry run plans as if their PodDisruptionBudget allowed the eviction."""
