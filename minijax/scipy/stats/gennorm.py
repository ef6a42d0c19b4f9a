"""The generalised normal distribution, with a density in proportion to exp(-|x|**beta)."""

from minijax import numpy as jnp
from minijax.core.array import Array, ArrayLike
from minijax.scipy.special.gammas import gammaincc, gammaln
from minijax.scipy.stats.family import exp_of, floats

__all__ = ["cdf", "logpdf", "pdf"]


def logpdf(x: ArrayLike, beta: ArrayLike) -> Array:
    """The logarithm of the density."""
    x, beta = floats("gennorm.logpdf", x, beta)
    return jnp.log(beta / 2) - gammaln(1 / beta) - abs(x) ** beta


def cdf(x: ArrayLike, beta: ArrayLike) -> Array:
    """The probability of `x` or less."""
    x, beta = floats("gennorm.cdf", x, beta)
    tail = gammaincc(1 / beta, abs(x) ** beta) / 2
    return jnp.where(x < 0, tail, 1 - tail)


pdf = exp_of(logpdf)
