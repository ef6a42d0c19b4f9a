"""Collectives under `vmap`, against the same operation on the whole batch."""

import numpy as np
import pytest

import minijax
import minijax.numpy as jnp
from minijax import grad, jit, lax, vmap

X = np.random.default_rng(0).standard_normal((3, 3, 6)).astype(np.float32)


def repeated(x):
    return jnp.stack([x] * 3)


CASES = {
    "psum": (lambda x: lax.psum(x, "i"), lambda x: repeated(x.sum(0))),
    "pmean": (lambda x: lax.pmean(x, "i"), lambda x: repeated(x.mean(0))),
    "pmax": (lambda x: lax.pmax(x, "i"), lambda x: repeated(x.max(0))),
    "pmin": (lambda x: lax.pmin(x, "i"), lambda x: repeated(x.min(0))),
    "all_gather": (lambda x: lax.all_gather(x, "i", axis=1), lambda x: repeated(x.swapaxes(0, 1))),
    "all_gather_tiled": (
        lambda x: lax.all_gather(x, "i", axis=-1, tiled=True),
        lambda x: repeated(jnp.concatenate(list(x), 1)),
    ),
    "psum_scatter": (lambda x: lax.psum_scatter(x, "i"), lambda x: x.sum(0)),
    "psum_scatter_tiled": (
        lambda x: lax.psum_scatter(x, "i", scatter_dimension=1, tiled=True),
        lambda x: jnp.stack(jnp.split(x.sum(0), 3, 1)),
    ),
    "axis_index": (lambda x: x * lax.axis_index("i"), lambda x: x * np.arange(3)[:, None, None]),
}


def close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5, strict=True)


@pytest.mark.parametrize(("each", "whole"), CASES.values(), ids=CASES)
def test_values_and_gradients(each, whole):
    expected = whole(jnp.asarray(X))
    close(vmap(each, axis_name="i")(X), expected)
    close(vmap(jit(each), axis_name="i")(X), expected)

    slope = grad(lambda x: jnp.sin(whole(x)).sum())(X)
    close(grad(lambda x: jnp.sin(vmap(each, axis_name="i")(x)).sum())(X), slope)
    close(vmap(grad(lambda x: jnp.sin(each(x)).sum()), axis_name="i")(X), slope)


@pytest.mark.parametrize("inner_name", [None, "j"])
@pytest.mark.parametrize(("each", "whole"), CASES.values(), ids=CASES)
def test_another_vmap_hands_a_collective_on(each, whole, inner_name):
    pair = jnp.stack([X, 2 * X[::-1]], 1)
    result = vmap(vmap(each, axis_name=inner_name), axis_name="i")(pair)
    close(result, jnp.stack([whole(pair[:, 0]), whole(pair[:, 1])], 1))


def test_several_axes_count_in_row_major_order():
    def f(x):
        both = ("i", "j")
        return lax.axis_index(both), lax.psum(x, both), lax.all_gather(x, both)

    x = np.arange(6).reshape(2, 3)
    index, total, gathered = vmap(vmap(f, axis_name="j"), axis_name="i")(x)
    np.testing.assert_array_equal(index, x)
    np.testing.assert_array_equal(total, np.full((2, 3), 15))
    np.testing.assert_array_equal(gathered[1, 2], np.arange(6))


def test_unmapped_values_and_booleans():
    def f(flag):
        assert lax.psum(1, "i") == lax.axis_size("i") == 3
        return lax.psum({"flags": flag, "constant": jnp.float32(2)}, "i")

    result = vmap(f, out_axes=None, axis_name="i")(np.array([True, False, True]))
    assert result == {"flags": 2, "constant": 6}


def test_collectives_in_loops_and_branches():
    def f(x):
        def step(carry, _):
            return lax.cond(True, lambda: carry + lax.axis_index("i"), lambda: carry), None

        start = lax.scan(step, 0, length=2)[0]
        return lax.while_loop(lambda v: lax.psum(v, "i") < 20, lambda v: v + x, start)

    np.testing.assert_array_equal(vmap(f, axis_name="i")(np.ones(3, np.int32)), [5, 7, 9])


def test_errors():
    with pytest.raises(NameError, match="Unbound axis name 'k'"):
        vmap(lambda x: lax.psum(x, "k"), axis_name="i")(X)
    with pytest.raises(ValueError, match="size of 'i', 3"):
        vmap(lambda x: lax.psum_scatter(x, "i", scatter_dimension=1), axis_name="i")(X)
    closed = minijax.make_jaxpr(lambda x: lax.psum(x, "i"), axis_env=[("i", 2)])(1.0)
    with pytest.raises(NameError, match="Unbound"):
        minijax.core.eval_jaxpr(closed.jaxpr, closed.consts, 1.0)
