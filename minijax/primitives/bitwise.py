"""Logic and bit operations. A shift by the width or more moves every bit out."""

from __future__ import annotations

import numpy as np

from minijax.core import dtypes
from minijax.core.dtypes import BITS, INTEGER
from minijax.primitives.elementwise import Elementwise


def _bits(x: np.ndarray) -> np.ndarray:
    return x.view(dtypes.unsigned(x.dtype))


def _shift_left(x: np.ndarray, count: np.ndarray) -> np.ndarray:
    return np.left_shift(_bits(x), _bits(count)).view(x.dtype)


def _shift_right_logical(x: np.ndarray, count: np.ndarray) -> np.ndarray:
    return np.right_shift(_bits(x), _bits(count)).view(x.dtype)


def _shift_right_arithmetic(x: np.ndarray, count: np.ndarray) -> np.ndarray:
    signed = np.dtype(f"int{8 * x.itemsize}")
    count = np.minimum(_bits(count), 8 * x.itemsize - 1).astype(signed)
    return np.right_shift(x.view(signed), count).view(x.dtype)


def _population_count(x: np.ndarray) -> np.ndarray:
    return np.bitwise_count(_bits(x)).astype(x.dtype)


def _leading_zeros(x: np.ndarray) -> np.ndarray:
    smeared = _bits(x)
    for step in (1, 2, 4, 8, 16, 32):
        smeared = smeared | (smeared >> step)
    return np.bitwise_count(~smeared).astype(x.dtype)


and_ = Elementwise("and", BITS, numpy=np.bitwise_and)
or_ = Elementwise("or", BITS, numpy=np.bitwise_or)
xor = Elementwise("xor", BITS, numpy=np.bitwise_xor)
not_ = Elementwise("not", BITS, numpy=np.invert)
shift_left = Elementwise("shift_left", INTEGER, numpy=_shift_left)
shift_right_logical = Elementwise("shift_right_logical", INTEGER, numpy=_shift_right_logical)
shift_right_arithmetic = Elementwise(
    "shift_right_arithmetic", INTEGER, numpy=_shift_right_arithmetic
)
population_count = Elementwise("population_count", INTEGER, numpy=_population_count)
clz = Elementwise("clz", INTEGER, numpy=_leading_zeros)
