import pytest

from rebalancer.cluster.well_known import CORDON_TAINT
from rebalancer.planner.brakes import Overrides, find_suspension_reason
from rebalancer.policy.schema import Brakes
from rebalancer.sandbox.objects import build_taint
from tests.support.objects import Node
from tests.support.scheduler.scheduler_fixture import build_snapshot

NOON = 43200  # on 1 January 1970
UNREADY = {"ready": False}


def build_cordoned_fields(time_of_day):
    return {"cordoned": True, "taints": [build_taint(CORDON_TAINT) | {"timeAdded": f"1970-01-01T{time_of_day}:00Z"}]}


def get_suspend_reason(node_count, *states, paused_until=0, **overrides):
    snapshot = build_snapshot(Node(f"n{i}", **(states[i] if i < len(states) else {})) for i in range(node_count))
    snapshot.now = NOON
    return find_suspension_reason(snapshot, Brakes(), paused_until, Overrides(**overrides))


@pytest.mark.parametrize(
    ("node_count", "states", "is_suspended"),
    [
        (3, [UNREADY], False),
        (10, [UNREADY] * 2, False),
        (10, [UNREADY] * 3, True),
        (5, [UNREADY, build_cordoned_fields("11:30")], True),
        (5, [UNREADY, build_cordoned_fields("09:00")], False),
        (5, [{"cordoned": True}] * 2, True),
    ],
)
def test_pass_is_suspended_when_many_nodes_are_unready_or_newly_cordoned(node_count, states, is_suspended):
    assert bool(get_suspend_reason(node_count, *states)) == is_suspended
    assert get_suspend_reason(node_count, *states, disturbance=True) is None


def test_pause_applies_until_expiry_and_only_its_own_flag_overrides_it():
    assert "13:00 UTC" in get_suspend_reason(3, paused_until=NOON + 3600, disturbance=True)
    assert get_suspend_reason(3, paused_until=NOON + 3600, pause=True) is None
    assert get_suspend_reason(3, paused_until=NOON) is None
