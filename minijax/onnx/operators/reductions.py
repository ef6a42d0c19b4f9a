"""Reductions, running totals and the selection of extremes."""

from collections.abc import Callable
from typing import Any

import minijax.numpy as jnp
from minijax import lax, nn
from minijax.core import dtypes
from minijax.core.abstract import canonical_axis
from minijax.core.array import Array
from minijax.onnx.operators.precision import widened
from minijax.onnx.registry import Integer, Integers, operator

Axes = tuple[int, ...]


def _sum(x: Array, axes: Axes) -> Array:
    return jnp.sum(x, axes, x.dtype)


def _mean(x: Array, axes: Axes) -> Array:
    if x.aval.kind not in dtypes.INTEGER:
        return jnp.mean(x, axes)
    total = jnp.sum(x, axes)
    return lax.div(total, jnp.asarray(x.size // max(total.size, 1), total.dtype))


def _real(x: Array) -> Array:
    return x.astype(dtypes.FLOAT64) if x.aval.kind in dtypes.INTEGER else x


def root(total: Array, p: float) -> Array:
    """total ** (1 / p), with the derivative 0 at 0, as a norm has in PyTorch."""
    safe = jnp.where(total == 0, 1, total)
    return jnp.where(total == 0, 0, jnp.sqrt(safe) if p == 2 else safe ** (1 / p))


_REDUCTIONS: dict[str, Callable[[Array, Axes], Array]] = {
    "ReduceL1": lambda x, axes: _sum(abs(x), axes),
    "ReduceL2": lambda x, axes: root(_sum(jnp.square(_real(x)), axes), 2),
    "ReduceLogSum": lambda x, axes: jnp.log(_sum(_real(x), axes)),
    "ReduceLogSumExp": lambda x, axes: nn.logsumexp(_real(x), axes),
    "ReduceMax": lambda x, axes: jnp.max(x, axes, initial=dtypes.extremes(x.dtype)[0]),
    "ReduceMean": _mean,
    "ReduceMin": lambda x, axes: jnp.min(x, axes, initial=dtypes.extremes(x.dtype)[1]),
    "ReduceProd": lambda x, axes: jnp.prod(x, axes, x.dtype),
    "ReduceSum": _sum,
    "ReduceSumSquare": lambda x, axes: _sum(x * x, axes),
}


def _enter_reduction(name: str, function: Callable[[Array, Axes], Array]) -> None:
    @operator(name)
    def reduce(
        x: Array, axes: Integers | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Array:
        listed = axes or ([] if noop_with_empty_axes else range(x.ndim))
        chosen = tuple(sorted({canonical_axis(axis, x.ndim) for axis in listed}))
        result = function(widened(x), chosen).astype(x.dtype)
        return jnp.expand_dims(result, chosen) if keepdims else result


def _enter_search(name: str, function: Callable[..., Array]) -> None:
    @operator(name)
    def search(x: Array, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Array:
        if select_last_index:
            return x.shape[axis] - 1 - search(jnp.flip(x, axis), axis=axis, keepdims=keepdims)
        return function(x, axis, keepdims=bool(keepdims))


def _enter_running(name: str, function: Callable[..., Array], identity: int) -> None:
    @operator(name)
    def running(x: Array, axis: Integer, *, exclusive: int = 0, reverse: int = 0) -> Array:
        axis = canonical_axis(axis, x.ndim)
        if exclusive and x.size:
            edges: list[Any] = [(0, 0, 0)] * x.ndim
            edges[axis] = (-1, 1, 0) if reverse else (1, -1, 0)
            x = lax.pad(x, jnp.asarray(identity, x.dtype), edges)
        return function(widened(x), axis, bool(reverse)).astype(x.dtype)


for _name, _function in _REDUCTIONS.items():
    _enter_reduction(_name, _function)
_enter_search("ArgMax", jnp.argmax)
_enter_search("ArgMin", jnp.argmin)
_enter_running("CumSum", lax.cumsum, 0)
_enter_running("CumProd", lax.cumprod, 1)


@operator("LogCumSumExp")
def running_log_sum(x: Array, *, axis: int = 0) -> Array:
    return lax.cumlogsumexp(widened(x), canonical_axis(axis, x.ndim)).astype(x.dtype)


@operator("TopK")
def top_k(
    x: Array, k: Integer, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> tuple[Array, Array]:
    """Always sorted, which is one of the orders that `sorted=0` allows."""

    def turned(y: Array) -> Array:  # reverses the order, and cannot overflow
        return y if largest else -y if y.aval.kind == "f" else ~y

    values, places = lax.top_k(turned(x), k, axis=canonical_axis(axis, x.ndim))
    return turned(values), places.astype(dtypes.INT64)
