import inspect
import re

import numpy as np
import pytest

import minijax
import minijax.numpy as jnp
from minijax import checked, grad, jit, lax, vmap
from tests.operations.table import all_rows

X = np.array([1.0, 4.0, 9.0], np.float32)


def read(x, i):
    return x[i]


def write(x, i):
    return x.at[i].set(0.0).sum()


def take(x, i):
    return jnp.take(x, i)


def window(x, i):
    return lax.dynamic_slice(x, (i,), (2,)).sum()


def overwrite(x, i):
    return lax.dynamic_update_slice(x, x[:2], (i,)).sum()


def logarithm(x, i):
    return jnp.log(x[0] + 2 - i)


def quotient(x, i):
    return x[0] * (12 // (i - 5))


def modulo(x, i):
    return x[0] * (12 % (i - 5))


FAULTS = [
    (read, IndexError, r"index 5 is out of range for axis 0 of float32\[(\d,)?3\]|axis 1"),
    (write, IndexError, "index 5 is out of range"),
    (take, IndexError, "index 5 is out of range"),
    (window, IndexError, "index 5 is out of range"),
    (overwrite, IndexError, "index 5 is out of range"),
    (logarithm, FloatingPointError, r"nan\) encountered in log\(-2.0\)"),
    (quotient, ZeroDivisionError, r"by zero in (div|rem)\(12, 0\)"),
    (modulo, ZeroDivisionError, "modulo by 0"),
]


def in_while(f):
    return lambda x, i: lax.while_loop(
        lambda c: c[0] <= i, lambda c: (c[0] + 4, f(x, c[0])), (1, 0.0)
    )[1]


SETTINGS = {
    "plain": lambda f: f,
    "jit": jit,
    "grad": grad,
    "grad of jit": lambda f: grad(jit(f)),
    "vmap": lambda f: lambda x, i: vmap(f, (None, 0))(x, jnp.array([1, i])),
    "scan": lambda f: (
        lambda x, i: lax.scan(lambda c, j: (c + f(x, j), None), 0.0, jnp.array([1, i]))[0]
    ),
    "while": in_while,
    "cond": lambda f: lambda x, i: lax.cond(i > 0, f, lambda x, i: x[0], x, i),
    "checkpoint": lambda f: grad(minijax.checkpoint(f)),
}


@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize(
    ("function", "error", "message"), FAULTS, ids=[f[0].__name__ for f in FAULTS]
)
def test_a_fault_raises_with_its_line_and_values(function, error, message, setting):
    plain = SETTINGS[setting](function)
    guarded = checked(plain)
    np.testing.assert_allclose(guarded(X, 1), plain(jnp.asarray(X), 1), rtol=1e-6)
    with pytest.raises(error, match=message) as raised:
        guarded(X, 5)
    assert f"test_checked.py:{inspect.getsourcelines(function)[1] + 1}." in str(raised.value)


def test_a_negative_or_constant_index_is_shown_as_written():
    with pytest.raises(IndexError, match="index -4 "):
        checked(read)(X, -4)
    with pytest.raises(IndexError, match="index 3 "):
        checked(lambda x: x[3])(X)
    assert checked(read)(X, -3) == 1


def test_a_nan_that_only_the_derivative_makes_is_found():
    def norm(x):
        return jnp.sqrt(jnp.sum(x * x))

    assert checked(norm)(np.zeros(2)) == 0
    with pytest.raises(
        FloatingPointError, match=rf"test_checked.py:{norm.__code__.co_firstlineno + 1}"
    ):
        checked(grad(norm))(np.zeros(2))


def test_a_chosen_mode_and_a_given_nan_are_no_faults():
    def f(x, i):
        reads = x.at[i].get(mode="clip"), jnp.take(x, i, fill_value=-1), jnp.take(x, i, mode="fill")
        return *reads, x.at[i].set(0, mode="drop").sum(), (x * jnp.nan).sum(), x[0] / 0

    np.testing.assert_array_equal(checked(f)(X, 7), [9, -1, np.nan, 14, np.nan, np.inf])


def test_a_library_function_is_checked_at_its_result_alone():
    np.testing.assert_array_equal(checked(jnp.logaddexp)(-np.inf, -np.inf), -np.inf)
    with pytest.raises(FloatingPointError, match="floor_divide"):
        checked(jnp.floor_divide)(0.0, 0.0)


@pytest.mark.parametrize("compose", [lambda f: checked(vmap(f)), lambda f: vmap(checked(f))])
def test_examples_are_not_blamed_for_steps_that_they_do_not_take(compose):
    def root(x):
        return lax.cond(x > 0, jnp.sqrt, jnp.zeros_like, x)

    def walk(start):
        return lax.while_loop(
            lambda c: c[0] < 3, lambda c: (c[0] + 1, c[1] + jnp.asarray(X)[c[0]]), (start, 0.0)
        )[1]

    np.testing.assert_array_equal(compose(root)(np.array([4.0, -1.0])), [2, 0])
    np.testing.assert_array_equal(compose(grad(root))(np.array([4.0, -1.0])), [0.25, 0])
    np.testing.assert_array_equal(compose(walk)(np.array([0, 2, 3])), [14, 9, 0])
    with pytest.raises(IndexError):
        compose(walk)(np.array([0, -9]))


def test_static_arguments_of_a_jitted_function_stay_static():
    head = checked(jit(lambda x, count: jnp.log(x[:count] - 2), static_argnames="count"))
    assert head(X[::-1], count=2).shape == (2,)
    with pytest.raises(FloatingPointError, match=r"element \[2\]"):
        head(X[::-1], count=3)


def test_code_that_is_not_checked_has_no_checks():
    for function, _, _ in FAULTS:
        text = str(minijax.make_jaxpr(function)(X, 1))
        assert not re.search("expect|callback", text)


def test_debug_nans_names_the_line_inside_a_jitted_loop():
    def step(carry, x):
        return carry + jnp.sqrt(x - 2), None

    with minijax.debug_nans(True), pytest.raises(FloatingPointError) as raised:
        jit(lambda x: lax.scan(step, 0.0, x))(X)
    assert "sqrt(-1.0)" in str(raised.value)
    assert f"test_checked.py:{step.__code__.co_firstlineno + 1}" in str(raised.value)


def test_the_operation_table_raises_no_false_alarm():
    alarms = []
    for name, row in all_rows().items():
        if row.traceable:
            try:
                with minijax.disable_jit():  # the checks are the same, with nothing to compile
                    checked(row.function)(*map(jnp.asarray, row.sample()))
            except (FloatingPointError, IndexError, ZeroDivisionError):
                alarms.append(name)
    assert alarms == ["lax:scatter_apply"]  # whose sample has an index out of range
