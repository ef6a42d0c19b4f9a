"""The text form of a graph.

computation(p0: f32[3]) {
  t1: f32[3] = sin(p0)
  return t1
}
"""

from __future__ import annotations

from minijax.lowering.hlo.graph import Computation, Instruction, constant_p


def _type(instruction: Instruction) -> str:
    if instruction.opcode.multiple_results:
        return f"({', '.join(aval.str_short() for aval in instruction.aval)})"
    return instruction.aval.str_short()


def _lines(computation: Computation, title: str, names: dict[Instruction, str]) -> list[str]:
    def define(instruction: Instruction, prefix: str) -> str:
        return f"{names.setdefault(instruction, f'{prefix}{len(names)}')}: {_type(instruction)}"

    lines = [f"{title}({', '.join(define(each, 'p') for each in computation.parameters)}) {{"]
    for instruction in computation.instructions:
        arguments = [names[operand] for operand in instruction.operands]
        inner = instruction.computations()
        if instruction.opcode is constant_p:
            value = instruction.params["value"]
            arguments.append(" ".join(str(value).split()) if value.size <= 8 else "...")
        elif not inner:
            shown = {k: getattr(v, "__name__", v) for k, v in instruction.params.items()}
            arguments += [f"{name}={value}" for name, value in shown.items() if name != "weak_type"]
        lines.append(f"  {define(instruction, 't')} = {instruction.opcode}({', '.join(arguments)})")
        titles = instruction.params if len(instruction.params) > 1 else ["case"] * len(inner)
        for each, name in zip(inner, titles):
            lines += ["    " + line for line in _lines(each, name, names)]
    return [*lines, f"  return {', '.join(names[result] for result in computation.results)}", "}"]


def as_text(computation: Computation) -> str:
    return "\n".join(_lines(computation, "computation", {}))
