"""Creating, reshaping, joining, padding, indexing and selecting."""

import numpy as np

import minijax.numpy as jnp
from minijax.api import ops
from tests.operations.table import Row, booleans, integers, normal, uniform


def same(name, function, *inputs, **options):
    """A row that NumPy and minijax spell alike; `function` takes the module first."""
    return Row(
        name, lambda *xs: function(jnp, *xs), lambda *xs: function(np, *xs), inputs, **options
    )


def mutated(function, x, *args, **kwargs):
    result = x.copy()
    function(result, *args, **kwargs)
    return result


def padded_to(values, size, fill):
    return np.concatenate([values, np.full((size, *values.shape[1:]), fill, values.dtype)])[:size]


def segments(ufunc, start, data, ids):
    kept = (ids >= 0) & (ids < 4)
    return mutated(ufunc.at, np.full((4, 2), start, data.dtype), ids[kept], data[kept])


def padding(mode, *inputs, **keywords):
    def function(xp, x):
        return [xp.pad(x, width, mode, **keywords) for width in (1, ((0, 2), (9, 7)))]

    names = " ".join([mode, *keywords, *(["integers"] if inputs else [])])
    return same(f"pad {names}", function, *(inputs or [MATRIX]))


def fill_ends(vector, widths, axis, options):
    return vector.at[: widths[0]].set(options["value"] + axis)


def fill_ends_in_place(vector, widths, axis, options):
    vector[: widths[0]] = options["value"] + axis


VECTOR, MATRIX, CUBE = normal(5), normal(3, 4), normal(2, 3, 4)
IDS = integers(-1, 5, 7)

ROWS = [
    same(
        "array",
        lambda xp, a, v: (xp.array([[a, 1], v]), xp.array(a, ndmin=2)),
        normal(),
        normal(2),
        dtype=np.float32,
    ),
    same(
        "astype",
        lambda xp, x: (xp.astype(x, "int8"), xp.astype(x, bool)),
        uniform(-9, 9, 4),
        grad=False,
    ),
    same(
        "constants",
        lambda xp: (
            xp.ones((2, 0), "int8"),
            xp.zeros(()),
            xp.full(3, 2.5),
            xp.eye(2, 3, 1),
            xp.identity(2),
            xp.tri(3, 2, -1),
        ),
        dtype=np.int8,
    ),
    same(
        "like",
        lambda xp, x, a: (
            xp.full_like(x, a),
            xp.zeros_like(x, shape=2),
            xp.ones_like(x, bool),
            xp.full((2, 5), x),
        ),
        VECTOR,
        normal(),
    ),
    same(
        "arange",
        lambda xp: (
            xp.arange(4),
            xp.arange(9, 1, -3),
            xp.arange(0, 1, 0.3),
            xp.arange(3, 1),
            xp.arange(5, 0, -2, dtype="uint8"),
        ),
        dtype=np.int32,
    ),
    same(
        "linspace",
        lambda xp, a, b: (
            xp.linspace(a, b, 4, axis=-1),
            xp.linspace(a, b, 3, False, True),
            xp.linspace(a, b, 1),
            xp.linspace(a, b, 0),
        ),
        normal(),
        normal(2),
    ),
    same(
        "linspace integers",
        lambda xp: (xp.linspace(0, 100, 101, dtype=int), xp.linspace(-3, 1, 4, dtype=int)),
    ),
    same(
        "logspace",
        lambda xp, a, b: (xp.logspace(a, b, 4, base=2.0, axis=1), xp.geomspace(-a, -b, 4)),
        uniform(1, 2, 2),
        uniform(2, 3),
    ),
    same(
        "meshgrid",
        lambda xp, a, b: (xp.meshgrid(a, b, a), xp.meshgrid(a, b, sparse=True, indexing="ij")),
        normal(2),
        normal(3),
    ),
    same(
        "grids",
        lambda xp: (
            xp.indices((2, 3)),
            xp.indices((2, 3), sparse=True),
            xp.mgrid[1:3, 0:1:3j],
            xp.ogrid[:2, 1:7:2],
            xp.fromfunction(lambda i, j: 3 * i - j, (2, 3)),
        ),
    ),
    same(
        "r_ and c_",
        lambda xp, v: (
            xp.r_[v, 1, 2:4],
            xp.c_[v, v],
            xp.r_["0,2", v, v],
            xp.r_["1,2,0", v, v],
            xp.r_["0,3,1", v, v],
        ),
        VECTOR,
    ),
    same(
        "reshape",
        lambda xp, x: (
            xp.reshape(x, (-1, 2)),
            xp.reshape(x, (4, 6), order="F"),
            xp.ravel(x, "F"),
            xp.resize(x, (5, 7)),
            xp.resize(x, 3),
        ),
        CUBE,
    ),
    same(
        "transpose",
        lambda xp, x: (
            xp.transpose(x),
            xp.permute_dims(x, (1, -1, 0)),
            xp.matrix_transpose(x),
            xp.swapaxes(x, 0, -1),
            xp.moveaxis(x, (0, 1), (-1, 0)),
            xp.rollaxis(x, 2),
            xp.rollaxis(x, 0, -1),
        ),
        CUBE,
    ),
    same(
        "unit axes",
        lambda xp, x: (
            xp.squeeze(x),
            xp.squeeze(x, -1),
            xp.expand_dims(x, (-1, 1)),
            xp.atleast_3d(x, x[0], x[0, 0], x[0, 0, 0]),
        ),
        normal(1, 3, 1),
    ),
    same(
        "broadcast",
        lambda xp, a, b: (xp.broadcast_to(a, (2, 3, 0)), xp.broadcast_arrays(a, b)),
        normal(3, 1),
        VECTOR,
    ),
    same(
        "flip",
        lambda xp, x: (
            xp.flip(x),
            xp.flip(x, (0, -1)),
            xp.fliplr(x),
            xp.flipud(x),
            [xp.rot90(x, k, (2, 0)) for k in range(-1, 3)],
        ),
        CUBE,
    ),
    same(
        "roll",
        lambda xp, x: (
            xp.roll(x, 5),
            xp.roll(x, (1, -6), (0, -1)),
            xp.roll(x, 1, (1, 1)),
            xp.roll(x[:0], 1, 0),
        ),
        MATRIX,
    ),
    same(
        "roll traced",
        lambda xp, x, s: (xp.roll(x, s[0]), xp.roll(x, s, (0, 1))),
        MATRIX,
        integers(-20, 20, 2),
    ),
    same(
        "concatenate",
        lambda xp, a, b: (
            xp.concatenate([a, b, a[:, :0]], -1),
            xp.concat([a, b], axis=None),
            xp.append(a, b),
            xp.append(a, b, 1),
        ),
        MATRIX,
        integers(0, 9, 3, 2),
        dtype=np.float32,
    ),
    same(
        "rows of one array",
        lambda xp, x: (
            xp.concatenate(x),
            xp.concatenate(x, -1),
            xp.stack(x, 1),
            xp.hstack(x),
            xp.unstack(x, axis=1),
        ),
        CUBE,
    ),
    same(
        "stack",
        lambda xp, a, b: (
            xp.stack([a, b], -1),
            xp.hstack([a, 1]),
            xp.vstack([a, b]),
            xp.dstack([a, b]),
            xp.column_stack([a, b]),
        ),
        VECTOR,
        VECTOR,
    ),
    same("block", lambda xp, a, v: xp.block([[a, a[:, :1]], [v]]), MATRIX, VECTOR),
    same(
        "split",
        lambda xp, x: (
            xp.split(x, 2, -1),
            xp.split(x, [1, 1], 1),
            xp.array_split(x, 3, 2),
            xp.hsplit(x, 3),
            xp.vsplit(x, 2),
            xp.dsplit(x, [3]),
        ),
        CUBE,
    ),
    same("tile", lambda xp, x: (xp.tile(x, 2), xp.tile(x, (2, 1, 2)), xp.tile(x, (0, 1))), MATRIX),
    same(
        "repeat",
        lambda xp, x: (
            xp.repeat(x, 2),
            xp.repeat(x, 3, 0),
            xp.repeat(x, np.array([0, 2, 0, 3]), -1),
            xp.repeat(x, 0, 1),
        ),
        MATRIX,
    ),
    Row(
        "repeat traced",
        lambda x, n: jnp.repeat(x, n, total_repeat_length=8),
        lambda x, n: padded_to(np.repeat(x, n), 8, x[-1]),
        (VECTOR, integers(0, 4, 5)),
    ),
    same(
        "insert",
        lambda xp, x, v: (
            xp.insert(x, 1, v, 0),
            xp.insert(x, np.array([-1]), v[:2], 1),
            xp.insert(x, slice(0, 4), v),
            xp.insert(x, 2, v[0], 1),
        ),
        MATRIX,
        normal(4),
    ),
    same(
        "insert traced",
        lambda xp, x, i, v: xp.insert(x, i, v),
        VECTOR,
        integers(-5, 6, 6),
        normal(6),
    ),
    same(
        "delete",
        lambda xp, x: (
            xp.delete(x, -2),
            xp.delete(x, slice(None, None, 2), 1),
            xp.delete(x, np.array([0, -1, 0]), 0),
            xp.delete(x, np.array([True, False, True]), 0),
        ),
        MATRIX,
    ),
    Row(
        "delete traced",
        lambda x, i: jnp.delete(x, i, assume_unique_indices=True),
        np.delete,
        (VECTOR, lambda rng: rng.permutation(5)[:2].astype(np.int32) - 5),
    ),
    same(
        "trim_zeros",
        lambda xp, x: [xp.trim_zeros(x, trim) for trim in ("f", "b", "fb")],
        [0, 0, 1, 0, 2, 0],
        traceable=False,
    ),
    padding("constant"),
    padding("constant", constant_values=((1, 2), (3, 4))),
    padding("edge"),
    padding("wrap"),
    padding("reflect"),
    padding("reflect", integers(0, 9, 1, 2)),
    padding("reflect", reflect_type="odd"),
    padding("symmetric"),
    padding("symmetric", reflect_type="odd"),
    padding("linear_ramp", end_values=(1, -2)),
    padding("linear_ramp", integers(0, 99, 3, 4)),
    padding("maximum", stat_length=2),
    padding("minimum"),
    padding("mean", stat_length=((1, 2), (3, 9))),
    padding("mean", integers(0, 99, 3, 4)),
    padding("median"),
    same(
        "pad traced",
        lambda xp, x, v: (
            xp.pad(x, 1, constant_values=v[0]),
            xp.pad(x, (1, 2), constant_values=(v[0], v[1])),
        ),
        MATRIX,
        normal(2),
    ),
    Row(
        "pad function",
        lambda x: jnp.pad(x, (2, 1), fill_ends, value=3),
        lambda x: np.pad(x, (2, 1), fill_ends_in_place, value=3),
        (MATRIX,),
    ),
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
