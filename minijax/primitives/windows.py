"""Sliding windows along one axis, the movement behind convolution and pooling.

windows([a, b, c, d], size=2, stride=1)   =>   [[a, b], [b, c], [c, d]]
"""

from __future__ import annotations

import functools

import numpy as np

from minijax.core import dtypes
from minijax.core.abstract import ShapedArray
from minijax.core.array import Array
from minijax.primitives.broadcasting import check_axes, linear_primitive, without, zeros
from minijax.primitives.elementwise import add, mul
from minijax.primitives.indexing import scatter, strided_view
from minijax.primitives.movement import (
    dilated,
    iota,
    pad_axis,
    replaced,
    reshape,
    slice_axis,
    transpose,
)

# Up to this many shifted copies are added up in one fused loop; more are scattered.
MOST_SHIFTS = 8


def window_count(length: int, size: int, stride: int, dilation: int) -> int:
    return max(0, (length - dilated(size, dilation)) // stride + 1)


def _shape(x: ShapedArray, *, axis: int, size: int, stride: int, dilation: int) -> ShapedArray:
    check_axes("windows", x, [axis])
    if min(size, stride, dilation) < 1:
        raise TypeError(
            f"windows: the size {size}, stride {stride} and dilation {dilation} must be positive."
        )
    count = window_count(x.shape[axis], size, stride, dilation)
    return x.update((*x.shape[:axis], count, size, *x.shape[axis + 1 :]))


def _numpy(x: np.ndarray, *, axis: int, size: int, stride: int, dilation: int) -> np.ndarray:
    count, step = window_count(x.shape[axis], size, stride, dilation), x.strides[axis]
    shape = (*x.shape[:axis], count, size, *x.shape[axis + 1 :])
    strides = (*x.strides[:axis], step * stride, step * dilation, *x.strides[axis + 1 :])
    return strided_view(x, shape, strides)


def _transpose(
    cotangent: Array, x: ShapedArray, *, axis: int, size: int, stride: int, dilation: int
) -> Array:
    count, length = cotangent.shape[axis], x.shape[axis]
    if not cotangent.size:
        return zeros(x)
    if dilation == 1 and size <= stride:  # the windows do not overlap
        spaced = pad_axis(cotangent, 0, axis + 1, 0, stride - size)
        flat = reshape(spaced, replaced(x.shape, axis, count * stride))
        return pad_axis(flat, 0, axis, 0, length - count * stride)

    def shifted_copy(offset: int) -> Array:
        part = slice_axis(cotangent, axis + 1, offset, offset + 1)
        part, low = reshape(part, replaced(x.shape, axis, count)), offset * dilation
        return pad_axis(part, 0, axis, low, length - low - dilated(count, stride), stride - 1)

    if size <= MOST_SHIFTS:
        return functools.reduce(add, map(shifted_copy, range(size)))
    grid = (count, size)
    starts = add(
        mul(iota(dtypes.INT32, grid, 0), stride), mul(iota(dtypes.INT32, grid, 1), dilation)
    )
    order = (axis, axis + 1, *without(range(cotangent.ndim), (axis, axis + 1)))
    updates = reshape(transpose(cotangent, order), (*grid, *replaced(x.shape, axis, 1)))
    return scatter(zeros(x), updates, [starts], [axis], "add", mode_chosen=True)


windows_p = linear_primitive(
    "windows",
    shape=_shape,
    numpy=_numpy,
    transpose=_transpose,
    batch=lambda _, x, *, axis, **params: windows(x, axis + 1, **params),
)


def windows(x: Array, axis: int, size: int, stride: int = 1, dilation: int = 1) -> Array:
    """`axis` replaced by two: which window, and which of its elements, `dilation` apart."""
    return windows_p.bind(x, axis=axis, size=size, stride=stride, dilation=dilation)
