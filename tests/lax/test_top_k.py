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
