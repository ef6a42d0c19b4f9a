"""Operations across a named axis of `vmap` or `shard_map`.

    vmap(lambda x: x / psum(x, "i"), axis_name="i")([1, 3])   =>   [0.25, 0.75]

A collective is a primitive that the `vmap` of its axis turns into an ordinary operation on the
batch axis. Every other `vmap` hands it on. Across an axis of size 1 no primitive is needed.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NoReturn

from minijax.core import dtypes
from minijax.core.abstract import ShapedArray, canonical_axis
from minijax.core.array import Array, as_array, scalar
from minijax.core.config import state
from minijax.core.sharding import PartitionSpec, Sharding, as_axis_names
from minijax.core.source import located
from minijax.core.trace import Axis, Primitive, Rule
from minijax.core.tree import broadcast_prefix, tree_map
from minijax.primitives.broadcasting import check_kind, reduce_sum, with_batch, without
from minijax.primitives.elementwise import add, convert, div, mul
from minijax.primitives.movement import iota, move_axis, reshape
from minijax.primitives.reductions import reduce_max, reduce_min
from minijax.transforms.flattening import flatten_arrays

__all__ = [
    "all_gather",
    "axis_index",
    "axis_size",
    "pcast",
    "pmax",
    "pmean",
    "pmin",
    "psum",
    "psum_scatter",
    "with_sharding_constraint",
]


def _unbound(*_: Any, name: Hashable, **__: Any) -> NoReturn:
    raise NameError(
        located(f"Unbound axis name {name!r}. Bind it with vmap(axis_name=...) or shard_map.")
    )


def _collective(
    label: str, *, shape: Rule, across: Rule, beside: Rule, transpose: Rule
) -> Primitive:
    """A linear collective, whose parameters are the `name` and the `size` of its axis.

    `across(x)` is the result for the whole batch `x` of that axis, and whether it is batched.
    `beside(bind, x)` is the result where the first axis of `x` belongs to another `vmap`.
    """

    def batch(axis: Axis, operands: Sequence[Array], batched: Sequence[bool], **params: Any) -> Any:
        if axis.name == params["name"]:
            return across(with_batch(axis.size, operands[0], batched[0]))
        bind = functools.partial(primitive.bind, **params)
        return (beside(bind, *operands), True) if batched[0] else (bind(*operands), False)

    def jvp(primals: Sequence[Array], tangents: Sequence[Array], **params: Any) -> Any:
        return primitive.bind(*primals, **params), primitive.bind(*tangents, **params)

    primitive = Primitive(
        label,
        shape=lambda x, *, name, size: x.update(shape(x.shape, size)),
        numpy=_unbound,
        decompose=_unbound,
        jvp=jvp,
        transpose=lambda cotangent, x, **params: [transpose().bind(cotangent, **params)],
        batch=batch,
    )
    primitive.reports_batched = True
    return primitive


psum_p: Primitive = _collective(
    "psum",
    shape=lambda shape, size: shape,
    across=lambda x: (reduce_sum(x, [0]), False),
    beside=lambda bind, x: bind(x),
    transpose=lambda: psum_p,
)
all_gather_p: Primitive = _collective(
    "all_gather",
    shape=lambda shape, size: (size, *shape),
    across=lambda x: (x, False),
    beside=lambda bind, x: move_axis(bind(x), 1, 0),
    transpose=lambda: psum_scatter_p,
)
psum_scatter_p: Primitive = _collective(
    "psum_scatter",
    shape=lambda shape, size: shape[1:],
    across=lambda x: (reduce_sum(x, [0]), True),
    beside=lambda bind, x: bind(move_axis(x, 0, 1)),
    transpose=lambda: all_gather_p,
)


def _index_batch(axis: Axis, *_: Any, name: Hashable) -> tuple[Array, bool]:
    if axis.name == name:
        return iota(dtypes.INT32, (axis.size,)), True
    return axis_index_p.bind(name=name), False


axis_index_p = Primitive(
    "axis_index",
    shape=lambda *, name: ShapedArray((), dtypes.INT32),
    numpy=_unbound,
    decompose=_unbound,
    batch=_index_batch,
)
axis_index_p.reports_batched = True


def _axes(axis_name: Any, groups: Any = None) -> list[Axis]:
    """The named axes that are not of size 1."""
    names, sizes = as_axis_names(axis_name), dict(state.settings.axes)
    for name in names:
        if name not in sizes:
            _unbound(name=name)
    if len(set(names)) != len(names):
        raise ValueError(located(f"A collective names an axis twice: {axis_name!r}."))
    if groups is not None:
        raise NotImplementedError(located("axis_index_groups needs more than one device."))
    return [Axis(sizes[name], name) for name in names if sizes[name] != 1]


def axis_size(axis_name: Any) -> int:
    """The size of a named axis, or the product for several."""
    return math.prod(axis.size for axis in _axes(axis_name))


def axis_index(axis_name: Any) -> Array:
    """The position along a named axis. Several axes count in row-major order."""
    index: Array = scalar(0, dtypes.INT32)
    for position, axis in enumerate(_axes(axis_name)):
        own = axis_index_p.bind(name=axis.name)
        index = add(mul(index, axis.size), own) if position else own
    return index


def psum(x: Any, axis_name: Any, *, axis_index_groups: Any = None) -> Any:
    """The sum of each leaf of `x` across named axes. A Python number gives a Python number."""
    axes = _axes(axis_name, axis_index_groups)

    def total(leaf: Any) -> Any:
        if type(leaf) in dtypes.PYTHON_KINDS:
            return leaf * axis_size(axis_name)
        array = as_array(leaf)
        array = convert(array, dtypes.INT32) if array.aval.kind == "b" else array
        check_kind("psum", array.aval, dtypes.NUMBER)
        for axis in axes:
            array = psum_p.bind(array, name=axis.name, size=axis.size)
        return array

    return tree_map(total, x)


def pmean(x: Any, axis_name: Any, *, axis_index_groups: Any = None) -> Any:
    """The mean of each leaf of `x` across named axes."""

    def mean(total: Any) -> Any:
        if not isinstance(total, Array):
            return total / axis_size(axis_name)
        inexact = convert(total, dtypes.to_inexact(total.dtype), total.weak_type)
        return div(inexact, axis_size(axis_name))

    return tree_map(mean, psum(x, axis_name, axis_index_groups=axis_index_groups))


def _gathered(leaf: Any, axes: Sequence[Axis]) -> Array:
    """The values at all positions of `axes`, along one new first axis."""
    x = stacked = as_array(leaf)
    for axis in reversed(axes):
        stacked = all_gather_p.bind(stacked, name=axis.name, size=axis.size)
    return reshape(stacked, (math.prod(axis.size for axis in axes), *x.shape))


def _extreme(reduce: Callable[..., Array], x: Any, axes: Sequence[Axis]) -> Any:
    return tree_map(lambda leaf: reduce(_gathered(leaf, axes), [0]), x)


def pmax(x: Any, axis_name: Any, *, axis_index_groups: Any = None) -> Any:
    """The maximum of each leaf of `x` across named axes."""
    return _extreme(reduce_max, x, _axes(axis_name, axis_index_groups))


def pmin(x: Any, axis_name: Any, *, axis_index_groups: Any = None) -> Any:
    """The minimum of each leaf of `x` across named axes."""
    return _extreme(reduce_min, x, _axes(axis_name, axis_index_groups))


def all_gather(
    x: Any, axis_name: Any, *, axis_index_groups: Any = None, axis: int = 0, tiled: bool = False
) -> Any:
    """Each leaf's values across named axes, stacked along `axis`, or concatenated if `tiled`."""
    axes = _axes(axis_name, axis_index_groups)

    def gather(leaf: Any) -> Array:
        stacked = _gathered(leaf, axes)
        place = canonical_axis(axis, stacked.ndim - bool(tiled))
        moved = move_axis(stacked, 0, place)
        if not tiled:
            return moved
        shape = list(stacked.shape[1:])
        shape[place] *= stacked.shape[0]
        return reshape(moved, shape)

    return tree_map(gather, x)


def psum_scatter(
    x: Any,
    axis_name: Any,
    *,
    scatter_dimension: int = 0,
    axis_index_groups: Any = None,
    tiled: bool = False,
) -> Any:
    """The sum across named axes, of which each position keeps its own part.

    A part is one index of `scatter_dimension`, or an equal run of indices if `tiled`.
    """
    axes, count = _axes(axis_name, axis_index_groups), axis_size(axis_name)

    def scatter(leaf: Any) -> Array:
        array = as_array(leaf)
        place = canonical_axis(scatter_dimension, array.ndim)
        run, extra = divmod(array.shape[place], count)
        if extra or not (tiled or run == 1):
            wanted = f"{'a multiple of ' if tiled else ''}the size of {axis_name!r}, {count}"
            raise ValueError(
                located(f"psum_scatter: axis {place} of {array.aval} must be {wanted}.")
            )
        rest = without(array.shape, [place])
        parts = reshape(move_axis(array, place, 0), (*(axis.size for axis in axes), run, *rest))
        for axis in axes:
            parts = psum_scatter_p.bind(parts, name=axis.name, size=axis.size)
        return move_axis(parts, 0, place) if tiled else reshape(parts, rest)

    return tree_map(scatter, x)


def pcast(x: Any, axis_name: Any, *, to: str) -> Any:
    """`x`, declared to differ between devices. Types do not record that, so it is `x` itself."""
    if to != "varying":
        raise NotImplementedError(located(f"pcast supports only to='varying', not {to!r}."))
    _axes(axis_name)
    return x


def with_sharding_constraint(x: Any, shardings: Any) -> Any:
    """`x`, laid out as `shardings` says. On one device every layout is the same."""
    arrays, structure = flatten_arrays(x, "with_sharding_constraint: x")
    for array, sharding in zip(arrays, broadcast_prefix(shardings, x, lambda each: each is None)):
        if isinstance(sharding, Sharding):
            sharding.shard_shape(array.shape)
        elif not (sharding is None or isinstance(sharding, PartitionSpec)):
            raise TypeError(located(f"Expected a Sharding or a PartitionSpec, got {sharding!r}."))
    return structure.unflatten(arrays)
