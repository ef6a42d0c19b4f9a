"""Sorting, searching, sets, order statistics and histograms."""

import numpy as np

import minijax.numpy as jnp
from tests.operations.table import Row, booleans, integers, normal, uniform

NAN, INF = np.nan, np.inf
AWKWARD = np.array([2, NAN, -0.0, INF, 2, 0, -INF, NAN, -1], np.float32)
LEVELS = np.array([0, 0.13, 0.4, 0.77, 1], np.float32)


def row(name, function, *inputs, **options):
    """`function` takes the module, which is minijax's for the test and NumPy for the reference."""
    return Row(name, lambda *x: function(jnp, *x), lambda *x: function(np, *x), inputs, **options)


def ascending(length):
    return lambda rng: np.sort(rng.integers(0, 6, length)).astype(np.int32)


def with_gaps(*shape):
    def make(rng):
        values = rng.standard_normal(shape).astype(np.float32)
        values.flat[rng.choice(values.size, 2, replace=False)] = NAN
        return values

    return make


def padded(values, size, fill=None):
    fill = values[0] if fill is None else fill
    return np.concatenate([values, np.full((size, *values.shape[1:]), fill, values.dtype)])[:size]


def searches(a, v, methods=("scan", "scan_unrolled", "sort", "compare_all")):
    return [jnp.searchsorted(a, v, side, method=m) for m in methods for side in ("left", "right")]


def searches_reference(a, v):
    return [np.searchsorted(a, v, side) for side in ("left", "right")] * 4


def unique_reference(x, size, axis=None):
    values, index, inverse, counts = np.unique(x, True, True, True, axis)
    return padded(values, size), padded(index, size), inverse, padded(counts, size, 0)


def intersection_reference(x, y):
    values, in_x, in_y = np.intersect1d(x, y, return_indices=True)
    return padded(values, 6, -1), padded(in_x, 6, x.size), padded(in_y, 6, y.size)


ROWS = [
    row("sort", lambda m, x: (m.sort(x), m.sort(x, -2), m.sort(x, None)), normal(3, 4)),
    row("sort specials", lambda m, x: (m.sort(x), m.argsort(x, stable=True)), AWKWARD, grad=False),
    row("sort empty", lambda m, x: (m.sort(x), m.argsort(x, 0)), booleans(0, 3)),
    row("sort_complex", lambda m, x: m.sort_complex(x), normal(5, dtype=np.complex64)),
    Row(
        "descending",
        lambda x: (jnp.sort(x, descending=True), jnp.argsort(x, 0, descending=True)),
        lambda x: (-np.sort(-x), np.argsort(-x, 0, stable=True)),
        (integers(0, 3, 6, 4),),
    ),
    row(
        "lexsort", lambda m, k: (m.lexsort(k), m.lexsort((k[1], k[0]), 0)), integers(0, 3, 3, 4, 5)
    ),
    Row(
        "partition",
        lambda x: (jnp.partition(x, 2)[:, :3], jnp.sort(jnp.partition(x, -2, 0)[:-2], 0)),
        lambda x: (np.sort(x)[:, :3], np.sort(x, 0)[:-2]),
        (normal(4, 6),),
    ),
    Row(
        "argpartition",
        lambda x: (jnp.argpartition(x, 2)[2], jnp.argpartition(x, 2)[3:]),
        lambda x: (np.argsort(x)[2], np.sort(np.argsort(x)[3:])),
        (normal(7),),
    ),
    Row("searchsorted", searches, searches_reference, (ascending(11), integers(-1, 8, 2, 5))),
    Row("searchsorted scalar", searches, searches_reference, (ascending(1), integers(0, 6))),
    Row("searchsorted empty", searches, searches_reference, (ascending(0), integers(0, 6, 2))),
    Row("searchsorted NaN", searches, searches_reference, (np.sort(AWKWARD), AWKWARD), grad=False),
    row(
        "searchsorted sorter",
        lambda m, a, v: m.searchsorted(a, v, sorter=m.argsort(a)),
        normal(8, dtype=np.complex64),
        normal(4, dtype=np.complex64),
        dtype=np.int32,
        grad=False,
    ),
    row(
        "digitize",
        lambda m, x, b: [m.digitize(x, e, right) for e in (b, b[::-1]) for right in (False, True)],
        integers(-1, 8, 9),
        np.array([0, 2, 2, 5], np.int32),
    ),
    row(
        "unique", lambda m, x: m.unique(x, True, True, True), integers(0, 5, 3, 4), traceable=False
    ),
    row("unique NaN", lambda m, x: m.unique(x, True, True, True), AWKWARD, traceable=False),
    row("unique empty", lambda m, x: m.unique(x, True, True, True), normal(0), traceable=False),
    row(
        "unique axis",
        lambda m, x: m.unique(x, True, True, True, -1),
        booleans(2, 7),
        traceable=False,
    ),
    row(
        "unique array API",
        lambda m, x: (
            m.unique_all(x),
            m.unique_inverse(x),
            m.unique_counts(x),
            m.sort(m.unique_values(x)),
        ),
        np.array([[3, NAN], [1, 3]], np.float32),
        traceable=False,
    ),
    Row(
        "unique size",
        lambda x: [jnp.unique(x, True, True, True, size=size) for size in (2, 9)],
        lambda x: [unique_reference(x, size) for size in (2, 9)],
        (integers(1, 6, 7),),
    ),
    Row(
        "unique rows size",
        lambda x: jnp.unique(x, True, True, True, 0, size=5),
        lambda x: unique_reference(x, 5, 0),
        (integers(0, 2, 6, 2),),
    ),
    Row(
        "unique fill_value",
        lambda x: jnp.unique(x, size=6, fill_value=9),
        lambda x: padded(np.unique(x), 6, 9),
        (normal(4),),
    ),
    Row(
        "isin",
        lambda x, y: [jnp.isin(x, y, method=m) for m in ("compare_all", "binary_search", "sort")],
        lambda x, y: [np.isin(x, y)] * 3,
        (integers(0, 9, 2, 4), integers(0, 9, 2, 2)),
    ),
    row(
        "isin many and none",
        lambda m, x, y: (m.isin(x, y, invert=True), m.isin(x, y[:0])),
        integers(0, 60, 9),
        integers(0, 60, 40),
    ),
    row(
        "set operations",
        lambda m, x, y: (
            m.union1d(x, y),
            m.intersect1d(x, y, return_indices=True),
            m.setdiff1d(x, y),
            m.setxor1d(x, y),
            m.intersect1d(x, y[:0]),
            m.setdiff1d(x[:0], y),
            m.setxor1d(x, y[:0]),
        ),
        integers(0, 9, 2, 4),
        integers(3, 12, 7),
        traceable=False,
    ),
    Row(
        "set operations size",
        lambda x, y: (
            jnp.union1d(x, y, size=9),
            jnp.setdiff1d(x, y, size=4),
            jnp.setxor1d(x, y, size=9, fill_value=-1),
        ),
        lambda x, y: (
            padded(np.union1d(x, y), 9),
            padded(np.setdiff1d(x, y), 4, 0),
            padded(np.setxor1d(x, y), 9, -1),
        ),
        (integers(1, 7, 6), integers(3, 9, 5)),
    ),
    Row(
        "intersect1d size",
        lambda x, y: jnp.intersect1d(x, y, return_indices=True, size=6, fill_value=-1),
        intersection_reference,
        (integers(1, 7, 8), integers(2, 8, 7)),
    ),
    row(
        "median",
        lambda m, x: (m.median(x), m.median(x, -1), m.median(x, (0, 2), keepdims=True)),
        normal(2, 3, 4),
    ),
    row(
        "median of integers",
        lambda m, x: (m.median(x), m.median(x[0])),
        integers(0, 9, 4),
        dtype=np.float32,
    ),
    row(
        "median with NaN",
        lambda m, x: (m.median(x, 1), m.nanmedian(x, 1)),
        with_gaps(4, 5),
        grad=False,
    ),
    row(
        "quantile",
        lambda m, x, q: m.quantile(x, q, 0, keepdims=True),
        normal(5, 2),
        uniform(0, 1, 3),
    ),
    row(
        "quantile methods",
        lambda m, x: [
            m.quantile(x, LEVELS, -1, method=k)
            for k in ("lower", "higher", "nearest", "midpoint", "inverted_cdf")
        ],
        normal(2, 7),
    ),
    row(
        "quantile weights",
        lambda m, x, w: m.quantile(x, LEVELS, 1, method="inverted_cdf", weights=w),
        normal(2, 6),
        uniform(0.1, 1, 6),
    ),
    row(
        "percentile",
        lambda m, x: (
            m.percentile(m.nan_to_num(x), 30),
            m.nanpercentile(x, 100 * LEVELS, 0),
            m.nanquantile(x, 0.3),
        ),
        with_gaps(4, 5),
    ),
    row(
        "cov",
        lambda m, x: (
            m.cov(x),
            m.cov(x, rowvar=False, bias=True),
            m.cov(x[0], x[1], ddof=2),
            m.cov(x[0]),
        ),
        normal(3, 5),
    ),
    row(
        "cov weights",
        lambda m, x, f, a: (m.cov(x, fweights=f), m.cov(x, fweights=f, aweights=a)),
        normal(2, 5, dtype=np.complex64),
        integers(1, 4, 5),
        uniform(0.5, 1, 5),
    ),
    row(
        "corrcoef",
        lambda m, x, z: (m.corrcoef(x, rowvar=False), m.corrcoef(z)),
        normal(6, 3),
        normal(2, 5, dtype=np.complex64),
    ),
    row(
        "bincount",
        lambda m, x: (m.bincount(x), m.bincount(x[:0], minlength=2)),
        integers(0, 5, 9),
        traceable=False,
    ),
    Row(
        "bincount length",
        lambda x, w: jnp.bincount(x, w, length=4),
        lambda x, w: np.bincount(np.maximum(x, 0), w, 4)[:4],
        (integers(-1, 7, 12), normal(12)),
    ),
    row("histogram", lambda m, x: (m.histogram(x, 4), m.histogram(x, 3, (-1, 1))), normal(3, 5)),
    row(
        "histogram of one value", lambda m, x: (m.histogram(x, 3), m.histogram(x[:0], 2)), normal(1)
    ),
    row(
        "histogram density",
        lambda m, x, w: m.histogram(x, np.array([0, 1, 4, 6]), weights=w, density=True),
        integers(-1, 8, 20),
        uniform(0.5, 1, 20),
    ),
    row(
        "histogram2d",
        lambda m, x, y: (
            m.histogram2d(x, y, (2, 3)),
            m.histogram2d(x, y, np.array([-1, 0, 0.5, 2])),
        ),
        normal(12),
        normal(12),
    ),
    row(
        "histogramdd",
        lambda m, x, w: m.histogramdd(x, 2, [(0, 1), None, (0, 2)], weights=w, density=True),
        uniform(0, 1.2, 12, 3),
        uniform(0.5, 1, 12),
    ),
]
