"""The bytes of an array read another way: the methods `view` and `byteswap`.

Elements are split into, or joined from, unsigned words along the last axis, lowest bits first:

    uint8[1, 2]  viewed as uint16   =>   [1 + (2 << 8)]
"""

from __future__ import annotations

from minijax.core import dtypes
from minijax.core.array import Array, ArrayLike
from minijax.core.dtypes import DType, DTypeLike
from minijax.numpy.promotion import operand
from minijax.primitives.bitwise import shift_left, shift_right_logical
from minijax.primitives.broadcasting import broadcast_in_dim
from minijax.primitives.elementwise import bitcast, complex_, convert, imag, mul, real
from minijax.primitives.movement import iota, reshape, reverse, slice_axis, stack
from minijax.primitives.reductions import reduce_or


def _resized_words(words: Array, dtype: DType) -> Array:
    """A vector of unsigned words as one of wider or narrower words."""
    old, new = words.dtype.itemsize, dtype.itemsize
    if new < old:
        shape = (words.size, old // new)
        shifts = mul(iota(words.dtype, shape, 1), 8 * new)
        pieces = shift_right_logical(broadcast_in_dim(words, shape, [0]), shifts)
        return reshape(convert(pieces, dtype), [pieces.size])
    shape = (words.size * old // new, new // old)
    pieces = reshape(convert(words, dtype), shape)
    return reduce_or(shift_left(pieces, mul(iota(dtype, shape, 1), 8 * old)), [1])


def _reinterpreted(flat: Array, dtype: DType) -> Array:
    if flat.aval.kind == "c":
        flat = reshape(stack([real(flat), imag(flat)], 1), [2 * flat.size])
    elif flat.aval.kind == "b":
        flat = convert(flat, dtypes.UINT8)
    if dtypes.kind(dtype) == "c":
        parts = _reinterpreted(flat, dtypes.real_part(dtype))
        return complex_(*(slice_axis(parts, 0, min(k, parts.size), parts.size, 2) for k in (0, 1)))
    if flat.dtype.itemsize != dtype.itemsize:
        flat = _resized_words(bitcast(flat, dtypes.unsigned(flat.dtype)), dtypes.unsigned(dtype))
    return convert(flat if dtype == dtypes.BOOL else bitcast(flat, dtype), dtype)


def view(array: ArrayLike, dtype: DTypeLike = None, type: None = None) -> Array:
    """The same bytes as `dtype`. The last axis grows or shrinks if the item size changes."""
    if type is not None:
        raise NotImplementedError("view: the argument `type` is not supported.")
    x = operand("view", array)
    if dtype is None:
        return x
    dtype, shape = dtypes.requested(dtype, "view"), x.shape
    if dtype.itemsize != x.dtype.itemsize:
        if not shape or shape[-1] * x.dtype.itemsize % dtype.itemsize:
            raise ValueError(f"view: {x.aval} has no last axis that divides into items of {dtype}.")
        shape = (*shape[:-1], shape[-1] * x.dtype.itemsize // dtype.itemsize)
    return reshape(_reinterpreted(reshape(x, [x.size]), dtype), shape)


def byteswap(array: ArrayLike) -> Array:
    """Each number with its bytes in the opposite order; a complex number part by part."""
    x = operand("byteswap", array)
    width = dtypes.real_part(x.dtype).itemsize
    octets = _reinterpreted(reshape(x, [x.size]), dtypes.UINT8)
    swapped = reverse(reshape(octets, [octets.size // width, width]), [1])
    return reshape(_reinterpreted(reshape(swapped, [octets.size]), x.dtype), x.shape)
