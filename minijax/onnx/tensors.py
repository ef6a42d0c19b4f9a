"""ONNX tensors as arrays, from the model's own bytes or from a file beside it."""

from __future__ import annotations

import math
from pathlib import Path, PureWindowsPath

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from minijax.core.array import Array, from_numpy
from minijax.core.dtypes import DType
from minijax.onnx.errors import ModelError, UnsupportedError

_NAMES = (
    *("BOOL", "INT8", "INT16", "INT32", "INT64", "UINT8", "UINT16", "UINT32", "UINT64"),
    *("FLOAT16", "BFLOAT16", "FLOAT", "DOUBLE", "COMPLEX64", "COMPLEX128"),
)
_DTYPES = {
    code: helper.tensor_dtype_to_np_dtype(code) for code in map(TensorProto.DataType.Value, _NAMES)
}


def element_type(code: int) -> DType:
    """The dtype that ONNX numbers `code`."""
    if code not in _DTYPES:
        is_named = code in TensorProto.DataType.values()
        name = TensorProto.DataType.Name(code).lower() if is_named else code
        raise UnsupportedError(f"the element type {name}")
    return _DTYPES[code]


def read_tensor(tensor: TensorProto, model_path: Path | None) -> Array:
    """The tensor at its own width, whatever `jax_enable_x64` says."""
    dtype, shape = element_type(tensor.data_type), tuple(tensor.dims)
    try:
        if any(size < 0 for size in shape):
            raise ValueError("a size is negative")
        if tensor.data_location == TensorProto.EXTERNAL and model_path:
            value = _read_external(tensor, math.prod(shape) * dtype.itemsize, model_path)
            value = value.view(dtype).reshape(shape)
        else:
            value = numpy_helper.to_array(tensor)
    except (ValueError, TypeError, OverflowError, OSError) as error:
        message = f"The tensor {tensor.name!r}, {dtype}{list(shape)}, cannot be read: {error}."
        raise ModelError(message) from error
    # Compiled code takes a true byte to be 1.
    return from_numpy(np.asarray(value.view(np.uint8) != 0) if dtype.kind == "b" else value)


def _external_file(location: str, model_path: Path) -> Path:
    """The file that `location` names, if it stays in the model's folder."""
    written = PureWindowsPath(location)  # takes both kinds of slash, and drives
    if not location or written.anchor or ".." in written.parts:
        raise ValueError(f"its data's location {location!r} is not inside the model's folder")
    file = (model_path.parent / location).resolve()
    # A download cache links a model and its weights to two files that lie side by side.
    if not (
        file.is_relative_to(model_path.parent.resolve())
        or file.parent == model_path.resolve().parent
    ):
        raise ValueError(f"its data's location {location!r} links to outside the model's folder")
    if not file.is_file():
        raise ValueError(f"its data should be in the file {file}, which is missing")
    return file


def _read_external(tensor: TensorProto, size: int, model_path: Path) -> np.ndarray:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    try:
        file = _external_file(entries.get("location", ""), model_path)
    except RuntimeError as error:  # how `resolve` reports a loop of links
        raise ValueError(error) from error
    offset, length = int(entries.get("offset", 0)), int(entries.get("length", size))
    if offset < 0 or length != size:
        raise ValueError(f"it needs {size} bytes, but is said to have {length} at offset {offset}")
    if (available := file.stat().st_size) < offset + size:
        raise ValueError(f"{file} is too short: it has {available} bytes of {offset + size}")
    return np.fromfile(file, np.uint8, size, offset=offset)
