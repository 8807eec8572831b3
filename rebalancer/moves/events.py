"""The events of a pass. The planner's record, the report and the history are all built from them."""

from dataclasses import dataclass
from enum import Enum, auto

from rebalancer.cluster.pod import Pod
from rebalancer.moves.move import Move


class MoveResult(Enum):
    """How a move ended."""

    SUCCEEDED = auto()
    """The replacement is available on an acceptable node, or the pod had finished."""
    NOT_REPLACED = auto()
    """No ready replacement is expected: the workload was scaled down or deleted, or its rollout is stalled."""
    LEFT_PENDING = auto()
    """The old pod was evicted, and its replacement is expected to stay Pending."""
    NEEDS_EVICT_FIRST = auto()
    """A surge's replacement did not become ready while the old pod ran, so the next move evicts that first."""
    MISPLACED = auto()
    """The replacement was scheduled on an unacceptable node."""
    MISPREDICTED_SCORING = auto()
    """The replacement was misplaced, but that revealed the scheduler's scoring strategy, so a retry should succeed."""
    REPLACEMENT_FAILED = auto()
    """The replacement stayed Pending, did not start, or crashed."""
    REPLACEMENT_REFUSED = auto()
    """The controller could not create a pod. The cause, such as a quota, usually affects the whole namespace."""
    SCHEDULER_UNRESPONSIVE = auto()
    """No scheduler attempted to schedule the replacement."""
    DESTINATION_LOST = auto()
    """The replacement's node became unacceptable before the old pod was evicted."""
    OUTDATED = auto()
    """An input of the planned move changed before the old pod was evicted."""
    POD_DELETED = auto()
    """The old pod was deleted before it was evicted."""
    BUDGET_REFUSED = auto()
    EVICTION_REFUSED = auto()
    EVICTION_DELEGATED = auto()
    """A webhook refused the eviction, but began to move the pod itself, as KubeVirt's does."""
    DETACH_REFUSED = auto()
    STEERING_REFUSED = auto()
    ROLLBACK_BLOCKED = auto()
    """The move was cancelled, but the old pod could be neither reattached nor evicted, so it is still detached."""
    EVICTED_BY_ROLLBACK = auto()
    """The move was cancelled, but the old pod could not be reattached, so it was evicted."""
    ABORTED = auto()
    """The pass ended before the old pod was evicted."""
    UNVERIFIED = auto()
    """The pass ended when the old pod had been evicted, or may have been."""

    @property
    def is_workload_failure(self) -> bool:
        """Whether another move of the same workload would probably fail too."""
        return self in (
            MoveResult.MISPLACED,
            MoveResult.REPLACEMENT_FAILED,
            MoveResult.REPLACEMENT_REFUSED,
            MoveResult.ROLLBACK_BLOCKED,
        )


@dataclass(frozen=True, slots=True)
class MoveStarted:
    """The executor has received the move from the planner. The cluster is still unchanged."""

    move: Move


@dataclass(frozen=True, slots=True)
class PodDetached:
    """The old pod has been detached from its ReplicaSet, and continues to serve."""

    move: Move


@dataclass(frozen=True, slots=True)
class PodEvicted:
    """The API server has granted the old pod's eviction."""

    move: Move


@dataclass(frozen=True, slots=True)
class ReplacementDeferred:
    """The replacement will be created when the old pod has terminated.

    Until then, each new placement plan repeats this event.
    """

    move: Move


@dataclass(frozen=True, slots=True)
class ReplacementDue:
    """A deferred replacement is about to be scheduled."""

    move: Move


@dataclass(frozen=True, slots=True)
class ReplacementScheduled:
    """The replacement has been bound to `node`, whether or not that node is acceptable."""

    move: Move
    node: str


@dataclass(frozen=True, slots=True)
class ReplacementRetried:
    """A surge's replacement was bound to an unacceptable node, and has been evicted so that another is created."""

    move: Move
    discarded: Pod


@dataclass(frozen=True, slots=True)
class ReplacementAvailable:
    """The replacement is available on an acceptable node. This frees the move's concurrency slot."""

    move: Move


@dataclass(frozen=True, slots=True)
class MoveEnded:
    """The move has ended with `result`."""

    move: Move
    result: MoveResult
    detail: str = ""
    replacement: Pod | None = None
    """The pod that has replaced the old pod."""
    counts_as_attempt: bool = True
    """False if a drain waits for the cause of the cancellation to end, and then tries again."""


@dataclass(frozen=True, slots=True)
class DetachedPodEvicted:
    """The old pod of a move that ended as ROLLBACK_BLOCKED was evicted at the end of the pass."""

    move: Move


@dataclass(frozen=True, slots=True)
class WorkloadScaledUp:
    """The workload's HorizontalPodAutoscaler raised its replica count during this surge."""

    move: Move


@dataclass(frozen=True, slots=True)
class WorkloadBecameUnavailable:
    """The workload lost its last ready pod, some time after this move."""

    move: Move


@dataclass(frozen=True, slots=True)
class PodArrived:
    """A replacement was created, or a Pending pod was scheduled."""

    uid: str


@dataclass(frozen=True, slots=True)
class OtherPodScheduled:
    """A pod that is no move's replacement, such as a rollout's, was bound to a node."""

    uid: str


@dataclass(frozen=True, slots=True)
class PodsChanged:
    """The pods with `uids` were added to the snapshot, updated or removed."""

    uids: list[str]


@dataclass(frozen=True, slots=True)
class ScoringObserved:
    """An observed placement was consistent with only one of the scheduler's scoring strategies."""

    packing_evidence: int
    """The new value of `History.packing_evidence`, including this observation."""


Event = (
    MoveStarted
    | PodDetached
    | PodEvicted
    | ReplacementDeferred
    | ReplacementDue
    | ReplacementScheduled
    | ReplacementRetried
    | ReplacementAvailable
    | MoveEnded
    | DetachedPodEvicted
    | WorkloadScaledUp
    | WorkloadBecameUnavailable
    | PodArrived
    | OtherPodScheduled
    | PodsChanged
    | ScoringObserved
)
