"""Builds the result of a pass from its moves, and from the cluster before and after it."""

from itertools import chain

from rebalancer.analysis.results.advice import build_advice
from rebalancer.analysis.results.empty_nodes import iter_empty_nodes
from rebalancer.analysis.results.findings import list_findings
from rebalancer.analysis.results.node_utilization import (
    NodeUtilization,
    build_pass_node_reports,
    count_next_overloaded_nodes,
)
from rebalancer.cluster.durations import format_time
from rebalancer.holds import HoldReason
from rebalancer.planner.planner import Planner
from rebalancer.report.schema.result import Advice, HeldReport, MoveReport, Result
from rebalancer.strategies.low_node_utilization.strategy import LowNodeUtilization

_SINGLE_SAMPLE_NOTE = (
    "This dry run saw one sample of measured usage. A live pass acts only on usage that lasts for --usage-window."
)


class ResultBuilder:
    """Builds a pass's result. Create it before the first move, and call `build_result` after the last."""

    def __init__(self, planner: Planner, policy_name: str, dry_run: bool) -> None:
        cluster, constraints = planner.cluster, planner.constraints
        self._initial_utilization = NodeUtilization(planner)
        self._pending_uids = {
            uid for uid, pod in cluster.placement.pending.items() if not pod.pod_class.spec.scheduling_gates
        }
        strategies_without_usage = [] if constraints.is_on_demand else _list_strategies_without_usage(planner)
        self._findings = {strategy.index: list_findings([strategy]) for strategy in planner.active_strategies}
        self.result = Result(
            cluster=cluster.snapshot.origin,
            server=cluster.snapshot.server,
            policy=policy_name,
            job="drain" if constraints.drain else "move" if constraints.move_request else "balance",
            subjects=[constraints.move_request.subject] if constraints.move_request else sorted(constraints.drain),
            dry_run=dry_run,
            started_at=format_time(cluster.snapshot.now),
            findings=list(chain.from_iterable(self._findings.values())),
            notes=list(cluster.snapshot.notes),
            advice=[] if constraints.move_request else _list_advice(planner),
            unjudged=sorted({strategy.arguments.usage for strategy in strategies_without_usage}),
            unjudged_findings=list_findings(strategies_without_usage),
        )
        if dry_run and _list_sampling_strategies(planner):
            self.result.notes.append(_SINGLE_SAMPLE_NOTE)

    def update_measured_usage(self, previous_planner: Planner, planner: Planner) -> None:
        """Replaces the initial measured usage and its findings, after `planner` was built from further samples."""
        self._initial_utilization.update_measured_columns(*map(NodeUtilization, (previous_planner, planner)))
        for strategy in _list_sampling_strategies(planner):
            self._findings[strategy.index] = list_findings([strategy])
        self.result.findings = list(chain.from_iterable(self._findings.values()))

    def build_result(self, planner: Planner, moves: list[MoveReport], held: list[HeldReport] | None = None) -> Result:
        """Returns the result of `moves`. `held` defaults to all the pods that `planner` holds."""
        result = self.result
        result.moves, result.held = moves, planner.list_held_pods() if held is None else held
        if planner.cluster.is_most_allocated and not planner.cluster.is_scoring_known:
            result.notes.append(
                "Past placements show that the scheduler scores by MostAllocated, so the plan assumes that."
                " The policy's scheduler.scoring overrides it."
            )
        final_utilization = NodeUtilization(planner)
        result.nodes = build_pass_node_reports(
            self._initial_utilization, final_utilization, planner.record.usage_transfers
        )
        if result.job == "balance":
            pending = planner.cluster.placement.pending
            result.pending_pods = sorted(pending[uid].key for uid in self._pending_uids & pending.keys())
            result.pending = len(result.pending_pods)
            result.next_hot = count_next_overloaded_nodes(result.nodes, final_utilization)
            result.empty = list(iter_empty_nodes(planner))
        if result.ending == "complete" and result.is_on_demand and result.held:
            result.ending = "blocked"
        elif result.ending == "complete" and (
            limit_holds := [held_report for held_report in result.held if held_report.reason == HoldReason.LIMIT]
        ):
            result.ending, result.ending_detail = "limit", limit_holds[0].detail
        return result


def _list_advice(planner: Planner) -> list[Advice]:
    # With --wait-for-budgets, a PDB that allows no disruption is an operator's, and is meant to.
    waits_for_budgets = planner.constraints.drain_options.wait_for_budgets
    return [item for item in build_advice(planner.cluster) if not (waits_for_budgets and item.kind == "frozen-budget")]


def _list_strategies_without_usage(planner: Planner) -> list[LowNodeUtilization]:
    return [
        strategy
        for strategy in planner.strategies
        if isinstance(strategy, LowNodeUtilization) and not strategy.get_utilization_series()
    ]


def _list_sampling_strategies(planner: Planner) -> list[LowNodeUtilization]:
    """Returns the active strategies that evaluate current usage samples, and have some."""
    return [
        strategy
        for strategy in planner.active_strategies
        if isinstance(strategy, LowNodeUtilization)
        and strategy.arguments.uses_current_samples
        and strategy.get_utilization_series()
    ]
