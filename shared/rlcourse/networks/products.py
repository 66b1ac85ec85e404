"""Inputs that are products of two observations, which a small network is slow to learn for itself."""

import numpy as np

from rlcourse.base.arrays import Array
from rlcourse.base.jit import kernel

ONE = -1  # in place of an observation's index


@kernel
def multiply(rows: Array, pairs: Array, out: Array) -> None:
    """out[:, k] = rows[:, pairs[k, 0]] * rows[:, pairs[k, 1]]."""
    for i in range(len(rows)):
        for k in range(len(pairs)):
            first, second = np.uintp(pairs[k, 0]), pairs[k, 1]
            out[i, k] = rows[i, first] if second == ONE else rows[i, first] * rows[i, np.uintp(second)]
