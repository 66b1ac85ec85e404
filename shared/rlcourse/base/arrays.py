"""The array types that the package passes around."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
State = dict[str, Array]  # everything that must survive a stop, by name


def aligned_zeros(*shape: int) -> Array:
    """Float32 zeros that start on a cache line, so that no vector load straddles two."""
    size = int(np.prod(shape))
    spare = np.zeros(size + 16, np.float32)
    start = -spare.ctypes.data % 64 // 4
    return spare[start : start + size].reshape(shape)


def nested(**parts: State) -> State:
    return {f"{prefix}/{name}": array for prefix, part in parts.items() for name, array in part.items()}


def part(state: State, prefix: str) -> State:
    """Undo `nested` for one prefix."""
    return {name.removeprefix(f"{prefix}/"): array for name, array in state.items() if name.startswith(f"{prefix}/")}


def copy_into(live: State, saved: State) -> None:
    for name, array in live.items():
        if name not in saved or saved[name].shape != array.shape:
            raise ValueError(f"it has no {name} of shape {array.shape}")
        array[...] = saved[name]
