import random
from unittest.mock import patch

from rebalancer.cluster.api.core import Taint
from rebalancer.cluster.api.pods import Toleration
from rebalancer.scheduler import taints
from rebalancer.scheduler.nodes import HARD_EFFECTS, SOFT_EFFECT
from rebalancer.scheduler.taints import TaintIndex, tolerates_taint

KEYS, VALUES, EFFECTS = ["a", "b"], ["", "1", "5", "x"], [*HARD_EFFECTS, SOFT_EFFECT]
OPERATORS = ["", "Equal", "Exists", "Gt", "Lt"]


def test_the_index_counts_the_same_taints_as_a_comparison_of_every_pair():
    rng, total_count = random.Random(1), 0
    for _ in range(300):
        nodes_by_taint = {
            Taint(*map(rng.choice, (KEYS, VALUES, EFFECTS))): rng.sample(range(4), rng.randint(1, 3))
            for _ in range(rng.randrange(6))
        }
        tolerations = tuple(
            Toleration(*map(rng.choice, (["", *KEYS], OPERATORS, VALUES, ["", *EFFECTS])))
            for _ in range(rng.randrange(5))
        )
        untolerated = [
            nodes
            for taint, nodes in nodes_by_taint.items()
            if taint.effect in HARD_EFFECTS and not tolerates_taint(tolerations, taint)
        ]
        index = TaintIndex(nodes_by_taint, 4)
        counts = index.count_untolerated(tolerations, index.match_effects(HARD_EFFECTS)).tolist()
        assert counts == [sum(node in nodes for nodes in untolerated) for node in range(4)]
        total_count += sum(counts)
    assert total_count


def test_the_number_of_comparisons_is_linear_in_the_distinct_taints():
    index = TaintIndex({Taint("team", str(node), "NoSchedule"): [node] for node in range(500)}, 500)
    with patch.object(taints, "tolerates_taint", wraps=tolerates_taint) as compare:
        for node in range(500):
            counts = index.count_untolerated(
                (Toleration("team", "Equal", str(node)),), index.match_effects(HARD_EFFECTS)
            )
            assert (counts == 0).nonzero()[0].tolist() == [node]
    assert compare.call_count == 500
