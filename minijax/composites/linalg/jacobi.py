"""Eigenvalues and singular values of tiny real matrices, by sweeps of Jacobi rotations.

Only the values are computed here. The vectors would have other signs than LAPACK's, and so a
function would give different results with and without `jit`.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

from minijax.composites.linalg.unrolled import Grid, as_vector, split
from minijax.core import dtypes
from minijax.core.array import Array
from minijax.primitives.bitwise import and_, or_
from minijax.primitives.broadcasting import zeros
from minijax.primitives.elementwise import (
    abs_,
    add,
    div,
    eq,
    gt,
    lt,
    maximum,
    minimum,
    mul,
    neg,
    select,
    square,
    sub,
)
from minijax.primitives.reductions import reduce_or
from minijax.primitives.transcendental import rsqrt, sqrt
from minijax.transforms.control.while_loop import while_loop

_LARGEST = 4
_MOST_SWEEPS = 20  # convergence is quadratic, and takes about five


def _applies(a: Array, vectors: bool) -> bool:
    return not vectors and a.aval.kind == "f" and a.size > 0 and max(a.shape[-2:]) <= _LARGEST


def _scaled(grid: Grid) -> tuple[Grid, Array]:
    """Elements of at most one, so that no square overflows. NaN or infinity spoils the scale."""
    largest = functools.reduce(maximum, [abs_(x) for row in grid for x in row])
    scale = add(select(eq(largest, 0), 1, largest), sub(largest, largest))
    return [[div(x, scale) for x in row] for row in grid], scale


def _tangent(first: Array, second: Array, coupling: Array) -> Array:
    """Of the smaller angle that makes `[[first, coupling], [coupling, second]]` diagonal."""
    half = mul(sub(second, first), 0.5)
    divisor = add(abs_(half), sqrt(add(square(half), square(coupling))))
    size = select(eq(divisor, 0), 0, div(coupling, divisor))
    return select(lt(half, 0), neg(size), size)


def _rotated(x: Sequence[Array], y: Sequence[Array], tangent: Array) -> Grid:
    cos = rsqrt(add(square(tangent), 1))
    return [
        [mul(cos, sub(a, mul(tangent, b))) for a, b in zip(x, y)],
        [mul(cos, add(b, mul(tangent, a))) for a, b in zip(x, y)],
    ]


def _converged(grid: Grid, rotate: Callable[[Grid, int, int], Array]) -> Grid:
    """`rotate(grid, p, q)` changes the grid, and says for each matrix whether that mattered."""

    def sweep(state: Any) -> Any:
        count, _, grid = state
        moved = [rotate(grid, p, q) for p, q in itertools.combinations(range(len(grid)), 2)]
        return add(count, 1), reduce_or(functools.reduce(or_, moved), range(moved[0].ndim)), grid

    if len(grid) == 1:
        return grid
    return while_loop(lambda s: and_(lt(s[0], _MOST_SWEEPS), s[1]), sweep, (0, True, grid))[2]


def _ascending(values: list[Array], scale: Array) -> list[Array]:
    for i, j in itertools.combinations(range(len(values)), 2):
        values[i], values[j] = minimum(values[i], values[j]), maximum(values[i], values[j])
    return [mul(value, scale) for value in values]


def eigh(a: Array, *, lower: bool, vectors: bool) -> Any:
    if not _applies(a, vectors):
        return NotImplemented
    elements, size, epsilon = split(a), a.shape[-1], float(dtypes.finfo(a.dtype).eps)
    below = [
        [elements[i][j] if lower else elements[j][i] for j in range(i + 1)] for i in range(size)
    ]

    def rotate(grid: Grid, p: int, q: int) -> Array:
        coupling = grid[q][p]
        tangent = _tangent(grid[p][p], grid[q][q], coupling)
        shift = mul(tangent, coupling)
        grid[p][p], grid[q][q] = sub(grid[p][p], shift), add(grid[q][q], shift)
        grid[q][p] = zeros(coupling.aval)
        others = [k for k in range(size) if k not in (p, q)]
        places = [[(max(k, own), min(k, own)) for k in others] for own in (p, q)]
        x, y = ([grid[i][j] for i, j in line] for line in places)
        for line, values in zip(places, _rotated(x, y, tangent)):
            for (i, j), value in zip(line, values):
                grid[i][j] = value
        return gt(abs_(coupling), epsilon)

    below, scale = _scaled(below)
    return [as_vector(_ascending([row[-1] for row in _converged(below, rotate)], scale))]


def _dot(x: Sequence[Array], y: Sequence[Array]) -> Array:
    return functools.reduce(add, map(mul, x, y))


def svd(a: Array, *, full: bool, vectors: bool) -> Any:
    """Rotate the rows, or the columns if they are fewer, until they are orthogonal."""
    if not _applies(a, vectors):
        return NotImplemented
    lines, tolerance = split(a), 2 * float(dtypes.finfo(a.dtype).eps)
    lines = lines if a.shape[-2] <= a.shape[-1] else [list(column) for column in zip(*lines)]

    def rotate(grid: Grid, p: int, q: int) -> Array:
        x, y = grid[p], grid[q]
        first, second, coupling = _dot(x, x), _dot(y, y), _dot(x, y)
        grid[p], grid[q] = _rotated(x, y, _tangent(first, second, coupling))
        return gt(square(coupling), mul(maximum(first, second), tolerance**2))

    lines, scale = _scaled(lines)
    lengths = [sqrt(_dot(line, line)) for line in _converged(lines, rotate)]
    return [as_vector(_ascending(lengths, scale)[::-1])]
