"""The innermost routine of a matrix product: C += A @ B on blocks that fit the cache.

A tile of C, six rows of a few vectors, stays in registers while the products stream through it.
A narrow panel of B stays in the first-level cache for all the tiles below one another.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

from minijax.backends.cpu.target import target
from minijax.backends.llvm.builder import POINTER, Builder, Module, Value
from minijax.core.dtypes import BOOL, INT32, INT64, DType

TILE_ROWS = (6, 4, 2, 1)  # the shorter tiles are for the last rows


def vector_lanes(dtype: DType) -> int:
    return target().vector_bytes // dtype.itemsize


def panel_width(dtype: DType, columns: int) -> int:
    """The columns of a tile: as many as the registers hold, unless much of that would be padding."""
    lanes, most = vector_lanes(dtype), (target().vector_registers - 4) // TILE_ROWS[0]
    widths = [vectors * lanes for vectors in range(most, 0, -1)]
    return min(widths, key=lambda width: -(-columns // width) * max(width + lanes / 4, 1.5 * lanes))


def _build(name: str, dtype: DType, width: int, module: Module) -> None:
    b = module.function([POINTER] * 3 + [INT64] * 7 + [BOOL])
    left, right, out, left_row, left_step, right_step, out_row, rows, columns, depth, adds = (
        b.arguments
    )
    lanes = vector_lanes(dtype)
    vectors = range(0, width, lanes)

    def tile(row: Value, column: Value, height: int) -> None:
        starts = [b.element(left, dtype, (row + n) * left_row) for n in range(height)]
        panel = b.element(right, dtype, column)
        targets = [b.element(out, dtype, (row + n) * out_row + column) for n in range(height)]
        for each in targets:
            b.prefetch(each)
        zero = b.splat(b.constant(0, dtype), lanes)
        with b.loop(depth, [zero] * (height * len(vectors))) as step:
            source, along = b.element(panel, dtype, step.index * right_step), step.index * left_step
            factors = [b.load(b.element(source, dtype, n), dtype, lanes) for n in vectors]
            sums, step.values = iter(step.values), []
            for start in starts:
                scale = b.splat(b.load(b.element(start, dtype, along), dtype), lanes)
                step.values += [b.multiply_add(scale, factor, next(sums)) for factor in factors]
        places = [b.element(each, dtype, n) for each in targets for n in vectors]
        for place, total in zip(places, step.values):
            b.store(place, b.select(adds, b.load(place, dtype, lanes) + total, total))

    # Stale numbers in the padding of the last panel could be subnormal, and slow.
    rest = columns % width
    with b.when(rest.differs(0)), b.loop(depth) as step:
        is_real = b.vector(range(width), INT32) < b.convert(rest, INT32)
        place = b.element(right, dtype, step.index * right_step + (columns - rest))
        b.store(place, b.select(is_real, b.load(place, dtype, width), 0))

    tallest, *shorter = TILE_ROWS
    with b.loop(columns, step=width) as panel:
        row = rows - rows % tallest
        with b.when(row > 0), b.loop(row, step=tallest) as strip:
            tile(strip.index, panel.index, tallest)
        for height in shorter:
            fits = rows - row >= height
            with b.when(fits):
                tile(row, panel.index, height)
            row = b.select(fits, row + height, row)
    b.finish()
    b.define(name)


def multiply_blocks(
    b: Builder,
    dtype: DType,
    width: int,
    blocks: Sequence[Value],
    strides: Sequence[int],
    sizes: Sequence[int],
    adds: Value,
) -> None:
    """`blocks` are A, B and C; `strides` are A's two, then the row strides of B and C; `sizes` are
    the rows, columns and depth. The rows of B and C must have room for whole panels."""
    name = f"multiply_{dtype}_by_{width}"
    b.call_shared(
        name, functools.partial(_build, name, dtype, width), [*blocks, *strides, *sizes, adds]
    )
