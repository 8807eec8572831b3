"""A replica of `web` is scheduled on the empty n2 under LeastAllocated, or on the fuller n3 under MostAllocated."""

import pytest

from rebalancer.cluster.history import History
from rebalancer.mover.listeners.scoring_detector import ScoringStrategyDetector
from rebalancer.mover.live_planner import LivePlanner
from rebalancer.moves.events import OtherPodScheduled, ReplacementRetried
from rebalancer.strategies.framework.cluster_state import PACKING_SCHEDULER
from tests.support.mover.move_fixtures import build_planner
from tests.support.objects import App
from tests.support.planner.clusters import Cluster, build_nodes, build_unmovable_pod


def simulate_placement(node, evidence=0, pod_spec=None, **settings):
    """Returns whether packing was assumed, the evidence after a placement on `node`, and if it was mispredicted."""
    apps = [App("web", ["n1", "n1"], 100, 100, pod_spec=pod_spec or {}), build_unmovable_pod("n3", 2000, 8000)]
    planner = build_planner(Cluster(build_nodes(3), apps, history=History(packing_evidence=evidence)), **settings)
    detector, move = ScoringStrategyDetector(), planner.find_next_move()
    detector.record_prediction(LivePlanner(planner), move, set(move.placement_plan.steered))
    event = detector.evaluate_placement(LivePlanner(planner), move, node)
    return (
        planner.cluster.is_most_allocated,
        event and event.packing_evidence,
        move.pod.uid in detector.mispredicted_uids,
    )


@pytest.mark.parametrize(
    ("evidence", "node", "expected"),
    [
        (0, "n2", (False, -1, False)),
        (0, "n3", (False, 1, True)),
        (0, "n1", (False, None, False)),
        (-1, "n2", (False, -1, False)),
        (-1, "n3", (False, 0, True)),
        (1, "n3", (True, 2, False)),
        (2, "n3", (True, 2, False)),
        (2, "n2", (True, 1, True)),
        (1, "n2", (True, 0, True)),
    ],
)
def test_placement_matching_one_scoring_strategy_updates_clamped_evidence(evidence, node, expected):
    assert simulate_placement(node, evidence) == expected


@pytest.mark.parametrize(("scoring", "evidence", "node"), [("LeastAllocated", 2, "n3"), ("MostAllocated", -1, "n2")])
def test_configured_scoring_overrides_evidence(scoring, evidence, node):
    assert simulate_placement(node, evidence, scheduler={"scoring": scoring}) == (
        scoring == "MostAllocated",
        None,
        False,
    )


def test_gke_utilization_scheduler_defaults_to_packing_unless_policy_overrides():
    spec = {"schedulerName": PACKING_SCHEDULER}
    assert simulate_placement("n2", -1, spec) == (True, None, False)
    assert simulate_placement("n3", 0, spec, scheduler={"scoring": "LeastAllocated"}) == (False, None, False)


def test_a_placement_is_no_evidence_if_another_pod_was_scheduled_meanwhile():
    apps = [App("web", ["n1", "n1"], 100, 100), build_unmovable_pod("n3", 2000, 8000)]
    planner = build_planner(Cluster(build_nodes(3), apps))
    detector, move = ScoringStrategyDetector(), planner.find_next_move()
    detector.record_prediction(LivePlanner(planner), move, set())
    detector.handle_event(OtherPodScheduled("rollout"))
    assert detector.evaluate_placement(LivePlanner(planner), move, "n3") is None


def test_an_acceptable_placement_after_a_retry_is_no_evidence():
    apps = [App("web", ["n1", "n1"], 100, 100), build_unmovable_pod("n3", 2000, 8000)]
    planner = build_planner(Cluster(build_nodes(3), apps))
    detector, move = ScoringStrategyDetector(), planner.find_next_move()
    detector.record_prediction(LivePlanner(planner), move, set())
    detector.handle_event(ReplacementRetried(move, move.pod))
    assert move.placement_plan.permits_node("n3")
    assert detector.evaluate_placement(LivePlanner(planner), move, "n3") is None
