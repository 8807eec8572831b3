import pytest

from rebalancer.cluster.well_known import ZONE
from rebalancer.sandbox.objects import build_manifest
from tests.support.objects import Node
from tests.support.scheduler.random_pods import REQUIRED
from tests.support.scheduler.scheduler_fixture import SchedulerFixture, build_container, build_pod


def build_anti_affinity(app, **term):
    term = {"topologyKey": ZONE, "labelSelector": {"matchLabels": {"app": app}}, **term}
    return {"podAntiAffinity": {REQUIRED: [term]}}


def build_nominated_pod(name, node, **fields):
    return build_pod(name, status={"nominatedNodeName": node}, **fields)


@pytest.mark.parametrize(("minor_version", "expected_nodes"), [(33, ["a"]), (34, [])])
def test_host_ports_of_sidecars_count_from_1_34(minor_version, expected_nodes):
    sidecar = {"initContainers": [build_container(restartPolicy="Always", ports=[{"hostPort": 80}])]}
    assert (
        SchedulerFixture(Node("a"), build_pod("old", "a", **sidecar), minor_version=minor_version).get_feasible_nodes(
            build_pod(**sidecar)
        )
        == expected_nodes
    )


@pytest.mark.parametrize(("minor_version", "expected_nodes"), [(33, ["a"]), (34, [])])
def test_a_negative_namespace_selector_matches_every_namespace_from_1_34(minor_version, expected_nodes):
    live_namespace = build_manifest("v1", "Namespace", "live", metadata={"labels": {"stage": "live"}})
    fixture = SchedulerFixture(
        Node("a", zone="z"),
        live_namespace,
        build_pod("old", "a", app="db", namespace="live"),
        minor_version=minor_version,
    )
    no_stage_selector = {"matchExpressions": [{"key": "stage", "operator": "DoesNotExist"}]}
    assert (
        fixture.get_feasible_nodes(build_pod(affinity=build_anti_affinity("db", namespaceSelector=no_stage_selector)))
        == expected_nodes
    )


@pytest.mark.parametrize(("minor_version", "expected_nodes"), [(35, ["a", "b"]), (36, ["b"])])
def test_nodes_must_declare_the_features_that_a_pod_needs_from_1_36(minor_version, expected_nodes):
    capable_node = Node("b").to_manifest()
    capable_node["status"]["declaredFeatures"] = ["RestartAllContainersOnContainerExits"]
    requiring_pod = build_pod(containers=[build_container(restartPolicyRules=[{"action": "RestartAllContainers"}])])
    assert (
        SchedulerFixture(Node("a"), capable_node, minor_version=minor_version).get_feasible_nodes(requiring_pod)
        == expected_nodes
    )


def test_a_resource_that_the_pod_does_not_request_may_be_overcommitted():
    fixture = SchedulerFixture(Node("a", cpu=1000), build_pod("old", "a", cpu="2"))
    assert fixture.get_feasible_nodes(build_pod(memory="1Gi")) == ["a"]
    assert fixture.get_feasible_nodes(build_pod(cpu="1m")) == []


def test_rejection_is_attributed_to_the_first_failing_filter():
    fixture = SchedulerFixture(Node("a", cpu=100, cordoned=True), Node("b", cpu=100), Node("c"))
    rejections = {
        name: mask.tolist() for name, mask in fixture.simulate_scheduling(build_pod(cpu="1")).get_rejections().items()
    }
    assert rejections == {"NodeUnschedulable": [True, False, False], "NodeResourcesFit (cpu)": [False, True, False]}


@pytest.mark.parametrize(("priority", "expected_nodes"), [(9, ["b"]), (10, ["b"]), (11, ["a", "b"])])
def test_a_nominated_pod_reserves_its_node_against_equal_and_lower_priorities(priority, expected_nodes):
    fixture = SchedulerFixture(Node("a"), Node("b"), build_nominated_pod("waiting", "a", cpu="3", priority=10))
    assert fixture.get_feasible_nodes(build_pod(cpu="2", priority=priority)) == expected_nodes
    assert fixture.placement.nominated.keys() == {"waiting"}


def test_scores_ignore_nominated_pods():
    assert SchedulerFixture(Node("a"), Node("b"), build_nominated_pod("waiting", "a", cpu="3")).get_possible_nodes(
        build_pod(cpu="1")
    ) == ["a", "b"]


def test_nominated_pod_is_scheduled_on_its_node_without_scoring_if_it_fits():
    nominated_pod = build_nominated_pod("waiting", "a", cpu="3")
    assert SchedulerFixture(Node("a"), Node("b", cpu=64000), nominated_pod).get_possible_nodes(nominated_pod) == ["a"]
    assert SchedulerFixture(Node("a", cpu=2000), Node("b"), nominated_pod).get_possible_nodes(nominated_pod) == ["b"]


def test_a_nominated_pod_counts_only_on_its_own_node():
    nodes = [Node(name, zone="z") for name in "abc"]
    fixture = SchedulerFixture(
        *nodes, build_nominated_pod("rival", "a", app="db"), build_nominated_pod("harmless", "b")
    )
    assert fixture.get_feasible_nodes(build_pod(affinity=build_anti_affinity("db"))) == ["b", "c"]


def test_a_nominated_pod_cannot_satisfy_required_affinity():
    affinity = {"podAffinity": build_anti_affinity("db")["podAntiAffinity"]}
    assert (
        SchedulerFixture(Node("a", zone="z"), build_nominated_pod("db", "a", app="db")).get_feasible_nodes(
            build_pod(affinity=affinity)
        )
        == []
    )


def test_a_mount_with_options_needs_a_node_that_supports_them():
    capable_node = Node("b").to_manifest()
    capable_node["status"]["declaredFeatures"] = ["VolumeBindMountOptions"]
    mounts = [{"name": "config", "mountPath": "/etc/app", "bindMountOptions": ["noexec"]}]
    requiring_pod = build_pod(
        containers=[build_container(volumeMounts=mounts)], volumes=[{"name": "config", "configMap": {}}]
    )
    assert SchedulerFixture(Node("a"), capable_node, minor_version=37).get_feasible_nodes(requiring_pod) == ["b"]


@pytest.mark.parametrize(("operator", "expected_nodes"), [("Gt", ["950"]), ("Lt", ["-1", "850"]), ("Equal", ["900"])])
def test_gt_and_lt_tolerations_compare_taint_values_as_canonical_integers(operator, expected_nodes):
    values = ("850", "900", "950", "-1", "0950", "+950", "high", "9" * 19)
    fixture = SchedulerFixture(
        *(Node(value, taints=[{"key": "sla", "value": value, "effect": "NoSchedule"}]) for value in values)
    )
    assert (
        fixture.get_feasible_nodes(build_pod(tolerations=[{"key": "sla", "operator": operator, "value": "900"}]))
        == expected_nodes
    )
