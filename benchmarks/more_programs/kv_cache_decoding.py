"""Greedy decoding by a small transformer: matrix-vector products and an updated cache."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

KIND = "dense"

HEADS = 4


def rms_norm(x):
    return x * lax.rsqrt(jnp.mean(x**2) + 1e-6)


def block(layer, cache, x, position):
    query, key, value = (rms_norm(x) @ layer["qkv"]).reshape(3, HEADS, -1)
    keys, values = cache[0].at[position].set(key), cache[1].at[position].set(value)
    scores = jnp.einsum("hd,thd->ht", query, keys) / query.shape[-1] ** 0.5
    weights = jax.nn.softmax(jnp.where(jnp.arange(len(keys)) <= position, scores, -jnp.inf))
    x += jnp.einsum("ht,thd->hd", weights, values).ravel() @ layer["out"]
    gate, up = jnp.split(rms_norm(x) @ layer["up"], 2)
    return x + (jax.nn.silu(gate) * up) @ layer["down"], (keys, values)


def build(small: bool):
    width, vocabulary, prompt, tokens = (8, 11, 2, 3) if small else (192, 1000, 96, 32)

    def generate(params, caches, token):
        def step(state, position):
            token, caches = state
            x, updated = params["embedding"][token], []
            for layer, cache in zip(params["layers"], caches, strict=True):
                x, cache = block(layer, cache, x, position)
                updated.append(cache)
            log_probs = jax.nn.log_softmax(rms_norm(x) @ params["head"])
            token = log_probs.argmax()
            return (token, updated), (token, log_probs[token])

        return lax.scan(step, (token, caches), prompt + jnp.arange(tokens))[1]

    rng = np.random.default_rng(12)

    def normal(*shape):
        return rng.standard_normal(shape, np.float32)

    def dense(inputs, outputs):
        return normal(inputs, outputs) / inputs**0.5

    sizes = {"qkv": (1, 3), "out": (1, 1), "up": (1, 6), "down": (3, 1)}
    layers = [
        {name: dense(rows * width, columns * width) for name, (rows, columns) in sizes.items()}
        for _ in range(2)
    ]
    params = {
        "embedding": normal(vocabulary, width),
        "layers": layers,
        "head": dense(width, vocabulary),
    }
    caches = [tuple(normal(2, prompt + tokens, HEADS, width // HEADS)) for _ in layers]
    return generate, (params, caches, np.array(1, np.int32))
