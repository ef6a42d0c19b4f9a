"""Polynomials and series that several special functions are built from."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

from minijax.core import dtypes
from minijax.core.array import Array
from minijax.core.trace import Rule
from minijax.primitives.broadcasting import broadcast_to, full
from minijax.primitives.elementwise import add, common_shape, convert, div, mul, square, sub
from minijax.primitives.expectations import checked_at_result
from minijax.transforms.autodiff import jvp


def polynomial(x: Array, coefficients: Sequence[float]) -> Array:
    """The sum of `coefficients[k] * x**k`, by Horner's rule. There are two or more."""
    total: Any = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = add(mul(total, x), coefficient)
    return total


def fitted(x: Array, table: dict[int, tuple[float, tuple[float, ...]]]) -> Array:
    """A polynomial of `special_coefficients`, at the precision of `x`."""
    centre, coefficients = table[x.dtype.itemsize]
    return polynomial(sub(x, centre) if centre else x, coefficients)


def by_precision(x: Array, single: Any, double: Any) -> Any:
    """The choice, such as a number of terms, for the dtype of `x`."""
    return double if dtypes.real_part(x.dtype) == dtypes.FLOAT64 else single


def widened(function: Rule) -> Rule:
    """Let a function see operands of one shape and of 32 bits or more."""

    @functools.wraps(function)
    def call(*operands: Array) -> Array:
        dtype, weak = operands[0].dtype, all(x.weak_type for x in operands)
        shape = common_shape(function.__name__, [x.aval for x in operands])
        wide = dtypes.FLOAT32 if dtypes.is_half(dtype) else dtype
        result = function(*(broadcast_to(convert(x, wide), shape) for x in operands))
        return convert(result, dtype, weak)

    return checked_at_result(call)


def slope(function: Rule, x: Array) -> Array:
    """The derivative of an elementwise function, from its formula."""
    return jvp(function, (x,), (full(x.aval, 1),))[1]


@functools.cache
def bernoulli_number(n: int) -> Fraction:
    """1, -1/2, 1/6, 0, -1/30 and so on."""
    if n == 0:
        return Fraction(1)
    return -Fraction(sum(math.comb(n + 1, k) * bernoulli_number(k) for k in range(n))) / (n + 1)


STIRLING_FROM = 7.5


def stirling_remainder(x: Array) -> Array:
    """lgamma(x) - (x - 1/2) log(x) + x - log(2 pi) / 2, for |x| >= STIRLING_FROM."""
    orders = range(2, by_precision(x, 8, 22), 2)
    inverse = div(1, x)
    terms = [float(bernoulli_number(k) / (k * (k - 1))) for k in orders]
    return mul(inverse, polynomial(square(inverse), terms))
