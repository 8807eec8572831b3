"""Above 100 nodes the scheduler scores only a sample of the feasible nodes, and does not expose its start index."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from rebalancer.cluster.api.core import Node
from rebalancer.cluster.well_known import BETA_REGION, BETA_ZONE, REGION, ZONE
from rebalancer.scheduler.arrays import FloatArray, Indexes, Mask
from rebalancer.scheduler.nodes import NodeTable

_MIN_SAMPLE_SIZE = 100
# Fitted to the samples that kube-scheduler 1.34.3 logged at 110, 250 and 1,000 nodes (docs/prediction.md).
SPLIT_SAMPLE_PROBABILITY = 1 / 3


def get_sample_size(node_count: int, percentage: int = 0) -> int:
    if node_count < _MIN_SAMPLE_SIZE:
        return node_count
    return max(_MIN_SAMPLE_SIZE, node_count * min(100, percentage or max(5, 50 - node_count // 125)) // 100)


def get_search_orders(table: NodeTable) -> list[Indexes]:
    """Returns the scheduler's possible iteration orders over `table`: round-robin by zone, in discovery order.

    That is by name if the scheduler started after the nodes joined, and by age if it started before.
    """

    def get_zone(node: Node) -> tuple[str, str]:
        labels = node.metadata.labels
        return labels.get(BETA_REGION, labels.get(REGION, "")), labels.get(BETA_ZONE, labels.get(ZONE, ""))

    def get_creation_time(node_index: int) -> float:
        timestamp = table.nodes[node_index].metadata.creation_timestamp
        return timestamp.timestamp() if timestamp else 0

    def interleave_zones(discovery_order: list[int]) -> Indexes:
        zone_counts: Counter[tuple[str, str]] = Counter()
        zone_ranks: dict[tuple[str, str], int] = {}
        sort_keys = {}
        for node_index in discovery_order:
            key = get_zone(table.nodes[node_index])
            sort_keys[node_index] = (zone_counts[key], zone_ranks.setdefault(key, len(zone_ranks)))
            zone_counts[key] += 1
        return np.array(sorted(discovery_order, key=sort_keys.__getitem__), np.intp)

    by_name = list(range(table.size))
    by_age = sorted(by_name, key=get_creation_time)
    return [
        interleave_zones(discovery_order) for discovery_order in ([by_name] if by_age == by_name else [by_name, by_age])
    ]


def compute_window_maxima(values: FloatArray, size: int) -> FloatArray:
    """Returns, for each start index, the maximum of the next `size` entries of `values`, wrapping around."""
    # Scores are small integers, and float32 values are compared twice as fast.
    maxima, span = np.concatenate((values, values[: size - 1]), dtype=np.float32), 1
    while span < size:
        step = min(span, size - span)
        maxima, span = np.maximum(maxima[:-step], maxima[step:]), span + step
    return maxima.astype(float)


class SampleModel(NamedTuple):
    """The sets of nodes that the scheduler may score, as indexes into the feasible nodes in search order.

    A sample always has `sample_size` nodes, which are usually consecutive. But the filter workers process chunks of
    nodes in parallel, and if one stalls, the others fill the sample with later nodes. So a sample is modelled as two
    blocks, which are either adjacent or split by a gap. An array of samples has one row for each of these two layouts,
    and one column for each start index.
    """

    feasible_count: int
    sample_size: int

    @property
    def block_size(self) -> int:
        return (self.sample_size + 1) // 2

    @property
    def second_block_offsets(self) -> tuple[int, int]:
        half = self.sample_size // 2
        return half, half + min(half, self.feasible_count - self.sample_size)

    def get_maxima(self, values: FloatArray) -> FloatArray:
        """Returns the greatest of `values` in each sample."""
        first = compute_window_maxima(values, self.block_size)
        wrapped, count = np.concatenate((first, first)), self.feasible_count
        return np.maximum(first, [wrapped[offset : offset + count] for offset in self.second_block_offsets])

    def get_probability(self, samples: Mask) -> float:
        """Returns the probability that the scheduler scores one of `samples`."""
        adjacent_count, split_count = map(np.count_nonzero, samples)
        return float(adjacent_count + SPLIT_SAMPLE_PROBABILITY * (split_count - adjacent_count)) / self.feasible_count

    def get_block_minima(self, sample_values: FloatArray) -> FloatArray:
        """Returns, for the block at each start index, the least value among the samples that contain it."""
        as_second = [np.roll(row, offset) for row, offset in zip(sample_values, self.second_block_offsets, strict=True)]
        minima: FloatArray = np.minimum(sample_values, as_second).min(axis=0)
        return minima

    def get_node_minima(self, block_values: FloatArray) -> FloatArray:
        """Returns, for each node, the least value among the blocks that contain it."""
        return np.roll(-compute_window_maxima(-block_values, self.block_size), self.block_size - 1)


def get_gaps(nodes: Mask, order: Indexes) -> Indexes:
    """Returns the number of steps along `order` from each of `nodes` to the next, wrapping round."""
    indexes = nodes.take(order).nonzero()[0]
    return np.concatenate((indexes[1:], indexes[:1] + len(order))) - indexes
