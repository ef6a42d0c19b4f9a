"""The Array API's namespace, and what it says about itself."""

from __future__ import annotations

import sys
from typing import Any

from minijax.core import dtypes
from minijax.core.devices import CPU, Device, local_device
from minijax.core.dtypes import DType
from minijax.numpy.scalar_types import isdtype

__all__ = ["__array_api_version__", "__array_namespace_info__"]

__array_api_version__ = "2024.12"

_STANDARD_DTYPES = (
    dtypes.BOOL,
    *(dtypes.INT8, dtypes.INT16, dtypes.INT32, dtypes.INT64),
    *(dtypes.UINT8, dtypes.UINT16, dtypes.UINT32, dtypes.UINT64),
    *(dtypes.FLOAT32, dtypes.FLOAT64, dtypes.COMPLEX64, dtypes.COMPLEX128),
)


class __array_namespace_info__:
    """What the namespace supports, in the terms of the Array API."""

    def capabilities(self) -> dict[str, Any]:
        """Shapes that depend on values do not work under `jit`, so they are not promised."""
        return {"boolean indexing": False, "data-dependent shapes": False, "max dimensions": 64}

    def default_device(self) -> None:
        """None, which every function takes to mean the default."""

    def devices(self) -> list[Device | None]:
        """Every value that `device=` accepts."""
        return [None, *dict.fromkeys([local_device(), CPU])]

    def default_dtypes(self, *, device: Any = None) -> dict[str, DType]:
        """The dtypes that Python numbers and indices get."""
        kinds = {"real floating": "f", "complex floating": "c", "integral": "i", "indexing": "i"}
        return {name: dtypes.default(kind) for name, kind in kinds.items()}

    def dtypes(self, *, device: Any = None, kind: Any = None) -> dict[str, DType]:
        """The standard's dtypes that arrays can have now, of `kind` as in `isdtype` if given."""
        return {
            dtype.name: dtype
            for dtype in _STANDARD_DTYPES
            if dtypes.canonicalize(dtype) == dtype and (kind is None or isdtype(dtype, kind))
        }


def array_namespace(array: Any, *, api_version: str | None = None) -> Any:
    """The module of functions that work on this array."""
    if api_version not in (None, __array_api_version__):
        raise ValueError(f"The Array API is offered as {__array_api_version__}, not {api_version}.")
    return sys.modules["minijax.numpy"]
