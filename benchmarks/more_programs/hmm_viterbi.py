"""Viterbi paths and likelihoods of a hidden Markov model: max-plus and log-sum-exp scans."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

KIND = "loop"


def decode(transition, emission, symbols):
    evidence = emission[symbols]

    def extend(best, observed):
        scores = best[:, None] + transition
        return scores.max(axis=0) + observed, scores.argmax(axis=0)

    def trace_back(state, pointers):
        return pointers[state], pointers[state]

    def forward(belief, observed):
        return jax.nn.logsumexp(belief[:, None] + transition, axis=0) + observed, None

    best, pointers = lax.scan(extend, evidence[0], evidence[1:])
    last = best.argmax()
    _, path = lax.scan(trace_back, last, pointers, reverse=True)
    belief, _ = lax.scan(forward, evidence[0], evidence[1:])
    return jnp.append(path, last), best.max(), jax.nn.logsumexp(belief)


def build(small: bool):
    sequences, length, states, alphabet = (2, 5, 3, 4) if small else (16, 300, 45, 100)
    rng = np.random.default_rng(4)

    def log_probabilities(size):
        # Sums of multiples of 1/1024 are exact, so the best path does not depend on rounding.
        exact = np.log(rng.dirichlet(np.ones(size), states))
        return (np.round(exact * 1024) / 1024).astype(np.float32)

    symbols = rng.integers(0, alphabet, (sequences, length), np.int32)
    arguments = log_probabilities(states), log_probabilities(alphabet).T.copy(), symbols
    return jax.vmap(decode, in_axes=(None, None, 0)), arguments
