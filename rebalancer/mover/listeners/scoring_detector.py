"""Detects whether the scheduler spreads pods (LeastAllocated) or packs them (MostAllocated).

The API does not expose this, so each actual placement is compared with the predictions of both strategies. A
placement that a surge retries is not compared: in a sample of only full nodes, both strategies select a full node.
"""

from collections.abc import Collection

from rebalancer.mover.live_planner import LivePlanner
from rebalancer.moves.events import Event, OtherPodScheduled, ReplacementDue, ReplacementRetried, ScoringObserved
from rebalancer.moves.move import Move

# The evidence is clamped to this range, so that two placements are enough to detect a reconfigured scheduler.
_MIN_PACKING_EVIDENCE, _MAX_PACKING_EVIDENCE = -1, 2


class ScoringStrategyDetector:
    """Predicts each placement under the scoring strategy that is not assumed, and records which was correct."""

    def __init__(self) -> None:
        self._alternative_predictions: dict[str, set[str]] = {}
        """By the old pod's UID, the nodes on which the other scoring strategy could schedule its replacement."""
        self.mispredicted_uids: set[str] = set()
        """The UIDs of the old pods whose replacements' nodes only the other strategy predicted."""
        self._has_retried = False

    def record_prediction(self, planner: LivePlanner, move: Move, tainted_nodes: Collection[str]) -> None:
        """Records the nodes that the other strategy predicts for the replacement of `move`.

        Call it immediately before the detach or the eviction.
        """
        self.mispredicted_uids.discard(move.pod.uid)
        self._has_retried = False
        # A prediction is valid only until another replacement is scheduled, and deferred ones can come in any order.
        self._alternative_predictions.clear()
        is_next = not move.is_deferred or planner.record.deferred.keys() <= {move.pod.uid}
        if move.placement_plan and is_next:
            nodes = planner.predict_alternative_nodes(move, move.placement_plan, tainted_nodes)
            if nodes is not None:
                self._alternative_predictions[move.pod.uid] = nodes

    def handle_event(self, event: Event) -> None:
        """Discards the prediction if `event` invalidates it, as when another pod may be scheduled first."""
        is_overtaken = isinstance(event, ReplacementDue) and event.move.pod.uid not in self._alternative_predictions
        if is_overtaken or isinstance(event, OtherPodScheduled):
            self._alternative_predictions.clear()
        elif isinstance(event, ReplacementRetried):
            self._has_retried = True

    def evaluate_placement(self, planner: LivePlanner, move: Move, node: str) -> ScoringObserved | None:
        """Returns the evidence after a placement on `node`, or None unless exactly one strategy predicted `node`."""
        alternative_nodes = self._alternative_predictions.pop(move.pod.uid, None)
        if (
            alternative_nodes is None
            or not move.placement_plan
            # Discarded pods have changed the scores, so only a move that has used up its retries is evidence.
            or (self._has_retried and move.placement_plan.permits_node(node))
            or move.placement_plan.predicts_node(node) == (node in alternative_nodes)
        ):
            return None
        if node in alternative_nodes:
            self.mispredicted_uids.add(move.pod.uid)
        indicates_packing = planner.assumes_packing != (node in alternative_nodes)
        evidence = planner.packing_evidence + (1 if indicates_packing else -1)
        return ScoringObserved(max(_MIN_PACKING_EVIDENCE, min(evidence, _MAX_PACKING_EVIDENCE)))
