"""Matches tolerations with the nodes' taints, without comparing every toleration with every taint."""

import re
from collections import defaultdict

import numpy as np

from rebalancer.cluster.api.core import Taint
from rebalancer.cluster.api.pods import Toleration
from rebalancer.cluster.selectors import Requirement
from rebalancer.scheduler.arrays import FloatArray, Indexes, Mask
from rebalancer.scheduler.caching import cache_method

Tolerations = tuple[Toleration, ...]

_PLAIN_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")
_TOLERATION_CACHE_SIZE = 8192


def tolerates_taint(tolerations: Tolerations, taint: Taint) -> bool:
    return any(
        toleration.effect in ("", taint.effect)
        and toleration.key in ("", taint.key)
        and _matches_taint_value(toleration, taint.value)
        for toleration in tolerations
    )


def _matches_taint_value(toleration: Toleration, value: str) -> bool:
    """Returns whether `toleration` matches a taint's `value`.

    The API server admits Gt and Lt only if their feature gate is on, so they are always evaluated.
    """
    if toleration.operator not in ("Gt", "Lt"):
        return toleration.operator == "Exists" or (toleration.operator in ("", "Equal") and toleration.value == value)
    are_numbers = all(
        _PLAIN_INTEGER.fullmatch(text) and -(2**63) <= int(text) < 2**63 for text in (value, toleration.value)
    )
    return are_numbers and Requirement(toleration.key, toleration.operator, (toleration.value,)).matches_value(value)


class TaintIndex:
    """The distinct taints of a cluster. Its masks have one entry for each of `taints`."""

    def __init__(self, nodes_by_taint: dict[Taint, list[int]], node_count: int) -> None:
        self.taints, self._node_count = list(nodes_by_taint), node_count
        self._indexes: defaultdict[tuple[str, str | None], list[int]] = defaultdict(list)
        """The indexes of `taints`, by key and value. A value of None stands for every value."""
        for index, taint in enumerate(self.taints):
            self._indexes[taint.key, None].append(index)
            self._indexes[taint.key, taint.value].append(index)
        # Each of these has one entry for each pair of a taint and a node that has it.
        self._pair_nodes = np.array([node for nodes in nodes_by_taint.values() for node in nodes], np.intp)
        self._pair_taints = np.repeat(np.arange(len(self.taints)), np.fromiter(map(len, nodes_by_taint.values()), int))
        self._find_tolerated = cache_method(self._find_tolerated_indexes, _TOLERATION_CACHE_SIZE)
        self.match_effects = cache_method(self._match_effects, None)

    def _match_effects(self, effects: tuple[str, ...]) -> Mask:
        return np.array([taint.effect in effects for taint in self.taints], bool)

    def _find_tolerated_indexes(self, toleration: Toleration) -> Indexes:
        value = toleration.value if toleration.operator in ("", "Equal") else None
        candidates = self._indexes.get((toleration.key, value), ()) if toleration.key else range(len(self.taints))
        return np.array([index for index in candidates if tolerates_taint((toleration,), self.taints[index])], np.intp)

    def count_untolerated(self, tolerations: Tolerations, selected_taints: Mask) -> FloatArray:
        """Returns, per node, the number of its `selected_taints` that `tolerations` do not match."""
        untolerated = selected_taints.copy()
        for toleration in tolerations:
            untolerated[self._find_tolerated(toleration)] = False
        counts = np.bincount(self._pair_nodes, untolerated[self._pair_taints], self._node_count)
        return counts.astype(float, copy=False)
