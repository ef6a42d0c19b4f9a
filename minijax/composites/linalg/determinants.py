"""Determinants from the LU factorisation, with derivatives that need no derivative of it.

As in `lu_solve`, the functions with rules take both the matrix, which gets the derivative, and its
factors, which give the value.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from minijax.core import dtypes
from minijax.core.array import Array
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
    diagonal,
    identity,
    on_diagonal,
    per_column,
    per_matrix,
    permute_rows,
    product,
    trace_of_product,
    transposed,
    triangle,
)
from minijax.primitives.linalg.solves import lu_solve_p
from minijax.primitives.movement import iota, reshape
from minijax.primitives.reductions import reduce_max, reduce_prod
from minijax.primitives.transcendental import log
from minijax.transforms.custom_derivatives import custom_jvp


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


def _adjugate(a: Array, factors: Array, swaps: Array, order: Array) -> Array:
    """det(A) A^-1, which also exists where A is singular.

    Raising a zero pivot to the size of the others gives the factors of a regular B = A + u v^T,
    and adj(A) = det(B) ((1 - v^T B^-1 u) B^-1 + B^-1 u v^T B^-1). Without a zero pivot u is zero.
    With several, the rank is taken to be below n - 1, where the adjugate is zero.
    """
    last, size = [a.ndim - 2], a.shape[-1]
    pivots = diagonal(factors)
    vanished = eq(pivots, 0)
    largest = convert(reduce_max(abs_(pivots), last), a.dtype)
    raised = select(vanished, per_matrix(select(eq(largest, 0), 1, largest), pivots), 0)
    regular = add(factors, select(on_diagonal(a), per_column(raised, a), 0))
    lower = add(triangle(factors, lower=True, strict=True), identity(a, size, size))
    column = (*pivots.shape, 1)
    u = permute_rows(product(lower, reshape(raised, column)), order, inverse=True)
    v = reshape(convert(vanished, a.dtype), column)
    inverse = _inverse(a, regular, order)
    right, left = product(inverse, u), product(transposed(v), inverse)
    kept = sub(1, trace_of_product(left, u))
    whole = add(mul(per_matrix(kept, a), inverse), product(right, left))
    several = gt(reduce_sum(convert(vanished, dtypes.INT32), last), 1)
    return mul(per_matrix(select(several, 0, _det(a, regular, swaps, order)), a), whole)


@_det.defjvp
def _det_jvp(primals: Sequence[Array], tangents: Sequence[Array]) -> Any:
    if not primals[0].size:
        return _det(*primals), reduce_sum(diagonal(tangents[0]), [primals[0].ndim - 2])
    return _det(*primals), trace_of_product(_adjugate(*primals), tangents[0])


def slogdet(a: Array) -> tuple[Array, Array]:
    return _slogdet(a, *lu_p.bind(stop_gradient(a)))


def det(a: Array) -> Array:
    return _det(a, *lu_p.bind(stop_gradient(a)))
