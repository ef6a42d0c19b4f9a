"""The Cauchy distribution, with a density in proportion to 1 / (1 + x**2)."""

import math

from minijax import numpy as jnp
from minijax.core.array import Array, ArrayLike
from minijax.scipy.stats.family import exp_of, log_of, quantile, standardized

__all__ = ["cdf", "isf", "logcdf", "logpdf", "logsf", "pdf", "ppf", "sf"]


def logpdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of the density."""
    z, scale = standardized("cauchy.logpdf", x, loc, scale)
    return -jnp.log1p(z**2) - jnp.log(math.pi * scale)


def cdf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of `x` or less."""
    z, _ = standardized("cauchy.cdf", x, loc, scale)
    return jnp.arctan2(1, -z) / math.pi


def sf(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of more than `x`."""
    z, _ = standardized("cauchy.sf", x, loc, scale)
    return jnp.arctan2(1, z) / math.pi


def _standard_quantile(q: Array) -> Array:
    # Near the ends, q - 1/2 would lose the digits that count.
    is_tail = abs(q - 0.5) > 0.25
    tangent = jnp.tan(math.pi * jnp.where(is_tail, jnp.minimum(q, 1 - q), q - 0.5))
    return jnp.where(is_tail, jnp.sign(q - 0.5) / jnp.where(is_tail, tangent, 1), tangent)


def ppf(q: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The inverse of `cdf`."""
    return quantile("cauchy.ppf", _standard_quantile, q, loc, scale)


def isf(q: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The inverse of `sf`."""
    return quantile("cauchy.isf", lambda q: -_standard_quantile(q), q, loc, scale)


pdf = exp_of(logpdf)
logcdf = log_of(cdf)
logsf = log_of(sf)
