"""Eigenvectors and singular vectors of small real matrices, by calling LAPACK from native code.

Generated code would give the vectors other signs than eager code and JAX do, and a call through
Python takes ten times as long as the work. Arguments and failures are as in `linalg/lapack.py`.
"""

from __future__ import annotations

import ctypes
import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from minijax.backends.cpu.kernels import Task, TaskBuilder
from minijax.backends.llvm.builder import Builder, Module
from minijax.backends.llvm.values import POINTER, Value
from minijax.core.abstract import ShapedArray
from minijax.core.dtypes import BOOL, FLOAT32, INT32, UINT64, DType
from minijax.core.trace import Primitive
from minijax.lowering.fusion.expressions import Buffer
from minijax.lowering.fusion.program import LibraryCall
from minijax.primitives.linalg.blas_threads import SMALLEST_THREADED
from minijax.primitives.linalg.lapack import eigh_workspace, workspace
from minijax.primitives.linalg.spectra import eigh_p, svd_p

MOST_BLOCKS = 32  # OpenBLAS has buffers for only so many callers at once


class Routine(NamedTuple):
    """A call on buffers in scratch memory, in which matrices are stored by columns."""

    name: str
    arguments: Sequence[str | int | Buffer]  # all but the last, `info`
    operand: Buffer
    results: Sequence[Buffer]
    is_read: Callable[[Value, Value], Value] | None = None  # of a row and a column


def _scratch(dtype: DType, *shape: int) -> Buffer:
    return Buffer(ShapedArray(shape, dtype))


def _eigh(dtype: DType, size: int, _: int, *, lower: bool, vectors: bool) -> Routine:
    a, values = _scratch(dtype, size, size), _scratch(dtype, size, 1)
    work, integers = eigh_workspace(size, vectors), 3 + 5 * size
    room = _scratch(dtype, work), work, _scratch(INT32, integers), integers
    arguments = "V" if vectors else "N", "L" if lower else "U", size, a, size, values, *room
    return Routine("syevd", arguments, a, (values, a), lambda i, j: i >= j if lower else i <= j)


def _svd(dtype: DType, rows: int, columns: int, *, full: bool, vectors: bool) -> Routine:
    count, work = min(rows, columns), workspace("gesdd", dtype, rows, columns, vectors, full)
    a, values = _scratch(dtype, rows, columns), _scratch(dtype, count, 1)
    u = _scratch(dtype, rows, rows if full else count)
    vh = _scratch(dtype, columns if full else count, columns)
    job = ("A" if full else "S") if vectors else "N"
    room = _scratch(dtype, work), work, _scratch(INT32, 8 * count)
    arguments = job, rows, columns, a, rows, values, u, rows, vh, vh.aval.shape[0], *room
    return Routine("gesdd", arguments, a, (values, u, vh))


ROUTINES: dict[Primitive, Callable[..., Routine]] = {eigh_p: _eigh, svd_p: _svd}


@functools.cache
def _address(name: str) -> int | None:
    """None if SciPy was built with other integers than C's `int`."""
    from scipy.linalg import cython_lapack  # slow to import

    capsule, api, text = cython_lapack.__pyx_capi__[name], ctypes.pythonapi, ctypes.c_char_p
    signature = ctypes.PYFUNCTYPE(text, ctypes.py_object)(("PyCapsule_GetName", api))(capsule)
    get = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, text)(("PyCapsule_GetPointer", api))
    return get(capsule, signature) if signature.endswith(b" int *)") else None


def _each_element(b: Builder, matrix: Buffer, visit: Callable[..., None]) -> None:
    """`visit` gets the row, the column, and the offsets by rows and by columns."""
    rows, columns = matrix.aval.shape
    with b.loop(rows) as row, b.loop(columns) as column:
        i, j = row.index, column.index
        visit(i, j, i * columns + j, j * rows + i)


def _factor(
    task: TaskBuilder, call: LibraryCall, routine: Routine, function: Value, n: Value
) -> None:
    """Matrix `n` of the stack. Its results are NaN if it is not finite or LAPACK fails."""
    b, dtype, status = task.b, routine.operand.aval.dtype, task.b.allocate(4, 4)

    def place(buffer: Buffer, offset: Value) -> Value:
        return b.element(task.addresses[buffer.home], dtype, offset)

    def read(i: Value, j: Value, by_rows: Value, by_columns: Value) -> None:
        x = b.load(place(call.inputs[0], n * routine.operand.aval.size + by_rows), dtype)
        b.store(place(routine.operand, by_columns), x)
        is_read = routine.is_read(i, j) if routine.is_read else b.constant(True, BOOL)
        with b.when(is_read & (x - x).differs(0), rarely=True):
            b.store(status, b.constant(1, INT32))

    def write(
        output: Buffer, result: Buffer, i: Value, j: Value, by_rows: Value, by_columns: Value
    ) -> None:
        x = b.select(failed, math.nan, b.load(place(result, by_columns), dtype))
        b.store(place(output, n * result.aval.size + by_rows), x)

    def by_reference(argument: str | int | Buffer) -> Value:
        if isinstance(argument, Buffer):
            return task.addresses[argument]
        value = np.int32(argument).tobytes() if isinstance(argument, int) else argument.encode()
        b.module.data(name := f"fortran_{argument}", value)
        return b.symbol(name)

    b.store(status, b.constant(0, INT32))
    _each_element(b, routine.operand, read)
    with b.when(b.load(status, INT32).equals(0)):
        b.call(function, [*map(by_reference, routine.arguments), status])
    failed = b.load(status, INT32).differs(0)
    for output, result in zip(call.outputs, routine.results):
        _each_element(b, result, functools.partial(write, output, result))


def lapack_task(module: Module, call: LibraryCall) -> Task | None:
    """None for a call that goes through Python."""
    if (describe := ROUTINES.get(call.instruction.opcode)) is None:
        return None
    aval = call.instruction.operands[0].aval
    *stack, rows, columns = aval.shape
    if not aval.size or max(rows, columns) ** 2 >= SMALLEST_THREADED:
        return None
    routine = describe(aval.dtype, rows, columns, **call.instruction.params)
    if not (address := _address(("s" if aval.dtype == FLOAT32 else "d") + routine.name)):
        return None
    function = Buffer(ShapedArray((), UINT64), np.array(address, UINT64))  # it differs run by run
    scratch = {x: x.aval.nbytes for x in routine.arguments if isinstance(x, Buffer)}
    task, count = TaskBuilder(module, [function, *call.touched()], scratch), math.prod(stack)
    b, blocks = task.b, min(count, MOST_BLOCKS)
    with b.loop((task.block + 1) * count / blocks, start=task.block * count / blocks) as each:
        _factor(task, call, routine, b.load(task.addresses[function], POINTER), each.index)
    return task.finish(blocks, count * 300 * rows * columns, None)
