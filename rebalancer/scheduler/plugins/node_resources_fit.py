"""NodeResourcesFit rejects nodes that lack the free capacity for a pod's requests.

It prefers the least allocated nodes (LeastAllocated) or, if so configured, the most allocated (MostAllocated).
"""

import numpy as np

from rebalancer.cluster.quantities import Amounts
from rebalancer.scheduler.arrays import FloatArray, Mask
from rebalancer.scheduler.capacity import Capacity
from rebalancer.scheduler.placement import Placement


def filter_nodes(placement: Placement, requests: Amounts) -> dict[str, Mask]:
    """Returns one mask per resource of `requests`, so that a report can name the insufficient resource."""
    requested, allocatable = placement.requested, placement.nodes.allocatable
    return {name: requested[name] + float(amount) <= allocatable[name] for name, amount in requests.items()}


def score_nodes(requested: FloatArray, capacity: Capacity, most_allocated: bool) -> FloatArray:
    """Returns each node's score. `requested` includes the incoming pod, and has a row for CPU and a row for memory."""
    allocated = np.minimum(requested, capacity.allocatable)
    percentages = np.floor(
        (allocated if most_allocated else capacity.allocatable - allocated) * 100.0 / capacity.divisors
    )
    mean: FloatArray = np.floor((percentages[0] + percentages[1]) / capacity.resource_counts)
    return mean
