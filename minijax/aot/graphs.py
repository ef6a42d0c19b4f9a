"""A graph as JSON, and back. It is the graph before any pass, so no target has shaped it.

    {"parameters": [type, ...], "instructions": [[opcode, operands, params], ...], "results": [...]}

Values are numbered in order, parameters first. The names of opcodes and of their parameters are
part of the file format: one that changes needs a migration here.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from minijax.core import dtypes
from minijax.core.abstract import ShapedArray
from minijax.core.dtypes import DType
from minijax.core.trace import Primitive
from minijax.lowering.hlo import graph
from minijax.lowering.hlo.graph import Computation, GraphBuilder, Instruction, constant_p, result_p
from minijax.primitives import (
    bitwise,
    broadcasting,
    contraction,
    elementwise,
    fourier,
    indexing,
    movement,
    reductions,
    sorting,
    transcendental,
    windows,
)
from minijax.primitives.linalg import factorizations, solves, spectra

_MODULES = (
    *(graph, bitwise, broadcasting, contraction, elementwise, fourier, indexing, movement),
    *(sorting, transcendental, windows, factorizations, solves, spectra),
)
_CANDIDATES = [*reductions.REDUCTIONS, *reductions.RUNNING]
_CANDIDATES += [value for module in _MODULES for value in vars(module).values()]
OPCODES = {each.name: each for each in _CANDIDATES if isinstance(each, Primitive)}
_OPAQUE = {"key": dtypes.KEY, "float0": dtypes.float0}


def _dtype_name(dtype: DType) -> str:
    return next((name for name, each in _OPAQUE.items() if each is dtype), None) or dtype.name


def _named_dtype(name: str) -> DType:
    return _OPAQUE[name] if name in _OPAQUE else dtypes.as_dtype(name)


def encode_type(aval: ShapedArray) -> list[Any]:
    return [list(aval.shape), _dtype_name(aval.dtype), aval.weak_type]


def decode_type(encoded: list[Any]) -> ShapedArray:
    shape, name, weak_type = encoded
    if not all(type(size) is int and size >= 0 for size in shape):
        raise ValueError(f"{shape} is not a shape")
    return ShapedArray(tuple(shape), _named_dtype(name), bool(weak_type))


class Encoder:
    def __init__(self) -> None:
        self.blobs: list[bytes] = []
        self._size = 0
        self._starts: dict[int, int] = {}  # by the array's id, since loops repeat their constants

    def _array(self, array: np.ndarray) -> list[Any]:
        if id(array) not in self._starts:
            self._starts[id(array)] = self._size
            self.blobs.append(array.tobytes())
            self._size += array.nbytes
        return [encode_type(ShapedArray(array.shape, array.dtype)), self._starts[id(array)]]

    def _value(self, value: Any) -> Any:
        if isinstance(value, fourier.FftType):
            return {"fft": value.name}
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, np.integer | np.bool_):
            return value.item()
        if isinstance(value, tuple):
            return list(map(self._value, value))
        if isinstance(value, np.ndarray):
            return {"array": self._array(value)}
        if isinstance(value, ShapedArray):
            return {"type": encode_type(value)}
        if isinstance(value, Computation):
            return {"computation": self.computation(value)}
        return {"dtype": _dtype_name(value)}

    def computation(self, computation: Computation) -> dict[str, Any]:
        numbers = {x: n for n, x in enumerate(computation.parameters + computation.instructions)}
        instructions = []
        for each in computation.instructions:
            if OPCODES.get(each.opcode.name) is not each.opcode:
                raise ValueError(
                    f"`{each.opcode}` at {each.source} cannot be saved: it needs Python code or "
                    "other processes, which a file cannot hold."
                )
            params = {name: self._value(value) for name, value in each.params.items()}
            instructions.append([each.opcode.name, [numbers[x] for x in each.operands], params])
        return {
            "parameters": [encode_type(parameter.aval) for parameter in computation.parameters],
            "instructions": instructions,
            "results": [numbers[result] for result in computation.results],
        }


def _decode_value(value: Any, blob: memoryview) -> Any:
    if isinstance(value, list):
        return tuple(_decode_value(each, blob) for each in value)
    if not isinstance(value, dict):
        return value
    ((kind, content),) = value.items()
    if kind == "array":
        aval = decode_type(content[0])
        return np.frombuffer(blob, aval.dtype, aval.size, content[1]).reshape(aval.shape).copy()
    if kind == "computation":
        return decode_computation(content, blob)
    if kind == "fft":
        return fourier.FftType[content]
    return decode_type(content) if kind == "type" else _named_dtype(content)


def decode_computation(encoded: dict[str, Any], blob: memoryview) -> Computation:
    """Types are not read but worked out again, so the shape rules check every instruction."""
    builder = GraphBuilder()
    parameters = [graph.new_parameter(decode_type(each)) for each in encoded["parameters"]]
    values = list(parameters)
    for name, numbers, encoded_params in encoded["instructions"]:
        opcode, operands = OPCODES[name], [values[number] for number in numbers]
        params = {key: _decode_value(value, blob) for key, value in encoded_params.items()}
        if opcode is constant_p:
            values.append(builder.constant(params["value"]))
        elif opcode is result_p:
            aval = operands[0].aval[params["index"]]
            values.append(builder.insert(Instruction(opcode, operands, params, aval)))
        else:
            values.append(builder.add(opcode, *operands, **params))
    return builder.finish(parameters, [values[number] for number in encoded["results"]])
