"""Continuous distributions that are a formula in a few uniform or normal numbers."""

from __future__ import annotations

import math
from typing import Any

from minijax import lax
from minijax.composites.special import erf_inv
from minijax.core import dtypes
from minijax.core.array import Array, ArrayLike
from minijax.core.dtypes import DType, DTypeLike
from minijax.numpy.promotion import operand
from minijax.primitives.broadcasting import reduce_sum
from minijax.primitives.elementwise import (
    abs_,
    add,
    complex_,
    maximum,
    minimum,
    mul,
    select,
    sign,
    stop_gradient,
)
from minijax.primitives.transcendental import erf, exp, log, log1p, sqrt, tan
from minijax.random.arguments import ShapeLike, as_shape, parameters, result_dtype, result_shape
from minijax.random.keys import subkeys
from minijax.random.uniforms import is_high_precision, rademacher, uniform_between, unit_uniform


def _signed_uniform(name: str, key: Any, shape: ShapeLike, dtype: DType) -> Array:
    """Floats strictly between -1 and 1, and never zero."""
    return add(mul(unit_uniform(name, key, shape, dtype), 2), float(dtypes.finfo(dtype).epsneg) - 1)


def _positive_uniform(name: str, key: Any, shape: ShapeLike, dtype: DType) -> Array:
    return uniform_between(name, key, shape, dtype, float(dtypes.finfo(dtype).tiny), 1.0)


def normal(
    key: ArrayLike, shape: ShapeLike = (), dtype: DTypeLike = None, *, out_sharding: Any = None
) -> Array:
    """Normal numbers with mean 0 and variance 1, real or complex."""
    dtype = result_dtype("normal", dtype, dtypes.INEXACT)
    if dtypes.kind(dtype) == "c":
        part = dtypes.real_part(dtype)
        return complex_(
            *(erf_inv(_signed_uniform("normal", k, shape, part)) for k in subkeys("normal", key))
        )
    return mul(math.sqrt(2), erf_inv(_signed_uniform("normal", key, shape, dtype)))


def truncated_normal(
    key: ArrayLike,
    lower: ArrayLike,
    upper: ArrayLike,
    shape: ShapeLike | None = None,
    dtype: DTypeLike = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Standard normal numbers, given that they lie strictly between `lower` and `upper`."""
    name = "truncated_normal"
    dtype = result_dtype(name, dtype)
    shape, (lower, upper) = parameters(name, shape, dtype, lower, upper)
    ends = erf(lower / math.sqrt(2)), erf(upper / math.sqrt(2))
    values = math.sqrt(2) * erf_inv(uniform_between(name, key, shape, dtype, *ends))
    least = lax.nextafter(stop_gradient(lower), dtype.type(math.inf))
    greatest = lax.nextafter(stop_gradient(upper), dtype.type(-math.inf))
    return minimum(maximum(values, least), greatest)


def lognormal(
    key: ArrayLike,
    sigma: ArrayLike = 1.0,
    shape: ShapeLike | None = None,
    dtype: DTypeLike = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Numbers whose logarithm is normal, with standard deviation `sigma`."""
    dtype = result_dtype("lognormal", dtype, dtypes.INEXACT)
    shape, (sigma,) = parameters("lognormal", shape, dtype, sigma)
    return exp(normal(key, shape, dtype) * sigma)


def exponential(
    key: ArrayLike, shape: ShapeLike = (), dtype: DTypeLike = None, *, out_sharding: Any = None
) -> Array:
    """Numbers with the density exp(-x)."""
    return -log1p(-unit_uniform("exponential", key, shape, result_dtype("exponential", dtype)))


def gumbel(
    key: ArrayLike,
    shape: ShapeLike = (),
    dtype: DTypeLike = None,
    mode: str | None = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Numbers with the distribution function exp(-exp(-x)). The mode "high" has a longer tail."""
    dtype = result_dtype("gumbel", dtype)
    if not is_high_precision("gumbel", mode):
        return -log(-log(_positive_uniform("gumbel", key, shape, dtype)))
    limits = dtypes.finfo(dtype)
    coarse, fine = unit_uniform("gumbel", key, (2, *as_shape("gumbel", shape)), dtype)
    refined = coarse + fine * float(limits.eps) + float(limits.tiny)
    return -log(-log1p(-select(coarse >= 0.5, coarse, refined)))


def cauchy(
    key: ArrayLike, shape: ShapeLike = (), dtype: DTypeLike = None, *, out_sharding: Any = None
) -> Array:
    """Numbers with a density in proportion to 1 / (1 + x**2)."""
    dtype = result_dtype("cauchy", dtype)
    u = uniform_between("cauchy", key, shape, dtype, float(dtypes.finfo(dtype).eps), 1.0)
    return tan(math.pi * (u - 0.5))


def laplace(
    key: ArrayLike, shape: ShapeLike = (), dtype: DTypeLike = None, *, out_sharding: Any = None
) -> Array:
    """Numbers with the density exp(-|x|) / 2."""
    u = _signed_uniform("laplace", key, shape, result_dtype("laplace", dtype))
    return sign(u) * log1p(-abs_(u))


def logistic(
    key: ArrayLike, shape: ShapeLike = (), dtype: DTypeLike = None, *, out_sharding: Any = None
) -> Array:
    """Numbers whose distribution function is the sigmoid."""
    u = _positive_uniform("logistic", key, shape, result_dtype("logistic", dtype))
    return log(u) - log1p(-u)


def pareto(
    key: ArrayLike,
    b: ArrayLike,
    shape: ShapeLike | None = None,
    dtype: DTypeLike = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Numbers from 1 upwards, with the density b / x**(b + 1)."""
    dtype = result_dtype("pareto", dtype)
    shape, (b,) = parameters("pareto", shape, dtype, b)
    return exp(exponential(key, shape, dtype) / b)


def rayleigh(
    key: ArrayLike,
    scale: ArrayLike,
    shape: ShapeLike | None = None,
    dtype: DTypeLike = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Lengths of plane vectors whose components are normal with standard deviation `scale`."""
    dtype = result_dtype("rayleigh", dtype)
    shape, (scale,) = parameters("rayleigh", shape, dtype, scale)
    return scale * sqrt(-2 * log(_positive_uniform("rayleigh", key, shape, dtype)))


def weibull_min(
    key: ArrayLike,
    scale: ArrayLike,
    concentration: ArrayLike,
    shape: ShapeLike = (),
    dtype: DTypeLike = None,
) -> Array:
    """Numbers that exceed x with probability exp(-(x / scale)**concentration)."""
    values = exponential(key, shape, result_dtype("weibull_min", dtype))
    return values ** (1.0 / operand("weibull_min", concentration)) * scale


def maxwell(
    key: ArrayLike, shape: ShapeLike = (), dtype: DTypeLike = None, *, out_sharding: Any = None
) -> Array:
    """Lengths of vectors of three standard normal components."""
    vectors = normal(key, (*as_shape("maxwell", shape), 3), result_dtype("maxwell", dtype))
    return sqrt(reduce_sum(vectors * vectors, [vectors.ndim - 1]))


def double_sided_maxwell(
    key: ArrayLike, loc: ArrayLike, scale: ArrayLike, shape: ShapeLike = (), dtype: DTypeLike = None
) -> Array:
    """Maxwell numbers with a random sign. The parameters' shape follows `shape` in the result."""
    name = "double_sided_maxwell"
    dtype, loc, scale = result_dtype(name, dtype), operand(name, loc), operand(name, scale)
    own = result_shape(name, None, loc.shape, scale.shape)
    shape = (as_shape(name, shape) or own) + own
    for_size, for_sign = subkeys(name, key)
    return rademacher(for_sign, shape, dtype) * maxwell(for_size, shape, dtype) * scale + loc


def triangular(
    key: ArrayLike,
    left: ArrayLike,
    mode: ArrayLike,
    right: ArrayLike,
    shape: ShapeLike | None = None,
    dtype: DTypeLike = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Numbers whose density rises in a line from `left` to `mode`, and falls to `right`."""
    dtype = result_dtype("triangular", dtype)
    shape, (left, mode, right) = parameters("triangular", shape, dtype, left, mode, right)
    u, width = unit_uniform("triangular", key, shape, dtype), right - left
    is_rising = u < (mode - left) / width
    distance = sqrt(select(is_rising, u * (mode - left), (1 - u) * (right - mode)) * width)
    return select(is_rising, left + distance, right - distance)


def wald(
    key: ArrayLike,
    mean: ArrayLike,
    shape: ShapeLike | None = None,
    dtype: DTypeLike = None,
    *,
    out_sharding: Any = None,
) -> Array:
    """Inverse Gaussian numbers with shape 1, by the method of Michael, Schucany and Haas."""
    dtype = result_dtype("wald", dtype)
    shape, (mean,) = parameters("wald", shape, dtype, mean)
    for_roots, for_choice = subkeys("wald", key)
    half = mean * normal(for_roots, shape, dtype) ** 2 / 2
    ratio = 1 + half + sqrt(half * (2 + half))  # the roots are mean / ratio and mean * ratio
    is_smaller = unit_uniform("wald", for_choice, shape, dtype) <= ratio / (1 + ratio)
    return select(is_smaller, mean / ratio, mean * ratio)
