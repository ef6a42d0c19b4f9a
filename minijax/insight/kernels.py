"""A description of each launch of a program, on the CPU or on the GPU."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

from minijax.backends.gpu.steps import Launch, Multiply
from minijax.backends.pipeline import Pipeline
from minijax.lowering.fusion.contents import (
    fused_into,
    kernel_bytes,
    kernel_flops,
    nest_flops,
    operations_by_kernel,
    stored_by,
    traffic,
)
from minijax.lowering.fusion.index import extent_of
from minijax.lowering.fusion.program import (
    Kernel,
    LibraryCall,
    Loop,
    Product,
    Step,
    all_steps,
    kernels_of,
)
from minijax.lowering.fusion.text import kernel_text
from minijax.lowering.hlo.graph import Instruction
from minijax.primitives.contraction import dot_p

LIBRARY_REASON = "a library call takes and gives whole arrays"


@dataclasses.dataclass(frozen=True)
class KernelInfo:
    """One launch. In a loop, `flops` and `bytes` are those of one step."""

    number: int
    kind: str  # "fused", "product" or "library call"
    operations: tuple[str, ...]
    source_lines: tuple[str, ...]
    schedule: Any  # see `minijax.tuning`; a text on the GPU; None for a library call
    flops: int
    bytes: int
    why_not_fused: str | None  # with the kernel before it; None for the first
    in_loop: bool
    text: str = dataclasses.field(repr=False)  # its loops and formulas

    @property
    def is_library_call(self) -> bool:
        return self.kind == "library call"


@dataclasses.dataclass(frozen=True)
class Described:
    info: KernelInfo
    step: Step
    instructions: Sequence[Instruction]


def _library_facts(call: LibraryCall) -> dict[str, Any]:
    size = sum(buffer.aval.nbytes for buffer in (*call.inputs, *call.outputs))
    facts = {"kind": "library call", "schedule": None, "flops": 0, "bytes": size}
    return facts | {"why_not_fused": LIBRARY_REASON, "text": f"{call.instruction.opcode}(...)"}


def _cpu_facts(kernel: Kernel, pipeline: Pipeline) -> dict[str, Any]:
    return {
        "kind": "product" if isinstance(kernel, Product) else "fused",
        "schedule": pipeline.driver.schedules[kernel],
        "flops": kernel_flops(kernel),
        "bytes": kernel_bytes(kernel),
        "why_not_fused": kernel.why_apart,
        "text": kernel_text(kernel),
    }


def _launch_facts(launch: Launch) -> dict[str, Any]:
    nests = [stage.nest for stage in launch.stages()]
    loads = [(x.detail, x.index) for nest in nests for x in nest.loads]
    stores = [(x.buffer, x.offset) for nest in nests for x in nest.stores]
    grid = f"{launch.block_count} blocks of {launch.threads} threads"
    return {
        "kind": "fused",
        "schedule": f"{grid}, {launch.team} for each of {extent_of(launch.rows)} rows",
        "flops": sum(nest_flops(nest, launch.rows) for nest in nests),
        "bytes": sum(
            traffic(x for x in each if x[0] not in launch.own) for each in (loads, stores)
        ),
        "text": kernel_text(Kernel(nests, 0, [])).partition("\n")[2],
    }


def _multiply_facts(step: Multiply) -> dict[str, Any]:
    batch, rows, columns, depth = step.gemm[:4]
    sizes = rows * depth, depth * columns, rows * columns
    return {
        "kind": "library call",
        "schedule": None,
        "flops": 2 * batch * rows * columns * depth,
        "bytes": batch * sum(n * x.aval.dtype.itemsize for n, x in zip(sizes, step.buffers)),
        "text": f"cuBLAS: {batch} x matrix product {rows} x {depth} x {columns}",
    }


def _on_gpu(pipeline: Pipeline) -> list[tuple[Step, Sequence[Instruction], dict[str, Any]]]:
    kernels = kernels_of(pipeline.program)
    stored = {instruction for step in kernels for instruction in stored_by(step)}
    reasons = {step.instructions[0]: step.why_apart for step in kernels if isinstance(step, Kernel)}
    found: list[tuple[Step, Sequence[Instruction], dict[str, Any]]] = []
    for step in all_steps(pipeline.gpu_program.steps):
        if isinstance(step, LibraryCall):
            found.append((step, [step.instruction], _library_facts(step)))
        elif isinstance(step, Launch | Multiply):
            own, first = fused_into(step.instructions, stored), next(iter(step.instructions), None)
            has_product = any(x.opcode is dot_p for x in step.instructions)
            rest = "cuBLAS fuses nothing" if has_product else "it needs another grid of threads"
            why = {"why_not_fused": reasons.pop(first, rest) if first else rest}
            if isinstance(step, Multiply):
                own = [x for x in own if x.opcode is dot_p]
            facts = _launch_facts(step) if isinstance(step, Launch) else _multiply_facts(step)
            found.append((step, own, facts | why))
    return found


def describe_kernels(pipeline: Pipeline) -> list[Described]:
    if pipeline.platform == "gpu":
        program, found = pipeline.gpu_program, _on_gpu(pipeline)
    else:
        program = pipeline.program
        found = [
            (x, own, _cpu_facts(x, pipeline) if isinstance(x, Kernel) else _library_facts(x))
            for x, own in zip(kernels_of(program), operations_by_kernel(program))
        ]
    loops = (step for step in all_steps(program.steps) if isinstance(step, Loop))
    looped = {step for loop in loops for step in all_steps([loop])}
    described = []
    for number, (step, own, facts) in enumerate(found):
        facts["why_not_fused"] = facts["why_not_fused"] if number else None
        info = KernelInfo(
            number=number,
            operations=tuple(each.opcode.name for each in own),
            source_lines=tuple(dict.fromkeys(str(each.source) for each in own if each.source)),
            in_loop=step in looped,
            **facts,
        )
        described.append(Described(info, step, own))
    return described
