"""The geometry of sliding windows, which convolution and pooling share."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from minijax import lax
from minijax.core.array import Array

AutoPad = Literal["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]
Edges = list[tuple[int, int]]


class Window(NamedTuple):
    """One entry of each list for each spatial axis."""

    sizes: list[int]
    strides: list[int]
    dilations: list[int]
    edges: Edges

    @property
    def spans(self) -> list[int]:
        return [(size - 1) * step + 1 for size, step in zip(self.sizes, self.dilations)]


def window(
    space: Sequence[int],
    sizes: Sequence[int],
    strides: list[int] | None,
    dilations: list[int] | None,
    pads: list[int] | None,
    auto_pad: AutoPad = "NOTSET",
) -> Window:
    """The window that these attributes describe, over the spatial sizes `space`."""
    rank = len(space)
    strides, dilations = strides or [1] * rank, dilations or [1] * rank
    pads = pads if pads and auto_pad == "NOTSET" else [0] * 2 * rank
    if {len(sizes), len(strides), len(dilations), len(pads) / 2} != {rank}:
        raise ValueError(f"its window's attributes do not all describe {rank} spatial axes")
    if min(*sizes, *strides, *dilations) < 1:
        raise ValueError("its window's sizes, strides and dilations must be positive")
    result = Window(list(sizes), strides, dilations, list(zip(pads[:rank], pads[rank:])))
    if auto_pad.startswith("SAME"):
        name = auto_pad.removesuffix("_UPPER")
        return result._replace(edges=lax.padtype_to_pads(space, result.spans, strides, name))
    return result


def per_channel(values: Array, x: Array) -> Array:
    """One value for each channel, shaped to broadcast against `x[batch, channel, ...]`."""
    return values.reshape(x.shape[1], *[1] * (x.ndim - 2))
