"""Schedules: how the loops of a nest are cut into blocks, vectorised and unrolled.

A schedule changes the order of the work, never the work. It depends on the processor but not on the
number of threads, so a reduction gives the same bits however many there are.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from minijax.backends.cpu.target import target
from minijax.lowering.fusion.expressions import NOT_NEGATIVE
from minijax.lowering.fusion.index import (
    Clamp,
    Index,
    Loaded,
    Variable,
    extent_of,
    index_of,
)
from minijax.lowering.fusion.nests import MATHS_COST, indices_of, operation_cost
from minijax.lowering.fusion.program import Mode, Nest

LONGEST_SHUFFLED_STRIDE = 4
MOST_BORDERS = 6
UNROLLING_BUDGET = 320  # expressions after unrolling
TRANSPOSED_SQUARE, JAMMED_ROWS = 8, 4


class Schedule(NamedTuple):
    vector: Variable | None  # the loop that runs in lanes; it becomes the innermost of its kind
    lanes: int
    unrolled: tuple[Variable, ...]
    jammed: tuple[Variable, int] | None = None  # an outer loop, of which several steps run together


def work_of(nest: Nest) -> int:
    """Roughly, the processor cycles that a nest takes."""
    scattered = 8 * any(type(a) is Loaded for index in indices_of(nest) for a in index.terms)
    cost = operation_cost(nest) + 3 * (len(nest.loads) + len(nest.stores)) + scattered
    return nest.size * cost // 16


def borders(nests: Sequence[Nest], variable: Variable) -> list[int]:
    """Where to cut a loop so that no pad or concatenation changes sides within a part."""
    tests = [x.index for nest in nests for x in nest.expressions if x.operation is NOT_NEGATIVE]
    for atom in (a for nest in nests for index in indices_of(nest) for a in index.atoms()):
        if type(atom) is Clamp:
            tests += [atom.inner - atom.low, atom.inner * -1 + atom.high]
    cuts = set()
    for test in tests:
        if len(test.terms) == 1 and (step := test.terms.get(variable)):
            cuts.add(-(test.constant // step) if step > 0 else test.constant // -step + 1)
    inside = sorted(cut for cut in cuts if 0 < cut < variable.extent)
    return [0, *(inside if len(inside) <= MOST_BORDERS else ()), variable.extent]


def _lane_stride(index: Index, variable: Variable, lanes: int) -> int | None:
    """The distance between neighbouring lanes. A division does no harm if no vector crosses it."""
    stride = index.stride(variable)
    if stride is None and variable.extent % lanes == 0:
        if any(type(atom) is Loaded and variable in atom.variables for atom in index.atoms()):
            return None
        lane = Variable("lane", lanes)
        split = index_of(Variable("vector", variable.extent // lanes)) * lanes + index_of(lane)
        return index.substitute({variable: split}, index_of).stride(lane)
    return stride


def _access_cost(stride: int | None, active: float, is_store: bool) -> float:
    if stride is None:
        return 3 * active
    if abs(stride) <= 1:
        return 1 if stride else 0.25
    if abs(stride) <= LONGEST_SHUFFLED_STRIDE:
        return min(2 * abs(stride), active)
    return (2.5 if is_store else 2) * active


def _cost_per_element(nest: Nest, variable: Variable, lanes: int, operations: int) -> float:
    active = variable.extent / -(-variable.extent // lanes)
    steps = extent_of(nest.reduced)
    cost: float = operations
    for load in nest.loads:
        cost += _access_cost(_lane_stride(load.index, variable, lanes), active, False)
    for store in nest.stores:
        if store.mode is Mode.REDUCE and variable in nest.reduced:
            cost += 1 + 10 * active / steps  # the lanes are combined at the end
        else:
            each = _access_cost(_lane_stride(store.offset, variable, lanes), active, True)
            cost += 1 + each / steps if store.mode is Mode.REDUCE else each
    return cost / active


def _interleaving(nest: Nest, variable: Variable, lanes: int, operations: int) -> int:
    """Several registers for each value hide the latency of a long chain or of a running total."""
    offsets = [load.index for load in nest.loads]
    offsets += [store.offset for store in nest.stores if store.mode is not Mode.REDUCE]
    totals = sum(store.mode is Mode.REDUCE for store in nest.stores)
    factor = 4 if totals or operations >= MATHS_COST else 2
    if totals > 2 or len(nest.expressions) > 32 or operations >= 2 * MATHS_COST:
        factor = 1 if totals > 4 or len(nest.expressions) > 100 else 2
    while factor > 1 and (
        factor * lanes > variable.extent
        or (variable.extent % (factor * lanes) and variable.extent < 4 * factor * lanes)
        or any(_lane_stride(x, variable, factor * lanes) not in (-1, 0, 1) for x in offsets)
    ):
        factor //= 2
    return factor


def _jammed(nest: Nest, vector: Variable | None, lanes: int, operations: int) -> Schedule | None:
    """Rows of a cheap reduction overlap their latencies; a transposition goes by squares."""
    if operations >= MATHS_COST or len(nest.expressions) > 16 or nest.size < 256:
        return None
    if nest.reduced:
        outer = [v for v in nest.variables if v is not vector and v not in nest.reduced]
        is_short = vector is None or (vector in nest.reduced and vector.extent < 32 * lanes)
        if is_short and outer and outer[-1].extent >= JAMMED_ROWS and len(nest.stores) == 1:
            return Schedule(vector, lanes if vector else 1, (), (outer[-1], JAMMED_ROWS))
        return None
    side = min(lanes, TRANSPOSED_SQUARE)
    long = [] if nest.ordered else [v for v in nest.variables if v.extent >= side]
    for written, read in itertools.permutations(long, 2):
        if all(store.offset.stride(written) == 1 for store in nest.stores) and any(
            load.index.stride(read) == 1 and abs(load.index.stride(written) or 0) >= side
            for load in nest.loads
        ):
            return Schedule(written, side, (), (read, side))
    return None


def choose_schedule(nest: Nest) -> Schedule:
    varying = [each.dtype.itemsize for each in nest.expressions if each.variables]
    widest = max([*varying, *(store.value.dtype.itemsize for store in nest.stores)])
    lanes, operations = target().vector_bytes // max(widest, 2), operation_cost(nest)
    best, vector = 0.9 * (operations + len(nest.loads) + len(nest.stores)), None
    # A few elements are better off in scalar registers, unless they share a maths routine.
    in_lanes = nest.size > 4 or operations >= MATHS_COST
    for variable in reversed(nest.variables if in_lanes else ()):
        cost = _cost_per_element(nest, variable, lanes, operations)
        if variable not in nest.ordered and cost < 0.99 * best:
            best, vector = cost, variable
    unrolled: list[Variable] = []
    size = len(nest.expressions) + operations
    for variable in reversed(nest.variables):
        if variable is vector:
            if nest.size > 64:
                break
        elif (
            variable in nest.ordered
            or variable.extent > 8
            or size * variable.extent > UNROLLING_BUDGET
        ):
            break
        else:
            unrolled.insert(0, variable)
            size *= variable.extent
    if not unrolled and (jammed := _jammed(nest, vector, lanes, operations)):
        return jammed
    if vector is None:
        return Schedule(None, 1, tuple(unrolled))
    factor = 1 if unrolled else _interleaving(nest, vector, lanes, operations)
    return Schedule(vector, factor * lanes, tuple(unrolled))


class Piece(NamedTuple):
    """`count` runs of `size` iterations of a loop, from `start`."""

    start: int
    size: int
    count: int  # type: ignore[assignment]


def pieces(cuts: Sequence[int], size: int) -> list[Piece]:
    """Each part between two cuts as whole runs of `size`, and a shorter one for the rest."""
    found = []
    for start, stop in itertools.pairwise(cuts):
        count, rest = divmod(stop - start, size)
        found += [Piece(start, size, count), Piece(stop - rest, rest, 1)]
    return [piece for piece in found if piece.size and piece.count]


class Tiling(NamedTuple):
    """Loops cut into blocks: in a block `outer` are fixed, `tiled` is cut and `inner` are whole."""

    outer: tuple[Variable, ...]
    tiled: Variable | None
    inner: tuple[Variable, ...]
    pieces: Sequence[Piece]

    @property
    def block_count(self) -> int:
        return extent_of(self.outer) * sum(piece.count for piece in self.pieces)

    @property
    def block_size(self) -> int:
        return max(piece.size for piece in self.pieces) * extent_of(self.inner)


def _tile_size(extent: int, wanted: int, multiple: int) -> int:
    """Close to `wanted`; a divisor if there is one, since a remainder needs code of its own."""
    if 4 * extent <= 5 * wanted:
        return extent
    for unit in (multiple, max(1, multiple // 4)):
        sizes = range(wanted * 5 // 4 // unit * unit, wanted // 2, -unit)
        if found := [size for size in sizes if extent % size == 0]:
            return min(found, key=lambda size: abs(size - wanted))
    even = -(-extent // -(-extent // wanted))
    return min(extent, -(-even // multiple) * multiple)


def tile(
    variables: Sequence[Variable], wanted: int, multiple: int = 1, nests: Sequence[Nest] = ()
) -> Tiling:
    """Blocks of about `wanted` iterations; where it can, a `multiple` of that many."""
    if not variables:
        return Tiling((), None, (), [Piece(0, 1, 1)])
    axis = len(variables) - 1
    while axis and extent_of(variables[axis:]) <= wanted:
        axis -= 1
    tiled, inner = variables[axis], tuple(variables[axis + 1 :])
    multiple = -(-multiple // extent_of(inner)) if multiple % extent_of(inner) == 0 else 1
    size = _tile_size(tiled.extent, max(multiple, wanted // extent_of(inner)), multiple)
    is_innermost = any(nest.variables[-1] is tiled for nest in nests)
    cuts = borders(nests, tiled) if is_innermost else [0, tiled.extent]
    return Tiling(tuple(variables[:axis]), tiled, inner, pieces(cuts, size))
