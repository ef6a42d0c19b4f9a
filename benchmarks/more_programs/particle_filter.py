"""A bootstrap particle filter with systematic resampling: cumsum, searchsorted and gathers."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

KIND = "indexing"
X64 = True  # In single precision, rounding in the cumulative weights picks other ancestors.
RTOL = 1e-8


def build(small: bool):
    count, steps = (16, 3) if small else (5000, 30)

    def track(seed, ranges, beacons):
        def step(particles, inputs):
            key, observed = inputs
            move_key, resample_key = jax.random.split(key)
            particles += 0.2 * jax.random.normal(move_key, particles.shape)
            predicted = jnp.linalg.norm(particles[:, None] - beacons, axis=-1)
            log_weights = jax.scipy.stats.norm.logpdf(observed, predicted, 0.5).sum(axis=1)
            weights = jax.nn.softmax(log_weights)
            positions = (jnp.arange(count) + jax.random.uniform(resample_key)) / count
            ancestors = jnp.searchsorted(jnp.cumsum(weights), positions)
            evidence = jax.nn.logsumexp(log_weights) - jnp.log(count)
            return particles[ancestors], (weights @ particles, evidence)

        start_key, key = jax.random.split(jax.random.key(seed))
        particles = jax.random.normal(start_key, (count, 2))
        _, (means, evidence) = lax.scan(step, particles, (jax.random.split(key, steps), ranges))
        return means, evidence.sum()

    rng = np.random.default_rng(8)
    beacons = rng.uniform(-5, 5, (3, 2))
    path = np.cumsum(0.2 * rng.standard_normal((steps, 2)), axis=0)
    ranges = rng.normal(np.linalg.norm(path[:, None] - beacons, axis=-1), 0.5)
    return track, (np.array(8, np.int32), ranges, beacons)
