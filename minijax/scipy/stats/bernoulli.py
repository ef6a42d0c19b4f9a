"""The Bernoulli distribution: 1 with probability `p`, otherwise 0."""

import math

from minijax import numpy as jnp
from minijax.core.array import Array, ArrayLike
from minijax.scipy.special.elementary import xlog1py, xlogy
from minijax.scipy.stats.family import exp_of, floats

__all__ = ["cdf", "logpmf", "pmf", "ppf"]


def logpmf(k: ArrayLike, p: ArrayLike, loc: ArrayLike = 0) -> Array:
    """The logarithm of the probability of `k`."""
    k, p, loc = floats("bernoulli.logpmf", k, p, loc)
    k = k - loc
    return jnp.where((k < 0) | (k > 1), -math.inf, xlogy(k, p) + xlog1py(1 - k, -p))


def cdf(k: ArrayLike, p: ArrayLike) -> Array:
    """The probability of `k` or less."""
    k, p = floats("bernoulli.cdf", k, p)
    below_one = jnp.where(k < 0, 0, 1 - p)
    return jnp.where(
        jnp.isnan(k) | ~((p >= 0) & (p <= 1)), math.nan, jnp.where(k < 1, below_one, 1)
    )


def ppf(q: ArrayLike, p: ArrayLike) -> Array:
    """The inverse of `cdf`."""
    q, p = floats("bernoulli.ppf", q, p)
    is_valid = (q >= 0) & (q <= 1) & (p >= 0) & (p <= 1)
    return jnp.where(is_valid, (q > 1 - p).astype(q.dtype), math.nan)


pmf = exp_of(logpmf)
