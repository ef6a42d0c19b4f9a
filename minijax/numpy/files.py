"""Arrays in files and as text, in NumPy's formats."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy import save, savez

from minijax.core import dtypes
from minijax.core.array import ArrayLike
from minijax.primitives.transfer import put

__all__ = ["array_repr", "array_str", "load", "save", "savez"]


def load(file: Any, *args: Any, **kwargs: Any) -> Any:
    """Like `numpy.load`, but a `.npy` file of numbers gives an `Array`."""
    loaded = np.load(file, *args, **kwargs)
    if not isinstance(loaded, np.ndarray):
        return loaded
    if loaded.dtype == "V2":  # the format has no name for bfloat16
        return put(loaded.view(dtypes.bfloat16()))
    try:
        return put(loaded)
    except TypeError:  # text, records or objects
        return loaded


def array_repr(
    arr: ArrayLike,
    max_line_width: int | None = None,
    precision: int | None = None,
    suppress_small: bool | None = None,
) -> str:
    """The text that NumPy's `repr` gives for these values."""
    return np.array_repr(np.asarray(arr), max_line_width, precision, suppress_small)


def array_str(
    a: ArrayLike,
    max_line_width: int | None = None,
    precision: int | None = None,
    suppress_small: bool | None = None,
) -> str:
    """The elements as text, without the dtype."""
    return np.array_str(np.asarray(a), max_line_width, precision, suppress_small)
