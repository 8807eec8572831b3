"""Builds the report's moves from a pass's events, and emits log records and Kubernetes Events as they occur."""

import logging
from collections.abc import Callable

from rebalancer.cluster.pod import Pod
from rebalancer.moves import events
from rebalancer.moves.events import Event, MoveResult
from rebalancer.moves.move import Move
from rebalancer.planner.move_reports import build_move_report
from rebalancer.report.schema.result import MoveReport, Outcome

_OUTCOMES: dict[MoveResult, Outcome] = {
    MoveResult.SUCCEEDED: "landed",
    MoveResult.NOT_REPLACED: "landed",
    MoveResult.LEFT_PENDING: "landed",
    MoveResult.NEEDS_EVICT_FIRST: "failed",
    MoveResult.EVICTED_BY_ROLLBACK: "landed",
    MoveResult.ROLLBACK_BLOCKED: "failed",
    MoveResult.MISPLACED: "bounced",
    MoveResult.MISPREDICTED_SCORING: "bounced",
    MoveResult.REPLACEMENT_FAILED: "failed",
    MoveResult.REPLACEMENT_REFUSED: "failed",
    MoveResult.SCHEDULER_UNRESPONSIVE: "failed",
    MoveResult.DESTINATION_LOST: "failed",
    MoveResult.BUDGET_REFUSED: "refused",
    MoveResult.EVICTION_REFUSED: "refused",
    MoveResult.EVICTION_DELEGATED: "refused",
    MoveResult.STEERING_REFUSED: "skipped",
    MoveResult.OUTDATED: "skipped",
    MoveResult.POD_DELETED: "skipped",
    MoveResult.ABORTED: "skipped",
    MoveResult.UNVERIFIED: "unverified",
}
_NO_ROLLBACK_RESULTS = (MoveResult.POD_DELETED, MoveResult.UNVERIFIED)

log = logging.getLogger(__name__)


class MoveLog:
    """Keeps one report for each move, and updates it as the move's events arrive."""

    def __init__(self, post_event: Callable[[Pod, MoveReport], None]) -> None:
        self._post_event = post_event
        self.reports: list[MoveReport] = []
        self.notes: list[str] = []
        self._latest_reports: dict[str, MoveReport] = {}
        self._detached_uids: set[str] = set()

    def handle_event(self, event: Event) -> None:
        match event:
            case events.MoveStarted(move):
                self._latest_reports[move.pod.uid] = build_move_report(move)
                self.reports.append(self._latest_reports[move.pod.uid])
            case events.PodDetached(move):
                self._detached_uids.add(move.pod.uid)
                _log_move(
                    move, f"starting its replacement first, to move it from {move.pod.node} to {move.destination}"
                )
            case events.PodEvicted(move):
                self._detached_uids.discard(move.pod.uid)
                self._latest_reports[move.pod.uid].evicted = True
                is_replacement_due = move.placement_plan and not move.method.starts_replacement_first
                suffix = f", expecting {move.destination}" if is_replacement_due else ""
                suffix += "; its replacement stays Pending until a node can take it" if move.leaves_pending else ""
                _log_move(move, f"evicted from {move.pod.node}{suffix}")
            case events.ReplacementDeferred(move):
                report, expected = self._latest_reports[move.pod.uid], build_move_report(move)
                report.to, report.alternatives = expected.to, expected.alternatives
                report.steered = sorted({*report.steered, *expected.steered})
            case events.ReplacementScheduled(move, node) if move.placement_plan:
                report = self._latest_reports[move.pod.uid]
                report.landed, report.as_predicted = node, move.placement_plan.predicts_node(node)
            case events.ReplacementRetried(move, discarded):
                self._latest_reports[move.pod.uid].retries += 1
                _log_move(move, f"retrying, since its replacement {discarded.name} was bound to {discarded.node}")
            case events.ReplacementAvailable(move):
                _log_move(move, f"its replacement is available on {self._latest_reports[move.pod.uid].landed}")
            case events.MoveEnded(move, MoveResult.DETACH_REFUSED, detail):
                # Nothing was changed, and the planner continues without surges in that namespace.
                report = self._latest_reports[move.pod.uid]
                self.reports = [other_report for other_report in self.reports if other_report is not report]
                self.notes.append(
                    f"In the namespace {move.pod.namespace}, the API server refused to detach a pod, so pods with"
                    f" another ready replica were evicted first and last replicas were held. The error was: {detail}"
                )
            case events.MoveEnded(move, result, detail) if self._latest_reports[move.pod.uid].outcome == "planned":
                self._latest_reports[move.pod.uid].undone = (
                    move.pod.uid in self._detached_uids and result not in _NO_ROLLBACK_RESULTS
                )
                self._detached_uids.discard(move.pod.uid)
                self._finalize_report(move, _OUTCOMES[result], detail)
            case events.DetachedPodEvicted(move):
                self._latest_reports[move.pod.uid].evicted, self._latest_reports[move.pod.uid].undone = True, False
            case events.WorkloadScaledUp(move):
                self.notes.append(
                    f"The HorizontalPodAutoscaler of {move.workload} scaled it up from {move.replica_count} replicas"
                    f" while {move.pod.name} was detached, so no later move of that workload will surge."
                )
            case events.WorkloadBecameUnavailable(move):
                self._finalize_report(move, "failed", "its workload lost its last ready pod after the eviction")

    def _finalize_report(self, move: Move, outcome: Outcome, detail: str) -> None:
        report = self._latest_reports[move.pod.uid]
        report.outcome, report.detail = outcome, detail
        if outcome != "landed":
            _log_move(move, f"{outcome}: {detail}", logging.WARNING)
        if report.evicted or outcome in ("failed", "bounced"):
            self._post_event(move.pod, report)


def _log_move(move: Move, message: str, level: int = logging.INFO) -> None:
    fields = {"pod": move.pod.key, "strategy": move.strategy_name, "wave": move.wave}
    log.log(level, "%s: %s", move.pod.key, message, extra={"fields": fields})
