"""Which of a model's inputs and initialisers decide shapes.

Each value carries the set of names that its contents come from. `Shape` passes on none, so in

    Reshape(x, Concat(Shape(y), rest))

only `rest` decides a shape. Such an initialiser must stay a constant, and cannot be a parameter.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from minijax.onnx.graph import Graph
from minijax.onnx.reading import CALL

Sources = frozenset[str]
NONE: Sources = frozenset()


def shape_sources(graph: Graph) -> list[Sources]:
    """For each operand that must be known while tracing, the names that it comes from."""
    found: list[Sources] = []
    own = {name: frozenset({name}) for name in (*graph.inputs, *graph.constants)}
    _follow(graph, own, found)
    return found


def _follow(graph: Graph, sources: dict[str, Sources], found: list[Sources]) -> list[Sources]:
    """The sources of the graph's outputs. A name that `sources` lacks is a constant."""

    def of(names: Sequence[str]) -> Iterator[Sources]:
        return (sources.get(name, NONE) for name in names)

    for node in graph.nodes:
        operator, operands = node.operator, list(of(node.inputs))
        found += [x for n, x in enumerate(operands) if n in (*operator.known, *operator.decides)]
        if operator is CALL:
            body = node.graphs["body"]
            results = _follow(body, dict(zip(body.inputs, operands)), found)
        else:
            used = NONE.union(*(x for n, x in enumerate(operands) if n not in operator.type_only))
            for body in node.graphs.values():
                # A loop's later iterations can mix all of its operands.
                inner = dict(zip(body.captured, of(body.captured)))
                used = used.union(*_follow(body, inner | dict.fromkeys(body.inputs, used), found))
            results = [used] * len(node.outputs)
        sources.update((name, result) for name, result in zip(node.outputs, results) if name)
    return list(of(graph.outputs))
