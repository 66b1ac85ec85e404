"""PPO's objective runs thousands of times a second, and most of that time would go on calls to NumPy.

So its source is compiled as it stands. If an edit takes it beyond Numba, it runs as the Python that it is.
"""

from typing import Any

import numpy as np
from numba.core.errors import NumbaError, UnsupportedBytecodeError

from rlcourse.algorithms.batch import Batch, Objective
from rlcourse.base.arrays import Array
from rlcourse.base.console import say
from rlcourse.base.jit import bound, kernel
from rlcourse.networks.distributions import Distribution


class CompiledObjective:
    """For one run, whose arguments keep their types."""

    def __init__(self, objective: Objective) -> None:
        self._plain = objective
        self._compiled: Objective | None = None
        self._settings = self._numbers = None

    def __call__(
        self, distribution: Distribution, outputs: Array, values: Array, batch: Batch, settings: Any
    ) -> tuple[Array, Array]:
        if settings is not self._settings:
            self._settings, self._numbers = settings, _as_record(settings)
        if not self._compiled:
            try:
                self._compiled = bound(kernel(self._plain), distribution, outputs, values, batch, self._numbers)
            except (NumbaError, UnsupportedBytecodeError):
                say("Numba cannot compile this objective, so it runs as plain Python, which is a little slower.")
                self._compiled = self._plain
        given = settings if self._compiled is self._plain else self._numbers
        return self._compiled(distribution, outputs, values, batch, given)


def _as_record(settings: Any) -> Any:
    """The settings that are numbers, in a form whose fields a kernel can read."""
    numbers = {name: value for name, value in vars(settings).items() if isinstance(value, int | float)}
    kinds = [(name, bool if isinstance(value, bool) else float) for name, value in numbers.items()]
    return np.array(tuple(numbers.values()), np.dtype(kinds, align=True))[()]
