"""The uniform distribution from `loc` to `loc + scale`."""

import math

from minijax import numpy as jnp
from minijax.core.array import Array, ArrayLike
from minijax.scipy.stats.family import exp_of, floats, quantile, standardized

__all__ = ["cdf", "logpdf", "pdf", "ppf"]


def logpdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of the density."""
    x, loc, scale = floats("uniform.logpdf", x, loc, scale)
    return jnp.where((x < loc) | (x > loc + scale), -math.inf, -jnp.log(scale))


def cdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of `x` or less."""
    z, _ = standardized("uniform.cdf", x, loc, scale)
    return jnp.clip(z, 0, 1)


def ppf(q: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The inverse of `cdf`."""
    return quantile("uniform.ppf", lambda q: q, q, loc, scale)


pdf = exp_of(logpdf)
