"""Which steps a rollback may take. `old` is the detached pod, and `new` its replacement."""

import pytest
from msgspec.structs import replace

from rebalancer.cluster.well_known import DETACHED, PREVIOUS_DELETION_COST
from rebalancer.mover.rollback.steps import RollbackState, RollbackStep, describe_blocker, find_replacement, list_steps
from rebalancer.mover.rollback.undo import find_orphaned_changes
from tests.support.kubelet_faults import Fault
from tests.support.mover.driver import build_failing_pod
from tests.support.mover.move_fixtures import build_move, build_ready_replacement, build_starting_replacement
from tests.support.objects import App
from tests.support.planner.clusters import Cluster, build_nodes, format_time_ago, merge_patch

REATTACH, EVICT_NEW, EVICT_OLD = RollbackStep.REATTACH, RollbackStep.EVICT_REPLACEMENT, RollbackStep.EVICT_DETACHED
MOVE = build_move()
OLD, NEW, SIBLING = (
    build_ready_replacement(MOVE, "n1", "old"),
    build_ready_replacement(MOVE),
    build_ready_replacement(MOVE, name="sibling"),
)
CRASHING, UNREADY_SIBLING = build_failing_pod(NEW, Fault.CRASH_LOOP), build_failing_pod(SIBLING, Fault.NEVER_READY)


def build_state(new_pod, siblings=(), old_pod=OLD, **fields):
    members = [pod for pod in (new_pod, *siblings) if pod]
    serving_uids = {pod.uid for pod in (old_pod, new_pod) if pod and pod.is_ready}
    return RollbackState(old_pod, members, len(members), new_pod, serving_uids)._replace(**fields)


@pytest.mark.parametrize(
    ("state", "expected"),
    [
        pytest.param(build_state(None, replicas=1), [REATTACH], id="no replacement yet"),
        pytest.param(build_state(build_starting_replacement(MOVE)), [REATTACH], id="Pending"),
        pytest.param(build_state(CRASHING, [SIBLING]), [REATTACH], id="crashing"),
        pytest.param(build_state(CRASHING, [UNREADY_SIBLING]), [EVICT_NEW, REATTACH], id="ties with a sibling"),
        pytest.param(
            build_state(CRASHING, [build_starting_replacement(MOVE, name="sibling")]), [EVICT_NEW], id="Pending sibling"
        ),
        pytest.param(build_state(NEW), [EVICT_NEW], id="ready"),
        pytest.param(build_state(NEW, is_replacement_stable=True), [EVICT_NEW, EVICT_OLD], id="stable"),
        pytest.param(build_state(NEW, serving_uids={"old"}), [EVICT_NEW], id="ready on a failed node"),
        pytest.param(build_state(NEW, serving_uids={"new"}), [EVICT_OLD], id="only the replacement serves"),
        pytest.param(build_state(NEW, serving_uids={"new"}, protected_uids={"old"}), [], id="and old is protected"),
        pytest.param(build_state(NEW, protected_uids={"new"}), [], id="protected and not stable"),
        pytest.param(build_state(CRASHING, protected_uids={"new"}), [], id="protected and crashing"),
        pytest.param(build_state(NEW, protected_uids={"new"}, is_replacement_stable=True), [EVICT_OLD], id="protected"),
        pytest.param(build_state(None), [], id="the last ready pod after a rollout"),
        pytest.param(build_state(None, has_other_serving_pod=True), [EVICT_OLD], id="after a rollout"),
        pytest.param(build_state(None, is_scaled_to_zero=True), [EVICT_OLD, REATTACH], id="scaled to zero"),
        pytest.param(build_state(NEW, [SIBLING], replicas=1), [], id="a scale-down is under way"),
    ],
)
def test_reattach_lets_replica_set_delete_only_an_unready_replacement(state, expected):
    assert list_steps(state, may_become_ready=False) == expected


@pytest.mark.parametrize(("node", "expected"), [("n2", [EVICT_NEW, REATTACH]), ("", [REATTACH])])
def test_replacement_that_may_become_ready_is_evicted_if_it_has_a_node(node, expected):
    assert list_steps(build_state(build_starting_replacement(MOVE, node)), may_become_ready=True) == expected


def test_a_blocked_rollback_names_its_cause():
    assert "only ready pod" in describe_blocker(build_state(None))
    assert "opts old and new out" in describe_blocker(build_state(NEW, protected_uids={"old", "new"}))


def test_the_replacement_is_the_known_pod_or_else_the_newest_since_the_detach():
    members = [replace(SIBLING, uid=f"created-{created_at}", created_at=created_at) for created_at in (10, 20, 30)]
    assert find_replacement(members, "created-20", detached_at=15) is members[1]
    assert find_replacement(members, "deleted", detached_at=15) is members[2]
    assert find_replacement(members, "deleted", detached_at=31) is None


def test_orphaned_changes_are_found_by_their_annotations():
    detached = {"metadata": {"annotations": {DETACHED: "web-set/web-set/pod-template-hash=set"}}}
    edits = {
        "web-0": detached,
        "web-1": {"metadata": {"annotations": {PREVIOUS_DELETION_COST: ""}}},
        "web-2": merge_patch(detached, {"metadata": {"deletionTimestamp": format_time_ago(0)}}),
    }
    snapshot = Cluster(build_nodes(1), [App("web", ["n1"] * 4, 100)], edits=edits).build_snapshot()
    assert [(undo.pod.name, undo.is_detached) for undo in find_orphaned_changes(snapshot)] == [
        ("web-1", False),
        ("web-0", True),
    ]
    assert find_orphaned_changes(snapshot, lambda _: False) == []
