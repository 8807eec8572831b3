"""A move preserves other pods' required podAffinity and, if another pod can move instead, its own soft constraints."""

import random

import pytest

from rebalancer.cluster.well_known import HOSTNAME
from tests.support.objects import App, Node
from tests.support.planner.clusters import (
    ZONE,
    Cluster,
    build_low_utilization,
    build_node_preference_spec,
    build_nodes,
    build_policy,
    build_spread_spec,
    build_unmovable_pod,
)

DO_NOT_EVICT = {"descheduler.alpha.kubernetes.io/evict": "false"}


def build_dependent(name, replica_nodes, cpu=0, key=HOSTNAME, target="cache", **fields):
    terms = [{"topologyKey": key, "labelSelector": {"matchLabels": {"app": target}}}]
    spec = {"affinity": {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}}
    return App(name, replica_nodes, cpu, pod_spec=spec, **fields)


def build_zoned_nodes(zones):
    return [Node(f"n{index + 1}", zone=zone) for index, zone in enumerate(zones)]


def plan_drain(cluster):
    cluster.nodes[0].cordoned = True
    return cluster.plan_pass(build_policy("RemoveDuplicates"), drain=frozenset(["n1"]))


def test_the_last_matching_pod_of_a_node_is_held():
    apps = [App("cache", ["n1"], 1500), build_dependent("web", ["n1"]), build_unmovable_pod("n1", 1500)]
    plan = Cluster(build_nodes(2), apps).plan_pass(build_policy(build_low_utilization()))
    assert (plan.moves, plan.held["cache-0"]) == ({}, "pinned")
    assert "required podAffinity of default/web-0" in plan.details["cache-0"]


def test_all_but_the_last_matching_pod_may_move():
    apps = [App("cache", ["n1"] * 3, 500), build_dependent("web", ["n1"]), build_unmovable_pod("n1", 2000)]
    assert len(Cluster(build_nodes(4), apps).plan_pass(build_policy(build_low_utilization())).moves) == 2


def test_the_last_matching_pod_moves_within_its_zone():
    apps = [App("cache", ["n1"], 1000), build_dependent("web", ["n1"], key=ZONE), build_unmovable_pod("n1", 1500)]
    plan = Cluster(build_zoned_nodes("aab"), [*apps, build_unmovable_pod("n2", 900)]).plan_pass(
        build_policy(build_low_utilization())
    )
    assert plan.moves == {"cache-0": "n2"}


def test_a_terminating_pod_does_not_satisfy_a_required_affinity():
    apps = [App("cache", ["n1", "n2"]), build_dependent("web", ["n1"], 1000), build_unmovable_pod("n1", 1500)]
    cluster = Cluster(build_nodes(2), apps)
    assert cluster.plan_pass(build_policy(build_low_utilization())).moves == {"web-0": "n2"}
    cluster.edits = {"cache-1": {"metadata": {"deletionTimestamp": "2027-01-01T00:00:00Z"}}}
    assert "are terminating" in cluster.plan_pass(build_policy(build_low_utilization())).details["web-0"]


def test_a_drain_moves_a_pod_and_then_its_dependent_to_a_node_that_fits_both():
    cluster_nodes = [Node("n1"), Node("n2", cpu=1500), Node("n3", cpu=8000)]
    apps = [App("cache", ["n1"], 100), build_dependent("web", ["n1"], 2000), build_unmovable_pod("n3", 5000)]
    assert list(plan_drain(Cluster(cluster_nodes, apps)).moves.items()) == [("cache-0", "n3"), ("web-0", "n3")]


@pytest.mark.parametrize("fields", [{"annotations": DO_NOT_EVICT}, {"cpu": 3000}], ids=["opted out", "too large"])
def test_a_drain_holds_a_pod_whose_dependent_cannot_move(fields):
    apps = [App("cache", ["n1"], 100), build_dependent("web", ["n1"], **fields), build_unmovable_pod("n2", 2000)]
    plan = plan_drain(Cluster(build_nodes(2), apps))
    assert (plan.moves, set(plan.held)) == ({}, {"cache-0", "web-0"})
    assert plan.details["cache-0"].startswith("default/web-0 has a required podAffinity for it")


def test_a_drain_does_not_leave_a_dependent_on_another_node_without_a_match():
    apps = [App("cache", ["n1"], 1000), build_dependent("web", ["n2"], 3500, key=ZONE)]
    assert plan_drain(Cluster(build_zoned_nodes("aab"), apps)).held == {"cache-0": "pinned"}


@pytest.mark.parametrize("strategies", [build_low_utilization(30), "RemoveDuplicates", "HighNodeUtilization"], ids=str)
def test_no_plan_for_a_random_cluster_breaks_a_required_affinity(strategies):
    move_count = 0
    for seed in range(10):
        rng, apps, pairs = random.Random(seed), [], []
        cluster_nodes = build_zoned_nodes("aabbcc")
        for index in range(5):
            replica_nodes, key = rng.choices(["n1", "n1", "n2", "n3", "n5"], k=3), rng.choice([HOSTNAME, ZONE])
            apps.append(App(f"cache{index}", replica_nodes, rng.choice([100, 300])))
            apps.append(build_dependent(f"web{index}", rng.sample(replica_nodes, 1), 100, key, f"cache{index}"))
            pairs.append((f"web{index}", f"cache{index}", key))
        plan = Cluster(cluster_nodes, apps).plan_pass(build_policy(strategies))
        assignments = {app.name: app.replica_nodes for app in plan.build_resulting_cluster().apps}
        for dependent, target, key in pairs:
            domains = {node.name: node.zone if key == ZONE else node.name for node in cluster_nodes}
            assert domains[assignments[dependent][0]] in map(domains.get, assignments[target]), f"seed {seed}"
        move_count += len(plan.moves)
    assert move_count >= 10


def build_overloaded_cluster(app, alternative_cpus):
    """Returns a cluster in which n1 is the only node of zone a, and is 800m over its target."""
    other_apps = [App(f"other{index}", ["n1"], cpu) for index, cpu in enumerate(alternative_cpus)]
    return Cluster(
        build_zoned_nodes("abbb"), [app, *other_apps, build_unmovable_pod("n1", 1900 - sum(alternative_cpus))]
    )


SOFT_APPS = [
    App("web", ["n1", "n2"], 900, pod_spec=build_spread_spec("web", when="ScheduleAnyway")),
    App("web", ["n1"], 900, pod_spec=build_node_preference_spec(ZONE, a=10)),
]


@pytest.mark.parametrize("app", SOFT_APPS, ids=["spread", "node affinity"])
@pytest.mark.parametrize(
    ("alternative_cpus", "expected"),
    [([1000], {"other0-0"}), ([450, 450], {"other0-0", "other1-0"}), ([450], {"web-0"}), ([100] * 9, {"web-0"})],
)
def test_low_node_utilization_violates_a_soft_constraint_only_without_a_small_alternative_set(
    app, alternative_cpus, expected
):
    assert (
        set(build_overloaded_cluster(app, alternative_cpus).plan_pass(build_policy(build_low_utilization())).moves)
        == expected
    )


@pytest.mark.parametrize("app", SOFT_APPS, ids=["spread", "node affinity"])
def test_low_node_utilization_selects_a_destination_that_satisfies_a_soft_constraint(app):
    cluster = build_overloaded_cluster(app, [])
    cluster.nodes.append(Node("n5", zone="a"))
    cluster.apps.append(build_unmovable_pod("n5", 1000))
    assert cluster.plan_pass(build_policy(build_low_utilization())).moves == {"web-0": "n5"}


def test_the_multi_move_search_preserves_a_soft_constraint():
    apps = [
        App("web", ["n1"], 1000, pod_spec=build_node_preference_spec(ZONE, a=10)),
        App("left", ["n1"], 500),
        App("right", ["n1"], 500),
    ]
    cluster = Cluster(
        build_zoned_nodes("ab"), [*apps, build_unmovable_pod("n1", 1000), build_unmovable_pod("n2", 1000)]
    )
    assert set(cluster.plan_pass(build_policy(build_low_utilization())).moves) == {"left-0", "right-0"}
