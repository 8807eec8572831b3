"""The scheduler's evaluation of a pod, and the rebalancer's decision about it. The JSON encoding is public."""

from typing import Literal

from rebalancer.report.schema.result import REPORT_VERSION, HeldReport, MoveReport, NodeReport, ReportStruct


class NodeEvaluation(ReportStruct):
    """The scheduler's evaluation of one node for a pod: the filter that rejects the node, or its scores."""

    name: str
    rejected_by: str | None = None
    """The first filter that fails."""
    scores: dict[str, int] = {}
    """Weighted, by plugin."""
    total: int | None = None
    may_win: bool = False


class Decision(ReportStruct):
    """The action that the rebalancer would take on a pod, and the reason."""

    action: Literal["move", "hold", "leave"]
    """hold: a strategy selected the pod, and a check prevents the move. leave: no strategy selected it."""
    sentence: str
    reason: str | None = None
    """The code of the hold that applies, or would apply if a strategy selected the pod."""
    move: MoveReport | None = None


class PodExplanation(ReportStruct):
    """The scheduler's evaluation of each node for one pod, and the decision that a pass would make for that pod."""

    namespace: str
    pod: str
    workload: str
    node: str | None
    premise: str
    """Describes the cluster state in which the nodes are evaluated."""
    sentence: str
    caveats: list[str]
    decision: Decision
    nodes: list[NodeEvaluation]
    """Sorted by descending total score, with rejected nodes last."""


class NodeExplanation(ReportStruct):
    """What a pass would do to one node."""

    node: NodeReport
    taints: list[str]
    sentence: str
    departures: list[MoveReport]
    arrivals: list[MoveReport]
    held: list[HeldReport]


class Explanation(ReportStruct, kw_only=True):
    """The result of `rebalance explain`."""

    version: int = REPORT_VERSION
    cluster: str
    policy: str
    pods: list[PodExplanation]
    nodes: list[NodeExplanation] = []
    notes: list[str]
