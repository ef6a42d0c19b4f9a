"""D2Q9 lattice Boltzmann flow past a cylinder: a last axis of nine, rolls and a mask."""

import jax.numpy as jnp
import numpy as np
from jax import lax

KIND = "loop"

DIRECTIONS = [(0, 0), (1, 0), (0, 1), (-1, 0), (0, -1), (1, 1), (-1, 1), (-1, -1), (1, -1)]
VELOCITIES = np.array(DIRECTIONS, np.float32)
WEIGHTS = np.array([4 / 9] + [1 / 9] * 4 + [1 / 36] * 4, np.float32)
OPPOSITE = np.array([0, 3, 4, 1, 2, 7, 8, 5, 6])
RELAXATION_TIME = 0.8


def moments(populations):
    density = populations.sum(axis=-1, keepdims=True)
    return density, populations @ VELOCITIES / density


def equilibrium(density, velocity):
    along = jnp.einsum("xyd,qd->xyq", velocity, VELOCITIES)
    speed_squared = jnp.sum(velocity**2, axis=-1, keepdims=True)
    return density * WEIGHTS * (1 + 3 * along + 4.5 * along**2 - 1.5 * speed_squared)


def build(small: bool):
    length, height, steps = (8, 6, 3) if small else (256, 96, 20)

    def simulate(velocity, obstacle):
        def step(_, populations):
            relaxed = (
                populations + (equilibrium(*moments(populations)) - populations) / RELAXATION_TIME
            )
            bounced = jnp.where(obstacle[..., None], populations[..., OPPOSITE], relaxed)
            streamed = [
                jnp.roll(bounced[..., index], direction, axis=(0, 1))
                for index, direction in enumerate(DIRECTIONS)
            ]
            return jnp.stack(streamed, axis=-1)

        return moments(lax.fori_loop(0, steps, step, equilibrium(1.0, velocity)))

    velocity = 0.005 * np.random.default_rng(2).standard_normal((length, height, 2), np.float32)
    velocity[..., 0] += 0.08
    x, y = np.indices((length, height))
    return simulate, (velocity, np.hypot(x - length / 4, y - height / 2) < height / 6)
