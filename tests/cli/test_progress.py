"""Progress in a log. `tests/e2e/test_terminal.py` tests the live display."""

import logging

import pytest

from rebalancer.cli import progress
from rebalancer.moves.progress import ActiveMove, Progress, is_planned_count_needed, publish_progress, track_activity
from rebalancer.sandbox.api import wait_until

ACTIVE_MOVE = ActiveMove("shop/web-1", "n1", "n2", "the replacement to be ready", 0)


@pytest.mark.parametrize(
    ("state", "expected"),
    [
        (Progress("reading the cluster"), "reading the cluster"),
        (Progress("", 3, 1, 12, (ACTIVE_MOVE,)), "3 of 12 moves done, 1 unsuccessful, 1 in progress"),
        (Progress("waiting for a Job", 1), "1 move done; waiting for a Job"),
    ],
)
def test_summary_has_the_counts_and_the_activity(state, expected):
    assert progress.format_summary(state) == expected


def test_without_a_terminal_progress_is_logged_at_intervals(monkeypatch, caplog):
    monkeypatch.setattr(progress, "LOG_INTERVAL_SECONDS", 0)
    caplog.set_level(logging.INFO, "rebalancer")
    with progress.show_progress(allow_display=False), track_activity("planning"):
        assert not is_planned_count_needed()
        publish_progress(Progress("", 2, active_moves=(ACTIVE_MOVE,)))
        wait_until("a progress line", lambda: "2 moves done" in caplog.text)
    assert caplog.messages[-1].endswith("1 in progress; shop/web-1 is waiting for the replacement to be ready")
    assert caplog.records[-1].fields == {"progress": {"done": 2, "unsuccessful": 0, "inProgress": 1}}
