"""Warping distances from a query to a library of series: a scan within a scan, under vmap."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

KIND = "loop"


def warping_distance(query, series):
    def fill_cell(left, inputs):
        cost, above, diagonal = inputs
        total = cost + jnp.minimum(left, jnp.minimum(above, diagonal))
        return total, total

    def fill_row(previous, sample):
        costs = jnp.abs(series - sample)
        _, row = lax.scan(fill_cell, jnp.inf, (costs, previous[1:], previous[:-1]))
        return jnp.pad(row, (1, 0), constant_values=jnp.inf), None

    first = jnp.full(len(series) + 1, jnp.inf).at[0].set(0)
    last, _ = lax.scan(fill_row, first, query)
    return last[-1]


def nearest(query, library):
    distances = jax.vmap(warping_distance, (None, 0))(query, library)
    return distances, jnp.argsort(distances)[:3]


def build(small: bool):
    count, length = (4, 5) if small else (200, 150)
    walks = (
        np.random.default_rng(11).standard_normal((count + 1, length), np.float32).cumsum(axis=1)
    )
    return nearest, (walks[0], walks[1:])
