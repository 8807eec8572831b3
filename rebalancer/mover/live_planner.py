"""The mover's only interface to the planner."""

from collections.abc import Collection, Set

from rebalancer.cluster.pod import Pod
from rebalancer.cluster.workloads import WorkloadIndex
from rebalancer.moves.events import Event
from rebalancer.moves.move import Move, PlacementPlan
from rebalancer.moves.record import PassRecord
from rebalancer.planner.planner import Planner
from rebalancer.planner.validation import MoveValidator
from rebalancer.policy.schema import Moves
from rebalancer.strategies.drain import Drain


class LivePlanner:
    """Wraps the `Planner` of a live pass, and replaces it when the cluster's objects change.

    Callers must not store `current`, `validator` or `workloads`, since `rebuild_planner` replaces them.
    """

    def __init__(self, planner: Planner) -> None:
        self.settings: Moves = planner.cluster.policy.moves
        self.record: PassRecord = planner.record
        self._set_planner(planner)

    def _set_planner(self, planner: Planner) -> None:
        self.current, self.validator = planner, MoveValidator(planner.evaluator, planner.constraints.drain)

    def rebuild_planner(self) -> None:
        """Replaces the planner with one that is built from the current snapshot and keeps the state of the pass."""
        previous = self.current
        cluster = previous.cluster
        self._set_planner(Planner(cluster.snapshot, cluster.policy, previous.constraints, self.record))

    def is_outdated(self, changed_node_labels: Set[str]) -> bool:
        """Returns whether the planner has used one of `changed_node_labels`, or assumes the wrong scoring strategy."""
        cluster = self.current.cluster
        if not changed_node_labels.isdisjoint(cluster.nodes.used_label_keys):
            return True
        return not cluster.is_scoring_known and self.assumes_packing != (self.packing_evidence > 0)

    def find_next_move(self) -> Move | None:
        return self.current.find_next_move()

    def replan_deferred_moves(self) -> list[Move]:
        """Returns the deferred moves with new placement plans, or an empty list if no steering is valid for all."""
        return self.current.deferred.replan_moves()

    def reevaluate_cluster(self) -> bool:
        return self.current.reevaluate_cluster()

    def handle_event(self, event: Event) -> None:
        self.current.handle_event(event)

    def has_held_pods(self) -> bool:
        return bool(self.current.list_held_pods())

    def is_drain_complete(self) -> bool:
        """Returns False if the pass is a drain and still waits for a pod to leave a drained node."""
        strategies = self.current.active_strategies
        return not any(strategy.list_awaited_pods() for strategy in strategies if isinstance(strategy, Drain))

    def is_on_ready_node(self, pod: Pod) -> bool:
        cluster = self.current.cluster
        node_index = cluster.get_node_index(pod)
        return node_index is not None and bool(cluster.ready[node_index])

    @property
    def workloads(self) -> WorkloadIndex:
        return self.current.cluster.workloads

    @property
    def assumes_packing(self) -> bool:
        """Whether placements are predicted with the MostAllocated scoring strategy."""
        return self.current.cluster.is_most_allocated

    @property
    def packing_evidence(self) -> int:
        return self.current.cluster.packing_evidence

    def predict_alternative_nodes(
        self, move: Move, placement_plan: PlacementPlan, tainted_nodes: Collection[str]
    ) -> set[str] | None:
        """Returns the nodes on which the scoring strategy that is not assumed could schedule the replacement of `move`.

        Returns None if the scoring strategy is configured.
        """
        cluster = self.current.cluster
        if cluster.is_scoring_known:
            return None
        nodes, method_planner = cluster.nodes, self.current.evaluator.methods[move.method]
        with method_planner.simulate_cycle(move.pod, placement_plan.pod_class, cluster.other_scheduler) as cycle:
            node_scores = cycle.simulation.score_nodes(nodes.mask_names(tainted_nodes) if tainted_nodes else None)
        return {nodes.names[node_index] for node_index in node_scores.find_possible_winners().tolist()}
