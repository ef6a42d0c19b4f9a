"""Checkerboard Metropolis sweeps of the Ising model: small integers, rolls and random draws."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

KIND = "loop"


def build(small: bool):
    side, sweeps = (6, 2) if small else (256, 10)

    def sample(seed, spins, acceptance):
        parity = (jnp.arange(side)[:, None] + jnp.arange(side)) % 2

        def sweep(spins, key):
            for colour, subkey in enumerate(jax.random.split(key)):
                neighbours = sum(
                    jnp.roll(spins, shift, axis) for shift in (1, -1) for axis in (0, 1)
                )
                chance = acceptance[spins * neighbours // 2 + 2]
                flip = (jax.random.uniform(subkey, spins.shape) < chance) & (parity == colour)
                spins = jnp.where(flip, -spins, spins)
            return spins, (spins.sum(), jnp.minimum(chance, 1).mean())

        return lax.scan(sweep, spins, jax.random.split(jax.random.key(seed), sweeps))

    spins = np.random.default_rng(3).choice(np.array([-1, 1], np.int8), (side, side))
    # A table of the five Boltzmann factors keeps the chain free of rounding.
    acceptance = np.exp(-0.4 * np.arange(-8, 9, 4)).astype(np.float32)
    return sample, (np.array(3, np.int32), spins, acceptance)
