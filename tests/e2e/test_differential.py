"""Compares the model with the real kube-scheduler.

Ties are broken at random, so a seed determines the pods but not the run.
"""

from statistics import mean

import pytest

from rebalancer.cluster.snapshot import parse_minor_version
from rebalancer.sandbox.binaries import DEFAULT_VERSION, SandboxSettings
from rebalancer.scheduler.model import ABSOLUTE_PLUGINS, FIT, WEIGHTS
from tests.support.e2e.differential import Comparison
from tests.support.scheduler.random_clusters import GPU

# Seed, nodes, scoring, pods.
CLUSTERS = (
    (1, 8, "LeastAllocated", 120),
    (2, 20, "LeastAllocated", 220),
    (3, 25, "MostAllocated", 220),
    (4, 250, "LeastAllocated", 200),
)
FILTERS = {
    "NodeUnschedulable",
    "TaintToleration",
    "NodeAffinity",
    "NodePorts",
    *(f"{FIT} ({resource})" for resource in ("cpu", "memory", "pods", "ephemeral-storage", "hugepages-2Mi", GPU)),
    "VolumeRestrictions",
    "NodeVolumeLimits",
    "VolumeBinding",
    "VolumeZone",
    "PodTopologySpread",
    "InterPodAffinity",
}


@pytest.fixture(scope="module")
def trials(sandbox, pytestconfig):
    max_trials = pytestconfig.getoption("max_trials")
    return [
        trial
        for seed, node_count, scoring, pod_count in CLUSTERS
        for trial in Comparison(sandbox, seed, node_count, scoring).run_trials(min(pod_count, max_trials or pod_count))
    ]


@pytest.fixture
def bound_trials(trials):
    return [trial for trial in trials if trial.bound_node]


def test_the_selected_kubernetes_version_runs(sandbox, pytestconfig):
    expected_minor = parse_minor_version(pytestconfig.getoption("kubernetes_version"))
    if SandboxSettings().binaries and pytestconfig.getoption("kubernetes_version") == DEFAULT_VERSION:
        pytest.skip("REBALANCER_SANDBOX_BINARIES selects the version")
    assert parse_minor_version(sandbox.api.get("/version")["gitVersion"]) == expected_minor


def test_trials_are_numerous_and_cover_every_filter_and_score_plugin(trials, bound_trials, pytestconfig):
    if pytestconfig.getoption("max_trials"):
        pytest.skip("--max-trials reduces the coverage")
    assert len(bound_trials) >= 300
    assert len(trials) - len(bound_trials) >= 30
    assert sum(trial.is_sampled for trial in bound_trials) >= 50
    assert {name for trial in trials for name in trial.rejecting_filters} == FILTERS
    assert {plugin for trial in trials for node in trial.real_scores.values() for plugin in node} == {
        *WEIGHTS,
        *ABSOLUTE_PLUGINS,
    }


def test_the_model_and_the_scheduler_always_agree_on_whether_a_pod_is_schedulable(trials):
    assert [trial for trial in trials if bool(trial.bound_node) != bool(trial.feasible)] == []


def test_model_and_scheduler_find_the_same_feasible_nodes(bound_trials):
    for trial in bound_trials:
        scored_nodes = set(trial.real_scores) or {trial.bound_node}
        assert scored_nodes <= trial.feasible, trial.pod
        assert len(scored_nodes) == min(len(trial.feasible), trial.sample_size), trial.pod


def test_every_plugin_gives_every_node_the_same_score(bound_trials):
    for trial in bound_trials:
        assert trial.scores == trial.real_scores, trial.pod


def test_without_sampling_the_predicted_set_is_exactly_the_top_scoring_nodes(bound_trials):
    for trial in bound_trials:
        if not trial.is_sampled:
            totals = {node: sum(scores.values()) for node, scores in trial.real_scores.items()} or {trial.bound_node: 0}
            top_nodes = {node for node, total in totals.items() if total == max(totals.values())}
            assert trial.bound_node in top_nodes == trial.possible == trial.best, trial.pod


def test_at_least_99_percent_of_pods_are_scheduled_on_a_predicted_node(bound_trials):
    mispredicted_pods = [trial.pod for trial in bound_trials if trial.bound_node not in trial.possible]
    assert len(mispredicted_pods) <= len(bound_trials) // 100


def test_the_predicted_set_is_small(bound_trials):
    assert mean(len(trial.possible) == 1 for trial in bound_trials if not trial.is_sampled) > 0.8
    assert mean(len(trial.possible) / len(trial.feasible) for trial in bound_trials if trial.is_sampled) < 0.1
