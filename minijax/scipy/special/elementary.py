"""Logarithms and exponentials, in the forms that statistics needs."""

from __future__ import annotations

import math
from collections.abc import Sequence

from minijax import numpy as jnp
from minijax.core import dtypes
from minijax.core.array import Array, ArrayLike
from minijax.nn import normalization
from minijax.numpy.promotion import promote
from minijax.primitives.elementwise import convert
from minijax.primitives.expectations import checked_at_result
from minijax.primitives.transcendental import logistic


def inexact(name: str, *args: ArrayLike) -> Sequence[Array]:
    """The arguments of a special function, in one floating-point or complex dtype."""
    return promote(name, *args, widen=dtypes.to_inexact)


def strong(name: str, *args: ArrayLike) -> Sequence[Array]:
    """`inexact`, for the functions whose result JAX never types weakly."""
    return [convert(x, x.dtype) for x in inexact(name, *args)]


def expit(x: ArrayLike) -> Array:
    """The sigmoid 1 / (1 + exp(-x))."""
    return logistic(*inexact("expit", x))


def logit(x: ArrayLike) -> Array:
    """log(x / (1 - x)), the inverse of `expit`."""
    (x,) = inexact("logit", x)
    return jnp.log(x / (1 - x))


def _has_no_logarithm(y: Array, zero: int) -> Array:
    return y == zero if y.aval.kind == "c" else (y <= zero) | (y == math.inf)


def xlogy(x: ArrayLike, y: ArrayLike) -> Array:
    """x log(y), which is zero where `x` is zero."""
    x, y = inexact("xlogy", x, y)
    return x * jnp.log(jnp.where((x == 0) & _has_no_logarithm(y, 0), 1, y))


def xlog1py(x: ArrayLike, y: ArrayLike) -> Array:
    """x log(1 + y), which is zero where `x` is zero."""
    x, y = inexact("xlog1py", x, y)
    return x * jnp.log1p(jnp.where((x == 0) & _has_no_logarithm(y, -1), 0, y))


def entr(x: ArrayLike) -> Array:
    """-x log(x), and -inf for a negative `x`."""
    (x,) = inexact("entr", x)
    safe = jnp.where(x < 0, 1, x)
    return jnp.where(x < 0, -math.inf, -xlogy(safe, safe))


def rel_entr(p: ArrayLike, q: ArrayLike) -> Array:
    """p log(p / q), which is zero at p = 0 and infinite outside its domain."""
    p, q = inexact("rel_entr", p, q)
    is_edge = ((p <= 0) | (q <= 0)) & ~jnp.isnan(p) & ~jnp.isnan(q)
    top, bottom = jnp.where(is_edge, 1, p), jnp.where(is_edge, 1, q)
    inside = top * (jnp.log(top) - jnp.log(bottom))
    return jnp.where(is_edge & ((p != 0) | (q < 0)), math.inf, inside)


def kl_div(p: ArrayLike, q: ArrayLike) -> Array:
    """p log(p / q) - p + q."""
    p, q = inexact("kl_div", p, q)
    return rel_entr(p, q) - p + q


def _box_cox(logarithm: Array, lmbda: Array) -> Array:
    is_zero = lmbda == 0
    safe = jnp.where(is_zero, 1, lmbda)
    # The second term is zero, and carries the derivative in lmbda.
    limit = logarithm + lmbda * jnp.where(jnp.isinf(logarithm), 0, logarithm) ** 2 / 2
    return jnp.where(is_zero, limit, jnp.expm1(safe * logarithm) / safe)


@checked_at_result
def boxcox(x: ArrayLike, lmbda: ArrayLike) -> Array:
    """(x**lmbda - 1) / lmbda, which is log(x) at lmbda = 0."""
    x, lmbda = inexact("boxcox", x, lmbda)
    return _box_cox(jnp.log(x), lmbda)


@checked_at_result
def boxcox1p(x: ArrayLike, lmbda: ArrayLike) -> Array:
    """`boxcox` of 1 + x, accurate for a small `x`."""
    x, lmbda = inexact("boxcox1p", x, lmbda)
    return _box_cox(jnp.log1p(x), lmbda)


def softmax(x: ArrayLike, /, *, axis: int | tuple[int, ...] | None = None) -> Array:
    """exp(x), scaled to sum to one along `axis`, or over the whole array."""
    return normalization.softmax(x, axis=axis)


def log_softmax(x: ArrayLike, /, *, axis: int | tuple[int, ...] | None = None) -> Array:
    """The logarithm of `softmax`, without overflow."""
    return normalization.log_softmax(x, axis=axis)
