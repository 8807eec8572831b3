"""NodeResourcesBalancedAllocation prefers nodes whose CPU and memory would be equally full.

From 1.36 it scores how much the pod improves that balance.
"""

import numpy as np

from rebalancer.scheduler.arrays import FloatArray
from rebalancer.scheduler.capacity import Capacity


def should_skip(cpu: int, memory: int, minor: int) -> bool:
    """Returns whether the plugin skips a pod that requests `cpu` and `memory`, in Kubernetes 1.`minor`."""
    return not cpu and not memory and minor >= 33


def score_nodes(requested: FloatArray, incoming: FloatArray, capacity: Capacity, minor: int) -> FloatArray:
    """Returns each node's score. `requested` and `incoming` each have a row for CPU and a row for memory."""
    after = _compute_balance(requested + incoming, capacity)
    return after if minor < 36 else 50 + np.floor((50 + after - _compute_balance(requested, capacity)) / 2)


def _compute_balance(requested: FloatArray, capacity: Capacity) -> FloatArray:
    fractions = np.minimum(requested, capacity.divisors) / capacity.divisors
    # The standard deviation of two fractions is half of their difference, and that of one fraction is 0.
    deviation = np.abs(fractions[0] - fractions[1]) * (capacity.resource_counts - 1.0) / 2.0
    balance: FloatArray = np.trunc((1.0 - deviation) * 100.0)
    return balance
