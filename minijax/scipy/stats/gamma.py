"""The gamma distribution, with a density in proportion to x**(a - 1) exp(-x)."""

import math

from minijax import numpy as jnp
from minijax.core.array import Array, ArrayLike
from minijax.scipy.special.elementary import xlogy
from minijax.scipy.special.gammas import gammainc, gammaincc, gammaln
from minijax.scipy.stats.family import exp_of, log_of, standardized

__all__ = ["cdf", "logcdf", "logpdf", "logsf", "pdf", "sf"]


def logpdf(x: ArrayLike, a: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of the density."""
    z, scale, a = standardized("gamma.logpdf", x, loc, scale, a)
    inside = xlogy(a - 1, jnp.where(z < 0, 1, z)) - z - (gammaln(a) + jnp.log(scale))
    return jnp.where(z < 0, -math.inf, inside)


def cdf(x: ArrayLike, a: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of `x` or less."""
    z, _, a = standardized("gamma.cdf", x, loc, scale, a)
    return gammainc(a, jnp.where(z < 0, 0, z))


def sf(x: ArrayLike, a: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of more than `x`."""
    z, _, a = standardized("gamma.sf", x, loc, scale, a)
    return gammaincc(a, jnp.where(z < 0, 0, z))


pdf = exp_of(logpdf)
logcdf = log_of(cdf)
logsf = log_of(sf)
