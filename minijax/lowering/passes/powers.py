"""A power with a small whole or half exponent becomes multiplications and a square root.

    x ** 2.0   =>   x * x            x ** -1.5   =>   1 / (x * sqrt(x))

The result is rounded once, as that of `pow` is: several steps are taken in float64 for a float32.
"""

from __future__ import annotations

import functools
import math

from minijax.core.dtypes import FLOAT32, FLOAT64
from minijax.lowering.hlo.graph import GraphBuilder, Instruction, scalar_constant
from minijax.primitives.elementwise import abs_, div, eq, mul, select_p
from minijax.primitives.transcendental import pow_, sqrt

ONE_STEP = (-1, 0.5, 1, 2)
LARGEST_EXPONENT = 6  # no such power of a float32 leaves the range of float64


def expand_power(builder: GraphBuilder, instruction: Instruction) -> Instruction | None:
    if instruction.opcode is not pow_ or instruction.dtype not in (FLOAT32, FLOAT64):
        return None
    x, exponent = instruction.operands[0], scalar_constant(instruction.operands[1])
    if not exponent or not abs(exponent) <= LARGEST_EXPONENT or exponent % 0.5:
        return None
    if exponent not in ONE_STEP:
        if instruction.dtype != FLOAT32:
            return None
        x = builder.convert(x, FLOAT64)

    def number(value: float) -> Instruction:
        return builder.full((), value, x.dtype)

    factors = []
    if exponent % 1:  # `pow` then ignores the sign of an infinity, and of a zero
        x = builder.add(select_p, builder.add(eq, x, number(-math.inf)), number(math.inf), x)
        factors.append(builder.add(sqrt, x))
    factors += [x] * int(abs(exponent))
    result = functools.reduce(lambda y, z: builder.add(mul, y, z), factors)
    result = builder.add(abs_, result) if exponent % 1 else result
    if exponent < 0:
        result = builder.add(div, number(1), result)
    result = builder.convert(result, instruction.dtype)
    return builder.broadcast(result, instruction.shape, range(result.aval.ndim))
