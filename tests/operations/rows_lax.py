import numpy as np
import scipy.signal
import scipy.special
from numpy.lib.stride_tricks import sliding_window_view

from minijax import lax
from tests.operations.table import Row, booleans, integers, normal, uniform

ROWS_OF = lax.GatherDimensionNumbers((1,), (0,), (0,))
INTO_ROWS = lax.ScatterDimensionNumbers((1,), (0,), (0,))
NHWC = ("NHWC", "HWIO", "NHWC")
COMPLEX = normal(5, dtype=np.complex64)
NAMED_IN_NUMPY = {
    "neg": np.negative, "abs": np.abs, "sin": np.sin, "cos": np.cos, "tan": np.tan, "exp": np.exp,
    "exp2": np.exp2, "expm1": np.expm1, "log": np.log, "log1p": np.log1p, "sqrt": np.sqrt,
    "sinh": np.sinh, "cosh": np.cosh, "tanh": np.tanh, "asin": np.arcsin, "acos": np.arccos,
    "atan": np.arctan, "asinh": np.arcsinh, "atanh": np.arctanh, "square": np.square,
    "reciprocal": np.reciprocal,
}  # fmt: skip


def unary(x):
    return [getattr(lax, name)(x) for name in NAMED_IN_NUMPY]


def unary_reference(x):
    return [function(x) for function in NAMED_IN_NUMPY.values()]


def combined_at(ufunc, x, rows, updates):
    result, inside = x.copy(), (rows[:, 0] >= 0) & (rows[:, 0] < len(x))
    ufunc.at(result, rows[inside, 0], updates[inside])
    return result


def updated(x, update, row):
    result, row = x.copy(), np.clip(row + 5 * (row < 0), 0, 3)
    result[row : row + 2, 1:3] = update
    return result


def sorted_by(keys, operands, axis):
    return [np.take_along_axis(x, np.lexsort(keys[::-1], axis), axis) for x in operands]


def first_maximum(left, right):
    keep = left[0] >= right[0]
    return lax.select(keep, left[0], right[0]), lax.select(keep, left[1], right[1])


def correlated(x, w):
    return np.einsum("nhwcij,ijco->nhwo", sliding_window_view(x, w.shape[:2], (1, 2)), w)


ROWS = [
    Row("real functions", unary, unary_reference, (uniform(0.2, 0.8, 2, 3),)),
    Row("complex functions", unary, unary_reference, (COMPLEX,)),
    Row(
        "arithmetic",
        lambda x, y: [
            f(x, y) for f in (lax.add, lax.sub, lax.mul, lax.div, lax.max, lax.min, lax.atan2)
        ],
        lambda x, y: [
            x + y,
            x - y,
            x * y,
            x / y,
            np.maximum(x, y),
            np.minimum(x, y),
            np.arctan2(x, y),
        ],
        (normal(3, 1), uniform(1, 2, 1, 4)),
    ),
    Row(
        "complex order",
        lambda x, y: (lax.max(x, y), lax.min(x, y), lax.conj(x)),
        lambda x, y: (np.maximum(x, y), np.minimum(x, y), x.conj()),
        (COMPLEX, COMPLEX),
    ),
    Row("pow", lax.pow, np.power, (uniform(-2, -1, 6), integers(-3, 4, 6)), np.float32),
    Row(
        "pow keeps an odd exponent odd",
        lambda n: lax.pow(-1.0, n),
        lambda n: [-1.0 + 0 * n],
        ([2**24 + 1],),
    ),
    Row(
        "clamp",
        lambda x, high: lax.clamp(-0.5, x, high),
        lambda x, high: np.clip(x, -0.5, high),
        (normal(9), uniform(0, 1, 9)),
    ),
    Row(
        "round",
        lambda x: (lax.round(x), lax.round(x, lax.RoundingMethod.TO_NEAREST_EVEN)),
        lambda x: (np.float32([-3, -1, 0, 1, 2, 3]), np.rint(x)),
        (np.float32([-2.5, -0.5, 0.49999997, 0.5, 1.5, 2.5]),),
        grad=False,
    ),
    Row("select", lax.select, np.where, (booleans(2, 3), normal(2, 3), normal(2, 3))),
    Row(
        "select_n",
        lax.select_n,
        lambda k, *xs: np.choose(k, xs, mode="clip"),
        (integers(-1, 4, 8), normal(8), normal(8), normal(8)),
    ),
    Row(
        "bitcast narrower",
        lambda x: lax.bitcast_convert_type(x, np.uint8),
        lambda x: x.view(np.uint8).reshape(3, 4),
        (normal(3),),
        np.uint8,
        grad=False,
    ),
    Row(
        "bitcast wider",
        lambda x: lax.bitcast_convert_type(x, np.int32),
        lambda x: x.view(np.int32)[:, 0],
        (integers(-99, 99, 3, 2, dtype=np.int16),),
        np.int32,
    ),
    Row(
        "mulhi",
        lax.mulhi,
        lambda x, y: x.astype(np.int64) * y >> 32,
        (integers(-(2**31), 2**31, 9),) * 2,
    ),
    Row(
        "barrier",
        lambda x, y: lax.optimization_barrier({"x": x, "y": y}),
        lambda x, y: (x, y),
        (normal(2), normal()),
    ),
    Row(
        "reshaping",
        lambda x: (
            lax.reshape(x, (6, 4), (2, 0, 1)),
            lax.collapse(x, 1),
            lax.expand_dims(x, (-1, 1)),
            lax.rev(x, (0, 2)),
            lax.tile(x, (2, 1, 2)),
            lax.broadcast_in_dim(x, (4, 2, 5, 3), (1, 3, 0)),
        ),
        lambda x: (
            x.transpose(2, 0, 1).reshape(6, 4),
            x.reshape(2, 12),
            x[:, None, ..., None],
            x[::-1, :, ::-1],
            np.tile(x, (2, 1, 2)),
            x.transpose(2, 0, 1)[:, :, None].repeat(5, 2),
        ),
        (normal(2, 3, 4),),
    ),
    Row(
        "joining",
        lambda x: (
            lax.stack([x, x], -1),
            lax.split(x, [1, 0, 2], 1),
            lax.unstack(x),
            lax.concatenate([x, x], 1),
        ),
        lambda x: (np.stack([x, x], -1), np.split(x, [1, 1], 1), list(x), np.hstack([x, x])),
        (normal(2, 3),),
    ),
    Row(
        "pad",
        lambda x, v: lax.pad(x, v, [(1, -1, 1)]),
        lambda x, v: np.array([v, x[0], v, x[1], v]),
        (normal(3), normal()),
    ),
    Row(
        "fixed slices",
        lambda x: (
            lax.slice(x, (1, 0), (4, 3), (2, 1)),
            lax.slice_in_dim(x, -2, None, axis=-1),
            lax.index_in_dim(x, -1, 1, False),
            lax.dynamic_slice(x, (9, -2), (2, 0)),
        ),
        lambda x: (x[1::2], x[:, -2:], x[:, -1], x[2:, :0]),
        (normal(4, 3),),
    ),
    Row(
        "dynamic_slice",
        lambda x, i: lax.dynamic_slice(x, (i, 1), (2, 2)),
        lambda x, i: x[np.clip(i + 5 * (i < 0), 0, 3) :][:2, 1:3],
        (normal(5, 4), integers(-7, 7)),
    ),
    Row(
        "dynamic_index_in_dim",
        lambda x, i: lax.dynamic_index_in_dim(x, i, -1, False),
        lambda x, i: x[:, int(i)],
        (normal(2, 200), integers(-99, 0, dtype=np.int8)),
    ),
    Row(
        "dynamic_update_slice",
        lambda x, u, i: lax.dynamic_update_slice(x, u, (i, 1)),
        updated,
        (normal(5, 4), normal(2, 2), integers(-7, 7)),
    ),
    Row(
        "gather",
        lambda x, i: [
            lax.gather(x, i, ROWS_OF, (1, 2), mode=mode, fill_value=7) for mode in ("clip", "fill")
        ],
        lambda x, i: [
            x[i[:, 0].clip(0, 3), :2],
            np.where((i >= 0) & (i < 4), x[i[:, 0] % 4, :2], 7),
        ],
        (normal(4, 3), integers(-2, 6, 6, 1)),
    ),
    Row(
        "index_take",
        lambda x, i: lax.index_take(x, [i], [1]),
        lambda x, i: x.take(i, 1, mode="wrap").T,
        (normal(2, 3), integers(-4, 7, 5)),
    ),
    Row(
        "scatter",
        lambda *xs: [
            f(*xs, INTO_ROWS) for f in (lax.scatter_add, lax.scatter_sub, lax.scatter_min)
        ],
        lambda *xs: [combined_at(f, *xs) for f in (np.add, np.subtract, np.minimum)],
        (normal(4, 3), integers(-1, 5, 6, 1), normal(6, 3)),
    ),
    Row(
        "scatter_apply",
        lambda x, i: lax.scatter_apply(x, i, lambda v: 2 * v, INTO_ROWS, update_shape=(5, 2)),
        lambda x, i: combined_at(np.multiply, x, i, np.full((5, 2), 2)),
        (normal(3, 2), integers(0, 4, 5, 1)),
    ),
    Row(
        "dot_general",
        lambda x, y: lax.dot_general(x, y, (([0], [2]), ([2], [0])), "highest"),
        lambda x, y: np.einsum("kib,bjk->bij", x, y),
        (normal(4, 3, 2), normal(2, 5, 4)),
    ),
    Row(
        "dot widens first",
        lambda x, y: lax.dot(x, y, preferred_element_type=np.int32),
        lambda x, y: x.astype(int) @ y,
        (integers(-99, 99, 2, 3, dtype=np.int8), integers(-99, 99, 3, dtype=np.int8)),
        np.int32,
    ),
    Row(
        "ragged_dot",
        lambda x, y: lax.ragged_dot(x, y, np.int32([1, 2])),
        lambda x, y: np.vstack([x[:1] @ y[0], x[1:3] @ y[1], np.zeros((1, 2))]),
        (normal(4, 3), normal(2, 3, 2)),
    ),
    Row(
        "conv",
        lambda x, w: lax.conv_general_dilated(x, w, (2, 1), "SAME", dimension_numbers=NHWC),
        lambda x, w: correlated(np.pad(x, [(0, 0), (1, 1), (0, 1), (0, 0)]), w)[:, ::2],
        (normal(2, 5, 4, 3), normal(3, 2, 3, 2)),
    ),
    Row(
        "conv with groups",
        lambda x, w: lax.conv_general_dilated(x, w, (1, 1), "VALID", None, None, NHWC, 2),
        lambda x, w: np.concatenate(
            [correlated(x[..., :2], w[..., :3]), correlated(x[..., 2:], w[..., 3:])], -1
        ),
        (normal(1, 3, 4, 4), normal(2, 2, 2, 6)),
    ),
    Row(
        "conv_transpose",
        lambda x, w: lax.conv_transpose(x, w, (2,), "VALID", transpose_kernel=True),
        lambda x, w: scipy.signal.upfirdn(w.ravel(), x, 2, axis=1),
        (normal(2, 4, 1), normal(3, 1, 1)),
    ),
    Row(
        "patches",
        lambda x: lax.conv_general_dilated_patches(x, (2,), (1,), "VALID"),
        lambda x: sliding_window_view(x, 2, 2).swapaxes(2, 3).reshape(1, 4, 3),
        (normal(1, 2, 4),),
    ),
    Row(
        "reduce with a known operation",
        lambda x, start: (
            lax.reduce(x, start, lambda a, b: b + a, (2, 0)),
            lax.reduce(x, -np.inf, lax.max, (1,)),
            lax.reduce_prod(x, (0,)),
        ),
        lambda x, start: (x.sum((0, 2)) + start, x.max(1), x.prod(0)),
        (normal(2, 3, 4), normal()),
    ),
    Row(
        "reduce nothing",
        lambda x: (lax.reduce_max(x, (0,)), lax.reduce(x, 2.0, lambda a, b: a + b + a * b, (0,))),
        lambda x: (np.full(2, -np.inf), np.full(2, 2)),
        (normal(0, 2),),
        grad=False,
    ),
    Row(
        "reduce a pair",
        lambda x, y: lax.reduce((x, y), (-np.inf, 0.0), first_maximum, (1,)),
        lambda x, y: (x.max(1), y[[0, 1], x.argmax(1)]),
        (normal(2, 7), normal(2, 7)),
    ),
    Row(
        "running",
        lambda x: (
            lax.cumsum(x, 1, True),
            lax.cumprod(x, 1),
            lax.cummax(x, 1),
            lax.cummin(x, 0, True),
            lax.cumlogsumexp(x, 1),
            lax.argmin(x, 1, np.int8),
        ),
        lambda x: (
            x[:, ::-1].cumsum(1)[:, ::-1],
            x.cumprod(1),
            np.maximum.accumulate(x, 1),
            np.minimum.accumulate(x[::-1])[::-1],
            np.logaddexp.accumulate(x, 1),
            x.argmin(1),
        ),
        (normal(2, 5),),
    ),
    Row(
        "max pooling",
        lambda x: lax.reduce_window(x, -np.inf, lax.max, (2, 2, 1), (2, 2, 1)),
        lambda x: x.reshape(2, 2, 3, 2, 2).max((1, 3)),
        (normal(4, 6, 2),),
    ),
    Row(
        "overlapping windows",
        lambda x: (
            lax.reduce_window(x, 0.0, lax.add, (3,), (1,), "SAME"),
            lax.reduce_window(x, 0.0, lambda a, b: a + b + a * b, (2,), window_dilation=(2,)),
        ),
        lambda x: (np.convolve(x, np.ones(3), "same"), (1 + x[2:]) * (1 + x[:-2]) - 1),
        (normal(6),),
    ),
    Row(
        "sort",
        lambda x: (lax.sort(x, 0), lax.sort(x)),
        lambda x: (np.sort(x, 0), np.sort(x)),
        (normal(3, 40),),
    ),
    Row("sort a long row", lax.sort, np.sort, (np.float32(np.arange(200) * 77 % 200),)),
    Row("sort nothing", lax.sort, np.sort, (normal(2, 0),)),
    Row("sort complex", lax.sort, np.sort, (COMPLEX,)),
    Row(
        "sort by two keys",
        lambda *xs: lax.sort(xs, 0, num_keys=2),
        lambda *xs: sorted_by(xs[:2], xs, 0),
        (booleans(9, 2), integers(0, 3, 9, 2), normal(9, 2)),
    ),
    Row(
        "top_k",
        lambda x: (lax.top_k(x, 2), lax.approx_min_k(x, 1, 0)),
        lambda x: (-np.sort(-x)[:, :2], np.argsort(-x)[:, :2], x.min(0)[None], x.argmin(0)[None]),
        (normal(3, 6),),
    ),
    Row(
        "special functions",
        lambda a, x: (lax.lgamma(a), lax.erf_inv(x), lax.igamma(a, x)),
        lambda a, x: (
            scipy.special.gammaln(a),
            scipy.special.erfinv(x),
            scipy.special.gammainc(a, x),
        ),
        (uniform(1, 3, 2, 1), uniform(0.1, 0.9, 1, 3)),
    ),
]
