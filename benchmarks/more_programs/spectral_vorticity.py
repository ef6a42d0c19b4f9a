"""Pseudo-spectral 2-D Navier-Stokes in vorticity form: real FFTs and complex arithmetic."""

import jax.numpy as jnp
import numpy as np
from jax import lax

KIND = "loop"

VISCOSITY = 1e-3
TIME_STEP = 0.01


def build(small: bool):
    side, steps = (8, 2) if small else (128, 20)

    def simulate(vorticity):
        kx = jnp.fft.fftfreq(side, 1 / side)[:, None]
        ky = jnp.fft.rfftfreq(side, 1 / side)[None, :]
        k_squared = kx**2 + ky**2
        dealias = (jnp.abs(kx) < side / 3) & (ky < side / 3)
        damping = 0.5 * TIME_STEP * VISCOSITY * k_squared

        def step(spectrum, _):
            stream = spectrum / k_squared.at[0, 0].set(1)
            u, v = jnp.fft.irfft2(1j * ky * stream), jnp.fft.irfft2(-1j * kx * stream)
            dx, dy = jnp.fft.irfft2(1j * kx * spectrum), jnp.fft.irfft2(1j * ky * spectrum)
            advection = dealias * jnp.fft.rfft2(u * dx + v * dy)
            spectrum = ((1 - damping) * spectrum - TIME_STEP * advection) / (1 + damping)
            return spectrum, jnp.mean(u**2 + v**2) / 2

        spectrum, energy = lax.scan(step, dealias * jnp.fft.rfft2(vorticity), length=steps)
        return jnp.fft.irfft2(spectrum), energy

    return simulate, (5 * np.random.default_rng(7).standard_normal((side, side), np.float32),)
