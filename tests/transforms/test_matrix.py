"""Every sequence of up to three transformations, applied to each control-flow form and custom rule.

Each form is a function from a number to a number, and each transformation keeps it one. The
reference is the same function in plain Python, with loops for `vmap` and finite differences for
derivatives. It runs with 80 digits, so that even third differences are exact in float64.
"""

import itertools

import mpmath
import pytest
from mpmath import cos, sin

import minijax as jax
import minijax.numpy as jnp
from minijax import lax

POINT = 0.43
OFFSETS, WEIGHTS = (0.0, 0.61), (1.0, -0.3)  # far enough apart to take different branches
ROWS = (0.3, -0.8, 0.5)


def with_vmap(f):
    def mapped(x):
        return jnp.sum(jax.vmap(f)(x + jnp.array(OFFSETS)) * jnp.array(WEIGHTS))

    return mapped


def with_jvp(f):
    return lambda x: sum(jax.jvp(f, (x,), (0.7 * x,)))


def difference(f):
    step = mpmath.mpf(10) ** -15
    return lambda x: (f(x + step) - f(x - step)) / (2 * step)


TRANSFORMATIONS = {
    "jit": (jax.jit, lambda f: f),
    "vmap": (with_vmap, lambda f: lambda x: sum(w * f(x + d) for d, w in zip(OFFSETS, WEIGHTS))),
    "jvp": (with_jvp, lambda f: lambda x: f(x) + 0.7 * x * difference(f)(x)),
    "grad": (jax.grad, difference),
}


def cond(x):
    return lax.cond(x > 0.8, lambda y: jnp.sin(y) * x, lambda y: y * y * y, 2 * x)


def python_cond(x):
    return sin(2 * x) * x if x > 0.8 else 8 * x**3


def switch(x):
    branches = [jnp.sin, lambda y: 1.5, lambda y: y * y * x]
    return lax.switch((x * 1.5).astype(int), branches, x) * x


def python_switch(x):
    return [sin(x), 1.5, x**3][min(int(x * 1.5), 2)] * x


def while_loop(x):
    return lax.while_loop(lambda y: y < 3, lambda y: y * x + 1.1, x)


def python_while_loop(x):
    y = x
    while y < 3:
        y = y * x + 1.1
    return y


def shifted(f):
    return lambda x: f(x + 0.4)  # the loop above ends only for x > 0.64


def python_recurrence(x, count):
    y = x
    for i in range(1, count):
        y = y * x * 0.5 + i
    return y


def fori_loop(x, count):
    return lax.fori_loop(1, count, lambda i, y: y * x * 0.5 + i, x)


def scan(x, reverse):
    last, ys = lax.scan(
        lambda c, row: (c * row + x, c * c), x, x * jnp.array(ROWS), reverse=reverse
    )
    return last + jnp.sum(ys * jnp.array(ROWS))


def python_scan(x, reverse):
    carry, total = x, 0
    for row in ROWS[:: -1 if reverse else 1]:
        carry, total = carry * row * x + x, total + carry * carry * row
    return carry + total


def scan_by_length(x):
    """The derivative reaches the second part of the carry only in the second step."""
    start = x, 1.0, 0
    return lax.scan(lambda c, _: ((c[1] * x, c[0] + c[2], c[2] + 1), None), start, length=4)[0][0]


def python_scan_by_length(x):
    a, b = x, 1
    for count in range(4):
        a, b = b * x, a + count
    return a


def associative_scan(x):
    def compose(first, second):
        return first[0] * second[0], first[1] * second[0] + second[1]

    rows = jnp.array(ROWS)
    return jnp.sum(lax.associative_scan(compose, (rows * x, rows + x))[1])


def python_associative_scan(x):
    value = total = 0
    for row in ROWS:
        value = value * row * x + row + x
        total += value
    return total


def cond_in_scan(x):
    def step(c, row):
        return lax.cond(row + x > 0.6, lambda: c * x, lambda: c + row * x), None

    return lax.scan(step, x, jnp.array(ROWS))[0]


def python_cond_in_scan(x):
    c = x
    for row in ROWS:
        c = c * x if row + x > 0.6 else c + row * x
    return c


def scan_in_cond(x):
    return lax.cond(x > 0.8, lambda: fori_loop(x, 3), lambda: x * x)


def scan_in_scan(x):
    return lax.fori_loop(0, 2, lambda _, y: fori_loop(y, 3) * x, x)


def scan_in_while_loop(x):
    return lax.while_loop(
        lambda c: c[0] < x, lambda c: (c[0] + 0.6, fori_loop(c[1], 2) * x), (0.0, x)
    )[1]


def python_scan_in_while_loop(x):
    y = x
    for _ in range(int(x / 0.6) + 1):
        y = python_recurrence(y, 2) * x
    return y


def traced_square(y):
    return lax.fori_loop(0, (y > -9).astype(int), lambda _, z: z * y, y)


# The bodies below hide their derivative, so a result is right only if the rule was used.


@jax.custom_jvp
def custom_jvp(x):
    return jnp.sin(lax.stop_gradient(x))


custom_jvp.defjvp(lambda primals, tangents: (custom_jvp(*primals), jnp.cos(*primals) * tangents[0]))


@jax.custom_vjp
def custom_vjp(x):
    return jnp.sin(lax.stop_gradient(x))


custom_vjp.defvjp(lambda x: (jnp.sin(x), jnp.cos(x)), lambda slope, g: (slope * g,))


@jax.custom_vjp
def with_symbolic_zeros(x, y):
    return jnp.sin(lax.stop_gradient(x)), y


with_symbolic_zeros.defvjp(
    lambda x, y: ((jnp.sin(x.value), y.value), jnp.cos(x.value)),
    lambda slope, g: (slope * g[0], g[1]),
    symbolic_zeros=True,
)


def custom_linear_solve(x):
    matrix = jnp.array([[2.0, 1.0], [0.0, 3.0]]) + x * jnp.array([[1.0, 0.0], [0.0, 0.0]])
    pivot = lax.stop_gradient(x) + 2

    def solve(_, b):
        return jnp.stack([(b[0] - b[1] / 3) / pivot, b[1] / 3])

    def transpose_solve(_, b):
        return jnp.stack([b[0] / pivot, (b[1] - b[0] / pivot) / 3])

    b = jnp.stack([x, x * x])
    return lax.custom_linear_solve(lambda v: matrix @ v, b, solve, transpose_solve)[0]


def custom_root(x):
    def solve(f, guess):
        return jnp.sqrt(lax.stop_gradient(x))

    return lax.custom_root(lambda y: y * y - x, 1.0, solve, lambda g, y: y / g(1.0))


@jax.custom_batching.custom_vmap
def custom_vmap(x):
    return jnp.sin(x) * x


custom_vmap.def_vmap(lambda size, batched, xs: (xs * jnp.sin(xs), True))


def in_scan(f):
    return lambda x: lax.fori_loop(0, 2, lambda _, y: f(y) * x, x)


def python_sines(x):
    return sin(sin(x) * x) * x


FORMS = {
    "cond": (cond, python_cond),
    "switch": (switch, python_switch),
    "while_loop": (shifted(while_loop), shifted(python_while_loop)),
    "static_fori_loop": (lambda x: fori_loop(x, 4), lambda x: python_recurrence(x, 4)),
    "traced_fori_loop": (
        lambda x: fori_loop(x, (x * 2).astype(int) + 3),
        lambda x: python_recurrence(x, int(x * 2) + 3),
    ),
    "scan": (lambda x: scan(x, False), lambda x: python_scan(x, False)),
    "reverse_scan": (lambda x: scan(x, True), lambda x: python_scan(x, True)),
    "scan_by_length": (scan_by_length, python_scan_by_length),
    "map": (
        lambda x: jnp.sum(lax.map(lambda row: jnp.cos(row * x), jnp.array(ROWS) + x)),
        lambda x: sum(cos((row + x) * x) for row in ROWS),
    ),
    "associative_scan": (associative_scan, python_associative_scan),
    "cond_in_scan": (cond_in_scan, python_cond_in_scan),
    "scan_in_cond": (scan_in_cond, lambda x: python_recurrence(x, 3) if x > 0.8 else x * x),
    "scan_in_scan": (scan_in_scan, lambda x: python_recurrence(python_recurrence(x, 3) * x, 3) * x),
    "scan_in_while_loop": (scan_in_while_loop, python_scan_in_while_loop),
    "while_loop_in_scan": (in_scan(traced_square), lambda x: x**7),
    "checkpoint_of_cond_in_scan": (jax.checkpoint(cond_in_scan), python_cond_in_scan),
    "checkpoint_in_scan": (in_scan(jax.checkpoint(jnp.sin)), python_sines),
    "custom_vjp_with_symbolic_zeros": (
        in_scan(lambda x: with_symbolic_zeros(x, 1.0)[0]),
        python_sines,
    ),
    "custom_jvp": (lambda x: custom_jvp(x * x), lambda x: sin(x * x)),
    "custom_vjp": (lambda x: custom_vjp(x * x), lambda x: sin(x * x)),
    "custom_jvp_in_scan": (in_scan(custom_jvp), python_sines),
    "custom_vjp_in_scan": (in_scan(custom_vjp), python_sines),
    "checkpoint": (
        lambda x: jax.checkpoint(lambda y: jnp.sin(jnp.sin(y) * x))(x) * x,
        python_sines,
    ),
    "custom_linear_solve": (custom_linear_solve, lambda x: (x - x * x / 3) / (x + 2)),
    "custom_root": (custom_root, mpmath.sqrt),
    "custom_vmap": (custom_vmap, lambda x: sin(x) * x),
}
SEQUENCES = [names for n in (1, 2, 3) for names in itertools.product(TRANSFORMATIONS, repeat=n)]


@pytest.mark.parametrize("names", SEQUENCES, ids=".".join)
@pytest.mark.parametrize("form", FORMS)
def test_composition(form, names):
    f, reference = FORMS[form]
    for name in reversed(names):
        transform, in_python = TRANSFORMATIONS[name]
        f, reference = transform(f), in_python(reference)
    derivatives = [name for name in names if name in ("jvp", "grad")]
    with jax.enable_x64(True), mpmath.workdps(80):
        if form.startswith("custom_vjp") and derivatives[-1:] == ["jvp"]:
            with pytest.raises(TypeError, match=r"Forward-mode .* custom_vjp"):
                f(jnp.float64(POINT))
        else:
            expected = float(reference(mpmath.mpf(POINT)))
            assert float(f(jnp.float64(POINT))) == pytest.approx(expected, rel=1e-10, abs=1e-12)
