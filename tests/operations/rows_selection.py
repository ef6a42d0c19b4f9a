"""Indexing, selecting, diagonals and segments."""

import numpy as np

import minijax.numpy as jnp
from minijax.api import ops
from tests.operations.rows_arrangement import CUBE, MATRIX, VECTOR, padded_to, same
from tests.operations.table import Row, booleans, integers, normal, uniform


def mutated(function, x, *args, **kwargs):
    result = x.copy()
    function(result, *args, **kwargs)
    return result


def segments(ufunc, start, data, ids):
    kept = (ids >= 0) & (ids < 4)
    return mutated(ufunc.at, np.full((4, 2), start, data.dtype), ids[kept], data[kept])


IDS = integers(-1, 5, 7)

ROWS = [
    same(
        "index",
        lambda xp, x, i, j: (x[i], x[j, 1:], x[:, i, ::-2], x[i, :, j], x[xp.ix_(i, i)]),
        CUBE,
        integers(-2, 2, 3),
        integers(-2, 2),
    ),
    Row(
        "at set",
        lambda x, i, v: x.at[i, ::-2].set(v),
        lambda x, i, v: mutated(np.ndarray.__setitem__, x, np.s_[i, ::-2], v),
        (MATRIX, integers(-3, 3, 4), normal(4, 2)),
    ),
    Row(
        "at combiners",
        lambda x, i, v: (
            x.at[:, i].add(v),
            x.at[:, i].min(v),
            x.at[:, i].max(v),
            x.at[1:, i[0]].multiply(v[0]),
            x.at[i[0] % 3].divide(v[0]),
        ),
        lambda x, i, v: (
            *(mutated(f.at, x, np.s_[:, i], v) for f in (np.add, np.minimum, np.maximum)),
            mutated(np.multiply.at, x, np.s_[1:, i[0]], v[0]),
            mutated(np.divide.at, x, i[0] % 3, v[0]),
        ),
        (MATRIX, integers(-4, 4, 5), uniform(0.5, 1, 5)),
    ),
    Row(
        "at apply",
        lambda x, i: x.at[i].apply(jnp.sin),
        lambda x, i: mutated(np.sin.at, x, i),
        (VECTOR, integers(0, 5, 6)),
    ),
    same(
        "where",
        lambda xp, c, a, b: (
            xp.where(c, a, b),
            xp.where(c, 1, a),
            xp.select([c, a > 0], [a, b], 7),
        ),
        booleans(3, 1),
        MATRIX,
        normal(4),
    ),
    same(
        "choose",
        lambda xp, i, a, b: [xp.choose(i, [a, b, 3], mode=mode) for mode in ("clip", "wrap")],
        integers(-4, 6, 3, 4),
        MATRIX,
        normal(4),
    ),
    same(
        "piecewise",
        lambda xp, x: (
            xp.piecewise(x, [x > 0, x > 1], [xp.sqrt, 5, xp.cos]),
            xp.piecewise(x, [x < 0], [xp.sin]),
        ),
        MATRIX,
    ),
    same(
        "take",
        lambda xp, x, i: (
            xp.take(x, i),
            xp.take(x, i, -1),
            xp.take(x, 3 * i, 0, mode="clip"),
            xp.take(x, 3 * i, 1, mode="wrap"),
            xp.take(x, i[:0], 1),
        ),
        MATRIX,
        integers(-4, 4, 2, 3),
    ),
    same(
        "take_along_axis",
        lambda xp, x, i: (
            xp.take_along_axis(x, i, 1),
            xp.take_along_axis(x[:1], i, -1),
            xp.take_along_axis(x, i[:1], 1),
            xp.take_along_axis(x, i[0], None),
        ),
        MATRIX,
        integers(-4, 4, 3, 2),
    ),
    Row(
        "put",
        lambda x, i, v: [jnp.put(x, i, v, mode, inplace=False) for mode in ("wrap", "clip")],
        lambda x, i, v: [mutated(np.put, x, i, v, mode) for mode in ("wrap", "clip")],
        (MATRIX, integers(-20, 20, 5), normal(2)),
    ),
    Row(
        "put_along_axis",
        lambda x, i, v: jnp.put_along_axis(x, i, v, 1, inplace=False),
        lambda x, i, v: mutated(np.put_along_axis, x, i, v, 1),
        (MATRIX, integers(-4, 4, 3, 2), normal(2)),
    ),
    Row(
        "place",
        lambda x, c, v: jnp.place(x, c, v, inplace=False),
        lambda x, c, v: mutated(np.place, x, c, v),
        (MATRIX, booleans(3, 4), normal(2)),
    ),
    same(
        "nonzero",
        lambda xp, c, x: (
            xp.nonzero(c),
            xp.where(c),
            xp.flatnonzero(c),
            xp.argwhere(c),
            xp.argwhere(c[0, 0]),
            xp.extract(c, x),
            xp.compress(c[0, :3], x, 1),
            xp.choose(c[0] * 1, x),
        ),
        booleans(3, 4),
        MATRIX,
        traceable=False,
    ),
    Row(
        "nonzero sized",
        lambda c: (
            [jnp.argwhere(c, size=n, fill_value=-1) for n in (0, 2, 13)]
            + [jnp.flatnonzero(c, size=9)]
        ),
        lambda c: (
            [padded_to(np.argwhere(c), n, -1) for n in (0, 2, 13)]
            + [padded_to(np.flatnonzero(c), 9, 0)]
        ),
        (booleans(3, 4),),
        dtype=np.int32,
    ),
    Row(
        "compress sized",
        lambda c, x: jnp.compress(c, x, 0, size=3, fill_value=9),
        lambda c, x: padded_to(x[c], 3, 9),
        (booleans(4), normal(4, 2)),
    ),
    same(
        "flat indices",
        lambda xp, i: (
            xp.unravel_index(i, (2, 3, 4)),
            xp.ravel_multi_index((i, i - 9), (5, 7), "wrap"),
            xp.ravel_multi_index((i, i - 9), (5, 7), "clip", "F"),
        ),
        integers(0, 24, 6),
    ),
    same(
        "bits",
        lambda xp, c, b: (
            xp.packbits(c),
            xp.packbits(c, 0, bitorder="little"),
            xp.unpackbits(b),
            xp.unpackbits(b, 0, -3, "little"),
            xp.unpackbits(b, -1, 27),
        ),
        booleans(9, 2),
        integers(0, 256, 2, 3, dtype=np.uint8),
        dtype=np.uint8,
    ),
    same("triangles", lambda xp, x: (xp.tril(x), xp.triu(x, 1), xp.tril(x, -1)), CUBE),
    same(
        "diagonals",
        lambda xp, x: (
            [xp.diagonal(x, k, -1, 1) for k in (-4, -1, 0, 2)],
            xp.diag(x[0], 1),
            xp.diag(x[0, 0], -2),
            xp.diagflat(x[0, :2], 1),
            xp.trace(x, 1, 1, 2),
        ),
        CUBE,
    ),
    same(
        "trace traced",
        lambda xp, x, k: xp.trace(x, k),
        integers(100, 127, 3, 4, dtype=np.int8),
        integers(-2, 3),
        dtype=np.int32,
    ),
    Row(
        "fill_diagonal",
        lambda x, v: [
            jnp.fill_diagonal(y, v, w, inplace=False) for y in (x, x.T) for w in (False, True)
        ],
        lambda x, v: [mutated(np.fill_diagonal, y, v, w) for y in (x, x.T) for w in (False, True)],
        (normal(7, 3), normal(2)),
    ),
    same(
        "triangle indices",
        lambda xp, x: (
            xp.tril_indices(3, -1),
            xp.triu_indices_from(x, 1),
            xp.tril_indices_from(x),
            xp.diag_indices_from(x[:, :3]),
            xp.mask_indices(3, xp.triu, 1),
        ),
        MATRIX,
        traceable=False,
    ),
    same("vander", lambda xp, x: (xp.vander(x), xp.vander(x, 3, True), xp.vander(x, 0)), VECTOR),
    Row(
        "segments",
        lambda x, i: (
            ops.segment_sum(x, i, 4),
            ops.segment_sum(x, i, 4, bucket_size=3),
            jnp.maximum(ops.segment_max(x, i, 4), -9),
            jnp.minimum(ops.segment_min(x, i, 4), 9),
        ),
        lambda x, i: [
            segments(f, start, x, i)
            for f, start in ((np.add, 0), (np.add, 0), (np.maximum, -9), (np.minimum, 9))
        ],
        (normal(7, 2), IDS),
    ),
    Row(
        "segment_prod",
        lambda x, i: ops.segment_prod(x, i, 4),
        lambda x, i: segments(np.multiply, 1, x, i),
        (integers(1, 4, 7, 2), IDS),
    ),
]
