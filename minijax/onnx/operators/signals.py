"""Fourier transforms. A number is a last axis of two parts, or of one if it is real."""

import numpy as np

import minijax.numpy as jnp
from minijax import lax
from minijax.core.abstract import canonical_axis
from minijax.core.array import Array
from minijax.onnx.operators.precision import widened
from minijax.onnx.registry import Integer, operator


@operator("DFT", since=20)
def fourier(
    x: Array,
    length: Integer | None = None,
    axis: Integer | None = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
) -> Array:
    axis = canonical_axis(-2 if axis is None else axis, x.ndim)
    if x.shape[-1] not in (1, 2) or axis == x.ndim - 1:
        raise ValueError("the last axis must hold the real part, or the real and imaginary parts")
    parts = jnp.unstack(widened(x), axis=-1)
    signal = parts[0] if len(parts) == 1 else lax.complex(*parts)
    if inverse and onesided:
        return jnp.fft.irfft(signal, length, axis)[..., None].astype(x.dtype)
    if inverse or (len(parts) == 2 and not onesided):
        y = (jnp.fft.ifft if inverse else jnp.fft.fft)(signal, length, axis)
    else:
        y = jnp.fft.rfft(signal, length, axis)
        if not onesided:  # the other half is the mirror image: half the work, and exactly symmetric
            mirrored = lax.slice_in_dim(y, 1, ((length or x.shape[axis]) + 1) // 2, axis=axis)
            y = jnp.concatenate([y, jnp.flip(mirrored, axis).conj()], axis)
    return jnp.stack([y.real, y.imag], -1).astype(x.dtype)


@operator("DFT")
def old_fourier(
    x: Array, length: Integer | None = None, *, axis: int = 1, inverse: int = 0, onesided: int = 0
) -> Array:
    return fourier(x, length, axis, inverse=inverse, onesided=onesided)


@operator("STFT")
def short_time_fourier(
    x: Array,
    step: Integer,
    window: Array | None = None,
    length: Integer | None = None,
    *,
    onesided: int = 1,
) -> Array:
    x = x[..., None] if x.ndim == 2 else x  # as PyTorch exports a real signal
    if length is None:
        length = x.shape[1] if window is None else len(window)
    starts = np.arange(0, x.shape[1] - length + 1, step)
    frames = x[:, (starts[:, None] + np.arange(length)).astype(np.int32)]
    return fourier(frames if window is None else frames * window[:, None], onesided=onesided)
