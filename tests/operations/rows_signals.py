"""Signals, polynomials, vectorized functions, and SciPy's signal and ndimage."""

import numpy as np
import scipy.ndimage
import scipy.signal

import minijax.numpy as jnp
from minijax.scipy import integrate, ndimage, signal
from tests.operations.rows_ordering import row
from tests.operations.table import Row, booleans, integers, normal, uniform

MODES = ("full", "same", "valid")
BOUNDARIES = {"constant": "grid-constant", "wrap": "grid-wrap"}
BOUNDARIES |= {mode: mode for mode in ("nearest", "mirror", "reflect")}


def signal_row(name, function, *inputs):
    return Row(name, lambda *x: function(signal, *x), lambda *x: function(scipy.signal, *x), inputs)


def rising(length):
    return lambda rng: np.cumsum(rng.uniform(0.5, 1, length)).astype(np.float32)


def complex_normal(*shape):
    return normal(*shape, dtype=np.complex64)


def without_leading_zeros(p):
    found = jnp.roots(jnp.concatenate([jnp.zeros(2), p, jnp.zeros(1)]), strip_zeros=False)
    return jnp.sort(abs(found))


ROWS = [
    row(
        "convolve",
        lambda m, a, v: [m.convolve(*p, k) for k in MODES for p in ((a, v), (v, a))],
        normal(7),
        normal(4),
    ),
    row(
        "correlate",
        lambda m, a, v: [m.correlate(*p, k) for k in MODES for p in ((a, v), (v, a))],
        complex_normal(5),
        complex_normal(2),
    ),
    row(
        "convolve integers",
        lambda m, a, v: m.convolve(a, v, "same"),
        integers(0, 9, 4),
        integers(0, 9, 3),
        dtype=np.float32,
    ),
    row(
        "diff",
        lambda m, x: (m.diff(x), m.diff(x, 2, 0), m.diff(x, 9), m.diff(x, 1, -1, 1.5, x[:, :2])),
        normal(3, 4),
    ),
    row("diff of booleans", lambda m, x: m.diff(x), booleans(6), dtype=bool),
    row("ediff1d", lambda m, x: (m.ediff1d(x), m.ediff1d(x, x[0], 7)), integers(0, 9, 2, 3)),
    row(
        "gradient",
        lambda m, x: (m.gradient(x), m.gradient(x, 0.5, 2.0, edge_order=2)),
        normal(3, 4),
    ),
    row(
        "gradient uneven",
        lambda m, y, x: [m.gradient(y, x, axis=-2, edge_order=k) for k in (1, 2)],
        normal(5, 2),
        rising(5),
    ),
    row(
        "interp",
        lambda m, x, xp, fp: (
            m.interp(x, xp, fp),
            m.interp(x, xp, fp, -7, 7),
            m.interp(x[0], xp[:1], fp[:1]),
        ),
        uniform(-1, 5, 12),
        rising(5),
        normal(5),
    ),
    row(
        "interp period",
        lambda m, x, xp, fp: m.interp(x, xp, fp, period=2.9),
        uniform(-9, 9, 2, 3),
        rising(5),
        complex_normal(5),
        tolerance=1e-4,
    ),
    Row(
        "interp extrapolate",
        lambda x, xp: jnp.interp(x, xp, 2 * xp + 1, "extrapolate", "extrapolate"),
        lambda x, xp: 2 * x + 1,
        (uniform(-3, 7, 9), rising(3)),
    ),
    row(
        "trapezoid",
        lambda m, y, x: (
            m.trapezoid(y, dx=0.5),
            m.trapezoid(y, x, axis=0),
            m.trapezoid(y, y * y, axis=0),
        ),
        normal(4, 3),
        rising(4),
    ),
    Row("integrate.trapezoid", integrate.trapezoid, np.trapezoid, (integers(0, 9, 5),), np.float32),
    row(
        "unwrap", lambda m, p: (m.unwrap(p), m.unwrap(p, 5.0, 0, period=3.0)), uniform(-9, 9, 3, 5)
    ),
    row(
        "unwrap integers",
        lambda m, p: [m.unwrap(p, period=k) for k in (4, 5)],
        integers(0, 12, 30),
        dtype=np.int32,
    ),
    row("i0", lambda m, x: m.i0(x), np.array([-9, -0.5, 0, 2, 20], np.float32)),
    row(
        "windows",
        lambda m: [w(n) for w in (m.bartlett, m.blackman, m.hamming, m.hanning) for n in (0, 1, 6)],
    ),
    row("kaiser", lambda m, beta: (m.kaiser(6, beta), m.kaiser(1, beta)), uniform(1, 9)),
    row(
        "polyval",
        lambda m, p, x: (m.polyval(p, x), m.polyval(p[:3], x), m.polyval(p[:0], x)),
        normal(20),
        uniform(-1, 1, 2, 3),
    ),
    row(
        "polynomial arithmetic",
        lambda m, p, q: (m.polyadd(p, q), m.polysub(q, p), m.polymul(p, q)),
        normal(4),
        normal(2),
    ),
    Row(
        "polydiv",
        jnp.polydiv,
        lambda u, v: (np.polydiv(u, v)[0], np.r_[0, 0, 0, np.polydiv(u, v)[1][-2:]]),
        (normal(5), uniform(1, 2, 3)),
    ),
    row(
        "polyder and polyint",
        lambda m, p, k: (m.polyder(p), m.polyder(p, 3), m.polyint(p), m.polyint(p, 2, k)),
        normal(5),
        normal(2),
    ),
    row("poly", lambda m, x: m.poly(x), normal(4)),
    row("poly of a matrix", lambda m, x: m.poly(x).real, normal(3, 3), tolerance=1e-4),
    row(
        "roots",
        lambda m, p: m.sort(abs(m.roots(p))),
        np.array([0, 2, -3, 1, 5, 0], np.float32),
        traceable=False,
    ),
    Row(
        "roots with leading zeros",
        without_leading_zeros,
        lambda p: np.r_[0, np.sort(abs(np.roots(p))), np.nan, np.nan],
        (uniform(1, 2, 4),),
        grad=False,
    ),
    row(
        "polyfit",
        lambda m, x, y, w: m.polyfit(x - 2, y, 2, w=w, cov=True),
        rising(7),
        normal(7, 2),
        uniform(1, 2, 7),
        tolerance=2e-4,
    ),
    row(
        "polyfit full",
        lambda m, x, y: (m.polyfit(x, y, 1, full=True)[:4], m.polyfit(x, y, 1, cov="unscaled")),
        normal(6),
        normal(6),
        tolerance=1e-4,
    ),
    row(
        "vectorize",
        lambda m, x, y: m.vectorize(lambda a, b: (a * b, a + 1))(x, y),
        normal(3, 1),
        normal(2, 1, 4),
    ),
    row(
        "vectorize signature",
        lambda m, a, x: m.vectorize(
            lambda a, k, x, by: by * k * (a @ x), excluded={1, "by"}, signature="(m,n),(n)->(m)"
        )(a, 2, x, by=3),
        normal(2, 1, 3, 4),
        normal(5, 4),
    ),
    row(
        "apply_along_axis",
        lambda m, x: (
            m.apply_along_axis(lambda v: m.outer(v, v[:2]), 1, x),
            m.apply_along_axis(m.sum, -4, x),
        ),
        normal(2, 3, 4, 5),
    ),
    row("apply_over_axes", lambda m, x: m.apply_over_axes(m.sum, x, [0, -1]), normal(2, 3, 4)),
    signal_row(
        "signal.convolve",
        lambda m, x, y: [m.convolve(*p, k) for k in MODES for p in ((x, y), (y, x))],
        normal(4, 5),
        normal(2, 3),
    ),
    signal_row(
        "signal.correlate",
        lambda m, x, y: [m.correlate(*p, k) for k in MODES for p in ((x, y), (y, x))],
        complex_normal(5),
        complex_normal(2),
    ),
    signal_row(
        "signal 2d",
        lambda m, x, y: [f(x, y, k) for f in (m.convolve2d, m.correlate2d) for k in MODES],
        normal(4, 5),
        normal(2, 3),
    ),
    signal_row(
        "signal 2d boundaries",
        lambda m, x, y: (
            m.convolve2d(x, y, "same", "wrap"),
            m.correlate2d(x, y, "full", "symm"),
            m.convolve2d(x, y, "same", "fill", 2),
        ),
        normal(4, 3),
        normal(2, 3),
    ),
    signal_row(
        "fftconvolve",
        lambda m, x, y: (
            [m.fftconvolve(x, y, k) for k in MODES]
            + [m.fftconvolve(y, x[:2], "valid", -1), m.correlate(y, 1j * x, "same", "fft")]
        ),
        normal(4, 5),
        normal(2, 2),
    ),
    signal_row(
        "detrend",
        lambda m, x: (m.detrend(x), m.detrend(x, 0, "constant"), m.detrend(x, bp=[3, 4])),
        normal(2, 8),
    ),
    *(
        Row(
            f"map_coordinates {mode}",
            lambda x, c, mode=mode: [ndimage.map_coordinates(x, c, k, mode, 1.5) for k in (0, 1)],
            lambda x, c, name=name: [
                scipy.ndimage.map_coordinates(x, c, None, k, name, 1.5) for k in (0, 1)
            ],
            (normal(3, 4), uniform(-3, 7, 2, 20)),
        )
        for mode, name in BOUNDARIES.items()
    ),
]
