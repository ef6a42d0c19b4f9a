"""Heat diffusion on a plate that is cut into strips, one for each process.

    minijax run examples/halo_stencil.py
    mpiexec -n 4 minijax run examples/halo_stencil.py

In each step a strip gets one row, its halo, from each neighbour. The whole loop is one native call,
exchanges included, and `grad` sends the halos back the other way.
"""

import argparse

import jax
import jax.numpy as jnp
import numpy as np
from jax import P, lax

RATE = 0.2  # at most 0.25 is stable


def diffuse(strip):
    """One step. The first and last strips get zeros from `ppermute`, so the edges are cold."""
    down = [(each, each + 1) for each in range(lax.axis_size("rows") - 1)]
    above = lax.ppermute(strip[-1:], "rows", down)
    below = lax.ppermute(strip[:1], "rows", [pair[::-1] for pair in down])
    u = jnp.pad(jnp.concatenate([above, strip, below]), [(0, 0), (1, 1)])
    return strip + RATE * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * strip)


def simulation(steps):
    """A function from the plate's temperatures to those after `steps`."""
    mesh = jax.sharding.Mesh(np.array(jax.devices()), ("rows",))

    @jax.jit
    @jax.shard_map(mesh=mesh, in_specs=P("rows"), out_specs=P("rows"))
    def run(strip):
        return lax.fori_loop(0, steps, lambda _, strip: diffuse(strip), strip)

    return run


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--size", type=int, default=240)
    options = parser.parse_args()
    jax.distributed.initialize()
    size, run = options.size, simulation(options.steps)
    plate = jnp.zeros((size, size)).at[size // 8 : size // 2, size // 4 : size // 2].set(1)
    centre, influence = jax.value_and_grad(lambda u: run(u)[size // 2, size // 2])(plate)
    left = run(plate).sum() / plate.sum()
    if jax.process_index() == 0:
        print(f"share of the heat that is left: {left:.5f}")
        print(f"temperature at the centre: {centre:.5f}")
        print(f"the same, from its gradient: {(influence * plate).sum():.5f}")


if __name__ == "__main__":
    main()
