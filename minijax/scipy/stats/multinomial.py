"""How `n` trials fall on outcomes with the probabilities `p`, along the last axis."""

import math

from minijax import numpy as jnp
from minijax.core.array import Array, ArrayLike
from minijax.numpy.promotion import operand
from minijax.scipy.special.elementary import xlogy
from minijax.scipy.special.gammas import gammaln
from minijax.scipy.stats.family import exp_of, floats

__all__ = ["logpmf", "pmf"]


def logpmf(x: ArrayLike, n: ArrayLike, p: ArrayLike) -> Array:
    """The logarithm of the probability of `x`."""
    if (counts := operand("multinomial.logpmf", x)).aval.kind not in "iu":
        raise ValueError(f"multinomial.logpmf: the counts must be integers, got {counts.aval}.")
    is_possible = counts.sum(-1) == operand("multinomial.logpmf", n)
    x, n, p = floats("multinomial.logpmf", counts, n, p)
    return jnp.where(
        is_possible, gammaln(n + 1) + (xlogy(x, p) - gammaln(x + 1)).sum(-1), -math.inf
    )


pmf = exp_of(logpmf)
