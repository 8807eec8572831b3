"""The order in which the planner processes the strategies' problems."""

from collections.abc import Callable, Generator, Iterator
from heapq import merge
from typing import Any

from rebalancer.moves.move import Move
from rebalancer.moves.record import PassRecord
from rebalancer.planner.usage_gate import UsageGate
from rebalancer.strategies.framework.base import Strategy
from rebalancer.strategies.framework.problems import Decision, PlannerHandle, Problem, ProblemGroup, Problems

HandleFactory = Callable[[Strategy[Any], frozenset[int]], PlannerHandle]
Solver = Callable[[Strategy[Any], Problem], Generator[Move, None, Decision]]
"""Yields the move for a problem, if there is one, and returns the decision."""


def _get_next_problem(problems: Problems, decision: Decision | None) -> Problem | None:
    """Sends `decision` on the previous problem, if any, to `problems`. Returns None if it is exhausted."""
    try:
        return next(problems) if decision is None else problems.send(decision)
    except StopIteration:
        return None


def solve_by_strategy(strategies: list[Strategy[Any]], create_handle: HandleFactory, solve: Solver) -> Iterator[Move]:
    """Yields the moves of `strategies`, one strategy after another. It is used if no eviction limit will be reached.

    Strategies that must move a specific pod come first, so that one move can resolve problems of several strategies.
    """
    pending_source_nodes: frozenset[int] = frozenset()
    for strategy in strategies:
        waiting_nodes = set[int]()
        problems, decision = strategy.find_problems(create_handle(strategy, pending_source_nodes)), None
        while problem := _get_next_problem(problems, decision):
            decision = yield from solve(strategy, problem)
            if decision is Decision.WAITING:
                waiting_nodes.update(problem.nodes)
        pending_source_nodes |= waiting_nodes


def solve_by_severity(
    strategies: list[Strategy[Any]], create_handle: HandleFactory, solve: Solver, record: PassRecord
) -> Iterator[Move]:
    """Yields the moves of `strategies` by descending severity. It is used if an eviction limit may be reached.

    While a problem waits for moves in progress or for usage samples, the evictions that it needs are reserved for it.
    """

    def iter_groups(strategy: Strategy[Any]) -> Iterator[tuple[ProblemGroup, Strategy[Any], PlannerHandle]]:
        handle = create_handle(strategy, frozenset())
        return ((group, strategy, handle) for group in strategy.rank_problems(handle))

    reserved_count, usage_gate = 0, record.get_state(UsageGate)
    for group, strategy, handle in merge(*map(iter_groups, strategies), key=lambda entry: -entry[0].severity):
        previously_reserved_count, decision = reserved_count, None
        while problem := _get_next_problem(group.problems, decision):
            if 0 < handle.get_remaining_evictions() <= previously_reserved_count and (
                usage_gate.is_waiting or any(record.iter_active_moves())
            ):
                return
            decision = yield from solve(strategy, problem)
            if decision is Decision.WAITING:
                reserved_count += problem.count_moves()
