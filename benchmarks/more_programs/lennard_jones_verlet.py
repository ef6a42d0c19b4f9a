"""Molecular dynamics in a periodic box: forces as the gradient of a neighbour-list energy."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

KIND = "indexing"

SPACING = 1.15
TIME_STEP = 0.002


def energy(positions, neighbours, box):
    offsets = positions[:, None] - positions[neighbours]
    offsets -= box * jnp.round(offsets / box)
    inverse_sixth = jnp.sum(offsets**2, axis=-1) ** -3
    return 2 * jnp.sum(inverse_sixth**2 - inverse_sixth)


def build(small: bool):
    side, steps = (3, 2) if small else (12, 20)

    def simulate(positions, velocities, neighbours, box):
        def step(state, _):
            positions, velocities = state
            positions += 0.5 * TIME_STEP * velocities
            potential, slope = jax.value_and_grad(energy)(positions, neighbours, box)
            velocities -= TIME_STEP * slope
            return ((positions + 0.5 * TIME_STEP * velocities) % box, velocities), potential

        return lax.scan(step, (positions, velocities), length=steps)

    rng = np.random.default_rng(9)
    cells = np.indices((side,) * 3).reshape(3, -1).T
    shifts = np.array([shift for shift in np.ndindex(3, 3, 3) if shift != (1, 1, 1)]) - 1
    neighbours = ((cells[:, None] + shifts) % side @ [side**2, side, 1]).astype(np.int32)
    # Atoms start mid-cell, so none comes within rounding of the box's edge.
    positions = (SPACING * rng.normal(cells + 0.5, 0.02)).astype(np.float32)
    velocities = 0.5 * rng.standard_normal(positions.shape, np.float32)
    return simulate, (positions, velocities, neighbours, np.array(side * SPACING, np.float32))
