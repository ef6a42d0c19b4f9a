"""A variational circuit on a state vector: complex tensor contractions over many axes of two."""

import jax.numpy as jnp
import numpy as np
from jax import lax

KIND = "dense"

CNOT = np.eye(4, dtype=np.complex64)[[0, 1, 3, 2]].reshape(2, 2, 2, 2)


def rotation(tilt, turn):
    cos, sin, phase = jnp.cos(tilt / 2), jnp.sin(tilt / 2), jnp.exp(0.5j * turn)
    return jnp.array([[cos / phase, -sin / phase], [sin * phase, cos * phase]])


def apply(gate, state, wires):
    count = len(wires)
    state = jnp.tensordot(gate, state, (tuple(range(count, 2 * count)), wires))
    return jnp.moveaxis(state, tuple(range(count)), wires)


def simulate(angles):
    qubits = angles.shape[1]

    def layer(state, angles):
        for wire in range(qubits):
            state = apply(rotation(*angles[wire]), state, (wire,))
        for wire in range(qubits - 1):
            state = apply(CNOT, state, (wire, wire + 1))
        return state, None

    ground = jnp.zeros((2,) * qubits, jnp.complex64).at[(0,) * qubits].set(1)
    state, _ = lax.scan(layer, ground, angles)
    probabilities = jnp.abs(state) ** 2
    excited = [probabilities.reshape(2**wire, 2, -1)[:, 1].sum() for wire in range(qubits)]
    return state.ravel(), jnp.stack(excited)


def build(small: bool):
    layers, qubits = (2, 3) if small else (4, 15)
    return simulate, (np.pi * np.random.default_rng(10).random((layers, qubits, 2), np.float32),)
