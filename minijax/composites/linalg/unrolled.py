"""Factorisations and solves of tiny matrices, written out element by element.

A *grid* is a list of rows, each a list of arrays of shape (..., 1, 1). Only elementwise operations
combine them, so the compiler keeps them in registers, or in vector lanes for a stack of matrices.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from minijax.core import dtypes
from minijax.core.array import Array
from minijax.primitives.broadcasting import broadcast_to, full, zeros
from minijax.primitives.elementwise import (
    abs_,
    add,
    conj,
    convert,
    div,
    eq,
    gt,
    imag,
    mul,
    real,
    select,
    sub,
)
from minijax.primitives.movement import concatenate, reshape, slice_
from minijax.primitives.transcendental import sqrt

Grid = list[list[Array]]

# A right-hand side with more columns is split into whole rows, so that the code stays short.
_MOST_SPLIT_COLUMNS = 6


def split(a: Array, width: int = 1) -> Grid:
    *stack, rows, columns = a.shape
    origin = [0] * len(stack)
    return [
        [slice_(a, (*origin, i, j), (*stack, i + 1, j + width)) for j in range(0, columns, width)]
        for i in range(rows)
    ]


def _split_right_side(b: Array) -> Grid:
    return split(b, 1 if b.shape[-1] <= _MOST_SPLIT_COLUMNS else b.shape[-1])


def _joined(grid: Grid) -> Array:
    rank = grid[0][0].ndim
    return concatenate([concatenate(row, rank - 1) for row in grid], rank - 2)


def as_vector(elements: Sequence[Array]) -> Array:
    return reshape(_joined([list(elements)]), (*elements[0].shape[:-2], len(elements)))


def real_part(x: Array) -> Array:
    return real(x) if x.aval.kind == "c" else x


def pivot_size(x: Array) -> Array:
    """The measure by which LAPACK chooses pivots."""
    return add(abs_(real(x)), abs_(imag(x))) if x.aval.kind == "c" else abs_(x)


def cholesky(a: Array) -> list[Array]:
    grid = split(a)
    for i, row in enumerate(grid):
        for j in range(i + 1):
            for k in range(j):
                row[j] = sub(row[j], mul(row[k], conj(grid[j][k])))
            row[j] = div(row[j], grid[j][j]) if j < i else convert(sqrt(real_part(row[j])), a.dtype)
    # A pivot that is not positive spoils all later ones, so the last one tells.
    definite, zero = gt(real_part(grid[-1][-1]), 0), zeros(grid[0][0].aval)
    lower = [
        [select(definite, x, math.nan) if j <= i else zero for j, x in enumerate(row)]
        for i, row in enumerate(grid)
    ]
    return [_joined(lower)]


def lu(a: Array) -> list[Array]:
    grid, pivots = split(a), []
    rows, columns = a.shape[-2:]
    index = grid[0][0].aval.update(dtype=dtypes.INT32, weak_type=False)
    for i, row in enumerate(grid):  # one more column, which records where each row came from
        row.append(full(index, i))
    for k in range(min(rows, columns)):
        pivot, largest = full(index, k), pivot_size(grid[k][k])
        for i in range(k + 1, rows):
            size = pivot_size(grid[i][k])
            wins = gt(size, largest)
            pivot, largest = select(wins, i, pivot), select(wins, size, largest)
        pivots.append(pivot)
        displaced = grid[k]
        for i in range(k + 1, rows):
            swaps = eq(pivot, i)
            grid[k] = [select(swaps, x, y) for x, y in zip(grid[i], grid[k])]
            grid[i] = [select(swaps, x, y) for x, y in zip(displaced, grid[i])]
        divisor = select(eq(grid[k][k], 0), 1, grid[k][k])
        for row in grid[k + 1 :]:
            row[k] = div(row[k], divisor)
            for j in range(k + 1, columns):
                row[j] = sub(row[j], mul(row[k], grid[k][j]))
    order = as_vector([row.pop() for row in grid])
    return [_joined(grid), as_vector(pivots), order]


def _substitute(a: Grid, b: Grid, lower: bool, transpose: bool, unit_diagonal: bool) -> Grid:
    x, shape = list(b), b[0][0].shape
    sequence = range(len(a)) if lower != transpose else range(len(a))[::-1]
    for position, i in enumerate(sequence):
        for j in sequence[:position]:
            weight = broadcast_to(a[j][i] if transpose else a[i][j], shape)
            x[i] = [sub(own, mul(weight, known)) for own, known in zip(x[i], x[j])]
        if not unit_diagonal:
            x[i] = [div(own, broadcast_to(a[i][i], shape)) for own in x[i]]
    return x


def triangular_solve(a: Array, b: Array, **form: bool) -> Array:
    return _joined(_substitute(split(a), _split_right_side(b), **form))


def _permuted(x: Grid, order: Array, inverse: bool) -> Grid:
    (sources,) = split(reshape(order, (*order.shape[:-1], 1, len(x))))
    result = []
    for i in range(len(x)):
        row = x[0]
        for j in range(1, len(x)):
            taken = broadcast_to(eq(sources[j], i) if inverse else eq(sources[i], j), row[0].shape)
            row = [select(taken, new, old) for new, old in zip(x[j], row)]
        result.append(row)
    return result


def lu_solve(_: Array, factors: Array, order: Array, b: Array, *, transpose: bool) -> Array:
    grid, x = split(factors), _split_right_side(b)
    x = x if transpose else _permuted(x, order, inverse=False)
    for lower in (not transpose, transpose):
        x = _substitute(grid, x, lower, transpose, unit_diagonal=lower)
    return _joined(_permuted(x, order, inverse=True) if transpose else x)
