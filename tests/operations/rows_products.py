import numpy as np

import minijax.numpy as jnp
from tests.operations.table import Row, booleans, integers, normal

C = np.complex64


def row(name, function, *inputs, **options):
    return Row(
        name, lambda *xs: function(jnp, *xs), lambda *xs: function(np, *xs), inputs, **options
    )


def einsums(*subscripts):
    return lambda xp, *xs: [xp.einsum(each, *xs) for each in subscripts]


ROWS = [
    row(
        "matmul",
        lambda xp, a, b, v: (a @ b, xp.matmul(a, v), v @ b, v @ v),
        normal(2, 3),
        normal(3, 4),
        normal(3),
    ),
    row(
        "matmul stacks",
        lambda xp, a, b: (a @ b, a[0] @ b, a @ b[0], a[0, 0, 0] @ b, a @ b[0, 0, 0, :, 0]),
        normal(2, 1, 3, 4),
        normal(3, 2, 2, 4, 2),
    ),
    row(
        "matmul one side has the axis",
        lambda xp, a, b: a @ b,
        normal(1, 3, 2, 2, 4),
        normal(2, 1, 2, 4, 3),
    ),
    row("matmul empty", lambda xp, a, b: (a @ b, b[:, :1] @ a[:1]), normal(2, 0), normal(0, 3)),
    row(
        "matmul promotes",
        lambda xp, a, b: a @ b,
        integers(-5, 5, 2, 3, dtype=np.int8),
        integers(0, 5, 3, dtype=np.uint8),
        dtype=np.int16,
    ),
    row(
        "boolean",
        lambda xp, a, b: (a @ b, xp.outer(a, b), xp.einsum("ij,kl->i", a, b)),
        booleans(2, 3),
        booleans(3, 2),
        dtype=bool,
    ),
    Row(
        "preferred dtype",
        lambda a: jnp.dot(a, a, preferred_element_type=jnp.int32),
        lambda a: a.astype(int) @ a,
        (integers(90, 120, 4, dtype=np.int8),),
        dtype=np.int32,
    ),
    row(
        "dot and inner",
        lambda xp, a, b: (xp.dot(a, b), xp.dot(2, a), xp.inner(a, a[0]), xp.inner(a, b[0, 0, 0])),
        normal(2, 2, 3),
        normal(4, 3, 2),
    ),
    row(
        "conjugating",
        lambda xp, a, b: (xp.vdot(a, a.T), xp.vecdot(a, b), xp.vecdot(a, a[:, :1], axis=0)),
        normal(2, 3, dtype=C),
        normal(4, 1, 3, dtype=C),
    ),
    Row(
        "matvec and vecmat",
        lambda a, v: (jnp.matvec(a, v), jnp.vecmat(v, a)),
        lambda a, v: ((a @ v[..., None])[..., 0], (v.conj()[..., None, :] @ a)[..., 0, :]),
        (normal(2, 3, 3, dtype=C), normal(4, 1, 3, dtype=C)),
    ),
    row(
        "tensordot",
        lambda xp, a, b: (
            xp.tensordot(a, b),
            xp.tensordot(a, b, 0),
            xp.tensordot(a, b, ([-1, 0], [1, 2])),
            xp.tensordot(a, b, (1, 0)),
        ),
        normal(2, 3, 4),
        normal(3, 4, 2),
    ),
    row(
        "outer and kron",
        lambda xp, a, b: (xp.outer(a, b), xp.kron(a, b), xp.kron(b, a), xp.kron(2, a)),
        normal(2, 3),
        normal(2),
    ),
    row(
        "cross",
        lambda xp, a, b: (xp.cross(a, b), xp.cross(a.T, b, axisa=0, axisc=0)),
        normal(2, 3),
        normal(3),
    ),
    Row(
        "cross in the plane",
        lambda a, b: (jnp.cross(a[:2], b[:2]), jnp.cross(a[:2], b)),
        lambda a, b: (np.cross(a, b)[2], np.cross(a * [1, 1, 0], b)),
        (normal(3), normal(3)),
    ),
    row("einsum of one", einsums("iij->ji", "iij", "...j->j...", "iJk", "ijk->"), normal(3, 3, 2)),
    row(
        "einsum of two",
        einsums("bij,bjk->bik", "bij,bjk->bki", "...ij,...jk", "bij,bjk->k", "bij, cjk -> kc"),
        normal(2, 3, 4),
        normal(2, 4, 2),
    ),
    row(
        "einsum broadcasts",
        einsums("...i,...i->...", "abi,bi->ba", "abi,ci"),
        normal(2, 1, 3),
        normal(4, 3),
    ),
    row(
        "einsum of many",
        lambda xp, a, b, c: [
            xp.einsum("ij,jk,kl,l", a, b, c, c[0], optimize=how) for how in (True, False, "greedy")
        ],
        normal(2, 3),
        normal(3, 4),
        normal(4, 2),
    ),
    row(
        "einsum shares a label",
        einsums("bi,bj,bi->jb", "ai,aj,ak"),
        normal(2, 3),
        normal(2, 4),
        normal(2, 3),
    ),
    row(
        "einsum sublists",
        lambda xp, a, b: (
            xp.einsum(a, [..., 1], b, [1, 0], [0, ...]),
            xp.einsum(a, [11, 2], b, [2, 3]),
        ),
        normal(2, 3),
        normal(3, 4),
    ),
]
