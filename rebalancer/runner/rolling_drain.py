"""Drains nodes one at a time. After each it runs the user's command, waits for the node, and uncordons it."""

import logging
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from functools import partial

from msgspec.structs import replace

from rebalancer.analysis.rolling_drain import (
    build_iteration_constraints,
    get_drain_order,
    merge_results,
    plan_rolling_drain,
)
from rebalancer.cluster.durations import format_duration
from rebalancer.cluster.selectors import format_selector
from rebalancer.errors import RebalancerError
from rebalancer.kube.nodes import find_node, set_cordon
from rebalancer.kube.state import RollingProgress, StateStore
from rebalancer.kube.transport.api import Api
from rebalancer.kube.transport.errors import KubeError
from rebalancer.mover.rollback.undo import find_orphaned_changes
from rebalancer.moves.events import Event, MoveStarted
from rebalancer.planner.pass_constraints import NodeSelection, PassConstraints
from rebalancer.policy.schema import Policy
from rebalancer.report.schema.result import Result
from rebalancer.runner.cleanup import run_cleanup
from rebalancer.runner.cluster_cache import ClusterCache
from rebalancer.runner.inputs.live_cluster import read_dry_run_inputs
from rebalancer.runner.inputs.plan_inputs import PlanInputs
from rebalancer.runner.live_pass import LivePass
from rebalancer.runner.options import PassOptions
from rebalancer.runner.workload_recovery import wait_for_workloads
from rebalancer.scheduler.nodes import is_ready

NODE_PLACEHOLDER = "{}"
# An interrupted drain that is older than this is not resumed. The same command then starts a new drain.
_MAX_RESUME_AGE_SECONDS = 86400
_COMMAND_POLL_SECONDS, _NODE_POLL_SECONDS = 0.2, 1

log = logging.getLogger(__name__)


def _get_resumable_progress(
    recorded: RollingProgress | None, selection: NodeSelection, now: float
) -> RollingProgress | None:
    """Returns `recorded` if it is recent and was saved for the same `selection`, or else None."""
    is_resumable = (
        recorded
        and recorded.request == _format_selection(selection)
        and abs(now - recorded.timestamp) < _MAX_RESUME_AGE_SECONDS
    )
    return recorded if is_resumable else None


def _format_selection(selection: NodeSelection) -> str:
    """Returns `selection` as a string by which a later run identifies the same drain."""
    return format_selector(selection.selector) or " ".join(sorted(selection.names))


class RollingDrain:
    """Runs one live pass for each node, and records its progress so that an interrupted drain can be resumed."""

    def __init__(
        self, api: Api, policy: Policy, policy_name: str, options: PassOptions, stop_event: threading.Event
    ) -> None:
        self._api, self._policy, self._policy_name, self._stop_event = api, policy, policy_name, stop_event
        # A scheduled pass may acquire the Lease between two nodes, so the drain waits for it instead of failing.
        self._options = options._replace(wait=True)
        self._store = StateStore(api, options.lease)

    def drain_nodes(
        self, constraints: PassConstraints, selection: NodeSelection, command: Sequence[str], dry_run: bool
    ) -> Result:
        """Drains the nodes in `selection`, and returns the combined `Result`.

        Starts on no node unless every remaining node can be drained.
        """
        now, inputs = self._api.get_server_time(), self._read_inputs(constraints, dry_run)
        resumed = _get_resumable_progress(self._store.read_rolling_progress(), selection, now)
        progress = resumed or RollingProgress(
            _format_selection(selection),
            get_drain_order(inputs.snapshot, self._policy, inputs.constraints, selection),
            now,
        )
        nodes = list(progress.remaining_nodes)
        notes = [f"Resumed an interrupted drain at node {nodes[0]}."] if resumed else []
        plan = self._plan_nodes(inputs, nodes)
        # A plan that timed out has not checked every pod, so an empty `plan.held` proves nothing. Pods that were left
        # Pending exhaust their PDBs, so the plan is then repeated once they are ready.
        if dry_run or (plan.ending != "complete" and not progress.ready_counts):
            plan.notes += notes
            if not dry_run:
                plan.ending_detail = "; ".join(filter(None, ["nothing was changed", plan.ending_detail]))
            return plan
        node_results: list[Result] = []
        try:
            self._drain_remaining_nodes(constraints, progress, command, node_results, plan.ending == "complete")
        except RebalancerError as error:
            if not node_results:
                raise
            node_results[-1].ending = "interrupted" if self._stop_event.is_set() else "failed"
            node_results[-1].ending_detail = str(error)
        result = merge_results(node_results or [plan], nodes)
        result.notes += notes
        if progress.remaining_nodes:
            result.notes.append(
                f"Remaining nodes: {', '.join(progress.remaining_nodes[:20])}. Run the same command again to resume."
            )
            is_cordoned = node_results[-1].subjects == progress.remaining_nodes[:1] and not node_results[-1].dry_run
            for node in result.nodes:
                if is_cordoned and node.name == progress.remaining_nodes[0]:
                    node.state = "cordoned"
        return result

    def _read_inputs(self, constraints: PassConstraints, dry_run: bool) -> PlanInputs:
        """Reads the cluster. Unless `dry_run` is true, it first reattaches the pods that a killed pass left."""
        inputs = read_dry_run_inputs(self._api, self._options.lease, self._policy, constraints)
        if dry_run or not find_orphaned_changes(inputs.snapshot):
            return inputs
        try:
            for change in run_cleanup(self._api, self._options, self._stop_event).change_descriptions:
                log.info("Reverted %s", change)
        except RebalancerError as error:
            if self._stop_event.is_set():
                raise
            log.warning("%s", error)  # Each node's pass tries again.
        return read_dry_run_inputs(self._api, self._options.lease, self._policy, constraints)

    def _plan_nodes(self, inputs: PlanInputs, nodes: Sequence[str]) -> Result:
        deadline = time.monotonic() + self._options.timeout
        plan = plan_rolling_drain(inputs.snapshot, self._policy, inputs.constraints, nodes, self._policy_name, deadline)
        plan.notes += inputs.notes
        return plan

    def _drain_remaining_nodes(
        self,
        constraints: PassConstraints,
        progress: RollingProgress,
        command: Sequence[str],
        node_results: list[Result],
        is_plan_complete: bool,
    ) -> None:
        """Drains the nodes in `progress` until one can't be drained, and appends each result to `node_results`."""
        while True:
            if progress.ready_counts and progress.remaining_nodes[:1] != [progress.awaited_node]:
                wait_for_workloads(self._api, progress.ready_counts, self._options, self._stop_event)
                progress.ready_counts, progress.awaited_node = {}, ""
                self._save_progress(progress)
            if not progress.remaining_nodes:
                return
            if not (is_plan_complete or progress.ready_counts):
                plan = self._plan_nodes(self._read_inputs(constraints, dry_run=False), progress.remaining_nodes)
                if not (is_plan_complete := plan.ending == "complete"):
                    node_results.append(replace(plan, moves=[]) if node_results else plan)
                    return
            if not self._drain_next_node(constraints, progress, command, node_results):
                return
            progress.remaining_nodes, progress.has_run_command = progress.remaining_nodes[1:], False
            self._save_progress(progress)

    def _record_pending_eviction(self, progress: RollingProgress, event: Event) -> None:
        """Saves the workload's ready count in `progress` before an eviction that leaves a pod Pending."""
        if isinstance(event, MoveStarted) and (move := event.move).leaves_pending:
            progress.ready_counts[move.workload] = max(move.ready_count, progress.ready_counts.get(move.workload, 0))
            progress.awaited_node = move.pod.node
            self._save_progress(progress)

    def _drain_next_node(
        self,
        constraints: PassConstraints,
        progress: RollingProgress,
        command: Sequence[str],
        node_results: list[Result],
    ) -> bool:
        """Drains the next node in `progress`, runs `command`, and uncordons the node.

        Returns False if the drain did not complete.
        """
        node = progress.remaining_nodes[0]
        self._save_progress(progress)
        if find_node(self._api, node):
            with ClusterCache(self._api) as cluster_cache:
                listeners = [partial(self._record_pending_eviction, progress)]
                live_pass = LivePass(
                    cluster_cache, self._policy, self._policy_name, self._options, self._stop_event, listeners
                )
                node_results.append(
                    live_pass.run_pass(
                        build_iteration_constraints(constraints, progress.remaining_nodes), NodeSelection((node,))
                    )
                )
            if node_results[-1].ending != "complete":
                return False
            if command and not progress.has_run_command:
                self._run_command(command, node)
                progress.has_run_command = True
                self._save_progress(progress)
            self._uncordon_when_ready(node)
        return True

    def _save_progress(self, progress: RollingProgress) -> None:
        progress.timestamp = round(self._api.get_server_time())
        self._store.write_rolling_progress(progress if progress.remaining_nodes else None)

    def _run_command(self, command: Sequence[str], node: str) -> None:
        """Runs `command` for `node`.

        Raises `RebalancerError` unless it exits with status 0 and no signal has set `self._stop_event`.
        """
        if self._stop_event.is_set():
            raise RebalancerError(f"stopped before running {command[0]}; {node} stays cordoned")
        arguments = [word.replace(NODE_PLACEHOLDER, node) for word in command]
        arguments += [] if any(NODE_PLACEHOLDER in word for word in command) else [node]
        log.info("%s is empty; running %s", node, command[0])  # Its arguments may hold a secret.
        try:
            # Its output goes to stderr, since stdout is the report.
            process = subprocess.Popen(arguments, stdout=sys.stderr)
        except OSError as error:
            raise RebalancerError(f"could not run {command[0]}: {error.strerror}; {node} stays cordoned") from None
        with process:
            while process.poll() is None and not self._stop_event.is_set():
                time.sleep(_COMMAND_POLL_SECONDS)
            process.terminate()
        # A command that handles SIGTERM, or the terminal's SIGINT, may exit with status 0 before its work is complete.
        if self._stop_event.is_set():
            raise RebalancerError(f"{command[0]} was interrupted, and runs again on resumption; {node} stays cordoned")
        if process.returncode:
            raise RebalancerError(f"{command[0]} exited with status {process.returncode}; {node} stays cordoned")

    def _uncordon_when_ready(self, name: str) -> None:
        """Waits until the node `name` is ready, and uncordons it. Does nothing if the command has deleted the node."""
        deadline = time.monotonic() + self._options.timeout
        while not self._is_ready_or_deleted(name):
            if self._stop_event.is_set():
                raise RebalancerError(f"stopped while waiting for {name}, which stays cordoned")
            if time.monotonic() > deadline:
                timeout_text = format_duration(self._options.timeout)
                raise RebalancerError(f"{name} was not ready after {timeout_text} (--timeout), and stays cordoned")
            time.sleep(_NODE_POLL_SECONDS)
        if find_node(self._api, name):
            set_cordon(self._api, name, False)
            log.info("%s is ready, and uncordoned", name)

    def _is_ready_or_deleted(self, name: str) -> bool:
        try:
            node = find_node(self._api, name)
        except KubeError as error:
            # The node under maintenance may be the one that runs the API server.
            if not error.is_transient:
                raise
            return False
        return node is None or is_ready(node)
