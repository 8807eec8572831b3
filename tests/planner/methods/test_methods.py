"""The selection of the method that moves a pod. Every pod on n1 is a candidate."""

import pytest

from rebalancer.cluster.well_known import HOSTNAME, ROLLOUT_HASH, TEMPLATE_HASH
from rebalancer.sandbox.objects import build_manifest, build_taint
from tests.support.objects import App, Node
from tests.support.planner.clusters import UNREADY, Cluster, build_nodes, build_policy, build_spread_spec, merge_patch
from tests.support.planner.workloads import NO_SURGE, NODES, RECREATE, TAINTS, build_quota, build_web_app, plan_apps

OWN_HASH = {TEMPLATE_HASH: "set"}


def list_methods(plan):
    return [move.method for move in plan.result.moves]


def test_surge_is_the_preferred_method():
    assert list_methods(plan_apps(build_web_app(3))) == ["surge"] * 3


def test_a_workload_surges_one_pod_first_and_then_as_many_as_its_max_surge():
    plan = plan_apps(
        build_web_app(
            9, workload_spec={"strategy": {"rollingUpdate": {"maxSurge": 3}}}, budgets=[{"maxUnavailable": 1}]
        )
    )
    assert plan.waves == [1, 2, 2, 2, 3, 3, 3, 4, 4]


def test_with_surge_off_a_replicated_pod_is_evicted_first_and_a_last_replica_is_held():
    plan = plan_apps(build_web_app(2), App("solo", ["n1"]), moves=NO_SURGE)
    assert (list_methods(plan), plan.held) == (["evict"] * 2, {"solo-0": "last-replica"})


@pytest.mark.parametrize(
    ("last_replica", "fields", "expected"),
    [
        ("surge", {}, ["surge"]),
        ("surge", RECREATE, []),
        ("evict", {}, ["surge"]),
        ("evict", RECREATE, ["evict"]),
        ("hold", {}, []),
    ],
)
def test_the_policy_chooses_how_a_last_replica_moves(last_replica, fields, expected):
    assert list_methods(plan_apps(build_web_app(1, **fields), moves={"lastReplica": last_replica})) == expected


def build_hash_selecting_objects(kind):
    selector = {"matchLabels": OWN_HASH}
    api_version, spec = {
        "Service": ("v1", {"selector": OWN_HASH}),
        "PodDisruptionBudget": ("policy/v1", {"selector": selector}),
        "NetworkPolicy": ("networking.k8s.io/v1", {"ingress": [{"from": [{"podSelector": selector}]}]}),
    }[kind]
    return [build_manifest(api_version, kind, "pinned", "default", spec=spec, status={"disruptionsAllowed": 1})]


SURGE_BLOCKERS = [
    ({"kind": "ReplicaSet"}, [], "only the pods of a Deployment"),
    (RECREATE, [], "allows no extra pod"),
    ({"workload_spec": {"strategy": {"rollingUpdate": {"maxSurge": "0%"}}}}, [], "allows no extra pod"),
    ({"pod_spec": {"volumes": [{"name": "disk", "iscsi": {"iqn": "a"}}]}}, [], "only one node can attach"),
    *(
        ({}, build_hash_selecting_objects(kind), f"{kind} default/pinned")
        for kind in ("Service", "PodDisruptionBudget", "NetworkPolicy")
    ),
]


@pytest.mark.parametrize(
    ("fields", "objects", "cause"), [*SURGE_BLOCKERS, ({"local_volumes": True}, [], "ReadWriteOnce")]
)
def test_a_last_replica_that_cannot_surge_is_held_with_the_cause(fields, objects, cause):
    plan = plan_apps(build_web_app(1, **fields), objects=objects)
    assert plan.held == {"web-0": "last-replica"}
    assert cause in plan.details["web-0"]


@pytest.mark.parametrize(("fields", "objects"), [case[:2] for case in SURGE_BLOCKERS])
def test_a_replicated_pod_that_cannot_surge_is_evicted_first(fields, objects):
    nodes = [*NODES, Node("n3")]
    plan = Cluster(nodes, [App("web", ["n1", "n2"], 100, **fields)], objects).plan_pass(build_policy(TAINTS))
    assert list_methods(plan) == ["evict"]


def test_a_service_that_selects_another_revision_does_not_block_a_surge():
    service = build_manifest("v1", "Service", "canary", "default", spec={"selector": {TEMPLATE_HASH: "other"}})
    assert list_methods(plan_apps(build_web_app(1), objects=[service])) == ["surge"]


@pytest.mark.parametrize(
    "metadata",
    [
        {"ownerReferences": [{"kind": "Grafana", "name": "web"}]},
        {"managedFields": [{"manager": "argocd-controller", "fieldsV1": {"f:spec": {"f:replicas": {}}}}]},
        {"labels": {"kustomize.toolkit.fluxcd.io/name": "apps"}},
    ],
)
def test_an_external_manager_of_the_replica_count_does_not_block_a_surge(metadata):
    assert list_methods(plan_apps(build_web_app(1, workload_metadata=metadata))) == ["surge"]


@pytest.mark.parametrize(
    ("rollout", "expected"),
    [
        ({}, ["surge"]),
        ({"spec": {"strategy": {"canary": {"maxSurge": 0}}}}, "last-replica"),
        ({"status": {"phase": "Paused", "currentPodHash": "next"}}, "rolling-out"),
    ],
)
def test_an_argo_rollout_surges_as_a_deployment_does(rollout, expected):
    hash_labels, owner = {ROLLOUT_HASH: "set"}, {"apiVersion": "argoproj.io/v1alpha1", "kind": "Rollout", "name": "web"}
    status = {"phase": "Healthy", "currentPodHash": "set", "stableRS": "set", "observedGeneration": "1"}
    stable_rollout = build_manifest(
        *owner.values(), "default", metadata={"generation": 1}, spec={"replicas": 1}, status=status
    )
    replica_set = {
        "metadata": {"ownerReferences": [owner | {"controller": True}]},
        "spec": {"selector": {"matchLabels": hash_labels}},
    }
    plan = plan_apps(
        build_web_app(1, labels=hash_labels),
        objects=[merge_patch(stable_rollout, rollout)],
        edits={"web-set": replica_set},
    )
    assert (list_methods(plan) or plan.held["web-0"]) == expected


def test_a_surge_needs_free_capacity_in_each_matching_quota():
    hard_and_used = {"cpu": "150m"}, {"cpu": "100m"}
    assert plan_apps(build_web_app(1), objects=[build_quota(*hard_and_used)]).held == {"web-0": "quota"}
    assert plan_apps(build_web_app(1), objects=[build_quota(*hard_and_used, scopes=["Terminating"])]).moved == ["web-0"]


@pytest.mark.parametrize(("max_pods", "expected_waves"), [("3", [1, 2]), ("9", [1, 1])])
def test_surges_are_serialized_only_under_a_nearly_full_quota(max_pods, expected_waves):
    plan = plan_apps(build_web_app(1), App("api", ["n1"]), objects=[build_quota({"pods": max_pods}, {"pods": "2"})])
    assert (list_methods(plan), plan.waves) == (["surge"] * 2, expected_waves)


def test_only_a_drain_surges_when_the_pdb_allows_no_disruption():
    app = build_web_app(1, budgets=[{"minAvailable": 1}])
    assert plan_apps(app).held == {"web-0": "budget"}
    assert list_methods(plan_apps(app, constraints={"drain": frozenset(["n1"])})) == ["surge"]


def test_without_permission_to_patch_pods_only_replicated_pods_move():
    plan = plan_apps(build_web_app(2), App("solo", ["n1"]), constraints={"may_detach": False})
    assert (list_methods(plan), plan.held) == (["evict"] * 2, {"solo-0": "missing-right"})


def test_a_surge_satisfies_a_spread_constraint_after_the_old_pod_is_evicted():
    """While the old pod runs, the scheduler would allow the large node in zone b."""
    nodes = [
        Node("n1", zone="a", taints=[build_taint("leave")]),
        Node("a2", cpu=500, zone="a"),
        Node("b1", cpu=64000, zone="b"),
    ]
    plan = Cluster(nodes, [App("web", ["n1", "b1"], 400, pod_spec=build_spread_spec("web"))]).plan_pass(
        build_policy(TAINTS)
    )
    assert (list_methods(plan), plan.moves) == (["surge"], {"web-0": "a2"})


def test_an_old_pod_that_prevents_an_acceptable_placement_is_evicted_first():
    """With the old pod counted, only zone c passes the filter, and its node has no free capacity."""
    nodes = [
        Node("n1", zone="a", taints=[build_taint("leave")]),
        Node("a2", zone="a"),
        Node("b1", zone="b"),
        Node("c1", cpu=1, zone="c"),
    ]
    plan = Cluster(nodes, [App("web", ["n1", "b1"], 400, pod_spec=build_spread_spec("web"))]).plan_pass(
        build_policy(TAINTS)
    )
    assert (list_methods(plan), plan.moves) == (["evict"], {"web-0": "a2"})


@pytest.mark.parametrize(
    ("fields", "expected"),
    [({}, ["surge"]), (RECREATE | {"budgets": [{"maxUnavailable": 5}]}, ["evict"]), (RECREATE, "degraded")],
)
def test_an_unready_replica_blocks_a_drain_only_without_surge_or_a_pdb(fields, expected):
    cluster = Cluster(
        build_nodes(3), [App("web", ["n1", *["n2"] * 9], 100, **fields)], edits={"web-9": {"status": UNREADY}}
    )
    plan = cluster.plan_pass(drain=frozenset(["n1"]))
    assert (list_methods(plan) or plan.held["web-0"]) == expected


def test_a_pdb_hold_on_unready_pods_names_always_allow():
    edits = {f"web-{replica}": {"status": UNREADY} for replica in range(3)}
    plan = Cluster(build_nodes(2), [build_web_app(3, budgets=[{"minAvailable": 2}])], edits=edits).plan_pass(
        drain=frozenset(["n1"])
    )
    assert "AlwaysAllow" in plan.details["web-0"]


def test_draining_a_deleted_node_excludes_no_other_node():
    plan = Cluster(build_nodes(1), [App("web", ["gone"], 100)]).plan_pass(drain=frozenset(["gone"]))
    assert plan.moves == {"web-0": "n1"}


def build_zoned_last_replica():
    """Returns a cluster in which zone b is full, and the old pod's count excludes a surge's replacement from zone a."""
    nodes = [Node("n1", zone="a", taints=[build_taint("leave")]), Node("a2", zone="a"), Node("b1", cpu=1, zone="b")]
    return Cluster(nodes, [App("web", ["n1"], 400, pod_spec=build_spread_spec("web"))])


@pytest.mark.parametrize("constraints", [{}, {"drain": frozenset(["n1"])}])
def test_a_last_replica_whose_surge_has_no_destination_is_evicted_only_if_downtime_is_allowed(constraints):
    plan = build_zoned_last_replica().plan_pass(build_policy(TAINTS), **constraints)
    assert (plan.moved, plan.held) == ([], {"web-0": "last-replica"})
    assert "no destination while it runs" in plan.details["web-0"]
    (move,) = (
        build_zoned_last_replica()
        .plan_pass(build_policy(TAINTS, moves={"lastReplica": "evict"}), **constraints)
        .result.moves
    )
    assert (move.method, move.to, move.outage) == ("evict", "a2", True)


def test_pod_life_time_does_not_evict_a_last_replica_whose_node_has_no_capacity_for_a_surge():
    cluster = Cluster(build_nodes(1, cpu=1000), [App("web", ["n1"], 900)])
    strategies = {"PodLifeTime": {"maxPodLifeTimeSeconds": 60}}
    assert cluster.plan_pass(build_policy(strategies)).held == {"web-0": "last-replica"}
    assert list_methods(cluster.plan_pass(build_policy(strategies, moves={"lastReplica": "evict"}))) == ["evict"]


def test_a_hold_does_not_suggest_an_outage_that_would_not_move_the_pod():
    cluster = Cluster(
        [NODES[0], Node("n2", cpu=1)], [App("web", ["n1"], 400, pod_spec=build_spread_spec("web", HOSTNAME))]
    )
    assert cluster.plan_pass(build_policy(TAINTS)).held == {"web-0": "no-room"}
