"""A long running total becomes many short ones, for a device that needs many rows to be busy.

cumsum(x)   =>   cumsum(chunks, axis 1) + (the sum of all earlier chunks)
"""

from __future__ import annotations

from minijax.lowering.hlo.graph import GraphBuilder, Instruction
from minijax.primitives.broadcasting import without
from minijax.primitives.elementwise import add
from minijax.primitives.movement import pad_p, replaced, reverse_p
from minijax.primitives.reductions import REDUCTIONS, RUNNING, identity_of

ROW_CHUNK, COLUMN_CHUNK = 2048, 64
ENOUGH_ROWS, ENOUGH_COLUMNS = 256, 2**15


def split_long_scan(builder: GraphBuilder, instruction: Instruction) -> Instruction | None:
    (x,), axis, opcode = instruction.operands, instruction.params["axis"], instruction.opcode
    length, is_row = x.shape[axis], all(size == 1 for size in x.shape[axis + 1 :])
    chunk = ROW_CHUNK if is_row else COLUMN_CHUNK
    if length <= 4 * chunk or x.aval.size // length >= (ENOUGH_ROWS if is_row else ENOUGH_COLUMNS):
        return None
    if instruction.params["reverse"]:
        forward = builder.add(
            opcode, builder.add(reverse_p, x, axes=(axis,)), axis=axis, reverse=False
        )
        return builder.add(reverse_p, forward, axes=(axis,))
    combiner, count = RUNNING[opcode], -(-length // chunk)
    neutral = -0.0 if combiner is add and x.aval.kind == "f" else identity_of(combiner, x.dtype)

    def padded(y: Instruction, low: int, high: int) -> Instruction:
        padding = replaced([(0, 0, 0)] * y.aval.ndim, axis, (low, high, 0))
        return builder.add(pad_p, y, builder.full((), neutral, x.dtype), padding=padding)

    whole = padded(x, 0, count * chunk - length) if length % chunk else x
    chunks = builder.reshape(whole, (*x.shape[:axis], count, chunk, *x.shape[axis + 1 :]))
    reduction = next(each for each in REDUCTIONS if REDUCTIONS[each] is combiner)
    totals = builder.add(reduction, chunks, axes=(axis + 1,))
    earlier = builder.add(opcode, padded(totals, 1, -1), axis=axis, reverse=False)
    starts = builder.broadcast(earlier, chunks.shape, without(range(x.aval.ndim + 1), [axis + 1]))
    result = builder.add(
        combiner, starts, builder.add(opcode, chunks, axis=axis + 1, reverse=False)
    )
    return builder.slice_axis(builder.reshape(result, whole.shape), axis, 0, length)
