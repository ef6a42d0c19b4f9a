"""Entropic optimal transport in the log domain: log-sum-exp along rows and columns in turn."""

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import logsumexp

KIND = "reduction"

EPSILON = 0.1


def transport(source, target):
    cost = jnp.sum((source[:, None] - target[None]) ** 2, axis=-1)
    rows, columns = cost.shape

    def iterate(_, potentials):
        _, g = potentials
        f = -EPSILON * logsumexp((g[None, :] - cost) / EPSILON, axis=1, b=1 / columns)
        g = -EPSILON * logsumexp((f[:, None] - cost) / EPSILON, axis=0, b=1 / rows)
        return f, g

    f, g = lax.fori_loop(0, 15, iterate, (jnp.zeros(rows), jnp.zeros(columns)))
    plan = jnp.exp((f[:, None] + g[None, :] - cost) / EPSILON) / (rows * columns)
    return jnp.sum(plan * cost), rows * plan @ target


def build(small: bool):
    rows, columns = (5, 7) if small else (500, 700)
    rng = np.random.default_rng(5)
    return transport, (rng.random((rows, 3), np.float32), rng.random((columns, 3), np.float32) ** 2)
