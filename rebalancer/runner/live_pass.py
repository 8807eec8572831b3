"""Runs a live pass: acquires the Lease, rolls back orphaned changes, reads the snapshot, and executes the moves."""

import dataclasses
import gc
import logging
import math
import threading
from collections.abc import Sequence
from contextlib import closing, suppress
from functools import partial

import msgspec

from rebalancer.analysis.dry_run import copy_with_cordons, count_planned_moves, plan_dry_run
from rebalancer.analysis.results.builder import ResultBuilder
from rebalancer.cluster.api.core import Node
from rebalancer.cluster.api.meta import OwnerReference
from rebalancer.cluster.api.workloads import ReplicaSet
from rebalancer.cluster.durations import format_time
from rebalancer.cluster.history import History
from rebalancer.cluster.pod import Pod
from rebalancer.cluster.snapshot import Snapshot
from rebalancer.cluster.workloads import get_controller
from rebalancer.errors import RebalancerError
from rebalancer.kube.events import EventRecorder
from rebalancer.kube.lease import Lease
from rebalancer.kube.nodes import set_cordon
from rebalancer.kube.permissions import Permissions, read_permissions
from rebalancer.kube.state import State, StateStore, TemporaryChanges
from rebalancer.kube.transport.errors import KubeError, NoResponseError
from rebalancer.kube.watch_cache import StaleSnapshotError
from rebalancer.mover.clock import Clock
from rebalancer.mover.event_bus import Listener
from rebalancer.mover.executor import Executor
from rebalancer.mover.listeners.history_writer import HistoryBuilder
from rebalancer.mover.listeners.move_log import MoveLog
from rebalancer.mover.methods.protocol import MoveTimeouts
from rebalancer.mover.observer import Observer
from rebalancer.mover.rollback.ownership import LeaseOwnershipChecker
from rebalancer.mover.rollback.temporary_changes import TemporaryChangeManager
from rebalancer.mover.rollback.undo import describe_eviction, find_orphaned_changes, find_steered_nodes
from rebalancer.mover.stop_conditions import StopConditions
from rebalancer.moves.events import PodsChanged
from rebalancer.moves.progress import Progress, is_planned_count_needed, publish_progress, track_activity
from rebalancer.planner.brakes import find_suspension_reason, is_paused
from rebalancer.planner.pass_constraints import NodeSelection, PassConstraints
from rebalancer.planner.planner import Planner
from rebalancer.policy.schema import Policy
from rebalancer.report.schema.pass_summary import PassSummary
from rebalancer.report.schema.result import Result
from rebalancer.report.wording.summaries import summarize_failure, summarize_result
from rebalancer.runner.cluster_cache import ClusterCache
from rebalancer.runner.inputs.live_cluster import restrict_to_permissions
from rebalancer.runner.inputs.scope import check_scope
from rebalancer.runner.inputs.steering_admission import restrict_to_admission
from rebalancer.runner.inputs.usage import read_inputs, read_samples
from rebalancer.runner.inputs.usage_window import UsageWindow
from rebalancer.runner.options import PassOptions
from rebalancer.strategies.drain import Drain

# In a routine pass, a replacement that never becomes ready must fail before --timeout, so that its workload backs off.
_MAX_REPLACEMENT_TIMEOUT_RATIO = 0.9

log = logging.getLogger(__name__)


class LivePass:
    """Runs one live pass under the Lease.

    It rolls back a previous pass's orphaned changes, reads the cluster, executes the moves, and records the result.
    """

    def __init__(
        self,
        cluster_cache: ClusterCache,
        policy: Policy,
        policy_name: str,
        options: PassOptions,
        stop_event: threading.Event,
        listeners: Sequence[Listener] = (),
    ) -> None:
        self._listeners = listeners
        self._cluster_cache, self._api = cluster_cache, cluster_cache.api
        self._policy, self._policy_name, self._options, self._stop_event = policy, policy_name, options, stop_event
        self._store = StateStore(cluster_cache.api, options.lease)
        self._lease = Lease(cluster_cache.api, options.lease, options.lease_duration, stop_event, options.wait)
        self._saved_history, self._clock = b"", Clock()

    def run_pass(self, constraints: PassConstraints, drain: NodeSelection | None = None) -> Result:
        """Runs the pass and returns its `Result`.

        With `drain`, it drains those nodes, and the policy's strategies only constrain the destinations.
        """
        with self._lease, track_activity("reading the cluster"):
            start_time, started_at = self._clock.now(), format_time(self._api.get_server_time())
            try:
                result = self._run_with_lease(constraints, drain)
            except RebalancerError as error:
                # If the API server does not respond, a write would also time out.
                if not isinstance(error, NoResponseError):
                    self._record_summary(summarize_failure(started_at, str(error), is_drain=drain is not None))
                raise
            result.seconds = round(self._clock.now() - start_time, 2)
            self._record_summary(summarize_result(result))
            return result

    def _record_summary(self, summary: PassSummary) -> None:
        try:
            if self._lease.is_held:
                self._store.add_pass(summary)
        except RebalancerError as error:
            log.warning("failed to record this pass for `rebalance status`: %s", error)

    def _run_with_lease(self, constraints: PassConstraints, drain: NodeSelection | None) -> Result:
        deadline = self._clock.now() + self._options.timeout
        with suppress(StaleSnapshotError):
            return self._attempt_pass(constraints, drain, deadline, consistent=bool(drain) or constraints.is_on_demand)
        log.info("The API server's watch cache was stale, so the pass starts again; nothing was changed yet")
        gc.collect()  # The discarded planner may be in a reference cycle.
        return self._attempt_pass(constraints, drain, deadline, consistent=True)

    def _attempt_pass(
        self, constraints: PassConstraints, drain: NodeSelection | None, deadline: float, consistent: bool
    ) -> Result:
        """Unless `consistent` is true, this may raise `StaleSnapshotError` before it has changed anything."""
        api = self._api
        state = self._store.read_state()
        change_manager = TemporaryChangeManager(
            api, self._store, state.temporary_changes, self._clock, self._options.min_ready
        )
        had_orphaned_changes = bool(state.temporary_changes)
        with suppress(RebalancerError):  # This is retried below, and must not block the reattachment of pods.
            change_manager.remove_taints()
        notes = change_manager.roll_back_scales()
        permissions = read_permissions(api, constraints.namespace)
        if not permissions.can_evict:
            raise RebalancerError("no RBAC permission to create pods/eviction; --dry-run does not need it")
        self._saved_history = msgspec.json.encode(state.history)
        # A stale snapshot could hide a detached pod, whose record the rollback would then delete.
        load_snapshot = partial(self._cluster_cache.get_snapshot, consistent or had_orphaned_changes)
        snapshot = read_inputs(api, self._policy, state.history, load_snapshot)
        was_changed, orphan_notes = self._roll_back_orphaned_changes(
            snapshot, constraints, permissions, state.temporary_changes, change_manager
        )
        if was_changed:
            self._cluster_cache.invalidate()
            snapshot = read_inputs(api, self._policy, state.history, partial(self._cluster_cache.get_snapshot, True))
        notes += orphan_notes
        if (had_orphaned_changes or was_changed) and not notes:
            notes.append("The taints or detached pods that a previous pass left were rolled back.")
        notes += check_scope(snapshot, constraints)
        constraints = restrict_to_permissions(constraints, permissions, self._policy, notes)
        constraints = restrict_to_admission(constraints, snapshot, self._policy, notes, api)
        if drain:
            constraints = dataclasses.replace(constraints, drain=drain.resolve_names(snapshot))
            if blocked_plan := self._begin_drain(snapshot, constraints):
                blocked_plan.notes += notes
                return blocked_plan
        publish_progress(Progress("planning"))
        planned_count = count_planned_moves(snapshot, self._policy, constraints) if is_planned_count_needed() else None
        # Only the observer may reference the planner, so that it is freed when the observer replaces it.
        observer = Observer(
            self._cluster_cache.watch_cache,
            Planner(snapshot, self._policy, constraints, placement=self._cluster_cache.get_placement(snapshot)),
            self._clock,
        )
        return self._execute_moves(observer, change_manager, deadline, notes, planned_count)

    def _roll_back_orphaned_changes(
        self,
        snapshot: Snapshot,
        constraints: PassConstraints,
        permissions: Permissions,
        recorded: TemporaryChanges,
        change_manager: TemporaryChangeManager,
    ) -> tuple[bool, list[str]]:
        """Rolls back the changes of killed passes that `snapshot` contains.

        Returns whether there were any, and notes for the report.
        """
        ownership = LeaseOwnershipChecker(self._api, self._options.lease, self._options.timeout, self._stop_event)

        def is_orphaned(pod: Pod) -> bool:
            # A pass that is restricted to one namespace skips other namespaces, unless they are in its record.
            is_in_scope = constraints.namespace in (None, pod.namespace) or pod.namespace in recorded.namespaces
            return is_in_scope and not ownership.is_pod_in_use(pod)

        targets = find_orphaned_changes(snapshot, is_orphaned)
        tainted_nodes = find_steered_nodes(snapshot) if permissions.can_taint and not constraints.namespace else set()
        tainted_nodes = {node for node in tainted_nodes if not ownership.is_node_in_use(node)}
        if targets or tainted_nodes:
            self._cluster_cache.watch_cache.verify_snapshot()
        change_manager.tainted_nodes |= tainted_nodes
        notes = [f"While rolling back a previous pass: {error}." for error in change_manager.roll_back_all(targets)]
        evicted_pods = (
            target.pod for target in targets if target.is_detached and target.pod.uid in change_manager.evicted_uids
        )
        notes += [describe_eviction(pod) for pod in evicted_pods]
        return bool(targets or tainted_nodes), notes + ownership.build_notes()

    def _begin_drain(self, snapshot: Snapshot, constraints: PassConstraints) -> Result | None:
        """Cordons the nodes in `constraints.drain` and returns None.

        If they cannot be drained, changes nothing and returns the plan with the holds.
        """
        plan = plan_dry_run(snapshot, self._policy, constraints, self._policy_name)
        if plan.held and not self._options.partial:
            plan.ending_detail = "nothing was changed; --partial drains the pods that can move"
            return plan
        if self._stop_event.is_set():
            raise RebalancerError("stopped before anything was changed")
        for name in sorted(constraints.drain):
            set_cordon(self._api, name, True)
            log.info("%s is cordoned", name)
        snapshot.objects[Node] = copy_with_cordons(snapshot, constraints.drain).objects[Node]
        return None

    def _execute_moves(
        self,
        observer: Observer,
        change_manager: TemporaryChangeManager,
        deadline: float,
        notes: list[str],
        planned_count: int | None,
    ) -> Result:
        snapshot, options, settings = observer.snapshot, self._options, self._policy.moves
        is_drain, event_recorder = bool(observer.planner.constraints.drain), EventRecorder(self._api)
        history_builder = HistoryBuilder(snapshot, settings, is_drain)
        move_log = MoveLog(lambda pod, report: event_recorder.post_event(_get_event_subject(snapshot, pod), report))

        def run_checkpoint() -> str | None:
            """Saves the history so far, and returns the reason to suspend the pass, or None."""
            saved_state = self._save_history(history_builder.build_history())
            if observer.planner.constraints.is_on_demand:
                return None
            paused_until = (saved_state or self._store.read_state()).paused_until
            result_builder.result.paused = is_paused(snapshot.now, paused_until, options.overrides)
            return find_suspension_reason(snapshot, self._policy.brakes, paused_until, options.overrides)

        result_builder = ResultBuilder(observer.planner, self._policy_name, dry_run=False)
        timeouts = MoveTimeouts(
            options.replacement_timeout,
            options.min_ready,
            grace_override=settings.grace_period_seconds,
            max_estimated_timeout=math.inf if is_drain else _MAX_REPLACEMENT_TIMEOUT_RATIO * options.timeout,
        )
        stop_conditions = StopConditions(deadline, timeouts, self._stop_event, self._lease, run_checkpoint)
        usage_window = UsageWindow(
            observer.live_planner, result_builder, partial(read_samples, self._api, self._policy), options.usage_window
        )
        executor = Executor(
            self._api,
            observer,
            change_manager,
            stop_conditions,
            self._clock,
            [move_log.handle_event, history_builder.handle_event, *self._listeners],
            usage_window,
            planned_count,
        )
        result = result_builder.result
        with closing(usage_window):
            result.ending, result.ending_detail = executor.run_pass()
        for drain in observer.planner.active_strategies if result.ending == "timeout" else ():
            if isinstance(drain, Drain) and (remaining_pods := [pod.key for pod in drain.list_awaited_pods()]):
                result.ending_detail = (
                    f"still on the node: {', '.join(remaining_pods[:10])}; increase --timeout, or run again"
                )
        result.detached = sorted(change_manager.detached_pod_keys)
        result.notes += [*notes, *move_log.notes, *usage_window.build_notes(result.ending)]
        history_builder.record_unfinished_relief(observer.planner.record)
        try:
            self._save_history(final_history := history_builder.build_history())
            if msgspec.json.encode(final_history) != self._saved_history:
                raise KubeError(f"Lease {options.lease} was no longer held")
        except KubeError as error:
            result.notes.append(f"Failed to save the move history, so the next pass may skip some cooldowns: {error}")
        # Report the pods' actual nodes, not the nodes that were predicted for Pending pods.
        observer.planner.handle_event(PodsChanged(list(observer.planner.record.arrived_uids)))
        return result_builder.build_result(observer.planner, move_log.reports)

    def _save_history(self, history: History) -> State | None:
        """Saves `history` if it has changed and the Lease is still held.

        Returns the new `State`, or None if nothing was written.
        """
        encoded = msgspec.json.encode(history)
        if encoded == self._saved_history or not self._lease.is_held:
            return None
        state = self._store.write_history(history)
        self._saved_history = encoded
        return state


def _get_event_subject(snapshot: Snapshot, pod: Pod) -> OwnerReference:
    """Returns the object on which Events about `pod` are posted: its Deployment or Rollout, if it has one."""
    controller = get_controller(snapshot, pod.pod_class)
    top_level_owner = controller.metadata.controller if isinstance(controller, ReplicaSet) else None
    return top_level_owner or pod.pod_class.owner or OwnerReference("Pod", pod.name, pod.uid, "v1")
