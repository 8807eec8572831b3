"""The report's moves, as built from a pass's events."""

import pytest

from rebalancer.mover.listeners.move_log import MoveLog
from rebalancer.moves import events
from rebalancer.moves.events import MoveResult
from tests.support.mover.move_fixtures import build_move

MOVE = build_move()
DETACHED, EVICTED = events.PodDetached(MOVE), events.PodEvicted(MOVE)


@pytest.mark.parametrize(
    ("steps", "result", "expected_undone"),
    [
        ([DETACHED], MoveResult.MISPLACED, True),
        ([DETACHED], MoveResult.EVICTION_REFUSED, True),
        ([], MoveResult.OUTDATED, False),
        ([DETACHED], MoveResult.POD_DELETED, False),
        ([DETACHED], MoveResult.UNVERIFIED, False),
        ([DETACHED, EVICTED], MoveResult.SUCCEEDED, False),
    ],
)
def test_surge_is_reported_as_undone_only_if_its_pod_was_reattached(steps, result, expected_undone):
    log = MoveLog(post_event=lambda pod, report: None)
    for event in (events.MoveStarted(MOVE), *steps, events.MoveEnded(MOVE, result)):
        log.handle_event(event)
    assert [report.undone for report in log.reports] == [expected_undone]
