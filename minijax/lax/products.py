"""Matrix products.

A product has the full precision of its dtype, unless `precision` or else the setting
`jax_default_matmul_precision` names a lower one. A GPU then multiplies float32 as TF32.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from typing import Any

from minijax.core import dtypes
from minijax.core.array import Array, ArrayLike, as_array
from minijax.core.config import state
from minijax.core.dtypes import DTypeLike
from minijax.lax.shapes import integers
from minijax.primitives import contraction
from minijax.primitives.bitwise import and_
from minijax.primitives.broadcasting import broadcast_in_dim, broadcast_to
from minijax.primitives.elementwise import convert, ge, lt, select, sub
from minijax.primitives.movement import iota
from minijax.primitives.reductions import cumsum

__all__ = [
    "DotDimensionNumbers",
    "Precision",
    "PrecisionLike",
    "batch_matmul",
    "dot",
    "dot_general",
    "ragged_dot",
]


class Precision(enum.Enum):
    """The least precision that a product of float32 arrays may be computed with."""

    DEFAULT = 0
    HIGH = 1
    HIGHEST = 2

    @classmethod
    def _missing_(cls, value: object) -> Precision | None:
        return _PRECISION_NAMES.get(value)

    def __repr__(self) -> str:
        return f"Precision.{self.name}"

    def __str__(self) -> str:
        return self.name


_PRECISION_NAMES: dict[object, Precision] = {
    **dict.fromkeys((None, "default", "fastest", "bfloat16"), Precision.DEFAULT),
    **dict.fromkeys(("high", "bfloat16_3x", "tensorfloat32"), Precision.HIGH),
    **dict.fromkeys(("highest", "float32"), Precision.HIGHEST),
}
PrecisionLike = None | str | Precision | tuple[str, str] | tuple[Precision, Precision]
_AxisPair = tuple[Sequence[int], Sequence[int]]
DotDimensionNumbers = tuple[_AxisPair, _AxisPair]


def operand_rounding(precision: PrecisionLike) -> str | None:
    """The `rounding` of a product, from a precision, its name, or one for each side."""
    settings = state.settings
    if precision is None:
        precision = "default" if settings.autocast else settings.default_matmul_precision
    if precision is None:
        return None
    sides = precision if isinstance(precision, tuple | list) else [precision]
    return None if Precision.HIGHEST in set(map(Precision, sides)) else settings.autocast or "tf32"


def in_preferred_type(
    product: Callable[[Array, Array], Array], x: Array, y: Array, preferred: DTypeLike
) -> Array:
    """`product(x, y)`, computed in a dtype that holds both operands and the preferred result."""
    if preferred is None and x.dtype == y.dtype:
        return product(x, y)
    wanted = [] if preferred is None else [dtypes.canonicalize(preferred)]
    working = dtypes.canonicalize(dtypes.holding(x.dtype, y.dtype, *wanted))
    result = product(convert(x, working), convert(y, working))
    return convert(result, wanted[0], False) if wanted else result


def dot_general(
    lhs: ArrayLike,
    rhs: ArrayLike,
    dimension_numbers: DotDimensionNumbers,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """The product that `((lhs contracted, rhs contracted), (lhs batch, rhs batch))` describes.

    The result has the batch axes, then the other axes of `lhs`, then those of `rhs`.
    """
    rounding = operand_rounding(precision)
    contracted, batch = ([integers(axes) for axes in pair] for pair in dimension_numbers)
    return in_preferred_type(
        lambda x, y: contraction.dot_general(x, y, contracted, batch, rounding),
        as_array(lhs),
        as_array(rhs),
        preferred_element_type,
    )


def dot(
    lhs: ArrayLike,
    rhs: ArrayLike,
    *,
    dimension_numbers: DotDimensionNumbers | None = None,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike = None,
    out_sharding: Any = None,
) -> Array:
    """The product of vectors or matrices, or `dot_general` if `dimension_numbers` are given."""
    x, y = as_array(lhs), as_array(rhs)
    if dimension_numbers is None:
        if not {x.ndim, y.ndim} <= {1, 2}:
            raise ValueError(f"dot: {x.aval} and {y.aval} need dimension_numbers.")
        dimension_numbers = ((x.ndim - 1,), (0,)), ((), ())
    return dot_general(x, y, dimension_numbers, precision, preferred_element_type)


def batch_matmul(lhs: ArrayLike, rhs: ArrayLike, precision: PrecisionLike = None) -> Array:
    """The products of two stacks of matrices."""
    x, y = as_array(lhs), as_array(rhs)
    if x.ndim != y.ndim or x.ndim < 2:
        raise ValueError(f"batch_matmul: {x.aval} and {y.aval} are not like stacks of matrices.")
    batch = range(x.ndim - 2)
    return dot_general(x, y, (((x.ndim - 1,), (x.ndim - 2,)), (batch, batch)), precision)


def ragged_dot(
    lhs: ArrayLike,
    rhs: ArrayLike,
    group_sizes: ArrayLike,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike = None,
    group_offset: ArrayLike | None = None,
    out_sharding: Any = None,
) -> Array:
    """Multiply consecutive groups of rows of `lhs[m, k]`, each by its matrix in `rhs[g, k, n]`.

    Rows after the last group give zeros. The work is that of `g` dense products.
    """
    if group_offset is not None:
        raise NotImplementedError("ragged_dot does not support group_offset.")
    x, y, sizes = map(as_array, (lhs, rhs, group_sizes))
    if (x.ndim, y.ndim) != (2, 3) or sizes.shape != y.shape[:1]:
        raise TypeError(
            f"ragged_dot: {x.aval}, {y.aval}, {sizes.aval} are not [m,k], [g,k,n], [g]."
        )
    shape, ends = (len(y), *x.shape), cumsum(sizes, 0)
    first, limit = (broadcast_in_dim(row, shape, [0]) for row in (sub(ends, sizes), ends))
    rows = iota(sizes.dtype, shape, 1)
    grouped = select(and_(ge(rows, first), lt(rows, limit)), broadcast_to(x, shape), 0)
    return dot_general(grouped, y, (((0, 2), (0, 1)), ((), ())), precision, preferred_element_type)
