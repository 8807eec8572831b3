"""Evaluates a sequence of moves on the placement, and rolls them back."""

from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing
from typing import Any

from rebalancer.cluster.pod import Pod
from rebalancer.holds import Hold
from rebalancer.moves.move import Move
from rebalancer.planner.evaluator import CandidateEvaluator
from rebalancer.strategies.framework.base import Strategy
from rebalancer.strategies.framework.problems import Candidate


class MoveSimulator:
    """Answers the strategies' queries about moves that need not start now."""

    def __init__(self, evaluator: CandidateEvaluator) -> None:
        self._evaluator, self._cluster, self._record = evaluator, evaluator.cluster, evaluator.cluster.record

    def find_hold(self, strategy: Strategy[Any], pod: Pod) -> Hold | None:
        """Returns the hold that prevents moving `pod` for `strategy`, now or later in the pass, or None."""
        result = self._evaluator.evaluate_candidate(strategy, Candidate(pod, ""), is_immediate=False)
        return result if isinstance(result, Hold) else None

    def find_first_hold(
        self, strategy: Strategy[Any], candidates: Sequence[Candidate], wait_for_termination: bool = False
    ) -> list[tuple[Pod, Hold]]:
        """Returns the first pod of `candidates` that could not move after the preceding ones, with its hold.

        All changes are rolled back.
        """
        with closing(self.simulate_moves(strategy, candidates, wait_for_termination)) as results:
            for candidate, result in zip(candidates, results, strict=True):
                if isinstance(result, Hold):
                    return [(candidate.pod, result)]
        return []

    def simulate_moves(
        self, strategy: Strategy[Any], candidates: Sequence[Candidate], wait_for_termination: bool = False
    ) -> Generator[Move | Hold, None, None]:
        """Yields a `Move` or `Hold` for each of `candidates`, with the preceding moves applied to the placement.

        Closing the generator rolls them back. If `wait_for_termination` is true, moved pods are removed instead of
        being marked as terminating.
        """
        placement = self._cluster.placement
        with ExitStack() as undo_stack:
            for uid in sorted(self._record.departing_uids & placement.pods.keys()) if wait_for_termination else ():
                undo_stack.enter_context(placement.assume_pod(uid, None))
            for candidate in candidates:
                result = self._evaluator.evaluate_candidate(strategy, candidate, is_immediate=False)
                assert result is not None, "evaluate_candidate returns None only if is_immediate is true"
                yield result
                if isinstance(result, Move) and result.placement_plan:
                    placeholder_pod = result.build_placeholder_pod(result.destination)
                    method_planner = self._evaluator.methods[result.method]
                    undo_stack.enter_context(self._record.assume_move(result))
                    undo_stack.enter_context(
                        method_planner.assume_eviction(
                            candidate.pod,
                            is_terminated=wait_for_termination or result.placement_plan.waits_for_termination,
                        )
                    )
                    undo_stack.enter_context(placement.assume_pod(placeholder_pod.uid, placeholder_pod))
