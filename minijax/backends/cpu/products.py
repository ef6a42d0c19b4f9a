"""Matrix products and convolutions as tasks.

For each block of the result, and each block of the summed axes, the operands are *packed* into
scratch memory, unless they can be read in place, and handed to the microkernel. The epilogue then
reads the finished block. Packing and the epilogue are ordinary nests, so transposes, windows and
casts before a product and all elementwise work after it cost no pass over memory. A convolution is
a product with windows.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

from minijax.backends.cpu import microkernel
from minijax.backends.cpu.kernels import PARALLEL_WORK, Task, TaskBuilder, kernel_work
from minijax.backends.cpu.loops import emit_nest
from minijax.backends.cpu.schedules import ProductSchedule
from minijax.backends.cpu.scope import VectorScope
from minijax.backends.cpu.tiling import Tiling, tile
from minijax.backends.llvm.builder import Module
from minijax.backends.llvm.values import Value
from minijax.core.abstract import ShapedArray
from minijax.core.dtypes import FLOAT32, UINT16, UINT32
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
    ZERO,
    Index,
    Variable,
    extent_of,
    flat_index,
    index_of,
)
from minijax.lowering.fusion.program import Nest, Product, Store
from minijax.primitives.bitwise import or_, shift_left
from minijax.primitives.elementwise import bitcast_p, convert_p

# A block of the right operand and a band of the left fit a second-level cache of 512 KiB. The more
# rows share a packed block, the less its packing costs. The width is in bytes.
BLOCK_ROWS, BLOCK_DEPTH, BLOCK_WIDTH = 512, 256, 768
PACKED_ROWS = 144  # if the left operand must be packed too
TILE_ROWS = 6
BAND_BYTES = 96 * 2**10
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


def _tile_vectors(way: Orientation) -> int:
    """As many as the registers hold, unless much would be padding."""
    lanes, columns = microkernel.vector_lanes(way.left.dtype), extent_of(way.columns)
    counts = range((microkernel.register_count() - 4) // TILE_ROWS, 0, -1)
    return min(counts, key=lambda n: -(-columns // (n * lanes)) * max(n + 0.25, 1.5))


def _cost(product: Product, way: Orientation) -> float:
    """Cycles for the products, padding included, and for the elements that must be transposed."""
    dtype, summed, vectors = way.left.dtype, _summing_order(product, way), _tile_vectors(way)
    rows, columns, depth = map(extent_of, (way.rows, way.columns, summed))
    panels = -(-columns // (vectors * microkernel.vector_lanes(dtype)))
    cycles = rows * depth * panels * max(vectors, 1.5) / 2
    if not _is_contiguous(way.right, way.columns):
        cycles += depth * columns * -(-rows // BLOCK_ROWS)
    if not (_is_contiguous(way.left, summed) or _is_contiguous(way.left, way.rows)):
        cycles += rows * depth * -(-columns * dtype.itemsize // BLOCK_WIDTH)
    transposed = sum(each.offset.stride(way.columns[-1]) != 1 for each in product.nests[0].stores)
    return cycles + rows * columns * transposed


def _oriented(product: Product, swap: bool) -> Orientation:
    sides = [(product.left, product.rows), (product.right, product.columns)]
    return Orientation(*sides[swap], *sides[not swap])


def _left_lines(product: Product, way: Orientation) -> tuple[Loops, Loops]:
    """The loops over the left operand's lines and along one: its rows, unless memory says not."""
    summed = _summing_order(product, way)
    by_rows = _is_contiguous(way.left, summed) or not _is_contiguous(way.left, way.rows)
    return (way.rows, summed) if by_rows else (summed, way.rows)


def _work(product: Product, way: Orientation) -> int:
    return extent_of(product.batch) * int(_cost(product, way)) + kernel_work(product)


def _blocks(way: Orientation, schedule: ProductSchedule) -> tuple[Tiling, Tiling]:
    width = schedule.tile_vectors * microkernel.vector_lanes(way.left.dtype)
    return tile(way.rows, schedule.rows, schedule.tile_rows), tile(
        way.columns, schedule.columns, width
    )


def default_schedule(product: Product) -> ProductSchedule:
    """Blocks as large as the cache allows, but enough of them for all threads."""
    swap = min((False, True), key=lambda swap: _cost(product, _oriented(product, swap)))
    way = _oriented(product, swap)
    dtype, vectors = way.left.dtype, _tile_vectors(way)
    schedule = ProductSchedule(
        swap=swap,
        rows=BLOCK_ROWS if _line_stride(way.left, *_left_lines(product, way)) else PACKED_ROWS,
        columns=BLOCK_WIDTH // dtype.itemsize,
        depth=BLOCK_DEPTH,
        reorder="rows",
        tile_rows=TILE_ROWS,
        tile_vectors=vectors,
        unroll=4,
        pack_left=False,
        pack_right=True,
        parallel=_work(product, way) >= PARALLEL_WORK,
    )
    threads, width = (
        thread_count() if schedule.parallel else 1,
        vectors * microkernel.vector_lanes(dtype),
    )
    for _ in range(8):
        rows, columns = _blocks(way, schedule)
        count = extent_of(product.batch) * rows.block_count * columns.block_count
        if count % threads == 0 or count >= 6 * threads:
            break
        if columns.block_size >= max(2 * width, rows.block_size):
            schedule = dataclasses.replace(schedule, columns=columns.block_size // 2)
        else:
            schedule = dataclasses.replace(schedule, rows=max(TILE_ROWS, rows.block_size // 2))
    return schedule


def _in_pairs(make: Expressions, product: Product) -> Product | None:
    """A product of bfloat16, with the operands of two steps of the sum in each 32 bits."""
    pair = product.narrow_operands()
    even = [variable for variable in product.summed if variable.extent % 2 == 0]
    if not (even and pair[0].dtype.name == "bfloat16" and microkernel.has_pair_products()):
        return None
    step = Variable(even[-1].name, even[-1].extent // 2)

    def joined(operand: Expression) -> Expression:
        bits = make.apply(convert_p, [make.apply(bitcast_p, [operand], UINT16)], UINT32)
        low, high = (
            Substitution(make, {even[-1]: index_of(step) * 2 + n}).value(bits) for n in (0, 1)
        )
        high = make.apply(shift_left, [high, make.constant(16, UINT32)], UINT32)
        return make.apply(bitcast_p, [make.apply(or_, [low, high], UINT32)], FLOAT32)

    summed = tuple(step if variable is even[-1] else variable for variable in product.summed)
    return dataclasses.replace(product, left=joined(pair[0]), right=joined(pair[1]), summed=summed)


def _line_stride(operand: Expression, lines: Loops, along: Loops) -> int | None:
    """The distance between lines, if the operand lies in memory as a matrix with such lines."""
    if operand.operation is not LOAD or operand.operands:
        return None
    stride = operand.index.terms.get(lines[-1], 0) if lines else 0
    rest = operand.index - flat_index(lines) * stride - flat_index(along)
    return stride if rest.variables.isdisjoint(lines + along) else None


class _ProductTask:
    def __init__(
        self, module: Module, make: Expressions, product: Product, schedule: ProductSchedule
    ) -> None:
        summed = _summing_order(product, way := _oriented(product, schedule.swap))
        by_rows = _left_lines(product, way)[0] == way.rows
        product = dataclasses.replace(product, summed=summed)
        self.work, paired = _work(product, way), _in_pairs(make, product)
        self.make, self.product, self.schedule = make, paired or product, schedule
        self.way, dtype = _oriented(self.product, schedule.swap), way.left.dtype
        width = schedule.tile_vectors * microkernel.vector_lanes(dtype)
        self.variant = microkernel.Variant(
            dtype, schedule.tile_rows, width, schedule.unroll, by_rows, bool(paired)
        )
        self.rows, self.columns = _blocks(way, schedule)
        self.depths = tile(self.product.summed, schedule.depth, 8)
        height, depth = self.rows.block_size, self.depths.block_size
        self.line = microkernel.line_stride(dtype, depth if by_rows else height)
        self.stride = microkernel.line_stride(dtype, -(-self.columns.block_size // width) * width)
        strips = BAND_BYTES // (depth * dtype.itemsize * schedule.tile_rows)
        self.band = max(1, strips) * schedule.tile_rows
        sizes = (
            (height if by_rows else depth) * self.line,
            depth * self.stride,
            height * self.stride,
        )
        self.blocks = [Buffer(ShapedArray((size,), dtype)) for size in sizes]
        self.task = TaskBuilder(module, product, {x: x.aval.nbytes for x in self.blocks})

    def _enter(self) -> Iterator[tuple[VectorScope, Values, Loops, Loops]]:
        """Like `VectorScope.blocks`, for the task's block of the result, in rows and columns."""
        order = 1 if self.schedule.reorder == "rows" else -1
        outer, inner = (self.rows.block_count, self.columns.block_count)[::order]
        rest = self.task.block / inner
        row, column = (rest % outer, self.task.block % inner)[::order]
        for in_batch, first, _ in self.task.scope.blocks(tile(self.product.batch, 1), rest / outer):
            for in_rows, second, down in in_batch.blocks(self.rows, row):
                for scope, third, across in in_rows.blocks(self.columns, column):
                    yield scope, first | second | third, down, across

    def _operand(
        self,
        scope: VectorScope,
        side: int,
        value: Expression,
        lines: Loops,
        along: Loops,
        packs: bool,
    ) -> tuple[Value, int]:
        """The address of a block of one operand, and the distance between its lines."""
        if not packs and (stride := _line_stride(value, lines, along)) is not None:
            corner = Substitution(self.make, dict.fromkeys(lines + along, ZERO)).index(value.index)
            return scope.b.element(
                scope.address(value.detail), value.dtype, scope.index(corner)
            ), stride
        block, stride = self.blocks[side], (self.line, self.stride)[side]
        store = Store(block, flat_index(lines) * stride + flat_index(along), value)
        emit_nest(self.make, scope, Nest(lines + along, (store,)))
        return scope.address(block), stride

    def _multiply(
        self, scope: VectorScope, values: Values, down: Loops, across: Loops, step: Value
    ) -> None:
        way, schedule = self.way, self.schedule
        # The microkernel reads whole panels, so a ragged block needs the room of a packed one.
        packs_right = schedule.pack_right or extent_of(across) % self.variant.width > 0
        for inner, more, deep in scope.blocks(self.depths, step):
            new = Substitution(self.make, values | more)
            lines, along = (down, deep) if self.variant.by_rows else (deep, down)
            right, row = self._operand(inner, 1, new.value(way.right), deep, across, packs_right)
            left, line = self._operand(
                inner, 0, new.value(way.left), lines, along, schedule.pack_left
            )
            sizes = [extent_of(loops) for loops in (down, across, deep)]
            addresses = [left, right, inner.address(self.blocks[2])]
            microkernel.multiply_blocks(
                inner.b,
                self.variant,
                [*addresses, line, row, self.stride, *sizes, self.band, step > 0],
            )

    def build(self) -> Task:
        for scope, values, down, across in self._enter():
            with scope.b.loop(self.depths.block_count) as step:
                self._multiply(scope, values, down, across, step.index)
            offset = flat_index(down) * self.stride + flat_index(across)
            total = {self.product.total: self.make.load(self.blocks[2], offset)}
            new = Substitution(self.make, values, total)
            stores = tuple(store.substitute(new) for store in self.product.nests[0].stores)
            emit_nest(self.make, scope, Nest(down + across, stores))
        count = extent_of(self.product.batch) * self.rows.block_count * self.columns.block_count
        return self.task.finish(count, self.work, self.schedule)


def product_task(
    module: Module, make: Expressions, product: Product, schedule: ProductSchedule | None
) -> Task:
    return _ProductTask(module, make, product, schedule or default_schedule(product)).build()
