"""Exponentials, logarithms, powers and the error function, for float32 and float64 of any width.

Each routine reduces its argument to a short interval, applies a polynomial, and has no branch.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from minijax.backends.llvm import coefficients
from minijax.backends.llvm.builder import Builder
from minijax.backends.llvm.values import Value
from minijax.core import dtypes
from minijax.core.dtypes import FLOAT32, FLOAT64, INT32, INT64, DType

Table = Mapping[int, Sequence[float]]
# In float64 arithmetic, the short polynomial is enough for a float32 result.
_SINGLE_EXP = {64: coefficients.EXP[32]}
MANTISSA = {FLOAT32: 23, FLOAT64: 52}
BIAS = {FLOAT32: 127, FLOAT64: 1023}
SIGNED = {FLOAT32: INT32, FLOAT64: INT64}
# Beyond these, e**x is zero or infinite.
EXP_RANGE = {FLOAT32: (-104.0, 89.0), FLOAT64: (-746.0, 710.0)}


def for_dtype(table: Table, x: Value) -> Sequence[float]:
    return table[8 * x.dtype.itemsize]


def polynomial(b: Builder, x: Value, table: Table) -> Value:
    *lower, highest = for_dtype(table, x)
    total = b.constant(highest, x.dtype)
    for coefficient in reversed(lower):
        total = b.multiply_add(total, x, coefficient)
    return total


def odd_polynomial(b: Builder, x: Value, table: Table) -> Value:
    """x + x**3 * P(x**2)."""
    square = x * x
    return b.multiply_add(x * square, polynomial(b, square, table), x)


def absolute(b: Builder, x: Value) -> Value:
    return b.intrinsic("fabs", x)


def with_sign_of(b: Builder, x: Value, sign: Value) -> Value:
    return b.intrinsic("copysign", x, sign)


def rounder(dtype: DType) -> float:
    """Adding this rounds to a whole number, and leaves that number in the lowest bits."""
    return 1.5 * 2.0 ** MANTISSA[dtype]


def _at_most(b: Builder, x: Value, limit: float) -> Value:
    return b.select(x > limit, limit, x)  # NaN stays NaN


def _at_least(b: Builder, x: Value, limit: float) -> Value:
    return b.select(x < limit, limit, x)


def _split_exp(
    b: Builder, x: Value, tail: Value | None = None, terms: Table = coefficients.EXP
) -> tuple[Value, Value]:
    """`(n, q)` with e**(x + tail) = 2**n * (1 + q). Only the lowest bits of n are meaningful."""
    high, low = for_dtype(coefficients.LN2, x)
    shifted = b.multiply_add(x, 1 / math.log(2), rounder(x.dtype))
    n = shifted - rounder(x.dtype)
    r = b.fma(n, -high, x)
    r = b.multiply_add(n, -low, r) if tail is None else r + b.multiply_add(n, -low, tail)
    q = b.multiply_add(r * r, polynomial(b, r, terms), r)
    return b.bitcast(shifted, dtypes.unsigned(x.dtype)), q


def _power_of_two(b: Builder, biased: Value, dtype: DType) -> Value:
    return b.bitcast(biased << MANTISSA[dtype], dtype)


def emit_exp(b: Builder, x: Value, tail: Value | None = None) -> Value:
    low, high = EXP_RANGE[x.dtype]
    n, q = _split_exp(b, _at_most(b, _at_least(b, x, low), high), tail)
    # Two factors, so that the result can overflow, or be subnormal with a single rounding.
    both = n + 2 * BIAS[x.dtype]
    first = both >> 1
    scale = _power_of_two(b, first, x.dtype)
    return b.multiply_add(q, scale, scale) * _power_of_two(b, both - first, x.dtype)


def _moderate_exp(b: Builder, x: Value, terms: Table = coefficients.EXP) -> Value:
    """e**x where the result is known to be a normal number."""
    n, q = _split_exp(b, x, None, terms)
    scale = _power_of_two(b, n + BIAS[x.dtype], x.dtype)
    return b.multiply_add(q, scale, scale)


def emit_expm1(b: Builder, x: Value) -> Value:
    """2 * (h * q + (h - 1/2)) with h = 2**(n - 1), which is finite whenever the result is."""
    limit = math.log(dtypes.finfo(x.dtype).max) + 0.1
    n, q = _split_exp(b, _at_most(b, _at_least(b, x, -40.0), limit))
    half = _power_of_two(b, n + (BIAS[x.dtype] - 1), x.dtype)
    return b.select(absolute(b, x) < 2.0**-60, x, b.fma(half, q, half - 0.5) * 2)


def _split_log(b: Builder, x: Value) -> tuple[Value, Value]:
    """`(e, f)` with x = 2**e * (1 + f) and 1 + f within a factor sqrt(2) of 1, for x > 0."""
    dtype, mantissa = x.dtype, MANTISSA[x.dtype]
    subnormal = x < float(dtypes.finfo(dtype).tiny)
    bits = b.bitcast(b.select(subnormal, x * 2.0**mantissa, x), dtypes.unsigned(dtype))
    one, root = (int(dtype.type(n).view(bits.dtype)) for n in (1, math.sqrt(0.5)))
    bits = bits + (one - root)
    biased = b.convert(b.convert(bits >> mantissa, INT32), dtype)
    exponent = biased - b.select(subnormal, b.constant(BIAS[dtype] + mantissa, dtype), BIAS[dtype])
    return exponent, b.bitcast((bits & (2**mantissa - 1)) + root, dtype) - 1


def _log_of_edges(b: Builder, x: Value, regular: Value) -> Value:
    edge = b.select(x.equals(0), -math.inf, b.select(x < 0, math.nan, x))
    return b.select((x > 0) & (x < math.inf), regular, edge)


def emit_log(b: Builder, x: Value, correction: Value | float = 0.0) -> Value:
    """log(1 + f) = 2 * atanh(s) with s = f / (2 + f), arranged so that f enters exactly."""
    exponent, f = _split_log(b, x)
    high, low = for_dtype(coefficients.LN2, x)
    s = f / (f + 2)
    square, half_square = s * s, f * f * 0.5
    series = b.multiply_add(square + square, polynomial(b, square, coefficients.ATANH), half_square)
    small = b.multiply_add(s, series, b.multiply_add(exponent, low, correction)) - half_square
    return _log_of_edges(b, x, b.fma(exponent, high, f + small))


def emit_log1p(b: Builder, x: Value) -> Value:
    rounded = x + 1
    result = emit_log(b, rounded, (x - (rounded - 1)) / rounded)
    return b.select(absolute(b, x) < 2.0**-60, x, result)


def _exact_sum(x: Value, y: Value) -> tuple[Value, Value]:
    """The rounded sum and its error."""
    total = x + y
    from_y = total - x
    return total, (x - (total - from_y)) + (y - from_y)


def _exact_product(b: Builder, x: Value, y: Value | float) -> tuple[Value, Value]:
    product = x * y
    return product, b.fma(x, y, -product)


def _precise_log(b: Builder, x: Value) -> tuple[Value, Value]:
    """The logarithm of a positive float64 as the sum of two, to about 65 bits."""
    exponent, f = _split_log(b, x)
    denominator = f + 2
    s = f / denominator
    s_low = (b.fma(-s, denominator, f) - s * (f - (denominator - 2))) / denominator
    square, square_low = _exact_product(b, s, s)
    cube, cube_low = _exact_product(b, square, s)
    cube_low = cube_low + square_low * s + square * s_low * 3
    third, third_low = _exact_product(b, cube, 1 / 3)
    third_low = third_low + cube_low * (1 / 3) + cube * (2.0**-54 / 3)  # 1/3 is rounded down
    rest = cube * square * polynomial(b, square, coefficients.ATANH_TAIL)
    half, half_low = _exact_sum(s, third)
    half_low = half_low + (s_low + third_low + rest)
    high, low = for_dtype(coefficients.LN2, x)
    whole, whole_low = _exact_product(b, exponent, high)
    total, total_low = _exact_sum(whole, half * 2)
    return _exact_sum(total, total_low + (whole_low + exponent * low + half_low * 2))


def emit_pow(b: Builder, x: Value, y: Value) -> Value:
    """exp(y * log|x|), with the logarithm in higher precision, and C's special cases."""
    x, y = b.alike(x, y)
    size = absolute(b, x)
    if x.dtype == FLOAT32:
        power = emit_log(b, b.convert(size, FLOAT64)) * b.convert(y, FLOAT64)
        result = b.convert(
            _moderate_exp(b, _at_most(b, _at_least(b, power, -200), 200), _SINGLE_EXP), FLOAT32
        )
    else:
        high, low = _precise_log(b, size)
        power, error = _exact_product(b, _log_of_edges(b, size, high), y)
        result = emit_exp(b, power, b.select(absolute(b, power) < 1000, b.fma(low, y, error), 0))
    is_whole = b.intrinsic("floor", y).equals(y)
    is_odd = is_whole & b.intrinsic("floor", y * 0.5).differs(y * 0.5) & (absolute(b, y) >= 1)
    result = b.select(y.equals(0) | size.equals(1) & is_whole | x.equals(1), 1, result)
    result = b.select(is_odd, with_sign_of(b, result, x), result)
    return b.select((x < 0) & (x > -math.inf) & ~is_whole, math.nan, result)


def emit_tanh(b: Builder, x: Value) -> Value:
    size = absolute(b, x)
    large = 1 - 2 / (_moderate_exp(b, _at_most(b, size + size, 40.0)) + 1)
    return with_sign_of(
        b, b.select(size < 0.625, odd_polynomial(b, size, coefficients.TANH), large), x
    )


def _erfc_of_positive(b: Builder, x: Value) -> Value:
    if x.dtype == FLOAT32:
        # Each rounding error is carried in the exponent's tail, so only the last one counts.
        x = _at_most(b, x, 10.1)
        near, far = x + 1.5, b.multiply_add(x, 2, 1)
        inverse = 1 / (near * far)  # one division serves both quotients
        factor = near * inverse
        shortfall = b.fma(b.multiply_add(x, -2, far - 1), factor, b.fma(-far, factor, 1))
        ratio = b.multiply_add(x * far, inverse + inverse, -1)
        small = polynomial(b, ratio, coefficients.ERFC_EXPONENT)
        head = b.fma(-x, x, small)
        n, q = _split_exp(b, head, (b.fma(-x, x, -head) + small) + shortfall)
        # The scale is 2**64 too large at first, so that a subnormal result is rounded at the end.
        scale = _power_of_two(b, n + (BIAS[FLOAT32] + 64), FLOAT32) * factor
        return b.multiply_add(q, scale, scale) * 2.0**-64
    x = _at_most(b, x, 28.0)
    excess = polynomial(b, b.multiply_add(x / (x + 3), 2, -1), coefficients.ERFC)
    square, error = _exact_product(b, x, x)
    return emit_exp(b, -square, -error) * ((excess + 1) / b.multiply_add(x, 2, 1))


def emit_erf(b: Builder, x: Value) -> Value:
    size = absolute(b, x)
    small = b.multiply_add(size, polynomial(b, size * size, coefficients.ERF), size)
    if x.dtype == FLOAT32:  # the complement matters less as it shrinks, so no division is needed
        near = _at_most(b, size, 4.0)
        logarithm = b.multiply_add(-near, near, polynomial(b, near - 1, coefficients.LOG_ERFC))
        complement = _moderate_exp(b, logarithm)
    else:
        complement = _erfc_of_positive(b, size)
    return with_sign_of(b, b.select(size < 1, small, 1 - complement), x)


def emit_erfc(b: Builder, x: Value) -> Value:
    tail = _erfc_of_positive(b, absolute(b, x))
    return b.select(x.equals(0), 1, b.select(x < 0, 2 - tail, tail))
