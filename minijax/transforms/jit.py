"""TEMPORARY: stages and interprets, until the back end lands."""

from minijax.core.source import transformed
from minijax.transforms.flattening import *
import inspect


def jit(fun, static_argnums=(), static_argnames=(), **_):
    names = [static_argnames] if isinstance(static_argnames, str) else list(static_argnames or ())

    @transformed(fun)
    def call(*args, **kwargs):
        positional = positional_names(fun, len(args))
        static = set(as_positions(static_argnums)) | {
            i for i, n in enumerate(positional) if n in names
        }
        free = [i for i in range(len(args)) if i not in static]
        partial = with_others_fixed(
            fun, args, free, {k: v for k, v in kwargs.items() if k in names}
        )
        flat, arrays = flatten_call(
            partial, [args[i] for i in free], {k: v for k, v in kwargs.items() if k not in names}
        )
        jaxpr, closure = flat.stage(avals_of(arrays), "jit")
        return flat.out_tree.unflatten(jaxpr(*closure, *arrays))

    return call
