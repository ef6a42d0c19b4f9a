"""Cylindrical and spherical harmonics: Bessel functions and Y_nm."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any

from minijax import lax
from minijax import numpy as jnp
from minijax.composites.special import bessel_i0e, bessel_i1e
from minijax.core.array import Array, ArrayLike, concrete
from minijax.numpy.promotion import operand
from minijax.primitives.elementwise import complex_
from minijax.scipy.special.elementary import inexact
from minijax.transforms.custom_derivatives import custom_jvp
from minijax.transforms.jit import jit


def i0e(x: ArrayLike) -> Array:
    """i0(x) exp(-|x|)."""
    return bessel_i0e(*inexact("i0e", x))


def i1e(x: ArrayLike) -> Array:
    """i1(x) exp(-|x|)."""
    return bessel_i1e(*inexact("i1e", x))


@custom_jvp
def _i0(x: Array) -> Array:
    return bessel_i0e(x) * jnp.exp(abs(x))


# The product rule would go through |x|, which has no derivative at zero.
_i0.defjvp(lambda primals, tangents: (_i0(*primals), tangents[0] * i1(*primals)))


def i0(x: ArrayLike) -> Array:
    """The modified Bessel function of the first kind and order 0."""
    return _i0(*inexact("i0", x))


def i1(x: ArrayLike) -> Array:
    """The modified Bessel function of the first kind and order 1."""
    (x,) = inexact("i1", x)
    return bessel_i1e(x) * jnp.exp(abs(x))


@functools.partial(jit, static_argnums=(1, 2))
def _bessel_jn(z: Array, v: int, n_iter: int) -> Array:
    def step(carry: Any, k: Array) -> Any:
        ratio, total = carry  # J(k + 1) / J(k), and the even orders above k over J(k)
        divisor = 2 * k - z * ratio
        ratio = z / jnp.where(divisor == 0, 1e-20, divisor)
        return (ratio, ratio * jnp.where(k % 2 == 0, total + 1, total)), ratio

    zero, orders = jnp.zeros_like(z), jnp.arange(1, max(n_iter, v) + 2, dtype=z.dtype)
    (_, total), ratios = lax.scan(step, (zero, zero), orders, reverse=True)
    # J(0) + 2 J(2) + 2 J(4) + ... = 1
    return jnp.cumprod(jnp.concatenate([1 / (1 + 2 * total)[None], ratios[:v]]), 0)


def bessel_jn(z: ArrayLike, *, v: int, n_iter: int = 50) -> Array:
    """Bessel's J of the orders 0 to `v`, along a new first axis.

    Miller's downward recurrence starts at the order `n_iter`: choose that well above |z|.
    """
    (z,) = inexact("bessel_jn", z)
    v, n_iter = (operator.index(concrete(x, "An order of bessel_jn")) for x in (v, n_iter))
    if z.aval.kind == "c" or v < 0:
        raise ValueError(f"bessel_jn takes real numbers and v >= 0, got {z.aval} and v={v}.")
    return _bessel_jn(z, v, n_iter)


@functools.partial(jit, static_argnums=4)
def _spherical_harmonic(n: Array, m: Array, theta: Array, phi: Array, n_max: int) -> Array:
    n, m, theta, phi = jnp.broadcast_arrays(n, m, theta, phi)
    order, cosine, sine = abs(m).astype(theta.dtype), jnp.cos(theta), abs(jnp.sin(theta))

    def step(carry: Any, k: Array) -> Any:
        """Normalised Legendre functions: up the diagonal to the order, then up the degrees."""
        before, value = carry
        diagonal = -jnp.sqrt(1 + 0.5 / k) * sine * value
        j = jnp.maximum(k, order + 1)
        back = jnp.sqrt(((j - 1) ** 2 - order**2) / (4 * (j - 1) ** 2 - 1))
        raised = jnp.sqrt((4 * j**2 - 1) / (j**2 - order**2)) * (cosine * value - back * before)
        return (value, jnp.where(k > n, value, jnp.where(k <= order, diagonal, raised))), None

    start = (jnp.zeros_like(theta), jnp.full_like(theta, 0.5 / math.sqrt(math.pi)))
    (_, value), _ = lax.scan(step, start, jnp.arange(1, n_max + 1, dtype=theta.dtype))
    value = jnp.where(order > n, 0, jnp.where((m < 0) & (m % 2 == 1), -value, value))
    value, angle = jnp.where(n > n_max, math.nan, value), m.astype(phi.dtype) * phi
    return complex_(value * jnp.cos(angle), value * jnp.sin(angle))


def sph_harm_y(
    n: ArrayLike,
    m: ArrayLike,
    theta: ArrayLike,
    phi: ArrayLike,
    diff_n: int | None = None,
    n_max: int | None = None,
) -> Array:
    """The spherical harmonic of degree `n` and order `m`, at polar angle `theta` and azimuth `phi`.

    Where `n` is traced, `n_max` must bound it.
    """
    if diff_n is not None:
        raise NotImplementedError("sph_harm_y: `diff_n` is not available. Use jacfwd.")
    n, m = operand("sph_harm_y", n), operand("sph_harm_y", m)
    if n_max is None:
        n_max = concrete(n, "sph_harm_y without n_max").max(initial=0)
    return _spherical_harmonic(n, m, *inexact("sph_harm_y", theta, phi), int(n_max))
