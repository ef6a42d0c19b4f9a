"""Products that would not fill the tiles of a matrix multiplication become plain reductions.

    dot(f32[m,k], f32[k])   =>   sum(x * broadcast(y), axis 1)

They then fuse with their neighbours, and the schedule may vectorise across any axis, the batch too.
"""

from __future__ import annotations

import math

from minijax.lowering.hlo.graph import GraphBuilder, Instruction
from minijax.primitives.bitwise import and_, or_
from minijax.primitives.contraction import dot_p, free_axes
from minijax.primitives.elementwise import add, mul
from minijax.primitives.reductions import REDUCTIONS

_REDUCTION_WITH = {combiner: reduction for reduction, combiner in REDUCTIONS.items()}


def _deserves_tiles(rows: int, columns: int, depth: int) -> bool:
    narrow, wide = sorted((rows, columns))
    return narrow >= 4 and wide >= 8 and depth >= 4 and rows * columns * depth >= 4096


def expand_small_product(builder: GraphBuilder, instruction: Instruction) -> Instruction | None:
    if instruction.opcode is not dot_p:
        return None
    operands = instruction.operands
    contracted, batch = instruction.params["contracted"], instruction.params["batch"]
    free = [free_axes(x.aval.ndim, contracted, batch, side) for side, x in enumerate(operands)]
    rows, columns = (math.prod(x.shape[axis] for axis in axes) for x, axes in zip(operands, free))
    depths = tuple(operands[0].shape[axis] for axis in contracted[0])
    if instruction.aval.kind == "f" and _deserves_tiles(rows, columns, math.prod(depths)):
        return None

    rank, shared = instruction.aval.ndim, len(batch[0])
    summed = range(rank, rank + len(depths))
    places = [range(shared, shared + len(free[0])), range(shared + len(free[0]), rank)]
    factors = []
    for side, x in enumerate(operands):
        ordered = builder.transpose(x, batch[side] + free[side] + contracted[side])
        axes = [*range(shared), *places[side], *summed]
        factors.append(builder.broadcast(ordered, instruction.shape + depths, axes))
    times, plus = (and_, or_) if instruction.aval.kind == "b" else (mul, add)
    terms = builder.add(times, *factors)
    return builder.add(_REDUCTION_WITH[plus], terms, axes=tuple(summed)) if depths else terms
