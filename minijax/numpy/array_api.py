"""What other libraries ask of an array: the Array API's namespace, and memory through DLPack."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from minijax.core import dtypes
from minijax.core.devices import Device, devices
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
_DLPACK_CPU = (1, 0)


class __array_namespace_info__:
    """What the namespace supports, in the terms of the Array API."""

    def capabilities(self) -> dict[str, Any]:
        """Shapes that depend on values do not work under `jit`, so they are not promised."""
        return {"boolean indexing": False, "data-dependent shapes": False, "max dimensions": 64}

    def default_device(self) -> None:
        """None, which every function takes to mean the default."""

    def devices(self) -> list[Device | None]:
        """Every value that `device=` accepts."""
        return [None, *devices()]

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


def dlpack_device(array: Any) -> tuple[int, int]:
    """The kind and number of the device, as DLPack counts them."""
    array.require_value("__dlpack_device__")
    return _DLPACK_CPU


def to_dlpack(
    array: Any,
    *,
    stream: Any = None,
    max_version: tuple[int, int] | None = None,
    dl_device: tuple[int, int] | None = None,
    copy: bool | None = None,
) -> Any:
    """A DLPack capsule over the array's memory, which the consumer must not write to."""
    buffer = array.require_value("__dlpack__")
    if array.aval.kind in "k0" or buffer.dtype.kind == "V":
        raise BufferError(f"{array.aval} cannot be exported through DLPack. Cast or view it first.")
    can_mark_read_only = max_version is not None and max_version >= (1, 0)
    # Few consumers take the zero and negative strides that broadcasting and reversal leave.
    is_dense = buffer.flags.c_contiguous or buffer.flags.f_contiguous
    if copy or not is_dense or not (can_mark_read_only or buffer.flags.writeable):
        if copy is False:
            raise BufferError(f"This {array.aval} is a view that DLPack can export only as a copy.")
        buffer = buffer.copy()
    elif can_mark_read_only:
        buffer = np.asarray(array)
    return buffer.__dlpack__(stream=stream, max_version=max_version, dl_device=dl_device)
