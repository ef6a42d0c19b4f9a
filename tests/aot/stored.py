"""The function in `version_1.mjx`. That file is never written again: every release must open it."""

import collections

import numpy as np

import minijax
import minijax.numpy as jnp
from minijax import lax

Result = collections.namedtuple("Result", "loss gradient")
WEIGHTS = np.linspace(-1, 1, 16 * 40, dtype=np.float32).reshape(16, 40)


def function(state, key, *, steps):
    def loss(x):
        def step(carry, row):
            carry = lax.cond(row[0] > 0, jnp.tanh, jnp.sin, carry + row[:16])
            return carry, carry.max()

        return lax.scan(step, x[0], jnp.exp(x @ WEIGHTS / 9))[1].cumsum().sum()

    x, counts = state["x"], state["counts"]
    square = jnp.pad(x, ((0, 24), (0, 24))) + 9 * jnp.eye(40)
    return {
        "result": Result(*minijax.value_and_grad(loss)(x)),
        "others": [
            counts.at[counts % 3].add(1)[::-1] << 1,
            lax.fori_loop(0, steps, lambda i, total: total + i, 0),
            minijax.random.uniform(key, (3,), jnp.bfloat16),
            jnp.fft.rfft(jnp.sort(x.reshape(-1))),
            jnp.linalg.solve(square @ square.T, jnp.linalg.cholesky(square @ square.T)[:, 0]),
            None,
        ],
    }


def arguments():
    x = np.cos(np.arange(256, dtype=np.float32)).reshape(16, 16)
    return ({"x": x, "counts": np.arange(5, dtype=np.int32)}, minijax.random.key(1)), {"steps": 4}
