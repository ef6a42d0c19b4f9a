"""The compiled formulas of the special functions, over their whole range and at its edges."""

import itertools

import mpmath
import numpy as np
import pytest
import scipy.special

import minijax
from minijax import lax
from minijax.core.config import override
from minijax.scipy import special

COUNT = 300
RNG = np.random.default_rng(0)
EDGES = [0, -0.0, 0.5, 1, 2, -1, -2, np.inf, -np.inf, np.nan]


def between(low, high):
    return RNG.uniform(low, high, COUNT)


def decades(low, high):
    return 10 ** between(low, high)


def joined(*parts):
    return np.concatenate(parts)


SHAPES = decades(-3, 6)
NEAR_THE_MEAN = abs(SHAPES + np.sqrt(SHAPES) * between(-3, 3))

# name: the arguments; the error allowed, in units of the dtype's epsilon; and the size of result
# below which that error is absolute, for functions that cross zero.
CASES = {
    "erfinv": ([joined(between(-1, 1), 1 - decades(-16, 0), decades(-30, 0))], 6, 0),
    "ndtri": ([joined(between(0, 1), decades(-37, 0), decades(-300, 0))], 6, 0),
    "gammaln": ([joined(between(-30, 12), decades(-30, 30))], 16, 1),
    "digamma": ([joined(between(-10, 10), decades(-10, 10))], 32, 1),
    "zeta": ([1 + decades(-2, 1.3), decades(-1, 3)], 16, 0),
    "polygamma": ([RNG.integers(1, 5, COUNT), between(-20, 20)], 64, 1),
    "i0e": ([joined(between(-40, 40), decades(-9, 9))], 16, 0),
    "i1e": ([joined(between(-40, 40), decades(-9, 9))], 16, 0),
    "gammainc": ([SHAPES, NEAR_THE_MEAN], 512, 0),
    "gammaincc": ([decades(-8, 1), decades(-5, 1.3)], 128, 0),
    "betainc": ([decades(-1, 1.5), decades(-1, 1.5), between(0, 1)], 512, 0),
    "erfcx": ([joined(between(-3, 30), decades(-5, 30))], 16, 0),
    "dawsn": ([decades(-9, 9)], 128, 0),
    "owens_t": ([between(-8, 8), decades(-2, 2)], 128, 0),
    "fresnel": ([between(-6, 6)], 32, 0),
    "sici": ([between(-30, 30)], 16, 0.5),
    "expn": ([RNG.integers(0, 30, COUNT), decades(-2, 1.5)], 32, 0),
    "expi": ([joined(between(-60, 60), between(-2, 2))], 128, 0.5),
    "spence": ([decades(-3, 3)], 32, 0),
}
# SciPy's digamma is 40 units out left of zero.
REFERENCES = {"digamma": mpmath.workdps(30)(np.vectorize(mpmath.digamma, [float]))}


@pytest.fixture(autouse=True)
def wide_types():
    with override(enable_x64=True):
        yield


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", CASES)
def test_compiled_formula_is_accurate_and_agrees_with_eager_at_the_edges(name, dtype):
    inputs, allowed, floor = CASES[name]
    function, limits = getattr(special, name), np.finfo(dtype)
    inputs = [x.astype(dtype if x.dtype.kind == "f" else np.int32) for x in inputs]
    edges = zip(*itertools.product(*(EDGES if x.dtype.kind == "f" else range(4) for x in inputs)))
    edges = [np.array(edge, x.dtype) for edge, x in zip(edges, inputs)]
    compiled = np.asarray(minijax.jit(function)(*map(joined, inputs, edges)))
    actual, at_edges = np.split(compiled, [len(inputs[0])], axis=-1)
    assert compiled.dtype == dtype

    wide = [x.astype(np.float64) if x.dtype.kind == "f" else x for x in inputs]
    expected = np.asarray(REFERENCES.get(name, getattr(scipy.special, name))(*wide))
    fits = (abs(expected) > limits.tiny * 1e3) & (abs(expected) < limits.max)
    error = abs(actual[fits] - expected[fits]) / np.maximum(abs(expected[fits]), floor)
    assert error.max() <= allowed * limits.eps
    np.testing.assert_allclose(at_edges, np.asarray(function(*edges)), rtol=1e-5, atol=1e-6)


def test_gammaln_keeps_its_digits_beside_its_zeros():
    x = np.array([1 - 1e-9, 1 + 1e-12, 2 - 1e-10, 2 + 1e-6])
    with mpmath.workdps(40):
        expected = [float(mpmath.loggamma(value)) for value in x]
    np.testing.assert_allclose(minijax.jit(special.gammaln)(x), expected, rtol=2e-15)


def test_betaln_does_not_cancel_when_one_argument_is_huge():
    with mpmath.workdps(60):
        expected = float(mpmath.log(mpmath.beta(0.25, 1e15)))
    np.testing.assert_allclose(special.betaln(0.25, 1e15), expected, rtol=1e-14)


def test_gradient_of_gammainc_in_its_shape():
    a = np.array([0.01, 1, 2, 2, 5, 40.5, 2e5])
    x = np.array([0.3, 3, 1, 9, 30, 38, 2.003e5])
    with mpmath.workdps(30):
        expected = [
            -float(
                mpmath.diff(lambda s, at=at: mpmath.gammainc(s, at, regularized=True), s, h=1e-9)
            )
            for s, at in zip(a, x)
        ]
    np.testing.assert_allclose(lax.igamma_grad_a(a, x), expected, rtol=1e-11)


@pytest.mark.parametrize(
    ("function", "x", "expected"),
    [
        (special.log_ndtr, -1e4, 1e4 + 1e-4),
        (special.log_ndtr, 50.0, 0),
        (special.i1e, 0.0, 0.5),
        (minijax.grad(special.i0), 0.0, 0.5),
        (special.spence, 1.0, -1),
        (special.erfcx, 1e6, -1e-12 / np.sqrt(np.pi)),
        (lambda y: special.xlogy(0.0, y), 0.0, 0),
        (lambda x: special.xlogy(x, 2.0), 0.0, np.log(2)),
        (lambda x: special.gammainc(1.0, x), 0.0, 1),
        (lambda x: special.betainc(1.0, 3.0, x), 0.0, 3),
    ],
)
def test_gradients_where_the_plain_formula_fails(function, x, expected):
    np.testing.assert_allclose(minijax.grad(function)(x), expected, rtol=1e-9)


def test_poles_that_cancel():
    np.testing.assert_allclose(
        special.poch(np.array([-3.0, -3, -3]), np.array([2, 3, 4])), [6, -6, 0]
    )
    np.testing.assert_allclose(special.beta(-3.0, 1.0), -1 / 3)


def test_hypergeometric_series_end_on_any_input():
    x = np.array([-700, np.nan, np.inf, 0])
    actual = np.asarray(special.hyp1f1(0.5, 1.5, x))
    np.testing.assert_allclose(actual[[0, 1, 3]], scipy.special.hyp1f1(0.5, 1.5, x[[0, 1, 3]]))
    assert not np.isfinite(actual[2])
    x = np.array([1, 1.5, np.nan, -30])
    np.testing.assert_allclose(special.hyp2f1(0.5, 1, 3, x), scipy.special.hyp2f1(0.5, 1, 3, x))


def test_what_is_not_available_is_refused():
    with pytest.raises(ValueError, match="betainc cannot be differentiated with respect to `a`"):
        minijax.grad(special.betainc)(1.0, 2.0, 0.5)
    with pytest.raises(ValueError, match="order must be an integer"):
        special.polygamma(1.5, 2.0)
    with pytest.raises(TypeError, match="lgamma does not accept complex"):
        special.gammaln(1j)


def test_wofz_vanishes_at_infinity():
    z = np.complex64([np.inf, -np.inf, complex(0, np.inf), 1 + 1j])
    np.testing.assert_allclose(minijax.jit(special.wofz)(z), scipy.special.wofz(z), rtol=1e-5)
