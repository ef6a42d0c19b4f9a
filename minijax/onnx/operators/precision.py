"""The precision of an operator's own intermediate values."""

from minijax.core import dtypes
from minijax.core.array import Array


def widened(x: Array, least: dtypes.DType = dtypes.FLOAT32) -> Array:
    """A floating-point `x` with at least the width of `least`, and any other as it is."""
    return x.astype(least) if x.aval.kind == "f" and x.dtype.itemsize < least.itemsize else x
