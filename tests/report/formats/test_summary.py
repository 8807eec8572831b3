"""The default report: one screen that ends with the verdict and the next step."""

import re

import pytest
from msgspec.structs import replace

from rebalancer.report.render import render_report
from rebalancer.report.schema.result import PolicyChange, Remedy
from rebalancer.report.wording.next_step import describe_next_step
from rebalancer.report.wording.verdict import format_headline
from tests.support.results import (
    build_cluster_result,
    build_completed_move,
    build_held_report,
    build_move_report,
    build_node_report,
    build_result,
    build_unplaced_report,
)

LONG_NAME_TEMPLATE = "ip-10-120-33-{}.eu-central-1.compute.internal"
REMEDY = Remedy(
    True, ["n1"], 1, [PolicyChange("Set pods.minAge to 0s", "a warm-up is lost", [])], "Save it", "pods: {}"
)


@pytest.mark.parametrize(("width", "height"), [(80, 24), (120, 40)])
@pytest.mark.parametrize("name_template", ["node-{}", LONG_NAME_TEMPLATE])
@pytest.mark.parametrize(("node_count", "is_live"), [(12, False), (300, True)])
def test_summary_fits_the_screen_and_ends_with_the_verdict(width, height, name_template, node_count, is_live):
    result = build_cluster_result(node_count, node_count, node_count, is_live, name_template)
    text = render_report(result, "table", width=width, height=height)
    assert len(text.splitlines()) < height
    assert max(map(len, text.splitlines())) <= width
    footer = " ".join(text.rpartition("\n\n")[2].split())
    assert footer == " ".join([*format_headline(result), f"Next: {describe_next_step(result)}."])


def test_summary_lists_hot_nodes_first_and_omits_unchanged_nodes():
    nodes = [
        build_node_report("unchanged", 30, 30, pods_before=3, pods_after=3),
        build_node_report("relieved", 90, 50),
        build_node_report("overloaded", 70, 70),
    ]
    text = render_report(build_result(nodes=nodes, moves=[build_move_report()]), "table")
    assert re.findall("unchanged|relieved|overloaded", text) == ["overloaded", "relieved"]


def test_shown_and_omitted_moves_add_up_and_are_counted_by_strategy():
    moves = [build_move_report(f"web-{index}", strategy="A" if index % 4 else "B") for index in range(100)]
    text = render_report(build_result(moves=moves), "table")
    assert "75 for A, 25 for B" in text
    assert f"Not shown: {100 - text.count('shop/web-')} moves. See -o wide." in text
    for output in ("wide", "markdown", "html"):
        assert "75 for A, 25 for B" in render_report(build_result(moves=moves), output)


def test_failures_and_blockers_take_rows_from_successful_moves():
    result = build_cluster_result(50, 50, 0, is_live=True)
    failure = replace(build_completed_move("crashing"), outcome="failed", detail="ImagePullBackOff")
    blockers = [build_held_report(f"db-{index}", detail=f"cause {index}") for index in range(6)]
    text = render_report(
        replace(result, job="drain", ending="blocked", moves=[*result.moves, failure], held=blockers), "table"
    )
    assert "ImagePullBackOff" in text
    assert len(re.findall(r"cause \d", text)) == 6


def test_findings_appear_only_if_they_explain_why_nothing_moves():
    findings = ["A: no node is over the target", "B: 1 node over the target; lower `thresholds`"]
    idle_result = build_result(findings=findings)
    assert re.findall("[AB]: ", render_report(idle_result, "table")) == ["B: ", "A: "]
    for result in (replace(idle_result, moves=[build_move_report()]), replace(idle_result, dry_run=False)):
        assert "Findings" not in render_report(result, "table")


def test_colour_changes_neither_the_text_nor_its_layout():
    result = build_cluster_result(12, 12, 12, is_live=True)
    coloured_text = render_report(result, "table", colour=True)
    assert coloured_text != render_report(result, "table") == re.sub(r"\x1b\[\d+m", "", coloured_text)


@pytest.mark.parametrize(
    ("fields", "expected_text"),
    [
        ({}, "nothing to do"),
        ({"moves": [build_move_report()]}, "--once instead of --dry-run"),
        ({"detached": ["shop/web-1"], "moves": [build_move_report()]}, "`rebalance cleanup`"),
        ({"nodes": [build_node_report("n1", 90, 90)]}, "`rebalance explain node/n1`"),
        ({"nodes": [build_node_report("n1", 90, 90)], "remedies": [REMEDY]}, "review the remedy"),
        ({"pending": 1, "pending_pods": ["shop/big"]}, "`rebalance explain big -n shop`"),
        ({"dry_run": False, "moves": [build_move_report(outcome="failed")]}, "explain deployment/web -n shop"),
        ({"dry_run": False, "moves": [build_move_report(outcome="refused"), build_completed_move()]}, "nothing to do"),
        ({"dry_run": False, "moves": [build_completed_move()], "next_hot": 2}, "another pass"),
        ({"job": "drain", "ending": "blocked", "held": [build_held_report()]}, "resolve the blockers"),
        (
            {"job": "drain", "dry_run": False, "subjects": ["n1"], "nodes": [build_node_report(state="cordoned")]},
            "`kubectl uncordon n1`",
        ),
        ({"job": "what-if", "fits": False, "unplaced": [build_unplaced_report()]}, "--with-node"),
    ],
)
def test_next_step_follows_from_the_result(fields, expected_text):
    assert expected_text in describe_next_step(build_result(**fields))
