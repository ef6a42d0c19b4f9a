"""The generated factorisations and solves give what LAPACK gives."""

import functools

import numpy as np
import pytest

import minijax
import minijax.numpy as jnp
from minijax.composites.linalg import LARGEST_UNROLLED
from minijax.core.array import as_array
from minijax.core.config import override
from minijax.core.tree import flatten
from minijax.primitives.linalg.factorizations import (
    cholesky_p,
    householder_product_p,
    lu_p,
    reflectors_p,
)
from minijax.primitives.linalg.solves import lu_solve_p, triangular_solve, triangular_solve_p
from minijax.primitives.linalg.spectra import eigh_p, svd_p
from tests.operations.table import normal

LOOPED = LARGEST_UNROLLED + 1
sizes = pytest.mark.parametrize("size", [1, 4, LOOPED])
both_dtypes = pytest.mark.parametrize("dtype", [np.float32, np.complex64])


def random(*shape, dtype=np.float32):
    return normal(*shape, dtype=dtype)(np.random.default_rng(shape))


def assert_agree(primitive, *arrays, **params):
    operands = [as_array(x) for x in arrays]
    generated = minijax.jit(lambda *xs: primitive.decompose(*xs, **params))(*operands)
    expected = primitive.bind(*operands, **params)
    for got, want in zip(flatten(generated)[0], flatten(expected)[0], strict=True):
        assert got.aval.matches(want.aval)
        np.testing.assert_allclose(got, want, rtol=2e-4, atol=2e-5)


@sizes
@both_dtypes
def test_cholesky(size, dtype):
    a = random(5, size, size, dtype=dtype)
    a = np.tril(a @ a.conj().mT + np.eye(size, dtype=dtype))
    a[1, -1, -1], a[2, 0, 0], a[3, -1, 0] = -1, 0, np.nan
    a[4] += np.triu(np.full((size, size), np.nan), 1)  # that triangle is not read
    assert_agree(cholesky_p, a)
    failed = np.isnan(cholesky_p(a)[0]).any((1, 2))
    assert failed.tolist() == [False, True, True, True, False]


@pytest.mark.parametrize("shape", [(1, 1), (4, 4), (3, 5), (5, 2), (LOOPED, 3), (LOOPED, 9)])
@both_dtypes
def test_lu(shape, dtype):
    a = random(4, *shape, dtype=dtype)
    a[1], a[2], a[3, :, 0] = 0, 1, 0
    assert_agree(lu_p, a)


@pytest.mark.parametrize(("size", "columns"), [(1, 1), (3, 2), (3, 9), (LOOPED, 2)])
@pytest.mark.parametrize("transpose", [False, True])
def test_solves(size, columns, transpose):
    a, b = random(2, size, size), random(2, size, columns)
    factors, _, order = lu_p(a)
    assert_agree(lu_solve_p, a, factors, order, b, transpose=transpose)
    for lower in (False, True):
        spoiled = np.where(np.tri(size, dtype=bool).T if not lower else np.tri(size), a, np.nan)
        form = {"lower": lower, "transpose": transpose, "unit_diagonal": lower}
        assert_agree(triangular_solve_p, spoiled + 3 * np.eye(size), b, **form)


@pytest.mark.parametrize("shape", [(1, 1), (5, 3), (3, 5)])
@both_dtypes
def test_qr(shape, dtype):
    a = random(6, *shape, dtype=dtype)
    a[1], a[2], a[3], a[4] = 0, np.triu(a[2]), a[3] * 1e25, a[4] * 1e-25
    a[5, 0, 0] = -0.0
    assert_agree(reflectors_p, a, pivoting=False)
    packed, taus = reflectors_p(a, pivoting=False)
    assert_agree(householder_product_p, packed[..., : min(shape)], taus)


@pytest.mark.parametrize("shape", [(1, 1), (3, 3), (4, 4), (2, 4), (4, 3)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_values_by_rotations(shape, dtype):
    a = random(200, *shape, dtype=dtype)
    a[0], a[1], a[2], a[3], a[4] = 0, 1, np.eye(*shape), a[3] * 1e30, a[4] * 1e-30
    a[5, 0, 0], a[6, 0, 0] = np.nan, np.inf
    a[7:50] = a[7:50].round()  # ties and singular matrices
    forms = [(svd_p, {"full": False})]
    if shape[0] == shape[1]:
        forms += [(eigh_p, {"lower": lower}) for lower in (False, True)]
    with override(enable_x64=True):
        for primitive, params in forms:
            (got,) = minijax.jit(functools.partial(primitive.decompose, vectors=False, **params))(a)
            (want,) = map(np.asarray, primitive(a, vectors=False, **params))
            scale = np.fmax(np.abs(want).max(-1, keepdims=True), 1e-35)
            np.testing.assert_allclose(got / scale, want / scale, 0, 20 * np.finfo(dtype).eps)


def test_long_stacks_run_eagerly_as_short_ones_do():
    def run(a):
        factor = jnp.linalg.cholesky(a @ a.mT)
        return jnp.linalg.inv(a), jnp.linalg.slogdet(a), triangular_solve(factor, a, lower=True)

    a = jnp.asarray(random(200, 3, 3) / 2 + 3 * np.eye(3)[::-1])
    for got, want in zip(flatten(run(a))[0], flatten(run(a[:5]))[0]):
        np.testing.assert_allclose(got[:5], want, rtol=1e-5, atol=1e-6)


def test_small_problems_do_not_call_lapack(monkeypatch):
    def run(a):
        definite = a @ a.T
        return (
            jnp.linalg.inv(a),
            jnp.linalg.slogdet(a),
            jnp.linalg.cholesky(definite),
            jnp.linalg.qr(a),
        )

    arrays = [random(size, size) + 6 * np.eye(size, dtype=np.float32) for size in (3, LOOPED)]
    expected = [run(a) for a in arrays]
    for primitive in (
        cholesky_p,
        lu_p,
        lu_solve_p,
        triangular_solve_p,
        reflectors_p,
        householder_product_p,
    ):
        monkeypatch.setattr(primitive, "numpy", None)
    for got, want in zip(flatten([minijax.jit(run)(a) for a in arrays])[0], flatten(expected)[0]):
        np.testing.assert_allclose(got, want, rtol=2e-4, atol=2e-5)
