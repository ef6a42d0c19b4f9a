"""The innermost routine of a matrix product: C += A @ B on blocks that fit the cache.

A tile of C, six rows of a few vectors, stays in registers while the products stream through it.
A narrow panel of B stays in the first-level cache for all the tiles below one another.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from minijax.backends.cpu.target import target
from minijax.backends.llvm.builder import POINTER, Builder, Module, Value
from minijax.core.dtypes import BOOL, INT32, INT64, DType

TILE_ROWS = (6, 4, 2, 1)  # the shorter tiles are for the last rows
UNROLLING = 4
# The most elements along a line of A, and the most bytes in a row of B or C.
LONGEST_LINE, WIDEST_ROW = 320, 1024


def block_strides(dtype: DType) -> tuple[int, int]:
    """The elements from one line of A to the next, and from one row of B or C to the next.

    Constants keep address arithmetic out of the inner loop. Each is an odd number of cache lines,
    so that a block spreads over all cache sets.
    """
    return LONGEST_LINE + 64 // dtype.itemsize, (WIDEST_ROW + 64) // dtype.itemsize


def vector_lanes(dtype: DType) -> int:
    return target().vector_bytes // dtype.itemsize


def panel_width(dtype: DType, columns: int) -> int:
    """The columns of a tile: as many as the registers hold, unless much of that would be padding."""
    lanes, most = vector_lanes(dtype), (target().vector_registers - 4) // TILE_ROWS[0]
    widths = [vectors * lanes for vectors in range(most, 0, -1)]
    return min(widths, key=lambda width: -(-columns // width) * max(width + lanes / 4, 1.5 * lanes))


def _build(name: str, dtype: DType, width: int, by_rows: bool, module: Module) -> None:
    b = module.function([POINTER] * 3 + [INT64] * 3 + [BOOL])
    left, right, out, rows, columns, depth, adds = b.arguments
    (line, stride), lanes = block_strides(dtype), vector_lanes(dtype)
    left_row, left_step = (line, 1) if by_rows else (1, line)
    vectors = range(0, width, lanes)

    def steps(
        factors: Value, panel: Value, totals: list[Value], span: Any, count: int
    ) -> list[Value]:
        """Add the products for the depths in `span` to a tile, `count` in each iteration."""
        with b.loop(span[1], totals, span[0], count, may_be_empty=True) as loop:
            scales = b.element(factors, dtype, loop.index * left_step)
            source = b.element(panel, dtype, loop.index * stride)
            for step in range(count):
                parts = [
                    b.load(b.element(source, dtype, step * stride + n), dtype, lanes)
                    for n in vectors
                ]
                sums, loop.values = iter(loop.values), []
                for row in range(len(totals) // len(vectors)):
                    place = b.element(scales, dtype, row * left_row + step * left_step)
                    scale = b.splat(b.load(place, dtype), lanes)
                    loop.values += [b.multiply_add(scale, part, next(sums)) for part in parts]
        return loop.values

    def tile(row: Value, column: Value, height: int) -> None:
        factors, panel = b.element(left, dtype, row * left_row), b.element(right, dtype, column)
        corner = b.element(out, dtype, row * stride + column)
        totals = [b.splat(b.constant(0, dtype), lanes)] * (height * len(vectors))
        done: Any = 0
        if height == TILE_ROWS[0]:
            done = depth & -UNROLLING
            totals = steps(factors, panel, totals, (0, done), UNROLLING)
        totals = steps(factors, panel, totals, (done, depth), 1)
        places = [b.element(corner, dtype, r * stride + n) for r in range(height) for n in vectors]
        with b.when(adds):
            for place, total in zip(places, totals):
                b.store(place, b.load(place, dtype, lanes) + total)
        with b.when(~adds):
            for place, total in zip(places, totals):
                b.store(place, total)

    # Stale numbers in the padding of the last panel could be subnormal, and slow.
    rest = columns % width
    with b.when(rest.differs(0)), b.loop(depth) as step:
        is_real = b.vector(range(width), INT32) < b.convert(rest, INT32)
        place = b.element(right, dtype, step.index * stride + (columns - rest))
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
    by_rows: bool,
    blocks: Sequence[Value],
    sizes: Sequence[int],
    adds: Value,
) -> None:
    """`blocks` are A, B and C, and `sizes` the rows, columns and depth. The lines of A are its rows
    or its columns. C is added to if `adds` holds, and overwritten otherwise."""
    name = f"multiply_{dtype}_{'rows' if by_rows else 'columns'}_by_{width}"
    b.call_shared(
        name, functools.partial(_build, name, dtype, width, by_rows), [*blocks, *sizes, adds]
    )
