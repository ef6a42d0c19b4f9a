"""A kernel as a task: a function of one block of its rows, so that threads can share them.

    task(arguments, block, worker)

`arguments` holds the address of scratch memory, then that of each buffer. A block is small enough
that what one nest writes is still in the cache when the next reads it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from minijax.backends.cpu.loops import emit_nest
from minijax.backends.cpu.schedule import tile, work_of
from minijax.backends.cpu.scope import VectorScope
from minijax.backends.llvm.builder import Builder, Module
from minijax.backends.llvm.values import POINTER, Value
from minijax.core.dtypes import INT64, UINT8
from minijax.lowering.fusion.buffers import aligned
from minijax.lowering.fusion.expressions import Buffer, Expressions
from minijax.lowering.fusion.index import Index, dense_strides, extent_of, index_of, offset_of
from minijax.lowering.fusion.nests import substituted
from minijax.lowering.fusion.program import Kernel

PARALLEL_WORK = 12_000  # cycles; below this, handing work to a thread costs more than it saves
BLOCK_ELEMENTS = 8192
FEWEST_BLOCKS = 8


class Task(NamedTuple):
    function: Builder
    buffers: Sequence[Buffer]
    blocks: int
    scratch_bytes: int  # for each worker
    work: int


class TaskBuilder:
    """The start of every task: its arguments, and the scratch memory of its worker."""

    def __init__(self, module: Module, kernel: Kernel, scratch: dict[Buffer, int]) -> None:
        self.b = b = module.function([POINTER, INT64, INT64])
        arguments, self.block, worker = b.arguments
        self.buffers = list(dict.fromkeys(x.home for x in (*kernel.reads(), *kernel.writes())))
        slots = [
            b.load(b.element(arguments, POINTER, n), POINTER) for n in range(len(self.buffers) + 1)
        ]
        self.addresses: dict[Buffer, Value] = dict(zip(self.buffers, slots[1:]))
        self.scratch_bytes = sum(map(aligned, scratch.values()))
        free = b.element(slots[0], UINT8, worker * self.scratch_bytes)
        for buffer, size in scratch.items():
            self.addresses[buffer], free = free, b.element(free, UINT8, aligned(size))
        self.scope = VectorScope(b, lambda buffer: self.addresses[buffer.home])

    def finish(self, blocks: int, work: int) -> Task:
        self.b.finish()
        return Task(self.b, self.buffers, blocks, self.scratch_bytes, work)


def kernel_work(kernel: Kernel) -> int:
    return sum(map(work_of, kernel.nests))


def needs_blocks(kernel: Kernel) -> bool:
    return bool(kernel.local) or (kernel.depth > 0 and kernel_work(kernel) >= PARALLEL_WORK)


def kernel_task(module: Module, make: Expressions, kernel: Kernel) -> Task:
    if not needs_blocks(kernel):
        task = TaskBuilder(module, kernel, {})
        for nest in kernel.nests:
            emit_nest(make, task.scope, nest)
        return task.finish(1, kernel_work(kernel))

    rows = kernel.nests[0].variables[: kernel.depth]
    row_count, largest = extent_of(rows), max(nest.size for nest in kernel.nests)
    wanted = max(1, min(BLOCK_ELEMENTS * row_count // largest, row_count // FEWEST_BLOCKS))
    multiple = 32 if largest == row_count else 1
    # Rows that lie side by side in memory will be lanes, and a block should use whole cache lines.
    offsets = [x.index for nest in kernel.nests if nest.size == largest for x in nest.loads]
    offsets += [x.offset for nest in kernel.nests if nest.size == largest for x in nest.stores]
    for back, variable in enumerate(rows[:-3:-1]):
        beside = [
            x
            for x in offsets
            if x.stride(variable) == 1 and not x.variables <= {*rows[: len(rows) - back]}
        ]
        if beside:
            multiple = 16 * rows[-1].extent if back else 32
    tiling = tile(rows, max(wanted, multiple), multiple, kernel.nests)
    row_sizes = {buffer: buffer.aval.size // row_count for buffer in kernel.local}
    scratch = {b: tiling.block_size * size * b.aval.dtype.itemsize for b, size in row_sizes.items()}
    task = TaskBuilder(module, kernel, scratch)
    b, starts = task.b, {buffer: task.addresses[buffer] for buffer in kernel.local}
    for scope, values, loops in task.scope.blocks(tiling, task.block):
        # A local buffer keeps its offsets: its address moves back by the earlier rows.
        row = offset_of(
            [values.get(v, index_of(v)) for v in rows], dense_strides([v.extent for v in rows])
        )
        first_row = Index(row.constant, {a: c for a, c in row.terms.items() if a not in loops})
        for buffer, size in row_sizes.items():
            shift = scope.index(first_row * -size)
            task.addresses[buffer] = b.element(starts[buffer], buffer.aval.dtype, shift)
        for nest in kernel.nests:
            emit_nest(
                make,
                scope,
                substituted(make, nest, values, loops + nest.variables[kernel.depth :]),
            )
    return task.finish(tiling.block_count, kernel_work(kernel))
