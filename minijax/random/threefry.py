"""Threefry-2x32 (Salmon et al., 2011), the keyed hash from which all randomness comes.

Element `i` of a random array is the hash of the counter `i`, so each can be computed on its own:

    split(key)[i]       = threefry(key, i) as a key
    bits(key, shape)[i] = the two words of threefry(key, i), xor-ed

The compiler sees additions, shifts and xors of uint32, which fuse into whatever reads them.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from minijax.core import dtypes
from minijax.core.abstract import ShapedArray
from minijax.core.array import Array, scalar
from minijax.core.dtypes import KEY, UINT32, UINT64, DType
from minijax.core.trace import Primitive
from minijax.primitives.bitwise import or_, shift_left, shift_right_logical, xor
from minijax.primitives.elementwise import Elementwise, add, bitcast, common_shape, convert
from minijax.primitives.movement import reshape, slice_axis, stack

ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
PARITY = 0x1BD11BDA
FEW_ELEMENTS = 256  # up to here, Python's integers beat NumPy's cost per call
BLOCK = 1 << 14  # elements whose intermediate values stay in the cache


class Arithmetic(NamedTuple):
    """Operations on 32-bit words, however those are held."""

    add: Callable[[Any, Any], Any]
    xor: Callable[[Any, Any], Any]
    rotate: Callable[[Any, int], Any]
    word: Callable[[int], Any]


def _encrypt(arithmetic: Arithmetic, key: Any, counter: Any) -> tuple[Any, Any]:
    """Twenty rounds on a pair of words, with the key added after every four."""
    add, xor, rotate, word = arithmetic
    schedule = (*key, xor(xor(*key), word(PARITY)))
    x, y = add(counter[0], key[0]), add(counter[1], key[1])
    for group in range(1, 6):
        for distance in ROTATIONS[(group - 1) % 2]:
            x = add(x, y)
            y = xor(rotate(y, distance), x)
        x = add(x, schedule[group % 3])
        y = add(y, add(schedule[(group + 1) % 3], word(group)))
    return x, y


# Eager execution


def _hash_few(keys: np.ndarray, counters: np.ndarray) -> np.ndarray:
    """All elements at once, each in 64 bits of one long Python integer."""
    size = max(keys.size, counters.size)
    ones = int.from_bytes(b"\1\0\0\0\0\0\0\0" * size, "little")
    mask = ones * 0xFFFFFFFF
    key, counter = (
        int.from_bytes(x.tobytes(), "little") * (1 if x.size == size else ones)
        for x in (keys, counters)
    )
    arithmetic = Arithmetic(
        lambda x, y: (x + y) & mask,
        operator.xor,
        lambda x, n: (x << n | x >> (32 - n)) & mask,
        ones.__mul__,
    )
    x, y = _encrypt(
        arithmetic, (key & mask, key >> 32 & mask), (counter >> 32 & mask, counter & mask)
    )
    return np.frombuffer((x | y << 32).to_bytes(8 * size, "little"), UINT64)


_NUMPY = Arithmetic(np.add, np.bitwise_xor, lambda x, n: x << n | x >> (32 - n), np.uint32)


def _hash_many(keys: np.ndarray, counters: np.ndarray) -> np.ndarray:
    words = np.empty((max(keys.size, counters.size), 2), UINT32)
    for start in range(0, len(words), BLOCK):
        block = slice(start, start + BLOCK)
        key, counter = (x[block] if x.size > 1 else x for x in (keys, counters))
        words[block, 0], words[block, 1] = _encrypt(
            _NUMPY,
            (key.astype(UINT32), (key >> 32).astype(UINT32)),
            ((counter >> 32).astype(UINT32), counter.astype(UINT32)),
        )
    return words.view(UINT64)


def _threefry_numpy(keys: np.ndarray, counters: np.ndarray, *, dtype: DType) -> np.ndarray:
    shape, size = keys.shape or counters.shape, max(keys.size, counters.size)
    if 0 in shape:
        return np.empty(shape, dtypes.storage(dtype))
    hash_all = _hash_few if size <= FEW_ELEMENTS else _hash_many
    packed = hash_all(keys.reshape(-1), counters.reshape(-1).astype(UINT64))
    if dtype is KEY:
        return packed.reshape(shape)
    if dtype == UINT64:
        return (packed << 32 | packed >> 32).reshape(shape)
    words = packed.reshape(-1).view(UINT32)
    return (words[::2] ^ words[1::2]).astype(dtype, copy=False).reshape(shape)


# Compiled code

_TRACED = Arithmetic(
    add,
    xor,
    lambda x, n: or_(shift_left(x, n), shift_right_logical(x, 32 - n)),
    lambda n: scalar(n, UINT32),
)


def halves(x: Array) -> tuple[Array, Array]:
    """The low and the high word of an integer or a key. The high word of a narrow one is zero."""
    if x.dtype.itemsize < 8:
        return convert(x, UINT32), scalar(0, UINT32)
    x = bitcast(x, UINT64)
    return convert(x, UINT32), convert(shift_right_logical(x, 32), UINT32)


def joined(low: Array, high: Array, dtype: DType) -> Array:
    return bitcast(or_(convert(low, UINT64), shift_left(convert(high, UINT64), 32)), dtype)


def _threefry_decompose(keys: Array, counters: Array, *, dtype: DType) -> Array:
    x, y = _encrypt(_TRACED, halves(keys), halves(counters)[::-1])
    if dtype is KEY:
        return joined(x, y, KEY)
    return joined(y, x, UINT64) if dtype == UINT64 else convert(xor(x, y), dtype)


# The hash of unsigned counters under keys, as new keys or as unsigned integers.
threefry = Elementwise(
    "threefry2x32",
    "ku",
    shape=lambda *avals, dtype: ShapedArray(common_shape("threefry2x32", avals), dtype),
    numpy=_threefry_numpy,
    decompose=_threefry_decompose,
)


def _wrap_decompose(words: Array) -> Array:
    first, second = (slice_axis(words, words.ndim - 1, k, k + 1) for k in range(2))
    return reshape(joined(first, second, KEY), words.shape[:-1])


# Between keys and their words, which lie along a last axis of two.
wrap_p: Primitive = Primitive(
    "random_wrap",
    shape=lambda words: ShapedArray(words.shape[:-1], KEY),
    numpy=lambda words: np.ascontiguousarray(words).view(UINT64)[..., 0],
    batch=lambda axis, operands, batched: wrap_p.bind(*operands),
    decompose=_wrap_decompose,
)
unwrap_p: Primitive = Primitive(
    "random_unwrap",
    shape=lambda keys: ShapedArray((*keys.shape, 2), UINT32),
    numpy=lambda keys: keys.ravel().view(UINT32).reshape(*keys.shape, 2),
    batch=lambda axis, operands, batched: unwrap_p.bind(*operands),
    decompose=lambda keys: stack(halves(keys), keys.ndim),
)
