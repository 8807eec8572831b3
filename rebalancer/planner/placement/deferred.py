"""Lets a live pass continue while replacements are deferred, that is, waiting for their old pods to terminate.

A StatefulSet replaces pods that way. The time of termination is unknown, so the steering taints must always be valid
for all the deferred replacements, and for the one replacement that is currently being scheduled.
"""

import dataclasses
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import reduce
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from rebalancer.holds import Hold
from rebalancer.moves.move import Move, PlacementPlan
from rebalancer.planner.evaluator import CandidateEvaluator
from rebalancer.planner.methods.base import SchedulingCycle
from rebalancer.planner.placement.steering import plan_steering
from rebalancer.scheduler.arrays import Mask
from rebalancer.scheduler.model import Scheduler, SchedulingSimulation
from rebalancer.scheduler.node_selection import NodeScores

# More taints change the scores, which may then require more taints. The search fails after this many iterations.
_MAX_ITERATIONS = 4


class _PredictionRange(NamedTuple):
    """The possible placements of one replacement, whether the others are scheduled before or after it."""

    acceptable: Mask
    """The nodes that are still acceptable after the other replacements are scheduled."""
    simulations: list[SchedulingSimulation]
    """Its scheduling cycle in the extreme cases."""
    can_retry: bool


class DeferredReplacements:
    """Reserves capacity for the deferred replacements, and predicts and steers them together with each new move."""

    def __init__(self, evaluator: CandidateEvaluator, may_taint: bool) -> None:
        self._evaluator, self._cluster, self._may_taint = evaluator, evaluator.cluster, may_taint
        self._record, self._placement, self._nodes = self._cluster.record, self._cluster.placement, self._cluster.nodes

    @contextmanager
    def reserve_capacity(self) -> Iterator[None]:
        """Places each deferred replacement on its predicted node until the block exits."""
        with ExitStack() as stack:
            for active_move in self._record.deferred.values():
                stack.enter_context(self._assume_replacement(active_move.move, active_move.destination))
            yield

    def replan_moves(self) -> list[Move]:
        """Returns the deferred moves with updated placement plans, or [] if no set of taints steers them all."""
        return self._plan_joint_steering(self._list_deferred_moves())

    def admit_move(self, move: Move) -> Move | None:
        """Returns `move` with steering that is also valid for the deferred moves, or None if it must wait for them."""
        if not move.placement_plan:
            return move
        ordered_moves = (
            [*self._list_deferred_moves(), move] if move.is_deferred else [move, *self._list_deferred_moves()]
        )
        with (
            self._record.assume_move(move),
            self._evaluator.methods[move.method].assume_eviction(move.pod, is_terminated=False),
        ):
            return next(
                (
                    planned_move
                    for planned_move in self._plan_joint_steering(ordered_moves)
                    if planned_move.pod is move.pod
                ),
                None,
            )

    def _list_deferred_moves(self) -> list[Move]:
        return [active_move.move for active_move in self._record.deferred.values()]

    def _plan_joint_steering(self, moves: list[Move]) -> list[Move]:
        """Returns `moves` with one set of taints that steers them all to acceptable nodes, or [] if none is found.

        `moves` must be in the likeliest order of scheduling.
        """
        tainted, is_packing = self._nodes.no_nodes, any(_get_placement_plan(move).is_packing for move in moves)
        max_count = self._cluster.policy.moves.get_steering_limit(is_packing)
        with ExitStack() as stack:
            for move in moves:
                stack.enter_context(self._assume_replacement(move, None))
            for _ in range(_MAX_ITERATIONS):
                predictions = [self._predict_range(move, moves, tainted) for move in moves]
                required_taints = [
                    self._find_required_taints(prediction, tainted, max_count) for prediction in predictions
                ]
                # A replacement with no acceptable node may get one when the others are steered away from it.
                desired = reduce(np.logical_or, (nodes for nodes in required_taints if nodes is not None), tainted)
                if desired.sum() > max_count:
                    break
                if (desired == tainted).all():
                    is_feasible = all(nodes is not None for nodes in required_taints)
                    return self._update_placement_plans(moves, predictions, tainted) if is_feasible else []
                tainted = desired
        return []

    def _predict_range(self, move: Move, moves: list[Move], tainted: Mask) -> _PredictionRange:
        cluster, destination_selector = self._cluster, self._evaluator.destination_selector
        accepted = destination_selector.get_accepted_nodes(move.pod, _get_placement_plan(move))
        # If the scheduler uses the other scoring strategy, at most one pod should be evicted to detect that.
        is_scoring_unknown = not (cluster.is_scoring_known or cluster.packing_evidence)
        is_one_of_several = move.is_deferred and sum(other_move.is_deferred for other_move in moves) > 1
        schedulers = [
            cluster.scheduler,
            *([cluster.other_scheduler] if is_scoring_unknown and is_one_of_several else []),
        ]
        with ExitStack() as stack:
            for other in moves:
                if other is not move and len(best_nodes := self._score_nodes(other, tainted).get_best_nodes()):
                    # Among the tied nodes, assume one that is also acceptable for this move.
                    stack.enter_context(
                        self._assume_replacement(other, self._nodes.names[best_nodes[accepted[best_nodes].argmax()]])
                    )
            with self._simulate_cycle(move, cluster.scheduler) as cycle:
                acceptable = destination_selector.narrow_accepted_nodes(
                    self._evaluator.strategies[move.strategy_index],
                    move.pod,
                    accepted,
                    cycle.simulation,
                    move.placement_plan.spread_constraint if move.placement_plan else None,
                )
            # In the extreme cases, old pods and replacements are only on its acceptable nodes, or only on the others.
            extremes = [(scheduler, nodes) for scheduler in schedulers for nodes in (accepted, ~accepted)]
            simulations = [self._simulate_extreme_case(move, moves, *extreme) for extreme in extremes]
            return _PredictionRange(acceptable, simulations, can_retry=_get_placement_plan(move).max_retries > 0)

    def _simulate_extreme_case(
        self, move: Move, moves: list[Move], scheduler: Scheduler, occupied_nodes: Mask
    ) -> SchedulingSimulation:
        """Simulates the replacement of `move`, with old pods and other replacements only on `occupied_nodes`."""
        pods, index = self._placement.pods, self._nodes.index
        transient_uids = [
            *self._record.departing_uids,
            *(other_move.build_placeholder_pod("").uid for other_move in moves),
        ]
        with ExitStack() as stack:
            for pod in [pods[uid] for uid in transient_uids if uid in pods and uid != move.pod.uid]:
                if pod.node in index and not occupied_nodes[index[pod.node]]:
                    stack.enter_context(self._placement.assume_pod(pod.uid, None))
            simulation = stack.enter_context(self._simulate_cycle(move, scheduler)).simulation
            simulation.precompute_scores()
        return simulation

    def _find_required_taints(self, prediction: _PredictionRange, tainted: Mask, max_count: int) -> Mask | None:
        """Returns the nodes to taint for `prediction`, given the `tainted` nodes, or None if steering fails."""
        required_nodes = self._nodes.no_nodes
        for simulation in prediction.simulations:
            steering = plan_steering(
                self._cluster,
                simulation,
                prediction.acceptable,
                self._may_taint,
                max_count,
                _to_optional_mask(tainted),
                prediction.can_retry,
            )
            if isinstance(steering, Hold) or not prediction.acceptable[simulation.candidates].any():
                return None
            required_nodes = required_nodes | self._nodes.mask_indexes(steering.nodes)
        return required_nodes

    def _update_placement_plans(
        self, moves: list[Move], predictions: list[_PredictionRange], tainted: Mask
    ) -> list[Move]:
        names, updated_moves = self._nodes.names, []
        with ExitStack() as stack:
            for move, prediction in zip(moves, predictions, strict=True):
                # The first two simulations use the assumed scoring strategy.
                possible = (
                    simulation.score_nodes(_to_optional_mask(tainted)).find_possible_winners().tolist()
                    for simulation in prediction.simulations[:2]
                )
                placement_plan = dataclasses.replace(
                    _get_placement_plan(move),
                    nodes=self._nodes,
                    node_scores=self._score_nodes(move, tainted),
                    acceptable=self._evaluator.destination_selector.get_accepted_nodes(
                        move.pod, _get_placement_plan(move)
                    ),
                    steered=[names[node] for node in tainted.nonzero()[0].tolist()],
                    alternative_nodes=frozenset(names[node] for nodes in possible for node in nodes),
                )
                updated_moves.append(move._replace(placement_plan=placement_plan))
                stack.enter_context(self._assume_replacement(move, updated_moves[-1].destination))
        return updated_moves

    def _score_nodes(self, move: Move, tainted: Mask) -> NodeScores:
        with self._simulate_cycle(move, self._cluster.scheduler) as cycle:
            return cycle.simulation.score_nodes(_to_optional_mask(tainted))

    def _simulate_cycle(self, move: Move, scheduler: Scheduler) -> AbstractContextManager[SchedulingCycle]:
        return self._evaluator.methods[move.method].simulate_cycle(
            move.pod, _get_placement_plan(move).pod_class, scheduler
        )

    @contextmanager
    def _assume_replacement(self, move: Move, node: str | None) -> Iterator[None]:
        """Places the unready replacement of `move` on `node` (or nowhere, if None) until the block exits."""
        placeholder_pod = replace(move.build_placeholder_pod(node or ""), ready_since=None)
        with (
            self._placement.assume_pod(placeholder_pod.uid, placeholder_pod if node else None),
            self._record.assume_destination(move, node or move.pod.node),
        ):
            yield


def _to_optional_mask(tainted: Mask) -> Mask | None:
    return tainted if tainted.any() else None


def _get_placement_plan(move: Move) -> PlacementPlan:
    assert move.placement_plan, "a move with a replacement must have a placement_plan"
    return move.placement_plan
