"""The Dirichlet distribution.

Components lie along the first axis of `x`; the last may be left out.
"""

import math

from minijax import numpy as jnp
from minijax.core.array import Array, ArrayLike
from minijax.scipy.special.elementary import xlogy
from minijax.scipy.special.gammas import gammaln
from minijax.scipy.stats.family import exp_of, floats

__all__ = ["logpdf", "pdf"]


def logpdf(x: ArrayLike, alpha: ArrayLike) -> Array:
    """The logarithm of the density."""
    x, alpha = floats("dirichlet.logpdf", x, alpha)
    if alpha.ndim != 1 or not x.ndim or len(alpha) - len(x) not in (0, 1):
        raise ValueError(
            "dirichlet.logpdf: `alpha` must be a vector, and `x` must have as many rows or one "
            f"fewer, got {alpha.aval} and {x.aval}."
        )
    if len(x) < len(alpha):
        x = jnp.concatenate([x, 1 - x.sum(0, keepdims=True)])
    powers = (alpha - 1).reshape(-1, *[1] * (x.ndim - 1))
    inside = xlogy(powers, x).sum(0) + (gammaln(alpha.sum()) - gammaln(alpha).sum())
    return jnp.where((x > 0).all(0) & (abs(x.sum(0) - 1) < 1e-6), inside, -math.inf)


pdf = exp_of(logpdf)
