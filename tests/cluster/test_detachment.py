import pytest

from rebalancer.cluster import detachment
from rebalancer.cluster.api.meta import OwnerReference
from rebalancer.cluster.well_known import DELETION_COST, DETACHED, PREVIOUS_DELETION_COST, ROLLOUT_HASH, TEMPLATE_HASH
from tests.support.mover.memory_cluster import apply_merge_patch
from tests.support.scheduler.scheduler_fixture import build_pod, build_snapshot

REPLICA_SET = OwnerReference("ReplicaSet", "web-5d", "1", "apps/v1", True)
DEPLOYMENT = OwnerReference("Deployment", "web", "2", "apps/v1", True)
ROLLOUT = OwnerReference("Rollout", "web", "2", "argoproj.io/v1alpha1", True)
UNRELATED_OWNER = {"apiVersion": "v1", "kind": "ConfigMap", "name": "inventory", "uid": "3"}


def build_metadata(label=TEMPLATE_HASH, value="5d"):
    controller = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web-5d", "uid": "1"}
    references = [UNRELATED_OWNER, controller | {"controller": True, "blockOwnerDeletion": True}]
    return {"name": "web-0", "labels": {"app": "web", label: value}, "annotations": {}, "ownerReferences": references}


def apply_patch(build_patch, original, *arguments):
    return apply_merge_patch(original, build_patch(original, *arguments))


def build_pod_from_metadata(pod_metadata):
    return next(iter(build_snapshot([build_pod() | {"metadata": pod_metadata}]).pods.values()))


@pytest.mark.parametrize(("owner", "label"), [(DEPLOYMENT, TEMPLATE_HASH), (ROLLOUT, ROLLOUT_HASH)])
def test_detach_transfers_pod_to_replica_set_owner_and_reattach_restores_it(owner, label):
    original = build_metadata(label)
    detached = apply_patch(detachment.build_detach_patch, original, REPLICA_SET, owner)
    assert detached["labels"] == {"app": "web"}
    assert (
        detached["ownerReferences"][0] == UNRELATED_OWNER and build_pod_from_metadata(detached).pod_class.owner == owner
    )
    assert apply_patch(detachment.build_reattach_patch, detached) == original
    attached_pod = detachment.to_attached_pod(build_pod_from_metadata(detached))
    assert (attached_pod.pod_class.labels, attached_pod.pod_class.owner, attached_pod.annotations) == (
        original["labels"],
        REPLICA_SET,
        {},
    )


def test_detach_and_reattach_patches_are_idempotent():
    detached = apply_patch(detachment.build_detach_patch, build_metadata(), REPLICA_SET, DEPLOYMENT)
    assert detachment.build_detach_patch(detached, REPLICA_SET, DEPLOYMENT) is None
    assert detachment.build_reattach_patch(build_metadata()) is None


@pytest.mark.parametrize(
    ("pod_metadata", "owner"),
    [
        (build_metadata() | {"ownerReferences": [UNRELATED_OWNER]}, DEPLOYMENT),
        (build_metadata(), ROLLOUT),
        (build_metadata(), OwnerReference("Deployment", "web", "2", "example.com/v1", True)),
        (build_metadata(value=""), DEPLOYMENT),
    ],
)
def test_pod_that_could_not_be_reattached_is_not_detached(pod_metadata, owner):
    assert detachment.build_detach_patch(pod_metadata, REPLICA_SET, owner) is None


def test_reattach_restores_replica_set_reference_of_orphaned_pod():
    orphan = apply_patch(detachment.build_detach_patch, build_metadata(), REPLICA_SET, DEPLOYMENT) | {
        "ownerReferences": [UNRELATED_OWNER]
    }
    assert apply_patch(detachment.build_reattach_patch, orphan) == build_metadata()


@pytest.mark.parametrize("annotation", ["", "true", "web-5d/1/app=other", "web-5d/1/pod-template-hash=5d\n"])
def test_malformed_annotation_sets_no_label(annotation):
    assert detachment.build_reattach_patch({"annotations": {DETACHED: annotation}}) is None


@pytest.mark.parametrize("annotations", [{}, {DELETION_COST: "7"}, {DELETION_COST: str(-(2**31))}])
def test_a_deletion_cost_is_lowered_once_and_restored(annotations):
    original = {"annotations": annotations}
    lowered = apply_patch(detachment.build_lower_cost_patch, original)
    assert int(lowered["annotations"][DELETION_COST]) == -(2**31)
    assert detachment.build_lower_cost_patch(lowered) is None
    assert apply_patch(detachment.build_restore_cost_patch, lowered) == original
    assert detachment.build_restore_cost_patch(original) is None


def test_externally_changed_deletion_cost_is_preserved():
    changed = {"annotations": {DELETION_COST: "9", PREVIOUS_DELETION_COST: "7"}}
    assert apply_patch(detachment.build_restore_cost_patch, changed) == {"annotations": {DELETION_COST: "9"}}
