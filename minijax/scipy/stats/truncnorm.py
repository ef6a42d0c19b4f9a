"""The normal distribution, cut off `a` and `b` standard deviations from `loc`."""

import math

from minijax import numpy as jnp
from minijax.core.array import Array, ArrayLike
from minijax.scipy.special.gaussian import log_ndtr
from minijax.scipy.stats import norm
from minijax.scipy.stats.family import exp_of, log_one_minus_exp, standardized

__all__ = ["cdf", "logcdf", "logpdf", "logsf", "pdf", "sf"]


def _log_mass(a: Array, b: Array) -> Array:
    """log(ndtr(b) - ndtr(a)), taken in the left tail, where `ndtr` keeps its digits."""
    is_right = a > -b
    low, high = jnp.where(is_right, -b, a), jnp.where(is_right, -a, b)
    # An infinite bound is kept out of the arithmetic, where it would make gradients NaN.
    log_high = jnp.where(high == math.inf, 0, log_ndtr(jnp.where(jnp.isinf(high), 0, high)))
    log_low = jnp.where(low == -math.inf, low, log_ndtr(jnp.where(jnp.isinf(low), 0, low)))
    return log_high + log_one_minus_exp(log_low - log_high)


def logpdf(
    x: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1
) -> Array:
    """The logarithm of the density."""
    z, scale, a, b = standardized("truncnorm.logpdf", x, loc, scale, a, b)
    inside = norm.logpdf(z) - (_log_mass(a, b) + jnp.log(scale))
    return jnp.where(a >= b, math.nan, jnp.where((z < a) | (z > b), -math.inf, inside))


def _log_share_below(z: Array, a: Array, b: Array) -> Array:
    inside = _log_mass(a, jnp.where((z <= a) | (z >= b), b, z)) - _log_mass(a, b)
    return jnp.where(a >= b, math.nan, jnp.where(z <= a, -math.inf, inside))


def logcdf(
    x: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1
) -> Array:
    """The logarithm of `cdf`."""
    z, _, a, b = standardized("truncnorm.logcdf", x, loc, scale, a, b)
    return _log_share_below(z, a, b)


def logsf(
    x: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1
) -> Array:
    """The logarithm of `sf`."""
    z, _, a, b = standardized("truncnorm.logsf", x, loc, scale, a, b)
    return _log_share_below(-z, -b, -a)


pdf = exp_of(logpdf)
cdf = exp_of(logcdf)
sf = exp_of(logsf)
