"""What the table of operations cannot show: exact bits, ties, special values and errors."""

import numpy as np
import pytest
import scipy.special

import minijax
from minijax import lax, nn
from minijax import numpy as jnp

ROWS_OF = lax.GatherDimensionNumbers((1,), (0,), (0,))
X = np.ones((2, 3), np.float32)
IMAGES = np.ones((2, 3, 5), np.float32)
EAGER_AND_COMPILED = pytest.mark.parametrize(
    "wrap", [lambda f: f, minijax.jit], ids=["eager", "jit"]
)


@EAGER_AND_COMPILED
@pytest.mark.parametrize("length", [20, 700])
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.int32, np.uint32, np.int8, bool])
def test_sort_is_stable_with_nans_last_and_zeros_tied(wrap, length, dtype):
    floats = [0.0, -0.0, np.nan, -np.nan, np.inf, -np.inf, 1, -2]
    values = np.array(floats if np.dtype(dtype).kind == "f" else [0, 1, -1, 2**31, 5]).astype(dtype)
    keys = np.random.default_rng(0).choice(values, (length, 2))
    order = np.argsort(keys, 0, kind="stable")
    alone, (_, positions) = wrap(
        lambda x: (lax.sort(x, 0), lax.sort_key_val(x, lax.broadcasted_iota(int, x.shape, 0), 0))
    )(keys)
    np.testing.assert_array_equal(positions, order)
    assert np.asarray(alone).tobytes() == np.take_along_axis(keys, order, 0).tobytes()


@EAGER_AND_COMPILED
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_nextafter_is_exact(wrap, dtype):
    values = np.array([0.0, -0.0, 1, -1, np.inf, -np.inf, np.nan, np.finfo(dtype).max], dtype)
    x, y = np.meshgrid(values, values)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(wrap(lax.nextafter)(x, y), np.nextafter(x, y))


def test_reduce_precision_rounds_as_a_conversion_does():
    x = np.float32([1 + 2**-11, 1 + 3 * 2**-11, 0.1, -65519, 65520, np.nan, 1e-7])
    expected = [1, 1 + 2**-9, float(np.float16(0.1)), -65504, np.inf, np.nan, 0]
    np.testing.assert_array_equal(lax.reduce_precision(x, 5, 10), expected)


@EAGER_AND_COMPILED
def test_the_gradient_of_max_pooling_goes_to_the_first_maximum(wrap):
    def pooled(x):
        return lax.reduce_window(x, -np.inf, lax.max, (2, 2), (2, 2)).sum()

    gradient = wrap(minijax.grad(pooled))(np.float32([[0, 1, 2, 2], [1, 0, 2, 2]]))
    np.testing.assert_array_equal(gradient, [[0, 1, 1, 0], [0, 0, 0, 0]])


def test_stop_gradient_takes_a_pytree():
    gradient = minijax.grad(lambda x: x * lax.stop_gradient({"a": (x, 1)})["a"][0])(3.0)
    assert gradient == 3


def test_platform_dependent_prefers_the_platform_to_the_default():
    assert lax.platform_dependent(2.0, cpu=lax.neg, default=lax.square) == -2
    assert lax.platform_dependent(2.0, tpu=lax.neg, default=lax.square) == 4


def test_logarithms_of_empty_sums_are_minus_infinity():
    x = np.float32([-np.inf, -np.inf, 0])
    np.testing.assert_array_equal(lax.cumlogsumexp(x), x)
    np.testing.assert_array_equal(minijax.grad(lambda x: lax.cumlogsumexp(x)[-1])(x), [0, 0, 1])
    assert nn.logsumexp(x[:2]) == nn.logsumexp(x[:0]) == -np.inf


def test_relu_keeps_nan_and_is_flat_at_zero():
    np.testing.assert_array_equal(nn.relu(np.float32([np.nan, -np.inf])), [np.nan, 0])
    assert minijax.grad(nn.relu)(0.0) == 0


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: lax.add(X, X[0]), TypeError, "incompatible shapes"),
        (lambda: lax.add(X, 1), TypeError, "same dtype"),
        (lambda: lax.select(X > 0, X, 0.0), TypeError, "one shape"),
        (lambda: lax.bitcast_convert_type(X.astype(np.int8), np.int32), ValueError, "axis of 4"),
        (lambda: lax.squeeze(X, [0]), ValueError, "size 1"),
        (lambda: lax.split(X, [1, 1], 1), ValueError, "add up"),
        (lambda: lax.index_in_dim(X, 2), IndexError, "out of bounds"),
        (lambda: lax.dynamic_slice(X, (0, 0), (3, 1)), TypeError, "does not fit"),
        (lambda: lax.dynamic_slice(X, (0.5, 0), (1, 1)), TypeError, "integer scalar"),
        (lambda: lax.dynamic_update_slice(X, X, (0,)), TypeError, "for each axis"),
        (lambda: lax.gather(X, np.int32([[0, 0]]), ROWS_OF, (1, 3)), TypeError, "does not fit"),
        (lambda: lax.gather(X, np.int32([[0]]), ROWS_OF, (1, 3), mode="wrap"), ValueError, "wrap"),
        (lambda: lax.dot(X, X.T, precision="best"), ValueError, "best"),
        (lambda: lax.conv(IMAGES, IMAGES[:, :2], (1,), "SAME"), ValueError, "3 features"),
        (lambda: lax.conv(IMAGES, IMAGES, (1, 1), "SAME"), ValueError, "1 spatial axes"),
        (lambda: lax.conv_general_permutations(("NCH", "OIW", "NCH")), TypeError, "spatial"),
        (lambda: lax.reduce(X, X, lax.add, (0,)), ValueError, "scalar initial"),
        (lambda: lax.reduce(X, 0.0, lax.lt, (0,)), TypeError, "scalars like"),
        (lambda: lax.reduce_window(X, 0.0, lax.add, (2,)), TypeError, "each axis"),
        (lambda: lax.sort([X, X.T]), TypeError, "differ in shape"),
        (lambda: lax.top_k(X, 4), ValueError, "k=4"),
        (lambda: nn.glu(X), ValueError, "halved"),
        (lambda: nn.dot_product_attention(IMAGES, IMAGES[:1], IMAGES), ValueError, "K divides N"),
        (
            lambda: minijax.jit(nn.one_hot)(1, 3),
            minijax.errors.ConcretizationTypeError,
            "num_classes",
        ),
        (lambda: minijax.image.resize(jnp.ones(3), (2,), "sharp"), ValueError, "sharp"),
    ],
)
def test_bad_input_names_its_cause(call, error, words):
    with pytest.raises(error, match=words):
        call()


@pytest.mark.parametrize("padding", ["SAME", "VALID", [(1, 1), (0, 2)]])
def test_predicted_shapes_of_convolutions(padding):
    x, w = np.ones((4, 9, 8, 3), np.float32), np.ones((3, 2, 3, 6), np.float32)
    layouts, geometry = ("NHWC", "HWIO", "NHWC"), ((2, 3), padding)
    forward = lax.conv_general_dilated(x, w, *geometry, dimension_numbers=layouts)
    backward = lax.conv_transpose(x, w, *geometry)
    assert lax.conv_general_shape_tuple(x.shape, w.shape, *geometry, layouts) == forward.shape
    assert lax.conv_transpose_shape_tuple(x.shape, w.shape, *geometry, layouts) == backward.shape
    halved = lax.conv_shape_tuple((4, 3, 9, 8), (6, 3, 3, 2), *geometry, batch_group_count=2)
    assert halved == (2, 6, *forward.shape[1:3])


def test_random_gamma_grad_is_the_slope_of_the_quantile():
    a, x = np.array([0.3, 1.0, 7.5]), np.array([0.1, 2.0, 6.0])
    level = scipy.special.gammainc(a, x)
    above, below = (scipy.special.gammaincinv(a + step, level) for step in (1e-6, -1e-6))
    np.testing.assert_allclose(lax.random_gamma_grad(a, x), (above - below) / 2e-6, rtol=1e-5)


@pytest.mark.parametrize("x", [np.uint8([0, 100, 200]), np.array([True, False, False])])
def test_standardize_does_not_square_in_a_narrow_dtype(x):
    np.testing.assert_allclose(minijax.nn.standardize(x), (x - x.mean()) / x.std(), atol=1e-4)


def test_attention_without_features():
    empty = np.zeros((1, 2, 1, 0), np.float32)
    assert minijax.nn.dot_product_attention(empty, empty, empty).shape == empty.shape
