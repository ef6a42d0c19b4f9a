"""The innermost routine of a matrix product: C += A @ B on blocks that fit the cache.

A tile of C, six rows of a few vectors, stays in registers while the products stream through it.
A narrow panel of B stays in the first-level cache for all the tiles below one another.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

from minijax.backends.cpu.target import target
from minijax.backends.llvm.builder import Builder, Module
from minijax.backends.llvm.values import POINTER, Value
from minijax.core.dtypes import BOOL, INT32, INT64, DType

TILE_ROWS = (6, 2)  # the short tile is for the last rows
UNROLLING = 4
# The most elements along a line of A, and the most bytes in a row of B or C.
LONGEST_LINE, WIDEST_ROW = 320, 1024


class Variant(NamedTuple):
    dtype: DType
    width: int  # of a panel
    by_rows: bool  # the lines of A are its rows, not its columns

    def __str__(self) -> str:
        return f"multiply_{self.dtype}_{'rows' if self.by_rows else 'columns'}_by_{self.width}"


def block_strides(dtype: DType) -> tuple[int, int]:
    """The elements from one line of A to the next, and from one row of B or C to the next.

    Constants keep address arithmetic out of the inner loop. Each is an odd number of cache lines,
    so that a block spreads over all cache sets.
    """
    return LONGEST_LINE + 64 // dtype.itemsize, (WIDEST_ROW + 64) // dtype.itemsize


def vector_lanes(dtype: DType) -> int:
    return target().vector_bytes // dtype.itemsize


def panel_width(dtype: DType, columns: int) -> int:
    """The columns of a tile: as many as the registers hold, unless much would be padding."""
    lanes, most = vector_lanes(dtype), (target().vector_registers - 4) // TILE_ROWS[0]
    widths = [vectors * lanes for vectors in range(most, 0, -1)]
    return min(widths, key=lambda width: -(-columns // width) * max(width + lanes / 4, 1.5 * lanes))


def _build(variant: Variant, module: Module) -> None:
    b = module.function([*[POINTER] * 3, *[INT64] * 3, BOOL])
    left, right, out, rows, columns, depth, adds = b.arguments
    dtype, width = variant.dtype, variant.width
    (line, stride), lanes = block_strides(dtype), vector_lanes(dtype)
    left_row, left_step = (line, 1) if variant.by_rows else (1, line)
    vectors, (tall, short) = range(0, width, lanes), TILE_ROWS

    def add_products(
        scales: Sequence[Value], panel: Value, step: Value, count: int, totals: list[Value]
    ) -> list[Value]:
        """`count` steps of the sum, from `step`, for the rows of A that start at `scales`."""
        starts = [b.element(row, dtype, step * left_step) for row in scales]
        source = b.element(panel, dtype, step * stride)
        for n in range(count):
            parts = [
                b.load(b.element(source, dtype, n * stride + v), dtype, lanes) for v in vectors
            ]
            sums, totals = iter(totals), []
            for start in starts:
                scale = b.splat(b.load(b.element(start, dtype, n * left_step), dtype), lanes)
                totals += [b.multiply_add(scale, part, next(sums)) for part in parts]
        return totals

    def tile(starts: Sequence[Value], targets: Sequence[Value], panel: Value) -> None:
        totals = [b.splat(b.constant(0, dtype), lanes)] * (len(starts) * len(vectors))
        done = depth & -UNROLLING if len(starts) == tall else 0
        if len(starts) == tall:
            with b.loop(done, totals, step=UNROLLING, may_be_empty=True) as loop:
                loop.values = add_products(starts, panel, loop.index, UNROLLING, loop.values)
            totals = loop.values
        with b.loop(depth, totals, done, may_be_empty=True) as loop:
            loop.values = add_products(starts, panel, loop.index, 1, loop.values)
        places = [b.element(row, dtype, n) for row in targets for n in vectors]
        # All are read before any is written, since the last short tile may have one row twice.
        sums = b.unless(
            adds,
            loop.values,
            lambda: [b.load(x, dtype, lanes) + y for x, y in zip(places, loop.values)],
        )
        for place, total in zip(places, sums):
            b.store(place, total)

    # Stale numbers in the padding of the last panel could be subnormal, and slow.
    rest = columns % width
    with b.when(rest.differs(0)), b.loop(depth) as step:
        is_real = b.vector(range(width), INT32) < b.convert(rest, INT32)
        place = b.element(right, dtype, step.index * stride + (columns - rest))
        b.store(place, b.select(is_real, b.load(place, dtype, width), 0))

    whole = rows - rows % tall
    with b.loop(columns, step=width) as panels:
        panel, corner = (b.element(block, dtype, panels.index) for block in (right, out))
        with b.loop(whole, step=tall, may_be_empty=True) as strip:
            first = b.element(left, dtype, strip.index * left_row)
            target_row = b.element(corner, dtype, strip.index * stride)
            starts = [b.element(first, dtype, n * left_row) for n in range(tall)]
            tile(starts, [b.element(target_row, dtype, n * stride) for n in range(tall)], panel)
        with b.loop(rows, start=whole, step=short, may_be_empty=True) as strip:
            last = [b.minimum(strip.index + n, rows - 1) for n in range(short)]
            starts = [b.element(left, dtype, row * left_row) for row in last]
            tile(starts, [b.element(corner, dtype, row * stride) for row in last], panel)
    b.finish()
    b.define(str(variant))


def multiply_blocks(b: Builder, variant: Variant, arguments: Sequence[Value | int]) -> None:
    """The arguments are A, B and C; the rows, columns and depth; and whether to add to C."""
    b.call_shared(str(variant), functools.partial(_build, variant), arguments)
