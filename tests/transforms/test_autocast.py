"""Mixed precision, against products of operands that were rounded by hand."""

import ml_dtypes
import numpy as np
import pytest

import minijax
import minijax.numpy as jnp
from minijax import lax

halves = pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.float16])
eager_and_jit = pytest.mark.parametrize("wrap", [lambda f: f, minijax.jit], ids=["eager", "jit"])


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def rounded(x, dtype):
    return np.asarray(x, np.float32).astype(dtype).astype(np.float64)


def assert_rounds_like(actual, expected):
    """Far closer than float32 operands would come."""
    assert actual.dtype == np.float32
    assert np.linalg.norm(np.asarray(actual) - expected) < 2e-6 * np.linalg.norm(expected)


X, W, G = normal(40, 64), normal(64, 48), normal(40, 48)


@halves
@eager_and_jit
@pytest.mark.parametrize(
    "product",
    [jnp.matmul, jnp.dot, lambda x, w: jnp.einsum("ij,jk", x, w), minijax.jit(jnp.matmul)],
)
def test_operands_are_rounded_and_sums_are_not(dtype, wrap, product):
    assert_rounds_like(wrap(product)(X, W), X.astype(np.float64) @ W)
    actual = wrap(minijax.autocast(product, dtype))(X, W)
    assert_rounds_like(actual, rounded(X, dtype) @ rounded(W, dtype))


@halves
@eager_and_jit
@pytest.mark.parametrize("inside", [False, True])
def test_the_backward_pass_is_rounded_too(dtype, wrap, inside):
    def loss(w):
        return ((X @ w) * G).sum()

    gradient = minijax.autocast(minijax.grad(loss), dtype)
    gradient = minijax.grad(minijax.autocast(loss, dtype)) if inside else gradient
    assert_rounds_like(wrap(gradient)(jnp.array(W)), rounded(X, dtype).T @ rounded(G, dtype))


@eager_and_jit
def test_under_vmap_and_in_a_scan(wrap):
    def total(xs, w):
        return lax.scan(lambda sum_, x: (sum_ + x @ w, None), jnp.zeros((40, 48)), xs)[0]

    xs, dtype = normal(2, 3, 40, 64), ml_dtypes.bfloat16
    actual = wrap(minijax.vmap(minijax.autocast(total, dtype), (0, None)))(xs, W)
    assert_rounds_like(actual, (rounded(xs, dtype) @ rounded(W, dtype)).sum(1))


@halves
@eager_and_jit
def test_a_convolution_and_its_gradients(dtype, wrap):
    def both_ways(x, w, cotangent):
        y, pull_back = minijax.vjp(lambda x, w: lax.conv(x, w, (2, 2), "SAME"), x, w)
        return y, *pull_back(cotangent)

    args = normal(2, 6, 12, 12), normal(16, 6, 3, 3), normal(2, 16, 6, 6)
    expected = both_ways(*(rounded(x, dtype) for x in args))
    for pair in zip(wrap(minijax.autocast(both_ways, dtype))(*args), expected):
        assert_rounds_like(*pair)


def test_the_rest_is_left_alone():
    def function(x, w):
        square, counts = jnp.matmul(x.T, x, precision="highest"), (x * 999).astype(int)
        return square, x.sum(0), counts @ counts.T, jnp.linalg.lstsq(w, x[0])[0]

    args = jnp.array(X), jnp.array(W)
    for got, want in zip(minijax.autocast(function, "bfloat16")(*args), function(*args)):
        np.testing.assert_array_equal(got, want)


def test_another_dtype_is_refused():
    with pytest.raises(ValueError, match="bfloat16 or float16, not int8"):
        minijax.autocast(jnp.matmul, np.int8)


@pytest.mark.parametrize("kind", ["jvp", "vjp"])
def test_custom_rules_round_as_their_call_does(kind):
    function = getattr(minijax, f"custom_{kind}")(lambda w: X @ w)
    if kind == "jvp":
        function.defjvp(lambda primals, tangents: (function(*primals), X @ tangents[0]))
    else:
        function.defvjp(lambda w: (X @ w, None), lambda _, cotangent: (X.T @ cotangent,))
    result, pull_back = minijax.vjp(minijax.jit(minijax.autocast(function)), W)
    x, w, g = (rounded(each, ml_dtypes.bfloat16) for each in (X, W, G))
    assert_rounds_like(result, x @ w)
    assert_rounds_like(pull_back(jnp.array(G))[0], x.T @ g)


def test_numpy_arguments_are_rounded_too():
    assert minijax.autocast(lambda w: w @ w)(np.float32([[1.001]])) == 1
