from collections import Counter

import pytest

from rebalancer.analysis.what_if.what_if import simulate_what_if
from rebalancer.cli.output import get_exit_code
from rebalancer.errors import InputError
from rebalancer.planner.pass_constraints import PassConstraints
from rebalancer.policy.schema import Policy
from rebalancer.report.render import render_report
from rebalancer.report.wording.verdict import format_verdict
from rebalancer.runner.settings import Settings
from rebalancer.sandbox.objects import build_taint
from tests.support.objects import App, Node
from tests.support.planner.clusters import (
    BUILT_IN,
    ZONE,
    Cluster,
    build_anti_affinity_spec,
    build_nodes,
    build_policy,
    build_spread_spec,
    build_unmovable_pod,
)


def run_what_if(cluster, without=(), with_=(), policy=BUILT_IN, **options):
    snapshot = cluster.build_snapshot()
    pods, objects = dict(snapshot.pods), {kind: dict(items) for kind, items in snapshot.objects.items()}
    result = simulate_what_if(
        snapshot, Policy.model_validate(policy), PassConstraints(), "built-in", without, with_, **options
    )
    assert (snapshot.pods, snapshot.objects) == (pods, objects)
    assert all(render_report(result, format) for format in ("wide", "markdown", "html", "json"))
    return result


def list_moves(result):
    return [(move.pod, move.source, move.to, move.strategy) for move in result.moves]


def test_displaced_pods_are_rescheduled_and_daemon_set_pods_are_removed():
    apps = [App("web", ["n1", "n2"], cpu=1000), App("agent", ["n1", "n2", "n3"], kind="DaemonSet")]
    result = run_what_if(Cluster(build_nodes(3), apps), ("n1",))
    assert list_moves(result) == [("web-0", "n1", "n3", "NodeRemoved")]
    assert [(node.state, node.pods_before, node.pods_after) for node in result.nodes] == [
        ("removed", 2, 0),
        ("ready", 2, 2),
        ("ready", 1, 2),
    ]
    assert format_verdict(result) == "Without n1, all pods fit; 1 pod is rescheduled"


def test_without_a_zone_the_pods_left_pending_are_named_with_the_filter():
    nodes = [Node("a1", zone="a"), Node("a2", zone="a"), Node("b1", zone="b")]
    apps = [App("big", ["a1", "b1"], cpu=3000), App("db", ["a2"], kind="StatefulSet", local_volumes=True)]
    result = run_what_if(Cluster(nodes, apps), (f"{ZONE}=a",))
    assert {(entry.pod, entry.node, entry.detail) for entry in result.unplaced} == {
        ("big-0", "a1", "no node can take it: NodeResourcesFit (cpu) rejects 1 node"),
        ("db-0", "a2", "no node can take it: VolumeBinding rejects 1 node"),
    }


def test_without_any_node_every_pod_is_left_pending():
    result = run_what_if(Cluster(build_nodes(2), [App("web", ["n1", "n2"])]), ("n1,n2",))
    assert [entry.pod for entry in result.unplaced] == ["web-0", "web-1"]


def test_an_order_dependent_result_reports_the_worst_case_with_a_note():
    apps = [
        App("big", ["n1"], cpu=3000, age_seconds=9000),
        App("small", ["n1"], cpu=1000),
        build_unmovable_pod("n3", 2500),
    ]
    result = run_what_if(Cluster([Node("n1"), Node("n2", cpu=3500), Node("n3")], apps), ("n1",))
    assert [entry.pod for entry in result.unplaced] == ["big-0"]
    assert any("the best schedules 1 more pod" in note for note in result.notes)


def test_a_pod_that_could_preempt_produces_a_note():
    apps = [App("urgent", ["n1"], cpu=3000, pod_spec={"priority": 9}), build_unmovable_pod("n2", 3000)]
    assert any("Preemption" in note for note in run_what_if(Cluster(build_nodes(2), apps), ("n1",)).notes)


def test_a_bare_pod_is_lost_and_another_schedulers_pod_is_unpredictable():
    assert (
        format_verdict(run_what_if(Cluster(build_nodes(2), [build_unmovable_pod("n1")]), ("n1",)))
        == "Without n1, 1 pod without an owner is lost"
    )
    other = App("batch", ["n1"], pod_spec={"schedulerName": "volcano"})
    assert format_verdict(run_what_if(Cluster(build_nodes(2), [other]), ("n1",))).startswith(
        "Without n1, some pods may be left Pending"
    )


def test_an_already_pending_pod_is_not_attributed_to_the_removal():
    result = run_what_if(Cluster(build_nodes(2), [App("huge", [None], cpu=9000)]), ("n1",))
    assert not result.unplaced
    assert "Already Pending, and not counted: 1 pod." in result.notes


@pytest.mark.parametrize(
    ("key", "expected_count"), [("node.cloudprovider.kubernetes.io/shutdown", 1), ("dedicated", 0)]
)
def test_a_new_node_copies_only_the_persistent_taints_of_its_template(key, expected_count):
    cluster = Cluster([Node("n1", taints=[build_taint(key)])], [App("web", [None])])
    assert len(run_what_if(cluster, with_=("n1=1",)).moves) == expected_count


def test_new_nodes_run_daemon_set_pods_and_pending_pods():
    apps = [
        App("web", ["n1", None, None], pod_spec=build_anti_affinity_spec("web")),
        App("agent", ["n1"], kind="DaemonSet"),
    ]
    result = run_what_if(Cluster([Node("n1", cordoned=True)], apps), with_=("n1=2",))
    assert list_moves(result) == [("web-1", "", "n1-new-1", "NodeAdded"), ("web-2", "", "n1-new-2", "NodeAdded")]
    assert [(node.state, node.pods_after) for node in result.nodes[1:]] == [("added", 2)] * 2
    assert format_verdict(result) == "With 2 new nodes, 2 Pending pods are scheduled"


@pytest.mark.parametrize("measured", [False, True])
def test_new_nodes_are_destinations_for_the_policys_moves(measured):
    apps = [App(name, ["n1", "n2"], cpu=800, memory=1000) for name in "abcd"]
    result = run_what_if(Cluster(build_nodes(2), apps, measured=measured), with_=("n1=2",))
    assert {move.to for move in result.moves} == {"n1-new-1", "n1-new-2"}
    assert format_verdict(result) == "With 2 new nodes, 4 moves are planned"


def test_a_displaced_pods_measured_usage_is_transferred():
    result = run_what_if(Cluster(build_nodes(2), [App("web", ["n1"], usage=(0, 8192))], measured=True), ("n1",))
    assert [(gauge.before, gauge.after) for gauge in result.nodes[1].gauges if gauge.basis == "measured"] == [
        (0, 0),
        (0, 50),
    ]


def get_detailed_exit_code(result):
    return get_exit_code(result, Settings.model_construct(detailed_exit_code=True))


@pytest.mark.parametrize("policy", [BUILT_IN, build_policy("RemoveDuplicates")])
def test_a_node_that_would_run_out_of_memory_is_a_blocker_under_any_policy(policy):
    apps = [App(name, [node], usage=(0, 10_000)) for name, node in (("a", "n1"), ("b", "n2"))]
    result = run_what_if(Cluster(build_nodes(2), apps, measured=True), ("n1",), policy=policy)
    assert format_verdict(result).startswith("Without n1, 1 node runs out of memory; 1 pod is rescheduled")
    assert [(entry.node, entry.percent) for entry in result.out_of_memory] == [("n2", 122.1)]
    assert [gauge.after for gauge in result.nodes[1].gauges if gauge.basis == "measured"] == [0, 122.1]
    assert "n2 would reach 122.1% of its memory" in render_report(result, "wide")
    assert get_detailed_exit_code(result) == 5


def test_a_node_already_out_of_memory_is_not_attributed_to_the_removal():
    apps = [App("web", ["n1"]), build_unmovable_pod("n2", 3000, usage=(0, 17_000))]
    assert run_what_if(Cluster(build_nodes(3), apps, measured=True), ("n1",)).fits


@pytest.mark.parametrize(
    ("app", "code"), [(App("web", ["n1"]), 0), (App("big", ["n1", "n2"], cpu=3000), 5), (build_unmovable_pod("n1"), 5)]
)
def test_the_detailed_exit_code_is_zero_only_if_all_pods_fit(app, code):
    result = run_what_if(Cluster(build_nodes(2), [app]), ("n1",))
    assert (get_detailed_exit_code(result), get_exit_code(result, Settings.model_construct())) == (code, 0)


def test_a_timeout_gives_an_unknown_result():
    result = run_what_if(
        Cluster(build_nodes(2), [App("web", ["n1"]), build_unmovable_pod("n2", 3500)]), ("n1",), deadline=0
    )
    assert format_verdict(result) == "Timed out: without n1, some pods may be left Pending"
    assert (result.fits, result.unplaced, get_detailed_exit_code(result)) == (None, [], 1)


def test_a_removed_zone_is_reported_by_its_selector_and_never_lowers_the_overloaded_count():
    nodes = [Node("a1", zone="a"), *(Node(f"b{index}", zone="b") for index in (1, 2, 3))]
    apps = [
        App("web", ["a1"] * 6, cpu=600),
        build_unmovable_pod("b1", 2800),
        build_unmovable_pod("b2", 1000),
        build_unmovable_pod("b3", 1000),
    ]
    policy = {"strategies": {"LowNodeUtilization": {"useDeviationThresholds": True, "targetThresholds": {"cpu": 10}}}}
    result = run_what_if(Cluster(nodes, apps), (f"{ZONE}=a",), policy=policy)
    assert [node.name for node in result.nodes if node.hot_before] == ["a1", "b1"]
    assert [node.name for node in result.nodes if node.hot_after] == ["b1", "b2"]
    assert f"--without-node {ZONE}=a (1 node removed: a1)" in render_report(result, "wide")
    today = Cluster(nodes, apps).plan_pass(policy).result
    assert result.findings == today.findings
    assert [node.gauges[0].target for node in result.nodes] == [node.gauges[0].target for node in today.nodes]
    verdict = format_verdict(result)
    assert verdict.startswith("Without zone a (a1), ")
    assert "1 removed node is hot today" in verdict


def test_added_nodes_lower_no_target_that_the_report_shows():
    cluster = Cluster(build_nodes(2), [build_unmovable_pod("n1", 2400), build_unmovable_pod("n2", 2000)])
    policy = {"strategies": {"LowNodeUtilization": {"useDeviationThresholds": True, "targetThresholds": {"cpu": 10}}}}
    result = run_what_if(cluster, (), ("n1=2",), policy=policy)
    assert {(node.gauges[0].target, node.hot_before) for node in result.nodes} == {(65, False)}
    assert "the targets would then shift, so that a pass would find 2 hot" in format_verdict(result)


def test_in_a_large_cluster_only_unconstrained_replicas_are_scheduled_in_batches():
    nodes = [Node(f"{zone}{index}", zone=zone) for zone in "abc" for index in range(110)]
    removed_nodes = [f"a{index}" for index in range(30)]
    apps = [
        App("plain", removed_nodes, cpu=3000),
        App("apart", removed_nodes, pod_spec=build_anti_affinity_spec("apart")),
        App("even", removed_nodes, pod_spec=build_spread_spec("even", nodeAffinityPolicy="Honor")),
        App("zonal", removed_nodes[:5], pod_spec=build_anti_affinity_spec("zonal", ZONE)),
    ]
    result = run_what_if(Cluster(nodes, apps), (f"{ZONE}=a",), policy=build_policy("RemoveFailedPods"))
    destinations = {app.name: [move.to for move in result.moves if move.pod.startswith(app.name)] for app in apps}
    assert (len(set(destinations["plain"])), len(set(destinations["apart"]))) == (30, 30)
    assert Counter(node[0] for node in destinations["even"]) == {"b": 15, "c": 15}
    assert (sorted(node[0] for node in destinations["zonal"]), len(result.unplaced)) == (["b", "c"], 3)


@pytest.mark.parametrize(
    ("without", "with_", "message"),
    [
        (("n9",), (), "has no node n9"),
        (("pool=none",), (), "no node .* matches"),
        ((" ",), (), "needs a node's name"),
        ((), ("n9",), "has no node n9"),
        ((), ("n1=0",), "count above 0"),
        ((), ("n1=two",), "count above 0"),
        ((), ("n1=5001",), "at most 5,000"),
    ],
)
def test_invalid_node_arguments_are_rejected(without, with_, message):
    with pytest.raises(InputError, match=message):
        run_what_if(Cluster(build_nodes(1), []), without, with_)
