import numpy as np
import scipy.special

from minijax.scipy import special
from tests.operations.table import Row, integers, normal, uniform


def row(names, *inputs, **options):
    """Functions of the same arguments, against SciPy's of the same names."""

    def calling(module):
        return lambda *args: [getattr(module, name)(*args) for name in names.split()]

    name = options.pop("name", names.replace(" ", ","))
    return Row(name, calling(special), calling(scipy.special), inputs, **options)


def both(name, function, *inputs, **options):
    def calling(module):
        return lambda *args: function(module, *args)

    return Row(name, calling(special), calling(scipy.special), inputs, **options)


ROWS = [
    row("erf erfc erfcx dawsn ndtr log_ndtr expit", uniform(-2, 4, 2, 3), dtype=np.float32),
    row("erf gammaln i0e", integers(1, 5, 3), name="integers", dtype=np.float32),
    row("erfinv gammaln digamma", normal(0, 2), name="empty"),
    row("erfinv ndtri gammaln", uniform(0.1, 0.9), name="scalar"),
    row(
        "erfinv gammaln digamma i1e",
        uniform(0.1, 0.9, 4, dtype=np.float16),
        name="float16",
        dtype=np.float16,
        tolerance=2e-3,
    ),
    row("erfinv ndtri logit entr", uniform(0.01, 0.99, 5)),
    row("gammaln gamma gammasgn", np.float32([-2.5, -1.3, -0.2, 0.4, 3.3, 9.5])),
    row("digamma loggamma factorial", uniform(0.2, 9, 5)),
    row("loggamma gamma wofz", normal(5, dtype=np.complex64), name="complex", tolerance=1e-4),
    row("betaln beta poch", uniform(0.3, 12, 2, 1), uniform(0.3, 3, 3)),
    row("comb", uniform(6, 12, 4), uniform(0, 5, 4)),
    row("xlogy xlog1py rel_entr kl_div", uniform(0.1, 3, 4), uniform(0.1, 3)),
    row("boxcox boxcox1p", uniform(0.1, 3, 3), np.float32([-1.5, 0, 2])),
    row("gammainc gammaincc", np.float32([0.2, 1, 3, 3, 20]), uniform(0.3, 8, 5)),
    row("zeta", uniform(1.5, 5, 3), uniform(0.5, 4, 3)),
    row("polygamma", np.int32([0, 1, 2, 3]), np.float32([1.5, -2.3, -0.6, 7])),
    row("i0 i0e i1 i1e", uniform(-12, 12, 5)),
    row("exp1 expi spence", uniform(0.1, 4, 5)),
    row("expn", integers(0, 5, 6), uniform(0.1, 3, 6)),
    row("sici fresnel", uniform(0.1, 4, 5)),
    row("owens_t", normal(4), uniform(-3, 3, 4)),
    row("hyp1f1", np.float32([0.5, 2, -2, 1]), uniform(1, 4, 4), uniform(-5, 5, 4)),
    row("hyp2f1", uniform(0, 2, 3), uniform(0, 2), uniform(1, 4, 3), uniform(-2, 0.8, 3)),
    row("softmax log_softmax logsumexp", normal(2, 3)),
    both("betainc", lambda m, x: m.betainc(np.float32([0.5, 2, 30]), 3.0, x), uniform(0, 1, 2, 3)),
    both("multigammaln", lambda m, a: m.multigammaln(a, 3), uniform(2, 6, 2, 2)),
    both("comb_repetition", lambda m, n: m.comb(n, 3, repetition=True), integers(0, 6, 4)),
    both("bernoulli", lambda m: m.bernoulli(8)),
    both(
        "sph_harm_y",
        lambda m, *at: m.sph_harm_y(np.int32([0, 3, 3, 4, 1]), np.int32([0, -1, 3, 2, 2]), *at),
        uniform(0.1, 3, 5),
        uniform(0, 6, 5),
    ),
    Row(
        "bessel_jn",
        lambda z: special.bessel_jn(z, v=3),
        lambda z: scipy.special.jv(np.arange(4)[:, None], z),
        (np.float32([0, 1e-3, -2, 11]),),
    ),
]
