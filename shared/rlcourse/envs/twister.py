"""NumPy's legacy `RandomState` (the Mersenne Twister), with its state in a plain array.

Each compiled game owns a stream that a checkpoint can copy, and Pixelcopter's levels are the
original's, seed for seed.
"""

import numpy as np

from rlcourse.base.arrays import Array
from rlcourse.base.jit import kernel

WORDS = 624


def new_stream(seed: int) -> Array:
    """The generator's words, followed by the position of the next one."""
    return np.append(np.random.RandomState(seed).get_state(legacy=False)["state"]["key"], 0).astype(np.int64)


@kernel
def uniform(stream: Array, low: float, high: float) -> float:
    upper, lower = _next_word(stream) >> 5, _next_word(stream) >> 6
    return low + (high - low) * ((upper * 2**26 + lower) / 2**53)


@kernel
def integer(stream: Array, low: int, high: int) -> int:
    """From `low` up to, but not including, `high`."""
    mask = 1
    while mask < high - low - 1:
        mask = 2 * mask + 1
    while True:
        offset = _next_word(stream) & mask
        if offset < high - low:
            return low + offset


@kernel
def _next_word(stream: Array) -> int:
    i = stream[WORDS]
    stream[WORDS] = following = (i + 1) % WORDS
    mixed = (stream[i] & 0x80000000) | (stream[following] & 0x7FFFFFFF)
    stream[i] = word = stream[(i + 397) % WORDS] ^ (mixed >> 1) ^ (0x9908B0DF * (mixed & 1))
    word ^= word >> 11
    word ^= (word << 7) & 0x9D2C5680
    word ^= (word << 15) & 0xEFC60000
    return int(word ^ (word >> 18))
