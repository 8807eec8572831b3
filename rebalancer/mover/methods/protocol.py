"""The types that a move's state machine and the executor exchange."""

import math
from enum import Enum, auto
from typing import NamedTuple

from rebalancer.cluster.pod import Pod
from rebalancer.cluster.snapshot import Snapshot
from rebalancer.cluster.startup import estimate_start_timeout, get_timeout_annotation, parse_timeout_annotation
from rebalancer.cluster.workloads import Workload, get_controller
from rebalancer.moves.events import Event, MoveResult
from rebalancer.moves.move import Move

_DEFAULT_GRACE_SECONDS = 30
_STATUS_LAG_SECONDS, _MAX_TERMINATION_WAIT_SECONDS = 5, 60
# A pod without a readiness probe is Ready before it serves. The factor lets a short --min-ready shorten its wait too.
_NO_PROBE_SECONDS, _NO_PROBE_FACTOR = 60, 4


class MoveAction(Enum):
    """An operation that a state machine requests from the executor."""

    DRY_RUN_EVICTION = auto()
    """Send the eviction as a dry run."""
    STEER = auto()
    """Taint the nodes that the scheduler would wrongly choose."""
    DETACH = auto()
    """Remove the old pod from its ReplicaSet, which then creates the replacement."""
    EVICT = auto()
    """Revalidate the move, and then evict the old pod."""
    EVICT_REPLACEMENT = auto()
    """Evict a surge's replacement, so that the ReplicaSet creates another."""
    ROLL_BACK = auto()
    """Reattach the old pod to its ReplicaSet, so that the ReplicaSet deletes the replacement."""


StepOutput = MoveAction | Event


class MoveFailure(NamedTuple):
    """The reason that a move cannot continue: its `MoveResult` and the message for the report."""

    result: MoveResult
    detail: str


POD_GONE = MoveFailure(MoveResult.POD_DELETED, "the pod was deleted before it was evicted")


class Observation(NamedTuple):
    """The current cluster state that is relevant to one move."""

    old_pod: Pod | None
    replacement: Pod | None = None
    is_available: bool = False
    """The replacement has been ready for its controller's `minReadySeconds`, on a ready node."""
    node_problem: str = ""
    """The reason that the replacement's node is no longer a valid destination, or an empty string."""
    workload_change: str = ""
    """Describes a deletion, scaling or rollout of the workload since the move was planned."""
    has_scaled_up: bool = False
    """The workload's HorizontalPodAutoscaler has raised its replica count. That is not a `workload_change`."""
    is_creation_refused: bool = False
    needs_replacement: bool = True
    has_recovered: bool = True
    """Whether the status of the PDB and of the quota reflects the move."""
    is_scoring_mispredicted: bool = False
    """Whether the placement showed that the scheduler's scoring strategy is not the assumed one."""
    action_failure: MoveFailure | None = None
    """The reason that the last action was not executed."""


class MoveTimeouts(NamedTuple):
    """How long a move waits for each step, in seconds."""

    replacement_timeout: float
    min_ready: float
    """How long a workload's first replacement must stay ready."""
    controller_min_ready: float = 0
    """The workload's own `minReadySeconds`."""
    grace_override: int | None = None
    """The policy's `moves.gracePeriodSeconds`."""
    max_estimated_timeout: float = math.inf
    """The limit on a `replacement_timeout` that is derived from a pod's probes or its last start."""

    def adapt_to_pod(self, snapshot: Snapshot, pod: Pod, workload: Workload) -> "MoveTimeouts":
        """Returns the timeouts for a move of `pod`. Only its annotation can shorten `replacement_timeout`."""
        controller = get_controller(snapshot, pod.pod_class)
        estimated_timeout = min(self.max_estimated_timeout, estimate_start_timeout(pod, workload))
        return self._replace(
            replacement_timeout=parse_timeout_annotation(get_timeout_annotation(snapshot, pod))
            or max(self.replacement_timeout, estimated_timeout),
            controller_min_ready=controller.spec.min_ready_seconds if controller else 0,
        )

    def get_min_ready(self, move: Move) -> float:
        """Returns how long the replacement must stay ready before `move` relies on it."""
        # Failed requests are worse than an extra replica, so this wait comes before `evicts_on_ready`.
        if move.lacks_readiness_probe:
            return max(self.min_ready, min(_NO_PROBE_SECONDS, _NO_PROBE_FACTOR * self.min_ready))
        return self.min_ready if move.is_first and not move.evicts_on_ready else 0

    def get_grace_period(self, pod: Pod) -> int:
        grace_periods = (self.grace_override, pod.pod_class.spec.termination_grace_period_seconds)
        return next((seconds for seconds in grace_periods if seconds is not None), _DEFAULT_GRACE_SECONDS)

    def get_termination_timeout(self, pod: Pod) -> float:
        """Returns the number of seconds to wait for the evicted `pod` to release its node capacity and its quota."""
        return min(self.get_grace_period(pod) + _STATUS_LAG_SECONDS, _MAX_TERMINATION_WAIT_SECONDS)


def is_status_overdue(since: float, now: float) -> bool:
    """Returns whether controllers' statuses should, by `now`, reflect a change made at `since`."""
    return now - since > _STATUS_LAG_SECONDS
