"""Sine, cosine, tangent and atan2, for float32 and float64 of any width.

A multiple of pi/2 is subtracted in three parts, which is exact enough up to `LARGE`. Beyond it a
rarely taken branch calls a scalar routine that reduces with as many bits of 1/pi as x needs.
"""

from __future__ import annotations

import functools
import itertools
import math

from minijax.backends.llvm import coefficients
from minijax.backends.llvm.builder import Builder, Effort, Module
from minijax.backends.llvm.exponentials import (
    SIGNED,
    absolute,
    for_dtype,
    odd_polynomial,
    polynomial,
    rounder,
    with_sign_of,
)
from minijax.backends.llvm.values import POINTER, Value
from minijax.core import dtypes
from minijax.core.dtypes import FLOAT32, FLOAT64, INT64, UINT64, DType

LARGE = {FLOAT32: 2.0**14, FLOAT64: 2.0**30}


def _flip_sign(b: Builder, x: Value, bit: Value) -> Value:
    """`-x` where the lowest bit of the integer `bit` is set."""
    return b.bitcast(b.bitcast(x, bit.dtype) ^ (bit << (8 * x.dtype.itemsize - 1)), x.dtype)


def _reduce(b: Builder, x: Value) -> tuple[Value, Value]:
    """`(r, n)` with x = r + n pi/2 and |r| <= pi/4. Only the lowest bits of n are meaningful."""
    shifted = b.multiply_add(x, 2 / math.pi, rounder(x.dtype))
    multiple = shifted - rounder(x.dtype)
    for part in for_dtype(coefficients.PI, x):
        x = b.fma(multiple, -part / 2, x)
    return x, b.bitcast(shifted, dtypes.unsigned(x.dtype))


def _reduce_large(b: Builder, x: Value) -> tuple[Value, Value]:
    """The same for one large positive float64, from x/pi modulo 2 with 127 fractional bits."""
    bits = b.bitcast(x, UINT64)
    mantissa = (bits & (2**52 - 1)) | 2**52
    # x = mantissa * 2**(exponent - 1075), so higher words of 1/pi only add multiples of two.
    shift = 2046 - (bits >> 52)
    b.module.table("inverse_pi", coefficients.INVERSE_PI_WORDS)
    first = b.element(b.symbol("inverse_pi"), UINT64, shift >> 6)
    words = [b.load(b.element(first, UINT64, n), UINT64) for n in range(4)]
    window = [
        b.intrinsic("fshr", upper, lower, shift) for lower, upper in itertools.pairwise(words)
    ]
    middle = mantissa * window[1]
    low = middle + b.multiply_high(mantissa, window[0])
    high = (
        mantissa * window[2]
        + b.multiply_high(mantissa, window[1])
        + b.convert(low < middle, UINT64)
    )
    n = (high + 2**61) >> 62
    high, low = b.intrinsic("fshl", high, low, 2), low << 2  # the signed distance from n
    negative = high >> 63
    high, low = high ^ -negative, low ^ -negative
    leading = high >> 11 << 11  # exact as a float64
    head = b.convert(leading, FLOAT64)
    tail = b.multiply_add(b.convert(low, FLOAT64), 2.0**-64, b.convert(high - leading, FLOAT64))
    pi, pi_low = (part * 2.0**-65 for part in for_dtype(coefficients.PI, x)[:2])
    return _flip_sign(b, b.fma(head, pi, b.fma(tail, pi, head * pi_low)), negative), n


def _near_zero(b: Builder, r: Value, name: str) -> Value:
    if name == "sin":
        return odd_polynomial(b, r, coefficients.SIN)
    square = r * r
    series = b.multiply_add(square, polynomial(b, square, coefficients.COS), -0.5)
    return b.multiply_add(square, series, 1)


def _evaluate(b: Builder, r: Value, n: Value, name: str) -> Value:
    if name == "tan":
        tangent = odd_polynomial(b, r, coefficients.TAN)
        return b.select((n & 1).equals(0), tangent, -1 / tangent)
    n = n + 1 if name == "cos" else n
    value = b.select((n & 1).equals(0), _near_zero(b, r, "sin"), _near_zero(b, r, "cos"))
    return _flip_sign(b, value, n >> 1)


def _build_large(symbol: str, name: str, dtype: DType, module: Module) -> None:
    """`symbol(sizes, results, count)` replaces the results of the large, finite sizes."""
    module.effort = Effort.LEAST
    b = module.function([POINTER, POINTER, INT64])
    sizes, results, count = b.arguments
    with b.loop(count) as loop:
        x = b.load(b.element(sizes, dtype, loop.index), dtype)
        with b.when((x > LARGE[dtype]) & (x < math.inf)):
            result = _evaluate(b, *_reduce_large(b, b.convert(x, FLOAT64)), name)
            b.store(b.element(results, dtype, loop.index), b.convert(result, dtype))
    b.finish()
    b.define(symbol)


def _periodic(name: str, b: Builder, x: Value) -> Value:
    size = absolute(b, x)
    usual = _evaluate(b, *_reduce(b, size), name)

    def large() -> list[Value]:
        sizes, results = (b.allocate(x.lanes * x.dtype.itemsize, 16) for _ in range(2))
        b.store(sizes, size)
        b.store(results, usual)
        symbol = f"large_{name}_{x.dtype}"
        build = functools.partial(_build_large, symbol, name, x.dtype)
        b.call_shared(symbol, build, [sizes, results, x.lanes])
        return [b.load(results, x.dtype, x.lanes)]

    (result,) = b.unless(b.any_lane(size > LARGE[x.dtype]), [usual], large, rarely=True)
    if name == "cos":
        return result
    bits = dtypes.unsigned(x.dtype)
    sign = b.bitcast(x, bits) ^ b.bitcast(size, bits)
    return b.bitcast(b.bitcast(result, bits) ^ sign, x.dtype)


def _wave(name: str, b: Builder, x: Value) -> Value:
    if x.lanes > 1:
        return _periodic(name, b, x)
    # A scalar is in a chain where latency counts, so it skips a reduction that would subtract 0.
    is_near = (absolute(b, x) < 0.78) & x.differs(0)  # the polynomial loses the sign of zero
    return b.unless(~is_near, [_near_zero(b, x, name)], lambda: [_periodic(name, b, x)])[0]


emit_sin, emit_cos = functools.partial(_wave, "sin"), functools.partial(_wave, "cos")


def emit_tan(b: Builder, x: Value) -> Value:
    """In float64, since the reciprocal near a pole would take float32 beyond 2 ULP."""
    return b.convert(_periodic("tan", b, b.convert(x, FLOAT64)), x.dtype)


def emit_atan2(b: Builder, y: Value, x: Value) -> Value:
    """The angle within the first octant, then reflected into place."""
    y, x = b.alike(y, x)
    across, up = absolute(b, x), absolute(b, y)
    steep = up > across
    ratio = b.select(steep, across, up) / b.select(steep, up, across)
    # 0/0 and inf/inf have the angles of 0 and 1.
    ratio = b.select(up.equals(across), b.convert(up.differs(0), x.dtype), ratio)
    angle = odd_polynomial(b, ratio, coefficients.ATAN)
    pi, pi_low, _ = for_dtype(coefficients.PI, x)
    leftwards = b.bitcast(x, SIGNED[x.dtype]) < 0
    quarters = b.select(steep, 0.5, b.convert(leftwards, x.dtype))
    angle = b.select(steep ^ leftwards, -angle, angle)
    return with_sign_of(b, b.multiply_add(quarters, pi, b.multiply_add(quarters, pi_low, angle)), y)
