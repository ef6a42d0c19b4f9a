"""Making and deriving keys.

A *typed* key is one element of the dtype `key<fry>`. A *legacy* key, from `PRNGKey`, is its two
uint32 words. Every function takes both, and those that derive keys return the kind they were given.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from minijax.core import dtypes
from minijax.core.abstract import Shape
from minijax.core.array import Array, ArrayLike, as_array, scalar
from minijax.core.dtypes import KEY, UINT32, UINT64, DType, DTypeLike
from minijax.numpy.promotion import operand
from minijax.primitives.elementwise import convert
from minijax.primitives.movement import iota, reshape, slice_axis
from minijax.random.arguments import as_shape
from minijax.random.threefry import halves, joined, threefry, unwrap_p, wrap_p

IMPLEMENTATION = "threefry2x32"


def typed_keys(name: str, keys: Any) -> Array:
    """Keys of either kind as typed keys."""
    if isinstance(keys, Array) and keys.aval.kind == "k":
        return keys
    if not isinstance(keys, Array | np.ndarray):
        raise TypeError(f"{name} takes a key, not {type(keys).__name__}. Make one with random.key.")
    words = as_array(keys)
    if words.dtype != UINT32 or words.shape[-1:] != (2,):
        raise TypeError(
            f"{name} takes a key or its uint32[2] data, not {words.aval}. Make one with random.key."
        )
    return wrap_p.bind(words)


def single_key(name: str, key: Any) -> Array:
    """One key of either kind as a typed key."""
    key = typed_keys(name, key)
    if key.aval.shape:
        raise ValueError(
            f"{name} accepts a single key, but got keys of shape {key.shape}. Map it with vmap."
        )
    return key


def hashed(key: Array, shape: Shape, dtype: DType) -> Array:
    """Keys or unsigned integers: the hash of each element's position, under one typed key."""
    size = math.prod(shape)
    counters = iota(UINT32 if size <= 1 << 32 else UINT64, (size,))
    return threefry.bind(key, reshape(counters, shape), dtype=dtype)


def subkeys(name: str, key: Any, count: int = 2) -> list[Array]:
    """`split` as a list of typed keys."""
    keys = hashed(single_key(name, key), (count,), KEY)
    return [reshape(slice_axis(keys, 0, k, k + 1), ()) for k in range(count)]


def _like(original: Any, keys: Array) -> Array:
    return keys if original.dtype is KEY else unwrap_p.bind(keys)


def key_dtype(impl_spec: Any = None) -> DType:
    """The dtype of the keys of a generator. The one generator is "threefry2x32"."""
    if not (impl_spec is None or impl_spec is KEY or impl_spec == IMPLEMENTATION):
        raise ValueError(f"Unknown random generator {impl_spec!r}: minijax has {IMPLEMENTATION!r}.")
    return KEY


def _check_generator(name: str, impl: Any, dtype: DTypeLike) -> None:
    if impl is not None and dtype is not None:
        raise ValueError(f"{name} takes `impl` or `dtype`, not both.")
    key_dtype(dtype if impl is None else impl)


def key(seed: ArrayLike, *, impl: Any = None, dtype: DTypeLike = None) -> Array:
    """A typed key from an integer. Without 64-bit types, the low 32 bits of `seed` count."""
    _check_generator("key", impl, dtype)
    seed = operand("key", np.int64(seed) if isinstance(seed, int) else seed)
    if seed.shape or seed.aval.kind not in dtypes.INTEGER:
        raise TypeError(f"A random seed must be one integer, not {seed.aval}.")
    low, high = halves(seed)
    return joined(high, low, KEY)


def PRNGKey(seed: ArrayLike, *, impl: Any = None) -> Array:
    """A legacy key, of type uint32[2], from an integer."""
    return unwrap_p.bind(key(seed, impl=impl))


def split(key: ArrayLike, num: int | Sequence[int] = 2) -> Array:
    """An array of new, independent keys; `num` is its length or its shape."""
    return _like(key, hashed(single_key("split", key), as_shape("split", num), KEY))


def fold_in(key: ArrayLike, data: ArrayLike) -> Array:
    """A new key that depends on `key` and on a 32-bit integer."""
    counter = scalar(data, UINT32) if type(data) is int else operand("fold_in", data)
    if counter.shape:
        raise TypeError(f"fold_in accepts a scalar, but got {counter.aval}. Map it with vmap.")
    typed = single_key("fold_in", key)
    return _like(key, threefry.bind(typed, convert(counter, UINT32), dtype=KEY))


def key_data(keys: ArrayLike) -> Array:
    """The two uint32 words of each key, along a new last axis."""
    return unwrap_p.bind(typed_keys("key_data", keys))


def wrap_key_data(key_bits_array: ArrayLike, *, impl: Any = None, dtype: DTypeLike = None) -> Array:
    """Typed keys from what `key_data` returned."""
    _check_generator("wrap_key_data", impl, dtype)
    if getattr(key_bits_array, "dtype", None) is KEY:
        raise TypeError("wrap_key_data takes uint32 data, but these keys are typed already.")
    return typed_keys("wrap_key_data", key_bits_array)


def key_impl(keys: ArrayLike) -> str:
    """The name of the generator that these keys belong to."""
    typed_keys("key_impl", keys)
    return IMPLEMENTATION


def clone(key: ArrayLike) -> Array:
    """The same key, to say that using it twice is intended."""
    return _like(key, typed_keys("clone", key))
