"""Results that users expect to be exact, in vector loops and in scalar code."""

import numpy as np
import pytest

import minijax
from minijax import lax

CASES = [
    (lax.cos, 0, 1),
    (lax.cos, np.pi, -1),
    (lax.cos, 2 * np.pi, 1),
    (lax.sin, np.pi / 2, 1),
    (lax.sin, -np.pi / 2, -1),
    (lax.exp, 0, 1),
    (lax.log, 1, 0),
    (lax.logistic, 0, 0.5),
    (lax.cosh, 0, 1),
    (lax.erfc, 0, 1),
]


@pytest.mark.parametrize("shape", [(), (33,)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("function", "argument", "expected"), CASES)
def test_exact(function, argument, expected, dtype, shape):
    with minijax.enable_x64(True):
        assert (minijax.jit(function)(np.full(shape, argument, dtype)) == expected).all()
