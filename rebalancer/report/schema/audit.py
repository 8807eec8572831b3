"""The result of `rebalance audit`. Its JSON encoding is public."""

from typing import Literal

from rebalancer.report.schema.result import REPORT_VERSION, ReportStruct

Effect = Literal["blocked", "outage", "pending", "wait"]
"""blocked: a drain would refuse. outage, pending: a flag, an annotation or the policy accepts that effect. wait: a
drain would wait for a rollout, a starting pod or a PodDisruptionBudget.
"""


class WorkloadFinding(ReportStruct):
    """The pods of one workload that a drain can't move safely, for one reason."""

    namespace: str
    workload: str
    """Such as `Deployment/web`."""
    effect: Effect
    reason: str
    """The hold's code. It is empty unless `effect` is `blocked`."""
    detail: str
    """The cause and the fix, for the first of `pods`."""
    pods: list[str]
    nodes: list[str]
    """The node of each of `pods`."""


class Audit(ReportStruct, kw_only=True):
    """Whether each node could be drained, one at a time."""

    version: int = REPORT_VERSION
    cluster: str
    policy: str
    started_at: str
    seconds: float = 0
    node_count: int
    workload_count: int
    """The number of workloads that have a pod to move off the audited nodes."""
    blocked_nodes: list[str]
    findings: list[WorkloadFinding]
    """Sorted by namespace, with the blockers of each namespace first."""
    notes: list[str]
