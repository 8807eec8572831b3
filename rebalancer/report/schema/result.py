"""The result of a planned or executed pass.

Every format is rendered from it, and its JSON encoding is the public report.
"""

from typing import Literal

from msgspec import Struct, field

REPORT_VERSION = 1
NODE_REMOVED, NODE_ADDED = "NodeRemoved", "NodeAdded"
"""The `strategy` values that a what-if reports for placements that the scheduler makes without an eviction."""

Basis = Literal["requested", "measured"]
NodeState = Literal["ready", "cordoned", "unready", "departing", "virtual", "ignored", "removed", "added"]
Ending = Literal["complete", "limit", "timeout", "interrupted", "failed", "stood-down", "blocked"]
Outcome = Literal["planned", "landed", "bounced", "failed", "refused", "skipped", "unverified"]
"""planned: a dry run's move. landed: the replacement is available on an acceptable node, or none was expected. bounced:
the replacement was scheduled on an unacceptable node. failed: it stayed Pending or did not start, or its node became
unhealthy. refused: the API server rejected the request. skipped: the move was cancelled before the eviction.
unverified: the pass ended first.
"""


class ReportStruct(Struct, rename="camel", gc=False):
    """The base of every type in the public JSON. Its keys are in camel case."""


class Gauge(ReportStruct):
    """The utilization of one resource of one node, in percent of allocatable. Unknown values are None."""

    resource: str
    basis: Basis
    before: float | None
    after: float | None
    idle: float | None = None
    """The threshold at or under which the node is idle."""
    target: float | None = None
    """The threshold above which the node is overloaded. If several strategies evaluate the resource, the lowest."""
    other_changes: float = 0
    """The percentage points of the change that no move caused: other pods were created or deleted, or Pending pods were
    scheduled.
    """
    after_predicted: bool = False
    """Whether `after` is not a measurement: it is the measured `before`, adjusted by the usage of the moved pods."""

    def exceeds_target(self, percent: float | None) -> bool:
        return percent is not None and self.target is not None and percent > self.target


class NodeReport(ReportStruct):
    """One node, before and after the pass."""

    name: str
    pool: str
    state: NodeState
    """ignored: outside the policy's nodeSelector. removed, added: by a what-if."""
    pods_before: int
    pods_after: int
    hot_before: bool
    hot_after: bool
    gauges: list[Gauge]
    """The same resources, in the same order, for every node."""
    capacity_type: Literal["on-demand", "spot", "reserved"] | None = None
    """None if the node has no capacity type label."""


class MoveReport(ReportStruct):
    """One move: what was planned and, in a live pass, what happened."""

    namespace: str
    pod: str
    workload: str
    """Such as `Deployment/web`."""
    source: str = field(name="from")
    to: str | None
    """The most likely destination node; None for a clean-up, which has no replacement."""
    strategy: str
    reason: str
    wave: int
    alternatives: list[str] = []
    """Up to five other nodes on which the replacement may be scheduled."""
    method: str = "evict"
    """The value of a `Method`, such as `evict` or `surge`."""
    steered: list[str] = []
    """Nodes that carry a PreferNoSchedule taint while the replacement is scheduled. Packing lists at most 100."""
    outcome: Outcome = "planned"
    evicted: bool = False
    landed: str | None = None
    as_predicted: bool | None = None
    detail: str = ""
    """Describes the failure, if any."""
    outage: bool = False
    """Whether the pod is a last replica that is evicted first, so that its workload is unavailable until the
    replacement runs.
    """
    undone: bool = False
    """Whether the move is a surge that was rolled back after the old pod had been detached."""
    retries: int = 0
    """The number of surge replacements that were evicted because the scheduler's sample had no acceptable node."""
    pending_pod: str | None = None
    """The Pending pod, as `namespace/name`, for which this move frees capacity."""
    leaves_pending: bool = False
    """Whether no other node can take the pod, so that its replacement stays Pending. `to` is then None."""


class HeldReport(ReportStruct):
    """A pod that a strategy selected but that is not moved, with the reason."""

    namespace: str
    pod: str
    workload: str
    node: str
    strategy: str
    reason: str
    """A code from a small fixed set, such as `budget` or `no-room`."""
    detail: str
    """A sentence that says what to change. Pods held for the same cause often share it."""
    settings: tuple[str, ...] = ()
    """The policy settings of which any one could remove the hold, such as `limits.total` or `pods.allow=gangs`."""


class UnschedulablePod(ReportStruct):
    """A pod that a what-if leaves Pending."""

    namespace: str
    pod: str
    workload: str
    node: str
    detail: str


class OutOfMemory(ReportStruct):
    """A node whose memory usage exceeds its allocatable memory in a what-if."""

    node: str
    percent: float
    """Predicted from measured usage, at its peak: a move of the policy may lower it afterwards."""


class Advice(ReportStruct):
    """A suggested change to a workload or a PodDisruptionBudget, for a problem that no move can resolve."""

    kind: Literal["low-request", "no-request", "frozen-budget"]
    namespace: str
    subject: str
    detail: str


class PolicyChange(ReportStruct):
    """One policy change within a `Remedy`, and its risk."""

    change: str
    """Such as "Add systemCritical to pods.allow"."""
    risk: str
    workloads: list[str]
    """The workloads that the change would make movable."""


class Remedy(ReportStruct):
    """Policy changes that, together, would bring the remaining overloaded nodes under their targets."""

    tried: bool
    """Whether the pass was planned again with the changes. On a large cluster that would take too long."""
    cools: list[str]
    moves: int | None
    """The number of moves that the whole pass would make with the changes."""
    changes: list[PolicyChange]
    use: str
    """Instructions for applying `policy`."""
    policy: str
    """YAML: a whole policy that extends the preset in use, or the keys to merge into the policy's file."""


class EmptyNode(ReportStruct):
    """A node that has no pods but its DaemonSets' and static ones, and can be removed."""

    name: str
    cores: float
    gib: float
    """`cores` and `gib` are the node's allocatable amounts."""
    freed: bool
    """Whether this pass's moves emptied the node. Otherwise it was empty without them."""
    accelerators: dict[str, int] = {}
    """The allocatable amount of each of its accelerators, such as `nvidia.com/gpu`."""
    hourly_price: float | None = None
    currency: str | None = None
    """`hourly_price` and `currency` are None unless the policy has a price for the node."""


class Result(ReportStruct, kw_only=True):
    """The whole report of a pass, a drain, a what-if or a rehearsal."""

    version: int = REPORT_VERSION
    cluster: str
    """The context and server, or the snapshot's origin."""
    server: str = ""
    """The API server's `host:port`, which `--plan` checks. Empty if it is unknown."""
    policy: str
    job: Literal["balance", "drain", "what-if", "rehearsal", "move"] = "balance"
    dry_run: bool
    started_at: str
    """RFC 3339."""
    seconds: float = 0
    ending: Ending = "complete"
    """limit: an eviction limit was reached. stood-down: a condition in `brakes` suspended the pass. blocked: a drain
    cannot empty its nodes, or `rebalance move` cannot move its pod.
    """
    ending_detail: str = ""
    paused: bool = False
    """Whether `rebalance pause` suspended the pass."""
    subjects: list[str] = []
    """The nodes that are drained, or that a what-if removes or adds; or the argument of `rebalance move`."""
    findings: list[str] = []
    """Each strategy's initial assessment and, if it did not act, the threshold at which it would."""
    notes: list[str] = []
    """Limitations of this result: missing RBAC permissions, resource kinds or metrics."""
    nodes: list[NodeReport] = []
    moves: list[MoveReport] = []
    held: list[HeldReport] = []
    unplaced: list[UnschedulablePod] = []
    advice: list[Advice] = []
    detached: list[str] = []
    """The pods, as `namespace/name`, that a surge has detached from their ReplicaSet and that still run."""
    pending: int = 0
    """The number of pods that had no node when a balancing pass began, and still have none."""
    pending_pods: list[str] = []
    """The pods that `pending` counts, as `namespace/name`."""
    next_hot: int | None = None
    """The number of nodes that the next pass will find hot, if that differs from the count of `hot_after`."""
    unjudged: list[str] = []
    """Each `usage` source that the policy evaluates and that was entirely unavailable, such as `measured`."""
    unjudged_findings: list[str] = []
    """The entries of `findings` that say why a source in `unjudged` was unavailable."""
    asked: list[str] = []
    """The options of a what-if, such as `--without-node pool=old`."""
    fits: bool | None = None
    """Whether, in a what-if, every pod has a node and no node runs out of memory. None if the simulation timed out."""
    out_of_memory: list[OutOfMemory] = []
    remedies: list[Remedy] = []
    """Set after a dry run that leaves a node overloaded. The best remedy is first."""
    empty: list[EmptyNode] = []
    """Under a bin-packing policy: the nodes that are empty after the pass."""

    @property
    def is_on_demand(self) -> bool:
        """Whether the user named what must move, so that each held pod is a blocker."""
        return self.job in ("drain", "move")

    @property
    def imbalance(self) -> tuple[float, float]:
        """The percentage points above target of each node's most overloaded resource, summed over nodes, as (before,
        after).
        """
        before = after = 0.0
        for node in self.nodes:
            gauges_with_target = [(gauge, gauge.target) for gauge in node.gauges if gauge.target is not None]
            before += max([0, *((gauge.before or 0) - target for gauge, target in gauges_with_target)])
            after += max([0, *((gauge.after or 0) - target for gauge, target in gauges_with_target)])
        return round(before, 1), round(after, 1)
