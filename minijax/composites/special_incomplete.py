"""The regularised incomplete gamma and beta functions.

Each is a factor such as x**a exp(-x) / gamma(a) times a series or a continued fraction, which a
loop sums until no element changes. A comparison with NaN is false, so NaN ends the loop too.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from minijax.composites.special import lgamma, no_derivative, special_function
from minijax.composites.special_coefficients import LGAMMA
from minijax.composites.special_series import (
    STIRLING_FROM,
    by_precision,
    fitted,
    polynomial,
    slope,
    stirling_remainder,
    widened,
)
from minijax.core import dtypes
from minijax.core.array import Array, scalar
from minijax.primitives.bitwise import and_, not_, or_, xor
from minijax.primitives.broadcasting import full
from minijax.primitives.elementwise import (
    abs_,
    add,
    div,
    eq,
    ge,
    gt,
    le,
    lt,
    maximum,
    mul,
    neg,
    select,
    square,
    stop_gradient,
    sub,
)
from minijax.primitives.reductions import reduce_or
from minijax.primitives.transcendental import (
    erfc,
    exp,
    expm1,
    log,
    log1p,
    scipy_special,
    sqrt,
)
from minijax.transforms.control.while_loop import while_loop
from minijax.transforms.jit import jit

BETA_STEP_LIMIT = 20_000  # about sqrt(max(a, b)) steps are needed


def _any(condition: Array) -> Array:
    return reduce_or(condition, range(condition.ndim))


def _epsilon(x: Array) -> float:
    return float(dtypes.finfo(x.dtype).eps)


def _is_positive_and_finite(x: Array) -> Array:
    return and_(gt(x, 0), lt(x, math.inf))


def _excess_over_log(m: Array) -> Array:
    """(m - log(1 + m)) / m**2, for |m| <= 1/2, by the series of atanh(m / (2 + m))."""
    u = div(1, add(2, m))
    t = mul(m, u)
    series = polynomial(square(t), [2 / (2 * k + 3) for k in range(by_precision(m, 7, 16))])
    return mul(u, sub(1, mul(mul(t, u), series)))


def log_gamma_factor(a: Array, x: Array) -> Array:
    """log(x**a exp(-x) / gamma(a)), without the cancellation that a large `a` brings."""
    m = div(sub(x, a), a)
    excess = select(le(abs_(m), 0.5), mul(square(m), _excess_over_log(m)), sub(m, log(div(x, a))))
    large = sub(mul(0.5, log(div(a, 2 * math.pi))), add(mul(a, excess), stirling_remainder(a)))
    return select(ge(a, STIRLING_FROM), large, sub(sub(mul(a, log(x)), x), lgamma(a)))


def _gamma_sum(a: Array, x: Array, is_upper: Array) -> Array:
    """P or Q over the factor: a power series, or Legendre's fraction as a series (Gautschi)."""
    gap = sub(x, a)

    def step(carry: Any) -> Any:
        k, ratio, term, total, bound = carry
        k = add(k, 1)
        middle = add(gap, mul(2, k))
        weight = div(mul(k, add(1, ratio)), mul(sub(middle, 1), add(middle, 1)))
        weight = div(weight, add(1, mul(weight, sub(a, k))))
        ratio = select(is_upper, mul(weight, sub(k, a)), div(x, add(a, k)))
        term = mul(term, ratio)
        # At a whole `a` the terms vanish but their derivatives do not, so the bound goes on.
        shrink = select(is_upper, mul(abs_(weight), maximum(abs_(sub(k, a)), 1)), ratio)
        return k, ratio, term, add(total, term), mul(bound, stop_gradient(shrink))

    one = full(x.aval, 1)
    start = (scalar(0, x.dtype), full(x.aval, 0), one, one, one)
    total = while_loop(lambda carry: _any(gt(carry[4], _epsilon(x) / 64)), step, start)[3]
    return div(total, select(is_upper, add(gap, 1), a))


def _upper_for_small_shape(a: Array, x: Array) -> Array:
    """Q for a < 1/2 and x < a + 1, where 1 - P would cancel."""
    exponent = sub(mul(a, log(x)), sub(mul(a, fitted(a, LGAMMA)), log1p(a)))
    series: Any = 0.0
    for n in range(by_precision(x, 11, 20), 0, -1):
        series = mul(add(series, div((-1) ** n / math.factorial(n), add(a, n))), x)
    return neg(add(expm1(exponent), mul(mul(a, exp(exponent)), series)))


def _tail_for_large_shape(a: Array, x: Array, is_upper: Array) -> Array:
    """Temme's uniform expansion (DLMF 8.12), which spares a loop of sqrt(a) steps."""
    m = div(sub(x, a), a)
    eta = mul(m, sqrt(mul(2, _excess_over_log(m))))
    first = polynomial(eta, [-1 / 3, 1 / 12, -2 / 135, 1 / 864, 1 / 2835, -139 / 777600, 1 / 25515])
    second = polynomial(eta, [-1 / 540, -1 / 288, 1 / 378, -77 / 77760])
    series = add(first, div(add(second, div(25 / 6048, a)), a))
    z = mul(select(is_upper, eta, neg(eta)), sqrt(mul(0.5, a)))
    rest = mul(div(exp(neg(square(z))), sqrt(mul(2 * math.pi, a))), series)
    return select(le(abs_(m), 0.5), add(mul(0.5, erfc(z)), select(is_upper, rest, neg(rest))), 0)


def _incomplete_gamma(a: Array, x: Array, wants_upper: bool) -> Array:
    is_regular = and_(_is_positive_and_finite(a), _is_positive_and_finite(x))
    is_upper, is_large = ge(x, add(a, 1)), gt(a, by_precision(x, 1e3, 1e5))
    is_summed = and_(is_regular, not_(is_large))
    total = _gamma_sum(select(is_summed, a, 1), select(is_summed, x, 0), and_(is_upper, is_summed))
    tail = mul(exp(log_gamma_factor(a, x)), total)
    tail = select(is_large, _tail_for_large_shape(a, x, is_upper), tail)
    result = select(xor(is_upper, wants_upper), sub(1, tail), tail)
    if wants_upper:
        result = select(and_(lt(a, 0.5), not_(is_upper)), _upper_for_small_shape(a, x), result)
    # With 0 or infinity in it, all the mass lies on one side of x, unless a = x.
    is_defined = and_(and_(ge(a, 0), ge(x, 0)), not_(eq(a, x)))
    limit = select(xor(gt(x, a), wants_upper), full(x.aval, 1), 0)
    return select(is_regular, result, select(is_defined, limit, math.nan))


@jit
@widened
def igamma_grad_a(a: Array, x: Array) -> Array:
    """The derivative of `igamma` with respect to `a`."""
    by_upper = slope(lambda a: _incomplete_gamma(a, x, True), a)
    return select(and_(ge(a, 0), ge(x, 0)), neg(by_upper), math.nan)


@jit
@widened
def random_gamma_grad(a: Array, x: Array) -> Array:
    """How a gamma variate `x` moves with its shape `a`, its quantile held fixed."""
    return select(eq(x, 0), 0, mul(neg(x), div(igamma_grad_a(a, x), exp(log_gamma_factor(a, x)))))


@widened
def _gamma_density(a: Array, x: Array) -> Array:
    is_large = and_(ge(a, STIRLING_FROM), gt(x, 0))
    safe_a, safe_x = select(is_large, a, 10), select(is_large, x, 10)
    large = sub(log_gamma_factor(safe_a, safe_x), log(safe_x))
    power = mul(sub(a, 1), log(select(and_(eq(a, 1), eq(x, 0)), 1, x)))
    small = sub(sub(power, x), lgamma(a))
    return select(eq(x, math.inf), 0, exp(select(is_large, large, small)))


igamma = special_function(
    "igamma",
    scipy_special("gammainc"),
    lambda a, x: _incomplete_gamma(a, x, False),
    partials=(
        lambda t, _, a, x: mul(t, igamma_grad_a(a, x)),
        lambda t, _, a, x: mul(t, _gamma_density(a, x)),
    ),
)
igammac = special_function(
    "igammac",
    scipy_special("gammaincc"),
    lambda a, x: _incomplete_gamma(a, x, True),
    partials=(
        lambda t, _, a, x: mul(t, neg(igamma_grad_a(a, x))),
        lambda t, _, a, x: mul(t, neg(_gamma_density(a, x))),
    ),
)


def _log_beta_factor(a: Array, b: Array, x: Array, y: Array) -> Array:
    """log(x**a y**b / beta(a, b)), where y = 1 - x."""
    n = add(a, b)
    both = add(log_gamma_factor(a, mul(n, x)), log_gamma_factor(b, mul(n, y)))
    return sub(both, log_gamma_factor(n, n))


def _beta_fraction(a: Array, b: Array, x: Array) -> Array:
    """1 / (1 + d1 / (1 + d2 / ...)) of DLMF 8.17.22 by Lentz's method; NaN if it never settles."""

    def nonzero(value: Array) -> Array:
        return select(eq(value, 0), 1e-30, value)

    def step(carry: Any) -> Any:
        m, c, d, total, is_active = carry
        m = add(m, 1)
        middle = add(a, mul(2, m))
        even = mul(div(m, sub(middle, 1)), div(sub(b, m), middle))
        odd = neg(mul(div(add(a, m), middle), div(add(add(a, b), m), add(middle, 1))))
        for numerator in (mul(even, x), mul(odd, x)):
            c = nonzero(add(1, div(numerator, c)))
            d = div(1, nonzero(add(1, mul(numerator, d))))
            total = select(is_active, mul(total, mul(c, d)), total)
        return m, c, d, total, and_(is_active, gt(abs_(sub(mul(c, d), 1)), _epsilon(x)))

    first = div(1, nonzero(sub(1, mul(div(add(a, b), add(a, 1)), x))))
    start = (scalar(0, x.dtype), full(x.aval, 1), first, first, ge(x, 0))
    *_, total, is_active = while_loop(
        lambda carry: and_(_any(carry[4]), lt(carry[0], BETA_STEP_LIMIT)), step, start
    )
    return select(is_active, math.nan, total)


def _incomplete_beta(a: Array, b: Array, x: Array) -> Array:
    y = sub(1, x)
    is_inside = and_(gt(x, 0), lt(x, 1))
    is_regular = and_(is_inside, and_(_is_positive_and_finite(a), _is_positive_and_finite(b)))
    # The fraction converges quickly left of the mean; on the right, I(a, b, x) = 1 - I(b, a, y).
    is_right = gt(mul(x, add(add(a, b), 2)), add(a, 1))
    first, second = select(is_right, b, a), select(is_right, a, b)
    fraction = _beta_fraction(first, second, select(is_regular, select(is_right, y, x), 0))
    tail = mul(exp(_log_beta_factor(a, b, x, y)), div(fraction, first))
    # With a parameter of 0 or infinity, all the mass lies at one end.
    limit = select(select(is_inside, lt(a, b), eq(x, 1)), full(x.aval, 1), 0)
    is_defined = and_(and_(ge(a, 0), ge(b, 0)), and_(ge(x, 0), le(x, 1)))
    is_defined = and_(is_defined, or_(not_(eq(a, b)), _is_positive_and_finite(a)))
    result = select(is_regular, select(is_right, sub(1, tail), tail), limit)
    return select(is_defined, result, math.nan)


def _incomplete_beta_numpy(a: np.ndarray, b: np.ndarray, x: np.ndarray) -> np.ndarray:
    # SciPy's versions differ on parameters of 0 and infinity.
    is_limit = (np.minimum(a, b) >= 0) & ((np.minimum(a, b) == 0) | (np.maximum(a, b) == np.inf))
    limit = np.where((x > 0) & (x < 1), a < b, x == 1).astype(x.dtype)
    limit = np.where((a != b) & (x >= 0) & (x <= 1), limit, x.dtype.type(np.nan))
    return np.where(is_limit, limit, scipy_special("betainc")(a, b, x))


@widened
def _beta_density(a: Array, b: Array, x: Array) -> Array:
    is_inside = and_(gt(x, 0), lt(x, 1))
    safe = select(is_inside, x, 0.5)
    y = sub(1, safe)
    inside = exp(sub(_log_beta_factor(a, b, safe, y), log(mul(safe, y))))
    own, other = select(eq(x, 0), a, b), select(eq(x, 0), b, a)
    at_end = select(eq(own, 1), other, select(gt(own, 1), full(x.aval, 0), math.inf))
    return select(is_inside, inside, select(or_(eq(x, 0), eq(x, 1)), at_end, math.nan))


regularized_incomplete_beta = special_function(
    "regularized_incomplete_beta",
    _incomplete_beta_numpy,
    _incomplete_beta,
    partials=(
        no_derivative("betainc", "a"),
        no_derivative("betainc", "b"),
        lambda t, _, a, b, x: mul(t, _beta_density(a, b, x)),
    ),
)
