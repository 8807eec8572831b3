"""--usage-window on a real planner, with samples that the test supplies."""

from random import Random

import pytest
from msgspec.structs import replace

from rebalancer.analysis.results.builder import ResultBuilder
from rebalancer.cluster.usage import METRICS_API, Usage
from rebalancer.cluster.usage_range import merge_sample, revert_moves
from rebalancer.mover.live_planner import LivePlanner
from rebalancer.planner.move_reports import build_move_report
from rebalancer.planner.pass_constraints import PassConstraints
from rebalancer.planner.planner import Planner
from rebalancer.policy.schema import Policy
from rebalancer.runner.inputs import usage_window
from rebalancer.runner.inputs.usage_sampler import SampleBatch, UsageSampler
from rebalancer.sandbox import wait_until
from tests.support.objects import App
from tests.support.planner.clusters import (
    NOW,
    Cluster,
    build_low_utilization,
    build_nodes,
    build_policy,
    build_unmovable_pod,
)

STRATEGIES = build_low_utilization(70, usage="measured")


class FakeSampler:
    def __init__(self):
        self.batches, self.is_running = [], False

    def start(self):
        self.is_running = True

    def stop(self):
        self.is_running = False

    def pop_batches(self):
        batches, self.batches = self.batches, []
        return batches


def build_cluster(web=1200, n1=2000, n2=0, n3=2400, extra_apps=()):
    """Returns nodes of 4 cores whose unmovable pods use `n1`, `n2` and `n3` millicores, with the pod `web-0` on n1."""
    unmovable = [build_unmovable_pod(node, usage=(cpu, 0)) for node, cpu in (("n1", n1), ("n2", n2), ("n3", n3))]
    return Cluster(build_nodes(3), [App("web", ["n1"], 100, usage=(web, 0)), *unmovable, *extra_apps], measured=True)


class WindowHarness:
    def __init__(self, monkeypatch, cluster, window_seconds=45, strategies=STRATEGIES, **constraints):
        self.sampler, self.moves = FakeSampler(), []
        monkeypatch.setattr(usage_window, "UsageSampler", lambda *_: self.sampler)
        snapshot = cluster.build_snapshot()
        snapshot.usage_sampled_at = {METRICS_API: dict.fromkeys(snapshot.usage[METRICS_API].nodes, NOW)}
        policy = Policy.model_validate(build_policy(strategies))
        self.planner = LivePlanner(Planner(snapshot, policy, PassConstraints(**constraints)))
        self.result_builder = ResultBuilder(self.planner.current, "test", dry_run=False)
        self.window = usage_window.UsageWindow(self.planner, self.result_builder, dict, window_seconds)

    def plan_moves(self):
        """Returns the destination of each move that may start now, by pod name."""
        moves = list(self.planner.current.plan_moves())
        self.moves += moves
        self.window.apply_samples()
        return {move.pod.name: move.destination for move in moves}

    def add_sample(self, cluster, elapsed_seconds, timestamp_offset=None):
        """Supplies the usage of `cluster`, or a failed read if it is None, and returns the result of `plan_moves`."""
        assert self.sampler.is_running
        usage = cluster.build_usage() if cluster else Usage(error_message="unavailable")
        sampled_at = dict.fromkeys(
            usage.nodes, NOW + (elapsed_seconds if timestamp_offset is None else timestamp_offset)
        )
        self.sampler.batches.append(SampleBatch(elapsed_seconds, {METRICS_API: (usage, sampled_at)}))
        assert self.window.apply_samples()
        return self.plan_moves()

    def build_result(self):
        return self.result_builder.build_result(self.planner.current, list(map(build_move_report, self.moves)))


@pytest.fixture
def start_pass(monkeypatch):
    """Returns a function that creates a `WindowHarness` whose first plan waits for more samples."""

    def create_harness(cluster, **options):
        harness = WindowHarness(monkeypatch, cluster, **options)
        assert harness.plan_moves() == {}
        assert harness.window.is_waiting
        return harness

    return create_harness


def get_measured_cpu(result):
    gauges = (gauge for node in result.nodes for gauge in node.gauges)
    return [(gauge.before, gauge.after) for gauge in gauges if (gauge.resource, gauge.basis) == ("cpu", "measured")]


def test_usage_that_lasts_causes_a_move_and_is_reported_at_its_minimum(start_pass):
    harness = start_pass(build_cluster(web=1800))
    assert harness.add_sample(build_cluster(web=1200), 15) == {}
    assert harness.add_sample(build_cluster(web=1600), 30) == {}
    assert harness.add_sample(build_cluster(web=1400), 45) == {"web-0": "n2"}
    assert not harness.sampler.is_running
    assert get_measured_cpu(harness.build_result()) == [(80, 50), (0, 30), (60, 60)]


def test_a_spike_ends_the_wait_at_the_first_lower_sample(start_pass):
    harness = start_pass(build_cluster())
    assert harness.add_sample(build_cluster(web=100), 15) == {}
    assert not harness.window.is_waiting
    result = harness.build_result()
    assert not any(node.hot_before or node.hot_after for node in result.nodes)
    assert "no node is over" in result.findings[0]
    assert (
        "usage of n1 was over the target for less than --usage-window (45s)"
        in harness.window.build_notes("complete")[0]
    )


def test_a_spike_that_begins_during_the_window_causes_no_move(start_pass):
    def build_with_api(cpu):
        return build_cluster(extra_apps=[App("api", ["n3"], 100, usage=(cpu, 0))])

    assert start_pass(build_with_api(0)).add_sample(build_with_api(800), 45) == {"web-0": "n2"}


@pytest.mark.parametrize("n2_samples", [(0, 2000, 2000), (2000, 0, 2000), (2000, 2000, 0)])
def test_a_destination_is_evaluated_at_its_peak(start_pass, n2_samples):
    # `api` fits on n2 at every sample, so that the pass waits. `web` fits only at the lowest.
    first, second, third = (
        build_cluster(n1=1500, n2=cpu, extra_apps=[App("api", ["n1"], 100, usage=(600, 0))]) for cpu in n2_samples
    )
    harness = start_pass(first)
    assert harness.add_sample(second, 30) == {}
    assert harness.add_sample(third, 45) == {"api-0": "n2"}


@pytest.mark.parametrize("cluster", [build_cluster(web=100), build_cluster(n2=2400)], ids=["balanced", "no capacity"])
def test_a_pass_without_a_possible_move_does_not_wait(monkeypatch, cluster):
    harness = WindowHarness(monkeypatch, cluster)
    assert harness.plan_moves() == {}
    assert not (harness.window.is_waiting or harness.sampler.is_running)


def test_a_window_of_zero_acts_on_one_sample(monkeypatch):
    assert WindowHarness(monkeypatch, build_cluster(), window_seconds=0).plan_moves() == {"web-0": "n2"}


def test_a_repeated_sample_does_not_cover_the_window(start_pass):
    harness = start_pass(cluster := build_cluster())
    assert harness.add_sample(cluster, 45, timestamp_offset=0) == {}
    assert harness.add_sample(cluster, 60) == {"web-0": "n2"}


def test_a_short_window_needs_no_new_timestamp(start_pass):
    harness = start_pass(cluster := build_cluster(), window_seconds=1)
    assert harness.add_sample(cluster, 0.7, timestamp_offset=0) == {}
    assert harness.add_sample(cluster, 1, timestamp_offset=0) == {"web-0": "n2"}


@pytest.mark.parametrize("later_cluster", [build_cluster(), None], ids=["same timestamp", "failed read"])
def test_without_a_new_sample_the_pod_is_held_after_a_timeout(start_pass, later_cluster):
    harness = start_pass(build_cluster())
    assert harness.add_sample(later_cluster, 90, timestamp_offset=0) == {}
    assert harness.window.is_waiting
    assert harness.add_sample(later_cluster, 105, timestamp_offset=0) == {}
    assert not harness.window.is_waiting
    assert [(pod.pod, pod.reason) for pod in harness.build_result().held] == [("web-0", "missing-metrics")]


def test_other_moves_start_meanwhile_unless_they_would_use_up_the_eviction_limit(monkeypatch):
    cluster = build_cluster(web=1900, extra_apps=[App("twin", ["n3", "n3"], 100, usage=(10, 0))])
    strategies = {"RemoveDuplicates": {}, **STRATEGIES}
    harness = WindowHarness(monkeypatch, cluster, strategies=strategies)
    assert list(harness.plan_moves()) == ["twin-0"]
    assert harness.window.is_waiting

    expected = cluster.plan_pass(build_policy(strategies), max_evictions=1).moves
    harness = WindowHarness(monkeypatch, cluster, strategies=strategies, max_evictions=1)
    assert harness.plan_moves() == {}
    assert harness.add_sample(cluster, 45) == expected == {"web-0": "n2"}


@pytest.mark.parametrize("replacement_name", ["web-0", "web-new"])
def test_a_sample_after_a_move_is_reverted_to_the_initial_placement(replacement_name):
    snapshot = build_cluster().build_snapshot()
    initial, old_pod = snapshot.usage[METRICS_API], next(pod for pod in snapshot.pods.values() if pod.name == "web-0")
    replacement = replace(old_pod, name=replacement_name, node="n2")
    nodes = {"n1": {"cpu": 2000}, "n2": {"cpu": 300}, "n3": {"cpu": 2400}}
    sample = Usage(nodes, {replacement.key: {"cpu": 300}})
    revert_moves(sample, initial, [old_pod], [replacement])
    merged = merge_sample(initial, sample)
    assert (
        (merged.nodes, merged.pods) == (merged.sustained.nodes, merged.sustained.pods) == (initial.nodes, initial.pods)
    )


def test_merged_samples_are_the_minimum_and_the_maximum():
    random = Random(1)
    values = [random.randrange(4000) for _ in range(20)]
    usage, *samples = (Usage({"n1": {"cpu": value}}, {"a/b": {"cpu": value // 2}}) for value in values)
    for sample in [*samples, Usage()]:
        usage = merge_sample(usage, sample)
    assert (usage.sustained.nodes["n1"]["cpu"], usage.nodes["n1"]["cpu"]) == (min(values), max(values))
    assert (usage.sustained.pods["a/b"]["cpu"], usage.pods["a/b"]["cpu"]) == (min(values) // 2, max(values) // 2)


def test_the_sampler_passes_an_unexpected_error_to_its_caller():
    sampler = UsageSampler(lambda: 1 / 0, 0.001)
    sampler.start()
    with pytest.raises(ZeroDivisionError):
        wait_until("the sampler to fail", sampler.pop_batches)
