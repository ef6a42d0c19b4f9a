"""Vectors that are defined only up to a phase are compared through products that cancel it."""

import numpy as np
import scipy.linalg

import minijax.numpy as jnp
import minijax.scipy.linalg as ours
from minijax.lax import linalg as low
from minijax.scipy.sparse.linalg import bicgstab, cg, gmres
from tests.operations.table import Row, integers, normal

C = np.complex64


def row(name, function, *inputs, modules=(jnp.linalg, np.linalg), tolerance=2e-4, **options):
    first, second = modules
    return Row(
        name,
        lambda *xs: function(first, *xs),
        lambda *xs: function(second, *xs),
        inputs,
        tolerance=tolerance,
        **options,
    )


def scipy_row(name, function, *inputs, **options):
    return row(f"scipy {name}", function, *inputs, modules=(ours, scipy.linalg), **options)


def regular(*shape, dtype=np.float32):
    """Well conditioned, with distinct singular values, and in need of row swaps."""

    def make(rng):
        size = min(shape[-2:])
        heavy = np.eye(*shape[-2:])[::-1, : shape[-1]] * (3 + 2 * np.arange(shape[-1])) / size**0.5
        return (heavy + 0.3 * normal(*shape, dtype=dtype)(rng)).astype(dtype)

    return make


def adjoint(a):
    return a.mT.conj()


def definite(a):
    return a @ adjoint(a)


def weighted(left, right):
    return (left * np.arange(1.0, left.shape[-1] + 1, dtype=np.float32)) @ right


def eigh(m, a):
    values, vectors = m.eigh(a + adjoint(a))
    return values, weighted(vectors, adjoint(vectors))


def svd(m, a, **options):
    u, s, vh = m.svd(a, full_matrices=False, **options)
    return s, weighted(u, vh)


def eig(a):
    values, left, right = low.eig(a, enable_eigvec_derivs=True)
    return (
        (right * values) @ jnp.linalg.inv(right),
        (abs(left) ** 2).sum(1),
        (abs(right) ** 2).sum(1),
    )


def eig_reference(a):
    _, left, right = scipy.linalg.eig(a, left=True)
    return a.astype(C), (abs(left) ** 2).sum(1), (abs(right) ** 2).sum(1)


def triangular_solves(a, b):
    forms = [(side, lower, turned) for side in (0, 1) for lower in (0, 1) for turned in (0, 1)]
    return [
        low.triangular_solve(
            a + 4 * jnp.eye(3),
            b,
            left_side=side,
            lower=lower,
            transpose_a=turned,
            conjugate_a=lower,
        )
        for side, lower, turned in forms
    ]


def triangular_references(a, b):
    a = a + 4 * np.eye(3)
    inverses = [
        np.linalg.inv(t) for part in (np.triu(a), np.tril(a).conj()) for t in (part, part.T)
    ]
    return [b @ inverse for inverse in inverses] + [inverse @ b for inverse in inverses]


def tridiagonal_reference(bands, b):
    return np.linalg.solve(
        np.diag(bands[0, 1:], -1) + np.diag(bands[1] + 4) + np.diag(bands[2, :-1], 1), b
    )


def rebuilt(form, basis):
    return basis @ form @ adjoint(basis)


def iterative(solver, a, b, **options):
    return solver(a, b, tol=1e-13 if a.dtype in (np.float64, np.complex128) else 1e-6, **options)[0]


ROWS = [
    row(
        "cholesky",
        lambda m, a: (m.cholesky(definite(a)), m.cholesky(definite(a), upper=True)),
        regular(2, 3, 3),
        dtype=np.float32,
    ),
    row("cholesky complex", lambda m, a: m.cholesky(definite(a)), regular(8, 8, dtype=C), dtype=C),
    row(
        "solve",
        lambda m, a, b: (m.solve(a, b), m.solve(a, b[0, :, 0]), m.solve(a[0], b)),
        regular(2, 3, 3),
        normal(2, 3, 2),
    ),
    row(
        "solve broadcasts",
        lambda m, a, b: m.solve(a, b),
        regular(2, 1, 7, 7, dtype=C),
        normal(3, 7, 1),
    ),
    row("inv", lambda m, a: (m.inv(a), m.matrix_power(a, -3)), regular(3, 3, dtype=C)),
    row("det", lambda m, a: [m.det(a[:, -n:, :n]) for n in (1, 2, 3, 4)], regular(2, 4, 4)),
    row("det complex", lambda m, a: (m.det(a), tuple(m.slogdet(a))), regular(4, 4, dtype=C)),
    row("slogdet", lambda m, a: tuple(m.slogdet(a)), regular(2, 3, 3)),
    Row(
        "slogdet by qr",
        lambda a: tuple(jnp.linalg.slogdet(a, method="qr")),
        lambda a: tuple(np.linalg.slogdet(a)),
        (regular(2, 3, 3, dtype=C),),
        grad=False,
    ),
    row(
        "integers",
        lambda m, a: (m.det(a), m.norm(a), m.matrix_power(a, 5), m.matrix_power(a, 0)),
        integers(-3, 3, 3, 3),
        dtype=np.float32,
    ),
    row(
        "empty",
        lambda m, a: (
            m.inv(a),
            m.det(a),
            m.cholesky(a),
            *m.eigh(a),
            *m.qr(a),
            *m.slogdet(a),
            m.pinv(a),
        ),
        normal(2, 0, 0),
    ),
    row(
        "qr tall",
        lambda m, a: (*m.qr(a), *m.qr(a, "complete"), m.qr(a, "r")),
        normal(2, 4, 2, dtype=C),
    ),
    row("qr wide", lambda m, a: tuple(m.qr(a)), normal(2, 4)),
    row("qr raw", lambda m, a: tuple(m.qr(a, "raw")), normal(4, 3), grad=False),
    row("eigh", lambda m, a: (*eigh(m, a), m.eigvalsh(a + a.mT)), regular(2, 3, 3)),
    row("eigh complex", eigh, regular(3, 3, dtype=C), dtype=np.float32),
    row("svd tall", lambda m, a: (*svd(m, a), m.svdvals(a)), regular(2, 4, 3)),
    row("svd wide", svd, regular(2, 4, dtype=C)),
    row(
        "svd hermitian", lambda m, a: svd(m, a + adjoint(a), hermitian=True), regular(3, 3, dtype=C)
    ),
    Row("eig", eig, eig_reference, (normal(3, 3),), tolerance=2e-4),
    row("eigvals", lambda m, a: (m.eigvals(a) ** 3).sum(-1), normal(2, 3, 3, dtype=C), dtype=C),
    row(
        "pinv",
        lambda m, a: (m.pinv(a), m.pinv(a.mT), m.pinv(a @ adjoint(a), rtol=1e-4, hermitian=True)),
        regular(4, 2, dtype=C),
    ),
    row(
        "lstsq",
        lambda m, a, b: (*m.lstsq(a, b), m.lstsq(a.T, b[:2, 0])[0]),
        regular(4, 2),
        normal(4, 3),
    ),
    row(
        "vector norms",
        lambda m, x: (
            [m.norm(x)] + [m.norm(x, p, -1, True) for p in (None, 0, 1, 3, -2, np.inf, -np.inf)]
        ),
        normal(2, 3, dtype=C),
        dtype=np.float32,
    ),
    row(
        "matrix norms",
        lambda m, x: [m.norm(x, p, (2, 0)) for p in ("fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf)],
        normal(2, 2, 3),
    ),
    row(
        "array api",
        lambda m, x: (
            m.vector_norm(x, axis=(0, 2), ord=1, keepdims=True),
            m.matrix_norm(x),
            m.trace(x, offset=1),
            m.diagonal(x),
            m.cross(x, x[0]),
            m.outer(x[0, 0], x[0, 1]),
            m.tensordot(x, x.T, axes=1),
            m.matmul(x, m.matrix_transpose(x)),
        ),
        normal(2, 2, 3),
    ),
    row(
        "cond and rank",
        lambda m, a: (
            m.cond(a),
            m.cond(a, -2),
            m.cond(a, 1),
            m.matrix_rank(a),
            m.matrix_rank(a[:, :2] @ a[:2]),
        ),
        regular(3, 3),
    ),
    row(
        "multi_dot",
        lambda m, a, v: (
            m.multi_dot([a, a.T, a]),
            m.multi_dot([v, a.T, a, v]),
            m.multi_dot([a, v]),
        ),
        normal(2, 3),
        normal(3),
    ),
    row(
        "tensors",
        lambda m, a, b: (
            m.tensorinv(a.reshape(2, 2, 4)),
            m.tensorsolve(a.reshape(4, 2, 2), b, axes=(0,)),
        ),
        regular(4, 4),
        normal(2, 2),
    ),
    Row(
        "triangular_solve",
        triangular_solves,
        triangular_references,
        (normal(3, 3, dtype=C), normal(3, 3, dtype=C)),
        tolerance=2e-4,
    ),
    Row(
        "tridiagonal_solve",
        lambda d, b: low.tridiagonal_solve(d[0], d[1] + 4, d[2], b),
        tridiagonal_reference,
        (normal(3, 4), normal(4, 2)),
    ),
    Row(
        "cholesky_update",
        lambda a, w: low.cholesky_update(ours.cholesky(definite(a)), w),
        lambda a, w: scipy.linalg.cholesky(definite(a) + np.outer(w, w)),
        (regular(3, 3), normal(3)),
    ),
    scipy_row(
        "cholesky",
        lambda m, a, b: (
            m.cholesky(definite(a)),
            m.cho_solve(m.cho_factor(definite(a)), b),
            m.cho_solve(m.cho_factor(definite(a), True), b),
        ),
        regular(3, 3, dtype=C),
        normal(3),
    ),
    scipy_row(
        "solve",
        lambda m, a, b: (m.solve(a, b), m.solve(definite(a), b, assume_a="pos")),
        regular(3, 3, dtype=C),
        normal(3, 2),
    ),
    scipy_row(
        "solve_triangular",
        lambda m, a, b: [
            m.solve_triangular(a, b, trans, lower=True, unit_diagonal=True) for trans in "NTC"
        ],
        normal(3, 3, dtype=C),
        normal(3),
    ),
    scipy_row("lu", lambda m, a: (*m.lu(a), *m.lu(a.T, permute_l=True)), regular(4, 3, dtype=C)),
    scipy_row(
        "lu_solve",
        lambda m, a, b: (
            [m.lu_factor(a)] + [m.lu_solve(m.lu_factor(a), b, trans) for trans in range(3)]
        ),
        normal(3, 3, dtype=C),
        normal(3, 2),
        tolerance=1e-3,
    ),
    scipy_row(
        "qr",
        lambda m, a: (m.qr(a, pivoting=True), m.qr(a, mode="r"), m.qr_multiply(a, a.T)),
        normal(4, 3),
    ),
    scipy_row(
        "generalized eigh",
        lambda m, a, b: (lambda w, v: (w, weighted(v, adjoint(v))))(
            *m.eigh(a + adjoint(a), definite(b))
        ),
        normal(3, 3, dtype=C),
        regular(3, 3),
    ),
    scipy_row(
        "eigh_tridiagonal",
        lambda m, d, e: m.eigh_tridiagonal(
            d, e, eigvals_only=True, select="i", select_range=(1, 2)
        ),
        normal(4),
        normal(3),
    ),
    scipy_row("polar", lambda m, a: (m.polar(a), m.polar(a.T, "left")), regular(4, 3)),
    scipy_row(
        "schur",
        lambda m, a: (m.schur(a), m.rsf2csf(*m.schur(a)), rebuilt(*m.schur(a, "complex"))),
        normal(5, 5),
        grad=False,
    ),
    scipy_row(
        "hessenberg", lambda m, a: m.hessenberg(a, calc_q=True), normal(4, 4, dtype=C), grad=False
    ),
    scipy_row("expm", lambda m, a: (m.expm(a), m.expm(5 * (a - a.mT))), normal(2, 3, 3)),
    scipy_row(
        "expm_frechet",
        lambda m, a, e: m.expm_frechet(a, e),
        normal(2, 2, dtype=C),
        normal(2, 2, dtype=C),
    ),
    scipy_row(
        "sqrtm and funm",
        lambda m, a: (m.sqrtm(a), m.funm(a, lambda x: 1 / (x + 9))),
        normal(4, 4, dtype=C),
        grad=False,
    ),
    scipy_row(
        "solve_sylvester",
        lambda m, a, b, c: m.solve_sylvester(a + 6 * np.eye(3, dtype=np.float32), b, c),
        normal(3, 3),
        normal(2, 2),
        normal(3, 2),
        dtype=np.float32,
    ),
    scipy_row(
        "from vectors",
        lambda m, c, r: (
            m.toeplitz(c),
            m.toeplitz(c, r),
            m.hankel(c),
            m.hankel(c, r),
            m.circulant(c),
            m.fiedler(r),
            m.leslie(c.real, r),
            m.block_diag(c, 2, c[:, None]),
        ),
        normal(4, dtype=C),
        normal(3),
    ),
    scipy_row(
        "companions",
        lambda m, a: [m.companion(a + 4)] + [m.fiedler_companion(a[:n] + 4) for n in (2, 3, 6, 7)],
        normal(7),
    ),
    scipy_row(
        "convolution_matrix",
        lambda m, a: [
            m.convolution_matrix(a, n, mode)
            for n in (2, 3, 6)
            for mode in ("full", "same", "valid")
        ],
        normal(4),
    ),
    scipy_row(
        "constants",
        lambda m: (
            [
                m.hilbert(3),
                m.invhilbert(4),
                m.hadamard(4),
                m.helmert(4),
                m.helmert(3, True),
                m.dft(3, "sqrtn"),
            ]
            + [
                f(4, kind)
                for f in (m.pascal, m.invpascal)
                for kind in ("symmetric", "lower", "upper")
            ]
        ),
        dtype=np.float32,
    ),
    Row(
        "cg",
        lambda a, b: iterative(cg, definite(a), b, M=lambda x: x / 2),
        lambda a, b: np.linalg.solve(definite(a), b),
        (regular(4, 4, dtype=C), normal(4, dtype=C)),
        tolerance=2e-4,
    ),
    Row(
        "bicgstab",
        lambda a, b: iterative(bicgstab, a[::-1], b),
        lambda a, b: np.linalg.solve(a[::-1], b),
        (regular(4, 4), normal(4)),
        tolerance=2e-4,
    ),
    Row(
        "gmres",
        lambda a, b: (
            iterative(gmres, a, b),
            iterative(
                gmres,
                a[::-1],
                b,
                restart=2,
                solve_method="incremental",
                M=jnp.diag(1 / jnp.diag(a[::-1])),
            ),
        ),
        lambda a, b: (np.linalg.solve(a, b), np.linalg.solve(a[::-1], b)),
        (regular(4, 4, dtype=C), normal(4, dtype=C)),
        tolerance=2e-4,
    ),
]
