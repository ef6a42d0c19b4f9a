"""Sorting a short axis without a library call, by counting.

An element's rank is the number of elements that come before it. That takes n * n comparisons, but
no branches, so it vectorises across a batch and stays inside a compiled loop.
"""

from __future__ import annotations

from typing import Any

from minijax.core.array import Array
from minijax.core.dtypes import INT32
from minijax.primitives.bitwise import and_, not_, or_
from minijax.primitives.broadcasting import broadcast_in_dim, reduce_sum, without
from minijax.primitives.elementwise import convert, eq, ge, imag, lt, real, select
from minijax.primitives.movement import iota
from minijax.primitives.sorting import sort_p, take_along

LONGEST_COUNTED = 32
MOST_PAIRS = 2**15  # of a longer axis; so many comparisons take as long as a library call


def precedes(x: Array, y: Array) -> Array:
    """Whether sorting puts `x` strictly before `y`."""
    if x.aval.kind == "c":
        tied = not_(precedes(real(y), real(x)))
        return or_(precedes(real(x), real(y)), and_(tied, precedes(imag(x), imag(y))))
    return and_(eq(x, x), not_(ge(x, y))) if x.aval.kind == "f" else lt(x, y)


def _sort_by_counting(*operands: Array, axis: int, num_keys: int) -> Any:
    shape = operands[0].shape
    if not operands[0].size or shape[axis] == 1:
        return list(operands)
    if shape[axis] > LONGEST_COUNTED and operands[0].size * shape[axis] * num_keys > MOST_PAIRS:
        return NotImplemented
    # `axis` of a pair runs over the other elements, and the axis after it over the element itself.
    pairs = (*shape[: axis + 1], *shape[axis:])

    def other(x: Array) -> Array:
        return broadcast_in_dim(x, pairs, without(range(len(pairs)), [axis + 1]))

    def own(x: Array) -> Array:
        return broadcast_in_dim(x, pairs, without(range(len(pairs)), [axis]))

    positions = iota(INT32, shape, axis)
    before = lt(other(positions), own(positions))
    for key in reversed(operands[:num_keys]):
        x, y = other(key), own(key)
        before = or_(precedes(x, y), and_(before, not_(precedes(y, x))))
    ranks = reduce_sum(convert(before, INT32), [axis])
    order = reduce_sum(select(eq(other(ranks), own(positions)), other(positions), 0), [axis])
    return [take_along(x, order, axis) for x in operands]


sort_p.decompose = _sort_by_counting
