"""From ONNX's messages to a `Graph`, with every node checked against the standard's schema.

A malformed graph raises at once. What is only unsupported is collected, so that one error names
it all. A call of a function becomes a node that holds the function's body.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, defs, helper

from minijax.core.array import Array
from minijax.onnx.errors import ModelError, UnsupportedError
from minijax.onnx.graph import Graph, Node, Value
from minijax.onnx.ordering import in_running_order
from minijax.onnx.registry import NEWEST_OPSET, OLDEST_OPSET, Operator, find_operator
from minijax.onnx.tensors import read_tensor

STANDARD_DOMAINS = ("", "ai.onnx")


class Context(NamedTuple):
    """What the nodes of one model or function body are read with."""

    opset: int | None
    bindings: dict[str, AttributeProto]  # the attributes of the call
    callers: tuple[tuple[str, ...], ...] = ()


def standard_opset(imports: Iterable[Any]) -> int | None:
    return next((each.version for each in imports if each.domain in STANDARD_DOMAINS), None)


def _call(*operands: Value, body: Callable[..., Any], node: Node) -> Any:
    left_out = len(node.graphs["body"].inputs) - len(operands)
    return body(*operands, *[None] * left_out)


CALL = Operator(_call, takes_node=True)


@functools.cache
def _schema(name: str, opset: int) -> defs.OpSchema | None:
    return defs.get_schema(name, opset) if defs.has(name, opset) else None


class Reader:
    def __init__(self, path: Path | None = None, functions: Iterable[FunctionProto] = ()) -> None:
        self.path = path
        self.functions = {(each.domain, each.name, each.overload): each for each in functions}
        self.unsupported: set[str] = set()

    @contextlib.contextmanager
    def collecting(self, prefix: str = "") -> Iterator[None]:
        try:
            yield
        except UnsupportedError as error:
            self.unsupported.add(f"{prefix}{error}")

    def finish(self) -> None:
        if self.unsupported:
            listed = "".join(f"\n  {each}" for each in sorted(self.unsupported))
            raise UnsupportedError(f"The model uses what minijax.onnx does not support:{listed}")

    def graph(self, proto: GraphProto, context: Context, outer: Iterable[str] = ()) -> Graph:
        constants = {}
        for tensor in proto.initializer:
            with self.collecting():
                constants[tensor.name] = read_tensor(tensor, self.path)
        if proto.sparse_initializer:
            self.unsupported.add("sparse initialisers")
        stored = [each.name for each in proto.initializer]
        stored += [each.values.name for each in proto.sparse_initializer]
        inputs, outputs = ([each.name for each in side] for side in (proto.input, proto.output))
        return self._body(proto.node, inputs, outputs, constants, stored, context, set(outer))

    def function(self, proto: FunctionProto, caller: Context) -> Graph:
        """The body for one call, whose attributes are the bindings of `caller`."""
        defaults = {each.name: each for each in proto.attribute_proto}
        opset = standard_opset(proto.opset_import) or caller.opset
        context = Context(opset, defaults | caller.bindings, caller.callers)
        return self._body(proto.node, [*proto.input], [*proto.output], {}, [], context, set())

    def _body(
        self,
        protos: Iterable[NodeProto],
        inputs: list[str],
        outputs: list[str],
        constants: dict[str, Array],
        stored: Sequence[str],
        context: Context,
        outer: set[str],
    ) -> Graph:
        local, nodes = {*inputs, *stored}, []
        captured: dict[str, None] = {}  # a set with an order
        visible = outer | local

        def use(names: Iterable[str], user: str) -> None:
            for name in names:
                if not name or name not in visible:
                    raise ModelError(f"{user} uses {name!r}, which nothing before it defines.")
                if name not in local:
                    captured[name] = None

        for proto in in_running_order([*protos], visible):
            label = f"{proto.op_type} node {proto.name or next(iter(proto.output), '')!r}"
            use(filter(None, proto.input), label)
            with self.collecting():
                nodes.append(self._node(proto, label, context, visible))
                use(nodes[-1].captured, label)
            for name in filter(None, proto.output):
                if name in local:
                    raise ModelError(f"{label} defines {name!r} a second time.")
                local.add(name)
                visible.add(name)
        use(outputs, "An output")
        return Graph(inputs, outputs, constants, nodes, [*captured])

    def _node(self, proto: NodeProto, label: str, context: Context, visible: set[str]) -> Node:
        inputs, outputs = [*proto.input], [*proto.output]
        given = {
            each.name: context.bindings[each.ref_attr_name] if each.ref_attr_name else each
            for each in proto.attribute
            if not each.ref_attr_name or each.ref_attr_name in context.bindings
        }
        key = (proto.domain, proto.op_type, proto.overload)
        if key in self.functions:
            if key in context.callers:
                raise ModelError(f"The function {proto.op_type} calls itself.")
            caller = Context(context.opset, given, (*context.callers, key))
            body = self.function(self.functions[key], caller)
            if len(inputs) > len(body.inputs) or len(outputs) > len(body.outputs):
                raise ModelError(f"{label} has more inputs or outputs than its function.")
            return Node(CALL, label, inputs, outputs, {"body": body})
        # Before the operator can be refused, so that what its bodies lack is named too.
        graphs = {
            name: self.graph(each.g, context, visible)
            for name, each in given.items()
            if each.type == AttributeProto.GRAPH
        }
        operator, schema, opset = _look_up(proto, context.opset)
        _check_form(proto, label, given, schema)
        node = Node(operator, label, inputs, outputs, {}, opset, schema, _with(proto, given))
        for name, each in given.items():
            with self.collecting(f"{proto.op_type} with "):
                if name not in operator.attributes or name not in schema.attributes:
                    raise UnsupportedError(f"the attribute {name}")
                value = graphs[name] if name in graphs else self._attribute(each)
                node.attributes[name] = operator.attributes[name](value)
        if operator.check:
            with self.collecting(f"{proto.op_type} with "):
                operator.check(node)
        return node

    def _attribute(self, proto: AttributeProto) -> Any:
        if proto.type == AttributeProto.TENSOR:
            return read_tensor(proto.t, self.path)
        if proto.type == AttributeProto.STRING:
            return proto.s.decode(errors="replace")
        if proto.type == AttributeProto.STRINGS:
            return [each.decode(errors="replace") for each in proto.strings]
        return helper.get_attribute_value(proto)


def _with(proto: NodeProto, attributes: dict[str, AttributeProto]) -> NodeProto:
    """The node with its references to a caller's attributes resolved, and without its tensors.

    It is a copy, as a part of the model's message would keep all of that message in memory.
    """
    copy = NodeProto(op_type=proto.op_type)
    copy.input.extend(f"input{n}" if name else "" for n, name in enumerate(proto.input))
    copy.output.extend(f"output{n}" if name else "" for n, name in enumerate(proto.output))
    for name, each in attributes.items():
        if each.type not in (each.TENSOR, each.GRAPH) and isinstance(name, str):
            copy.attribute.append(each)
            copy.attribute[-1].name = name
    return copy


def _look_up(proto: NodeProto, opset: int | None) -> tuple[Operator, defs.OpSchema, int]:
    name = proto.op_type
    if proto.domain not in STANDARD_DOMAINS:
        raise UnsupportedError(f"the operator {proto.domain}.{name}")
    if opset is None:
        raise ModelError("The model imports no opset of the standard operators.")
    if not 0 < opset <= NEWEST_OPSET:
        raise UnsupportedError(f"opset {opset} (the newest is {NEWEST_OPSET})")
    if not (operator := find_operator(name, opset)):
        raise UnsupportedError(f"the operator {name}")
    if (schema := _schema(name, opset)) is None:
        raise UnsupportedError(f"the operator {name} in opset {opset}, which does not define it")
    oldest = _schema(name, OLDEST_OPSET)
    if oldest is not None and schema.since_version < oldest.since_version:
        raise UnsupportedError(
            f"the operator {name} as it was in opset {opset} (convert the model to opset "
            f"{OLDEST_OPSET} with onnx.version_converter)"
        )
    return operator, schema, opset


def _check_form(
    proto: NodeProto, label: str, given: dict[str, AttributeProto], schema: defs.OpSchema
) -> None:
    if not schema.min_input <= len(proto.input) <= schema.max_input:
        raise ModelError(f"{label} cannot have {len(proto.input)} inputs.")
    if not schema.min_output <= len(proto.output) <= schema.max_output:
        raise ModelError(f"{label} cannot have {len(proto.output)} outputs.")
    for name, formal in zip(proto.input, schema.inputs):
        if not name and formal.option == defs.OpSchema.FormalParameterOption.Single:
            # Exporters leave out the inputs that Resize made optional only in opset 13.
            if schema.name == "Resize" and formal.name != "X":
                continue
            raise ModelError(f"{label} lacks its input {formal.name}.")
    for name, declared in schema.attributes.items():
        if name not in given and declared.required:
            raise ModelError(f"{label} lacks the attribute {name}.")
        kind = str(declared.type).rpartition(".")[2]
        if name in given and given[name].type != AttributeProto.AttributeType.Value(kind):
            raise ModelError(f"The attribute {name} of {label} must be of the type {kind}.")
