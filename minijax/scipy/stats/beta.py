"""The beta distribution, with a density in proportion to x**(a - 1) (1 - x)**(b - 1)."""

import math

from minijax import numpy as jnp
from minijax.core.array import Array, ArrayLike
from minijax.scipy.special.elementary import xlog1py, xlogy
from minijax.scipy.special.gammas import betainc, betaln
from minijax.scipy.stats.family import exp_of, log_of, standardized

__all__ = ["cdf", "logcdf", "logpdf", "logsf", "pdf", "sf"]


def logpdf(
    x: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1
) -> Array:
    """The logarithm of the density."""
    z, scale, a, b = standardized("beta.logpdf", x, loc, scale, a, b)
    is_outside = (z < 0) | (z > 1)
    z = jnp.where(is_outside, 0.5, z)
    inside = xlogy(a - 1, z) + xlog1py(b - 1, -z) - (betaln(a, b) + jnp.log(scale))
    return jnp.where((a <= 0) | (b <= 0), math.nan, jnp.where(is_outside, -math.inf, inside))


def cdf(
    x: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1
) -> Array:
    """The probability of `x` or less."""
    z, _, a, b = standardized("beta.cdf", x, loc, scale, a, b)
    return betainc(a, b, jnp.clip(z, 0, 1))


def sf(x: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of more than `x`."""
    z, _, a, b = standardized("beta.sf", x, loc, scale, a, b)
    return betainc(b, a, 1 - jnp.clip(z, 0, 1))


pdf = exp_of(logpdf)
logcdf = log_of(cdf)
logsf = log_of(sf)
