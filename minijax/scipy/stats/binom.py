"""The number of successes in `n` trials of probability `p`."""

import math

from minijax import numpy as jnp
from minijax.core.array import Array, ArrayLike
from minijax.scipy.special.elementary import xlog1py, xlogy
from minijax.scipy.special.gammas import gammaln
from minijax.scipy.stats.family import exp_of, floats

__all__ = ["logpmf", "pmf"]


def logpmf(k: ArrayLike, n: ArrayLike, p: ArrayLike, loc: ArrayLike = 0) -> Array:
    """The logarithm of the probability of `k`."""
    k, n, p, loc = floats("binom.logpmf", k, n, p, loc)
    k = k - loc
    is_outside = (k < 0) | (k > n)
    k = jnp.where(is_outside, 0, k)
    ways = gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)
    return jnp.where(is_outside, -math.inf, ways + xlogy(k, p) + xlog1py(n - k, -p))


pmf = exp_of(logpmf)
