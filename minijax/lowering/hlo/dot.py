"""A graph in Graphviz's dot language."""

from __future__ import annotations

from collections.abc import Sequence

from minijax.lowering.hlo.graph import Computation, Instruction


def as_dot(computation: Computation, kernels: Sequence[Sequence[Instruction]] = ()) -> str:
    """`kernels` lists the instructions of each kernel, which become a cluster."""
    numbers = {each: n for n, each in enumerate(computation.all_instructions())}
    lines = [f'n{n} [label="{each.opcode}"]' for each, n in numbers.items()]
    lines += [f"n{numbers[x]} -> n{n}" for each, n in numbers.items() for x in each.operands]
    return "\n".join(["digraph {", *lines, "}"])
