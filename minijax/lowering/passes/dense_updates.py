"""Updates that touch most of an array, or fill a new one, become elementwise selections.

    x.at[1:-1].set(u)               =>   select(inside, pad(u), x)
    zeros.at[arange(n), j].add(u)   =>   select(iota == j[:, None], zeros + u[:, None], zeros)

A selection fuses with the work around it, where a scatter needs its operand and result in memory.
"""

from __future__ import annotations

import math

from minijax.core import dtypes
from minijax.lowering.hlo.graph import GraphBuilder, Instruction, scalar_constant
from minijax.primitives.broadcasting import broadcast_p
from minijax.primitives.elementwise import eq, select_p
from minijax.primitives.indexing import COMBINERS, scatter_p
from minijax.primitives.movement import iota_p, pad_p, reshape_p

SMALLEST_SELECTED = 256  # elements; smaller arrays are updated in registers


def _select(
    builder: GraphBuilder, scatter: Instruction, inside: Instruction, values: Instruction
) -> Instruction:
    x = scatter.operands[0]
    if combiner := COMBINERS[scatter.params["combiner"]]:
        values = builder.add(combiner, x, values)
    return builder.add(select_p, inside, values, x)


def _large_window(builder: GraphBuilder, scatter: Instruction) -> Instruction | None:
    x, updates, *starts = scatter.operands
    by_axis = dict(zip(scatter.params["axes"], map(scalar_constant, starts)))
    if (
        updates.aval.ndim > x.aval.ndim
        or None in by_axis.values()
        or 4 * updates.aval.size < 3 * x.aval.size
    ):
        return None
    lows = [by_axis.get(axis, 0) for axis in range(x.aval.ndim)]
    padding = tuple(
        (low, whole - size - low, 0) for low, whole, size in zip(lows, x.shape, updates.shape)
    )
    if min(min(amounts) for amounts in padding) < 0:
        return x  # the window is out of range, and dropped

    def padded(y: Instruction) -> Instruction:
        return builder.add(pad_p, y, builder.full((), 0, y.dtype), padding=padding)

    return _select(
        builder, scatter, padded(builder.full(updates.shape, True, dtypes.BOOL)), padded(updates)
    )


def _counts_along(start: Instruction, axis: int) -> bool:
    """Whether each start is its own position on that axis of the batch."""
    while start.opcode in (broadcast_p, reshape_p):
        shape, (source,) = start.shape, start.operands
        if start.opcode is broadcast_p and axis in start.params["axes"]:
            axis = start.params["axes"].index(axis)
        elif start.opcode is reshape_p and source.aval.ndim == 1 and source.shape[0] == shape[axis]:
            axis = 0
        else:
            return False
        if source.shape[axis] != shape[axis]:
            return False
        start = source
    return start.opcode is iota_p and start.dtype.itemsize >= 4


def _one_in_each_row(builder: GraphBuilder, scatter: Instruction) -> Instruction | None:
    """The gradient of picking one element from each row, as a cross-entropy does."""
    x, updates, *starts = scatter.operands
    rows, batch = x.shape[:-1], updates.shape[: updates.aval.ndim - x.aval.ndim]
    column = starts[-1]
    if (
        scalar_constant(x) is None
        or scatter.params["axes"] != tuple(range(x.aval.ndim))
        or batch not in (rows, (*rows, 1))
        or updates.aval.size != math.prod(rows)
        or column.shape != batch
        or column.dtype.itemsize < 4
        or not all(
            start.shape and _counts_along(start, axis) for axis, start in enumerate(starts[:-1])
        )
    ):
        return None

    def along_rows(y: Instruction) -> Instruction:
        return builder.broadcast(builder.reshape(y, rows), x.shape, range(len(rows)))

    positions = builder.add(iota_p, dtype=column.dtype, size=x.shape[-1])
    inside = builder.add(eq, builder.broadcast(positions, x.shape, [len(rows)]), along_rows(column))
    return _select(builder, scatter, inside, along_rows(updates))


def select_dense_update(builder: GraphBuilder, instruction: Instruction) -> Instruction | None:
    if instruction.opcode is not scatter_p or instruction.aval.size < SMALLEST_SELECTED:
        return None
    # In a loop, a few updates to zeros are better added to the running total in place.
    if builder.is_nested:
        return _large_window(builder, instruction)
    return _large_window(builder, instruction) or _one_in_each_row(builder, instruction)
