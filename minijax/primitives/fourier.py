"""The discrete Fourier transform over the last axes of an array.

`lengths` are the sizes of those axes in the signal. A real signal's spectrum mirrors itself,
so RFFT gives, and IRFFT takes, only the first `n // 2 + 1` elements of the last axis.
"""

from __future__ import annotations

import enum
import math

import numpy as np

from minijax.core import dtypes
from minijax.core.abstract import Shape, ShapedArray
from minijax.core.array import Array, from_numpy
from minijax.core.processors import thread_count
from minijax.core.trace import Primitive
from minijax.primitives.broadcasting import broadcast_to, linear_primitive
from minijax.primitives.elementwise import conj, div, mul

SMALLEST_THREADED = 2**16  # elements


class FftType(enum.IntEnum):
    """Which transform: complex forward and inverse, real to complex, and complex to real."""

    FFT = 0
    IFFT = 1
    RFFT = 2
    IRFFT = 3


def half_spectrum(lengths: Shape) -> Shape:
    return (*lengths[:-1], lengths[-1] // 2 + 1 if lengths[-1] else 0)


def _shape(x: ShapedArray, *, kind: FftType, lengths: Shape) -> ShapedArray:
    name, stack = kind.name.lower(), x.shape[: x.ndim - len(lengths)]
    if kind is FftType.RFFT:
        accepted, dtype = (dtypes.FLOAT32, dtypes.FLOAT64), dtypes.to_complex(x.dtype)
    else:
        accepted = dtypes.COMPLEX64, dtypes.COMPLEX128
        dtype = dtypes.real_part(x.dtype) if kind is FftType.IRFFT else x.dtype
    if x.dtype not in accepted:
        raise ValueError(f"{name} takes {accepted[0]} or {accepted[1]}, not {x}.")
    if not lengths or x.shape[len(stack) :] != (
        half_spectrum(lengths) if kind is FftType.IRFFT else lengths
    ):
        raise ValueError(f"{name}: the last axes of {x} do not fit the lengths {lengths}.")
    return ShapedArray(stack + (half_spectrum(lengths) if kind is FftType.RFFT else lengths), dtype)


def _numpy(x: np.ndarray, *, kind: FftType, lengths: Shape) -> np.ndarray:
    import scipy.fft  # slow to import

    if not x.size:
        result = _shape(ShapedArray(x.shape, x.dtype), kind=kind, lengths=lengths)
        return np.zeros(result.shape, result.dtype)
    workers = thread_count() if x.size >= SMALLEST_THREADED else 1
    if len(lengths) == 1:
        return getattr(scipy.fft, kind.name.lower())(x, lengths[0], workers=workers)
    transform = getattr(scipy.fft, kind.name.lower() + "n")
    return transform(x, lengths, range(-len(lengths), 0), workers=workers)


def _transpose(cotangent: Array, x: ShapedArray, *, kind: FftType, lengths: Shape) -> Array:
    if kind in (FftType.FFT, FftType.IFFT):  # their matrices are symmetric
        return fft_p.bind(cotangent, kind=kind, lengths=lengths)
    spectrum = conj(
        cotangent
        if kind is FftType.RFFT
        else fft_p.bind(cotangent, kind=FftType.RFFT, lengths=lengths)
    )
    # A frequency that is not its own mirror image stands for two.
    counts = np.where(2 * np.arange(spectrum.shape[-1]) % max(lengths[-1], 1), 2, 1)
    shares = from_numpy((counts / max(math.prod(lengths), 1)).astype(spectrum.dtype))
    weights = broadcast_to(shares, spectrum.shape)
    if kind is FftType.IRFFT:
        return mul(spectrum, weights)
    return fft_p.bind(div(spectrum, weights), kind=FftType.IRFFT, lengths=lengths)


fft_p: Primitive = linear_primitive(
    "fft",
    shape=_shape,
    numpy=_numpy,
    transpose=_transpose,
    batch=lambda size, x, **params: fft_p.bind(x, **params),
    library=True,
)
