"""What `jit` asks of a back end, for whichever device it is given."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

from minijax.backends.cpu import executable as cpu
from minijax.backends.cpu import memory
from minijax.backends.gpu import executable as gpu
from minijax.backends.gpu.device import RULES, GpuDevice, connected
from minijax.core.abstract import ShapedArray
from minijax.core.devices import Device
from minijax.lowering.fusion.program import Program
from minijax.lowering.hlo.graph import Rule

Executable = cpu.Executable | gpu.Executable


def rules_for(platform: str) -> Sequence[Rule]:
    """The rewrites of the graph that only this platform wants."""
    return RULES if platform == "gpu" else ()


def build(device: Device, program: Program, out_avals: Sequence[ShapedArray]) -> Executable:
    if isinstance(device, GpuDevice):
        return gpu.Executable(device.cuda, program)
    return cpu.Executable(program, out_avals)


def _references(holder: list[Any]) -> int:
    return sys.getrefcount(holder[0])


_WHEN_ALONE = _references([object()])


def overwritable(device: Device, holder: list[Any], aval: ShapedArray) -> Any:
    """The one buffer in the list if nothing else can see its memory, and otherwise a copy."""
    is_alone = _references(holder) == _WHEN_ALONE
    buffer = holder.pop()
    if isinstance(device, GpuDevice):
        return buffer if is_alone and buffer.is_ours else device.duplicate(buffer, aval)
    return buffer if is_alone and memory.is_ours(buffer) else memory.duplicate(buffer)


def release_unused() -> None:
    memory.release_unused()
    for device in list(connected.values()):
        device.release_unused()
