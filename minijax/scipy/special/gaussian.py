"""Integrals of the Gaussian: the error functions, the normal distribution and their kin."""

from __future__ import annotations

import functools
import math

import numpy as np

from minijax import numpy as jnp
from minijax.composites import special
from minijax.composites.special import one_of_pair, special_function
from minijax.composites.special_series import by_precision, polynomial, widened
from minijax.core import dtypes
from minijax.core.array import Array, ArrayLike
from minijax.primitives import transcendental
from minijax.primitives.elementwise import Elementwise, complex_, convert
from minijax.primitives.transcendental import scipy_special
from minijax.scipy.special.elementary import inexact, strong

ROOT_PI = math.sqrt(math.pi)


def erf(x: ArrayLike) -> Array:
    """The error function."""
    return transcendental.erf(*inexact("erf", x))


def erfc(x: ArrayLike) -> Array:
    """1 - erf(x), accurate where that is small."""
    return transcendental.erfc(*inexact("erfc", x))


def erfinv(x: ArrayLike) -> Array:
    """The inverse of `erf`."""
    return special.erf_inv(*inexact("erfinv", x))


def ndtr(x: ArrayLike) -> Array:
    """The distribution function of the standard normal distribution."""
    (x,) = strong("ndtr", x)
    return 0.5 * transcendental.erfc(x * -math.sqrt(0.5))


def ndtri(p: ArrayLike) -> Array:
    """The inverse of `ndtr`."""
    return special.ndtri(*strong("ndtri", p))


def log_ndtr(x: ArrayLike, series_order: int = 3) -> Array:
    """log(ndtr(x)). Far to the left it uses `series_order` terms of the asymptotic series."""
    if not isinstance(series_order, int):
        raise TypeError(f"log_ndtr: series_order must be a Python integer, got {series_order!r}.")
    if not 0 <= series_order <= 30:
        raise ValueError(f"log_ndtr: series_order must be from 0 to 30, got {series_order}.")
    terms = [(-1.0) ** k * math.prod(range(1, 2 * k, 2)) for k in range(series_order + 1)]

    def logarithm(x: Array) -> Array:
        limit, is_right = by_precision(x, -10, -20), x > 0
        far = jnp.where(x < limit, -x, -limit)
        series = polynomial(1 / far**2, [*terms, 0]) / (far * math.sqrt(2 * math.pi))
        tail = ndtr(jnp.where(x < limit, limit, jnp.where(is_right, -x, x)))
        left = jnp.log(jnp.where(x < limit, series, jnp.where(is_right, 1, tail)))
        return jnp.where(is_right, jnp.log1p(-tail), left - jnp.where(x < limit, far**2 / 2, 0))

    return widened(logarithm)(*strong("log_ndtr", x))


# The Faddeeva function w(z) = exp(-z**2) erfc(-iz), and what follows from it


@functools.cache
def _weideman_series(count: int) -> tuple[float, list[float]]:
    """A length L, and the Fourier series of (L**2 + t**2) exp(-t**2) in 2 atan(t / L)."""
    length = math.sqrt(count / math.sqrt(2))
    angles = np.arange(1 - 2 * count, 2 * count) * math.pi / (2 * count)
    t = length * np.tan(angles / 2)
    samples = np.where(abs(t) < 25, (length**2 + t**2) * np.exp(-np.minimum(t**2, 625)), 0)
    return length, [
        math.fsum(samples * np.cos(n * angles)) / (4 * count) for n in range(1, count + 1)
    ]


def _right_erfcx(z: Array) -> Array:
    """exp(z**2) erfc(z) in the right half plane, by Weideman's rational series (1994)."""
    length, coefficients = _weideman_series(by_precision(z, 20, 42))
    inverse = 1 / (length + z)
    return (
        2 * polynomial(2 * length * inverse - 1, coefficients) * inverse + 1 / ROOT_PI
    ) * inverse


def _erfcx(x: Array) -> Array:
    right = _right_erfcx(abs(x))
    return jnp.where(x < 0, 2 * jnp.exp(x * x) - right, right)


def _dawsn(x: Array) -> Array:
    return jnp.where(jnp.isinf(x), 0, ROOT_PI / 2 * _right_erfcx(complex_(0, -x)).imag)


def _wofz(z: Array) -> Array:
    is_below = z.imag < 0
    above = jnp.where(jnp.isinf(z), 0, _right_erfcx(-1j * jnp.where(is_below, -z, z)))
    return jnp.where(is_below, 2 * jnp.exp(-z * z) - above, above)


def _erfcx_derivative(x: Array, y: Array) -> Array:
    """2 x y - 2 / sqrt(pi), which cancels for a large x, so there from the asymptotic series."""
    is_far = x > by_precision(x, 6, 12)
    terms = [(-1.0) ** k * math.prod(range(1, 2 * k, 2)) for k in range(1, 15)]
    u = 0.5 / jnp.where(is_far, x, 1) ** 2
    return jnp.where(is_far, 2 / ROOT_PI * u * polynomial(u, terms), 2 * x * y - 2 / ROOT_PI)


erfcx_p = special_function("erfcx", scipy_special("erfcx"), _erfcx, derivative=_erfcx_derivative)
dawsn_p = special_function(
    "dawsn", scipy_special("dawsn"), _dawsn, derivative=lambda x, y: 1 - 2 * x * y
)
wofz_p = Elementwise(
    "wofz",
    "c",
    numpy=scipy_special("wofz"),
    decompose=_wofz,
    derivative=lambda z, w: 2j / ROOT_PI - 2 * z * w,
)


def erfcx(x: ArrayLike) -> Array:
    """exp(x**2) erfc(x), which does not underflow."""
    return erfcx_p(*strong("erfcx", x))


def dawsn(x: ArrayLike) -> Array:
    """Dawson's integral: exp(-x**2) times the integral of exp(t**2) from 0 to `x`."""
    return dawsn_p(*strong("dawsn", x))


def wofz(z: ArrayLike) -> Array:
    """The Faddeeva function exp(-z**2) erfc(-iz)."""
    (z,) = inexact("wofz", z)
    return wofz_p(convert(z, dtypes.to_complex(z.dtype)))


def _fresnel(odd: int, x: Array) -> Array:
    """S if `odd`, else C: a power series near zero, and an error function on a diagonal."""
    phase, size = math.pi / 2 * x * x, abs(x)
    terms = [(-1) ** k / (math.factorial(2 * k + odd) * (4 * k + 2 * odd + 1)) for k in range(12)]
    near = x * phase**odd * polynomial(phase * phase, terms)
    rest = complex_(jnp.cos(phase), jnp.sin(phase)) * _right_erfcx((1 - 1j) * ROOT_PI / 2 * size)
    both = (0.5 + 0.5j) * (1 - jnp.where(jnp.isinf(phase), 0, rest))
    return jnp.where(size < 1, near, jnp.sign(x) * (both.imag if odd else both.real))


fresnel_s_p = special_function(
    "fresnel_s",
    one_of_pair("fresnel", 0),
    lambda x: _fresnel(1, x),
    derivative=lambda x, y: jnp.sin(math.pi / 2 * x * x),
)
fresnel_c_p = special_function(
    "fresnel_c",
    one_of_pair("fresnel", 1),
    lambda x: _fresnel(0, x),
    derivative=lambda x, y: jnp.cos(math.pi / 2 * x * x),
)


def fresnel(x: ArrayLike) -> tuple[Array, Array]:
    """The integrals of sin(pi t**2 / 2) and of cos(pi t**2 / 2) from 0 to `x`."""
    (x,) = inexact("fresnel", x)
    return fresnel_s_p(x), fresnel_c_p(x)


def _owens_t(h: Array, a: Array) -> Array:
    h, slope = abs(h), abs(a)
    is_steep, other = slope > 1, jnp.where(h == 0, 0, h * slope)
    height, width = jnp.where(is_steep, other, h), jnp.where(is_steep, 1 / slope, slope)
    width = jnp.minimum(width, 9 / height)  # the integrand is negligible beyond
    roots, areas = np.polynomial.legendre.leggauss(by_precision(h, 16, 28))
    nodes, weights = (
        jnp.asarray(x, h.dtype).reshape(-1, *[1] * h.ndim) for x in ((roots + 1) / 2, areas)
    )
    secant = 1 + (nodes * width[None]) ** 2
    total = (weights * jnp.exp(-(height[None] ** 2) * secant / 2) / secant).sum(0)
    direct = total * width / (4 * math.pi)
    first, second = ndtr(-h), ndtr(-other)
    return jnp.sign(a) * jnp.where(is_steep, (first + second) / 2 - first * second - direct, direct)


owens_t_p = special_function(
    "owens_t",
    scipy_special("owens_t"),
    _owens_t,
    partials=(
        lambda t, _, h, a: (
            t * (jnp.exp(-h * h / 2) * erf(a * h / -math.sqrt(2)) / math.sqrt(8) / ROOT_PI)
        ),
        lambda t, _, h, a: t * (jnp.exp(-h * h * (1 + a * a) / 2) / (2 * math.pi * (1 + a * a))),
    ),
)


def owens_t(h: ArrayLike, a: ArrayLike) -> Array:
    """Owen's T: the probability that X > h and 0 < Y < a X, for standard normal X and Y."""
    return owens_t_p(*strong("owens_t", h, a))
