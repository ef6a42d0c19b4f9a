import numpy as np
import scipy.fft

import minijax.numpy as jnp
import minijax.scipy.fft as cosine
from minijax import lax
from tests.operations.table import Row, integers, normal

C = np.complex64
NORMS = (None, "ortho", "forward")


def row(name, function, *inputs, modules=(jnp.fft, np.fft), **options):
    ours, theirs = modules
    return Row(
        name, lambda *xs: function(ours, *xs), lambda *xs: function(theirs, *xs), inputs, **options
    )


def cosine_row(name, function, *inputs):
    return row(name, function, *inputs, modules=(cosine, scipy.fft))


ROWS = [
    row(
        "fft",
        lambda m, x: [m.fft(x, norm=norm) for norm in NORMS] + [m.fft(x, 5, 0), m.fft(x, 2)],
        normal(3, 4, dtype=C),
        dtype=C,
    ),
    row("ifft", lambda m, x: [m.ifft(x, 6, -2, norm) for norm in NORMS], normal(3, 4), dtype=C),
    row(
        "rfft",
        lambda m, x: [m.rfft(x), m.rfft(x, axis=0, norm="ortho"), m.rfft(x, 1)],
        normal(5, 4),
        dtype=C,
    ),
    row(
        "irfft",
        lambda m, x: [m.irfft(x), m.irfft(x, 7), m.irfft(x, 3, 0, "forward")],
        normal(3, 4, dtype=C),
        dtype=np.float32,
    ),
    row(
        "hermitian",
        lambda m, x: [
            f for norm in NORMS for f in (m.hfft(x, 5, norm=norm), m.ihfft(x.real, norm=norm))
        ],
        normal(2, 4, dtype=C),
    ),
    row(
        "two axes",
        lambda m, x: [m.fft2(x), m.ifft2(x, (2, 5), (2, 0)), m.rfft2(x), m.irfft2(x, (3, 5))],
        normal(2, 3, 4),
    ),
    row(
        "many axes",
        lambda m, x: [
            m.fftn(x),
            m.ifftn(x, axes=(1,)),
            m.rfftn(x.real, (3, 3), (2, 0)),
            m.irfftn(x, norm="ortho"),
        ],
        normal(2, 3, 2, 3, dtype=C),
    ),
    row("integers", lambda m, x: [m.fft(x), m.rfft(x)], integers(-5, 5, 4), dtype=C),
    row("empty stack", lambda m, x: [m.fft(x), m.rfft(x), m.irfft(x)], normal(0, 4)),
    row(
        "frequencies",
        lambda m: [m.fftfreq(5, 0.1), m.fftfreq(4), m.rfftfreq(5), m.rfftfreq(4, 2)],
        dtype=np.float32,
    ),
    row(
        "shifts",
        lambda m, x: [m.fftshift(x), m.ifftshift(x), m.fftshift(x, -1), m.ifftshift(x, (0,))],
        normal(3, 4),
    ),
    Row("lax", lambda x: lax.fft(x, lax.FftType.RFFT, (3, 4)), np.fft.rfft2, (normal(2, 3, 4),)),
    cosine_row(
        "dct",
        lambda m, x: [m.dct(x), m.dct(x, axis=0, norm="ortho"), m.dct(x, n=1), m.dctn(x, s=(2, 5))],
        normal(3, 4),
    ),
    cosine_row(
        "idct",
        lambda m, x: [m.idct(x), m.idct(x, axis=0, norm="ortho"), m.idct(x, n=1), m.idctn(x)],
        normal(3, 4, dtype=C),
    ),
]
