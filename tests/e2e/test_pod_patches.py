"""The shipped account can make a surge's four patches to a pod, and no other, on the real API server."""

import copy
import itertools

import pytest

from rebalancer.cluster.well_known import DELETION_COST, DETACHED, PREVIOUS_DELETION_COST, ROLLOUT_HASH, TEMPLATE_HASH
from rebalancer.sandbox.api import get_pod_path
from rebalancer.sandbox.objects import build_manifest
from tests.support.e2e.account import Account
from tests.support.rendering import MANIFESTS, run_program

MIN_COST = "-2147483648"
# The garbage collector cannot look up an owner of an unknown kind, so it does not delete this owner's pods.
UNRELATED_OWNER = {"apiVersion": "example.com/v1", "kind": "Team", "name": "shop", "uid": "team-uid"}
CONTAINER = {"name": "app", "image": "web:1"}


def build_controller_reference(api_version, kind, name):
    reference = {"apiVersion": api_version, "kind": kind, "name": name, "uid": f"{kind}-uid"}
    return {**reference, "controller": True, "blockOwnerDeletion": True}


REPLICA_SET = build_controller_reference("apps/v1", "ReplicaSet", "web-abc")
DEPLOYMENT = build_controller_reference("apps/v1", "Deployment", "web")
ROLLOUT = build_controller_reference("argoproj.io/v1alpha1", "Rollout", "web")
STATEFUL_SET = build_controller_reference("apps/v1", "StatefulSet", "web-abc")


def format_origin(label=TEMPLATE_HASH, hash_="abc", name="web-abc", uid="ReplicaSet-uid"):
    return f"{name}/{uid}/{label}={hash_}"


def build_metadata(owner, labels=(), annotations=()):
    """Returns the pod metadata fields that a surge modifies."""
    owners = [owner, UNRELATED_OWNER] if owner else [UNRELATED_OWNER]
    return {"ownerReferences": owners, "labels": dict(labels), "annotations": dict(annotations)}


def build_attached(label=TEMPLATE_HASH, owner=REPLICA_SET):
    return build_metadata(owner, {label: "abc"})


def build_detached(owner=DEPLOYMENT, labels=(), origin=None):
    return build_metadata(owner, labels, {DETACHED: origin or format_origin()})


def add_cost(metadata, cost=None, previous_cost=None):
    costs = {
        key: value
        for key, value in {DELETION_COST: cost, PREVIOUS_DELETION_COST: previous_cost}.items()
        if value is not None
    }
    return {**metadata, "annotations": metadata["annotations"] | costs}


REATTACHED_WITH_OWNER_LAST = {**build_attached(), "ownerReferences": [UNRELATED_OWNER, REPLICA_SET]}
HASH = {TEMPLATE_HASH: "abc"}
SURGE_PATCHES = {
    "detach": (build_attached(), build_detached()),
    "reattach": (build_detached(), build_attached()),
    "lower a cost": (add_cost(build_attached(), "7"), add_cost(build_attached(), MIN_COST, "7")),
    "restore a cost": (add_cost(build_attached(), MIN_COST, "7"), add_cost(build_attached(), "7")),
}
ALLOWED = SURGE_PATCHES | {
    "detach from a Rollout": (
        build_attached(ROLLOUT_HASH),
        build_detached(ROLLOUT, origin=format_origin(ROLLOUT_HASH)),
    ),
    "reattach to a Rollout": (
        build_detached(ROLLOUT, origin=format_origin(ROLLOUT_HASH)),
        build_attached(ROLLOUT_HASH),
    ),
    "reattach an orphan": (build_detached(None), REATTACHED_WITH_OWNER_LAST),
    "reattach with the label back": (build_detached(labels=HASH), build_attached()),
    "reattach with the label and the owner back": (build_detached(REPLICA_SET, HASH), REATTACHED_WITH_OWNER_LAST),
    "reattach with a lowered cost": (
        add_cost(build_detached(), MIN_COST, ""),
        add_cost(build_attached(), MIN_COST, ""),
    ),
    "lower no cost": (build_attached(), add_cost(build_attached(), MIN_COST, "")),
    "lower the lowest cost": (add_cost(build_attached(), MIN_COST), add_cost(build_attached(), MIN_COST, MIN_COST)),
    "lower a detached pod's cost": (build_detached(), add_cost(build_detached(), MIN_COST, "")),
    "restore no cost": (add_cost(build_attached(), MIN_COST, ""), build_attached()),
    "restore an orphan's cost": (add_cost(build_metadata(None), MIN_COST, "7"), add_cost(build_metadata(None), "7")),
    "leave a cost that was changed": (add_cost(build_attached(), "9", "7"), add_cost(build_attached(), "9")),
    "leave a cost that was removed": (add_cost(build_attached(), None, "7"), build_attached()),
}
REFUSED = {
    "detach with no annotation": (build_attached(), build_metadata(DEPLOYMENT)),
    "detach and keep the label": (build_attached(), build_detached(labels=HASH)),
    "detach and change the label": (build_attached(), build_detached(labels={TEMPLATE_HASH: "other"})),
    "detach and keep the owner": (build_attached(), build_detached(REPLICA_SET)),
    "detach to no owner": (build_attached(), build_detached(None)),
    "detach to another Deployment": (build_attached(), build_detached(DEPLOYMENT | {"name": "other"})),
    "detach to another group": (build_attached(), build_detached(DEPLOYMENT | {"apiVersion": "example.com/v1"})),
    "detach to the wrong kind": (build_attached(), build_detached(ROLLOUT)),
    "detach to an owner that does not control": (build_attached(), build_detached(DEPLOYMENT | {"controller": False})),
    "detach to an owner that does not wait": (
        build_attached(),
        build_detached(DEPLOYMENT | {"blockOwnerDeletion": False}),
    ),
    "detach from a StatefulSet": (
        build_attached(owner=STATEFUL_SET),
        build_detached(origin=format_origin(uid="StatefulSet-uid")),
    ),
    "detach by another label": (build_attached("tier"), build_detached(ROLLOUT, origin=format_origin("tier"))),
    "note another UID": (build_attached(), build_detached(origin=format_origin(uid="other"))),
    "note another ReplicaSet": (
        build_attached(),
        build_detached(DEPLOYMENT | {"name": "db"}, origin=format_origin(name="db-abc")),
    ),
    "note another hash": (build_metadata(REPLICA_SET, {TEMPLATE_HASH: "other"}), build_detached()),
    "note nonsense": (build_attached(), build_detached(origin="nonsense")),
    "note more": (build_attached(), build_detached(origin=f"{format_origin()}/more")),
    "rewrite the note": (build_detached(), build_detached(origin=format_origin(uid="other"))),
    "drop the note": (build_detached(), build_metadata(DEPLOYMENT)),
    "reattach with no note": (build_metadata(DEPLOYMENT), build_attached()),
    "reattach with no label": (build_detached(), build_metadata(REPLICA_SET)),
    "reattach with another hash": (build_detached(), build_metadata(REPLICA_SET, {TEMPLATE_HASH: "other"})),
    "reattach to another ReplicaSet": (build_detached(), build_attached(owner=REPLICA_SET | {"uid": "other"})),
    "reattach what another controller took": (build_detached(STATEFUL_SET), build_attached()),
    "set any cost": (build_attached(), add_cost(build_attached(), "5", "")),
    "lower with no record": (build_attached(), add_cost(build_attached(), MIN_COST)),
    "lower with a false record": (add_cost(build_attached(), "7"), add_cost(build_attached(), MIN_COST, "")),
    "lower twice": (add_cost(build_attached(), "9", "7"), add_cost(build_attached(), MIN_COST, "9")),
    "lower a StatefulSet's cost": (build_metadata(STATEFUL_SET), add_cost(build_metadata(STATEFUL_SET), MIN_COST, "")),
    "restore another cost": (add_cost(build_attached(), MIN_COST, "7"), add_cost(build_attached(), "8")),
    "restore nothing": (add_cost(build_attached(), MIN_COST, "7"), add_cost(build_attached(), MIN_COST)),
    "restore over a changed cost": (add_cost(build_attached(), "9", "7"), add_cost(build_attached(), "7")),
}


class PodPatchHarness:
    """Creates pods as the administrator, and dry-runs patches on them as the service account."""

    def __init__(self, cluster):
        run_program(
            "kubectl", "--kubeconfig", cluster.control_plane.admin_kubeconfig, "apply", "-k", MANIFESTS / "base"
        )
        self.account, self._api = Account(cluster), cluster.api
        self._pod_counter = itertools.count()

    def create_pod(self, metadata, containers=(CONTAINER,)):
        spec = {"containers": containers, "schedulerName": "none"}
        pod = build_manifest("v1", "Pod", f"web-{next(self._pod_counter)}", "default", spec=spec)
        pod["metadata"] |= metadata
        return self._api.create_object(pod)

    def get_denial_message(self, before, after):
        return self.account.get_denial_message(
            "PATCH", get_pod_path(self.create_pod(before)), build_merge_patch(before, after)
        )


def build_merge_patch(before, after):
    maps = {field: dict.fromkeys(before[field]) | after[field] for field in ("labels", "annotations")}
    return {"metadata": copy.deepcopy(after | maps)}


@pytest.fixture
def patch_harness(cluster):
    return PodPatchHarness(cluster)


def test_the_account_is_allowed_surge_patches_and_denied_similar_patches(patch_harness):
    assert {name: patch_harness.get_denial_message(*change) for name, change in ALLOWED.items()} == dict.fromkeys(
        ALLOWED, ""
    )
    assert [
        name for name, change in REFUSED.items() if "may only detach" not in patch_harness.get_denial_message(*change)
    ] == []


def test_nothing_else_changes_with_an_allowed_patch_or_without_one(patch_harness):
    user_metadata = {"labels": {"app": "web"}, "annotations": {"team": "shop"}}
    for name, (before, after) in {**SURGE_PATCHES, "no patch": (build_attached(), build_attached())}.items():
        pod = patch_harness.create_pod(
            before | {field: before[field] | user_metadata[field] for field in user_metadata}
        )
        owner, _ = after["ownerReferences"]
        extras = [
            ("spec", "containers", [pod["spec"]["containers"][0] | {"image": "other:1"}]),
            ("spec", "tolerations", [*pod["spec"].get("tolerations", []), {"operator": "Exists"}]),
            ("spec", "activeDeadlineSeconds", 1),
            ("metadata", "finalizers", ["example.com/stay"]),
            ("metadata", "generateName", "other-"),
            ("metadata", "ownerReferences", [owner]),
            ("metadata", "ownerReferences", [owner, UNRELATED_OWNER | {"uid": "other"}]),
            ("metadata", "ownerReferences", [owner, UNRELATED_OWNER, UNRELATED_OWNER | {"uid": "other"}]),
            *(("metadata", "labels", extra) for extra in ({"app": "db"}, {"app": None}, {"new": ""})),
            *(("metadata", "annotations", extra) for extra in ({"team": "bank"}, {"team": None}, {"new": ""})),
        ]
        for section, field, extra in extras:
            patch = {"spec": {}, **build_merge_patch(before, after)}
            patch[section][field] = patch[section][field] | extra if isinstance(extra, dict) else extra
            assert "The rebalancer may" in patch_harness.account.get_denial_message(
                "PATCH", get_pod_path(pod), patch
            ), (name, field, extra)


def test_minimal_and_maximal_pods_accept_every_surge_and_rollback_patch(patch_harness):
    env = [{"name": f"SETTING_{number}", "value": "x" * 50} for number in range(200)]
    large = (
        {f"label-{number}": "x" * 63 for number in range(500)},
        {f"note-{number}": "x" * 200 for number in range(1000)},
        [{"name": f"app-{number}", "image": "web:1", "env": env} for number in range(20)],
    )
    steps = [
        build_attached(),
        build_detached(),
        add_cost(build_detached(), MIN_COST, ""),
        add_cost(build_attached(), MIN_COST, ""),
        build_attached(),
    ]
    for labels, annotations, containers in [({}, {}, [CONTAINER]), large]:
        first = pod = patch_harness.create_pod(build_metadata(REPLICA_SET, HASH | labels, annotations), containers)
        for before, after in itertools.pairwise(steps):
            patch = build_merge_patch(before, after)
            patch["metadata"] |= {
                precondition: pod["metadata"][precondition] for precondition in ("uid", "resourceVersion")
            }
            pod = patch_harness.account.api.patch(get_pod_path(pod), patch)
        assert [pod["metadata"].get(field) for field in steps[0]] == [
            first["metadata"].get(field) for field in steps[0]
        ]
