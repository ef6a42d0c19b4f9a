"""`minijax demo`: a short tour, written as a user would write it."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

import numpy as np

from minijax import Array, block_until_ready, grad, jit, make_jaxpr, random, tree, vmap
from minijax import numpy as jnp

Layers = list[tuple[Array, Array]]


def _heading(text: str) -> None:
    print(f"\n{text}\n{'-' * len(text)}", flush=True)


def _race(contestants: dict[str, Callable[[], Any]]) -> None:
    """Print each function's best time, after checking that they all give one result."""
    results = [function() for function in contestants.values()]  # this call also compiles
    for result in results[1:]:
        np.testing.assert_allclose(result, results[0], atol=1e-5)
    times = {}
    for name, function in contestants.items():
        samples = []
        for _ in range(5):
            start = time.perf_counter()
            block_until_ready(function())
            samples.append(time.perf_counter() - start)
        times[name] = min(samples)
    first = next(iter(times.values()))
    for name, seconds in times.items():
        print(f"{name:<14}{1e3 * seconds:10.3f} ms{first / seconds:10.1f}x")


def wave(a: Array, b: Array, c: Array) -> Array:
    return jnp.sin(jnp.cos(a * b) + c)


def show_fusion() -> None:
    a, b, c = random.normal(random.key(0), (3, 1_000_000))

    _heading("1. Tracing turns sin(cos(a * b) + c) into a jaxpr")
    print(make_jaxpr(wave)(a, b, c))

    _heading("2. The compiler fuses its four operations into one kernel")
    print(jit(wave).lower(a, b, c).compile().as_text().rstrip())

    _heading("3. That is one pass over a million elements, where NumPy makes four")
    x, y, z = np.asarray(a), np.asarray(b), np.asarray(c)
    _race({"NumPy": lambda: np.sin(np.cos(x * y) + z), "jit": lambda: jit(wave)(a, b, c)})


def convolve(signal: Array, weights: Array) -> Array:
    """A 1-D convolution of one short signal, a window at a time."""
    starts = range(len(signal) - len(weights) + 1)
    return jnp.stack([jnp.dot(signal[i : i + len(weights)], weights) for i in starts])


def show_batching() -> None:
    _heading("4. vmap runs a 1-D convolution, written for one signal, on 500 at once")
    signals = random.normal(random.key(1), (500, 8))
    weights = jnp.array([0.25, 0.5, 0.25])
    batched = vmap(convolve, in_axes=(0, None))
    _race(
        {
            "Python loop": lambda: jnp.stack([convolve(signal, weights) for signal in signals]),
            "vmap": lambda: batched(signals, weights),
            "jit(vmap)": lambda: jit(batched)(signals, weights),
        }
    )


def predict(layers: Layers, x: Array) -> Array:
    *hidden, (last_weights, last_bias) = layers
    for weights, bias in hidden:
        x = jnp.tanh(x @ weights + bias)
    return x @ last_weights + last_bias


def loss(layers: Layers, x: Array, y: Array) -> Array:
    return jnp.mean((predict(layers, x) - y) ** 2)


@jit
def descend(layers: Layers, x: Array, y: Array) -> Layers:
    return tree.map(lambda value, slope: value - 0.03 * slope, layers, grad(loss)(layers, x, y))


def show_training() -> None:
    _heading("5. grad trains a 1-32-32-1 network to follow sin(x)")
    x = jnp.linspace(-3, 3, 128)[:, None]
    y = jnp.sin(x)
    shapes = [(1, 32), (32, 32), (32, 1)]
    layers = [
        (random.normal(key, (inputs, outputs)) / inputs**0.5, jnp.zeros(outputs))
        for key, (inputs, outputs) in zip(random.split(random.key(2), 3), shapes)
    ]
    for step in range(2001):
        if step % 500 == 0:
            print(f"step {step:4}    loss {loss(layers, x, y):.5f}")
        layers = descend(layers, x, y)


def run() -> None:
    """Take the tour."""
    print(f"A tour of minijax. Its source is {__file__}")
    show_fusion()
    show_batching()
    show_training()
