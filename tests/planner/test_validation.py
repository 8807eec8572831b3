"""The validation before an eviction, when the cluster has changed since the move was planned."""

import pytest

from rebalancer.cluster.well_known import DETACHED, DO_NOT_DISRUPT, PREFER_NO_EVICTION
from rebalancer.holds import HoldReason
from rebalancer.moves.events import PodDetached
from rebalancer.planner.planner import Planner
from rebalancer.planner.validation import MoveValidator
from rebalancer.sandbox.objects import build_taint
from tests.support.mover.move_fixtures import RECREATE, build_duplicates_cluster, build_planner
from tests.support.planner.clusters import UNREADY, format_time_ago, merge_patch

_DEPLOYMENT = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web", "uid": "web", "controller": True}
ANNOTATED = {"metadata": {"annotations": {DETACHED: "web-set/web-set/pod-template-hash=set"}}}
DETACHED_POD = merge_patch(ANNOTATED, {"metadata": {"ownerReferences": [_DEPLOYMENT]}})
WITH_PDB = {"budgets": [{"maxUnavailable": 1}]}
PDB_EXHAUSTED = {"status": {"disruptionsAllowed": 0}}
NODE_FAILED = {"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}


def build_opt_out_patch(annotation):
    return {"metadata": {"annotations": {annotation: "true"}}}


def find_hold(changes, is_detached=False, is_autoscaled=False, **fields):
    """Returns the validator's `Hold`, or None, after merging `changes` into `old`, `sibling`, `new`, `budget` or the
    object of that name.

    A change of None deletes the object.
    """
    cluster = build_duplicates_cluster(**WITH_PDB, **fields)
    previous = build_planner(cluster)
    move, items = previous.find_next_move()._replace(is_autoscaled=is_autoscaled), {}
    for item in cluster.build_manifests():
        name = item["metadata"]["name"]
        role = {"Pod": "old" if name == move.pod.name else "sibling", "PodDisruptionBudget": "budget"}
        items[role.get(item["kind"], name)] = item
    if is_detached:
        previous.handle_event(PodDetached(move))
        replacement_patch = {"metadata": {"name": "new", "uid": "new"}, "spec": {"nodeName": "n2"}}
        items["new"] = merge_patch(items["old"], replacement_patch)
        changes = merge_patch({"old": DETACHED_POD}, changes)
    current_items = [merge_patch(item, changes.get(role, {})) for role, item in items.items()]
    snapshot = cluster.build_snapshot(list(filter(None, current_items)))
    planner = Planner(snapshot, previous.cluster.policy, previous.constraints, previous.record)
    return MoveValidator(planner.evaluator).find_hold(
        move, snapshot.pods[move.pod.uid], snapshot.pods.get("new"), set()
    )


STAGES = pytest.mark.parametrize(
    "stage", [RECREATE, {}, {"is_detached": True}], ids=["evicting first", "detaching", "evicting a detached pod"]
)


@STAGES
def test_unchanged_cluster_passes_validation(stage):
    assert find_hold({}, **stage) is None


@STAGES
@pytest.mark.parametrize("annotation", [DO_NOT_DISRUPT, PREFER_NO_EVICTION])
def test_opt_out_added_after_planning_holds_the_move(stage, annotation):
    assert annotation in find_hold({"old": build_opt_out_patch(annotation)}, **stage).detail


@STAGES
def test_pdb_exhausted_after_planning_holds_the_move(stage):
    assert find_hold({"budget": PDB_EXHAUSTED}, **stage).code is HoldReason.DISRUPTION_BUDGET


@STAGES
@pytest.mark.parametrize(
    "node",
    [
        None,
        NODE_FAILED,
        {"spec": {"unschedulable": True}},
        {"spec": {"taints": [build_taint("DeletionCandidateOfClusterAutoscaler", effect="PreferNoSchedule")]}},
        {"spec": {"taints": [build_taint("dedicated")]}},
    ],
    ids=["deleted", "not ready", "cordoned", "departing", "tainted"],
)
def test_destination_node_must_still_be_eligible(stage, node):
    assert find_hold({"n2": node}, **stage).code is HoldReason.CHANGED


@STAGES
@pytest.mark.parametrize(
    "changes",
    [{"web": {"metadata": {"generation": 2}}}, {"web": {"spec": {"replicas": 1}}}, {"web": {"spec": {"replicas": 3}}}],
    ids=["rolling out", "scaled down", "scaled up"],
)
def test_workload_rollout_or_scaling_holds_the_move(stage, changes):
    assert find_hold(changes, **stage)


def test_pod_is_not_detached_if_surge_would_be_rolled_back_immediately():
    assert "roll out" in find_hold({"web-set": {"spec": {"replicas": 1}}}).detail


@pytest.mark.parametrize(
    "sibling",
    [
        None,
        {"status": UNREADY},
        {"spec": {"nodeName": "deleted"}},
        {"metadata": {"deletionTimestamp": format_time_ago(0)}},
    ],
)
def test_pod_is_not_evicted_first_without_a_serving_sibling(sibling):
    assert find_hold({"sibling": sibling}, **RECREATE).code is HoldReason.DEGRADED


@pytest.mark.parametrize(
    ("changes", "expected_detail"),
    [
        ({"new": None}, "was deleted"),
        ({"new": {"status": UNREADY}}, "no longer available"),
        ({"web-set": {"spec": {"minReadySeconds": 7200}}}, "no longer available"),
        (
            {"web-set": {"metadata": {"deletionTimestamp": format_time_ago(0)}}},
            "controller is deleted or being deleted",
        ),
    ],
)
def test_detached_pod_is_not_evicted_unless_its_replacement_is_available(changes, expected_detail):
    assert expected_detail in find_hold(changes, is_detached=True).detail


def test_manually_reattached_pod_is_not_evicted_despite_its_annotation():
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web-set", "uid": "web-set", "controller": True}
    reattached = merge_patch(ANNOTATED, {"metadata": {"ownerReferences": [owner]}})
    assert "reattached the pod" in find_hold({"old": reattached}, is_detached=True).detail


@pytest.mark.parametrize(
    ("replicas", "is_detached", "is_allowed"), [(3, True, True), (1, True, False), (3, False, False)]
)
def test_autoscaled_move_tolerates_only_a_scale_up_after_the_detach(replicas, is_detached, is_allowed):
    changes = {"web": {"metadata": {"generation": 2}, "spec": {"replicas": replicas}}}
    assert (find_hold(changes, is_detached, is_autoscaled=True) is None) == is_allowed
