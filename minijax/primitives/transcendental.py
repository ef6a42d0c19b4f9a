"""Roots, powers, exponentials, trigonometry and the error function.

The back ends have a routine for those in the first group. `composites/` writes the second group,
and the complex forms of all, in terms of the first.
"""

from __future__ import annotations

import math

import numpy as np

from minijax.core.array import Array
from minijax.core.dtypes import FLOATING, INEXACT
from minijax.core.trace import Rule
from minijax.primitives.bitwise import and_
from minijax.primitives.elementwise import (
    Elementwise,
    add,
    div,
    eq,
    mul,
    neg,
    select,
    square,
    sub,
    widening,
)


def scipy_special(name: str) -> Rule:
    """The NumPy rule that calls a function of `scipy.special`, which is slow to import."""

    def rule(*operands: np.ndarray) -> np.ndarray:
        import scipy.special

        return getattr(scipy.special, name)(*operands)

    return widening(rule)


def _function(name: str, numpy: Rule, derivative: Rule, kinds: str = INEXACT) -> Elementwise:
    return Elementwise(name, kinds, numpy=widening(numpy), derivative=derivative)


def _power_numpy(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    # NumPy takes a square root for a scalar exponent of 0.5, which is wrong at -inf and -0.0.
    if y.size == 1 and y.dtype.kind == "f" and y.item() == 0.5:
        return np.where(np.isinf(x), np.abs(x), np.sqrt(x + 0))
    return np.power(x, y)


def _power_by_base(t: Array, _: Array, x: Array, y: Array) -> Array:
    # At 0 ** 0 the formula y * x ** (y - 1) would be 0 * inf.
    return mul(t, mul(y, pow_(x, select(and_(eq(x, 0), eq(y, 0)), 1, sub(y, 1)))))


def _power_by_exponent(t: Array, result: Array, x: Array, y: Array) -> Array:
    return mul(t, mul(log(select(eq(x, 0), 1, x)), result))


def _gaussian(x: Array, scale: float) -> Array:
    return mul(scale * 2 / math.sqrt(math.pi), exp(neg(square(x))))


def _one_minus_square(x: Array) -> Array:
    return mul(sub(1, x), add(1, x))


def _softplus_numpy(x: np.ndarray) -> np.ndarray:
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


def _logistic_numpy(x: np.ndarray) -> np.ndarray:
    if x.dtype.kind == "c":
        return 1 / (1 + np.exp(-x))
    small = np.exp(-np.abs(x))
    return np.where(x < 0, small, 1) / (1 + small)


sqrt = _function("sqrt", np.sqrt, lambda x, y: div(0.5, y))
exp = _function("exp", np.exp, lambda x, y: y)
expm1 = _function("expm1", np.expm1, lambda x, y: exp(x))
log = Elementwise("log", INEXACT, numpy=widening(np.log), partials=(lambda t, y, x: div(t, x),))
log1p = Elementwise(
    "log1p", INEXACT, numpy=widening(np.log1p), partials=(lambda t, y, x: div(t, add(x, 1)),)
)
sin: Elementwise = _function("sin", np.sin, lambda x, y: cos(x))
cos: Elementwise = _function("cos", np.cos, lambda x, y: neg(sin(x)))
tan = _function("tan", np.tan, lambda x, y: add(1, square(y)))
tanh = _function("tanh", np.tanh, lambda x, y: _one_minus_square(y))
erf = _function("erf", scipy_special("erf"), lambda x, y: _gaussian(x, 1), FLOATING)
erfc = _function("erfc", scipy_special("erfc"), lambda x, y: _gaussian(x, -1), FLOATING)
pow_: Elementwise = Elementwise(
    "pow", INEXACT, numpy=widening(_power_numpy), partials=(_power_by_base, _power_by_exponent)
)
atan2 = Elementwise(
    "atan2",
    FLOATING,
    numpy=widening(np.arctan2),
    partials=(
        lambda t, _, y, x: mul(t, div(x, add(square(x), square(y)))),
        lambda t, _, y, x: mul(t, div(neg(y), add(square(x), square(y)))),
    ),
)

rsqrt = _function("rsqrt", lambda x: 1 / np.sqrt(x), lambda x, y: mul(-0.5, div(y, x)))
cbrt = _function("cbrt", np.cbrt, lambda x, y: div(1 / 3, square(y)), FLOATING)
logistic = _function("logistic", _logistic_numpy, lambda x, y: mul(y, sub(1, y)))
softplus = _function("softplus", _softplus_numpy, lambda x, y: logistic(x), FLOATING)
asin = _function("asin", np.arcsin, lambda x, y: rsqrt(_one_minus_square(x)))
acos = _function("acos", np.arccos, lambda x, y: neg(rsqrt(_one_minus_square(x))))
atan = _function("atan", np.arctan, lambda x, y: div(1, add(1, square(x))))
sinh: Elementwise = _function("sinh", np.sinh, lambda x, y: cosh(x))
cosh: Elementwise = _function("cosh", np.cosh, lambda x, y: sinh(x))
asinh = _function("asinh", np.arcsinh, lambda x, y: rsqrt(add(square(x), 1)))
acosh = _function("acosh", np.arccosh, lambda x, y: mul(rsqrt(sub(x, 1)), rsqrt(add(x, 1))))
atanh = _function("atanh", np.arctanh, lambda x, y: div(1, _one_minus_square(x)))
