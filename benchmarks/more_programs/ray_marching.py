"""Sphere tracing of a distance field, shaded by its gradient: nested vmap over 3-vectors."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

KIND = "elementwise"
RTOL = 1e-3  # Rays that graze a surface amplify rounding.


def distance(point, centres, radii):
    spheres = jnp.linalg.norm(point - centres, axis=-1) - radii
    room = 6 - jnp.linalg.norm(point)
    return -jax.nn.logsumexp(-8 * jnp.append(spheres, room)) / 8


def build(small: bool):
    side, steps = (4, 4) if small else (160, 32)

    def render(centres, radii, eye, light):
        def shade(u, v):
            ray = jnp.array([u, v, 1.5])
            ray /= jnp.linalg.norm(ray)

            def advance(_, depth):
                return depth + distance(eye + depth * ray, centres, radii)

            depth = lax.fori_loop(0, steps, advance, 0.0)
            normal = jax.grad(distance)(eye + depth * ray, centres, radii)
            brightness = 0.1 + jnp.clip(normal @ light, 0, 1)
            return (brightness * jnp.exp(-0.1 * depth) * (0.6 + 0.4 * normal)) ** (1 / 2.2)

        pixels = jnp.linspace(-1, 1, side)
        return jax.vmap(jax.vmap(shade, (0, None)), (None, 0))(pixels, pixels)

    rng = np.random.default_rng(6)
    centres = rng.uniform(-1.5, 1.5, (5, 3)).astype(np.float32)
    radii = rng.uniform(0.4, 0.9, 5).astype(np.float32)
    eye, light = np.array([[0, 0, -4], [0.48, 0.6, -0.64]], np.float32)
    return render, (centres, radii, eye, light)
