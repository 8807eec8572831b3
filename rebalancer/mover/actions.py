"""Executes the state machines' actions. Every API write of a move is made through this module."""

from collections.abc import Callable, Sequence

from rebalancer.cluster.api import pods as api_pods
from rebalancer.cluster.api.core import Node
from rebalancer.cluster.virtual_machines import allows_live_migration
from rebalancer.cluster.well_known import STEERING_TAINT
from rebalancer.cluster.workloads import get_controller
from rebalancer.errors import RebalancerError
from rebalancer.holds import HoldReason
from rebalancer.kube.evictions import (
    EvictionStatus,
    UnknownOutcomeError,
    dry_run_eviction,
    evict_pod,
    find_migration_obstacle,
)
from rebalancer.kube.pods import read_metadata
from rebalancer.kube.transport.api import Api
from rebalancer.kube.transport.errors import ApiStatusError
from rebalancer.mover.clock import Clock
from rebalancer.mover.listeners.scoring_detector import ScoringStrategyDetector
from rebalancer.mover.methods.protocol import POD_GONE, MoveAction, MoveFailure
from rebalancer.mover.observer import Observer
from rebalancer.mover.rollback.temporary_changes import TemporaryChangeManager
from rebalancer.mover.rollback.undo import RollbackTarget
from rebalancer.moves.events import MoveResult
from rebalancer.moves.move import Move

# The scheduler receives a taint through its own watch, at about the same time as this process.
_TAINT_TIMEOUT_SECONDS, _TAINT_PROPAGATION_SECONDS, _POLL_SECONDS = 30, 0.05, 0.1
_CANNOT_WRITE = MoveFailure(MoveResult.OUTDATED, "the pass was stopped, or lost its connection to the API server")
_RESULTS_BY_STATUS = {
    EvictionStatus.NOT_FOUND: MoveResult.POD_DELETED,
    EvictionStatus.BLOCKED_BY_PDB: MoveResult.BUDGET_REFUSED,
    EvictionStatus.DENIED: MoveResult.EVICTION_REFUSED,
    EvictionStatus.DELEGATED: MoveResult.EVICTION_DELEGATED,
    EvictionStatus.CANCELLED: MoveResult.OUTDATED,
}


class ActionExecutor:
    """Steers, detaches, evicts and rolls back, and revalidates each move immediately before a detach or an eviction."""

    def __init__(
        self,
        api: Api,
        observer: Observer,
        change_manager: TemporaryChangeManager,
        scoring_detector: ScoringStrategyDetector,
        clock: Clock,
        sync_watches: Callable[[float], None],
        can_write: Callable[[], bool],
    ) -> None:
        """`sync_watches` applies the watches' changes, and waits up to the given number of seconds for one."""
        self._api, self._observer, self._change_manager, self._clock = api, observer, change_manager, clock
        self._sync_watches, self._can_write, self._snapshot = sync_watches, can_write, observer.snapshot
        self._planner, self._scoring_detector = observer.live_planner, scoring_detector
        self._settings = self._planner.settings
        self._persistent_taints: set[str] = set()
        """The nodes that stay tainted between moves, because the next packing move will need most of them."""

    def execute_action(self, action: MoveAction, move: Move) -> MoveFailure | None:
        """Executes `action` for `move`. Returns None on success, or else the `MoveFailure`."""
        match action:
            case MoveAction.DRY_RUN_EVICTION:
                eviction = dry_run_eviction(self._api, move.pod)
                return eviction and MoveFailure(_RESULTS_BY_STATUS[eviction.status], eviction.detail)
            case MoveAction.STEER:
                return self._apply_steering(move)
            case MoveAction.DETACH:
                return self._validate_move(move, bypass_cache=False) or self._detach_pod(move)
            case MoveAction.EVICT:
                # The cache is checked first, since a surge may retry many times before its PDB's status is updated.
                cached_failure = (
                    self._validate_move(move, bypass_cache=False) if move.method.starts_replacement_first else None
                )
                return cached_failure or self._validate_move(move, bypass_cache=True) or self._evict_old_pod(move)
            case MoveAction.EVICT_REPLACEMENT:
                return self._evict_replacement(move)
            case MoveAction.ROLL_BACK:
                return self._roll_back_surge(move)

    def steer_deferred_replacements(self, move: Move) -> None:
        """Sets the taints of `move`, which are the same for the placement plans of all deferred replacements."""
        self._apply_steering(move)
        self._scoring_detector.record_prediction(self._planner, move, self._change_manager.tainted_nodes)

    def release_steering(self) -> None:
        """Removes the steering taints, except those that packing keeps for the pass."""
        self._change_manager.set_steering_taints(self._persistent_taints & self._change_manager.tainted_nodes)

    def build_rollback_targets(self, moves: Sequence[Move]) -> list[RollbackTarget]:
        """Returns a `RollbackTarget` for each surge in `moves`."""
        replacements = map(self._observer.get_replacement, moves)
        return [
            RollbackTarget(move.pod, self._snapshot, replacement_uid=replacement.uid if replacement else "")
            for move, replacement in zip(moves, replacements, strict=True)
        ]

    def _roll_back_surge(self, move: Move) -> MoveFailure | None:
        observed, (target,) = self._observer.build_observation(move), self.build_rollback_targets([move])
        is_node_ready = observed.replacement is not None and self._planner.is_on_ready_node(observed.replacement)
        # Otherwise the replacement has failed, is ready already, or has only just been bound.
        may_become_ready = bool(observed.workload_change or (observed.node_problem and is_node_ready))
        blocker = self._change_manager.attempt_rollback(target._replace(may_become_ready=may_become_ready))
        return MoveFailure(MoveResult.ROLLBACK_BLOCKED, blocker) if blocker else None

    def _apply_steering(self, move: Move) -> MoveFailure | None:
        """Sets the taints that `move` needs, and waits until they have propagated to the scheduler."""
        placement_plan = move.placement_plan
        tainted_nodes = self._change_manager.tainted_nodes
        if self._planner.record.deferred:
            # Exactly these taints were validated for the deferred replacements too.
            desired = set(placement_plan.steered if placement_plan else tainted_nodes)
        else:
            desired = (
                placement_plan.select_nodes_to_taint(
                    tainted_nodes, self._settings.get_steering_limit(placement_plan.is_packing)
                )
                if placement_plan
                else set()
            )
        self._persistent_taints = placement_plan.select_persistent_taints(desired) if placement_plan else set()

        def is_taint_observed(name: str) -> bool:
            node = self._snapshot.get_object(Node, name)
            return not node or node.spec.has_taint(STEERING_TAINT) == (name in desired)

        try:
            changed_nodes = self._change_manager.set_steering_taints(desired)
        except ApiStatusError as error:
            if not (error.is_denial and placement_plan and placement_plan.steered):
                raise
            return MoveFailure(
                MoveResult.STEERING_REFUSED, f"the API server refused the steering taint: {error.message}"
            )
        deadline = self._clock.now() + _TAINT_TIMEOUT_SECONDS
        while not all(map(is_taint_observed, changed_nodes)):
            if not self._can_write():
                return _CANNOT_WRITE
            if self._clock.now() > deadline:
                raise RebalancerError(
                    f"the change to the taint {STEERING_TAINT} was not observed within {_TAINT_TIMEOUT_SECONDS}s;"
                    " if another controller reverts it, set moves.steering to false"
                )
            self._sync_watches(_POLL_SECONDS)
        if changed_nodes:
            self._clock.sleep(_TAINT_PROPAGATION_SECONDS)
        return None

    def _validate_move(self, move: Move, bypass_cache: bool) -> MoveFailure | None:
        """Returns the `MoveFailure` that prevents `move` from continuing, or None.

        With `bypass_cache`, the pod, a serving replica and that replica's node are read from the API server, since a
        watch can lag.
        """
        observer = self._observer
        self._sync_watches(0)
        if bypass_cache:
            observer.cache.refresh_object(api_pods.Pod, move.pod.name, move.pod.namespace, move.pod.uid)
            refreshed_uids = set()
            # If the read shows that one pod no longer serves, the next one is read too.
            while (
                move.pod.is_live
                and (replica := observer.find_serving_replica(move))
                and replica.uid not in refreshed_uids
            ):
                refreshed_uids.add(replica.uid)
                observer.cache.refresh_object(api_pods.Pod, replica.name, replica.namespace, replica.uid)
                observer.cache.refresh_object(Node, replica.node)
                self._sync_watches(0)
            self._sync_watches(0)
        if not self._can_write():
            return _CANNOT_WRITE
        current = self._snapshot.pods.get(move.pod.uid)
        if not current or current.is_terminating:
            return POD_GONE
        hold = self._planner.validator.find_hold(
            move, current, observer.get_replacement(move), self._change_manager.tainted_nodes
        )
        if not hold:
            return None
        is_blocked_by_pdb = hold.code is HoldReason.DISRUPTION_BUDGET
        return MoveFailure(MoveResult.BUDGET_REFUSED if is_blocked_by_pdb else MoveResult.OUTDATED, hold.detail)

    def _expect_replacement(self, move: Move) -> None:
        self._scoring_detector.record_prediction(self._planner, move, self._change_manager.tainted_nodes)
        self._observer.expect_replacement(move)

    def _detach_pod(self, move: Move) -> MoveFailure | None:
        replica_set, controller = move.pod.pod_class.owner, get_controller(self._snapshot, move.pod.pod_class)
        owner = controller and controller.metadata.controller
        self._expect_replacement(move)
        try:
            if replica_set and owner and self._change_manager.detach_pod(move.pod, replica_set, owner):
                return None
        except ApiStatusError as error:
            if not error.is_denial:
                raise
            return MoveFailure(MoveResult.DETACH_REFUSED, error.message[:300])
        if read_metadata(self._api, move.pod) is None:
            return POD_GONE
        return MoveFailure(MoveResult.OUTDATED, "the pod changed owners before it was detached")

    def _evict_replacement(self, move: Move) -> MoveFailure | None:
        """Evicts the replacement of `move`, unless it is protected or the old pod has stopped serving."""
        replacement = self._observer.get_replacement(move)
        if not replacement:
            return None

        def is_evictable() -> bool:
            # The watches are not polled here: the next replacement must be seen after `ReplacementRetried`.
            return self._can_write() and self._planner.validator.is_replacement_evictable(move, replacement)

        if not is_evictable():
            return MoveFailure(MoveResult.OUTDATED, f"its replacement {replacement.name} may not be evicted")
        try:
            eviction = evict_pod(self._api, replacement, self._settings.grace_period_seconds, is_evictable)
        except UnknownOutcomeError as error:
            return MoveFailure(MoveResult.OUTDATED, str(error))
        return (
            None
            if eviction.status in (EvictionStatus.EVICTED, EvictionStatus.NOT_FOUND)
            else MoveFailure(_RESULTS_BY_STATUS[eviction.status], eviction.detail)
        )

    def _evict_old_pod(self, move: Move) -> MoveFailure | None:
        may_migrate = move.pod.is_ready and allows_live_migration(move.pod)
        if may_migrate and not move.is_outage and (obstacle := find_migration_obstacle(self._api, move.pod)):
            return MoveFailure(_RESULTS_BY_STATUS[obstacle.status], obstacle.detail)
        if not move.method.starts_replacement_first and move.placement_plan:
            self._expect_replacement(move)
        eviction = evict_pod(
            self._api,
            move.pod,
            self._settings.grace_period_seconds,
            lambda: not self._validate_move(move, bypass_cache=True),
        )
        if may_migrate and eviction.status is EvictionStatus.DELEGATED:
            return None  # The migration's target pod is awaited as the replacement.
        if eviction.status is not EvictionStatus.EVICTED:
            return MoveFailure(_RESULTS_BY_STATUS[eviction.status], eviction.detail)
        self._change_manager.mark_evicted(move.pod)
        return None
