"""The Pareto distribution, with the density b / x**(b + 1) from 1 upwards."""

import math

from minijax import numpy as jnp
from minijax.core.array import Array, ArrayLike
from minijax.scipy.stats.family import exp_of, floats, log_one_minus_exp, quantile, standardized

__all__ = ["cdf", "logcdf", "logpdf", "logsf", "pdf", "ppf", "sf"]


def logpdf(x: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of the density."""
    z, scale, b = standardized("pareto.logpdf", x, loc, scale, b)
    inside = jnp.log(b / scale) - (b + 1) * jnp.log(jnp.where(z < 1, 1, z))
    return jnp.where(z < 1, -math.inf, inside)


def logsf(x: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of `sf`."""
    z, _, b = standardized("pareto.logsf", x, loc, scale, b)
    return -b * jnp.log(jnp.where(z < 1, 1, z))


def cdf(x: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The probability of `x` or less."""
    return -jnp.expm1(logsf(x, b, loc, scale))


def logcdf(x: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of `cdf`."""
    return log_one_minus_exp(logsf(x, b, loc, scale))


def ppf(q: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The inverse of `cdf`."""
    q, b = floats("pareto.ppf", q, b)
    return quantile("pareto.ppf", lambda q: jnp.exp(-jnp.log1p(-q) / b), q, loc, scale)


pdf = exp_of(logpdf)
sf = exp_of(logsf)
