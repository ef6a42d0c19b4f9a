"""Reductions, moments and running reductions of `numpy`."""

import numpy as np

import minijax.numpy as jnp
from tests.operations.table import Row, booleans, integers, normal, uniform

MASK = np.array([[True, False, True, True], [True, True, True, False], [False, True, True, True]])


def with_nan(rng):
    return np.where(MASK, normal(3, 4)(rng), np.float32("nan"))


def each(names, make, grad=True, result=None, tolerance=2e-5, label="", **keywords):
    def of(numpy):
        return lambda x: [getattr(numpy, name)(x, **keywords) for name in names.split()]

    name = f"{names.replace(' ', ',')}({','.join(keywords)}){label}"
    return Row(name, of(jnp), of(np), (make,), result, grad, tolerance=tolerance)


ROWS = [
    each("sum prod max min ptp mean var std average argmax argmin", normal(2, 3)),
    each("sum prod max min ptp mean var std", normal(2, 3, 2), axis=(-1, 0), keepdims=True),
    each("sum prod max mean var all argmax cumsum count_nonzero", normal(), label=" 0-d"),
    each("sum prod all any count_nonzero cumsum", normal(0, 2), label=" empty", axis=0),
    each("max min sum", normal(2, 0), label=" empty", axis=1, initial=3.0),
    each("sum prod max min", normal(3, 4), axis=0, initial=0.25, where=MASK),
    each("mean var std all any", normal(3, 4), axis=1, where=MASK),
    each("var std", normal(3, 4), axis=0, ddof=1),
    each("var std", normal(3, 4), axis=1, correction=2, mean=np.float32([[0], [1], [2]])),
    each(
        "sum prod mean var std max min cumsum",
        normal(2, 3, dtype=np.complex64),
        label=" complex",
        axis=1,
    ),
    each("sum prod cumulative_sum", integers(100, 127, 4, dtype=np.int8), result=np.int32),
    each("sum cumsum cumprod", integers(100, 127, 4), result=np.int8, dtype=np.int8),
    each(
        "sum prod max min mean all any argmax cumsum count_nonzero",
        booleans(3, 4),
        label=" bool",
        axis=-1,
    ),
    each("sum cumsum prod cumprod", booleans(5), result=bool, dtype=bool),
    each("mean", uniform(900, 1000, 300, dtype=np.float16), False, np.float16, 2e-3, " half"),
    each("argmax argmin", integers(0, 3, 3, 4), axis=-1, keepdims=True),
    each("argmax argmin max min", with_nan, grad=False, label=" nan", axis=0),
    each("cumsum cumprod", normal(2, 3), label=" flat"),
    each("cumulative_sum cumulative_prod", normal(2, 3), axis=-1, include_initial=True),
    each(
        "nansum nanprod nanmax nanmin nanmean nanvar nanstd nanargmax nanargmin "
        "nancumsum nancumprod",
        with_nan,
        axis=1,
    ),
    each("nansum nanmean nanvar", with_nan, where=MASK[::-1], keepdims=True),
    each(
        "average",
        normal(2, 3, 4),
        axis=(2, 0),
        weights=np.arange(1.0, 9).reshape(4, 2),
        returned=True,
    ),
    each("average", integers(0, 9, 2, 3), result=np.float32, axis=1, keepdims=True, returned=True),
]
