"""Matrix products and convolutions as tasks.

For each block of the result, and each block of the summed axes, both operands are *packed* into
scratch memory and handed to the microkernel. The epilogue then reads the finished block. Packing
and the epilogue are ordinary nests, so transposes, windows and casts before a product and all
elementwise work after it cost no pass over memory. A convolution is a product with windows.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from minijax.backends.cpu import microkernel
from minijax.backends.cpu.kernels import PARALLEL_WORK, Task, TaskBuilder, kernel_work
from minijax.backends.cpu.loops import emit_nest
from minijax.backends.cpu.schedule import Tiling, tile
from minijax.backends.cpu.scope import VectorScope
from minijax.backends.llvm.builder import Module
from minijax.backends.llvm.values import Value
from minijax.core.abstract import ShapedArray
from minijax.core.processors import thread_count
from minijax.lowering.fusion.expressions import (
    LOAD,
    Buffer,
    Expression,
    Expressions,
    Substitution,
    in_order,
)
from minijax.lowering.fusion.index import (
    Index,
    Variable,
    extent_of,
    flat_index,
)
from minijax.lowering.fusion.program import Nest, Product, Store

# Three blocks of these sizes fit a second-level cache of 512 KiB. The width is in bytes.
BLOCK_ROWS, BLOCK_DEPTH, BLOCK_WIDTH = 144, 256, 768
Loops = tuple[Variable, ...]
Values = dict[Variable, Index]


class Orientation(NamedTuple):
    """Either operand can be the right one, whose `columns` fill the lanes of the microkernel."""

    left: Expression
    rows: Loops
    right: Expression
    columns: Loops


def _loads(operand: Expression) -> list[Expression]:
    return [each for each in in_order([operand]) if each.operation is LOAD]


def _stride(operand: Expression, variable: Variable) -> int:
    """The longest step in memory that one step of the variable takes."""
    strides = [load.index.stride(variable) for load in _loads(operand)]
    return max((2**40 if stride is None else abs(stride) for stride in strides), default=0)


def _is_contiguous(operand: Expression, loops: Loops) -> bool:
    return _stride(operand, loops[-1]) <= 1 and extent_of(loops[-2:]) >= 4


def _summing_order(product: Product, way: Orientation) -> Loops:
    """The summed loops in the order in which an operand has them in memory."""
    has_unit_stride = any(_stride(way.left, variable) == 1 for variable in product.summed)
    guide = way.left if has_unit_stride else way.right
    return tuple(sorted(product.summed, key=lambda variable: -_stride(guide, variable)))


def _cost(product: Product, way: Orientation) -> float:
    """Cycles for the products, padding included, and for the elements that must be transposed."""
    dtype, summed = way.left.dtype, _summing_order(product, way)
    rows, columns, depth = map(extent_of, (way.rows, way.columns, summed))
    width, lanes = microkernel.panel_width(dtype, columns), microkernel.vector_lanes(dtype)
    cycles = rows * depth * -(-columns // width) * max(width, 1.5 * lanes) / (2 * lanes)
    if not _is_contiguous(way.right, way.columns):
        cycles += depth * columns * -(-rows // BLOCK_ROWS)
    if not (_is_contiguous(way.left, summed) or _is_contiguous(way.left, way.rows)):
        cycles += rows * depth * -(-columns * dtype.itemsize // BLOCK_WIDTH)
    transposed = sum(each.offset.stride(way.columns[-1]) != 1 for each in product.nests[0].stores)
    return cycles + rows * columns * transposed


def _result_blocks(way: Orientation, batch: int, width: int, threads: int) -> tuple[Tiling, Tiling]:
    """Blocks of rows and of columns: as large as the cache allows, but enough for all threads."""
    height, breadth = BLOCK_ROWS, BLOCK_WIDTH // way.left.dtype.itemsize
    strip = microkernel.TILE_ROWS[0]
    for _ in range(8):
        rows, columns = tile(way.rows, height, strip), tile(way.columns, breadth, width)
        count = batch * rows.block_count * columns.block_count
        if count % threads == 0 or count >= 6 * threads:
            break
        if columns.block_size >= max(2 * width, rows.block_size):
            breadth = columns.block_size // 2
        else:
            height = max(strip, rows.block_size // 2)
    return rows, columns


class _ProductTask:
    def __init__(self, module: Module, make: Expressions, product: Product) -> None:
        self.make, self.product = make, product
        ways = (
            Orientation(product.left, product.rows, product.right, product.columns),
            Orientation(product.right, product.columns, product.left, product.rows),
        )
        self.way = way = min(ways, key=lambda each: _cost(product, each))
        dtype, summed, batch = (
            way.left.dtype,
            _summing_order(product, way),
            extent_of(product.batch),
        )
        self.width = microkernel.panel_width(dtype, extent_of(way.columns))
        self.work = batch * int(_cost(product, way)) + kernel_work(product)
        threads = thread_count() if self.work >= PARALLEL_WORK else 1
        self.rows, self.columns = _result_blocks(way, batch, self.width, threads)
        self.depths = tile(summed, BLOCK_DEPTH, 8)
        self.count = batch * self.rows.block_count * self.columns.block_count
        height, breadth, depth = (x.block_size for x in (self.rows, self.columns, self.depths))
        assert max(height, depth) <= microkernel.LONGEST_LINE
        assert breadth * dtype.itemsize <= microkernel.WIDEST_ROW

        # The left block is packed in the direction in which it lies in memory.
        self.by_rows = _is_contiguous(way.left, summed) or not _is_contiguous(way.left, way.rows)
        self.line, self.stride = microkernel.block_strides(dtype)
        sizes = (
            (height if self.by_rows else depth) * self.line,
            depth * self.stride,
            height * self.stride,
        )
        self.blocks = [Buffer(ShapedArray((size,), dtype)) for size in sizes]
        self.task = TaskBuilder(module, product, {x: x.aval.nbytes for x in self.blocks})

    def _enter(self) -> Iterator[tuple[VectorScope, Values, Loops, Loops]]:
        """Like `VectorScope.blocks`, for the task's block of the result, in rows and columns."""
        number, rows, columns = self.task.block, self.rows, self.columns
        rest, column = number / columns.block_count, number % columns.block_count
        example, row = rest / rows.block_count, rest % rows.block_count
        for in_batch, first, _ in self.task.scope.blocks(tile(self.product.batch, 1), example):
            for in_rows, second, down in in_batch.blocks(rows, row):
                for scope, third, across in in_rows.blocks(columns, column):
                    yield scope, first | second | third, down, across

    def _pack(
        self,
        scope: VectorScope,
        block: Buffer,
        value: Expression,
        lines: Loops,
        along: Loops,
        step: int,
    ) -> None:
        store = Store(block, flat_index(lines) * step + flat_index(along), value)
        emit_nest(self.make, scope, Nest(lines + along, (store,)))

    def _multiply(
        self, scope: VectorScope, values: Values, down: Loops, across: Loops, step: Value
    ) -> None:
        way, (left, right, _) = self.way, self.blocks
        for inner, more, deep in scope.blocks(self.depths, step):
            new = Substitution(self.make, values | more)
            lines, along = (down, deep) if self.by_rows else (deep, down)
            self._pack(inner, right, new.value(way.right), deep, across, self.stride)
            self._pack(inner, left, new.value(way.left), lines, along, self.line)
            variant = microkernel.Variant(way.left.dtype, self.width, self.by_rows)
            sizes = [extent_of(loops) for loops in (down, across, deep)]
            addresses = [inner.address(block) for block in self.blocks]
            microkernel.multiply_blocks(inner.b, variant, [*addresses, *sizes, step > 0])

    def build(self) -> Task:
        for scope, values, down, across in self._enter():
            with scope.b.loop(self.depths.block_count) as step:
                self._multiply(scope, values, down, across, step.index)
            total = self.make.load(
                self.blocks[2], flat_index(down) * self.stride + flat_index(across)
            )
            new = Substitution(self.make, values, {self.product.total: total})
            stores = tuple(store.substitute(new) for store in self.product.nests[0].stores)
            emit_nest(self.make, scope, Nest(down + across, stores))
        return self.task.finish(self.count, self.work)


def product_task(module: Module, make: Expressions, product: Product) -> Task:
    return _ProductTask(module, make, product).build()
