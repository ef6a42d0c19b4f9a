"""Removal of arrays with no elements, so that no later stage meets a loop with no iterations.

sum(f32[0,3], axis 0)   =>   zeros[3]            concatenate(f32[0], x)   =>   x
"""

from __future__ import annotations

import numpy as np

from minijax.lowering.hlo.graph import GraphBuilder, Instruction, constant_p
from minijax.primitives.contraction import dot_p
from minijax.primitives.indexing import scatter_p
from minijax.primitives.movement import concatenate_p, pad_p
from minijax.primitives.reductions import REDUCTIONS, identity_of


def remove_empty(builder: GraphBuilder, instruction: Instruction) -> Instruction | None:
    opcode, operands = instruction.opcode, instruction.operands
    if opcode.multiple_results or opcode is constant_p or opcode.effectful:
        return None
    shape, dtype = instruction.shape, instruction.dtype
    if not instruction.aval.size:
        return builder.constant(np.zeros(shape, dtype))
    if opcode in REDUCTIONS and not operands[0].aval.size:
        return builder.full(shape, identity_of(REDUCTIONS[opcode], dtype), dtype)
    if opcode is dot_p and not operands[0].aval.size:
        return builder.full(shape, 0, dtype)
    if opcode is pad_p and not operands[0].aval.size:
        return builder.broadcast(operands[1], shape, ())
    if opcode is scatter_p and not operands[1].aval.size:
        return operands[0]
    if opcode is concatenate_p:
        kept = [operand for operand in operands if operand.aval.size]
        if len(kept) < len(operands):
            return builder.add(opcode, *kept, **instruction.params) if kept[1:] else kept[0]
    return None
