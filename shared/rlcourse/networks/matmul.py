"""The matrix product under the compiled MLP and the compiled convolutions.

A BLAS library spends much of a 64-wide product on dispatch and on repacking its operands. Here
each tile of a small result is summed in vector registers straight from the operands. Every entry is
summed in the same order, so a row's result does not depend on the batch that it is in.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.imputils import impl_ret_borrowed
from numba.core.registry import cpu_target
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array

from rlcourse.base.arrays import Array
from rlcourse.base.jit import large_kernel

# As many sums as the processor has vector registers for.
_AVX512 = "+avx512f" in cpu_target.target_context.codegen().magic_tuple()[2]
WIDE, NARROW = (64, 16) if _AVX512 else (16, 8)
WIDE_ROWS, NARROW_ROWS = 4, 8
CACHED, PANEL = 16_384, 64  # floats in an operand that needs no copy; rows in a panel


class Windows(NamedTuple):
    """A matrix that is never built: its entry [i, j] is `flat[rows[i] + columns[j]]`."""

    flat: Array
    rows: Array
    columns: Array


@large_kernel
def matmul(left: Array | Windows, right: Array, out: Array, bias: Array) -> None:
    """out = left @ right + bias, in float32. The bias has no row, one, or as many as `out`.

    `left` may be transposed; the others are contiguous.
    The shapes of `right` and `out` decide: rows and columns of `left` beyond them are left out.
    """
    (height, width), depth = out.shape, len(right)
    wide_columns = width - width % WIDE
    # A large operand's rows lie far apart, and push each other out of the cache. So copy a panel at a time.
    packing = height >= 32 and right.size > CACHED
    panel = np.empty((PANEL, WIDE), np.float32) if packing else right
    stretch = PANEL if packing or depth > 8 * PANEL else depth
    for start in range(0, depth, stretch):
        count, so_far = min(stretch, depth - start), out if start else bias
        source = panel if packing else right[start:]
        for column in range(0, wide_columns, WIDE):
            for k in range(count * packing):
                for j in range(WIDE):
                    panel[np.uintp(k), j] = right[np.uintp(start + k), np.uintp(column + j)]
            for row in range(0, height, WIDE_ROWS):
                _wide_tile(left, source, out, so_far, row, column, 0 if packing else column, start, count)
    for column in range(wide_columns, width, NARROW):
        for row in range(0, height, NARROW_ROWS):
            _narrow_tile(left, right, out, bias, row, column, column, 0, depth)


def _tile(rows: int, lanes: int, ragged: bool) -> Any:
    """Emit LLVM code for `out[row:row + rows, column:column + lanes]`, clipped to the result.

    It multiplies `left[row:, start:start + count]` by `right[:count, source:]`, and adds the rows of `so_far`.
    """
    i32, i64, vector = ir.IntType(32), ir.IntType(64), ir.VectorType(ir.FloatType(), lanes)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def array(index: int) -> Any:
            return context.make_array(signature.args[index])(context, builder, arguments[index])

        def address(index: int, *position: Any) -> Any:
            return cgutils.get_item_pointer(context, builder, signature.args[index], array(index), position)

        def left_entry(row: Any, column: Any) -> Any:
            if isinstance(kinds := signature.args[0], types.Array):
                return builder.load(address(0, row, column))
            parts = zip(kinds, cgutils.unpack_tuple(builder, arguments[0]), strict=True)
            flat, *tables = (context.make_array(kind)(context, builder, part).data for kind, part in parts)
            for table, index in zip(tables, (row, column), strict=True):
                flat = builder.gep(flat, [builder.load(builder.gep(table, [index]))])
            return builder.load(flat)

        def llvm(name: str, result: Any, *operands: Any) -> Any:
            kind = ir.FunctionType(result, [operand.type for operand in operands])
            return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}"), operands)

        def repeated(scalar: Any) -> Any:
            first = builder.insert_element(ir.VectorType(scalar.type, lanes)(None), scalar, i32(0))
            return builder.shuffle_vector(first, first, ir.VectorType(i32, lanes)(None))

        right, out, so_far, (row, column, source, start, count) = 1, 2, 3, arguments[4:]
        height, added = (builder.extract_value(array(index).shape, 0) for index in (out, so_far))
        columns = builder.sub(builder.extract_value(array(out).shape, 1), column) if ragged else i64(lanes)
        inside = builder.icmp_signed("<", ir.VectorType(i64, lanes)(list(range(lanes))), repeated(columns))
        # Rows past the end repeat the last one, which is cheaper than a branch.
        tile = [llvm("smin.i64", i64, builder.add(row, i64(r)), builder.sub(height, i64(1))) for r in range(rows)]
        sums = [cgutils.alloca_once_value(builder, vector(None)) for _ in tile]
        floats = f"v{lanes}f32"

        def load(*place: Any) -> Any:
            return llvm(f"masked.load.{floats}.p0", vector, address(*place), i32(4), inside, vector(None))

        with builder.if_then(builder.icmp_signed(">", added, i64(0))):
            for r, total in zip(tile, sums, strict=True):
                builder.store(load(so_far, llvm("smin.i64", i64, r, builder.sub(added, i64(1))), column), total)
        with cgutils.for_range(builder, count) as k:
            strip = load(right, k.index, source)
            for r, total in zip(tile, sums, strict=True):
                factor = repeated(left_entry(r, builder.add(start, k.index)))
                builder.store(llvm(f"fmuladd.{floats}", vector, factor, strip, builder.load(total)), total)
        for r, total in zip(tile, sums, strict=True):
            if not ragged:
                builder.store(
                    builder.load(total), builder.bitcast(address(out, r, column), vector.as_pointer()), align=4
                )
                continue
            for lane in range(lanes):  # some processors take longer over one masked store
                with builder.if_then(builder.icmp_signed("<", i64(lane), columns)):
                    number = builder.extract_element(builder.load(total), i32(lane))
                    builder.store(number, address(out, r, builder.add(column, i64(lane))))

    @intrinsic
    def tile(
        _: Any, left: Any, right: Any, out: Any, so_far: Any, row: Any, column: Any, source: Any, start: Any, count: Any
    ) -> Any:
        numbers = left if isinstance(left, types.Array) else left[0]
        if numbers.dtype == right.dtype == out.dtype == types.float32 and right.layout == out.layout == "C":
            return types.void(left, right, out, so_far, *[types.intp] * 5), emit
        return None

    return tile


_wide_tile = _tile(WIDE_ROWS, WIDE, ragged=False)
_narrow_tile = _tile(NARROW_ROWS, NARROW, ragged=True)


@intrinsic
def _as_matrix(_: Any, flat: Any, rows: Any, columns: Any) -> Any:
    """In a kernel: `flat[: rows * columns].reshape(rows, columns)`, whose checks take longer than a small product."""
    kind = types.Array(flat.dtype, 2, "C")

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        old, new = context.make_array(flat)(context, builder, arguments[0]), context.make_array(kind)(context, builder)
        strides = builder.mul(arguments[2], old.itemsize), old.itemsize
        populate_array(new, old.data, arguments[1:], strides, old.itemsize, old.meminfo)
        return impl_ret_borrowed(context, builder, kind, new._getvalue())

    return (kind(flat, types.intp, types.intp), emit) if flat.layout == "C" else None


as_matrix: Callable[[Array, int, int], Array] = _as_matrix
