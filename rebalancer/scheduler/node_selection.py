"""Predicts which nodes the scheduler may select, given each feasible node's total score."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from rebalancer.scheduler.arrays import FloatArray, Indexes, Mask, get_max, has_any
from rebalancer.scheduler.normalization import RawScores
from rebalancer.scheduler.sampling import SampleModel, compute_window_maxima, get_gaps

MAX_RISK = 0.01
INFEASIBLE = -1.0
# With default settings, 10 consecutive samples cover 5,000 nodes, which is the most that Kubernetes supports.
_MAX_SAMPLES_TO_COVER = 10
# A sample can skip nodes, and other pods advance the scheduler's start index between two attempts.
_EXTRA_ATTEMPTS = 4


class NormalizedView(NamedTuple):
    """The totals, in search order, as some of the samples normalize them."""

    totals: FloatArray
    samples: Mask


class _ViewComparison(NamedTuple):
    """The comparison of acceptable and unacceptable nodes in one view."""

    unacceptable_totals: FloatArray
    best_acceptable_totals: FloatArray
    """Per sample. Negative infinity if the sample has no acceptable node."""
    lost_samples: Mask


@dataclass
class NodeScores:
    """The total scores of one scheduling cycle, and the nodes that could win it."""

    totals: FloatArray
    """Each node's total if all the feasible nodes were scored together, or INFEASIBLE if a filter rejects it."""
    candidates: Indexes
    """The feasible nodes."""
    sample_size: int
    search_orders: list[Indexes]
    """Each order that the scheduler may search the nodes in. Empty when it scores all the feasible ones."""
    raw_scores: Sequence[tuple[int, RawScores]] = ()
    """The scores that the scheduler normalizes within each sample, with their weights."""
    _best: Indexes | None = None

    def get_best_nodes(self) -> Indexes:
        """Returns the indexes of the nodes that tie for the highest total."""
        if self._best is None:
            is_feasible = len(self.candidates) > 0
            self._best = (self.totals == get_max(self.totals)).nonzero()[0] if is_feasible else self.candidates
        return self._best

    def copy_totals(self) -> "NodeScores":
        """Returns a copy with only the totals and the best nodes, which takes a tenth of the memory."""
        return NodeScores(
            self.totals.astype(np.int16), self.get_best_nodes(), self.sample_size, [], _best=self.get_best_nodes()
        )

    def find_possible_winners(self) -> Indexes:
        """Returns the indexes of the nodes that have the highest score in a block of some sample."""
        if not self.search_orders:
            return self.get_best_nodes()
        is_winner, model = np.zeros(len(self.totals), bool), self._sample_model
        for order, views in zip(self._orders, self._views, strict=True):
            for totals, samples in views:
                is_scored = model.get_block_minima(np.where(samples, 0.0, 1.0)) == 0
                block_maxima = np.where(is_scored, compute_window_maxima(totals, model.block_size), np.inf)
                is_winner[order[totals >= model.get_node_minima(block_maxima)]] = True
        is_winner[self.get_best_nodes()] = True
        return np.flatnonzero(is_winner)

    def find_unacceptable_winners(self, acceptable: Mask, can_retry: bool = False) -> Indexes:
        """Returns the unacceptable nodes that could win, or none if that risk is at most `MAX_RISK`.

        A tie counts as a loss: from 1.35 ties are not broken at random, so their probability is unknown. If `can_retry`
        is true, samples that have no acceptable node are ignored.
        """
        if not self.search_orders:
            return np.flatnonzero(~acceptable & (self.totals >= (self.totals * acceptable).max(initial=0)))
        if self._are_dominant_nodes_sufficient(acceptable, can_retry):
            return np.zeros(0, np.intp)
        is_winner, model = np.zeros(len(self.totals), bool), self._sample_model
        for order, views in zip(self._orders, self._views, strict=True):
            if not (comparisons := self._compare_views(acceptable[order], views)):
                continue
            lost = reduce(np.logical_or, [comparison.lost_samples for comparison in comparisons])
            missed = comparisons[0].best_acceptable_totals == -np.inf
            if model.get_probability(lost & ~missed if can_retry else lost) <= MAX_RISK:
                continue
            # No taint can win a sample without an acceptable node, so its nodes count only if it alone is too likely.
            if can_retry or model.get_probability(missed) <= MAX_RISK:
                lost = lost & ~missed
            for unacceptable_totals, best_totals, lost_in_view in comparisons:
                thresholds = model.get_block_minima(np.where(lost & lost_in_view, best_totals, np.inf))
                is_winner[order[unacceptable_totals >= model.get_node_minima(thresholds)]] = True
        return np.flatnonzero(is_winner & ~acceptable)

    def has_dominant_node_in_every_sample(self, acceptable: Mask) -> bool:
        """Returns whether a fast sufficient condition shows that an `acceptable` node wins.

        False if the scheduler does not sample.
        """
        return bool(self.search_orders) and self._is_in_every_block(self._find_dominant_nodes(acceptable))

    def is_likely_to_miss(self, acceptable: Mask) -> bool:
        """Returns whether the probability of a sample without an `acceptable` node exceeds `MAX_RISK`."""
        if not self.search_orders:
            return False
        model = self._sample_model
        if self._is_in_every_block(acceptable & (self.totals > INFEASIBLE)):
            return False
        return any(
            self._get_miss_rate(acceptable, order) > 2 * MAX_RISK  # The adjacent layout alone exceeds the risk.
            or model.get_probability(model.get_maxima(acceptable[order].astype(float)) == 0) > MAX_RISK
            for order in self._orders
        )

    def is_likely_to_select(self, acceptable: Mask, can_retry: bool) -> bool:
        """Returns whether the scheduler will select an `acceptable` node, on the first attempt unless `can_retry`."""
        if not has_any(acceptable[self.candidates]):
            return False
        if not (can_retry and self.search_orders):
            return not len(self.find_unacceptable_winners(acceptable))
        if self._covering_sample_count <= _MAX_SAMPLES_TO_COVER and has_any(self._find_dominant_nodes(acceptable)):
            return True
        attempt_count = min(self._covering_sample_count, _MAX_SAMPLES_TO_COVER)
        for order, views in zip(self._orders, self._views, strict=True):
            lost = np.zeros(len(order), bool)
            for comparison in self._compare_views(acceptable[order], views):
                lost |= comparison.lost_samples[0]
            # Each attempt's sample starts where the previous one ended.
            attempts = [np.roll(lost, -attempt * self.sample_size) for attempt in range(attempt_count)]
            if reduce(np.logical_and, attempts).mean() > MAX_RISK:
                return False
        return True

    def get_max_retries(self) -> int:
        """Returns how many retries it may take to sample every feasible node. 0 if all are scored at once."""
        return (
            min(self._covering_sample_count, _MAX_SAMPLES_TO_COVER) - 1 + _EXTRA_ATTEMPTS if self.search_orders else 0
        )

    def _compare_views(self, is_acceptable: Mask, views: list[NormalizedView]) -> list[_ViewComparison]:
        """Returns a comparison for each of `views` in which an unacceptable node could win.

        Arrays are in search order.
        """
        model, comparisons = self._sample_model, []
        for totals, samples in views:
            unacceptable_totals = np.where(is_acceptable, -np.inf, totals)
            best_totals = model.get_maxima(np.where(is_acceptable, totals, -np.inf))
            if best_totals.min() <= unacceptable_totals.max():
                comparisons.append(
                    _ViewComparison(
                        unacceptable_totals,
                        best_totals,
                        samples & (model.get_maxima(unacceptable_totals) >= best_totals),
                    )
                )
        return comparisons

    def _find_dominant_nodes(self, acceptable: Mask) -> Mask:
        """Returns the `acceptable` nodes that outscore the unacceptable ones in any sample that contains them.

        A sample can only widen the lead of a node that has the best raw value of every normalized score. So it is
        enough that such a node outscores all the unacceptable nodes by more than the rounding error.
        """
        if any(scores.ignored is not None for _, scores in self.raw_scores):
            return np.zeros(len(acceptable), bool)
        rounding = sum(weight for weight, _ in self.raw_scores)
        # Products and indexes are several times quicker here than selecting by an irregular mask.
        dominant_nodes = self.totals > get_max(self.totals * ~acceptable) + rounding
        if self.raw_scores:
            has_best_raw_scores = np.zeros(len(dominant_nodes), bool)
            has_best_raw_scores[self.candidates] = reduce(
                np.logical_and, [scores.find_best_nodes() for _, scores in self.raw_scores]
            )
            dominant_nodes &= has_best_raw_scores
        return dominant_nodes

    def _are_dominant_nodes_sufficient(self, acceptable: Mask, can_retry: bool) -> bool:
        """Returns whether the dominant nodes alone make an `acceptable` result likely. It scores no sample."""
        dominant_nodes = self._find_dominant_nodes(acceptable)
        if self._is_in_every_block(dominant_nodes):
            return True
        return can_retry and all(
            self._get_miss_rate(dominant_nodes, order) - self._get_miss_rate(acceptable, order) <= MAX_RISK
            for order in self._orders
        )

    def _is_in_every_block(self, nodes: Mask) -> bool:
        """Whether each block of each sample includes one of `nodes`, which must be feasible."""
        max_gap = self._sample_model.block_size

        def is_dense(order: Indexes) -> bool:
            gaps = get_gaps(nodes, order)
            return len(gaps) > 0 and gaps.item(gaps.argmax()) <= max_gap

        # Leaving out the infeasible nodes can only shorten a gap, and mostly there is no need to.
        return all(map(is_dense, self.search_orders)) or all(map(is_dense, self._orders))

    def _get_miss_rate(self, nodes: Mask, order: Indexes) -> float:
        """Returns the fraction of the samples of consecutive nodes that contain none of `nodes`."""
        gaps = get_gaps(nodes, order)
        return float(np.maximum(gaps - self.sample_size, 0).sum()) / len(order) if len(gaps) else 1.0

    @property
    def _sample_model(self) -> SampleModel:
        return SampleModel(len(self.candidates), self.sample_size)

    @property
    def _covering_sample_count(self) -> int:
        return math.ceil(len(self.candidates) / self.sample_size)

    @cached_property
    def _orders(self) -> list[Indexes]:
        feasible = self.totals > INFEASIBLE
        return [order.take(feasible.take(order).nonzero()[0]) for order in self.search_orders]

    @cached_property
    def _views(self) -> list[list[NormalizedView]]:
        return [list(self._iter_views(order)) for order in self._orders]

    def _iter_views(self, order: Indexes) -> Iterator[NormalizedView]:
        """Yields one view for each way in which samples normalize the relative scores. Most pods have one to three."""
        totals, shape = self.totals[order], (2, len(order))
        varying = [
            (weight, scores) for weight, scores in self.raw_scores if np.ptp(scores.raw) or scores.ignored is not None
        ]
        if not varying:
            yield NormalizedView(totals, np.ones(shape, bool))
            return
        candidate_indexes = np.empty(len(self.totals), np.intp)
        candidate_indexes[self.candidates] = np.arange(len(order))
        weighted_scores = [(weight, scores.select_nodes(candidate_indexes[order])) for weight, scores in varying]
        for weight, scores in weighted_scores:
            totals -= weight * scores.normalize_scores()
        bounds = np.array(
            [bound.ravel() for _, scores in weighted_scores for bound in scores.get_sample_ranges(self._sample_model)]
        )
        for ranges, runs in _group_equal_columns(bounds).items():
            scaled, samples = totals.copy(), np.zeros(bounds.shape[1], bool)
            for (weight, scores), minimum, maximum in zip(weighted_scores, ranges[::2], ranges[1::2], strict=True):
                scaled += weight * scores.normalize_within_range(minimum, maximum)
            for first, end in runs:
                samples[first:end] = True
            yield NormalizedView(scaled, samples.reshape(shape))


def _group_equal_columns(bounds: FloatArray) -> dict[tuple[float, ...], list[tuple[int, int]]]:
    """Groups the equal columns of `bounds`, and returns the index ranges that each group covers."""
    edges = [0, *(np.flatnonzero((bounds[:, 1:] != bounds[:, :-1]).any(axis=0)) + 1).tolist(), bounds.shape[1]]
    ranges = defaultdict(list)
    for start, end in pairwise(edges):
        ranges[tuple(bounds[:, start].tolist())].append((start, end))
    return ranges
