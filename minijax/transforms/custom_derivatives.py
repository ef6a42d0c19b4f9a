"""`custom_jvp` and `custom_vjp`: functions whose derivative the user writes."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from minijax.core import dtypes
from minijax.core.abstract import ShapedArray
from minijax.core.array import Array, as_array
from minijax.core.source import entry_point, function_name, located
from minijax.core.trace import Tracer
from minijax.core.tree import PyTreeDef, broadcast_prefix, flatten, tree_map
from minijax.primitives.broadcasting import Tangent, broadcast_to, or_zeros
from minijax.primitives.elementwise import add_tangents, convert, stop_gradient
from minijax.transforms.control.signatures import check_same_types
from minijax.transforms.custom_call import custom_call_p, custom_linear_p
from minijax.transforms.flattening import (
    as_arrays,
    avals_of,
    chosen,
    cut,
    flatten_arrays,
    merged,
    present,
)


class _Call:
    """One call of a custom function. Its body and its rule must agree on the result's types."""

    def __init__(self, function: _CustomFunction, args: Sequence[Any]) -> None:
        self.function, self.name = function.fun, function_name(function.fun)
        self.is_static = [position in function.nondiff_argnums for position in range(len(args))]
        self.static = [_detached(arg) for arg in chosen(args, self.is_static)]
        free = tuple(arg for arg, is_static in zip(args, self.is_static) if not is_static)
        self.operands, self.in_tree = flatten_arrays(free, f"The arguments of {self.name}")
        self.signature: tuple[PyTreeDef, list[ShapedArray]] | None = None

    def arguments(self, leaves: Sequence[Array]) -> list[Any]:
        return merged(self.is_static, self.static, self.in_tree.unflatten(leaves))

    def results(self, tree: Any) -> list[Array]:
        leaves, structure = flatten_arrays(tree, f"The result of {self.name}")
        self.signature = self.signature or (structure, avals_of(leaves))
        check_same_types(
            f"The custom rule of {self.name} must return the result that the function does",
            "result",
            ("the function", "the rule"),
            self.signature,
            (structure, avals_of(leaves)),
            "Call the function itself in the rule.",
        )
        return leaves

    @property
    def out_tree(self) -> PyTreeDef:
        assert self.signature
        return self.signature[0]

    def pair(self, value: Any, rule: str, parts: str) -> Any:
        if not isinstance(value, tuple | list) or len(value) != 2:
            message = f"The {rule} of {self.name} must return a pair {parts}, not {value!r:.80}."
            raise TypeError(located(message))
        return value

    def bind(self, rule: Callable[..., Any], held: Any) -> Any:
        def body(*leaves: Array) -> list[Array]:
            return self.results(self.function(*self.arguments(leaves)))

        operands = vars(self).pop("operands")  # a cached jaxpr keeps this object, not its tracers
        params = {"name": self.name, "body": body, "rule": rule, "held": (held, self.static)}
        results = custom_call_p.bind(*operands, **params)
        return self.out_tree.unflatten(results)


def _detached(value: Any) -> Any:
    if not any(isinstance(leaf, Tracer) for leaf in flatten(value)[0]):
        return value
    return tree_map(lambda leaf: stop_gradient(leaf) if isinstance(leaf, Tracer) else leaf, value)


def _fitted(tangent: Array, primal: ShapedArray, describe: Callable[[], str]) -> Tangent:
    """A tangent or cotangent that a user's rule gave, checked against its primal."""
    if primal.kind not in dtypes.INEXACT or tangent.aval.kind == "0":
        return None
    if tangent.shape != primal.shape or not (tangent.dtype == primal.dtype or tangent.weak_type):
        raise TypeError(
            located(f"{describe()} must be {primal}, like its primal, but is {tangent.aval}.")
        )
    return tangent if tangent.dtype == primal.dtype else convert(tangent, primal.dtype)


class _CustomFunction:
    def __init__(
        self,
        fun: Callable[..., Any],
        nondiff_argnums: Sequence[int] = (),
        nondiff_argnames: Sequence[str] = (),
    ) -> None:
        functools.update_wrapper(self, fun, updated=())
        self.fun = fun
        names = list(inspect.signature(fun).parameters) if nondiff_argnames else []
        self.nondiff_argnums = (*nondiff_argnums, *map(names.index, nondiff_argnames))

    @functools.cached_property
    def _signature(self) -> inspect.Signature | None:
        try:
            return inspect.signature(self.fun)
        except (TypeError, ValueError):
            return None

    def _start(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Call:
        """Rules see positional arguments only, with defaults filled in."""
        if self._signature and (kwargs or len(args) < len(self._signature.parameters)):
            bound = self._signature.bind(*args, **kwargs)
            bound.apply_defaults()
            args, kwargs = bound.args, {k: v for k, v in bound.kwargs.items() if k in kwargs}
        if kwargs:
            raise TypeError(
                located(
                    f"{function_name(self.fun)} has a custom derivative, so {list(kwargs)} cannot be keyword-only."
                )
            )
        return _Call(self, args)


class custom_jvp(_CustomFunction):
    """Decorator for a function with its own forward-mode rule, from which reverse mode follows.

    The arguments at `nondiff_argnums` may be any Python values; the rule gets them first.
    """

    jvp: Callable[..., Any] | None = None

    def defjvp(self, jvp: Callable[..., Any], symbolic_zeros: bool = False) -> Callable[..., Any]:
        """Set the rule: `jvp(primals, tangents)` returns `(result, tangent)`.

        Zero tangents always arrive as arrays, which every rule accepts.
        """
        self.jvp = jvp
        return jvp

    def defjvps(self, *jvps: Callable[..., Any] | None) -> None:
        """Set one rule for each argument: `rule(tangent, result, *primals)`, or None for zero."""
        if self.nondiff_argnums:
            raise TypeError("defjvps cannot be used with nondiff_argnums. Use defjvp.")

        def jvp(primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
            result = self(*primals)
            terms = [rule(t, result, *primals) for rule, t in zip(jvps, tangents) if rule]

            def total(value: Array, *parts: Any) -> Array:
                summed = functools.reduce(add_tangents, map(as_array, parts), None)
                return broadcast_to(or_zeros(summed, value.aval), value.shape)

            return result, tree_map(total, result, *terms)

        self.jvp = jvp

    @entry_point
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        call, jvp = self._start(args, kwargs), self.jvp
        if jvp is None:
            raise AttributeError(
                f"No rule is defined for the custom_jvp function {call.name}. Use defjvp."
            )

        def rule(primals: Sequence[Array], tangents: Sequence[Tangent]) -> Any:
            filled = map(or_zeros, tangents, avals_of(primals))
            pair = jvp(
                *call.static, call.in_tree.unflatten(primals), call.in_tree.unflatten(filled)
            )
            result, tangent = call.pair(pair, "jvp rule", "(result, tangent)")
            results = call.results(result)
            out, structure = flatten_arrays(tangent, f"The tangent of {call.name}")
            if structure != call.out_tree:
                raise TypeError(
                    located(
                        f"The jvp rule of {call.name} must return a tangent with the structure of "
                        f"the result, {call.out_tree}, not {structure}."
                    )
                )
            what = f"The tangent from the jvp rule of {call.name}"
            return results, [_fitted(t, x.aval, what.__str__) for t, x in zip(out, results)]

        return call.bind(rule, jvp)


class custom_vjp(_CustomFunction):
    """Decorator for a function with its own reverse-mode rule.

    The arguments at `nondiff_argnums` may be any Python values; `bwd` gets them first.
    """

    fwd: Callable[..., Any] | None = None
    bwd: Callable[..., Any] | None = None

    def defvjp(
        self, fwd: Callable[..., Any], bwd: Callable[..., Any], *, optimize_remat: bool = False
    ) -> None:
        """Set the rule: `fwd(*args)` returns `(result, residuals)`, and `bwd(residuals, cotangent)`
        returns a tuple with a cotangent, or None, for each argument."""
        self.fwd, self.bwd = fwd, bwd

    @entry_point
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        call, fwd, bwd = self._start(args, kwargs), self.fwd, self.bwd
        if fwd is None or bwd is None:
            raise AttributeError(
                f"No rule is defined for the custom_vjp function {call.name}. Use defvjp."
            )

        def rule(primals: Sequence[Array], tangents: Sequence[Any]) -> Any:
            pair = call.pair(fwd(*call.arguments(primals)), "fwd rule", "(result, residuals)")
            results = call.results(pair[0])
            residuals, saved = flatten_arrays(pair[1], f"The residuals of {call.name}")
            nonzero, avals = present(tangents), avals_of(primals)

            def backward(*leaves: Array) -> list[Array]:
                kept, cotangents = cut(leaves, saved.num_leaves)
                given = bwd(
                    *call.static, saved.unflatten(kept), call.out_tree.unflatten(cotangents)
                )
                return chosen(_cotangents(call, given, avals), nonzero)

            return results, custom_linear_p.bind(
                *residuals,
                *chosen(tangents, nonzero),
                name=call.name,
                backward=backward,
                residuals=len(residuals),
                results=tuple(x.aval.to_tangent_aval() for x in results),
            )

        return call.bind(rule, (fwd, bwd))


def _cotangents(call: _Call, given: Any, avals: Sequence[ShapedArray]) -> list[Array]:
    """What a `bwd` rule returned, as an array for each leaf of the arguments."""
    given = tuple(given) if isinstance(given, list) else given
    try:
        if not isinstance(given, tuple):
            raise ValueError("It is not a tuple.")
        leaves = broadcast_prefix(given, call.in_tree.unflatten(avals), lambda value: value is None)
    except ValueError as error:
        raise TypeError(
            located(
                f"The bwd rule of {call.name} must return a tuple with one cotangent for each "
                f"argument, {call.in_tree}, but returned {flatten(given)[1]}. {error}"
            )
        ) from None

    def fitted(position: int) -> Array:
        def describe() -> str:
            return f"The cotangent{call.in_tree.leaf_paths()[position]} from the bwd rule of {call.name}"

        leaf, aval = leaves[position], avals[position]
        if leaf is None:
            return or_zeros(None, aval)
        (array,) = as_arrays([leaf], lambda: [describe()])
        if array.aval.kind == aval.kind:  # a rule may compute in another precision
            array = convert(array, aval.dtype)
        return or_zeros(_fitted(array, aval, describe), aval)

    return [fitted(position) for position in range(len(avals))]
