"""The number of trials of probability `p` up to and including the first success."""

import math

from minijax import numpy as jnp
from minijax.core.array import Array, ArrayLike
from minijax.scipy.special.elementary import xlog1py
from minijax.scipy.stats.family import exp_of, floats

__all__ = ["logpmf", "pmf"]


def logpmf(k: ArrayLike, p: ArrayLike, loc: ArrayLike = 0) -> Array:
    """The logarithm of the probability of `k`."""
    k, p, loc = floats("geom.logpmf", k, p, loc)
    return jnp.where(k <= loc, -math.inf, xlog1py(k - loc - 1, -p) + jnp.log(p))


pmf = exp_of(logpmf)
