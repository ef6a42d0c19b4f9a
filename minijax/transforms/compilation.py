"""From a jaxpr to native code, and running that code on arrays."""

from __future__ import annotations

import collections
from collections.abc import Hashable, Sequence
from typing import Any

from minijax.backends.platforms import Executable, build, overwritable, rules_for
from minijax.core.abstract import ShapedArray
from minijax.core.array import Array, ConcreteArray
from minijax.core.config import state
from minijax.core.devices import Device, Place, common_place
from minijax.core.jaxpr import Jaxpr, Literal, cached_on_jaxpr
from minijax.core.locks import fork_safe_lock
from minijax.core.staging import stage_closed
from minijax.core.trace import (
    HigherOrderPrimitive,
    Params,
    Primitive,
    check_finite,
    require_concrete,
)
from minijax.lowering.fusion.program import Program
from minijax.lowering.fusion.stages import fuse
from minijax.lowering.lower import lower
from minijax.lowering.passes import optimize

MOST_EAGER_LOOPS = 256


def match_donations(
    inputs: Sequence[ShapedArray], outputs: Sequence[ShapedArray], donated: Sequence[bool]
) -> dict[int, int]:
    """For each result that can take over a donated argument's memory, that argument."""
    free = collections.defaultdict(collections.deque)  # type: ignore[var-annotated]
    for position, aval in enumerate(inputs):
        if position < len(donated) and donated[position] and aval.kind != "0":
            free[aval.shape, aval.dtype].append(position)
    keys = enumerate((aval.shape, aval.dtype) for aval in outputs)
    return {position: free[key].popleft() for position, key in keys if free[key]}


def fused_program(
    jaxpr: Jaxpr,
    constants: Sequence[Array] = (),
    donations: dict[int, int] | None = None,
    platform: str = "cpu",
) -> Program:
    return fuse(optimize(lower(jaxpr, constants), rules_for(platform)), donations)


class CompiledJaxpr:
    """A jaxpr whose first inputs are `constants`, as native code for each device that runs it."""

    def __init__(
        self, jaxpr: Jaxpr, name: str, constants: Sequence[Array] = (), donated: Sequence[bool] = ()
    ) -> None:
        # A copy, since the cache on the original may hold this object: a cycle would die late.
        self.jaxpr, self.constants = Jaxpr(jaxpr.invars, jaxpr.outvars, jaxpr.eqns), constants
        self.name, self.out_avals = name, jaxpr.out_avals
        self.donations = match_donations(jaxpr.in_avals[len(constants) :], self.out_avals, donated)
        self._executables: dict[Device, Executable] = {}

    def program(self, device: Device) -> Program:
        return fused_program(self.jaxpr, self.constants, self.donations, device.platform)

    def on(self, device: Device) -> Executable:
        if device not in self._executables:
            self._executables[device] = build(device, self.program(device), self.out_avals)
        return self._executables[device]

    def __call__(self, arrays: Sequence[Any], place: Place | None = None) -> list[Array]:
        require_concrete(arrays)
        place = place or common_place([array.place for array in arrays])
        device = place.device
        run, buffers = self.on(device).run, [array.buffer_on(device) for array in arrays]
        for position in self.donations.values():
            holder, buffers[position] = [buffers[position]], None
            arrays[position].delete()
            buffers[position] = overwritable(device, holder, arrays[position].aval)
        results: list[Array] = [
            ConcreteArray(aval, buffer, place)
            for aval, buffer in zip(self.out_avals, run(*buffers))
        ]
        if state.settings.debug_nans or state.settings.debug_infs:
            check_finite(f"jit({self.name})", results)
        return results


@cached_on_jaxpr
def _compiled(jaxpr: Jaxpr, name: str) -> CompiledJaxpr:
    return CompiledJaxpr(jaxpr, name)


def run_compiled(jaxpr: Jaxpr, operands: Sequence[Array], name: str) -> list[Array]:
    return _compiled(jaxpr, name)(operands)


def _parameter_key(value: Any) -> Hashable:
    if isinstance(value, Jaxpr):
        return structure_of(value)
    if type(value) is tuple:
        return tuple(map(_parameter_key, value))
    return None if callable(value) else value  # a derivative or batching rule never runs


def _parameters_key(primitive: Primitive, params: Params) -> Hashable:
    if not isinstance(primitive, HigherOrderPrimitive):
        return tuple(params.items())
    return _parameter_key(tuple(params.values()))


@cached_on_jaxpr
def structure_of(jaxpr: Jaxpr) -> Hashable:
    """A value that is equal for jaxprs that compile to the same code."""
    numbers: dict[Any, int] = {var: number for number, var in enumerate(jaxpr.invars)}

    def uses(atoms: Sequence[Any]) -> Hashable:
        return tuple(
            [
                (x.aval, x.val.known_value().tobytes()) if type(x) is Literal else numbers[x]
                for x in atoms
            ]
        )

    parts: list[Hashable] = [tuple(jaxpr.in_avals)]
    for primitive, invars, outvars, params, _ in jaxpr.eqns:
        parts.append((primitive, uses(invars), _parameters_key(primitive, params)))
        numbers.update((var, len(numbers)) for var in outvars)
    return *parts, uses(jaxpr.outvars)


_eager_loops: collections.OrderedDict[Hashable, CompiledJaxpr] = collections.OrderedDict()
_eager_loops_lock = fork_safe_lock()


def run_by_structure(
    primitive: Primitive, operands: Sequence[Array], params: Params
) -> list[Array]:
    """Run a loop outside `jit`. Its body is traced anew each time, but compiled once."""
    avals = [operand.aval for operand in operands]
    key = primitive, tuple(avals), _parameters_key(primitive, params), state.settings
    with _eager_loops_lock:
        compiled = _eager_loops.pop(key, None)
    if compiled is None:
        jaxpr = stage_closed(lambda *args: primitive.bind(*args, **params), avals)
        compiled = CompiledJaxpr(jaxpr, primitive.name)
    with _eager_loops_lock:
        _eager_loops[key] = compiled
        if len(_eager_loops) > MOST_EAGER_LOOPS:
            _eager_loops.popitem(last=False)
    return compiled(operands)


def forget_eager_loops() -> None:
    with _eager_loops_lock:
        _eager_loops.clear()
