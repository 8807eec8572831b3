from typing import NamedTuple

import numpy as np
import pytest

from rebalancer.scheduler import normalization
from rebalancer.scheduler.node_selection import INFEASIBLE, MAX_RISK, NodeScores
from rebalancer.scheduler.sampling import SPLIT_SAMPLE_PROBABILITY, compute_window_maxima, get_sample_size
from tests.support.objects import Node
from tests.support.scheduler.random_pods import PREFERRED
from tests.support.scheduler.scheduler_fixture import SchedulerFixture, build_pod

NORMALIZERS = (
    normalization.normalize_by_max,
    normalization.normalize_by_max_reversed,
    normalization.normalize_by_range,
    normalization.normalize_spread_scores,
)


@pytest.mark.parametrize(
    ("node_count", "expected_size"),
    [(99, 99), (100, 100), (200, 100), (250, 120), (500, 230), (1000, 420), (2000, 680), (5000, 500), (6000, 300)],
)
def test_scored_node_percentage_decreases_with_cluster_size(node_count, expected_size):
    assert get_sample_size(node_count) == expected_size


def test_configured_percentage_applies_above_100_nodes():
    assert [get_sample_size(1000, percentage) for percentage in (1, 30, 100)] == [100, 300, 1000]


def test_search_order_is_round_robin_across_zones_by_name_or_age():
    nodes = [Node(name, zone=zone).to_manifest() for name, zone in zip("abcde", "11122", strict=True)]
    for node, year in zip(nodes, (2025, 2024, 2023, 2021, 2022), strict=True):
        node["metadata"]["creationTimestamp"] = f"{year}-01-01T00:00:00Z"
    fixture = SchedulerFixture(*nodes)
    assert ["".join(fixture.get_node_names(order)) for order in fixture.scheduler.search_orders] == ["adbec", "dceba"]


def test_window_maxima_match_brute_force():
    rng = np.random.default_rng(1)
    for count in range(1, 40):
        values = rng.integers(-9, 30, count).astype(float)
        for size in range(1, count + 1):
            expected = [np.roll(values, -start)[:size].max() for start in range(count)]
            assert compute_window_maxima(values, size).tolist() == expected


class Sample(NamedTuple):
    probability: float
    nodes: np.ndarray
    totals: np.ndarray
    blocks: list[slice]


def generate_node_scores(rng):
    """Returns random `NodeScores` and, for each search order, every sample that they represent."""
    feasible = rng.random(rng.integers(30, 150)) < rng.choice((0.7, 1))
    nodes, feasible_count = np.flatnonzero(feasible), int(feasible.sum())
    window, fixed_scores = (
        int(rng.integers(10, max(11, feasible_count + 10))),
        rng.integers(0, rng.choice((3, 200)), feasible_count),
    )
    weighted_scores = [
        (
            2,
            normalization.RawScores(
                rng.poisson(rng.choice((0.05, 2)), feasible_count).astype(float), normalizer, ignored
            ),
        )
        for normalizer in rng.choice(NORMALIZERS, rng.integers(3))
        for ignored in [rng.random(feasible_count) < 0.3 if rng.random() < 0.3 else None]
    ]

    def score_sample(sample_indexes):
        return fixed_scores[sample_indexes] + sum(
            weight * raw_scores.select_nodes(sample_indexes).normalize_scores()
            for weight, raw_scores in weighted_scores
        )

    totals = np.full(len(feasible), INFEASIBLE)
    totals[nodes] = score_sample(np.arange(feasible_count))
    if feasible_count <= window:
        return NodeScores(totals, nodes, window, []), [[Sample(1, nodes, totals[nodes], [slice(None)])]]
    orders, block_size, half_window = (
        [rng.permutation(feasible_count) for _ in range(rng.integers(1, 3))],
        (window + 1) // 2,
        window // 2,
    )
    layouts = ((0, 1 - SPLIT_SAMPLE_PROBABILITY), (min(half_window, feasible_count - window), SPLIT_SAMPLE_PROBABILITY))
    samples = [
        [
            Sample(
                probability / feasible_count,
                nodes[indexes],
                score_sample(indexes),
                [slice(block_size), slice(block_size, None)],
            )
            for start in range(feasible_count)
            for gap, probability in layouts
            for indexes in [
                order.take(start + np.r_[:block_size, half_window + gap : half_window + gap + block_size], mode="wrap")
            ]
        ]
        for order in orders
    ]
    return NodeScores(totals, nodes, window, [nodes[order] for order in orders], weighted_scores), samples


def exceeds_max_risk(samples):
    return sum(sample.probability for sample in samples) > MAX_RISK + 1e-12


def get_unacceptable_winners(sample, acceptable):
    is_acceptable = acceptable[sample.nodes]
    return set(sample.nodes[~is_acceptable & (sample.totals >= sample.totals[is_acceptable].max(initial=0))])


@pytest.mark.parametrize("seed", range(40))
def test_possible_nodes_and_unacceptable_winners_match_brute_force(seed):
    rng = np.random.default_rng(seed)
    node_scores, samples_by_order = generate_node_scores(rng)
    blocks = [
        (sample.nodes[block], sample.totals[block])
        for samples in samples_by_order
        for sample in samples
        for block in sample.blocks
    ]
    winners = np.concatenate([nodes[totals == totals.max()] for nodes, totals in blocks])
    assert set(node_scores.find_possible_winners()) == {*node_scores.get_best_nodes(), *winners}
    for acceptable_fraction in (0, 0.03, 0.1, 0.5, 0.95, 1):
        acceptable = rng.random(len(node_scores.totals)) < acceptable_fraction
        expected, expected_with_retries, is_likely_to_miss = set(), set(), False
        for samples in samples_by_order:
            missed_samples = [sample for sample in samples if not acceptable[sample.nodes].any()]
            lost_samples = [
                sample
                for sample in samples
                if acceptable[sample.nodes].any() and get_unacceptable_winners(sample, acceptable)
            ]
            is_likely_to_miss |= exceeds_max_risk(missed_samples)
            if exceeds_max_risk(lost_samples + missed_samples):
                expected.update(
                    *(
                        get_unacceptable_winners(sample, acceptable)
                        for sample in lost_samples + missed_samples * exceeds_max_risk(missed_samples)
                    )
                )
            if exceeds_max_risk(lost_samples):
                expected_with_retries.update(*(get_unacceptable_winners(sample, acceptable) for sample in lost_samples))
        assert set(node_scores.find_unacceptable_winners(acceptable)) == expected
        if node_scores.search_orders:
            assert node_scores.is_likely_to_miss(acceptable) == is_likely_to_miss
            # The fast path ignores split samples, since an unacceptable winner in one only causes a retry.
            assert set(node_scores.find_unacceptable_winners(acceptable, can_retry=True)) in (
                expected_with_retries,
                set(),
            )


def build_node_scores(totals):
    nodes = np.arange(len(totals))
    return NodeScores(np.array(totals, float), nodes, get_sample_size(len(totals)), [nodes])


@pytest.mark.parametrize(
    ("node_count", "acceptable_nodes", "expected"),
    [
        (110, range(10), True),  # kube-scheduler 1.34.3 missed these nodes in 0.7% of its samples.
        (110, range(5), False),  # 4.6%
        (250, range(50), False),
        (250, range(0, 250, 25), True),
        # Every contiguous window of 420 nodes contains one, but a split sample may not.
        (1000, range(0, 1000, 334), False),
    ],
)
def test_a_single_attempt_needs_an_acceptable_node_in_nearly_every_sample(node_count, acceptable_nodes, expected):
    acceptable = np.isin(np.arange(node_count), acceptable_nodes)
    node_scores = build_node_scores(400 + 50 * acceptable)
    assert node_scores.is_likely_to_select(acceptable, can_retry=False) == expected
    assert node_scores.is_likely_to_select(acceptable, can_retry=True)


def test_with_retries_only_the_samples_that_have_an_acceptable_node_need_steering():
    totals = np.full(5000, 400)
    totals[[0, 30, 2500]] = 450, 500, 500
    assert build_node_scores(totals).find_unacceptable_winners(np.arange(5000) == 0, can_retry=True).tolist() == [30]


@pytest.mark.parametrize(("better_nodes", "expected"), [([], True), ([1, 249], False)])
def test_retries_succeed_only_if_a_consecutive_sample_selects_an_acceptable_node(better_nodes, expected):
    totals = np.full(250, 400)
    totals[0], totals[better_nodes] = 450, 500
    assert build_node_scores(totals).is_likely_to_select(np.arange(250) == 0, can_retry=True) == expected


@pytest.mark.parametrize(("node_count", "expected"), [(110, 5), (250, 6), (5000, 13), (6000, 13)])
def test_the_number_of_retries_is_bounded(node_count, expected):
    node_scores = build_node_scores([450] + [400] * (node_count - 1))
    assert node_scores.get_max_retries() == expected
    assert node_scores.is_likely_to_select(np.arange(node_count) == 0, can_retry=True) == (node_count <= 5000)


@pytest.mark.parametrize("seed", range(10))
def test_node_scores_without_windows_keep_totals_and_best_nodes(seed):
    node_scores, _ = generate_node_scores(np.random.default_rng(seed))
    reduced_scores = node_scores.copy_totals()
    assert (reduced_scores.totals.tolist(), reduced_scores.get_best_nodes().tolist()) == (
        node_scores.totals.tolist(),
        node_scores.get_best_nodes().tolist(),
    )


def test_unschedulable_pod_has_no_possible_nodes():
    fixture = SchedulerFixture(Node("a"))
    node_scores = fixture.simulate_scheduling(build_pod(cpu="100")).score_nodes()
    assert (
        len(node_scores.find_possible_winners()),
        len(node_scores.find_unacceptable_winners(fixture.placement.nodes.no_nodes)),
    ) == (0, 0)


def test_low_weight_preference_gets_the_maximum_score_in_a_window_without_the_high_weight_node():
    kinds = ["strong", *["plain", "slight"] * 200]
    nodes = [
        Node(f"n{index:03}", cpu=2000 if kind == "slight" else 4000, labels={"kind": kind})
        for index, kind in enumerate(kinds)
    ]
    preferred = [
        {"weight": weight, "preference": {"matchExpressions": [{"key": "kind", "operator": "In", "values": [kind]}]}}
        for kind, weight in (("strong", 100), ("slight", 1))
    ]
    node_scores = (
        SchedulerFixture(*nodes)
        .simulate_scheduling(build_pod(cpu="1", affinity={"nodeAffinity": {PREFERRED: preferred}}))
        .score_nodes()
    )
    assert {kinds[node] for node in node_scores.find_unacceptable_winners(np.array(kinds) != "slight")} == {"slight"}
