"""Time windows, pauses and unavailable nodes suspend a live pass."""

from datetime import UTC, datetime, timedelta

from tests.support.e2e.fault_proxy import EVICTION, call_after
from tests.support.objects import App, Node


def assert_suspended(harness, expected_reason, move_count=0):
    result = harness.run_command("--once")
    assert (result.code, result.json["ending"], result.outcomes) == (0, "stood-down", ["landed"] * move_count)
    assert expected_reason in result.json["endingDetail"]
    assert result.json["paused"] == ("rebalance resume" in result.json["endingDetail"])
    assert len(harness.cluster.list_evictions()) == move_count


def test_pods_move_only_inside_a_window(harness):
    def set_window(*hours):
        start, end = (f"{datetime.now(UTC) + timedelta(hours=offset_hours):%H:%M}" for offset_hours in hours)
        harness.policy["brakes"] = {"windows": [{"start": start, "end": end}]}

    harness.create_duplicates()
    set_window(1, 2)
    assert_suspended(harness, "brakes.windows")
    set_window(-1, 1)
    assert harness.run_command("--once").outcomes == ["landed"]


def test_a_pause_suspends_passes_until_resume(harness):
    harness.create_duplicates()
    assert "paused until" in harness.run_command("pause", "--for=2h").stdout
    assert_suspended(harness, "rebalance resume")
    assert harness.run_command("resume").code == 0
    assert harness.run_command("--once").outcomes == ["landed"]


def test_a_pause_stops_a_running_pass_after_its_wave(harness):
    harness.create_duplicates(4)
    harness.proxy.add_rule(EVICTION, call_after(lambda: harness.cluster.run_command("pause", "--for=2h")))
    assert_suspended(harness, "paused until", move_count=1)


def test_unavailable_nodes_suspend_a_pass_without_ignore_disturbance(harness):
    nodes = [Node("n1"), Node("n2"), Node("down", ready=False), Node("cordoned", cordoned=True)]
    harness.populate([App("web", ["n1", "n1"], cpu=100)], nodes)
    assert_suspended(harness, "2 of 4 nodes")
    assert harness.run_command("--once", "--ignore-disturbance").outcomes == ["landed"]
