"""Determinants from the LU factorisation, with derivatives that need no derivative of it.

As in `lu_solve`, the functions with rules take both the matrix, which gets the derivative, and its
factors, which give the value.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from minijax.core import dtypes
from minijax.core.array import Array
from minijax.primitives.bitwise import and_
from minijax.primitives.broadcasting import reduce_sum, zeros
from minijax.primitives.elementwise import (
    abs_,
    add,
    complex_,
    convert,
    eq,
    gt,
    imag,
    mul,
    ne,
    real,
    select,
    sign,
    stop_gradient,
    sub,
)
from minijax.primitives.linalg.factorizations import lu_p
from minijax.primitives.linalg.matrices import (
    column_numbers,
    diagonal,
    identity,
    on_diagonal,
    per_matrix,
    permute_rows,
    product,
    row_numbers,
    trace_of_product,
    triangle,
)
from minijax.primitives.linalg.solves import lu_solve_p
from minijax.primitives.movement import concatenate, iota, reshape
from minijax.primitives.reductions import reduce_max, reduce_min, reduce_prod
from minijax.primitives.transcendental import log
from minijax.transforms.control.cond import cond
from minijax.transforms.custom_derivatives import custom_jvp
from minijax.transforms.custom_vmap import custom_vmap


def _signed_pivots(factors: Array, swaps: Array) -> Array:
    """The diagonal of U, negated wherever a step swapped rows. Its product is the determinant."""
    pivots = diagonal(factors)
    swapped = ne(swaps, iota(swaps.dtype, swaps.shape, swaps.ndim - 1))
    return select(swapped, mul(pivots, -1), pivots)


def _inverse(a: Array, factors: Array, order: Array) -> Array:
    return lu_solve_p.bind(a, factors, order, identity(a, *a.shape[-2:]), transpose=False)


def sign_and_log(terms: Array) -> tuple[Array, Array]:
    """The sign, and the logarithm of the magnitude, of the product along the last axis."""
    last = [terms.ndim - 1]
    unsigned_zero = add(reduce_prod(sign(terms), last), 0)
    return unsigned_zero, reduce_sum(log(abs_(terms)), last)


@custom_jvp
def _slogdet(a: Array, factors: Array, swaps: Array, order: Array) -> tuple[Array, Array]:
    return sign_and_log(_signed_pivots(factors, swaps))


@_slogdet.defjvp
def _slogdet_jvp(primals: Sequence[Array], tangents: Sequence[Array]) -> Any:
    a, factors, _, order = primals
    phase, _ = result = _slogdet(*primals)
    change = trace_of_product(_inverse(a, factors, order), tangents[0])
    if a.aval.kind != "c":
        return result, (zeros(phase.aval), change)
    return result, (mul(phase, complex_(0, imag(change))), real(change))


@custom_jvp
def _det(a: Array, factors: Array, swaps: Array, order: Array) -> Array:
    return reduce_prod(_signed_pivots(factors, swaps), [a.ndim - 2])


def _regular_adjugate(a: Array, factors: Array, swaps: Array, order: Array) -> Array:
    return mul(per_matrix(_det(a, factors, swaps, order), a), _inverse(a, factors, order))


def _rank_raiser(factors: Array, order: Array) -> Array:
    """A matrix E of rank one such that A + E has a higher rank than A. It is zero if A is regular.

    U has a null vector that ends at its first zero pivot, and a left one that starts at its last.
    So an entry in the row of the last and the column of the first adds one to its rank.
    """
    size, last = factors.shape[-1], [factors.ndim - 2]
    vanished = eq(diagonal(factors), 0)
    places = iota(dtypes.INT32, vanished.shape, last[0])
    row = per_matrix(reduce_max(select(vanished, places, -1), last), factors)
    column = per_matrix(reduce_min(select(vanished, places, size), last), factors)
    largest = reduce_max(abs_(triangle(factors, lower=False)), [*last, factors.ndim - 1])
    entry = per_matrix(convert(select(eq(largest, 0), 1, largest), factors.dtype), factors)
    there = and_(eq(row_numbers(factors), row), eq(column_numbers(factors), column))
    lower = add(triangle(factors, lower=True, strict=True), identity(factors, size, size))
    return permute_rows(product(lower, select(there, entry, 0)), order, inverse=True)


def _singular_adjugate(a: Array, factors: Array, swaps: Array, order: Array) -> Array:
    """The adjugate is affine along a matrix E of rank one: it is the mean of those of A +- E.

    Two such steps make a matrix of rank n - 2 regular. At a lower rank the adjugate and its first
    derivative are zero.
    """
    for _ in range(2):
        step = _rank_raiser(factors, order)
        a = concatenate([reshape(move(a, step), (1, *a.shape)) for move in (add, sub)], 0)
        factors, swaps, order = lu_p.bind(stop_gradient(a))
    vanished = and_(on_diagonal(a), eq(factors, 0))
    singular = reduce_max(vanished, [a.ndim - 2, a.ndim - 1])
    adjugates = _regular_adjugate(a, select(vanished, 1, factors), swaps, order)
    return mul(reduce_sum(select(per_matrix(singular, a), 0, adjugates), [0, 1]), 0.25)


@custom_vmap
def _any_in_batch(flags: Array) -> Array:
    """Whether any flag of any example is set, so that a `cond` on it stays one under `vmap`."""
    return gt(reduce_sum(convert(flags, dtypes.INT32), range(flags.ndim)), 0)


_any_in_batch.def_vmap(lambda size, batched, flags: (_any_in_batch(flags), False))


def _adjugate(a: Array, factors: Array, swaps: Array, order: Array) -> Array:
    """det(A) A^-1, which also exists where A is singular."""
    vanished = eq(diagonal(factors), 0)
    if (known := vanished.known_value()) is not None:
        return (_singular_adjugate if known.any() else _regular_adjugate)(a, factors, swaps, order)
    singular = _any_in_batch(vanished)
    return cond(singular, _singular_adjugate, _regular_adjugate, a, factors, swaps, order)


@_det.defjvp
def _det_jvp(primals: Sequence[Array], tangents: Sequence[Array]) -> Any:
    if not primals[0].size:
        return _det(*primals), reduce_sum(diagonal(tangents[0]), [primals[0].ndim - 2])
    return _det(*primals), trace_of_product(_adjugate(*primals), tangents[0])


def slogdet(a: Array) -> tuple[Array, Array]:
    return _slogdet(a, *lu_p.bind(stop_gradient(a)))


def det(a: Array) -> Array:
    return _det(a, *lu_p.bind(stop_gradient(a)))
