"""What a graph means: a verifier and a NumPy evaluator, against which the passes are tested."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from minijax.core.abstract import ShapedArray
from minijax.core.array import from_numpy
from minijax.core.devices import quietly
from minijax.core.dtypes import BOOL, INT32
from minijax.core.trace import Params, Primitive
from minijax.lowering.hlo.graph import (
    Computation,
    Instruction,
    barrier_p,
    branch_p,
    constant_p,
    loop_p,
    result_p,
)


def run_on_host(opcode: Primitive, operands: Sequence[np.ndarray], params: Params) -> Any:
    """The result of one primitive on NumPy arrays. A callback gets copies, which it may keep."""
    if not (opcode.library and opcode.evaluate):
        return quietly(opcode.numpy, *operands, **params)
    results = opcode.evaluate(*(from_numpy(operand.copy()) for operand in operands), **params)
    return [result.known_value() for result in results]


def call_on_host(call: Instruction) -> Callable[[Sequence[np.ndarray]], list[np.ndarray]]:
    """What compiled code runs for a library call. It keeps nothing of the graph alive."""
    opcode, params = call.opcode, call.params
    declared = list(call.aval) if opcode.multiple_results else [call.aval]

    def run(operands: Sequence[np.ndarray]) -> list[np.ndarray]:
        results = run_on_host(opcode, operands, params)
        results = list(map(np.asarray, results if opcode.multiple_results else [results]))
        opcode.check_results("numpy", declared, results)
        return results

    return run


def evaluate(computation: Computation, *arguments: np.ndarray) -> list[np.ndarray]:
    values: dict[Any, Any] = dict(zip(computation.parameters, arguments, strict=True))
    for instruction in computation.instructions:
        opcode, params = instruction.opcode, instruction.params
        operands = [values[operand] for operand in instruction.operands]
        if opcode is constant_p:
            value = params["value"]
        elif opcode is result_p:
            value = operands[0][params["index"]]
        elif opcode is barrier_p:
            value = operands
        elif opcode is branch_p:
            value = evaluate(params["branches"][int(operands[0])], *operands[1:])
        elif opcode is loop_p:
            count = len(operands) - len(instruction.aval)
            while evaluate(params["condition"], *operands)[0]:
                operands[count:] = evaluate(params["body"], *operands)
            value = operands[count:]
        else:
            value = run_on_host(opcode, operands, params)
        values[instruction] = value if opcode.multiple_results else np.asarray(value)
    return [values[result] for result in computation.results]


def _control_fits(instruction: Instruction) -> bool:
    results = [[x.aval for x in inner.results] for inner in instruction.computations()]
    operands = [operand.aval for operand in instruction.operands]
    if instruction.opcode is loop_p:
        carry = operands[len(operands) - len(results[1]) :]
        return results == [[ShapedArray((), BOOL)], carry]
    if instruction.opcode is branch_p:
        return operands[0] == ShapedArray((), INT32) and all(x == results[0] for x in results)
    return True


def verify(computation: Computation) -> None:
    """Raise TypeError unless operands come before their users and every type follows its rule."""
    defined = set(computation.parameters)
    for instruction in computation.instructions:
        opcode, operands = instruction.opcode, instruction.operands
        if not defined.issuperset(operands):
            raise TypeError(f"{instruction} uses an instruction that does not come before it.")
        avals = [operand.aval for operand in operands]
        for inner in instruction.computations():
            verify(inner)
            if [each.aval for each in inner.parameters] != avals[opcode is branch_p :]:
                raise TypeError(f"{instruction} does not give its computation the right types.")
        if not _control_fits(instruction):
            raise TypeError(f"{instruction} does not get the right types from its computations.")
        if opcode is result_p:
            expected = avals[0][instruction.params["index"]]
        else:
            expected = (
                instruction.aval
                if opcode is constant_p
                else opcode.shape(*avals, **instruction.params)
            )
        if (list(expected) if opcode.multiple_results else expected) != instruction.aval:
            raise TypeError(f"{instruction} should have the type {expected}.")
        defined.add(instruction)
    if not defined.issuperset(computation.results):
        raise TypeError("A result is not an instruction of its computation.")
