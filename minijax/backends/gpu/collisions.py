"""Scatters, whose windows may overlap, as nests that all threads can run at once.

An update that combines becomes atomic. For one that overwrites, the last window must win, as it
does on the CPU, so the windows first hold an election for each element:

    winner[offset] = 0;   winner[offset] max= number;   if winner[offset] == number: write
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from minijax.core.abstract import ShapedArray
from minijax.core.dtypes import BOOL, INT32, INT64
from minijax.lowering.fusion.elements import all_of
from minijax.lowering.fusion.expressions import Buffer, Expressions
from minijax.lowering.fusion.index import flat_index
from minijax.lowering.fusion.program import Mode, Nest, Store
from minijax.primitives.elementwise import eq, maximum


def without_order(make: Expressions, nests: Sequence[Nest]) -> Iterator[tuple[Nest, bool]]:
    """Nests in which only running totals have an order, and whether their updates may collide."""
    for nest in nests:
        store = nest.stores[0]
        windows = [variable for variable in nest.variables if variable in nest.ordered]
        if store.mode is not Mode.UPDATE or not windows:
            yield nest, False
        elif store.combiner or store.is_unique:
            yield Nest(nest.variables, nest.stores), not store.is_unique
        else:
            dtype = INT32 if nest.size < 2**31 else INT64
            number = make.position(flat_index(windows), dtype)
            winners = Buffer(ShapedArray((store.buffer.aval.size,), dtype))
            vote = Store(winners, store.offset, number, Mode.UPDATE, maximum, store.guard)
            clear = vote._replace(value=make.constant(0, dtype), combiner=None)
            has_won = make.apply(eq, [make.load(winners, store.offset), number], BOOL)
            guard = all_of(make, [store.guard, has_won] if store.guard else [has_won])
            for each in (clear, vote, store._replace(guard=guard)):
                yield Nest(nest.variables, (each,)), each is vote
