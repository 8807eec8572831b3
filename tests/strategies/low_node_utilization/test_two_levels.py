"""The built-in policy acts at one level and relieves to a lower one, and fills idle nodes."""

from collections import Counter
from random import Random

import pytest
from pydantic import ValidationError

from rebalancer.cluster.history import History
from rebalancer.holds import HoldReason
from rebalancer.mover.listeners.history_writer import HistoryBuilder
from rebalancer.moves.record import UnfinishedRelief
from rebalancer.planner.evaluator import CandidateEvaluator
from rebalancer.planner.pass_constraints import PassConstraints
from rebalancer.planner.planner import Planner
from rebalancer.policy.schema import Policy
from tests.support.objects import App, Node
from tests.support.planner.clusters import Cluster, build_nodes, build_policy, build_spread_spec, build_unmovable_pod

DEFAULT = {"extends": "default"}
UNLIMITED = DEFAULT | {"limits": {"total": "unlimited"}}


def build_apps(node, count, cpu_usage=0, memory_usage=0, cpu=10):
    return [App(f"{node}x{index}", [node], cpu, 16, usage=(cpu_usage, memory_usage)) for index in range(count)]


def list_final_usage(plan, resource):
    gauges = (gauge for node in plan.result.nodes for gauge in node.gauges)
    return [gauge.after for gauge in gauges if (gauge.resource, gauge.basis) == (resource, "measured")]


def build_uneven_memory_cluster(**fields):
    """Returns two nodes at 90% and 30% of their memory, in pods of 2%."""
    apps = [*build_apps("n1", 45, memory_usage=200), *build_apps("n2", 15, memory_usage=200)]
    return Cluster(build_nodes(2, memory=10000), apps, measured=True, **fields)


@pytest.mark.parametrize(("pod_usage", "expected_usage"), [(960, [48, 44, 44]), (840, [84, 20, 20])])
def test_only_a_node_over_the_hot_threshold_is_relieved(pod_usage, expected_usage):
    apps = [*build_apps("n1", 4, pod_usage), *build_apps("n2", 4, 200), *build_apps("n3", 4, 200)]
    plan = Cluster(build_nodes(3), apps, measured=True).plan_pass(DEFAULT)
    assert (list_final_usage(plan, "cpu"), plan.held) == (expected_usage, {})


def test_uneven_memory_ends_within_the_target_above_the_mean():
    assert list_final_usage(build_uneven_memory_cluster().plan_pass(UNLIMITED), "memory") == [74, 46]


def test_relief_that_a_limit_interrupts_continues_in_the_next_pass():
    policy = Policy.model_validate(DEFAULT | {"limits": {"total": 4}})
    snapshot = build_uneven_memory_cluster().build_snapshot()
    planner, history_builder = (
        Planner(snapshot, policy, PassConstraints()),
        HistoryBuilder(snapshot, policy.moves, False),
    )
    assert len(list(planner.plan_moves())) == 4
    history_builder.record_unfinished_relief(planner.record)
    history = history_builder.build_history()
    assert history.unfinished_relief == ["measured/memory/n1"]

    apps = [*build_apps("n1", 41, memory_usage=200), *build_apps("n2", 19, memory_usage=200)]
    for previous_history, expected_count in ((History(), 0), (history, 4)):
        snapshot = Cluster(build_nodes(2, memory=10000), apps, history=previous_history, measured=True).build_snapshot()
        planner = Planner(snapshot, policy, PassConstraints())
        assert len(list(planner.plan_moves())) == expected_count
        assert not planner.record.get_state(UnfinishedRelief).keys


def test_the_pod_and_its_destination_are_selected_for_the_lowest_peak():
    apps = [
        build_unmovable_pod("n1", usage=(1000, 0)),
        *(App(name, ["n1"], 10, 16, usage=(usage, 0)) for name, usage in (("small", 300), ("medium", 800))),
        App("large", ["n1"], 10, 16, usage=(1500, 0)),
        build_unmovable_pod("n2", usage=(2000, 0)),
        build_unmovable_pod("n3", 400, usage=(1800, 0)),
    ]
    assert Cluster(build_nodes(3), apps, measured=True).plan_pass(DEFAULT).moves == {"medium-0": "n3"}


def test_small_pods_are_not_moved_for_a_cpu_overload_that_they_cannot_resolve():
    apps = [App("large", ["n1"], 10, 16, usage=(3800, 0)), *build_apps("n1", 3, 20), *build_apps("n2", 1, 1000)]
    plan = Cluster(build_nodes(2), apps, measured=True).plan_pass(DEFAULT)
    assert (plan.moved, set(plan.held.values())) == ([], {"no-room"})


@pytest.mark.parametrize("seed", range(10))
def test_no_move_makes_a_node_hot_and_a_second_pass_moves_nothing(seed):
    random, nodes = Random(seed), build_nodes(5)
    apps = [*build_apps("n1", 6, 600, 500)] + [
        App(
            f"app{index}",
            [f"n{random.randint(2, 5)}"],
            100,
            256,
            usage=(random.randint(0, 500), random.randint(0, 2500)),
        )
        for index in range(16)
    ]
    plan = Cluster(nodes, apps, measured=True).plan_pass(UNLIMITED)
    assert plan.moved
    assert all(node.hot_before for node in plan.result.nodes if node.hot_after)
    for app in apps:
        app.replica_nodes[0] = plan.moves.get(f"{app.name}-0", app.replica_nodes[0])
    assert Cluster(nodes, apps, measured=True).plan_pass(UNLIMITED).moved == []


def test_new_nodes_are_filled_although_no_node_is_far_over_the_mean():
    apps = [app for index in range(1, 21) for app in build_apps(f"n{index}", 3, cpu=1000)]
    plan = Cluster(build_nodes(22), apps).plan_pass(DEFAULT)
    assert (Counter(plan.moves.values()), plan.held) == ({"n21": 2, "n22": 2}, {})
    assert not any(node.hot_before for node in plan.result.nodes)


def test_filling_ends_early_if_the_scheduler_cannot_be_steered_to_the_idle_nodes(monkeypatch):
    apps = [app for index in range(1, 41) for app in build_apps(f"n{index}", 10, cpu=280)]
    images = {app.image: 5000 for app in apps}
    nodes = [*(Node(f"n{index}", images=images) for index in range(1, 41)), Node("new1"), Node("new2")]
    results, evaluate_candidate = [], CandidateEvaluator.evaluate_candidate

    def record_result(*args, **kwargs):
        results.append(evaluate_candidate(*args, **kwargs))
        return results[-1]

    monkeypatch.setattr(CandidateEvaluator, "evaluate_candidate", record_result)
    plan = Cluster(nodes, apps).plan_pass(DEFAULT | {"moves": {"maxSteeredNodes": 1}})
    assert (plan.moved, plan.held) == ([], {})
    assert {result.code for result in results} == {HoldReason.BAD_PLACEMENT}
    assert len(results) < len(apps) / 4


def test_an_idle_node_that_no_pod_fits_on_causes_no_holds():
    apps = [app for index in range(1, 4) for app in build_apps(f"n{index}", 2, cpu=1300)]
    plan = Cluster([*build_nodes(3), Node("small", cpu=1000)], apps).plan_pass(DEFAULT)
    assert (plan.moved, plan.held) == ([], {})


@pytest.mark.parametrize(("other_pod_count", "expected_move_count"), [(8, 3), (18, 0)])
def test_a_node_near_its_pod_limit_is_relieved_unless_its_pool_is_too(other_pod_count, expected_move_count):
    apps = [*build_apps("n1", 19), *build_apps("n2", other_pod_count)]
    plan = Cluster(build_nodes(2, pods=20), apps).plan_pass(DEFAULT)
    assert (len(plan.moved), plan.held) == (expected_move_count, {})


@pytest.mark.parametrize("when", ["DoNotSchedule", "ScheduleAnyway"])
def test_a_zone_that_came_back_is_refilled(when):
    nodes = [Node(f"n{index}", zone=zone) for index, zone in enumerate("aabc", 1)]
    apps = [App("web", ["n1", "n2", "n3"], 100, pod_spec=build_spread_spec("web", when=when))]
    assert list(Cluster(nodes, apps).plan_pass(DEFAULT).moves.values()) == ["n4"]


def test_thresholds_that_override_the_preset_decide_alone_which_nodes_are_hot():
    overrides = {"strategies": {"LowNodeUtilization": {"targetThresholds": {"cpu": 5}}}}
    arguments = Policy.model_validate(DEFAULT | overrides).strategies.low_node_utilization
    assert (arguments.hot_thresholds, arguments.hot_deviation, arguments.fill_idle_nodes) == ({}, None, False)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"hotThresholds": {"memory": 85}}, "targetThresholds needs it too"),
        ({"hotThresholds": {"cpu": 40}}, "must not be under"),
        ({"hotThresholds": {"cpu": 0.85}}, "is a percentage"),
        ({"fillIdleNodes": True}, "require useDeviationThresholds"),
        ({"hotDeviation": 10, "useDeviationThresholds": True}, "no effect without hotThresholds"),
    ],
)
def test_inconsistent_levels_are_rejected(arguments, message):
    with pytest.raises(ValidationError, match=message):
        Policy.model_validate(build_policy({"LowNodeUtilization": {"targetThresholds": {"cpu": 60}, **arguments}}))
