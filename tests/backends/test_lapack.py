"""Small eigenproblems and SVDs call LAPACK without Python, and give what eager code does."""

import functools

import numpy as np
import pytest

import minijax
from minijax import lax
from minijax.backends.cpu import executable
from tests.fuzz.guards import guarded


@pytest.fixture(autouse=True)
def without_python(monkeypatch):
    monkeypatch.setattr(executable, "call_on_host", lambda call: pytest.fail(f"{call} in Python"))


def assert_as_eager(function, a):
    with minijax.enable_x64(), guarded():
        results = minijax.jit(function)(a), function(minijax.numpy.asarray(a))
    for compiled, eager in zip(*map(minijax.tree.leaves, results), strict=True):
        tolerance = 200 * np.finfo(a.dtype).eps
        np.testing.assert_allclose(compiled, eager, tolerance, tolerance, strict=True)
    return results[0]


def matrices(dtype, *shape):
    return np.random.default_rng(0).standard_normal(shape).astype(dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("lower", [True, False])
@pytest.mark.parametrize("shape", [(1, 1), (3, 3), (67, 5, 5), (2, 3, 47, 47)])
def test_eigenvectors(shape, lower, dtype):
    function = functools.partial(lax.linalg.eigh, lower=lower, symmetrize_input=False)
    assert_as_eager(function, matrices(dtype, *shape))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("options", [{}, {"full_matrices": False}, {"compute_uv": False}])
@pytest.mark.parametrize("shape", [(1, 5), (67, 5, 3), (2, 6, 40), (47, 47)])
def test_singular_vectors(shape, options, dtype):
    assert_as_eager(functools.partial(lax.linalg.svd, **options), matrices(dtype, *shape))


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_only_a_matrix_that_is_not_finite_gives_nan(bad):
    a = matrices(np.float32, 3, 5, 5)
    a[0, 0, 4] = a[1, 4, 0] = bad
    u, _, _ = assert_as_eager(lax.linalg.svd, a)
    assert np.isnan(u).all((1, 2)).tolist() == [True, True, False]
    vectors, _ = assert_as_eager(functools.partial(lax.linalg.eigh, symmetrize_input=False), a)
    assert np.isnan(vectors).any((1, 2)).tolist() == [False, True, False]
