"""An array is updated after the reads of its old value, so that it need not be copied first.

    b = scatter(a, i, x);  y = gather(a, j)    =>    y = gather(a, j);  b = scatter(a, i, x)

Whatever needs the update waits with it, and effects keep their order.
"""

from __future__ import annotations

from minijax.lowering.hlo.graph import Computation, Instruction, rewrite
from minijax.primitives.indexing import gather_p, scatter_p
from minijax.primitives.movement import slice_p


def _reorder(computation: Computation) -> Computation:
    last_read = {
        each.operands[0]: position
        for position, each in enumerate(computation.instructions)
        if each.opcode in (gather_p, slice_p)
    }
    turns: dict[Instruction, float] = {}
    last_effect = 0.0
    for position, each in enumerate(computation.instructions):
        each.params = each.with_computations(_reorder)
        turn = max([position, *(turns.get(operand, 0) for operand in each.operands)])
        if each.opcode is scatter_p:
            turn = max(turn, last_read.get(each.operands[0], -1) + 0.5)
        if each.has_effects:
            turn = last_effect = max(turn, last_effect)
        turns[each] = turn
    in_order = sorted(computation.instructions, key=turns.__getitem__)
    return Computation(computation.parameters, in_order, computation.results)


def update_late(computation: Computation) -> Computation:
    if not any(each.opcode is scatter_p for each in computation.all_instructions()):
        return computation
    return _reorder(rewrite(computation))  # a copy, whose instructions may be changed
