"""Elementwise functions, operators and ufunc methods of `numpy`."""

import operator

import numpy as np

import minijax.numpy as jnp
from tests.operations.table import Row, booleans, integers, normal, uniform

SPECIAL = np.array([0, -0.0, 0.5, -1, 1, 2.5, -3, 8, np.inf, -np.inf, np.nan], np.float32)
EXTREME = np.array([1e-45, -3e-42, 1.2e-38, 0.75, -6, 3e38, 0, np.inf], np.float32)
COMPLEX = normal(4, dtype=np.complex64)


def row(name, function, *inputs, **options):
    """`function(numpy, *args)` is both the operation and its reference."""
    return Row(name, lambda *a: function(jnp, *a), lambda *a: function(np, *a), inputs, **options)


def each(names, *inputs, label="", **options):
    def function(numpy, *args):
        return [getattr(numpy, name)(*args) for name in names.split()]

    return row(f"{names.replace(' ', ',')}{label}", function, *inputs, **options)


def operators(names, *inputs, label="", **options):
    def function(_, x, y):
        chosen = [getattr(operator, name) for name in names.split()]
        return [(f(x, y), f(y, x), f(x, 2), f(3, y)) for f in chosen]

    return row(f"operators {names.replace(' ', ',')}{label}", function, *inputs, **options)


def numpy_at(name, x, *args):
    x = x.copy()
    getattr(np, name).at(x, *args)
    return x


def at(name, *inputs):
    def function(x, *args):
        return getattr(jnp, name).at(x, *args, inplace=False)

    return Row(f"{name}.at", function, lambda *args: numpy_at(name, *args), inputs)


ROWS = [
    each("add subtract multiply divide maximum minimum fmax fmin", normal(2, 3), normal(3)),
    each(
        "add multiply divide maximum minimum less greater_equal", COMPLEX, COMPLEX, label=" complex"
    ),
    each("add multiply maximum minimum less equal", booleans(5), booleans(5), label=" bool"),
    each("add hypot logaddexp", normal(0, 3), normal(), label=" empty"),
    each("divide", integers(-9, 9, 4), integers(1, 9, 4), label=" int", dtype=np.float32),
    each("floor_divide remainder fmod divmod", uniform(-9, 9, 6), uniform(1, 3, 6)),
    each("floor_divide remainder fmod", integers(-9, 9, 9, 1), np.int32([-3, 1, 4]), label=" int"),
    each(
        "floor_divide remainder",
        np.float32([1, -1, 0.3]),
        np.float32([[0.1], [-0.1]]),
        label=" inexact quotient",
        grad=False,
    ),
    each("gcd lcm", integers(-40, 40, 6), np.int32([[0], [12], [-35]])),
    each("power float_power", uniform(0.5, 3, 2, 3), normal(3)),
    each("power", integers(-4, 5, 6), integers(0, 90, 6), label=" wrapping", dtype=np.int32),
    row("power known", lambda n, x: [n.power(x, k) for k in (0, 1, 2, 5, -3)], uniform(-3, -1, 4)),
    row(
        "power by integers",
        lambda n, x, k: n.power(x, k),
        uniform(-2, -1, 5),
        integers(-3, 4, 5),
        dtype=np.float32,
    ),
    each("negative positive abs fabs sign square reciprocal", normal(5)),
    each("sign", COMPLEX, label=" complex", grad=False),
    each("abs conj real imag angle square isreal iscomplex", COMPLEX, label=" complex"),
    each("floor ceil trunc rint round modf", uniform(-9, 9, 6)),
    each(
        "floor ceil trunc rint sign signbit isnan isinf isfinite isposinf isneginf nan_to_num",
        SPECIAL,
        grad=False,
    ),
    row("round decimals", lambda n, x: [n.round(x, d) for d in (2, -1)], uniform(-99, 99, 5)),
    row(
        "clip",
        lambda n, x, y: (n.clip(x, -0.5, y), n.clip(x, max=0), n.clip(x, y, None)),
        normal(2, 4),
        normal(4),
    ),
    row(
        "nan_to_num",
        lambda n, x: n.nan_to_num(x, nan=1.0, posinf=2.0, neginf=3.0),
        SPECIAL,
        grad=False,
    ),
    each("copysign heaviside hypot arctan2 logaddexp logaddexp2", normal(2, 3), normal(3)),
    each(
        "heaviside hypot logaddexp logaddexp2 fmax fmin maximum isclose",
        SPECIAL[:, None],
        SPECIAL,
        label=" special",
        grad=False,
    ),
    each("hypot", EXTREME[2:], EXTREME[2:] / 4, label=" extreme", grad=False),
    each("exp exp2 expm1 sin cos tan sinh cosh tanh arctan arcsinh cbrt", uniform(-1.4, 1.4, 5)),
    each("sqrt log log2 log10 log1p arccosh", uniform(1.1, 50, 5)),
    each("arcsin arccos arctanh deg2rad rad2deg", uniform(-0.9, 0.9, 5)),
    each("exp exp2 log log2 log10 sqrt sinc", COMPLEX, label=" complex"),
    each("sqrt exp log2", integers(1, 9), label=" int", dtype=np.float32),
    each("log2 log10", np.float16([0.1, 4, 900]), label=" half", dtype=np.float16, tolerance=2e-3),
    each("log2", np.concatenate([SPECIAL, EXTREME]), label=" special", grad=False),
    each("sinc", np.float32([0, 1e-4, -0.03, 0.05, 2.5])),
    each("frexp", uniform(-99, 99, 5)),
    each("frexp", EXTREME, label=" extreme", grad=False, tolerance=0),
    each("ldexp", normal(4), integers(-5, 5, 4)),
    each(
        "ldexp",
        EXTREME[:, None],
        np.int32([-400, -270, -149, -1, 3, 130, 270, 9999]),
        label=" extreme",
        grad=False,
        tolerance=0,
    ),
    each("nextafter", EXTREME[:, None], np.float32([0, -1, np.inf]), grad=False, tolerance=0),
    each("spacing", EXTREME[:-1], grad=False, tolerance=0),
    each(
        "equal not_equal less less_equal greater greater_equal",
        integers(0, 3, 2, 4),
        integers(0, 3, 4),
    ),
    each(
        "logical_and logical_or logical_xor bitwise_and bitwise_or bitwise_xor "
        "left_shift right_shift",
        integers(-3, 4, 8),
        integers(0, 5, 8),
    ),
    each("logical_not invert bitwise_count", integers(-128, 128, 8, dtype=np.int8)),
    each("right_shift", integers(128, 256, 4, dtype=np.uint8), np.uint8(3), label=" unsigned"),
    each("allclose array_equal array_equiv", np.float32([[1, 2], [1, 2]]), np.float32([1, 2])),
    row(
        "equal_nan",
        lambda n, x: (n.isclose(x, x + 0.3, 0.1, 0.1, True), n.array_equal(x, x, True)),
        SPECIAL,
        grad=False,
    ),
    operators("add sub mul truediv floordiv mod pow", uniform(1, 3, 4), uniform(1, 3, 4)),
    operators("and_ or_ xor lshift rshift lt le gt ge eq ne", integers(0, 5, 4), integers(0, 5, 4)),
    row(
        "ufunc.reduce",
        lambda n, x: [
            f.reduce(x, -1, keepdims=True) for f in (n.add, n.subtract, n.maximum, n.logaddexp)
        ],
        normal(2, 4),
    ),
    row(
        "ufunc.reduce where",
        lambda n, x, m: [
            f.reduce(x, 0, initial=2.0, where=m) for f in (n.multiply, n.subtract, n.minimum)
        ],
        normal(4, 3),
        booleans(4, 3),
    ),
    row(
        "ufunc.reduce bits",
        lambda n, x: [
            f.reduce(x, (0, 2))
            for f in (n.bitwise_and, n.bitwise_or, n.bitwise_xor, n.logical_and, n.logical_xor)
        ],
        integers(0, 8, 2, 3, 2),
    ),
    row(
        "ufunc.accumulate",
        lambda n, x: [
            f.accumulate(x, 1) for f in (n.add, n.subtract, n.maximum, n.logaddexp, n.logical_or)
        ],
        normal(2, 4),
    ),
    row("ufunc.outer", lambda n, x, y: n.subtract.outer(x, y), normal(2, 3), normal(2)),
    row("ufunc.reduceat", lambda n, x, i: n.add.reduceat(x, i, 1), normal(2, 7), integers(0, 7, 4)),
    at("add", normal(4), integers(-4, 4, 6), normal(6)),
    at("logaddexp", normal(4, 2), integers(-4, 4, 6), normal(2)),
    at("negative", normal(4), integers(0, 4, 6)),
    Row(
        "frompyfunc",
        lambda x, y: jnp.frompyfunc(lambda a, b: 2 * a + b, 2, 1)(x, y),
        lambda x, y: 2 * x + y,
        (normal(2, 1), normal(3)),
    ),
    row(
        "view",
        lambda _, x: [x.view(t) for t in ("uint8", "int16", "float32", "complex64")],
        integers(2**29, 2**30, 2, 4),
    ),
    row(
        "view wider",
        lambda _, x: (x.view("int32"), x.view("uint16").byteswap()),
        integers(0, 256, 8, dtype=np.uint8),
    ),
    row("view complex", lambda _, x: x.view("float32"), COMPLEX, grad=False),
]
