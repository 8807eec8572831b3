import re
import subprocess
import sys

import pytest
from msgspec.structs import replace

from rebalancer.report.formats.bars import render_bar
from rebalancer.report.render import render_report
from rebalancer.report.schema.result import Gauge
from rebalancer.report.wording.verdict import format_verdict
from tests.support.results import (
    build_cluster_result,
    build_completed_move,
    build_held_report,
    build_move_report,
    build_node_report,
    build_result,
    build_unplaced_report,
)


def get_row_cells(table, row_prefix):
    return next(re.split(" {2,}", line.strip()) for line in table.splitlines() if line.strip().startswith(row_prefix))


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        (80, 50, "█████░│░░··"),
        (10, 40, "█▓▓▓··│····"),
        (10, 10, "█·┆···│····"),
        (250, 250, "██████│████"),
        (None, None, "··┆···│····"),
    ],
)
def test_bar_shows_unchanged_removed_and_added_usage_with_thresholds(before, after, expected):
    assert render_bar(Gauge("cpu", "requested", before, after, 20, 60), 10) == expected


def test_table_starts_with_the_verdict_and_includes_cluster_name_and_column_headers():
    plan = build_result(nodes=[build_node_report()], moves=[build_move_report()])
    table = render_report(plan, "wide")
    assert table.splitlines()[0] == format_verdict(plan)
    assert get_row_cells(table, "Cluster") == ["Cluster", plan.cluster]
    assert get_row_cells(table, "Node ") == ["Node", "cpu requested", "memory measured", "Pods", "State"]
    assert get_row_cells(table, "n1")[1].endswith("80% → 55%")


def test_move_row_shows_source_predicted_and_actual_node_method_and_reason():
    mispredicted_move = build_completed_move(landed="n3", as_predicted=False, method="surge", steered=["n1"])
    row = get_row_cells(render_report(build_result(dry_run=False, moves=[mispredicted_move]), "wide"), "shop/web-1")
    assert row == ["shop/web-1", "n1", "n2", "n3 (not predicted)", "surge, steered", "LowNodeUtilization: n1 is hot"]


def test_held_pods_are_grouped_by_reason_then_by_detail():
    pods = [
        build_held_report("a", "quota", detail="Z"),
        build_held_report("b", detail="X"),
        build_held_report("c", detail="Y"),
        build_held_report("d", detail="Y"),
    ]
    section = render_report(build_result(held=pods), "wide").split("Held pods (4)\n")[1]
    assert [line.strip(" -") for line in section.splitlines()] == [
        *["budget: 3 pods held by PodDisruptionBudgets", "Y", "shop/c on n1", "shop/d on n1", "X", "shop/b on n1"],
        *["quota: 1 pod held by ResourceQuotas", "Z", "shop/a on n1"],
    ]


@pytest.mark.parametrize("width", [80, 120, 200])
def test_large_cluster_is_summarized_within_the_width(width):
    large_result = build_cluster_result(
        5000, 1000, 3000, is_live=True, name_template="ip-10-0-{}.eu-west-1.compute.internal"
    )
    table = render_report(large_result, "wide", width=width)
    assert max(map(len, table.splitlines())) <= width
    assert table.count("\n") < 500
    assert "4,970 more nodes not shown; -o json has them all" in table
    assert "Pools (3)" in table
    assert max(large_result.nodes, key=lambda node: node.gauges[0].before).name in table


def test_truncated_list_keeps_the_failed_move_and_the_changed_node():
    nodes = [
        *(build_node_report(f"hot-{index}", pods_after=9) for index in range(100)),
        build_node_report("receiver", 5, 30, pods_after=20),
    ]
    moves = [
        *(build_completed_move(str(index)) for index in range(500)),
        build_move_report("broken", outcome="failed", detail="ImagePullBackOff"),
    ]
    table = render_report(build_result(dry_run=False, nodes=nodes, moves=moves), "wide")
    assert "receiver" in table
    assert "ImagePullBackOff" in table


@pytest.mark.parametrize("format", ["wide", "markdown"])
def test_a_blocked_drain_lists_every_blocker(format):
    blockers = [build_held_report(f"db-{index}", detail=f"budget {index // 3} allows nothing") for index in range(200)]
    report = render_report(build_result(job="drain", ending="blocked", subjects=["n1"], held=blockers), format)
    assert [pod.pod for pod in blockers if f"shop/{pod.pod} on n1" not in report] == []


def test_what_if_groups_pending_pods_by_workload():
    table = render_report(
        build_result(job="what-if", unplaced=[build_unplaced_report(f"big-{index}") for index in range(63)]), "wide"
    )
    assert [line.strip(" -") for line in table.split("Left Pending (63 pods of 1 workload)\n")[1].splitlines()[:2]] == [
        "Deployment/big in shop, 63 pods: no node has 8 cpu free",
        "shop/big-0 on n1, shop/big-1 on n1 and 61 more",
    ]


def test_color_adds_only_ansi_escape_sequences():
    plan = replace(build_cluster_result(5, 4, 4, is_live=True), ending="timeout")
    colored_table = render_report(plan, "wide", colour=True)
    assert colored_table != render_report(plan, "wide") == re.sub(r"\x1b\[\d+m", "", colored_table)


def test_table_renderer_does_not_import_jinja2_or_yaml():
    code = (
        "import sys, rebalancer.report.render, rebalancer.report.formats.as_table;"
        " print({'jinja2', 'yaml'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_headline_is_the_first_clause_and_other_clauses_are_on_the_next_line():
    table = render_report(
        build_result(nodes=[build_node_report()], moves=[build_move_report()], held=[build_held_report()]), "wide"
    )
    assert table.splitlines()[:2] == ["1 move brings 1 hot node under 60%", "1 pod is held by PodDisruptionBudgets."]


@pytest.mark.parametrize("format", ["wide", "markdown", "html"])
def test_report_shows_a_placeholder_when_no_pod_is_held(format):
    assert "No pod is held." in render_report(build_result(moves=[build_move_report()]), format)
    assert "No blockers." in render_report(
        build_result(job="drain", subjects=["n1"], moves=[build_move_report()]), format
    )


def test_rolled_back_surge_is_labeled_undone():
    rolled_back_move = build_move_report(
        method="surge", outcome="bounced", undone=True, landed="n1", detail="it came back"
    )
    row = get_row_cells(
        render_report(build_result(dry_run=False, moves=[rolled_back_move]), "wide", width=200), "shop/web-1"
    )
    assert row[3] == "n1 (bounced, undone)"
    assert row[5].endswith("Undone, with the old pod kept: it came back")


def test_idle_live_pass_prints_a_summary_and_dry_run_lists_nodes():
    idle_result = build_cluster_result(100, 0, 40, is_live=True)
    table = render_report(idle_result, "wide", width=200)
    assert table.count("\n") <= 16
    assert "16 pods held by PodDisruptionBudgets, such as shop/db-0: Budget db-0 allows no disruption." in table
    assert "Nodes (100)" in render_report(replace(idle_result, dry_run=True), "wide")
