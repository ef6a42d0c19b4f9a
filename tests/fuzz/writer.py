"""Writes the statements of a random function, and finds operands of the types that they need."""

import contextlib
import math
import re
from typing import NamedTuple

import minijax
import minijax.numpy as jnp
from tests.fuzz import prelude

KINDS = {"bool": "b", "float16": "f", "bfloat16": "f", "float32": "f", "float64": "f"}
KINDS |= {f"int{bits}": "i" for bits in (8, 16, 32, 64)}
KINDS |= {f"uint{bits}": "u" for bits in (8, 16, 32, 64)}
KINDS |= {"complex64": "c", "complex128": "c"}
WIDE = ("int64", "uint64", "float64", "complex128")
ANY, ORDERED, NUMBER, REAL, INTEGER = "biufc", "biuf", "iufc", "iuf", "iu"
SMALL_SIZES = (1, 1, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8, 9, 12, 13, 15, 16, 17, 31, 32, 33)
LARGE_SIZES = (24, 47, 63, 64, 65, 97, 128, 145, 193, 257, 300, 521, 1031)
LONG_SIZES = (4099, 8192, 16385, 20011, 40000)
DATA_BOUND, LARGEST_BOUND = 4, 500


class Value(NamedTuple):
    name: str
    shape: tuple
    dtype: str
    bound: float = DATA_BOUND  # an estimate of the magnitude; `exactness` has the last word

    def __repr__(self):
        return self.name

    @property
    def kind(self):
        return KINDS[self.dtype]

    @property
    def ndim(self):
        return len(self.shape)

    @property
    def size(self):
        return math.prod(self.shape)


class Statement(NamedTuple):
    targets: list
    expression: str
    functions: tuple = ()  # defined just before, for the expression to use


class Function(NamedTuple):
    name: str
    parameters: str
    statements: list
    results: str


class Unsuitable(Exception):
    """The operation does not fit the operands that it drew."""


def require(condition):
    if not condition:
        raise Unsuitable


def names_in(text):
    return re.findall(r"\bv\d+\b", text)


class Writer:
    def __init__(self, random, operations, dtype, largest, x64, differentiated):
        self.operations = operations  # inner functions draw from these too
        self.random, self.dtype, self.largest = random, dtype, largest
        self.differentiated = differentiated
        self.dtypes = [name for name in KINDS if x64 or name not in WIDE]
        self.values, self.inputs = {}, []
        self.statements, self.visible = [], []
        self.depth = 0
        self.sizes = []  # those drawn so far: equal sizes let more operations combine
        self.is_square = self.chance(0.3)  # then nearly all sizes are equal

    # Choices

    def choice(self, *options):
        return self.random.choice(options)

    def chance(self, probability):
        return self.random.random() < probability

    def between(self, low, high):
        return self.random.randint(low, high)

    def axis(self, x):
        require(x.ndim)
        return self.random.randrange(x.ndim)

    def axes(self, x):
        require(x.ndim)
        count = self.choice(1, self.between(1, x.ndim))
        return tuple(sorted(self.random.sample(range(x.ndim), count)))

    def size(self, room):
        if self.is_square and self.sizes and self.chance(0.8):
            return self.sizes[0] if self.sizes[0] <= room else min(self.between(1, 3), room or 1)
        if self.is_square and not self.sizes:
            room = min(room, math.isqrt(self.largest))
        elif self.chance(0.008):
            return 0
        options = self.choice(SMALL_SIZES, self.sizes)
        if room > 2000 or (self.largest > 2000 and self.chance(0.5)):
            options = self.choice(SMALL_SIZES, LARGE_SIZES, LARGE_SIZES, LARGE_SIZES + LONG_SIZES)
        fitting = [n for n in options if n <= room] or [n for n in SMALL_SIZES if n <= max(1, room)]
        self.sizes.append(self.choice(*fitting))
        return self.sizes[-1]

    def shape(self, rank=None):
        shape = []
        for _ in range(self.choice(0, 1, 1, 2, 2, 2, 2, 3, 3, 4) if rank is None else rank):
            shape.append(self.size(self.largest // max(1, math.prod(shape))))
        return tuple(self.random.sample(shape, len(shape)))

    def any_dtype(self, kinds=ANY):
        if KINDS[self.dtype] in kinds and self.chance(0.6):
            return self.dtype
        return self.choice(*(name for name in self.dtypes if KINDS[name] in kinds))

    # Statements

    def new_value(self, shape, dtype, bound=DATA_BOUND):
        value = Value(f"v{len(self.values)}", tuple(shape), dtype, bound)
        self.values[value.name] = value
        return value

    def new_input(self, shape, dtype):
        require(math.prod(shape) <= 4 * self.largest)
        self.inputs.append(self.new_value(shape, dtype))
        return self.inputs[-1]

    def add(self, targets, expression, functions=()):
        self.statements.append(Statement(targets, expression, functions))
        self.visible += targets

    def emit(self, expression, bound=None):
        """The value of an expression. By default it is bounded as its operands are."""
        operands = [self.values[name] for name in dict.fromkeys(names_in(expression))]
        function = eval(f"lambda {str(operands)[1:-1]}: {expression}", vars(prelude))
        types = [minijax.ShapeDtypeStruct(x.shape, getattr(jnp, x.dtype)) for x in operands]
        result = minijax.eval_shape(function, *types)
        require(math.prod(result.shape) <= 4 * self.largest and len(result.shape) <= 5)
        if bound is None:
            bound = max((x.bound for x in operands if x.kind in "fc"), default=DATA_BOUND)
        value = self.new_value(result.shape, result.dtype.name, bound)
        self.add([value], expression)
        return self.within(value, LARGEST_BOUND)

    @contextlib.contextmanager
    def inside(self, parameters):
        """The body of an inner function, which sees the outer values. Gives its statements."""
        outer = self.statements, self.visible
        self.statements, self.visible = [], [*self.visible, *parameters]
        self.depth += 1
        try:
            yield self.statements
        finally:
            self.statements, self.visible = outer
            self.depth -= 1

    # Operands

    def recent(self, values):
        return values[-1 - int(self.random.expovariate(0.6)) % len(values)]

    def pick(self, kinds=ANY, rank=0):
        """A value of one of these kinds with at least this rank; most often a recent one."""
        least = self.choice(0, 2, 2, 2, 2, 8)
        options = [x for x in self.visible if x.ndim >= rank and x.size >= least]
        if not options or self.chance(0.04):
            shape = self.shape()
            x = self.new_input(shape if len(shape) >= rank else self.shape(rank), self.any_dtype())
            self.visible.append(x)
        else:
            x = self.recent(options)
        keeps = x.kind in kinds and (x.kind != "b" or self.chance(0.4))
        return x if keeps else self.convert(x, self.any_dtype(kinds))

    def convert(self, x, dtype):
        if x.dtype == dtype:
            return x
        if x.kind == "c" and KINDS[dtype] != "c":
            return self.convert(self.emit(f"lax.{self.choice('real', 'imag')}({x})"), dtype)
        if x.kind in INTEGER and KINDS[dtype] in "fc":
            return self.emit(f"lax.rem({x}, jnp.{x.dtype}(11)).astype('{dtype}')", 10)
        return self.emit(f"{x}.astype('{dtype}')")

    def within(self, x, bound):
        """`x`, made small again if it is inexact and may exceed the bound."""
        if x.kind not in "fc" or x.bound <= max(bound, DATA_BOUND):
            return x
        form = self.choice("jnp.clip({}, -3, 4)", "jnp.fmod({}, 5)")
        if x.kind == "f":
            return self.emit(form.format(x), DATA_BOUND)
        parts = (form.format(f"{x}.{part}") for part in ("real", "imag"))
        return self.emit(f"lax.complex({', '.join(parts)})", DATA_BOUND)

    def like(self, shape, dtype, fresh=0.25):
        """A value of this type: one that exists, one moved into shape, or a new argument."""
        shape = tuple(shape)
        if not self.visible or self.chance(fresh):
            return self.new_input(shape, dtype)
        same = [x for x in self.visible if x.shape == shape]
        x = self.recent(same if same and self.chance(0.6) else self.visible)
        if x.size <= 1 < math.prod(shape) and self.chance(0.7):
            return self.new_input(shape, dtype)
        return self.convert(self._fitted(x, shape), dtype)

    def _fitted(self, x, shape):
        if x.shape == shape:
            return x
        if x.size == math.prod(shape):
            return self.emit(f"{x}.reshape({shape})")
        axes = []
        for size in x.shape:
            following = range(axes[-1] + 1 if axes else 0, len(shape))
            axes += [axis for axis in following if size in (1, shape[axis])][:1]
        if len(axes) == x.ndim:
            return self.emit(f"lax.broadcast_in_dim({x}, {shape}, {tuple(axes)})")
        if x.ndim == len(shape):
            lows = [int((new - old) * self.choice(0, 0.5, 1)) for old, new in zip(x.shape, shape)]
            padding = [(low, new - old - low, 0) for low, old, new in zip(lows, x.shape, shape)]
            return self.emit(f"lax.pad({x}, jnp.{x.dtype}(1), {padding})")
        if x.size > math.prod(shape):
            return self.emit(f"{x}.ravel()[:{math.prod(shape)}].reshape({shape})")
        return self.new_input(shape, x.dtype)

    def partner(self, x):
        """The other operand of an elementwise operation."""
        if self.chance(0.15):
            number = self.choice(0, 1, 1, 2, 3, -1 if x.kind in "ifc" else 4)
            return self.emit(f"jnp.{x.dtype}({number})")
        return self.like(() if self.chance(0.1) else x.shape, x.dtype)

    def indices(self, shape, size):
        """Positions along an axis of this size, some of them out of range."""
        if not shape and self.chance(0.2):
            return self.emit(f"jnp.int32({self.between(-1, size + 1)})")
        x = self.like(shape, self.choice("int32", "int32", self.any_dtype(INTEGER)), 0.5)
        if size < 6 or self.chance(0.3):
            return x
        return self.emit(f"{x}.astype('int32') * {size // 3} + {self.between(0, 2)}")
