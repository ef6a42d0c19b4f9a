"""Many updates of a small array are dealt out to several copies of it, which threads can share.

    x.at[i].add(u)   =>   t = zeros([2, n]).at[[[0], [1]], i.reshape(2, -1)].add(u.reshape(2, -1))
                          x + t[0] + t[1]

This reorders a sum. The number of copies depends on the shapes alone.
"""

from __future__ import annotations

import functools

from minijax.core.dtypes import INT32
from minijax.lowering.hlo.graph import GraphBuilder, Instruction
from minijax.primitives.broadcasting import broadcast_p
from minijax.primitives.elementwise import add
from minijax.primitives.indexing import scatter_p
from minijax.primitives.movement import iota_p

FEWEST_UPDATES = 2**15
UPDATES_PER_ELEMENT = 4  # of each copy, at least


def _is_dealt(start: Instruction) -> bool:
    return start.opcode is broadcast_p and start.operands[0].opcode is iota_p


def split_long_scatter(builder: GraphBuilder, instruction: Instruction) -> Instruction | None:
    if instruction.opcode is not scatter_p:
        return None
    (x, updates, *starts), params = instruction.operands, instruction.params
    batch = updates.shape[: updates.aval.ndim - x.aval.ndim]
    is_sum = params["combiner"] == "add" and x.aval.kind in "iuf" and x.dtype.itemsize >= 4
    if not is_sum or not batch or updates.aval.size < FEWEST_UPDATES or not x.aval.size:
        return None
    if any(map(_is_dealt, starts)):  # by `vmap`, or by this rule
        return None
    most = min(batch[0], updates.aval.size // (UPDATES_PER_ELEMENT * x.aval.size))
    if not (counts := [count for count in (8, 4, 2) if count <= most]):
        return None
    count = next((count for count in counts if batch[0] % count == 0), counts[0])
    dealt = batch[0] // count * count
    shape = (count, dealt // count, *batch[1:])

    def head(y: Instruction, *window: int) -> Instruction:
        return (
            builder.reshape(builder.slice_axis(y, 0, 0, dealt), (*shape, *window)) if y.shape else y
        )

    def tail(y: Instruction) -> Instruction:
        return builder.slice_axis(y, 0, dealt, batch[0]) if y.shape else y

    copies = builder.add(
        scatter_p,
        builder.full((count, *x.shape), -0.0, x.dtype),  # which leaves every number as it is
        head(updates, 1, *updates.shape[len(batch) :]),
        builder.broadcast(builder.add(iota_p, dtype=INT32, size=count), shape, (0,)),
        *map(head, starts),
        **params | {"axes": (0, *(axis + 1 for axis in params["axes"]))},
    )
    parts = (
        builder.reshape(builder.slice_axis(copies, 0, n, n + 1), x.shape) for n in range(count)
    )
    total = functools.reduce(lambda y, z: builder.add(add, y, z), parts, x)
    if dealt == batch[0]:
        return total
    return builder.add(scatter_p, total, tail(updates), *map(tail, starts), **params)
