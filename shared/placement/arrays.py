"""The array types of placement. Unless a name says otherwise, an array has one entry a node."""

import numpy as np
from numpy.typing import NDArray

Mask = NDArray[np.bool_]
Counts = NDArray[np.int64]
Indexes = NDArray[np.intp]

# Amounts are exact in Python's integers, and are clamped to this on their way into an array.
LARGEST = 1 << 62


def running_total(values: Counts) -> Counts:
    """With a leading zero, so that the sum of `values[a:b]` is `total[b] - total[a]`."""
    total = np.zeros((len(values) + 1, *values.shape[1:]), np.int64)
    np.add.accumulate(values, out=total[1:])
    return total


def least(values: Counts, among: Mask) -> int:
    """`values[among].min()`, which takes four times as long."""
    chosen = values.compress(among)
    return int(chosen[chosen.argmin()])


def exact_sum(values: Counts) -> int:
    """Adds the high and low halves apart, since the whole may not fit 64 bits."""
    return (int((values >> 32).sum()) << 32) + int((values & 0xFFFFFFFF).sum())
