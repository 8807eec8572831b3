import pytest

from rebalancer.sandbox.objects import build_manifest, build_taint
from tests.support.objects import Node
from tests.support.scheduler.scheduler_fixture import SchedulerFixture, build_container, build_pod

FIT_PLUGIN, BALANCE_PLUGIN, SPREAD_PLUGIN = "NodeResourcesFit", "NodeResourcesBalancedAllocation", "PodTopologySpread"
WEB_SERVICE = build_manifest("v1", "Service", "web", "default", spec={"selector": {"app": "web"}})


@pytest.mark.parametrize(
    ("minor_version", "balance", "totals"), [(34, [79, 91, 75], [493, 557, 617]), (36, [71, 70, 79], [485, 536, 621])]
)
def test_every_plugin_score_matches_the_reference_example(minor_version, balance, totals):
    nodes = [Node(name, 4000, 8192, zone=zone) for name, zone in zip("abc", ("z1", "z1", "z2"), strict=True)]
    pods = [
        build_pod("a1", "a", "1500m", "2Gi", "web"),
        build_pod("a2", "a", "1500m", "2Gi", "web"),
        build_pod("b1", "b", "1", "2Gi", "web"),
        build_pod("c1", "c", "400m", "6Gi"),
    ]
    fixture, incoming = (
        SchedulerFixture(*nodes, *pods, WEB_SERVICE, minor_version=minor_version),
        build_pod(cpu="900m", memory="512Mi", app="web"),
    )
    expected = {
        "TaintToleration": [300] * 3,
        FIT_PLUGIN: [22, 60, 42],
        BALANCE_PLUGIN: balance,
        SPREAD_PLUGIN: [92, 106, 200],
    }
    assert fixture.get_plugin_scores(incoming) == expected
    assert fixture.simulate_scheduling(incoming).score_nodes().totals.tolist() == totals
    assert fixture.get_possible_nodes(incoming) == ["c"]


def test_most_allocated_prefers_the_more_utilized_node():
    objects = Node("a"), Node("b"), build_pod("old", "b", "2", "8Gi")
    assert SchedulerFixture(*objects).get_possible_nodes(build_pod(cpu="1", memory="4Gi")) == ["a"]
    assert SchedulerFixture(*objects, most_allocated=True).get_possible_nodes(build_pod(cpu="1", memory="4Gi")) == ["b"]


def test_missing_requests_are_scored_as_defaults_but_an_explicit_zero_is_not():
    fixture = SchedulerFixture(Node("a", 1000, 2000))
    assert fixture.get_plugin_scores(build_pod())[FIT_PLUGIN] == [90]
    assert fixture.get_plugin_scores(build_pod(cpu="0", memory="0"))[FIT_PLUGIN] == [100]


def test_pod_level_requests_count_in_the_fit_score_only_for_bound_pods():
    half_node_spec = {"resources": {"requests": {"cpu": "500m", "memory": "1000Mi"}}}
    assert SchedulerFixture(Node("a", 1000, 2000)).get_plugin_scores(build_pod(**half_node_spec))[FIT_PLUGIN] == [90]
    assert SchedulerFixture(Node("a", 1000, 2000), build_pod("old", "a", **half_node_spec)).get_plugin_scores(
        build_pod()
    )[FIT_PLUGIN] == [40]
    assert SchedulerFixture(Node("a", 400, 2000)).get_feasible_nodes(build_pod(**half_node_spec)) == []


@pytest.mark.parametrize(("minor_version", "score"), [(31, 70), (32, 50)])
def test_sidecar_of_a_bound_pod_adds_to_container_requests_in_the_fit_score_from_1_32(minor_version, score):
    bound_pod = build_pod(
        "old", "a", "200m", "200Mi", initContainers=[build_container("300m", "300Mi", restartPolicy="Always")]
    )
    assert SchedulerFixture(Node("a", 1000, 1000), bound_pod, minor_version=minor_version).get_plugin_scores(
        build_pod(cpu="0", memory="0")
    )[FIT_PLUGIN] == [score]


@pytest.mark.parametrize(("minor_version", "is_scored"), [(32, True), (33, False)])
def test_balance_skips_a_pod_without_requests_from_1_33(minor_version, is_scored):
    assert (
        BALANCE_PLUGIN in SchedulerFixture(Node("a"), minor_version=minor_version).get_plugin_scores(build_pod())
    ) == is_scored


def test_an_image_on_half_of_the_nodes_counts_for_half_of_its_size():
    fixture = SchedulerFixture(Node("a", images={"app:latest": 500}), Node("b"))
    assert fixture.get_plugin_scores(build_pod(containers=[build_container(image="app")]))["ImageLocality"] == [23, 0]


@pytest.mark.parametrize(("minor_version", "scores"), [(35, None), (36, [23, 0]), (37, [11, 0])])
def test_image_volumes_count_from_1_36_and_raise_the_maximum_threshold_from_1_37(minor_version, scores):
    fixture = SchedulerFixture(Node("a", images={"data:1": 500}), Node("b"), minor_version=minor_version)
    assert (
        fixture.get_plugin_scores(build_pod(volumes=[{"name": "v", "image": {"reference": "data:1"}}])).get(
            "ImageLocality"
        )
        == scores
    )


def test_steering_taint_lowers_the_score_by_300_unless_tolerated():
    fixture = SchedulerFixture(Node("a"), Node("b"))
    steered = fixture.placement.nodes.mask_names(["a"])
    assert fixture.simulate_scheduling(build_pod()).get_plugin_scores(steered)["TaintToleration"].tolist() == [0, 300]
    assert fixture.get_node_names(
        fixture.simulate_scheduling(build_pod(tolerations=[{"operator": "Exists"}]))
        .score_nodes(steered)
        .get_best_nodes()
    ) == ["a", "b"]


def test_steering_penalty_is_smaller_with_another_prefer_no_schedule_taint():
    fixture = SchedulerFixture(Node("a", taints=[build_taint("old", effect="PreferNoSchedule")]), Node("b"), Node("c"))
    steered = fixture.placement.nodes.mask_names(["a", "b"])
    assert fixture.simulate_scheduling(build_pod()).get_plugin_scores(steered)["TaintToleration"].tolist() == [
        0,
        150,
        300,
    ]


def test_terminating_pod_counts_for_requests_but_not_for_topology_spread():
    terminating_pod = build_pod("old", "a", "2", "8Gi", "web")
    terminating_pod["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z"
    scores = SchedulerFixture(Node("a"), Node("b"), terminating_pod, WEB_SERVICE).get_plugin_scores(
        build_pod(cpu="1", memory="4Gi", app="web")
    )
    assert (scores[FIT_PLUGIN], scores[SPREAD_PLUGIN]) == ([25, 75], [200, 200])
