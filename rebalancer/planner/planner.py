"""Finds moves, one at a time. A dry run and a live pass use the same code.

Each move is selected in the state that results from the previous one. A dry run assumes that state; a live pass
observes it.
"""

import dataclasses
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from rebalancer.cluster.pod import Pod, PodClass
from rebalancer.cluster.snapshot import Snapshot
from rebalancer.holds import Hold
from rebalancer.moves import events
from rebalancer.moves.events import Event, MoveResult
from rebalancer.moves.move import Move
from rebalancer.moves.record import PassRecord
from rebalancer.planner.evaluator import CandidateEvaluator
from rebalancer.planner.limits import EvictionLimits
from rebalancer.planner.pass_constraints import PassConstraints
from rebalancer.planner.placement.deferred import DeferredReplacements
from rebalancer.planner.simulation import MoveSimulator
from rebalancer.planner.solver import ProblemSolver
from rebalancer.policy.schema import Policy
from rebalancer.report.schema.result import HeldReport
from rebalancer.scheduler.placement import Placement
from rebalancer.strategies.drain import Drain, build_drain_rules
from rebalancer.strategies.framework.base import Strategy
from rebalancer.strategies.framework.cluster_state import ClusterState
from rebalancer.strategies.move_pod import MovePod
from rebalancer.strategies.registry import create_strategies

# Up to this many nodes, the node scores of a whole wave take only a few MiB.
_MAX_NODES_WITH_FULL_SCORES = 1000


@dataclass(slots=True)
class _PlannerState:
    reevaluated_generation: int = 0
    """The record's `generation` at the last call of `reevaluate_cluster`."""


class Planner:
    """Produces moves and consumes events. It never modifies the snapshot."""

    def __init__(
        self,
        snapshot: Snapshot,
        policy: Policy,
        constraints: PassConstraints,
        record: PassRecord | None = None,
        *,
        placement: Placement | None = None,
    ) -> None:
        """Initializes the planner.

        A new planner continues the pass of `record`, which stores all state that a snapshot does not determine.
        """
        self.constraints, self.record = constraints, record or PassRecord()
        self.cluster = cluster = ClusterState(snapshot, policy, self.record, placement)
        self._sync_pods(self.record.departing_uids)
        self.strategies = self.active_strategies = create_strategies(cluster)
        """All strategies constrain destinations, but only `Drain` or `MovePod`, if present, reports problems."""
        if constraints.drain:
            self.active_strategies = [Drain(constraints.drain, constraints.drain_options, cluster, self.strategies)]
        elif request := constraints.move_request:
            self.active_strategies = [MovePod(request, build_drain_rules(policy), cluster, self.strategies)]
        if constraints.is_on_demand:
            self.strategies = self.strategies + self.active_strategies
        self._limits = EvictionLimits(cluster, constraints)
        self.evaluator = CandidateEvaluator(cluster, self.strategies, constraints, self._limits)
        self.deferred = DeferredReplacements(self.evaluator, constraints.may_taint)
        self._solver = ProblemSolver(self.active_strategies, self.evaluator, self._limits)
        self._state = self.record.get_state(_PlannerState)
        self._move_iterator: Iterator[Move] | None = None
        self._iterator_generation: int | None = None

    def find_next_move(self) -> Move | None:
        """Returns the next move, or None if none can start now.

        Call it again only after the previous move has ended, or its replacement is scheduled or deferred.
        """
        if not self.record.deferred:
            return self._advance_iterator()
        with self.deferred.reserve_capacity():
            move = self._advance_iterator()
        admitted = move and self.deferred.admit_move(move)
        if not admitted:
            self._move_iterator = None  # No later move may start before this one, since it could use its free capacity.
        return admitted

    def _advance_iterator(self) -> Move | None:
        if self._limits.is_at_max_concurrency():
            self._move_iterator = None
            return None
        if self._move_iterator and (move := next(self._move_iterator, None)):
            return move
        self._move_iterator = None
        if self._iterator_generation == self.record.generation:
            return None
        self._iterator_generation = self.record.generation
        self.schedule_pending_pods()
        self._move_iterator = self._solver.find_moves()
        return next(self._move_iterator, None)

    def reevaluate_cluster(self) -> bool:
        """Discards cached decisions when no moves remain, as a new pass would.

        Returns False, and does nothing, if the record's `generation` is unchanged since the previous call, unless
        the evictions of --allow-pending remain.
        """
        is_unchanged = self._state.reevaluated_generation == self.record.generation
        if is_unchanged and not self.evaluator.pending_evictions.enable_evictions():
            return False
        self._state.reevaluated_generation = self.record.generation
        self.retry_held_pods()
        return True

    def retry_held_pods(self) -> None:
        """Discards the cached holds, so that `find_next_move` evaluates those pods again."""
        self._move_iterator = self._iterator_generation = None
        self._solver.reevaluate_cluster()

    def handle_event(self, event: Event) -> None:
        self.record.apply_event(event)
        self.evaluator.protections.clear_cache()
        match event:
            case events.PodsChanged(uids):
                self._sync_pods(uids)
                if any(uid not in self.cluster.snapshot.pods for uid in uids):
                    self.schedule_pending_pods()
            case events.PodDetached(move) | events.PodEvicted(move) | events.MoveEnded(move):
                self._sync_pods([move.pod.uid])

    def plan_moves(self) -> Iterator[Move]:
        """Yields all moves of the pass, assuming equal durations and each replacement's likeliest node."""
        while True:
            wave = []
            while move := self.find_next_move():
                move = _drop_score_details(move)
                self._assume_move(move)
                wave.append(move)
                yield move
            for move in wave:
                self.cluster.placement.discard_pod(move.pod.uid)
                self.record.apply_event(events.PodEvicted(move))
                self.record.apply_event(events.MoveEnded(move, MoveResult.SUCCEEDED))
            if not wave and not self.reevaluate_cluster():
                return

    def find_hold(self, strategy: Strategy[Any], pod: Pod) -> Hold | None:
        """Returns the hold that prevents moving `pod` for `strategy`, now or later in the pass, or None."""
        return MoveSimulator(self.evaluator).find_hold(strategy, pod)

    def _assume_move(self, move: Move) -> None:
        placement, placement_plan = self.cluster.placement, move.placement_plan
        self.record.apply_event(
            events.PodDetached(move) if move.method.starts_replacement_first else events.PodEvicted(move)
        )
        if placement_plan is None or placement_plan.waits_for_termination:
            placement.discard_pod(move.pod.uid)
        else:
            placement.put_pod(replace(move.pod, deleted_at=self.cluster.snapshot.now))
        if placement_plan:
            placeholder_pod = move.build_placeholder_pod(move.destination)
            self.record.apply_event(events.PodArrived(placeholder_pod.uid))
            placement.put_pod(placeholder_pod)
            if placement_plan.waits_for_termination:
                self.schedule_pending_pods()

    def _sync_pods(self, uids: Iterable[str]) -> None:
        """Updates the placement from the snapshot for the pods with `uids`.

        A pod that is being moved is marked as terminating.
        """
        snapshot, placement = self.cluster.snapshot, self.cluster.placement
        for uid in uids:
            pod = snapshot.pods.get(uid)
            if pod is None:
                placement.discard_pod(uid)
            elif uid in self.record.departing_uids and not pod.is_terminating:
                placement.put_pod(replace(pod, deleted_at=snapshot.now))
            else:
                placement.put_pod(pod)

    def schedule_pending_pods(self) -> list[Pod]:
        """Places the Pending pods that fit, as the scheduler is about to. Returns those pods, each with its node."""
        cluster, scheduled_pods = self.cluster, []
        unschedulable_classes: set[PodClass] = set()
        for pod in cluster.get_scheduling_queue():
            if pod.pod_class in unschedulable_classes:
                continue
            best_nodes = cluster.scheduler.simulate_scheduling(pod.pod_class, pod.uid).score_nodes().get_best_nodes()
            if not len(best_nodes):
                unschedulable_classes.add(pod.pod_class)
                continue
            scheduled_pods.append(replace(pod, node=cluster.nodes.names[best_nodes[0]]))
            cluster.placement.put_pod(scheduled_pods[-1])
            self.record.apply_event(events.PodArrived(pod.uid))
            self.evaluator.protections.clear_cache()
        return scheduled_pods

    def list_held_pods(self) -> list[HeldReport]:
        """Returns one report for each held pod whose move would reduce a remaining problem."""
        return self._solver.list_held_pods()


def _drop_score_details(move: Move) -> Move:
    """Returns `move` with only its total scores if the cluster is large.

    A dry run checks no real placement against the samples.
    """
    if not move.placement_plan or move.placement_plan.nodes.size <= _MAX_NODES_WITH_FULL_SCORES:
        return move
    return move._replace(
        placement_plan=dataclasses.replace(
            move.placement_plan, node_scores=move.placement_plan.node_scores.copy_totals()
        )
    )
