"""Student's t distribution with `df` degrees of freedom."""

from minijax import numpy as jnp
from minijax.core.array import Array, ArrayLike
from minijax.scipy.special.gammas import betaln
from minijax.scipy.stats.family import exp_of, standardized

__all__ = ["logpdf", "pdf"]


def logpdf(x: ArrayLike, df: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Array:
    """The logarithm of the density."""
    z, scale, df = standardized("t.logpdf", x, loc, scale, df)
    constant = betaln(0.5, df / 2) + jnp.log(df) / 2 + jnp.log(scale)
    return -(df + 1) / 2 * jnp.log1p(z**2 / df) - constant


pdf = exp_of(logpdf)
