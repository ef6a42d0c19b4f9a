"""The number of successes in `n` trials whose common probability is beta(a, b)."""

import math

from minijax import numpy as jnp
from minijax.core.array import Array, ArrayLike
from minijax.scipy.special.gammas import betaln
from minijax.scipy.stats.family import exp_of, floats, is_not_count

__all__ = ["logpmf", "pmf"]


def logpmf(k: ArrayLike, n: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0) -> Array:
    """The logarithm of the probability of `k`."""
    k, n, a, b, loc = floats("betabinom.logpmf", k, n, a, b, loc)
    k = k - loc
    is_outside = is_not_count(k) | (k > n)
    k = jnp.where(is_outside, 0, k)
    ways = -jnp.log1p(n) - betaln(n - k + 1, k + 1)
    inside = ways + betaln(k + a, n - k + b) - betaln(a, b)
    is_invalid = (n < 0) | (a <= 0) | (b <= 0)
    return jnp.where(is_invalid, math.nan, jnp.where(is_outside, -math.inf, inside))


pmf = exp_of(logpmf)
