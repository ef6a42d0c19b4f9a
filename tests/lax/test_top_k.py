import numpy as np
import pytest

import minijax
from minijax import lax


@pytest.mark.parametrize("values", [2, 50, 2**31])
@pytest.mark.parametrize(("length", "k"), [(64, 1), (1001, 3), (20_000, 10)])
def test_top_k_of_a_long_axis_keeps_the_order_of_ties(length, k, values):
    x = (np.random.default_rng(k).integers(0, values, (length, 3)) - 2**31).astype(np.int32)
    x[:, 2] = -(2**31)  # as little as the padding
    order = np.argsort(-x.astype(np.int64), 0, kind="stable")[:k]
    for top_k in (lax.top_k, minijax.jit(lax.top_k, static_argnames=("k", "axis"))):
        found, positions = top_k(x, k=k, axis=0)
        np.testing.assert_array_equal(positions, order)
        np.testing.assert_array_equal(found, np.take_along_axis(x, order, 0))


@pytest.mark.parametrize("dtype", [np.bool_, np.uint8, np.int16, np.uint32, np.int64])
@pytest.mark.parametrize(("length", "k"), [(6, 1), (70, 11), (300, 8), (500, 64), (500, 65)])
def test_top_k_takes_each_tie_once_at_both_ends_of_the_range(length, k, dtype):
    ends = [False, True] if dtype is np.bool_ else [np.iinfo(dtype).min, np.iinfo(dtype).max]
    is_high = np.random.default_rng(k).random((40, length)) < np.linspace(0, 1, 40)[:, None] ** 4
    x, order = np.array(ends, dtype)[is_high * 1], np.argsort(~is_high, kind="stable")[:, :k]
    with minijax.enable_x64():
        for wrap in (minijax.vmap, minijax.jit, lambda f: minijax.jit(minijax.vmap(f))):
            np.testing.assert_array_equal(wrap(lambda x: lax.top_k(x, k)[1])(x), order)
