"""Marks that library functions leave in a jaxpr for `checked` and `jax_debug_nans`.

Outside those they do nothing, so code that is not checked pays nothing.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, cast

import numpy as np

from minijax.core import dtypes
from minijax.core.array import Array, as_array
from minijax.core.config import override, state
from minijax.core.source import Function, named_scope
from minijax.core.trace import check_finite
from minijax.core.tree import flatten, tree_map
from minijax.primitives.bitwise import or_
from minijax.primitives.elementwise import ANY, Elementwise, eq, ne, same
from minijax.primitives.reductions import reduce_or

LIBRARY_SCOPE = "<library>"  # a NaN that is made inside it is no error

# Gives its first operand. The second says for each element whether it is as it should be.
expect_p = Elementwise(
    "expect",
    ANY,
    shape=lambda x, holds, **_: x,
    numpy=same,
    decompose=same,
    partials=(same, None),
    transposes=(same, None),
)


def expect(x: Array, holds: Callable[[], Array], error: type[Exception], message: str) -> Array:
    """`x`. Under `checked`, an element where `holds()` is false raises, with it in `message`."""
    return expect_p(x, holds(), error=error, message=message) if state.settings.checks else x


def has_nan(x: Array) -> Array:
    return reduce_or(ne(x, x), range(x.ndim))


def checked_at_result(function: Function) -> Function:
    """Mark a library function that makes NaN or infinity in lanes that it then discards."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        settings = state.settings
        if not (settings.checks or settings.debug_nans or settings.debug_infs):
            return function(*args, **kwargs)
        with override(debug_nans=False, debug_infs=False), named_scope(LIBRARY_SCOPE):
            result = function(*args, **kwargs)
        leaves = flatten((args, kwargs))[0]
        inputs = [
            as_array(x) for x in leaves if isinstance(x, Array | np.ndarray | np.inexact | float)
        ]
        excuses = [has_nan(x) for x in inputs if x.aval.kind in dtypes.INEXACT]

        def marked(x: Any) -> Any:
            if not isinstance(x, Array) or x.aval.kind not in dtypes.INEXACT:
                return x
            check_finite(function.__name__, [x])
            message = f"invalid value ({{}}) encountered in {function.__name__}"
            holds = functools.reduce(or_, excuses, eq(x, x))
            return expect_p(x, holds, error=FloatingPointError, message=message)

        return tree_map(marked, result)

    return cast(Function, call)
