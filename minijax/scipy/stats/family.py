"""What the distributions share: location and scale, and functions that follow from others."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from minijax import numpy as jnp
from minijax.core import dtypes
from minijax.core.array import Array, ArrayLike
from minijax.numpy.promotion import promote_dtypes

Formula = Callable[..., Array]


def floats(name: str, *args: ArrayLike) -> list[Array]:
    """The arguments in one floating-point dtype. They keep their shapes."""
    return promote_dtypes(name, *args, widen=dtypes.to_inexact)


def standardized(name: str, x: ArrayLike, loc: ArrayLike, scale: ArrayLike, *rest: Any) -> Any:
    """(x - loc) / scale, the scale, and the other parameters, in one floating-point dtype."""
    x, loc, scale, *others = floats(name, x, loc, scale, *rest)
    return (x - loc) / scale, scale, *others


def quantile(name: str, standard: Formula, q: ArrayLike, loc: ArrayLike, scale: ArrayLike) -> Array:
    """A quantile function of the standard form, moved and scaled. It is NaN outside [0, 1]."""
    q, loc, scale = floats(name, q, loc, scale)
    return jnp.where((q < 0) | (q > 1), math.nan, standard(q) * scale + loc)


def is_not_count(k: Array) -> Array:
    """Whether `k` is negative or a fraction. NaN is neither, so it reaches the result."""
    return (k < 0) | (k > jnp.floor(k))


def log_one_minus_exp(x: Array) -> Array:
    """log(1 - exp(x)) for x <= 0, accurate at both ends."""
    is_near = x > -math.log(2)
    return jnp.where(
        is_near, jnp.log(-jnp.expm1(x)), jnp.log1p(-jnp.exp(jnp.where(is_near, -1, x)))
    )


def _composed(outer: Formula, inner: Formula, name: str, doc: str) -> Formula:
    @functools.wraps(inner)
    def function(*args: Any, **kwargs: Any) -> Array:
        return outer(inner(*args, **kwargs))

    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return function


def exp_of(function: Formula) -> Formula:
    """`pdf` from `logpdf`, and so on."""
    name = function.__name__
    return _composed(jnp.exp, function, name.removeprefix("log"), f"The exponential of `{name}`.")


def log_of(function: Formula) -> Formula:
    """`logcdf` from `cdf`, and so on."""
    name = function.__name__
    return _composed(jnp.log, function, f"log{name}", f"The logarithm of `{name}`.")
