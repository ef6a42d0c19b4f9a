"""Functions that normalise along axes: softmax, its logarithm and their kin."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from minijax.core import dtypes
from minijax.core.abstract import canonical_axis
from minijax.core.array import Array, ArrayLike
from minijax.lax.elementwise import is_finite
from minijax.lax.reductions import reduce_max
from minijax.lax.shapes import expand_dims
from minijax.numpy.promotion import operand, promote, promote_dtypes
from minijax.numpy.reductions import mean as average
from minijax.numpy.selection import where as choose
from minijax.primitives.broadcasting import Axes, broadcast_to, reduce_sum
from minijax.primitives.elementwise import (
    abs_,
    convert,
    div,
    maximum,
    ne,
    real,
    select,
    sign,
    square,
    stop_gradient,
    sub,
)
from minijax.primitives.expectations import checked_at_result
from minijax.primitives.reductions import spread
from minijax.primitives.transcendental import exp, log, rsqrt

__all__ = ["log_softmax", "logmeanexp", "logsumexp", "softmax", "standardize"]

Axis = int | Sequence[int] | None


def _axes(axis: Axis, ndim: int) -> Axes:
    if axis is None:
        return tuple(range(ndim))
    return tuple(canonical_axis(a, ndim) for a in (axis if isinstance(axis, Sequence) else [axis]))


def _below_maximum(name: str, x: ArrayLike, axis: Axis, where: Any) -> tuple[Array, Axes]:
    """x - max(x), and -inf where it is masked. The shift cancels, so it needs no derivative."""
    (x,) = promote_dtypes(name, x, widen=dtypes.to_inexact)
    x = x if where is None else choose(where, x, -math.inf)
    axes = _axes(axis, x.ndim)
    shifted = sub(x, spread(reduce_max(stop_gradient(x), axes), x, axes))
    return shifted if where is None else choose(where, shifted, -math.inf), axes


def _total(terms: Array, axes: Axes, where: Any) -> Array:
    """The sum. A row that is wholly masked gets 1, which keeps NaN out of the derivative."""
    total = reduce_sum(terms, axes)
    return total if where is None else select(ne(total, 0), total, 1)


@checked_at_result
def softmax(x: ArrayLike, axis: Axis = -1, where: ArrayLike | None = None) -> Array:
    """e ** x scaled to sum to 1 along `axis`. Elements outside `where` give 0."""
    shifted, axes = _below_maximum("softmax", x, axis, where)
    terms = exp(shifted)
    return div(terms, spread(_total(terms, axes, where), terms, axes))


@checked_at_result
def log_softmax(x: ArrayLike, axis: Axis = -1, where: ArrayLike | None = None) -> Array:
    """log(softmax(x)), without underflow. Elements outside `where` give -inf."""
    shifted, axes = _below_maximum("log_softmax", x, axis, where)
    result = sub(shifted, spread(log(_total(exp(shifted), axes, where)), shifted, axes))
    return result if where is None else choose(where, result, -math.inf)


@checked_at_result
def logsumexp(
    a: ArrayLike,
    axis: Axis = None,
    b: ArrayLike | None = None,
    keepdims: bool = False,
    return_sign: bool = False,
    where: ArrayLike | None = None,
) -> Any:
    """log(sum(b * e ** a)), without overflow.

    With `return_sign` it gives the logarithm of the sum's absolute value, and the sum's sign.
    """
    x, *weights = promote("logsumexp", a, *([] if b is None else [b]), widen=dtypes.to_inexact)
    if weights:
        x = select(ne(weights[0], 0), x, -math.inf)
    if where is not None:
        x = choose(where, x, -math.inf)
    axes = _axes(axis, x.ndim)
    largest = reduce_max(stop_gradient(real(x) if x.aval.kind == "c" else x), axes)
    shift = select(is_finite(largest), largest, 0)
    terms = exp(x - spread(shift, x, axes))
    if weights:
        terms = terms * (weights[0] if where is None else choose(where, weights[0], 0))
    total = reduce_sum(terms, axes)
    results = [log(abs_(total)) + shift, sign(total)] if return_sign else [log(total) + shift]
    if keepdims:
        results = [expand_dims(result, axes) for result in results]
    return tuple(results) if return_sign else results[0]


def logmeanexp(
    x: ArrayLike, axis: Axis = None, where: ArrayLike | None = None, keepdims: bool = False
) -> Array:
    """log(mean(e ** x)), without overflow."""
    x = operand("logmeanexp", x)
    total = logsumexp(x, axis, keepdims=keepdims, where=where)
    counted = broadcast_to(operand("logmeanexp", True if where is None else where), x.shape)
    count = counted.sum(axis, keepdims=keepdims)
    return total - convert(log(convert(count, dtypes.default("f"))), total.dtype)


def standardize(
    x: ArrayLike,
    axis: Axis = -1,
    mean: ArrayLike | None = None,
    variance: ArrayLike | None = None,
    epsilon: ArrayLike = 1e-5,
    where: ArrayLike | None = None,
    *,
    algorithm: str = "fast",
) -> Array:
    """(x - mean) / sqrt(variance + epsilon), with the moments along `axis` unless given.

    The "fast" variance takes one pass; the "stable" one stays accurate when the mean is large.
    """
    if algorithm not in ("fast", "stable"):
        raise ValueError(f"standardize: the algorithm is 'fast' or 'stable', not {algorithm!r}.")
    (x,) = promote_dtypes("standardize", x, widen=dtypes.to_inexact)

    def expectation(values: Array) -> Array:
        return average(values, axis, keepdims=True, where=where)

    centre = expectation(x) if mean is None else operand("standardize", mean)
    if variance is None and algorithm == "fast":
        variance = maximum(expectation(square(x)) - square(centre), 0)
    elif variance is None:
        variance = expectation(square(x - centre))
    (spread_out,) = promote_dtypes("standardize", variance, widen=dtypes.to_inexact)
    return (x - centre) * rsqrt(spread_out + epsilon)
