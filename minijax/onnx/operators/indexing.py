"""Reading and writing at positions that are data.

ONNX makes an index out of range an error. One that is known while tracing raises; for a traced
one, see `jnp.take` and `minijax.checked`.
"""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

import minijax.numpy as jnp
from minijax import lax
from minijax.core import dtypes
from minijax.core.abstract import canonical_axis
from minijax.core.array import Array, from_numpy
from minijax.numpy.indexing import FILL_BY_DEFAULT, read, resolve
from minijax.onnx.registry import Known, operator

Reduction = Literal["none", "add", "mul", "max", "min", "mean"]
_UPDATES = {"none": "set", "add": "add", "mul": "multiply", "max": "max", "min": "min"}


def in_range(indices: Array, length: int) -> Array:
    """`indices`, once those that are known have been checked."""
    contents = indices.known_value()
    if contents is not None and (outside := (contents < -length) | (contents >= length)).any():
        raise IndexError(f"the index {contents[outside][0]} is out of range for a size of {length}")
    return indices


def _own_places(shape: Sequence[int], count: int) -> list[Array]:
    """Each element's position on the first `count` axes of `shape`."""
    return list(jnp.indices(shape, dtypes.INT32, sparse=True)[:count])


def _along_axis(x: Array, indices: Array, axis: int) -> tuple[Array, ...]:
    axis = canonical_axis(axis, x.ndim)
    sizes = enumerate(zip(indices.shape, x.shape, strict=True))
    if any(count > length and each != axis for each, (count, length) in sizes):
        raise ValueError(f"the indices are larger than the data on an axis other than {axis}")
    index = _own_places(indices.shape, x.ndim)
    index[axis] = in_range(indices, x.shape[axis])
    return tuple(index)


def _by_tuples(x: Array, indices: Array, batch_dims: int = 0) -> tuple[Array, ...]:
    if x.shape[:batch_dims] != indices.shape[:batch_dims]:
        raise ValueError(f"the first {batch_dims} axes of the data and the indices differ")
    parts = [in_range(indices[..., n], x.shape[batch_dims + n]) for n in range(indices.shape[-1])]
    return (*_own_places(indices.shape[:-1], batch_dims), *parts)


def _read(x: Array, index: Sequence[Array]) -> Array:
    """`x[index]`, with `take`'s filler in place of an element that is out of range."""
    return read(x, resolve(x.aval, tuple(index)), FILL_BY_DEFAULT, None)


@operator("Gather")
def gather(x: Array, indices: Array, *, axis: int = 0) -> Array:
    length = x.shape[axis]
    if (contents := in_range(indices, length).known_value()) is None:
        return jnp.take(x, indices, axis)
    if not indices.ndim:
        return lax.index_in_dim(x, int(contents), axis % x.ndim, keepdims=False)
    return jnp.take(x, np.where(contents < 0, contents + length, contents), axis, mode="clip")


@operator("GatherElements")
def gather_elements(x: Array, indices: Array, *, axis: int = 0) -> Array:
    return _read(x, _along_axis(x, indices, axis))


@operator("GatherND")
def gather_tuples(x: Array, indices: Array, *, batch_dims: int = 0) -> Array:
    return _read(x, _by_tuples(x, indices, batch_dims))


def _write(x: Array, index: Any, updates: Array, reduction: Reduction) -> Array:
    if reduction != "mean":
        return getattr(x.at[index], _UPDATES[reduction])(updates)
    is_integer = x.aval.kind in dtypes.INTEGER
    wide = np.dtype(f"{x.aval.kind}8") if is_integer else jnp.promote_types(x.dtype, "f4")
    totals = x.astype(wide).at[index].add(updates.astype(wide))
    counts = jnp.ones(x.shape, wide).at[index].add(1)
    return (totals // counts if is_integer else totals / counts).astype(x.dtype)


@operator("Scatter")
@operator("ScatterElements")
def scatter_elements(
    x: Array, indices: Array, updates: Array, *, axis: int = 0, reduction: Reduction = "none"
) -> Array:
    return _write(x, _along_axis(x, indices, axis), updates, reduction)


@operator("ScatterND")
def scatter_tuples(
    x: Array, indices: Array, updates: Array, *, reduction: Reduction = "none"
) -> Array:
    if not indices.shape[-1]:  # each empty tuple stands for the whole of `x`
        return _write(x[None], jnp.zeros(indices.shape[:-1], dtypes.INT32), updates, reduction)[0]
    return _write(x, _by_tuples(x, indices), updates, reduction)


@operator("TensorScatter")
def update_cache(
    cache: Array,
    update: Array,
    starts: Array | None = None,
    *,
    axis: int = -2,
    mode: Literal["linear", "circular"] = "linear",
) -> Array:
    axis = canonical_axis(axis, cache.ndim)
    places = jnp.arange(update.shape[axis]) + (0 if starts is None else starts[:, None])
    length = cache.shape[axis]
    places = places % length if mode == "circular" else in_range(places, length)
    rows = jnp.moveaxis(cache, axis, 1).at[jnp.arange(len(cache))[:, None], places]
    return jnp.moveaxis(rows.set(jnp.moveaxis(update, axis, 1)), 1, axis)


@operator("ReverseSequence")
def reverse_sequence(
    x: Array, lengths: Array, *, batch_axis: Literal[0, 1] = 1, time_axis: Literal[0, 1] = 0
) -> Array:
    if batch_axis == time_axis:
        raise ValueError("the batch and the time must be on different axes")
    x = x.swapaxes(0, time_axis)
    time = jnp.arange(len(x))[:, None]
    source = jnp.where(time < in_range(lengths, len(x) + 1), lengths - 1 - time, time)
    return _read(x, (source, jnp.arange(x.shape[1]))).swapaxes(0, time_axis)


@operator("Trilu")
def triangle(x: Array, k: Array | None = None, *, upper: int = 1) -> Array:
    rows, columns = x.shape[-2:]
    offsets = jnp.arange(columns) - jnp.arange(rows)[:, None]
    diagonal = 0 if k is None else k.reshape(())
    return jnp.where(
        offsets >= diagonal if upper else offsets <= diagonal, x, jnp.zeros((), x.dtype)
    )


@operator("NonZero")
def nonzero(x: Known) -> Array:
    return from_numpy(np.argwhere(x).T.astype(np.int64))


@operator("Compress")
def compress(x: Array, condition: Known, *, axis: int | None = None) -> Array:
    chosen = from_numpy(np.flatnonzero(condition))
    return gather(x.ravel(), chosen) if axis is None else gather(x, chosen, axis=axis)
