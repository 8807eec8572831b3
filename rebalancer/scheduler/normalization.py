"""Scores that depend on which other nodes are scored: each plugin normalizes its raw scores by their range."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from rebalancer.scheduler import arrays
from rebalancer.scheduler.arrays import FloatArray, Indexes, Mask
from rebalancer.scheduler.sampling import SampleModel

Normalizer = Callable[[FloatArray, float, float], FloatArray]
"""Maps raw scores, their minimum and their maximum to scores from 0 to 100."""


def normalize_by_max(raw: FloatArray, minimum: float, maximum: float) -> FloatArray:
    return np.floor(raw * 100 / maximum) if maximum else np.zeros(len(raw))


def normalize_by_max_reversed(raw: FloatArray, minimum: float, maximum: float) -> FloatArray:
    return 100 - normalize_by_max(raw, minimum, maximum)


def normalize_by_range(raw: FloatArray, minimum: float, maximum: float) -> FloatArray:
    return np.trunc(100 * ((raw - minimum) / (maximum - minimum))) if maximum > minimum else np.zeros(len(raw))


def normalize_spread_scores(raw: FloatArray, minimum: float, maximum: float) -> FloatArray:
    return np.floor((maximum + minimum - raw) * 100 / maximum) if maximum else np.full(len(raw), 100.0)


class RawScores(NamedTuple):
    """One plugin's raw scores for the feasible nodes, with the function that normalizes them."""

    raw: FloatArray
    normalizer: Normalizer
    ignored: Mask | None = None
    """Nodes that score 0 and are left out of the range."""

    def select_nodes(self, indexes: Indexes) -> "RawScores":
        return RawScores(self.raw[indexes], self.normalizer, None if self.ignored is None else self.ignored[indexes])

    def normalize_scores(self) -> FloatArray:
        included = self.raw if self.ignored is None else self.raw[~self.ignored]
        if not len(included):
            return np.zeros(len(self.raw))
        return self.normalize_within_range(arrays.get_min(included), arrays.get_max(included))

    def find_best_nodes(self) -> Mask:
        """Returns the mask of the nodes with the best raw score."""
        is_lower_better = self.normalizer in (normalize_by_max_reversed, normalize_spread_scores)
        best_nodes: Mask = self.raw == (arrays.get_min(self.raw) if is_lower_better else arrays.get_max(self.raw))
        return best_nodes

    def normalize_within_range(self, minimum: float, maximum: float) -> FloatArray:
        if minimum > maximum:  # Every node of the window is ignored.
            return np.zeros(len(self.raw))
        scores = self.normalizer(self.raw, minimum, maximum)
        return scores if self.ignored is None else scores * ~self.ignored

    def get_sample_ranges(self, samples: SampleModel) -> tuple[FloatArray, FloatArray]:
        """Returns the minimum and the maximum raw score in each of `samples`."""
        low, high = (
            samples.get_maxima(values if self.ignored is None else np.where(self.ignored, -np.inf, values))
            for values in (-self.raw, self.raw)
        )
        return -low, high
