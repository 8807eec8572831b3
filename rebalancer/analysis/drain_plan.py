"""Extends the dry run of a drain over what a live drain waits for, and over the pods that it leaves Pending."""

from collections.abc import Iterator

from msgspec.structs import replace

from rebalancer.cluster.api.workloads import PodDisruptionBudget
from rebalancer.cluster.snapshot import Snapshot
from rebalancer.moves.move import Move
from rebalancer.planner.drain_waits import Wait
from rebalancer.planner.planner import Planner
from rebalancer.report.schema.result import HeldReport, Result


class DrainPlan:
    """Plans the moves that can start now, and then the rest, as if each wait had ended."""

    def __init__(self, planner: Planner, result: Result) -> None:
        """The snapshot of `planner` must be a copy, since the statuses of its PodDisruptionBudgets are changed."""
        self._planner, self._result = planner, result

    def plan_moves(self) -> Iterator[Move]:
        planner, descriptions = self._planner, dict[str, str]()
        while True:
            for move in planner.plan_moves():
                if move.leaves_pending:
                    _charge_budget(planner.cluster.snapshot, move)
                description = descriptions.get(move.pod.uid)
                yield move._replace(reason=f"{move.reason}, after waiting for {description}") if description else move
            waits = self._list_waits()
            for wait in waits:
                descriptions[wait.pod.uid] = wait.description
                if (finding := f"Drain: it waits for {wait.description}") not in self._result.findings:
                    self._result.findings.append(finding)
            if not planner.evaluator.drain_waits.assume_waits_over(waits):
                return
            planner.retry_held_pods()

    def list_blockers(self) -> list[HeldReport]:
        """Returns the held pods, except those that a live drain would wait for or reattach first."""
        excluded_keys = {*(wait.pod.key for wait in self._list_waits()), *self._result.detached}
        held_reports = self._planner.list_held_pods()
        return [report for report in held_reports if f"{report.namespace}/{report.pod}" not in excluded_keys]

    def _list_waits(self) -> list[Wait]:
        return self._planner.evaluator.drain_waits.list_waits(self._planner.list_held_pods())


def _charge_budget(snapshot: Snapshot, move: Move) -> None:
    """Subtracts the pod of `move` from the status of its PDB, which does not recover during the drain."""
    if budget := move.budget and snapshot.get_object(PodDisruptionBudget, move.budget.name, move.pod.namespace):
        status = replace(
            budget.status,
            disruptions_allowed=max(0, budget.status.disruptions_allowed - 1),
            current_healthy=budget.status.current_healthy - move.pod.is_ready,
        )
        snapshot.put_object(replace(budget, status=status))
