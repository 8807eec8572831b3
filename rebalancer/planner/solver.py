"""Selects a move for each problem that the strategies report, and records the holds of the unresolved ones."""

from collections import Counter, defaultdict
from collections.abc import Generator, Hashable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from rebalancer.cluster.pod import Pod, PodClass
from rebalancer.holds import Hold, HoldReason
from rebalancer.moves.move import Move
from rebalancer.planner.evaluator import CandidateEvaluator
from rebalancer.planner.limits import EvictionLimits
from rebalancer.planner.problem_queue import solve_by_severity, solve_by_strategy
from rebalancer.planner.simulation import MoveSimulator
from rebalancer.planner.usage_gate import STALE_SAMPLE_HOLD, UsageGate
from rebalancer.report.schema.result import HeldReport
from rebalancer.strategies.framework.base import MultiMovePlanner, Strategy
from rebalancer.strategies.framework.problems import Candidate, Decision, PlannerHandle, Problem

# Replicas have nearly the same destinations. After this many of a pod class have none, the rest are skipped.
_MAX_ATTEMPTS_PER_POD_CLASS = 30
# If the scheduler can't be steered to a set of destinations for this many pods, optional moves to it end.
# Otherwise every pod of every source would be simulated, to find a few that happen to score differently.
_MAX_OPTIONAL_STEERING_FAILURES = 40
_PLACEMENT_REASONS = (HoldReason.BAD_PLACEMENT, HoldReason.NO_BETTER_NODE, HoldReason.NO_CAPACITY)


@dataclass(slots=True)
class _SolverState:
    may_reach_limit: bool | None = None
    """Whether problems are solved by descending severity. None if it must be estimated again."""


class ProblemSolver:
    """Generates the moves that can start now. The caller owns the generator, so there is no reference cycle."""

    def __init__(self, strategies: list[Strategy[Any]], evaluator: CandidateEvaluator, limits: EvictionLimits) -> None:
        self._strategies, self._evaluator, self._limits = strategies, evaluator, limits
        self._cluster, self._record = evaluator.cluster, evaluator.cluster.record
        self._simulator = MoveSimulator(evaluator)
        self._multi_move_planners = [strategy for strategy in strategies if isinstance(strategy, MultiMovePlanner)]
        self._state, self._usage_gate = self._record.get_state(_SolverState), self._record.get_state(UsageGate)
        # By strategy index and problem key. A problem that no move can reduce is skipped until the others are done.
        self._blocked_problems: defaultdict[int, dict[Hashable, list[tuple[Pod, Hold]]]] = defaultdict(dict)
        self._steering_failure_counts: Counter[Hashable] = Counter()

    def reevaluate_cluster(self) -> None:
        """Discards the cached decisions of the solver and of its strategies."""
        for strategy in self._strategies:
            strategy.reevaluate_cluster()
        self._blocked_problems.clear()
        self._steering_failure_counts.clear()
        self._state.may_reach_limit = None

    def find_moves(self) -> Iterator[Move]:
        """Yields the moves that can start now. The caller must apply each to the placement before resuming."""
        for strategy in self._multi_move_planners:
            strategy.prepare_plan(self._create_handle(strategy, frozenset()))
        strategies: list[Strategy[Any]] = [
            strategy for strategy in self._multi_move_planners if strategy.has_unfinished_plan()
        ]
        if self._state.may_reach_limit is None:
            self._state.may_reach_limit = self._limits.may_exceed_limit(
                strategy.estimate_move_count(self._create_handle(strategy, frozenset()))
                for strategy in self._strategies
            )
        strategies = strategies or self._strategies
        if self._state.may_reach_limit:
            yield from solve_by_severity(strategies, self._create_handle, self._solve_problem, self._record)
        else:
            yield from solve_by_strategy(strategies, self._create_handle, self._solve_problem)

    def _create_handle(self, strategy: Strategy[Any], pending_source_nodes: frozenset[int]) -> PlannerHandle:
        return PlannerHandle(
            peers=self._evaluator.peers,
            find_hold=partial(self._simulator.find_hold, strategy),
            pending_source_nodes=pending_source_nodes,
            precheck_pod=partial(self._evaluator.precheck_pod, strategy),
            simulate_moves=lambda candidates: list(self._simulator.simulate_moves(strategy, candidates)),
            get_remaining_evictions=self._limits.get_remaining_count,
            find_reachable_nodes=partial(self._evaluator.destination_selector.find_reachable_nodes, strategy),
            find_first_hold=partial(self._simulator.find_first_hold, strategy, wait_for_termination=True),
        )

    def _solve_problem(self, strategy: Strategy[Any], problem: Problem) -> Generator[Move, None, Decision]:
        """Yields at most one move for `problem`, and returns the decision."""
        if problem.key in self._blocked_problems[strategy.index]:
            return Decision.HELD
        failure_count = self._steering_failure_counts[problem.destinations_key]
        if problem.is_optional and failure_count >= _MAX_OPTIONAL_STEERING_FAILURES:
            return Decision.HELD
        gate = self._usage_gate
        is_gated = strategy.index in gate.strategy_indexes
        if is_gated and gate.is_waiting:
            return Decision.WAITING
        if isinstance(result := self._select_move(strategy, problem), Decision):
            return result
        if is_gated:
            gate.is_waiting = True
            return Decision.WAITING
        if result.pod.node in gate.stale_nodes.get(strategy.index, ()):
            self._blocked_problems[strategy.index][problem.key] = [(result.pod, STALE_SAMPLE_HOLD)]
            return Decision.HELD
        yield result
        return Decision.GRANTED

    def _select_move(self, strategy: Strategy[Any], problem: Problem) -> Move | Decision:
        holds = self._simulator.find_first_hold(strategy, problem.required_moves) if problem.required_moves else []
        waiting_candidate: Candidate | None = None
        remaining_count = 0
        placement_holds: defaultdict[PodClass, list[Hold]] = defaultdict(list)
        for candidate in () if holds else problem.candidates:
            if waiting_candidate and candidate.rank != waiting_candidate.rank:
                break
            class_holds = placement_holds[candidate.pod.pod_class]
            result = (
                class_holds[-1]
                if len(class_holds) == _MAX_ATTEMPTS_PER_POD_CLASS
                else self._evaluator.evaluate_candidate(strategy, candidate, is_immediate=True)
            )
            if isinstance(result, Move):
                return result
            if result is None:
                waiting_candidate = candidate
            else:
                holds.append((candidate.pod, result))
                if result.code in _PLACEMENT_REASONS and len(class_holds) < _MAX_ATTEMPTS_PER_POD_CLASS:
                    class_holds.append(result)
                if result.code is HoldReason.LIMIT and self._limits.find_total_limit_hold():
                    # Report as held by the limit only as many pods as the problem needs moved.
                    remaining_count = (remaining_count or problem.count_moves()) - 1
                    if not remaining_count:
                        break
        if problem.must_wait or waiting_candidate:
            return Decision.WAITING
        if problem.is_optional:
            failure_count = sum(hold.code is HoldReason.BAD_PLACEMENT for _, hold in holds)
            self._steering_failure_counts[problem.destinations_key] += failure_count
            holds = [(pod, hold) for pod, hold in holds if hold.code is HoldReason.LIMIT]
        self._blocked_problems[strategy.index][problem.key] = [*holds, *problem.held]
        return Decision.HELD

    def list_held_pods(self) -> list[HeldReport]:
        """Returns one report for each held pod whose move would reduce a remaining problem."""
        reports: dict[str, HeldReport] = {}
        for strategy in self._strategies:
            for pod, hold in (entry for holds in self._blocked_problems[strategy.index].values() for entry in holds):
                # A placeholder pod does not exist in the cluster, so it is not reported.
                if pod.uid in self._cluster.snapshot.pods and pod.uid not in self._record.departing_uids:
                    workload = self._cluster.workloads.get_workload(pod).display_name
                    report = HeldReport(
                        pod.namespace,
                        pod.name,
                        workload,
                        pod.node,
                        strategy.name,
                        hold.code.value,
                        hold.detail,
                        hold.settings,
                    )
                    reports.setdefault(pod.uid, report)
        return list(reports.values())
