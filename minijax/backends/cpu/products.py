"""Matrix products and convolutions as tasks.

For each block of the result, and each block of the summed axes, both operands are *packed* into
scratch memory and handed to the microkernel. The epilogue then reads the finished block. Packing
and the epilogue are ordinary nests, so transposes, windows and casts before a product and all
elementwise work after it cost no pass over memory. A convolution is a product with windows.
"""

from __future__ import annotations

from typing import NamedTuple

from minijax.backends.cpu.kernels import PARALLEL_WORK, Task, TaskBuilder, kernel_work
from minijax.backends.cpu.loops import emit_nest
from minijax.backends.cpu.microkernel import (
    LONGEST_LINE,
    TILE_ROWS,
    WIDEST_ROW,
    block_strides,
    multiply_blocks,
    panel_width,
    vector_lanes,
)
from minijax.backends.cpu.schedule import Tiling, tile
from minijax.backends.cpu.scope import Scope
from minijax.backends.cpu.threads import thread_count
from minijax.backends.llvm.builder import Module
from minijax.core.abstract import ShapedArray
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
    dense_strides,
    extent_of,
    index_of,
    offset_of,
)
from minijax.lowering.fusion.program import Nest, Product, Store

# Three blocks of these sizes fit a second-level cache of 512 KiB. The width is in bytes.
BLOCK_ROWS, BLOCK_DEPTH, BLOCK_WIDTH = 144, 256, 768
Loops = tuple[Variable, ...]


class Orientation(NamedTuple):
    """Either operand can be the right one, whose `columns` fill the lanes of the microkernel."""

    left: Expression
    rows: Loops
    right: Expression
    columns: Loops


def _stride(operand: Expression, variable: Variable) -> int:
    """The longest step in memory that one step of the variable takes."""
    strides = [
        each.index.stride(variable) for each in in_order([operand]) if each.operation is LOAD
    ]
    return max((2**40 if stride is None else abs(stride) for stride in strides), default=0)


def _is_contiguous(operand: Expression, loops: Loops) -> bool:
    return _stride(operand, loops[-1]) <= 1 and extent_of(loops[-2:]) >= 4


def _summing_order(product: Product, way: Orientation) -> Loops:
    """The summed loops in the order in which an operand has them in memory."""
    has_unit_stride = any(_stride(way.left, variable) == 1 for variable in product.summed)
    guide = way.left if has_unit_stride else way.right
    return tuple(sorted(product.summed, key=lambda variable: -_stride(guide, variable)))


def _cost(product: Product, way: Orientation) -> float:
    """Cycles for the products, padding included, and for each element that is moved singly."""
    dtype, summed = way.left.dtype, _summing_order(product, way)
    rows, columns, depth = map(extent_of, (way.rows, way.columns, summed))
    width, lanes = panel_width(dtype, columns), vector_lanes(dtype)
    cycles = rows * depth * -(-columns // width) * max(width, 1.5 * lanes) / (2 * lanes)
    if not _is_contiguous(way.right, way.columns):
        cycles += depth * columns * -(-rows // BLOCK_ROWS)
    if not (_is_contiguous(way.left, summed) or _is_contiguous(way.left, way.rows)):
        cycles += rows * depth * -(-columns * dtype.itemsize // BLOCK_WIDTH)
    stores = product.nests[0].stores
    return cycles + rows * columns * sum(
        each.offset.stride(way.columns[-1]) != 1 for each in stores
    )


def _result_blocks(
    way: Orientation, batch: int, width: int, parallel: bool
) -> tuple[Tiling, Tiling]:
    """Blocks of rows and of columns: as large as the cache allows, but enough for all threads."""
    height, breadth = BLOCK_ROWS, BLOCK_WIDTH // way.left.dtype.itemsize
    threads = thread_count() if parallel else 1
    for _ in range(8):
        rows, columns = tile(way.rows, height, TILE_ROWS[0]), tile(way.columns, breadth, width)
        count = batch * rows.block_count * columns.block_count
        if count % threads == 0 or count >= 6 * threads:
            break
        if columns.block_size >= max(2 * width, rows.block_size):
            breadth = columns.block_size // 2
        else:
            height = max(TILE_ROWS[0], rows.block_size // 2)
    return rows, columns


def _flat(loops: Loops) -> Index:
    return offset_of(map(index_of, loops), dense_strides([variable.extent for variable in loops]))


def product_task(module: Module, make: Expressions, product: Product) -> Task:
    ways = (
        Orientation(product.left, product.rows, product.right, product.columns),
        Orientation(product.right, product.columns, product.left, product.rows),
    )
    way = min(ways, key=lambda each: _cost(product, each))
    dtype, summed = way.left.dtype, _summing_order(product, way)
    batch_count, width = extent_of(product.batch), panel_width(dtype, extent_of(way.columns))
    work = batch_count * int(_cost(product, way)) + kernel_work(product)
    rows, columns = _result_blocks(way, batch_count, width, work >= PARALLEL_WORK)
    depths = tile(summed, BLOCK_DEPTH)

    # The left block is packed in the direction in which it lies in memory.
    by_rows = _is_contiguous(way.left, summed) or not _is_contiguous(way.left, way.rows)
    lines, (left_stride, stride) = rows if by_rows else depths, block_strides(dtype)
    assert max(rows.block_size, depths.block_size) <= LONGEST_LINE
    assert columns.block_size * dtype.itemsize <= WIDEST_ROW
    sizes = lines.block_size * left_stride, depths.block_size * stride, rows.block_size * stride
    left, right, totals = blocks = [Buffer(ShapedArray((size,), dtype)) for size in sizes]
    task = TaskBuilder(module, product, {buffer: buffer.aval.nbytes for buffer in blocks})
    b = task.b

    def pack(
        scope: Scope, target: Buffer, value: Expression, outer: Loops, inner: Loops, step: int
    ) -> None:
        store = Store(target, _flat(outer) * step + _flat(inner), value)
        emit_nest(make, scope, Nest(outer + inner, (store,)))

    def multiply(scope: Scope, values: dict[Variable, Index], down: Loops, across: Loops) -> None:
        with b.loop(depths.block_count) as each:
            for inner, more, deep in scope.blocks(depths, each.index):
                new = Substitution(make, values | more)
                pack(inner, right, new.value(way.right), deep, across, stride)
                pack(
                    inner,
                    left,
                    new.value(way.left),
                    *((down, deep) if by_rows else (deep, down)),
                    left_stride,
                )
                sizes = [extent_of(loops) for loops in (down, across, deep)]
                multiply_blocks(
                    b,
                    dtype,
                    width,
                    by_rows,
                    list(map(inner.address, blocks)),
                    sizes,
                    each.index > 0,
                )
        total = make.load(totals, _flat(down) * stride + _flat(across))
        new = Substitution(make, values, {product.total: total})
        emit_nest(
            make,
            scope,
            Nest(down + across, tuple(x.substitute(new) for x in product.nests[0].stores)),
        )

    with b.loop(task.stop, start=task.start) as each:
        rest, column = each.index / columns.block_count, each.index % columns.block_count
        example, row = rest / rows.block_count, rest % rows.block_count
        for in_batch, first, _ in task.scope.blocks(tile(product.batch, 1), example):
            for in_rows, second, down in in_batch.blocks(rows, row):
                for scope, third, across in in_rows.blocks(columns, column):
                    multiply(scope, first | second | third, down, across)
    return task.finish(batch_count * rows.block_count * columns.block_count, work)
