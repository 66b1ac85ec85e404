"""Transposing a float32 matrix, a square of it at a time in vector registers."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from rlcourse.base.arrays import Array
from rlcourse.base.jit import large_kernel

SIDE = 8


@large_kernel
def transpose(matrix: Array, out: Array) -> None:
    """Both are contiguous."""
    height, width = matrix.shape
    for top in range(0, height, SIDE):
        in_squares = width - width % SIDE if top + SIDE <= height else 0
        for left in range(0, in_squares, SIDE):
            _square(matrix, out, top, left)
        for i in range(top, min(top + SIDE, height)):
            for j in range(in_squares, width):
                out[np.uintp(j), np.uintp(i)] = matrix[np.uintp(i), np.uintp(j)]


@intrinsic
def _square(_: Any, matrix: Any, out: Any, top: Any, left: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def row_of(index: int, first: Any, offset: int, column: Any) -> Any:
            array = context.make_array(signature.args[index])(context, builder, arguments[index])
            place = builder.add(first, first.type(offset)), column
            number = cgutils.get_item_pointer(context, builder, signature.args[index], array, place)
            return builder.bitcast(number, ir.VectorType(ir.FloatType(), SIDE).as_pointer())

        top, left = arguments[2:]
        rows = [builder.load(row_of(0, top, k, left), align=4) for k in range(SIDE)]
        evens, odds = (ir.VectorType(ir.IntType(32), SIDE)(list(range(first, 2 * SIDE, 2))) for first in (0, 1))
        for _ in range(3):  # each deal moves one bit of a number's column into its row
            rows = [builder.shuffle_vector(*rows[k : k + 2], dealt) for dealt in (evens, odds) for k in (0, 2, 4, 6)]
        for k, row in enumerate(rows):
            builder.store(row, row_of(1, left, k, top), align=4)

    return (types.void(matrix, out, types.intp, types.intp), emit) if matrix.layout == out.layout == "C" else None
