"""Putting a graph's nodes in an order in which they can run.

The standard asks for one, but tools that edit a model append their nodes, and runtimes allow that:

    y = Relu(h);  h = Cast(x)    =>    h = Cast(x);  y = Relu(h)
"""

from __future__ import annotations

import collections
import heapq
from collections.abc import Sequence, Set

from onnx import AttributeProto, NodeProto


def _reads(node: NodeProto) -> set[str]:
    """Its inputs, and what its bodies take from the graphs around them."""
    names = set(node.input)
    for body in (each.g for each in node.attribute if each.type == AttributeProto.GRAPH):
        used = {each.name for each in body.output}.union(*map(_reads, body.node))
        given = {each.name for each in (*body.input, *body.initializer)}
        names |= used.difference(given, *(each.output for each in body.node))
    return names - {""}


def in_running_order(nodes: Sequence[NodeProto], visible: Set[str]) -> list[NodeProto]:
    """Each node keeps its place unless it must wait. Those that can never run come last."""
    missing = [_reads(node) - visible for node in nodes]
    waiting = collections.defaultdict(list)
    for number, names in enumerate(missing):
        for name in names:
            waiting[name].append(number)
    ready, order = [number for number, names in enumerate(missing) if not names], []
    while ready:
        order.append(node := nodes[heapq.heappop(ready)])
        for name in node.output:
            for number in waiting.pop(name, ()):
                missing[number].remove(name)
                if not missing[number]:
                    heapq.heappush(ready, number)
    return order + [node for node, names in zip(nodes, missing) if names]
