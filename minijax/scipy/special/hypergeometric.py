"""Hypergeometric functions, summed from their series.

A transformation first makes the argument positive, so that the terms do not alternate. Where the
series has not settled after `STEP_LIMIT` terms, the result is NaN.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from minijax import lax
from minijax import numpy as jnp
from minijax.composites.special import is_pole
from minijax.composites.special_series import widened
from minijax.core import dtypes
from minijax.core.array import Array, ArrayLike
from minijax.scipy.special.elementary import inexact
from minijax.scipy.special.gammas import poch
from minijax.transforms.jit import jit

STEP_LIMIT = 200_000
RESCALE_BITS = 40


def _series(above: Sequence[Array], below: Array, x: Array, log_factor: Array) -> Array:
    """exp(log_factor) times the sum over k of (above)_k x**k / ((below)_k k!)."""
    tolerance = float(dtypes.finfo(x.dtype).eps) / 64

    def is_unsettled(carry: Any) -> Array:
        k, _, total, bound, _ = carry
        # Terms can grow again until k passes a negative `below`.
        return (bound > tolerance * abs(total)) & (bound < math.inf) | (
            k < 4 - jnp.minimum(below, 0)
        )

    def step(carry: Any) -> Any:
        k, term, total, bound, shifts = carry
        common = x / (jnp.where(below + k == 0, 1, below + k) * (k + 1))
        term *= math.prod(a + k for a in above) * common
        # When the series ends, its terms vanish but their derivatives do not: the bound goes on.
        growth = math.prod(jnp.maximum(abs(a + k), 1) for a in above) * abs(common)
        is_large = abs(term) > 2.0**RESCALE_BITS
        scale = jnp.where(is_large, 2.0**-RESCALE_BITS, jnp.ones_like(x))
        bound *= lax.stop_gradient(growth) * scale
        return (
            k + 1,
            term * scale,
            (total + term) * scale,
            bound,
            jnp.where(is_large, shifts + 1, shifts),
        )

    one = jnp.ones_like(x)
    end = lax.while_loop(
        lambda carry: is_unsettled(carry).any() & (carry[0] < STEP_LIMIT),
        step,
        (jnp.zeros((), x.dtype), one, one, one, jnp.zeros_like(x)),
    )
    _, term, total, _, shifts = end
    root = jnp.exp((log_factor + shifts * (RESCALE_BITS * math.log(2))) / 2)
    return jnp.where(is_unsettled(end) & (term != 0), math.nan, total * root * root)


def _ends_before(a: Array, below: Array) -> Array:
    """Whether the factor (a)_k ends the series before (below)_k divides by zero."""
    return is_pole(a) & ((a >= below) | ~is_pole(below))


@jit
@widened
def _confluent(a: Array, b: Array, x: Array) -> Array:
    is_polynomial = _ends_before(a, b)
    is_flipped = (x < 0) & ~is_polynomial  # Kummer: M(a, b, x) = exp(x) M(b - a, b, -x)
    above, size = jnp.where(is_flipped, b - a, a), jnp.where(is_flipped, -x, x)
    result = _series([above], b, size, jnp.where(is_flipped, x, 0))
    return jnp.where(is_pole(b) & ~is_polynomial, math.inf, result)


@jit
@widened
def _gaussian(a: Array, b: Array, c: Array, x: Array) -> Array:
    is_polynomial = _ends_before(a, c) | _ends_before(b, c)
    is_flipped = (x < 0) & ~is_polynomial  # Pfaff: (1 - x)**-a F(a, c - b, c, x / (x - 1))
    is_summed = is_polynomial | ~(x >= 1)
    left = jnp.where(is_flipped, x, 0)
    argument = jnp.where(is_flipped, left / (left - 1), jnp.where(is_summed, x, 0))
    above = [a, jnp.where(is_flipped, c - b, b)]
    result = _series(above, c, argument, -a * jnp.log1p(-left))
    has_limit = ~is_summed & (x == 1) & (c > a + b)
    a, b, d = (jnp.where(has_limit, *pair) for pair in ((a, 1), (b, 1), (c, 3)))
    at_one = jnp.where(has_limit, poch(d - a, a) / poch(d - a - b, a), math.inf)  # Gauss's sum
    return jnp.where(is_pole(c) & ~is_polynomial, math.inf, jnp.where(is_summed, result, at_one))


def hyp1f1(a: ArrayLike, b: ArrayLike, x: ArrayLike) -> Array:
    """Kummer's confluent hypergeometric function of real numbers."""
    return _confluent(*inexact("hyp1f1", a, b, x))


def hyp2f1(a: ArrayLike, b: ArrayLike, c: ArrayLike, x: ArrayLike) -> Array:
    """Gauss's hypergeometric function of real numbers; infinite beyond x = 1."""
    return _gaussian(*inexact("hyp2f1", a, b, c, x))
