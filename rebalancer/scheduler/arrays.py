"""Per-node values are arrays, in the order of `NodeTable.names`."""

import numpy as np
from numpy.typing import NDArray

Mask = NDArray[np.bool_]
Indexes = NDArray[np.intp]
NodeIndexer = Indexes | slice
ALL = slice(None)
# Amounts are integers below 2**53, which floats represent exactly, and float division is much faster than integer
# division.
FloatArray = NDArray[np.float64]
Scores = NDArray[np.int16]


# Each move calls these about twenty times. argmax and argmin have a third of the overhead of `any`, `max` and `min`.
def has_any(mask: Mask) -> bool:
    return mask.size > 0 and bool(mask[mask.argmax()])


def get_max(values: FloatArray) -> float:
    return values.item(values.argmax())


def get_min(values: FloatArray) -> float:
    return values.item(values.argmin())
