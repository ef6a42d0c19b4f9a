"""Data-parallel training: each process takes a part of every batch, and gradients are averaged.

    minijax run examples/data_parallel.py
    mpiexec -n 4 minijax run examples/data_parallel.py

A network learns to classify points as a random teacher does. Any number of processes that divides
the batch gives the same losses, up to rounding.
"""

import argparse
import functools
import itertools
import time

import jax
import jax.numpy as jnp
import numpy as np

FEATURES, CLASSES, BATCHES = 64, 10, 8
LEARNING_RATE, MOMENTUM = 0.05, 0.9


def make_batches(size):
    """This process's part of each batch, with a leading axis for its devices."""
    rng = np.random.default_rng(0)
    teacher = rng.standard_normal((FEATURES, CLASSES), np.float32)
    shape = jax.process_count(), jax.local_device_count(), -1, FEATURES
    for _ in range(BATCHES):
        x = rng.standard_normal((size, FEATURES), np.float32).reshape(shape)[jax.process_index()]
        yield jnp.asarray(x), jnp.asarray((np.tanh(x) @ teacher).argmax(-1))


def initial_state(width):
    """Parameters and their velocities. One seed gives all processes the same."""
    rng, sizes = np.random.default_rng(1), [FEATURES, width, width, CLASSES]
    layers = [
        (rng.standard_normal((m, n), np.float32) * (2 / m) ** 0.5, np.zeros(n, np.float32))
        for m, n in itertools.pairwise(sizes)
    ]
    state = layers, jax.tree.map(np.zeros_like, layers)
    return jax.tree.map(lambda x: jnp.stack([x] * jax.local_device_count()), state)


def loss(layers, x, labels):
    for weights, bias in layers[:-1]:
        x = jax.nn.relu(x @ weights + bias)
    logits = x @ layers[-1][0] + layers[-1][1]
    return -(jax.nn.log_softmax(logits) * jax.nn.one_hot(labels, CLASSES)).sum(-1).mean()


@functools.partial(jax.pmap, axis_name="batch", donate_argnums=0)
def step(state, x, labels):
    layers, velocity = state
    value, gradients = jax.lax.pmean(jax.value_and_grad(loss)(layers, x, labels), "batch")
    velocity = jax.tree.map(lambda v, g: MOMENTUM * v + g, velocity, gradients)
    layers = jax.tree.map(lambda p, v: p - LEARNING_RATE * v, layers, velocity)
    return (layers, velocity), value


def train(steps, batch, width):
    """The loss of each step, and the median seconds of a step."""
    state, losses, seconds = initial_state(width), [], []
    for x, labels in itertools.islice(itertools.cycle(make_batches(batch)), steps):
        start = time.perf_counter()
        state, value = step(state, x, labels)
        losses.append(np.asarray(value).item(0))
        seconds.append(time.perf_counter() - start)
    return losses, float(np.median(seconds))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--batch", type=int, default=3072, help="across all processes")
    parser.add_argument("--width", type=int, default=256)
    options = parser.parse_args()
    jax.distributed.initialize()
    if options.batch % jax.device_count():
        parser.error(f"--batch must be a multiple of the {jax.device_count()} devices")
    losses, seconds = train(options.steps, options.batch, options.width)
    if jax.process_index() == 0:
        for number in range(0, options.steps, max(1, options.steps // 10)):
            print(f"step {number}: loss {losses[number]:.6f}")
        print(f"{jax.process_count()} processes: {1e3 * seconds:.3f} ms a step")


if __name__ == "__main__":
    main()
