import numpy as np
import pytest

import minijax
from minijax.core.array import as_array
from minijax.core.config import override
from minijax.core.tree import flatten
from tests.operations.table import all_rows

ROWS = all_rows()


def rows(keep=lambda row: True):
    chosen = {name: row for name, row in ROWS.items() if keep(row)}
    return pytest.mark.parametrize("row", chosen.values(), ids=chosen.keys())


def leaves(tree):
    return [np.asarray(leaf) for leaf in flatten(tree)[0]]


def call(function, args):
    return leaves(function(*map(as_array, args)))


def widened(x):
    return x.astype(np.float32) if x.dtype.kind == "V" else x


def assert_close(actual, expected, tolerance):
    assert [x.shape for x in actual] == [x.shape for x in expected]
    for got, want in zip(map(widened, actual), map(widened, expected)):
        if got.dtype.kind in "fc":
            np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance)
        else:
            np.testing.assert_array_equal(got, want)


def is_differentiable(row):
    return row.grad and row.traceable and any(x.dtype.kind in "fc" for x in row.sample())


@rows()
def test_eager_matches_the_reference(row):
    args = row.sample()
    actual = call(row.function, args)
    with np.errstate(all="ignore"):
        assert_close(actual, leaves(row.reference(*args)), row.tolerance)
    assert row.dtype is None or actual[0].dtype == row.dtype


@rows(lambda row: row.traceable)
def test_jit_matches_eager(row):
    args = row.sample()
    actual, expected = call(minijax.jit(row.function), args), call(row.function, args)
    assert [x.dtype for x in actual] == [x.dtype for x in expected]
    assert_close(actual, expected, row.tolerance)


@rows(lambda row: row.traceable and row.inputs)
def test_vmap_matches_a_loop(row):
    samples = [row.sample(seed) for seed in range(3)]
    count = len(row.inputs)
    masks = {(True,) * count, *(tuple(i == j for j in range(count)) for i in range(count))}
    for mask in sorted(masks):
        examples = [[s[i] if mask[i] else samples[0][i] for i in range(count)] for s in samples]
        args = [np.stack(xs, -1) if each else xs[0] for xs, each in zip(zip(*examples), mask)]
        mapped = minijax.vmap(row.function, tuple(-1 if each else None for each in mask))
        looped = [np.stack(parts) for parts in zip(*(call(row.function, e) for e in examples))]
        assert_close(call(mapped, args), looped, row.tolerance)


@rows(is_differentiable)
def test_derivatives_match_finite_differences(row):
    rng = np.random.default_rng(0)

    def like(x):
        noise = rng.standard_normal((2, *x.shape))
        return np.asarray(noise[0] + 1j * noise[1] if x.dtype.kind == "c" else noise[0], x.dtype)

    with override(enable_x64=True):
        args = row.sample()
        free = [i for i, x in enumerate(args) if x.dtype.kind in "fc"]
        point = [args[i].astype(np.result_type(args[i], np.float64)) for i in free]

        def function(*values):
            given = dict(zip(free, values))
            result = row.function(*(given.get(i, as_array(x)) for i, x in enumerate(args)))
            return [leaf for leaf in flatten(result)[0] if np.dtype(leaf.dtype).kind in "fc"]

        step, direction = 1e-6, [like(x) for x in point]
        above = call(function, [x + step * d for x, d in zip(point, direction)])
        below = call(function, [x - step * d for x, d in zip(point, direction)])
        slopes = [(a - b) / (2 * step) for a, b in zip(above, below)]
        assert_close(leaves(minijax.jvp(function, point, direction)[1]), slopes, 1e-4)

        weights = [like(slope) for slope in slopes]
        gradients = leaves(minijax.vjp(function, *point)[1](weights))
        forward = sum((w * slope).sum().real for w, slope in zip(weights, slopes))
        backward = sum((g * d).sum().real for g, d in zip(gradients, direction))
        np.testing.assert_allclose(backward, forward, rtol=1e-4, atol=1e-4)
