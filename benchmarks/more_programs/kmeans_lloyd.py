"""Lloyd's k-means: broadcast distances, argmin, and segment sums in a loop."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

KIND = "indexing"


def kmeans(points, centres):
    def assign(centres):
        distances = jnp.sum((points[:, None, :] - centres[None, :, :]) ** 2, axis=-1)
        return distances.argmin(axis=1), distances.min(axis=1)

    def update(_, centres):
        labels, _ = assign(centres)
        totals = jax.ops.segment_sum(points, labels, len(centres))
        counts = jnp.bincount(labels, length=len(centres))
        return totals / jnp.maximum(counts, 1)[:, None]

    centres = lax.fori_loop(0, 5, update, centres)
    labels, distances = assign(centres)
    return centres, labels, distances.mean()


def build(small: bool):
    count, clusters, features = (30, 3, 8) if small else (20_000, 32, 16)
    rng = np.random.default_rng(1)
    # The clusters are far apart, so no point is near a tie.
    means = 5 * rng.standard_normal((clusters, features), np.float32)
    points = means[rng.integers(0, clusters, count)]
    points += rng.standard_normal(points.shape, np.float32)
    return kmeans, (points, means + 0.5 * rng.standard_normal(means.shape, np.float32))
