"""Which factorisations and solves become generated code. Importing this package installs the rules.

A call to LAPACK leaves native code for tens of microseconds, which is longer than a small problem
takes. So the smallest are unrolled, those of moderate size are loops, and the rest are calls.
"""

from __future__ import annotations

from typing import Any

from minijax.composites.linalg import looped, unrolled
from minijax.core.array import Array
from minijax.core.trace import Rule
from minijax.primitives.linalg.factorizations import (
    cholesky_p,
    householder_product_p,
    lu_p,
    reflectors_p,
)
from minijax.primitives.linalg.solves import lu_solve_p, triangular_solve_p

LARGEST_UNROLLED = 6
MOST_LOOPED_ELEMENTS = 32 * 32


def _by_size(as_unrolled: Rule | None, as_loop: Rule) -> Rule:
    def decompose(*operands: Array, **params: Any) -> Any:
        if not all(x.size for x in operands):
            return NotImplemented
        if as_unrolled and max(operands[0].shape[-2:]) <= LARGEST_UNROLLED:
            return as_unrolled(*operands, **params)
        matrices = [x.shape[-2:] for x in operands if x.ndim == operands[0].ndim]
        if all(rows * columns <= MOST_LOOPED_ELEMENTS for rows, columns in matrices):
            return as_loop(*operands, **params)
        return NotImplemented

    return decompose


cholesky_p.decompose = _by_size(unrolled.cholesky, looped.cholesky)
lu_p.decompose = _by_size(unrolled.lu, looped.lu)
triangular_solve_p.decompose = _by_size(unrolled.triangular_solve, looped.triangular_solve)
lu_solve_p.decompose = _by_size(unrolled.lu_solve, looped.lu_solve)
reflectors_p.decompose = _by_size(None, looped.reflectors)
householder_product_p.decompose = _by_size(None, looped.householder_product)
