"""RNN, GRU and LSTM, each as a `scan` over time of a cell."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Literal

import minijax.numpy as jnp
from minijax import lax, nn
from minijax.core.array import Array
from minijax.onnx.operators import activations as functions
from minijax.onnx.operators.indexing import in_range
from minijax.onnx.registry import Converter, one_of, operator, unchanged

Activation = Callable[[Array], Array]
State = tuple[Array, ...]
# The next state, from a direction's number, its activations, a step's x W^T + bias and the state.
Cell = Callable[[int, Sequence[Activation], Array, State], State]

# Each function, and the parameters that it takes from `activation_alpha` and `activation_beta`.
_ACTIVATIONS: dict[str, tuple[Callable[..., Array], tuple[str, ...]]] = {
    "Affine": (lambda x, alpha=1.0, beta=0.0: alpha * x + beta, ("alpha", "beta")),
    "Elu": (functions.elu, ("alpha",)),
    "HardSigmoid": (functions.hard_sigmoid, ("alpha", "beta")),
    "LeakyRelu": (functions.leaky_relu, ("alpha",)),
    "Relu": (nn.relu, ()),
    "ScaledTanh": (lambda x, alpha=1.0, beta=1.0: alpha * jnp.tanh(beta * x), ("alpha", "beta")),
    "Sigmoid": (nn.sigmoid, ()),
    "Softplus": (nn.softplus, ()),
    "Softsign": (nn.soft_sign, ()),
    "Tanh": (jnp.tanh, ()),
    "ThresholdedRelu": (functions.thresholded_relu, ("alpha",)),
}
_SHARED: dict[str, Converter] = {
    "activation_alpha": unchanged,
    "activation_beta": unchanged,
    "activations": one_of("activations", tuple(_ACTIVATIONS)),
    "direction": one_of("direction", ("forward", "reverse", "bidirectional")),
    "hidden_size": unchanged,
    "layout": one_of("layout", (0, 1)),
}


def _activations(names: list[str], **supplies: list[float]) -> list[Activation]:
    result: list[Activation] = []
    for name in names:
        function, takes = _ACTIVATIONS[name]
        given = {each: supplies[each].pop(0) for each in takes if supplies[each]}
        result.append(functools.partial(function, **given))
    return result


def _run(
    cell: Cell,
    defaults: list[str],
    x: Array,
    w: Array,
    bias: Array,
    lengths: Array | None,
    initial: Sequence[Array | None],
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: list[str] | None = None,
    direction: str = "forward",
    hidden_size: int,
    layout: int = 0,
) -> tuple[Array, ...]:
    backwards = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}[direction]
    names = activations or defaults * len(backwards)
    if len(w) != len(backwards) or len(names) < len(defaults) * len(backwards):
        raise ValueError(f"its weights or activations do not match direction={direction!r}")
    chosen = _activations(names, alpha=list(activation_alpha), beta=list(activation_beta))
    x = x.swapaxes(0, layout)
    zeros = jnp.zeros((len(w), x.shape[1], hidden_size), x.dtype)
    starts = [zeros if each is None else each.swapaxes(0, layout) for each in initial]
    results = []
    for number, is_backwards in enumerate(backwards):
        own = chosen[number * len(defaults) :][: len(defaults)]
        step = functools.partial(cell, number, own)
        projected = x @ w[number].T + bias[number]  # for all steps in one product
        state = tuple(each[number] for each in starts)
        results.append(_over_time(step, projected, state, lengths, is_backwards))
    outputs, *finals = (jnp.stack(each) for each in zip(*results))
    outputs = outputs.transpose((2, 1, 0, 3) if layout else (1, 0, 2, 3))
    return outputs, *(each.swapaxes(0, layout) for each in finals)


def _over_time(
    cell: Callable[[Array, State], State],
    xs: Array,
    state: State,
    lengths: Array | None,
    is_backwards: bool,
) -> tuple[Array, ...]:
    """The output of every step, then the last state. An example's steps past its length give 0."""
    active = None
    if lengths is not None:
        active = (jnp.arange(len(xs))[:, None] < in_range(lengths, len(xs) + 1))[..., None]

    def step(old: State, row: tuple[Array, Array | None]) -> tuple[State, Array]:
        x, is_active = row
        new = cell(x, old)
        if is_active is None:
            return new, new[0]
        kept = tuple(jnp.where(is_active, after, before) for after, before in zip(new, old))
        return kept, jnp.where(is_active, new[0], 0)

    last, outputs = lax.scan(step, state, (xs, active), reverse=is_backwards)
    return outputs, *last


def _clipped(x: Array, limit: float | None) -> Array:
    return x if limit is None else jnp.clip(x, -limit, limit)


def _biases(bias: Array | None, r: Array) -> Sequence[Array]:
    """The bias of the input's product, and that of the state's."""
    return [jnp.zeros(r.shape[:2], r.dtype)] * 2 if bias is None else jnp.split(bias, 2, 1)


@operator("RNN", attributes=dict(_SHARED))
def simple(
    x: Array,
    w: Array,
    r: Array,
    bias: Array | None = None,
    lengths: Array | None = None,
    hidden: Array | None = None,
    *,
    clip: float | None = None,
    **shared: Any,
) -> tuple[Array, ...]:
    def cell(number: int, activations: Sequence[Activation], x: Array, state: State) -> State:
        return (activations[0](_clipped(x + state[0] @ r[number].T, clip)),)

    shared.setdefault("hidden_size", r.shape[2])
    return _run(cell, ["Tanh"], x, w, jnp.add(*_biases(bias, r)), lengths, [hidden], **shared)


@operator("GRU", attributes=dict(_SHARED))
def gated(
    x: Array,
    w: Array,
    r: Array,
    bias: Array | None = None,
    lengths: Array | None = None,
    hidden: Array | None = None,
    *,
    clip: float | None = None,
    linear_before_reset: int = 0,
    **shared: Any,
) -> tuple[Array, ...]:
    (input_bias, state_bias), size = _biases(bias, r), r.shape[2]
    gates, candidate = slice(2 * size), slice(2 * size, None)

    def cell(number: int, activations: Sequence[Activation], x: Array, state: State) -> State:
        (f, g), (h,) = activations, state

        def recurrent(y: Array, part: slice) -> Array:
            return y @ r[number, part].T + state_bias[number, part]

        update, reset = jnp.split(f(_clipped(x[:, gates] + recurrent(h, gates), clip)), 2, 1)
        if linear_before_reset:
            recalled = reset * recurrent(h, candidate)
        else:
            recalled = recurrent(reset * h, candidate)
        return ((1 - update) * g(_clipped(x[:, candidate] + recalled, clip)) + update * h,)

    shared.setdefault("hidden_size", size)
    return _run(cell, ["Sigmoid", "Tanh"], x, w, input_bias, lengths, [hidden], **shared)


@operator("LSTM", attributes=dict(_SHARED))
def long_short_term(
    x: Array,
    w: Array,
    r: Array,
    bias: Array | None = None,
    lengths: Array | None = None,
    hidden: Array | None = None,
    memory: Array | None = None,
    peepholes: Array | None = None,
    *,
    clip: float | None = None,
    input_forget: Literal[0, 1] = 0,
    **shared: Any,
) -> tuple[Array, ...]:
    def cell(number: int, activations: Sequence[Activation], x: Array, state: State) -> State:
        (f, g, squash), (h, c) = activations, state
        sums = jnp.split(x + h @ r[number].T, 4, 1)  # input, output, forget, candidate

        def gate(which: int, seen: Array) -> Array:
            total = sums[which]
            if peepholes is not None:
                total = total + peepholes[number].reshape(3, -1)[which] * seen
            return f(_clipped(total, clip))

        admit = gate(0, c)
        c = (1 - admit if input_forget else gate(2, c)) * c + admit * g(_clipped(sums[3], clip))
        return gate(1, c) * squash(c), c

    shared.setdefault("hidden_size", r.shape[2])
    names, total_bias = ["Sigmoid", "Tanh", "Tanh"], jnp.add(*_biases(bias, r))
    return _run(cell, names, x, w, total_bias, lengths, [hidden, memory], **shared)
