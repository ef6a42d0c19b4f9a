"""Python's operators on arrays.

An operator returns NotImplemented for an operand it does not know, so that the other side gets
its turn. Operands that need no promotion go straight to the primitive.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from minijax.core import dtypes
from minijax.core.array import Array, scalar
from minijax.core.config import state
from minijax.numpy import arithmetic, logic, products
from minijax.primitives.bitwise import and_, or_, xor
from minijax.primitives.elementwise import Elementwise, add, div, eq, ge, gt, le, lt, mul, ne, sub

Operator = Callable[[Any, Any], Array]

_OPERAND_TYPES = (Array, int, float, complex, np.ndarray, np.generic)
# Left to Python, `[1] * x` would repeat the list, and `x == [1]` would be False.
_CONTAINERS = (list, tuple, dict, set)


def _is_operand(symbol: str, value: Any) -> bool:
    if isinstance(value, _OPERAND_TYPES) or hasattr(value, "__jax_array__"):
        return True
    if type(value) in _CONTAINERS:
        raise TypeError(
            f"unsupported operand type(s) for {symbol}: an array and {type(value).__name__!r}. "
            "Convert it with jnp.array."
        )
    return False


def _forward(symbol: str, function: Callable[..., Any]) -> Operator:
    return lambda self, other: (
        function(self, other) if _is_operand(symbol, other) else NotImplemented
    )


def _reflected(symbol: str, function: Callable[..., Any]) -> Operator:
    return lambda self, other: (
        function(other, self) if _is_operand(symbol, other) else NotImplemented
    )


def _direct(
    symbol: str,
    function: Callable[..., Any],
    primitive: Elementwise,
    kinds: str,
    reflected: bool = False,
) -> Operator:
    """An operator that is just `primitive` when both operands have one type of these kinds."""
    general = (_reflected if reflected else _forward)(symbol, function)

    def operator(self: Array, other: Any) -> Array:
        aval = self.aval
        if aval.kind not in kinds:
            return general(self, other)
        if aval.kind == "f" and type(other) in (float, int):
            other = scalar(other, aval.dtype, aval.weak_type)
        elif not (isinstance(other, Array) and other.aval is aval):
            return general(self, other)
        return state.trace.process(primitive, (other, self) if reflected else (self, other), {})

    return operator


class ArrayOperators:
    __slots__ = ()

    __add__ = _direct("+", arithmetic.add.function, add, dtypes.NUMBER)
    __radd__ = _direct("+", arithmetic.add.function, add, dtypes.NUMBER, reflected=True)
    __sub__ = _direct("-", arithmetic.subtract.function, sub, dtypes.NUMBER)
    __rsub__ = _direct("-", arithmetic.subtract.function, sub, dtypes.NUMBER, reflected=True)
    __mul__ = _direct("*", arithmetic.multiply.function, mul, dtypes.NUMBER)
    __rmul__ = _direct("*", arithmetic.multiply.function, mul, dtypes.NUMBER, reflected=True)
    __truediv__ = _direct("/", arithmetic.true_divide, div, dtypes.INEXACT)
    __rtruediv__ = _direct("/", arithmetic.true_divide, div, dtypes.INEXACT, reflected=True)
    __floordiv__ = _forward("//", arithmetic.floor_divide)
    __rfloordiv__ = _reflected("//", arithmetic.floor_divide)
    __mod__ = _forward("%", arithmetic.remainder)
    __rmod__ = _reflected("%", arithmetic.remainder)
    __divmod__ = _forward("divmod", arithmetic.divmod)
    __rdivmod__ = _reflected("divmod", arithmetic.divmod)
    __matmul__ = _forward("@", products.matmul)
    __rmatmul__ = _reflected("@", products.matmul)
    __pow__ = _forward("**", arithmetic.power)
    __rpow__ = _reflected("**", arithmetic.power)

    __and__ = __rand__ = _direct("&", logic.bitwise_and.function, and_, dtypes.BITS)
    __or__ = __ror__ = _direct("|", logic.bitwise_or.function, or_, dtypes.BITS)
    __xor__ = __rxor__ = _direct("^", logic.bitwise_xor.function, xor, dtypes.BITS)
    __lshift__ = _forward("<<", logic.left_shift)
    __rlshift__ = _reflected("<<", logic.left_shift)
    __rshift__ = _forward(">>", logic.right_shift)
    __rrshift__ = _reflected(">>", logic.right_shift)

    __eq__ = _direct("==", logic.equal, eq, dtypes.NUMBER_OR_BOOL)  # type: ignore[assignment]
    __ne__ = _direct("!=", logic.not_equal, ne, dtypes.NUMBER_OR_BOOL)  # type: ignore[assignment]
    __lt__ = _direct("<", logic.less, lt, dtypes.ORDERED)
    __le__ = _direct("<=", logic.less_equal, le, dtypes.ORDERED)
    __gt__ = _direct(">", logic.greater, gt, dtypes.ORDERED)
    __ge__ = _direct(">=", logic.greater_equal, ge, dtypes.ORDERED)
    __hash__ = None  # type: ignore[assignment]

    def __neg__(self: Any) -> Array:
        return arithmetic.negative.function(self)

    def __pos__(self: Any) -> Array:
        return self

    def __abs__(self: Any) -> Array:
        return arithmetic.absolute(self)

    def __invert__(self: Any) -> Array:
        return logic.invert(self)

    def __round__(self: Any, ndigits: int | None = None) -> Array:
        rounded = arithmetic.round(self, ndigits or 0)
        return rounded.astype(int) if ndigits is None else rounded
