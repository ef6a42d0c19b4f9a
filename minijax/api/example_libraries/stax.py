"""Neural network layers, each as a pair of functions.

    init, apply = serial(Dense(32), Relu, Dense(10))
    output_shape, params = init(key, (-1, 784))
    logits = apply(params, images)

A size of -1 stands for any batch size.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from minijax import lax, random
from minijax import numpy as jnp
from minijax.core.abstract import ShapeDtypeStruct
from minijax.core.array import Array
from minijax.core.source import located
from minijax.nn import (
    elu,
    gelu,
    leaky_relu,
    log_softmax,
    relu,
    selu,
    sigmoid,
    softmax,
    softplus,
    standardize,
)
from minijax.nn.initializers import Initializer, glorot_normal, normal, ones, zeros
from minijax.transforms.inspection import eval_shape

__all__ = [
    *("AvgPool", "BatchNorm", "Conv", "Conv1DTranspose", "ConvTranspose", "Dense", "Dropout"),
    *("Elu", "Exp", "FanInConcat", "FanInSum", "FanOut", "Flatten", "Gelu", "GeneralConv"),
    *("GeneralConvTranspose", "Identity", "LeakyRelu", "LogSoftmax", "MaxPool", "Relu", "Selu"),
    *("Sigmoid", "Softmax", "Softplus", "SumPool", "Tanh", "elementwise", "elu", "gelu", "glorot"),
    *("glorot_normal", "leaky_relu", "log_softmax", "logsoftmax", "normal", "ones", "parallel"),
    *("randn", "relu", "selu", "serial", "shape_dependent", "sigmoid", "softmax", "softplus"),
    *("standardize", "zeros"),
]

Layer = tuple[Callable[..., tuple[Any, Any]], Callable[..., Any]]
Shape = Sequence[int]

glorot, randn, logsoftmax = glorot_normal, normal, log_softmax
_GLOROT, _SMALL, _TINY = glorot_normal(), normal(), normal(1e-6)


def _fixed(function: Callable[[Any], Any], output_shape: Callable[[Any], Any]) -> Layer:
    """A layer without parameters."""
    return (
        lambda rng, input_shape: (output_shape(input_shape), ()),
        lambda params, inputs, **_: function(inputs),
    )


def _result_shape(function: Callable[[Array], Array], shape: Shape, batch_axis: int) -> Shape:
    """What `function` makes of an input whose batch size may be -1. The batch axis stays put."""
    sizes = [1 if axis == batch_axis else size for axis, size in enumerate(shape)]
    found = eval_shape(function, ShapeDtypeStruct(sizes, jnp.result_type(float))).shape
    return (*found[:batch_axis], shape[batch_axis], *found[batch_axis + 1 :])


def Dense(out_dim: int, W_init: Initializer = _GLOROT, b_init: Initializer = _SMALL) -> Layer:
    """An affine map of the last axis."""

    def init(rng: Array, input_shape: Shape) -> tuple[Shape, Any]:
        *batch, width = input_shape
        keys = random.split(rng)
        return (*batch, out_dim), (W_init(keys[0], (width, out_dim)), b_init(keys[1], (out_dim,)))

    return init, lambda params, inputs, **_: jnp.dot(inputs, params[0]) + params[1]


def _convolution(convolve: Callable[..., Array]) -> Callable[..., Layer]:
    def layer(
        dimension_numbers: tuple[str, str, str],
        out_chan: int,
        filter_shape: Shape,
        strides: Shape | None = None,
        padding: Any = "VALID",
        W_init: Initializer | None = None,
        b_init: Initializer = _TINY,
    ) -> Layer:
        """A convolution and a bias, with axes named as in `("NHWC", "HWIO", "NHWC")`."""
        source, window, result = dimension_numbers
        steps = strides or (1,) * len(filter_shape)

        def apply(params: Any, inputs: Array, **_: Any) -> Array:
            kernel, bias = params
            product = convolve(inputs, kernel, steps, padding, dimension_numbers=dimension_numbers)
            return product + bias

        def init(rng: Array, input_shape: Shape) -> tuple[Shape, Any]:
            sizes = dict(zip((name for name in window if name not in "IO"), filter_shape))
            sizes |= {"I": input_shape[source.index("C")], "O": out_chan}
            keys = random.split(rng)
            draw = W_init or glorot_normal(window.index("I"), window.index("O"))
            params = (
                draw(keys[0], tuple(sizes[name] for name in window)),
                b_init(keys[1], tuple(out_chan if name == "C" else 1 for name in result)),
            )

            def in_source_order(x: Array) -> Array:
                y = apply(params, x.astype(params[0].dtype))
                return jnp.transpose(y, [result.index(name) for name in source])

            shape = _result_shape(in_source_order, input_shape, source.index("N"))
            return tuple(shape[source.index(name)] for name in result), params

        return init, apply

    return layer


GeneralConv = _convolution(lax.conv_general_dilated)
GeneralConvTranspose = _convolution(lax.conv_transpose)
Conv = functools.partial(GeneralConv, ("NHWC", "HWIO", "NHWC"))
ConvTranspose = functools.partial(GeneralConvTranspose, ("NHWC", "HWIO", "NHWC"))
Conv1DTranspose = functools.partial(GeneralConvTranspose, ("NHC", "HIO", "NHC"))


def BatchNorm(
    axis: int | Shape = (0, 1, 2),
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
    beta_init: Initializer = zeros,
    gamma_init: Initializer = ones,
) -> Layer:
    """Standardise by the batch's own statistics along `axis`, then scale and shift."""
    axes = (axis,) if isinstance(axis, int) else tuple(axis)

    def init(rng: Array, input_shape: Shape) -> tuple[Shape, Any]:
        reduced = {each % len(input_shape) for each in axes}
        shape = tuple(size for each, size in enumerate(input_shape) if each not in reduced)
        keys = random.split(rng)
        shift = beta_init(keys[0], shape) if center else ()
        return input_shape, (shift, gamma_init(keys[1], shape) if scale else ())

    def apply(params: Any, x: Array, **_: Any) -> Array:
        y = standardize(x, axes, epsilon=epsilon)
        if scale:
            y = y * jnp.expand_dims(params[1], axes)
        return y + jnp.expand_dims(params[0], axes) if center else y

    return init, apply


def elementwise(fun: Callable[..., Array], **fun_kwargs: Any) -> Layer:
    """A layer that applies a function which keeps the shape."""
    return _fixed(lambda x: fun(x, **fun_kwargs), lambda shape: shape)


Identity = elementwise(lambda x: x)
Elu, Exp, Gelu, LeakyRelu = map(elementwise, (elu, jnp.exp, gelu, leaky_relu))
LogSoftmax, Relu, Selu, Sigmoid = map(elementwise, (log_softmax, relu, selu, sigmoid))
Softmax, Softplus, Tanh = map(elementwise, (softmax, softplus, jnp.tanh))


def _pooling(reduce: Callable[..., Array]) -> Callable[..., Layer]:
    def layer(
        window_shape: Shape,
        strides: Shape | None = None,
        padding: str = "VALID",
        spec: str | None = None,
    ) -> Layer:
        """Pool over the axes that `spec` does not name N or C; by default the inner ones."""
        names = spec or f"N{'.' * len(window_shape)}C"

        def on_every_axis(sizes: Shape) -> Shape:
            spatial = iter(sizes)
            return tuple(1 if name in "NC" else next(spatial) for name in names)

        window, steps = map(on_every_axis, (window_shape, strides or (1,) * len(window_shape)))

        def pool(x: Array) -> Array:
            return reduce(x, window, steps, padding)

        return _fixed(pool, lambda shape: _result_shape(pool, shape, names.index("N")))

    return layer


def _window_sums(x: Array, *windows: Any) -> Array:
    return lax.reduce_window(x, 0.0, lax.add, *windows)


MaxPool = _pooling(lambda x, *windows: lax.reduce_window(x, -math.inf, lax.max, *windows))
SumPool = _pooling(_window_sums)
AvgPool = _pooling(lambda x, *w: _window_sums(x, *w) / _window_sums(jnp.ones_like(x), *w))
Flatten = _fixed(
    lambda x: jnp.reshape(x, (x.shape[0], -1)), lambda shape: (shape[0], math.prod(shape[1:]))
)
FanInSum = _fixed(sum, lambda shapes: shapes[0])


def FanOut(num: int) -> Layer:
    """A list of `num` copies of the input, for `parallel`."""
    return _fixed(lambda x: [x] * num, lambda shape: [shape] * num)


def FanInConcat(axis: int = -1) -> Layer:
    """Join a list of inputs along `axis`."""

    def output_shape(shapes: Sequence[Shape]) -> Shape:
        sizes = list(shapes[0])
        sizes[axis] = sum(shape[axis] for shape in shapes)
        return tuple(sizes)

    return _fixed(lambda inputs: jnp.concatenate(inputs, axis), output_shape)


def Dropout(rate: float, mode: str = "train") -> Layer:
    """In the mode "train", *keep* each element with probability `rate`. It needs `rng=`."""

    def apply(params: Any, inputs: Array, rng: Array | None = None, **_: Any) -> Array:
        if rng is None:
            raise ValueError(located("Dropout needs a key: call apply(params, inputs, rng=key)."))
        if mode != "train":
            return inputs
        return jnp.where(random.bernoulli(rng, rate, inputs.shape), inputs / rate, 0)

    return Identity[0], apply


def _keys(rng: Array | None, count: int) -> Any:
    return [None] * count if rng is None else random.split(rng, count)


def serial(*layers: Layer) -> Layer:
    """Each layer takes the output of the one before."""

    def init(rng: Array, input_shape: Any) -> tuple[Any, Any]:
        params = []
        for init_layer, _ in layers:
            rng, key = random.split(rng)
            input_shape, own = init_layer(key, input_shape)
            params.append(own)
        return input_shape, params

    def apply(params: Any, inputs: Any, rng: Array | None = None, **kwargs: Any) -> Any:
        for (_, apply_layer), own, key in zip(layers, params, _keys(rng, len(layers))):
            inputs = apply_layer(own, inputs, rng=key, **kwargs)
        return inputs

    return init, apply


def parallel(*layers: Layer) -> Layer:
    """Each layer takes its own item of a list of inputs."""

    def init(rng: Array, input_shape: Any) -> tuple[Any, Any]:
        each = zip(layers, _keys(rng, len(layers)), input_shape)
        made = [init_layer(key, shape) for (init_layer, _), key, shape in each]
        return tuple(shape for shape, _ in made), tuple(params for _, params in made)

    def apply(params: Any, inputs: Any, rng: Array | None = None, **kwargs: Any) -> Any:
        each = zip(layers, params, inputs, _keys(rng, len(layers)))
        return [apply_layer(own, x, rng=key, **kwargs) for (_, apply_layer), own, x, key in each]

    return init, apply


def shape_dependent(make_layer: Callable[[Any], Layer]) -> Layer:
    """The layer that `make_layer` gives for the shape of the input."""
    return (
        lambda rng, input_shape: make_layer(input_shape)[0](rng, input_shape),
        lambda params, inputs, **kwargs: make_layer(inputs.shape)[1](params, inputs, **kwargs),
    )
