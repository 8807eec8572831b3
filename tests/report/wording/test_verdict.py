import pytest

from rebalancer.report.schema.result import Gauge
from rebalancer.report.wording.verdict import format_verdict
from tests.support.results import (
    build_completed_move,
    build_held_report,
    build_move_report,
    build_node_report,
    build_result,
    build_unplaced_report,
)

RESOLVED_NODE, STILL_OVERLOADED_NODE, UNDER_TARGET_NODE = (
    build_node_report("n1"),
    build_node_report("n2", after=70),
    build_node_report("n3", 30, 40),
)
REMOVED_NODE, ADDED_NODE = (
    build_node_report("n1", 80, 0, state="removed"),
    build_node_report("n1-new", 0, 30, state="added"),
)
TWO_PLANNED_MOVES, TWO_COMPLETED_MOVES = (
    [build_move_report("a"), build_move_report("b")],
    [build_completed_move("a"), build_completed_move("b")],
)
NODE_REMOVAL_MOVE = build_move_report("a", strategy="NodeRemoved")
FAILED_MOVE = build_move_report("c", outcome="failed", evicted=True)
SKIPPED_MOVE = build_move_report(
    method="surge", outcome="skipped", detail="the reviewed move no longer holds: it is no longer needed"
)

DRY_RUN_CASES = {
    "7 moves bring 3 hot nodes under 60%; 2 pods are held by PodDisruptionBudgets": {
        "nodes": [build_node_report("a"), build_node_report("b"), build_node_report("c"), UNDER_TARGET_NODE],
        "moves": [build_move_report(str(index)) for index in range(7)],
        "held": [build_held_report("a"), build_held_report("b")],
    },
    "1 move brings 1 hot node under 60%; 1 pod is held by ResourceQuotas": {
        "nodes": [RESOLVED_NODE],
        "moves": [build_move_report()],
        "held": [build_held_report(reason="quota")],
    },
    "2 moves bring 1 of 2 hot nodes under 60%; the eviction limit leaves the rest for the next pass": {
        "nodes": [RESOLVED_NODE, STILL_OVERLOADED_NODE],
        "moves": TWO_PLANNED_MOVES,
        "ending": "limit",
    },
    "2 moves bring 2 hot nodes under their targets": {
        "nodes": [RESOLVED_NODE, build_node_report("b", target=70)],
        "moves": TWO_PLANNED_MOVES,
    },
    "1 move is planned; 1 node stays hot": {"nodes": [STILL_OVERLOADED_NODE], "moves": [build_move_report()]},
    "1 move is planned; 1 node becomes hot": {
        "nodes": [build_node_report("a", 50, 65)],
        "moves": [build_move_report()],
    },
    "1 move spreads the replicas of 1 workload": {"moves": [build_move_report(strategy="RemoveDuplicates")]},
    "1 move and 1 clean-up are planned": {"moves": [build_move_report("a"), build_move_report("b", to=None)]},
    "Nothing needs to move": {"nodes": [UNDER_TARGET_NODE]},
    "No moves are planned; the usage of 1 node is unknown": {
        "nodes": [build_node_report("a", 30, 30, gauges=[Gauge("memory", "measured", None, None, 20, 60)])]
    },
    "No moves are planned; 1 node stays hot; 3 pods are held, 2 of them for lack of capacity": {
        "nodes": [STILL_OVERLOADED_NODE],
        "held": [build_held_report("a"), build_held_report("b", "no-room"), build_held_report("c", "no-room")],
    },
    "No moves are planned; 1 node stays hot; 1 pod is held by eviction limits": {
        "nodes": [STILL_OVERLOADED_NODE],
        "held": [build_held_report(reason="limit")],
        "ending": "limit",
    },
    "No moves are planned; a Prometheus query returned no data": {"unjudged": ["prometheus"]},
    "No moves are planned; 2 pods stay Pending": {"pending": 2},
    "No moves are planned; 3 pods stay Pending (a/x, a/y and 1 more)": {
        "pending": 3,
        "pending_pods": ["a/x", "a/y", "a/z"],
    },
    "1 move brings 1 hot node down to 60%": {"nodes": [build_node_report(after=60)], "moves": [build_move_report()]},
    "The pass was suspended: no moves are planned": {"ending": "stood-down"},
}
LIVE_PASS_CASES = {
    "2 moves brought 1 hot node under 60%": {"nodes": [RESOLVED_NODE], "moves": TWO_COMPLETED_MOVES},
    "2 moves succeeded; 1 move failed; 1 move bounced": {
        "moves": [*TWO_COMPLETED_MOVES, FAILED_MOVE, build_completed_move(outcome="bounced")]
    },
    "The pass failed: no move succeeded; 1 node stays hot; 1 move failed": {
        "nodes": [STILL_OVERLOADED_NODE],
        "moves": [FAILED_MOVE],
        "ending": "failed",
    },
    "Timed out: 2 moves succeeded; 1 move is unverified": {
        "moves": [*TWO_COMPLETED_MOVES, build_move_report(outcome="unverified")],
        "ending": "timeout",
    },
    "2 moves succeeded; 1 of 2 predictions missed": {
        "moves": [build_completed_move("a"), build_completed_move("b", as_predicted=False)]
    },
    "No move succeeded; 1 move was skipped; 2 surges were undone with no old pod evicted (1 bounced, 1 skipped)": {
        "moves": [
            *(build_move_report(method="surge", outcome=outcome, undone=True) for outcome in ("bounced", "skipped")),
            SKIPPED_MOVE,
        ]
    },
    "No move succeeded; 1 move failed; 1 pod is still detached": {
        "moves": [build_move_report(method="surge", outcome="failed", undone=True)],
        "detached": ["shop/web-1"],
    },
    "2 moves succeeded; 1 hot node dropped under target for other reasons; 1 node became hot for other reasons": {
        "nodes": [
            build_node_report("n1", gauges=[Gauge("cpu", "requested", 80, 55, None, 60, other_changes=-20)]),
            build_node_report("n2", 50, 70, gauges=[Gauge("cpu", "requested", 50, 70, None, 60, other_changes=15)]),
        ],
        "moves": TWO_COMPLETED_MOVES,
    },
    "2 moves succeeded; 1 hot node is gone": {
        "nodes": [build_node_report(gauges=[Gauge("cpu", "requested", 80, None, None, 60)])],
        "moves": TWO_COMPLETED_MOVES,
    },
    "No move succeeded; 1 eviction was refused": {"moves": [build_move_report(outcome="refused")]},
    "The pass was interrupted: nothing moved": {"ending": "interrupted", "moves": TWO_PLANNED_MOVES},
}
DRAIN_CASES = {
    "2 moves drain n1": {"moves": TWO_PLANNED_MOVES},
    "1 move drains 3 nodes": {"moves": [build_move_report()], "subjects": ["a", "b", "c"]},
    "No pods are left to move off n1": {},
    "2 moves drained n1; 1 eviction was refused": {
        "dry_run": False,
        "moves": [build_move_report("a", outcome="refused"), *TWO_COMPLETED_MOVES],
    },
    "The drain of n1 is blocked; 2 pods can move; 1 pod is held by PodDisruptionBudgets": {
        "moves": TWO_PLANNED_MOVES,
        "held": [build_held_report()],
        "ending": "blocked",
    },
    "The drain of n1 is blocked; no pod was evicted; 1 pod is held by PodDisruptionBudgets": {
        "dry_run": False,
        "moves": TWO_PLANNED_MOVES,
        "held": [build_held_report()],
        "ending": "blocked",
    },
    "2 moves drained n1; 1 move failed": {
        "dry_run": False,
        "moves": [*TWO_COMPLETED_MOVES, FAILED_MOVE],
    },
    "The pass failed: the drain of n1 is incomplete; 1 move failed": {
        "dry_run": False,
        "moves": [FAILED_MOVE],
        "ending": "failed",
    },
}
WHAT_IF_CASES = {
    "Without n1, all pods fit; 1 pod is rescheduled; 1 removed node is hot today": {
        "nodes": [REMOVED_NODE],
        "moves": [NODE_REMOVAL_MOVE],
    },
    "Without n1, 2 pods are left Pending; 1 removed node is hot today": {
        "nodes": [REMOVED_NODE],
        "unplaced": [build_unplaced_report("a"), build_unplaced_report("b")],
    },
    "Without n1, some pods may be left Pending; 1 removed node is hot today; 1 pod is held by ResourceClaims": {
        "nodes": [REMOVED_NODE],
        "held": [build_held_report(reason="device-claim")],
    },
    "With 1 new node, 2 moves bring 1 hot node under 60%": {
        "nodes": [RESOLVED_NODE, ADDED_NODE],
        "moves": TWO_PLANNED_MOVES,
    },
    "With 1 new node, nothing needs to move": {"nodes": [UNDER_TARGET_NODE, ADDED_NODE]},
    "Without n1 and with 1 new node, all pods fit; 1 pod is rescheduled;"
    " 1 removed node is hot today; 1 node becomes hot": {
        "nodes": [REMOVED_NODE, ADDED_NODE, build_node_report("b", 50, 90)],
        "moves": [NODE_REMOVAL_MOVE],
    },
}
REHEARSAL_CASES = {
    "In rehearsal, 1 of 2 pods scheduled as predicted; 2 moves brought 1 hot node under 60%": {
        "nodes": [RESOLVED_NODE],
        "moves": [build_completed_move("a"), build_completed_move("b", landed="n3", as_predicted=False)],
    },
    "In rehearsal, 2 of 2 pods scheduled as predicted, 1 of them on a possible node other than the likeliest;"
    " 2 moves succeeded": {"moves": [build_completed_move("a"), build_completed_move("b", landed="n3")]},
    "In rehearsal, nothing needs to move": {},
}


@pytest.mark.parametrize(
    ("sentence", "fields"),
    [
        pytest.param(sentence, common | fields, id=sentence)
        for common, cases in [
            ({}, DRY_RUN_CASES),
            ({"dry_run": False}, LIVE_PASS_CASES),
            ({"job": "drain", "subjects": ["n1"]}, DRAIN_CASES),
            ({"job": "what-if"}, WHAT_IF_CASES),
            ({"job": "rehearsal"}, REHEARSAL_CASES),
        ]
        for sentence, fields in cases.items()
    ],
)
def test_verdict_summarizes_the_result(sentence, fields):
    assert format_verdict(build_result(**fields)) == sentence
