"""Creating, reshaping, joining and padding."""

import numpy as np

import minijax.numpy as jnp
from tests.operations.table import Row, integers, normal, uniform


def same(name, function, *inputs, **options):
    """A row that NumPy and minijax spell alike; `function` takes the module first."""
    return Row(
        name, lambda *xs: function(jnp, *xs), lambda *xs: function(np, *xs), inputs, **options
    )


def padded_to(values, size, fill):
    return np.concatenate([values, np.full((size, *values.shape[1:]), fill, values.dtype)])[:size]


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
]
