"""The number of failures before the `n`th success, in trials of probability `p`."""

import math

from minijax import numpy as jnp
from minijax.core.array import Array, ArrayLike
from minijax.scipy.special.elementary import xlog1py, xlogy
from minijax.scipy.special.gammas import betaln
from minijax.scipy.stats.family import exp_of, floats

__all__ = ["logpmf", "pmf"]


def logpmf(k: ArrayLike, n: ArrayLike, p: ArrayLike, loc: ArrayLike = 0) -> Array:
    """The logarithm of the probability of `k`."""
    k, n, p, loc = floats("nbinom.logpmf", k, n, p, loc)
    is_outside = k < loc
    k = jnp.where(is_outside, 0, k - loc)
    ways = -betaln(n, k + 1) - jnp.log(n + k)
    return jnp.where(is_outside, -math.inf, ways + xlogy(n, p) + xlog1py(k, -p))


pmf = exp_of(logpmf)
