"""Functions of matrices: the exponential, and those that go through the Schur form."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from minijax.core import dtypes
from minijax.core.array import Array, ArrayLike
from minijax.numpy.arithmetic import ceil, clip
from minijax.numpy.creation import zeros_like
from minijax.numpy.linalg import matrix_norm, solve
from minijax.numpy.linalg.arguments import common_stack, inexact, matrices
from minijax.numpy.mathematical import exp2, log2, sqrt
from minijax.numpy.products import precise_product
from minijax.numpy.selection import where
from minijax.primitives.elementwise import convert, stop_gradient
from minijax.primitives.expectations import checked_at_result
from minijax.primitives.linalg.matrices import (
    adjoint,
    check_matrices,
    column_numbers,
    diagonal,
    identity,
    on_diagonal,
    per_matrix,
    per_row,
    row_numbers,
    transposed,
    triangle,
)
from minijax.primitives.linalg.solves import triangular_solve
from minijax.scipy.linalg.decompositions import schur
from minijax.transforms.autodiff import jvp
from minijax.transforms.control.cond import cond
from minijax.transforms.control.derived import fori_loop
from minijax.transforms.implicit import custom_linear_solve

# The degree of a Padé approximant of e**A, and the 1-norm up to which it is exact to rounding
# (Higham, 2005).
_PADE = {dtypes.FLOAT32: (7, 3.925724783138660), dtypes.FLOAT64: (13, 5.371920351148152)}


def _pade_parts(a: Array, degree: int) -> tuple[Array, Array]:
    """The even and the odd terms of the numerator; the denominator is their difference."""
    weights = [math.comb(degree, k) / math.perm(2 * degree, k) for k in range(degree + 1)]
    powers = [identity(a, *a.shape[-2:]), precise_product(a, a)]
    powers += [precise_product(powers[1], powers[1])]
    powers += [precise_product(powers[2], powers[1])]

    def in_squares(coefficients: list[float]) -> Any:
        low = sum(c * power for c, power in zip(coefficients, powers))
        high = [c * power for c, power in zip(coefficients[4:], powers[1:])]
        return low + precise_product(powers[3], sum(high[1:], high[0])) if high else low

    return in_squares(weights[::2]), precise_product(a, in_squares(weights[1::2]))


@checked_at_result
def expm(A: ArrayLike, *, upper_triangular: bool = False, max_squarings: int = 16) -> Array:
    """The matrix exponential, by scaling and squaring; NaN if `max_squarings` are too few."""
    a = matrices("expm", A, square=True)
    if dtypes.is_half(a.dtype):
        raise TypeError(f"expm does not support {a.dtype}. Cast to float32 first.")
    degree, reach = _PADE[dtypes.real_part(a.dtype)]
    needed = ceil(log2(matrix_norm(stop_gradient(a), ord=1) / reach))
    squarings = clip(needed, 0, max_squarings)
    even, odd = _pade_parts(a * per_matrix(convert(exp2(-squarings), a.dtype), a), degree)
    if upper_triangular:
        result = triangular_solve(even - odd, even + odd, lower=False)
    else:
        result = solve(even - odd, even + odd)

    def square(count: Array, x: Array) -> Array:
        active = count < squarings

        def where_active(x: Array) -> Array:
            chosen = where(per_matrix(active, x), x, 0)  # so that the others cannot overflow
            return where(per_matrix(active, x), precise_product(chosen, chosen), x)

        return cond(active.any(), where_active, lambda x: x, x)

    result = fori_loop(0, max_squarings, square, result)
    # At twice its reach the approximant still loses only a few digits.
    return where(per_matrix(needed > max_squarings + 1, result), math.nan, result)


def expm_frechet(
    A: ArrayLike, E: ArrayLike, *, method: str | None = None, compute_expm: bool = True
) -> Any:
    """`expm(A)` and its derivative in the direction `E`, or the derivative alone."""
    a, direction = inexact("expm_frechet", A, E)
    if a.shape != direction.shape:
        raise ValueError(f"expm_frechet: the shapes {a.shape} and {direction.shape} differ.")
    both = jvp(expm, (a,), (direction,))
    return both if compute_expm else both[1]


def _column(a: Array, j: Array) -> Array:
    return a[..., j][..., None]


def _fill_columns(start: Array, column: Callable[[Array, Array], Array]) -> Array:
    """Set column `j` to `column(j, matrix so far)`, from left to right."""
    if not start.size:
        return start
    return fori_loop(0, start.shape[-1], lambda j, x: x.at[..., j].set(column(j, x)[..., 0]), start)


def _shifted(a: Array, shift: Array) -> Array:
    return where(on_diagonal(a), a + per_matrix(shift, a), a)


def _diagonal_matrix(values: Array, like: Array) -> Array:
    return where(on_diagonal(like), per_row(values, like), 0)


def _solve_above(x: Array, j: Array, a: Array, b: Array) -> Array:
    """Column `j` of `x`, with the solution of the leading `j` by `j` system above its diagonal.

    Where the system reads `0 y = 0`, as it does for equal eigenvalues that nothing couples, y is 0.
    """
    above = row_numbers(b) < j
    void = (a == 0) & (b == 0)
    a = where(on_diagonal(a) & (void | (column_numbers(a) >= j)), 1, a)
    return where(above, triangular_solve(a, where(above, b, 0), lower=False), _column(x, j))


def sqrtm(A: ArrayLike, blocksize: int = 1) -> Array:
    """The principal square root, always complex. `blocksize` does not change it."""
    form, basis = schur(matrices("sqrtm", A, square=True), "complex")

    def column(j: Array, root: Array) -> Array:
        """Column `j` of `U U = T`."""
        return _solve_above(root, j, _shifted(root, root[..., j, j]), _column(form, j))

    root = _fill_columns(_diagonal_matrix(sqrt(diagonal(form)), form), column)
    return precise_product(basis, root, adjoint(basis))


def funm(A: ArrayLike, func: Callable[[Array], Array], disp: bool = True) -> Any:
    """A function of scalars applied to a matrix; without `disp`, also an estimate of the error.

    It uses Parlett's recurrence, which is inaccurate where eigenvalues are close.
    """
    form, basis = schur(matrices("funm", A, square=True), "complex")
    values = diagonal(form)

    def column(j: Array, f: Array) -> Array:
        """Column `j` of `T F = F T`."""
        coupling = where(row_numbers(_column(form, j)) < j, _column(form, j), 0)
        right = precise_product(f, coupling) - coupling * per_matrix(f[..., j, j], coupling)
        return _solve_above(f, j, _shifted(form, -values[..., j]), right)

    start = _diagonal_matrix(convert(func(values), form.dtype), form)
    result = precise_product(basis, _fill_columns(start, column), adjoint(basis))
    if disp:
        return result
    epsilon, rows = float(dtypes.finfo(form.dtype).eps), per_row(values, form)
    gaps = where(on_diagonal(form), math.inf, abs(rows - transposed(rows)))
    gap = clip(gaps.min((-2, -1), initial=math.inf), epsilon)
    coupling = matrix_norm(triangle(form, lower=False, strict=True), ord=1)
    return result, clip(epsilon * coupling / gap, epsilon, 1)


def _sylvester(left: Array, u: Array, right: Array, v: Array, c: Array) -> Array:
    """Bartels and Stewart's method, from the Schur forms and bases of A and B."""
    rotated = precise_product(adjoint(u), convert(c, u.dtype), v)

    def column(j: Array, y: Array) -> Array:
        rest = _column(rotated, j) - precise_product(y, _column(right, j))
        return triangular_solve(_shifted(left, right[..., j, j]), rest, lower=False)

    solved = _fill_columns(zeros_like(rotated), column)
    return convert(precise_product(u, solved, adjoint(v)), c.dtype)


@checked_at_result
def solve_sylvester(
    A: ArrayLike, B: ArrayLike, C: ArrayLike, *, method: str = "schur", tol: float = 1e-8
) -> Array:
    """The X with `A X + X B = C`; NaN if eigenvalues of A and -B are within `tol` of each other.

    Both methods use the Schur form, which also exists where there are too few eigenvectors.
    """
    if method not in ("schur", "eigen"):
        raise ValueError(f"solve_sylvester: method must be 'schur' or 'eigen', not {method!r}.")
    arrays = inexact("solve_sylvester", A, B, C)
    for x, square in zip(arrays, (True, True, False)):
        check_matrices("solve_sylvester", x.aval, square)
    a, b, c = common_stack("solve_sylvester", arrays)
    if c.shape[-2:] != (a.shape[-1], b.shape[-1]):
        raise ValueError(f"solve_sylvester: shapes {a.shape}, {b.shape} and {c.shape} do not fit.")
    (left, u), (right, v) = (schur(stop_gradient(x), "complex") for x in (a, b))
    # The transposed equation, A^T Y + Y B^T = C, is B Y^T + Y^T A = C^T.
    x = custom_linear_solve(
        lambda x: precise_product(a, x) + precise_product(x, b),
        c,
        lambda _, y: _sylvester(left, u, right, v, y),
        lambda _, y: transposed(_sylvester(right, v, left, u, transposed(y))),
    )
    sums = diagonal(left)[..., :, None] + diagonal(right)[..., None, :]
    return where(per_matrix((abs(sums) < tol).any((-2, -1)), x), math.nan, x)
